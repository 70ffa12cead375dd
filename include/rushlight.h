/* Rushlight's C library: it builds, parses, compiles and runs graphs, with no Python or PyTorch.
 *
 *     const char *text = "rush 1\n number n: size\n input x: f32[n]\n %y = exp x\n return %y";
 *     rush_module *module;
 *     rush_instance *instance;
 *     rush_error error;
 *     rush_array x = {(char *)(float[]){0, 1, 2}, RUSH_F32, 1, {3}, {1}};
 *     if (rush_module_parse(text, strlen(text), "example", &module, &error) ||
 *         rush_instance_new(module, NULL, &instance, &error) ||
 *         rush_instance_bind(instance, "x", &x, &error) || rush_instance_run(instance, &error))
 *         return puts(error.message);
 *     const float *y = (const float *)rush_instance_result(instance, 0)->data;
 *
 * docs/c-api.md is the manual. The types come first, and every layer of Rushlight shares them. */
#ifndef RUSHLIGHT_H
#define RUSHLIGHT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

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
    RUSH_BAD_CALL,     /* a name, an array or a file that the caller gave does not do */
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

/* Modules: graphs that have been checked ------------------------------------------------------- */

typedef struct rush_module rush_module;

/* Both read the text form. An error begins with `name` or `path`, the line and the column. Whenever
 * a function here fails, what its `out` points to is NULL. */
rush_status rush_module_parse(const char *text, size_t size, const char *name, rush_module **out,
                              rush_error *error);
rush_status rush_module_read(const char *path, rush_module **out, rush_error *error);

/* The text form with everything spelled out, for the caller to free(). */
char *rush_module_text(rush_module *module);

void rush_module_free(rush_module *module);

/* Building a module from C. A mistake is kept until rush_builder_finish reports it. ------------ */

typedef struct rush_builder rush_builder;

/* A tensor, a number or a block of one builder. A zeroed one is none. */
typedef struct {
    int id;
} rush_ref;

/* Row-major. */
typedef struct {
    rush_dtype dtype;
    int rank;
    rush_ref sizes[RUSH_MAX_RANK];
} rush_type;

/* One coordinate of a base: start + index + the sum of steps[d] times the position along d. */
typedef struct {
    rush_ref start, index, steps[RUSH_MAX_RANK];
} rush_coordinate_spec;

typedef struct {
    const char *op;           /* a primitive, such as "add" */
    const rush_ref *operands; /* tensors and numbers */
    int operand_count;
    const rush_type *type;           /* NULL if it follows from the operands */
    const rush_coordinate_spec *map; /* one for each dimension of the first operand, or NULL */
    int map_rank;
    const char *settings; /* such as "dims=[1]", or NULL */
} rush_node_spec;

rush_builder *rush_builder_new(void);

rush_ref rush_build_int(rush_builder *builder, int64_t value);
rush_ref rush_build_real(rush_builder *builder, double value);

/* `function` is one on numbers, such as "add", "lt" or "sqrt"; `b` is none if it takes one. */
rush_ref rush_build_expr(rush_builder *builder, const char *function, rush_ref a, rush_ref b);

/* Declarations. A number's `kind` is "size", "int", "float" or "bool", and a generator's is "torch"
 * or "python". An input stands for its contents at the point where it is used. */
rush_ref rush_build_number(rush_builder *builder, const char *name, const char *kind);
rush_ref rush_build_input(rush_builder *builder, const char *name, const rush_type *type);
void rush_build_generator(rush_builder *builder, const char *name, const char *kind);

/* Appends to the present block, and gives the node's tensor or number if it has one. */
rush_ref rush_build_node(rush_builder *builder, const rush_node_spec *spec);

/* `data` holds the elements in row-major order. */
rush_ref rush_build_constant(rush_builder *builder, rush_dtype dtype, int rank,
                             const int64_t *sizes, const void *data);

/* Begins a block. With no `after` it is a way to begin, and with no `condition` it always is taken.
 */
rush_ref rush_build_block(rush_builder *builder, rush_ref after, rush_ref condition);
void rush_build_return(rush_builder *builder, const rush_ref *results, int count);

/* A join is named first, so that jumps can lead to it. Its parameters are added next, the numbers
 * before the tensors, each with a `kind` or a `type`. Entering it makes it the present block. */
rush_ref rush_build_join(rush_builder *builder);
rush_ref rush_build_parameter(rush_builder *builder, rush_ref join, const char *kind,
                              const rush_type *type);
void rush_build_enter(rush_builder *builder, rush_ref join);
void rush_build_jump(rush_builder *builder, rush_ref join, const rush_ref *arguments, int count);

/* Checks the graph, and frees the builder whatever the outcome. */
rush_status rush_builder_finish(rush_builder *builder, rush_module **out, rush_error *error);

/* Instances: a compiled module with its inputs, generators and results ------------------------- */

/* Instances are independent of each other and of their module. Each serves one thread at a time. */
typedef struct rush_instance rush_instance;

/* Zeroed options are the usual ones. */
typedef struct {
    bool interpret;        /* run the reference interpreter, which needs no C compiler */
    int64_t most_elements; /* refuse a value that is larger, if this is not 0 */
    int64_t most_jumps;    /* end a run that jumps more often, if this is not 0 */
} rush_options;

/* Generators begin as seeded with 0. `options` may be NULL. */
rush_status rush_instance_new(const rush_module *module, const rush_options *options,
                              rush_instance **out, rush_error *error);

/* Until the input is bound again, runs read this memory, and write it if the graph stores to the
 * input. Sizes that the graph leaves free are taken from the array. Any layout will do, but one
 * that is not the declared one costs a copy. A number takes the value of an array of no dimensions.
 */
rush_status rush_instance_bind(rush_instance *instance, const char *name, const rush_array *array,
                               rush_error *error);

/* `value` is `f` for a float, and `i` for the other kinds. */
rush_status rush_instance_set(rush_instance *instance, const char *name, rush_number value,
                              rush_error *error);

/* Gives the stream of torch.manual_seed or random.seed. With no `name`, to every generator. */
rush_status rush_instance_seed(rush_instance *instance, const char *name, uint64_t seed,
                               rush_error *error);

/* A failure other than RUSH_NO_MEMORY leaves inputs, generators and results as they were. */
rush_status rush_instance_run(rush_instance *instance, rush_error *error);

/* The results of the last run that succeeded, with numbers as arrays of no dimensions; NULL past
 * the last one. They live until another run succeeds, so they may be bound as its inputs. */
const rush_array *rush_instance_result(const rush_instance *instance, int number);

void rush_instance_free(rush_instance *instance);

/* Lets every instance use up to `count` threads of the system's OpenMP runtime; at first they use
 * the calling thread alone. Results do not depend on the count. Call it while nothing runs. */
rush_status rush_use_threads(int count, rush_error *error);

#ifdef __cplusplus
}
#endif

#endif
