/* The driver: finds an operator's row, and derives its in-place, out= and foreach forms. */
#include "lower/gpu.h"
#include "lower/overlap.h"

#define AS_TABLE(family) rush_##family##_lowerings,
static const lowering_row *const families[] = {LOWERING_FAMILIES(AS_TABLE)};
#undef AS_TABLE

#define FOREACH_PREFIX "_foreach_"

/* One operator on one set of tensors. A foreach call has one for each place in its lists. */
typedef struct {
    const lowering_row *row;
    rush_aten_call call;     /* without its out= arguments */
    const rush_arg *targets; /* the arguments that receive the results, or NULL for new tensors */
    lowering ctx;
} application;

void rush_each_lowering(void (*visit)(void *context, const char *name), void *context) {
    for (int k = 0; k < RUSH_COUNT_OF(families); k++)
        for (const lowering_row *row = families[k]; row->name; row++) visit(context, row->name);
}

static const lowering_row *row_named(const char *name, size_t length) {
    for (int k = 0; k < RUSH_COUNT_OF(families); k++)
        for (const lowering_row *row = families[k]; row->name; row++)
            if (strncmp(row->name, name, length) == 0 && !row->name[length]) return row;
    return NULL;
}

/* "add_" is served by the row of "add", unless it has its own. */
static const lowering_row *find_row(const char *name) {
    size_t length = strlen(name);
    const lowering_row *row = row_named(name, length);
    if (row || length == 0 || name[length - 1] != '_') return row;
    row = row_named(name, length - 1);
    return row && !(row->traits & ALIASES) ? row : NULL;
}

/* What is left to the host --------------------------------------------------------------------- */

static bool suits(const lowering_row *row, const rush_aten_call *call, rush_dtype dtype, int rank) {
    if (row->traits & ALIASES) return true;
    if (rush_class_of(dtype) == RUSH_CLASS_OPAQUE) return false;
    if (rush_is_narrow(dtype) && rush_dtype_size(dtype) == 1 && !(row->traits & MOVES))
        return false;
    if (dtype == RUSH_E4M3FN && (call->quirks & RUSH_QUIRK_FP8_OVERFLOW)) return false;
    return rank <= PLAIN_RANK || (row->traits & OPERAND_COUNT);
}

static bool has_sizes(rush_trace *trace, const rush_dims *sizes, const rush_array *example) {
    if (sizes->rank != example->rank) return false;
    for (int d = 0; d < sizes->rank; d++) {
        rush_number size;
        if (!rush_try_example(trace, sizes->at[d], &size) || size.i != example->sizes[d])
            return false;
    }
    return true;
}

static bool accepts_arg(rush_trace *trace, const application *app, const rush_arg *arg,
                        bool written) {
    if (arg->kind == RUSH_ARG_OTHER) return false;
    for (int k = 0; arg->kind == RUSH_ARG_LIST && k < arg->count; k++)
        if (!accepts_arg(trace, app, &arg->items[k], written)) return false;
    if (arg->kind != RUSH_ARG_TENSOR || (app->row->traits & ALIASES)) return true;
    const rush_tensor *tensor = arg->tensor;
    if (tensor->conjugated || tensor->negated) return false;
    if (!suits(app->row, &app->call, tensor->dtype, tensor->sizes.rank)) return false;
    /* Eager resizes an out= argument that has other sizes. */
    return !written || has_sizes(trace, &tensor->sizes, arg->example);
}

static bool accepts(rush_trace *trace, const application *app) {
    const rush_aten_call *call = &app->call;
    unsigned traits = app->row->traits;
    if (call->views_only && !(traits & (ALIASES | ALLOCATES))) return false;
    if (call->elsewhere && !(traits & ALIASES)) return false;
    if ((traits & RANDOM) && (call->quirks & RUSH_QUIRK_OTHER_DRAWS)) return false;
    for (const rush_arg *arg = call->args; arg < call->args + call->arg_count; arg++)
        if (!accepts_arg(trace, app, arg, arg->written)) return false;
    for (int k = 0; k < call->result_count; k++) {
        const rush_array *example = &call->results[k].example;
        if (call->results[k].kind != RUSH_ARG_TENSOR || (traits & ALIASES)) continue;
        if (!suits(app->row, call, example->dtype, example->rank)) return false;
        if (app->targets ? !accepts_arg(trace, app, &app->targets[k], true)
                         : !rush_array_is_gapless(example))
            return false;
    }
    return true;
}

