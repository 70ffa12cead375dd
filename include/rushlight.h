/* The types that every layer of Rushlight shares: statuses, element types and strided arrays. */
#ifndef RUSHLIGHT_H
#define RUSHLIGHT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RUSH_MAX_RANK 12

typedef enum {
    RUSH_OK,
    RUSH_BAD_GRAPH,    /* the graph breaks a rule of the IR */
    RUSH_UNSUPPORTED,  /* valid in PyTorch, but not expressible here */
    RUSH_NO_COMPILER,  /* the C compiler is missing or failed */
    RUSH_NO_MEMORY,    /* an allocation for tensor data failed */
    RUSH_OPEN_EXIT,    /* the run needs a path that has not been recorded */
    RUSH_CHECK_FAILED, /* the run met data on which eager raises */
    RUSH_HOST_FAILED,  /* a call to the host raised */
    RUSH_WRONG_GUESS,  /* a host call's result has another shape than the graph expects */
} rush_status;

typedef struct {
    char message[512];
} rush_error;

typedef enum {
    RUSH_CLASS_BOOL,
    RUSH_CLASS_INTEGER,
    RUSH_CLASS_FLOAT,
    RUSH_CLASS_NARROW_FLOAT, /* stored and cast, but computed on as f32 */
    RUSH_CLASS_OPAQUE,       /* only viewed, and handed to the host */
} rush_dtype_class;

/* clang-format off */
/*    id         name        bytes  class         name in PyTorch */
#define RUSH_DTYPES(X)                                               \
    X(BOOL,      "bool",     1,     BOOL,         "bool")            \
    X(U8,        "u8",       1,     INTEGER,      "uint8")           \
    X(I8,        "i8",       1,     INTEGER,      "int8")            \
    X(I16,       "i16",      2,     INTEGER,      "int16")           \
    X(I32,       "i32",      4,     INTEGER,      "int32")           \
    X(I64,       "i64",      8,     INTEGER,      "int64")           \
    X(F32,       "f32",      4,     FLOAT,        "float32")         \
    X(F64,       "f64",      8,     FLOAT,        "float64")         \
    X(F16,       "f16",      2,     NARROW_FLOAT, "float16")         \
    X(BF16,      "bf16",     2,     NARROW_FLOAT, "bfloat16")        \
    X(E4M3FN,    "e4m3fn",   1,     NARROW_FLOAT, "float8_e4m3fn")   \
    X(E5M2,      "e5m2",     1,     NARROW_FLOAT, "float8_e5m2")     \
    X(E4M3FNUZ,  "e4m3fnuz", 1,     NARROW_FLOAT, "float8_e4m3fnuz") \
    X(E5M2FNUZ,  "e5m2fnuz", 1,     NARROW_FLOAT, "float8_e5m2fnuz") \
    X(E8M0FNU,   "e8m0fnu",  1,     NARROW_FLOAT, "float8_e8m0fnu")  \
    X(U16,       "u16",      2,     OPAQUE,       "uint16")          \
    X(U32,       "u32",      4,     OPAQUE,       "uint32")          \
    X(U64,       "u64",      8,     OPAQUE,       "uint64")          \
    X(C32,       "c32",      4,     OPAQUE,       "complex32")       \
    X(C64,       "c64",      8,     OPAQUE,       "complex64")       \
    X(C128,      "c128",     16,    OPAQUE,       "complex128")
/* clang-format on */

#define RUSH_AS_ENUM(id, name, bytes, class, torch_name) RUSH_##id,
typedef enum { RUSH_DTYPES(RUSH_AS_ENUM) RUSH_DTYPE_COUNT } rush_dtype;
#undef RUSH_AS_ENUM

/* A Python number at run time. Truth values are the integers 0 and 1. */
typedef union {
    int64_t i;
    double f;
} rush_number;

/* Elements in memory. Strides count elements and may be zero or negative. */
typedef struct {
    char *data;
    rush_dtype dtype;
    int rank;
    int64_t sizes[RUSH_MAX_RANK];
    int64_t strides[RUSH_MAX_RANK];
} rush_array;

#endif
