#include "ir/forms.h"

#include "kernels/numpy_draw.h"
#include "kernels/routines.h"

static const char *const FLAG[] = {"false", "true", NULL};
static const char *const SCATTER_MODES[] = {"set", "add", "multiply", "max", "min", NULL};
static const char *const SCAN_MODES[] = {"sum", "product", "greatest", "least", NULL};
static const char *const SOLVE_FORMS[] = {"lower",    "upper", "unit_lower",    "unit_upper",
                                          "cholesky", "lu",    "transposed_lu", NULL};
static const char *const SUM_ORDERS[] = {"pairwise", "serial", "running", NULL};
#define AS_SAMPLER_NAME(name, function, sampling) name,
const char *const rush_numpy_samplers[] = {RUSH_NUMPY_SAMPLERS(AS_SAMPLER_NAME) NULL};
static const double ZERO_AND_ONE[] = {0, 1}, ZERO[] = {0}, ONE[] = {1};

/* clang-format off */
#define INTEGER(name, usual, least, most) {RUSH_SETTING_INTEGER, name, usual, least, most, NULL}
#define PAIR(name, usual, most) {RUSH_SETTING_PAIR, name, usual, usual, most, NULL}
#define CHOICE(name, choices) {RUSH_SETTING_CHOICE, name, 0, 0, 0, choices}
#define DIMS {RUSH_SETTING_DIMS, "dims", 0, 0, RUSH_MAX_RANK - 1, NULL}
#define SLIDING PAIR("stride", 1, INT32_MAX), PAIR("padding", 0, INT32_MAX), \
                PAIR("dilation", 1, INT32_MAX), INTEGER("groups", 1, 1, INT32_MAX)
#define GENERATOR {.kind = RUSH_SETTING_GENERATOR, .name = "generator"}
#define INPUT {.kind = RUSH_SETTING_INPUT}
#define HIDDEN {.kind = RUSH_SETTING_HIDDEN}

const rush_form rush_forms[RUSH_OP_COUNT] = {
    [RUSH_OP_LOAD]            = {.settings = {INPUT}},
    [RUSH_OP_STORE]           = {.settings = {INPUT, CHOICE("shared", FLAG)}},
    [RUSH_OP_PARAMETER]       = {.settings = {HIDDEN}},
    [RUSH_OP_PACK]            = {.settings = {INTEGER("form", 0, 0, 0)}},
    [RUSH_OP_ARGUMENT]        = {.settings = {HIDDEN}},
    [RUSH_OP_NUMBER_ARGUMENT] = {.settings = {HIDDEN}},
    [RUSH_OP_FILL]            = {.number_count = 1},
    [RUSH_OP_REQUIRE]         = {.number_count = 1},
    [RUSH_OP_CONCAT]          = {.settings = {INTEGER("dim", 0, 0, RUSH_MAX_RANK - 1)}},
    [RUSH_OP_SUM]             = {.settings = {DIMS}},
    [RUSH_OP_PRODUCT]         = {.settings = {DIMS}},
    [RUSH_OP_GREATEST]        = {.settings = {DIMS}},
    [RUSH_OP_LEAST]           = {.settings = {DIMS}},
    [RUSH_OP_SCATTER]         = {.settings = {CHOICE("mode", SCATTER_MODES)}},
    [RUSH_OP_CONVOLUTION]     = {.settings = {SLIDING}},
    [RUSH_OP_FILTER_GRADIENT] = {.settings = {SLIDING}},
    [RUSH_OP_SOLVE]           = {.settings = {CHOICE("form", SOLVE_FORMS)}},
    [RUSH_OP_SCAN]            = {.settings = {CHOICE("mode", SCAN_MODES)}},
    [RUSH_OP_ORDERED_SUM]     = {.settings = {CHOICE("order", SUM_ORDERS)}},
    [RUSH_OP_RANK]            = {.settings = {CHOICE("descending", FLAG), CHOICE("unstable", FLAG),
                                              CHOICE("topk", FLAG)}},
    [RUSH_OP_SEARCH]          = {.settings = {CHOICE("right", FLAG)}},
    [RUSH_OP_PERMUTATION]     = {.settings = {GENERATOR, HIDDEN}},
    [RUSH_OP_CATEGORICAL]     = {.settings = {GENERATOR}},
    [RUSH_OP_GAMMA]           = {.settings = {GENERATOR, CHOICE("rough", FLAG)}},
    [RUSH_OP_POISSON]         = {.settings = {GENERATOR}},
    [RUSH_OP_BINOMIAL]        = {.settings = {GENERATOR}},
    [RUSH_OP_PY_RANDOM]       = {.settings = {GENERATOR}},
    [RUSH_OP_SEED]            = {.settings = {GENERATOR}},
    [RUSH_OP_RESULT]          = {.settings = {HIDDEN, HIDDEN, INTEGER("device", 0, 0, INT32_MAX)}},
    [RUSH_OP_NUMBER]          = {.settings = {HIDDEN}},

    [RUSH_OP_ATTENTION]   = {{CHOICE("causal", FLAG), CHOICE("totals", FLAG)}, 1, RUSH_REAL_NUMBERS, NULL},
    [RUSH_OP_CHOLESKY]    = {{{0}},                                 1, RUSH_REAL_NUMBERS, ZERO},
    [RUSH_OP_LU]          = {{{0}},                                 1, RUSH_REAL_NUMBERS, ZERO},
    [RUSH_OP_UNIFORM]     = {{GENERATOR, HIDDEN},                   2, RUSH_REAL_NUMBERS, ZERO_AND_ONE},
    [RUSH_OP_NORMAL]      = {{GENERATOR, CHOICE("serial", FLAG), CHOICE("libm", FLAG)},
                                                                    2, RUSH_REAL_NUMBERS, ZERO_AND_ONE},
    [RUSH_OP_INTEGER]     = {{GENERATOR, INTEGER("words", 0, 0, 2)}, 2, RUSH_INT_NUMBERS, NULL},
    [RUSH_OP_BERNOULLI]   = {{GENERATOR, HIDDEN},                   1, RUSH_REAL_NUMBERS, NULL},
    [RUSH_OP_EXPONENTIAL] = {{GENERATOR, HIDDEN},                   1, RUSH_REAL_NUMBERS, ONE},
    [RUSH_OP_NUMPY_DRAW]  = {{GENERATOR, CHOICE("sampler", rush_numpy_samplers)}, 2, RUSH_ANY_NUMBERS, NULL},
    [RUSH_OP_PY_BITS]     = {{GENERATOR},                           1, RUSH_INT_NUMBERS,  NULL},
    [RUSH_OP_PY_BELOW]    = {{GENERATOR},                           1, RUSH_INT_NUMBERS,  NULL},
    [RUSH_OP_RESERVE]     = {{GENERATOR},                           1, RUSH_INT_NUMBERS,  NULL},
};
/* clang-format on */

