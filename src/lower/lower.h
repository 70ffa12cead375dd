/* Lowering: from one ATen call, which eager has just run, to primitives. */
#ifndef RUSH_LOWER_LOWER_H
#define RUSH_LOWER_LOWER_H

#include "trace/trace.h"

typedef enum {
    RUSH_ARG_NONE,
    RUSH_ARG_NUMBER, /* also where the schema says Tensor and the user gave a Python number */
    RUSH_ARG_TENSOR,
    RUSH_ARG_LIST,
    RUSH_ARG_TEXT,
    RUSH_ARG_DTYPE,
    RUSH_ARG_GENERATOR, /* a random operator that is given none has the default one here */
    RUSH_ARG_PLACEMENT, /* a device, layout or memory format: the examples show its effect */
    RUSH_ARG_OTHER,     /* such as a complex number: no lowering applies */
} rush_arg_kind;

typedef struct rush_arg {
    rush_arg_kind kind;
    const char *name; /* in the schema */
    bool written;     /* the schema says so */
    const rush_expr *number;
    rush_tensor *tensor;
    const rush_array *example; /* the real tensor, after the call */
    const struct rush_arg *items;
    int count;
    const char *text;
    rush_dtype dtype;
    int generator;
} rush_arg;

/* One result. Tuples and lists of results are flattened; an operator that returns nothing has none.
 */
typedef struct {
    /* What eager returned: RUSH_ARG_NONE, RUSH_ARG_NUMBER or RUSH_ARG_TENSOR. */
    rush_arg_kind kind;
    rush_array example;
    rush_kind number_kind;
    rush_number example_number;
    /* What the lowering made of it. For an argument that is returned, `tensor` is that argument's.
     */
    rush_tensor *tensor;
    const rush_expr *number;
} rush_result;

/* What eager's results on a GPU depend on. */
typedef struct rush_gpu_traits {
    int64_t resident_threads; /* how many threads its largest draws run */
    bool inverts_in_f64;      /* a Python number that a tensor is divided by */
} rush_gpu_traits;

typedef struct {
    const char *name;     /* "add_" */
    const char *overload; /* "Tensor", or "" */
    const rush_arg *args; /* every argument of the schema in order, with defaults filled in */
    int arg_count;
    rush_result *results;
    int result_count;
    rush_dtype default_dtype;
    unsigned quirks; /* rush_quirk bits */
    bool views_only; /* leave everything that computes to the host */
    bool elsewhere;  /* some tensor is not on the program's device, so it cannot even allocate */
    const rush_gpu_traits *gpu; /* NULL on the CPU; examples there have no data, masks excepted */
} rush_aten_call;

/* Where this build of PyTorch differs from what the lowerings model. */
typedef enum {
    RUSH_QUIRK_NO_FMA = 1 << 0,         /* add(alpha=), lerp and addcmul round twice */
    RUSH_QUIRK_OTHER_DRAWS = 1 << 1,    /* samplers take other words or round otherwise */
    RUSH_QUIRK_FP8_OVERFLOW = 1 << 2,   /* e4m3fn overflows to NaN */
    RUSH_QUIRK_OTHER_TIES = 1 << 3,     /* sort or topk is not that of kernels/ties.c */
    RUSH_QUIRK_OTHER_FACTORS = 1 << 4,  /* det or solve factors another matrix of a and a^T */
    RUSH_QUIRK_OTHER_SAMPLERS = 1 << 5, /* they are not those of kernels/draw_rejection.c */
    RUSH_QUIRK_LIBM_NORMALS = 1 << 6,   /* blocks of f32 normals are libm's, as on aarch64 */
} rush_quirk;

typedef enum {
    RUSH_LOWERED,
    RUSH_DECLINED,   /* nothing that matters was added: make it a host call */
    RUSH_MISLOWERED, /* a lowering disagreed with the example after it had added effects */
} rush_lowering_outcome;

/* Fills in the results and writes to the arguments that the operator writes. */
rush_lowering_outcome rush_lower(rush_trace *trace, rush_aten_call *call);

/* Calls `visit` with each name in the lowering table. */
void rush_each_lowering(void (*visit)(void *context, const char *name), void *context);

/* Lists the dimensions from the outermost in memory to the innermost. */
void rush_sort_by_stride(const rush_array *array, int *order);

/* The strides that eager gives a new tensor of these sizes, read from its example. Adds conditions
 * where a size of 0 or 1 in the example hides the order. */
rush_dims rush_layout_like(rush_trace *trace, const rush_aten_call *call, const rush_dims *sizes,
                           const rush_array *example);

#endif
