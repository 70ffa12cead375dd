/* Runs the prelude's operations on arrays of lanes, and makes the arrays. */
#ifndef RUSH_TESTS_VECTOR_HARNESS_H
#define RUSH_TESTS_VECTOR_HARNESS_H

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "unit.h"

#include "rushlight.h"
#include "variant.h"

/* One lane of any dtype: an integer's value (-1 for true), or a float's bits. */
typedef int64_t lane;

typedef struct {
    const char *name;
    int bytes;
    rush_dtype_class class;
} dtype_facts;

/* The dtypes that have vectors are those below this. */
enum { VECTOR_DTYPES = RUSH_E8M0FNU + 1 };
extern const dtype_facts dtypes[RUSH_DTYPE_COUNT];
rush_dtype dtype_named(const char *name);

/* The builds that this CPU can run, and then NULL. */
const variant *const *runnable_variants(void);

#define EACH_VARIANT(build)                                                                        \
    for (const variant *const *next = runnable_variants(), *build; (build = *next); next++)
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

bool supports(const variant *build, rush_dtype dtype);

/* Fails the test if there is no such operation. */
__attribute__((format(printf, 2, 3))) const operation *find(const variant *build,
                                                            const char *name_format, ...);

typedef struct {
    _Alignas(64) char bytes[64];
} vector;

vector vector_of(const variant *build, rush_dtype dtype, const lane *lanes);
void lanes_of(const variant *build, rush_dtype dtype, const vector *from, lane *lanes);

/* `count` is a multiple of MOST_LANES. Operands that the operation lacks may be NULL. */
void apply(const variant *build, const operation *op, size_t count, lane *result, const lane *a,
           const lane *b, const lane *c);

/* Truncates raw bits to a lane of `dtype`. */
lane wrap(rush_dtype dtype, uint64_t bits);
lane lane_of_real(rush_dtype dtype, long double value);
double real_of_lane(rush_dtype dtype, lane value);
/* Equal bits, or both NaN. */
bool same_lane(rush_dtype dtype, lane a, lane b);

uint64_t random_bits(void);
double random_between(double low, double high);
/* Any bits, an edge case, or an everyday number. */
lane random_lane(rush_dtype dtype);
/* Every pair of edge cases, then random lanes. */
void fill_pairs(rush_dtype dtype, size_t count, lane *a, lane *b);

#endif