const char *const rush_generator_kinds[] = {"torch", "python", "device", "numpy", NULL};

int64_t rush_usual_setting(const rush_setting *setting, const rush_node *node) {
    if (setting->kind != RUSH_SETTING_DIMS) return setting->usual;
    return ((int64_t)1 << node->inputs[0]->sizes.rank) - 1;
}

rush_dtype rush_usual_dtype(const rush_graph *graph, const rush_node *node) {
    static const rush_dtype of_kind[] = {
        [RUSH_INT] = RUSH_I64, [RUSH_REAL] = RUSH_F32, [RUSH_TRUTH] = RUSH_BOOL};
    if (rush_op_is(node->op, RUSH_COMPARES | RUSH_NO_TENSOR)) return RUSH_BOOL;
    switch (node->op) {
    case RUSH_OP_LOAD: return graph->inputs.items[node->attrs[0]].dtype;
    case RUSH_OP_FILL: return of_kind[node->exprs[0]->kind];
    case RUSH_OP_BERNOULLI: return RUSH_BOOL;
    case RUSH_OP_NUMPY_DRAW: return rush_dtype_of_sampler(node->attrs[1]);
    case RUSH_OP_SELECT:
    case RUSH_OP_WRITTEN: return node->inputs[1]->dtype;
    case RUSH_OP_IOTA:
    case RUSH_OP_RANK:
    case RUSH_OP_SEARCH:
    case RUSH_OP_NONZERO:
    case RUSH_OP_INTEGER:
    case RUSH_OP_PERMUTATION:
    case RUSH_OP_CATEGORICAL: return RUSH_I64;
    default: return node->input_count ? node->inputs[0]->dtype : RUSH_F32;
    }
}

static const rush_expr *convolved_size(rush_exprs *pool, const rush_node *node, int k) {
    const rush_expr *one = rush_int(pool, 1);
    const rush_expr *padded =
        rush_add(pool, node->inputs[0]->sizes.at[2 + k], rush_int(pool, 2 * node->attrs[2 + k]));
    const rush_expr *reach = rush_mul(pool, rush_sub(pool, node->inputs[1]->sizes.at[2 + k], one),
                                      rush_int(pool, node->attrs[4 + k]));
    const rush_expr *room = rush_sub(pool, rush_sub(pool, padded, reach), one);
    return rush_add(
        pool, rush_expr2(pool, RUSH_EXPR_FLOORDIV, room, rush_int(pool, node->attrs[k])), one);
}

