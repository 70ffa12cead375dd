#include "lower/gpu.h"

/* An operator is listed only if its lowering needs no routine but compaction, and checks no data
 * that eager's CUDA kernel does not assert on. Any other stays with PyTorch. */
static const char AS_ON_THE_CPU[] =
    " addcmul addcdiv lerp pow neg abs sign sgn floor ceil trunc round frac nan_to_num sqrt exp"
    " exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
    " erf erfc lgamma reciprocal rsqrt sigmoid logit sinc deg2rad rad2deg atan2 hypot copysign"
    " xlogy special_xlog1py logaddexp logaddexp2"
    " eq ne lt le gt ge bitwise_and bitwise_or bitwise_xor bitwise_not bitwise_left_shift"
    " bitwise_right_shift __lshift__ __rshift__ __ilshift__ __irshift__ logical_and logical_or"
    " logical_xor logical_not isnan isinf isposinf isneginf signbit where masked_fill clamp"
    " clamp_min clamp_max hardtanh maximum minimum fmax fmin heaviside _assert_async"
    " clone lift_fresh_copy _to_copy copy zero zeros zeros_like new_zeros ones ones_like new_ones"
    " scalar_tensor fill full full_like new_full eye arange"
    " sum prod nansum count_nonzero mean linalg_vector_norm norm"
    " logsumexp amax amin aminmax max min any all _is_any_true _is_all_true equal"
    " rand rand_like uniform_ randn randn_like normal_ randint randint_like random_"
    " normal bernoulli exponential_ multinomial native_dropout native_dropout_backward"
    " cat stack repeat flip roll tril triu diag_embed trace constant_pad_nd slice_backward"
    " select_backward slice_scatter select_scatter"
    " nonzero masked_select index _unsafe_index index_select embedding take gather"
    " _log_softmax_backward_data"
    " relu threshold threshold_backward hardtanh_backward leaky_relu leaky_relu_backward"
    " hardsigmoid_backward hardswish_backward tanh_backward sigmoid_backward"
    " silu silu_backward glu glu_backward gelu gelu_backward elu celu elu_backward softplus"
    " softplus_backward mish mish_backward"
    " mse_loss mse_loss_backward smooth_l1_loss smooth_l1_loss_backward huber_loss"
    " huber_loss_backward binary_cross_entropy binary_cross_entropy_backward"
    " binary_cross_entropy_with_logits nll_loss_forward nll_loss_backward ";

/* Eager has one kernel for each, and we have several, unless the reduction is spelled out. */
static const char ONLY_IF_SHORT[] =
    " _softmax _log_softmax _safe_softmax var std var_mean std_mean argmax argmin ";

static bool is_among(const char *name, const char *names) {
    size_t length = strlen(name);
    for (const char *found = names; (found = strstr(found + 1, name));)
        if (found[-1] == ' ' && found[length] == ' ') return true;
    return false;
}

/* Beside 16-bit tensors, only a Python number keeps its precision. */
static rush_node *term(lowering *ctx, int position) {
    return number_at(ctx, position) ? rush_arg_as(ctx, rush_arg_at(ctx, position), ctx->math)
                                    : operand(ctx, position);
}

static bool lower_narrow_sum(lowering *ctx, const char *name) {
    bool swapped = strcmp(name, "rsub") == 0;
    const rush_expr *alpha = has(ctx, 2) ? number_at(ctx, 2) : integer(ctx, 1);
    if (strcmp(name, "add") != 0) alpha = rush_expr1(ctx->pool, RUSH_EXPR_NEG, alpha);
    return give(ctx, mul_add(ctx, term(ctx, !swapped), value_of(ctx, alpha), term(ctx, swapped)));
}

/* Eager multiplies by the reciprocal of a Python number. */
static bool lower_true_division(lowering *ctx) {
    if (!rush_is_floating(ctx->dtype)) compute_in(ctx, ctx->call->default_dtype);
    const rush_expr *divisor = number_at(ctx, 1);
    if (!divisor) return give(ctx, divide(ctx, term(ctx, 0), term(ctx, 1)));
    rush_dtype precision = ctx->call->gpu->inverts_in_f64 ? RUSH_F64 : ctx->math;
    rush_node *inverse;
    if (rush_is_constant(divisor)) {
        double value = as_real(ctx, divisor)->value.f;
        inverse = constant(ctx, 1 / (precision == RUSH_F32 ? (float)value : value));
    } else {
        inverse = cast(ctx, reciprocal(ctx, rush_fill(ctx->trace, precision, divisor)), ctx->math);
    }
    return give(ctx, mul(ctx, term(ctx, 0), inverse));
}