/* `*own` is set until the argument that is the target itself has been passed over. */
static void need_independence(application *app, const rush_tensor *target, bool *own,
                              const rush_arg *args, int count) {
    const bool pointwise = app->row->traits & OPERAND_COUNT && !(app->row->traits & SEARCHES);
    for (const rush_arg *arg = args; arg < args + count; arg++) {
        if (arg->kind == RUSH_ARG_LIST) need_independence(app, target, own, arg->items, arg->count);
        if (arg->kind != RUSH_ARG_TENSOR) continue;
        if (*own && arg->tensor == target)
            *own = false;
        else
            rush_need_independence(&app->ctx, target, arg->tensor, pointwise);
    }
}

/* The out= arguments follow the others, so they are compared with each other too. */
static void need_independent_target(application *app, const rush_tensor *target) {
    const rush_aten_call *call = &app->call;
    const bool has_outs = app->targets && app->targets != call->args;
    rush_need_distinct_elements(&app->ctx, target);
    need_independence(app, target, &(bool){true}, call->args,
                      call->arg_count + (has_outs ? call->result_count : 0));
}

/* Running a row -------------------------------------------------------------------------------- */

static const rush_tensor *first_tensor(const rush_arg *args, int count) {
    for (const rush_arg *arg = args; arg < args + count; arg++) {
        if (arg->kind == RUSH_ARG_TENSOR) return arg->tensor;
        const rush_tensor *inside =
            arg->kind == RUSH_ARG_LIST ? first_tensor(arg->items, arg->count) : NULL;
        if (inside) return inside;
    }
    return NULL;
}

static bool choose_dtype(application *app) {
    const rush_aten_call *call = &app->call;
    unsigned traits = app->row->traits;
    const rush_tensor *first = first_tensor(call->args, call->arg_count);
    rush_dtype dtype = first ? first->dtype : call->default_dtype;
    if (traits & OPERAND_COUNT) {
        dtype = rush_promoted_dtype(&app->ctx, (int)(traits & OPERAND_COUNT));
        if (dtype == RUSH_DTYPE_COUNT) return false;
        if ((traits & TO_FLOAT) && !rush_is_floating(dtype)) dtype = call->default_dtype;
    } else if (call->result_count > 0 && call->results[0].kind == RUSH_ARG_TENSOR) {
        /* Each operator has its own rule for an out= argument of another dtype. */
        if (app->targets && first && dtype != call->results[0].example.dtype) return false;
        dtype = call->results[0].example.dtype;
    }
    compute_in(&app->ctx, dtype);
    return rush_is_floating(dtype) || !(traits & FLOATS_ONLY);
}

static bool has_strides(rush_trace *trace, const rush_tensor *tensor, const rush_array *example) {
    for (int d = 0; d < example->rank && rush_array_count(example) > 0; d++)
        if (example->sizes[d] > 1 &&
            rush_example(trace, tensor->strides.at[d]).i != example->strides[d])
            return false;
    return true;
}

/* Brings a value to its result's dtype, and returns whether it then agrees with eager's. */
static bool settle_value(application *app, int position) {
    lowering *ctx = &app->ctx;
    rush_node **value = &ctx->results.items[position].value;
    const rush_array *example = &app->call.results[position].example;
    unsigned traits = app->row->traits;
    bool promoted = traits & OPERAND_COUNT;
    if (promoted && !(traits & CONVERTS)) *value = cast(ctx, *value, ctx->dtype);
    rush_dtype dtype = (*value)->dtype;
    bool only_rounds = (!promoted || (traits & CONVERTS)) && dtype == math_dtype(example->dtype);
    if (dtype != example->dtype && !only_rounds && !(promoted && app->targets)) return false;
    *value = cast(ctx, *value, example->dtype);
    if (!has_sizes(ctx->trace, &(*value)->sizes, example)) return false;
    if (!app->targets) return true;
    const rush_dims *sizes = &app->targets[position].tensor->sizes;
    if (!rush_decide_same_sizes(ctx, &(*value)->sizes, sizes)) return false;
    *value = expand(ctx, *value, sizes);
    return true;
}