/* The first input's sizes, but for the last one, which is `other`'s. */
static void end_like(rush_dims *sizes, const rush_node *other) {
    if (sizes->rank && other->sizes.rank)
        sizes->at[sizes->rank - 1] = other->sizes.at[other->sizes.rank - 1];
}

static const rush_expr *flat_size(rush_exprs *pool, const rush_node *value, rush_dtype dtype) {
    const rush_expr *bytes = rush_mul(pool, rush_span(pool, &value->sizes, &value->strides),
                                      rush_int(pool, rush_dtype_size(value->dtype)));
    return rush_expr2(pool, RUSH_EXPR_FLOORDIV, bytes, rush_int(pool, rush_dtype_size(dtype)));
}

/* Inputs of the wrong rank give sizes that mean nothing, and the audit then names the fault. */
bool rush_usual_sizes(rush_graph *graph, const rush_node *node, rush_dims *sizes) {
    rush_exprs *pool = &graph->exprs;
    rush_node *const *inputs = node->inputs;
    *sizes = node->input_count ? inputs[0]->sizes : (rush_dims){0};
    for (int d = 0; rush_op_is(node->op, RUSH_REDUCES) && d < sizes->rank; d++)
        if (node->attrs[0] >> d & 1) sizes->at[d] = rush_int(pool, 1);
    switch (node->op) {
    case RUSH_OP_LOAD: *sizes = graph->inputs.items[node->attrs[0]].sizes; return true;
    case RUSH_OP_FLATTEN:
        *sizes = (rush_dims){1, {flat_size(pool, inputs[0], node->dtype)}};
        return true;
    case RUSH_OP_CONCAT:
        for (int k = 1, dim = (int)node->attrs[0]; k < node->input_count; k++)
            if (dim < RUSH_MIN(sizes->rank, inputs[k]->sizes.rank))
                sizes->at[dim] = rush_add(pool, sizes->at[dim], inputs[k]->sizes.at[dim]);
        return true;
    case RUSH_OP_MATMUL: end_like(sizes, inputs[1]); return true;
    case RUSH_OP_ATTENTION:
        end_like(sizes, inputs[2]);
        if (sizes->rank == 4)
            sizes->at[3] = rush_add(pool, sizes->at[3], rush_int(pool, node->attrs[1]));
        return true;
    case RUSH_OP_CONVOLUTION:
        if (sizes->rank == 4 && inputs[1]->sizes.rank == 4)
            *sizes = (rush_dims){4,
                                 {sizes->at[0], inputs[1]->sizes.at[0],
                                  convolved_size(pool, node, 0), convolved_size(pool, node, 1)}};
        return true;
    case RUSH_OP_LU:
        if (sizes->rank >= 2)
            sizes->at[sizes->rank - 2] =
                rush_add(pool, sizes->at[sizes->rank - 2], rush_int(pool, 1));
        return true;
    case RUSH_OP_ORDERED_SUM:
        if (sizes->rank == 2 && node->attrs[0] != RUSH_SUM_RUNNING)
            sizes->at[1] = rush_int(pool, 1);
        return true;
    case RUSH_OP_GATHER:
    case RUSH_OP_SOLVE:
    case RUSH_OP_SEARCH:
    case RUSH_OP_WRITTEN: *sizes = inputs[1]->sizes; return true;
    case RUSH_OP_FILL:
    case RUSH_OP_UPDATE:
    case RUSH_OP_SCATTER:
    case RUSH_OP_CHOLESKY:
    case RUSH_OP_GAMMA:
    case RUSH_OP_POISSON:
    case RUSH_OP_BINOMIAL:
    case RUSH_OP_SCAN:
    case RUSH_OP_RANK: return true;
    default: return rush_op_is(node->op, RUSH_POINTWISE | RUSH_REDUCES);
    }
}

rush_dims rush_usual_strides(rush_graph *graph, const rush_node *node) {
    rush_dims strides;
    switch (node->op) {
    case RUSH_OP_LOAD: return graph->inputs.items[node->attrs[0]].strides;
    case RUSH_OP_WRITTEN: return node->inputs[1]->strides;
    case RUSH_OP_VIEW:
        rush_map_address(&graph->exprs, node->map, &node->inputs[0]->strides, &strides);
        return strides;
    default: return rush_dense_strides(&graph->exprs, &node->sizes, NULL);
    }
}

rush_window rush_whole_window(rush_exprs *pool, rush_node *value) {
    return (rush_window){.value = value,
                         .dtype = value->dtype,
                         .sizes = value->sizes,
                         .strides = value->strides,
                         .offset = rush_int(pool, 0),
                         .whole = true};
}

const char *rush_kind_name(const rush_expr *variable) {
    if (variable->kind == RUSH_INT) return variable->low >= 0 ? "size" : "int";
    return variable->kind == RUSH_REAL ? "float" : "bool";
}