/* An integer division by zero raises only on the CPU, so none that needs a check is lowered. A
 * rounded quotient of floats goes by a Python number's reciprocal too. */
static bool divides_as_on_the_cpu(lowering *ctx, const char *name) {
    const rush_expr *divisor = number_at(ctx, 1);
    if (rush_is_floating(ctx->dtype)) return !divisor || is_among(name, " remainder fmod ");
    return divisor && rush_is_constant(divisor) && (uint8_t)divisor->value.i != 0;
}

/* Through one mask no element is written twice, so no order of writes matters. */
static bool puts_through_a_mask(lowering *ctx) {
    const rush_arg *list = rush_arg_at(ctx, 1);
    int masks = 0;
    for (int k = 0; k < list->count; k++) {
        const rush_tensor *index = list->items[k].tensor;
        if (index && index->dtype != RUSH_BOOL) return false;
        masks += index != NULL;
    }
    return masks == 1 && !flag_at(ctx, 3);
}

/* Eager rounds the product to 16 bits, and subtracts last. */
static bool lower_softmax_backward(lowering *ctx) {
    rush_node *gradient = unrounded(ctx, 0), *output = unrounded(ctx, 1);
    if (tensor_at(ctx, 0)->dtype != ctx->dtype ||
        !rush_decide_same_sizes(ctx, &gradient->sizes, &output->sizes))
        return false;
    rush_node *product = rounded(ctx, mul(ctx, gradient, output));
    rush_node *total = sum_over(ctx, product, 1U << dim_at(ctx, 2, output->sizes.rank));
    return give(ctx, rush_ternary(ctx->trace, RUSH_OP_FMA, neg(ctx, output), total, product));
}

/* Eager multiplies by a sixth in f32, whatever the dtype. */
static bool lower_hard_ramp(lowering *ctx, bool gates_input) {
    if (!rush_is_floating(ctx->dtype)) return false;
    rush_node *x = operand(ctx, 0), *ramp = rush_ramp_to_six(ctx, x);
    return give(ctx, mul(ctx, gates_input ? mul(ctx, x, ramp) : ramp, constant(ctx, 1.0F / 6)));
}

static bool reduces_few_terms(lowering *ctx) {
    const rush_dims *sizes = &tensor_at(ctx, 0)->sizes;
    const rush_expr *terms =
        rush_count_over(ctx, sizes, rush_arg_dims(ctx, rush_arg_named(ctx, "dim"), sizes->rank));
    return rush_is_constant(terms) && terms->value.i <= RUSH_MOST_SPELLED_TERMS;
}

bool rush_lower_on_gpu(lowering *ctx, const lowering_row *row) {
    const char *name = row->name;
    bool narrow = rush_is_narrow(ctx->dtype);
    bool alike = row->traits & (ALIASES | ALLOCATES) || is_among(name, AS_ON_THE_CPU);
    bool finds_place = is_among(name, " max min ") && ctx->call->result_count > 1;
    if (finds_place || is_among(name, ONLY_IF_SHORT)) alike = reduces_few_terms(ctx);
    if (is_among(name, " _softmax_backward_data ")) return lower_softmax_backward(ctx);
    if (is_among(name, " hardsigmoid hardswish "))
        return lower_hard_ramp(ctx, is_among(name, " hardswish "));
    if (is_among(name, " round ") && narrow) alike = !has(ctx, 1); /* eager scales in 16 bits */
    if (is_among(name, " add sub rsub "))
        return narrow ? lower_narrow_sum(ctx, name) : row->lower(ctx);
    if (is_among(name, " mul "))
        return narrow ? give(ctx, mul(ctx, term(ctx, 0), term(ctx, 1))) : row->lower(ctx);
    if (is_among(name, " div ") && rush_arg_named(ctx, "rounding_mode")->kind == RUSH_ARG_NONE)
        return lower_true_division(ctx);
    if (is_among(name, " div floor_divide remainder fmod "))
        alike = divides_as_on_the_cpu(ctx, name);
    if (is_among(name, " index_put _index_put_impl ")) alike = puts_through_a_mask(ctx);
    return alike && row->lower(ctx);
}