static bool settle_result(application *app, int position) {
    const rush_result *result = &app->call.results[position];
    const lowering_output *output = &app->ctx.results.items[position];
    if (result->kind == RUSH_ARG_NONE) return true;
    if (result->kind == RUSH_ARG_NUMBER) return output->number != NULL;
    if (output->value) return settle_value(app, position);
    const rush_tensor *tensor = output->tensor;
    return tensor && !app->targets && tensor->dtype == result->example.dtype &&
           has_sizes(app->ctx.trace, &tensor->sizes, &result->example) &&
           has_strides(app->ctx.trace, tensor, &result->example);
}

/* Builds the results, but neither hands them over nor writes anything. */
static bool compute(rush_trace *trace, application *app) {
    lowering *ctx = &app->ctx;
    const rush_aten_call *call = &app->call;
    *ctx =
        (lowering){.trace = trace, .pool = trace->pool, .call = call, .variant = app->row->variant};
    if (!accepts(trace, app) || !choose_dtype(app)) return false;
    for (int k = 0; app->targets && k < call->result_count; k++)
        need_independent_target(app, app->targets[k].tensor);
    const bool calculates = (app->row->traits & OPERAND_COUNT) && !(app->row->traits & MOVES);
    if (ctx->declined || (calculates && rush_is_too_narrow(ctx, 1, app->row->traits & BITWISE)))
        return false;
    const rush_block *block = rush_trace_block(trace);
    const int first = block->nodes.count;
    if (!(call->gpu ? rush_lower_on_gpu(ctx, app->row) : app->row->lower(ctx)) || ctx->declined ||
        rush_has_slow_function(ctx, block, first))
        return false;
    RUSH_EACH (write, ctx->writes) need_independent_target(app, write->tensor);
    if (ctx->declined || ctx->results.count != call->result_count) return false;
    for (int k = 0; k < call->result_count; k++)
        if (!settle_result(app, k)) return false;
    return true;
}

static void commit(rush_trace *trace, application *app) {
    RUSH_EACH (write, app->ctx.writes) {
        rush_node *value = rush_cast(trace, write->value, write->tensor->dtype);
        rush_write(trace, write->tensor, rush_expand(trace, value, &write->tensor->sizes));
    }
    for (int k = 0; k < app->call.result_count; k++) {
        rush_result *result = &app->call.results[k];
        const lowering_output *output = &app->ctx.results.items[k];
        if (result->kind == RUSH_ARG_NONE) continue;
        result->number = output->number;
        result->tensor = output->tensor;
        if (!output->value) continue;
        if (app->targets) {
            result->tensor = app->targets[k].tensor;
            rush_write(trace, result->tensor, output->value);
        } else {
            rush_dims strides =
                rush_layout_like(trace, &app->call, &output->value->sizes, &result->example);
            result->tensor = rush_tensor_new(trace, output->value, &strides);
        }
    }
}

static rush_lowering_outcome lower_single(rush_trace *trace, const lowering_row *row,
                                          const rush_aten_call *call) {
    application app = {.row = row, .call = *call};
    int outs = 0;
    while (outs < call->arg_count && call->args[call->arg_count - 1 - outs].written) outs++;
    if (call->arg_count > 0 && call->args[0].written && call->result_count == 1) {
        app.targets = call->args;
    } else if (outs > 0) {
        if (outs != call->result_count) return RUSH_DECLINED;
        app.call.arg_count -= outs;
        app.targets = &call->args[app.call.arg_count];
    }
    for (int k = 0; app.targets && k < call->result_count; k++)
        if (app.targets[k].kind != RUSH_ARG_TENSOR) return RUSH_DECLINED;

    int effects = rush_effect_count(trace);
    if (!compute(trace, &app))
        return rush_effect_count(trace) == effects ? RUSH_DECLINED : RUSH_MISLOWERED;
    commit(trace, &app);
    return RUSH_LOWERED;
}

