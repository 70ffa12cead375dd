/* One build of the vector prelude, behind function pointers. Vectors pass through memory just as
 * they are in a register, so a small integer or a truth value takes four bytes. */
#ifndef RUSH_TESTS_VECTOR_VARIANT_H
#define RUSH_TESTS_VECTOR_VARIANT_H

#include <stdbool.h>
#include <stdint.h>

enum { MOST_LANES = 16, RUN_TIME_STRIDE = 1000 };

typedef struct {
    const char *name; /* the prelude's, without "v_" */
    const char *result_dtype, *first_dtype, *other_dtype;
    void (*run)(void *result, const void *a, const void *b, const void *c, int n);
} operation;

/* With `literal_n`, a count of 1 or of all lanes reaches the prelude as a constant. */
typedef struct {
    const char *dtype;
    int stride; /* the constant that is compiled in, or RUN_TIME_STRIDE */
    void (*load)(void *vector, const void *p, int64_t stride, int n, bool literal_n);
    void (*store)(void *p, int64_t stride, int n, bool literal_n, const void *vector);
} access_pair;

/* The tables end in an entry of zeros. */
typedef struct {
    const char *name;
    int vector_bytes, lanes;
    bool has_fma, has_64;
    const operation *operations;
    const access_pair *accesses;
} variant;

#endif
