/* The prelude of hot functions. It includes no system header, since it is parsed on each compile,
 * and so it repeats the few types that they share with the runtime. hot/compile.c checks those. */
typedef __INT8_TYPE__ int8_t;
typedef __INT16_TYPE__ int16_t;
typedef __INT32_TYPE__ int32_t;
typedef __INT64_TYPE__ int64_t;
typedef __UINT8_TYPE__ uint8_t;
typedef __UINT32_TYPE__ uint32_t;
typedef __UINT64_TYPE__ uint64_t;
#define INT64_MIN (-__INT64_MAX__ - 1)

typedef union {
    int64_t i;
    double f;
} rush_number;

typedef struct {
    char *data;
    void *handle;
    _Bool owned;
} rush_cell;

typedef struct {
    void *state;
    _Bool saved;
} rush_generator;

typedef struct {
    struct {
        uint64_t seed;
        int32_t left;
        _Bool seeded;
        uint32_t next;
        uint32_t words[624];
    } engine;
} rush_torch_generator;
typedef struct rush_python_generator rush_python_generator;

/* clang-format off */
#include "runtime/prelude/state.h"
#include "runtime/prelude/scalars.h"
/* clang-format on */