/* The foreach forms ---------------------------------------------------------------------------- */

static const lowering_row *find_foreach_row(const char *name) {
    static const struct {
        const char *prefix, *row;
    } renamed[] = {
        {"maximum", "clamp_min"}, {"minimum", "clamp_max"}, {"norm", "linalg_vector_norm"}};
    for (int k = 0; k < RUSH_COUNT_OF(renamed); k++)
        if (strncmp(name, renamed[k].prefix, strlen(renamed[k].prefix)) == 0)
            return find_row(renamed[k].row);
    return find_row(name);
}

static application element_of(rush_trace *trace, const lowering_row *row,
                              const rush_aten_call *call, int place) {
    application app = {.row = row, .call = *call};
    rush_arg *args = RUSH_NEW(&trace->arena, rush_arg, call->arg_count);
    for (int k = 0; k < call->arg_count; k++) {
        const rush_arg *arg = &call->args[k];
        args[k] = arg->kind == RUSH_ARG_LIST ? arg->items[place] : *arg;
        args[k].name = arg->name;
        args[k].written = arg->written;
    }
    app.call.args = args;
    app.call.result_count = 1;
    if (args[0].written) {
        app.targets = args;
        app.call.results = RUSH_NEW(&trace->arena, rush_result, 1);
        app.call.results[0] = (rush_result){.kind = RUSH_ARG_TENSOR, .example = *args[0].example};
    } else {
        app.call.results = &call->results[place];
    }
    return app;
}

/* Whether an element may read what an earlier one writes. */
static bool follows_a_write(const application *apps, int place) {
    const rush_aten_call *call = &apps[place].call;
    for (const rush_arg *arg = call->args; arg < call->args + call->arg_count; arg++) {
        if (arg->kind != RUSH_ARG_TENSOR || !apps[place].targets) continue;
        const rush_buffer *buffer = arg->tensor->buffer;
        for (int k = 0; k < place; k++)
            if (buffer->shared || buffer == apps[k].targets->tensor->buffer) return true;
    }
    return false;
}

/* On the CPU eager runs the operator on one element of the lists after another. */
static rush_lowering_outcome lower_foreach(rush_trace *trace, const lowering_row *row,
                                           const rush_aten_call *call) {
    int count = 0;
    for (int k = 0; k < call->arg_count; k++) {
        const rush_arg *arg = &call->args[k];
        if (arg->kind == RUSH_ARG_LIST) count = arg->count;
        if (k > 0 && arg->written) return RUSH_DECLINED;
        if (arg->kind == RUSH_ARG_TENSOR && arg->tensor->sizes.rank > 0) return RUSH_DECLINED;
    }
    if (count == 0 || call->result_count != (call->args[0].written ? 0 : count))
        return RUSH_DECLINED;

    application *apps = RUSH_NEW(&trace->arena, application, count);
    for (int k = 0; k < count; k++) {
        apps[k] = element_of(trace, row, call, k);
        if (!compute(trace, &apps[k])) return RUSH_DECLINED;
    }
    for (int k = 0; k < count; k++) {
        if (follows_a_write(apps, k) && !compute(trace, &apps[k])) return RUSH_MISLOWERED;
        commit(trace, &apps[k]);
    }
    return RUSH_LOWERED;
}

rush_lowering_outcome rush_lower(rush_trace *trace, rush_aten_call *call) {
    size_t prefix = strlen(FOREACH_PREFIX);
    bool is_foreach = strncmp(call->name, FOREACH_PREFIX, prefix) == 0;
    const lowering_row *row =
        is_foreach ? find_foreach_row(call->name + prefix) : find_row(call->name);
    if (!row) return RUSH_DECLINED;
    return is_foreach ? lower_foreach(trace, row, call) : lower_single(trace, row, call);
}
