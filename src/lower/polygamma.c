/* The derivatives of lgamma, and the gradient of a gamma draw, as formulas that fuse. */
#include <math.h>

#include "lower/lowering.h"

static rush_node *scaled(lowering *ctx, double factor, rush_node *x) {
    return mul(ctx, constant(ctx, factor), x);
}

static rush_node *shifted(lowering *ctx, rush_node *x, double term) {
    return add(ctx, x, constant(ctx, term));
}

/* Horner's rule, for coefficients from the constant one up. */
static rush_node *polynomial(lowering *ctx, rush_node *x, const double *terms, int count) {
    rush_node *sum = constant(ctx, terms[count - 1]);
    for (int k = count - 2; k >= 0; k--) sum = mul_add(ctx, sum, x, constant(ctx, terms[k]));
    return sum;
}

#define POLYNOMIAL(x, ...)                                                                         \
    polynomial(ctx, x, (const double[]){__VA_ARGS__}, RUSH_COUNT_OF(((double[]){__VA_ARGS__})))

/* log(x + 10) - digamma(x) for x >= 0: the asymptotic series at x + 10, and 1 / x + ... + 1 / (x +
 * 9). Those pair up as (2 x + 9) / (q + k (9 - k)) with q = x (x + 9), and so make one fraction. */
static rush_node *digamma_shortfall(lowering *ctx, rush_node *x) {
    rush_node *near = min_of(ctx, x, constant(ctx, 1e25));
    rush_node *q = mul(ctx, near, shifted(ctx, near, 9));
    rush_node *top =
        mul(ctx, shifted(ctx, add(ctx, near, near), 9), POLYNOMIAL(q, 40320, 24352, 3924, 240, 5));
    rush_node *bottom = mul(ctx, q, POLYNOMIAL(q, 40320, 12176, 1308, 60, 1));
    rush_node *inverse = reciprocal(ctx, shifted(ctx, x, 10));
    rush_node *series = POLYNOMIAL(square(ctx, inverse), 1.0 / 12, -1.0 / 120, 1.0 / 252,
                                   -1.0 / 240, 1.0 / 132, -691.0 / 32760, 1.0 / 12);
    rush_node *rest = mul(ctx, inverse, mul_add(ctx, inverse, series, constant(ctx, 0.5)));
    return add(ctx, divide(ctx, top, bottom), rest);
}

/* In f64, which f32 needs near the root. */
static bool lower_digamma(lowering *ctx) {
    const rush_dtype dtype = ctx->dtype;
    rush_node *x =
        cast(ctx, widen(ctx, rush_arg_as(ctx, rush_arg_named(ctx, "self"), dtype)), RUSH_F64);
    compute_in(ctx, RUSH_F64);
    rush_node *reflects = is_negative(ctx, x);
    rush_node *fraction = sub(ctx, x, rush_unary(ctx->trace, RUSH_OP_ROUND, x));
    rush_node *angle = zero_unless(ctx, reflects, scaled(ctx, M_PI, fraction));
    angle = where(ctx, is_nan(ctx, angle), zero_like(ctx, angle), angle);
    rush_node *pole = divide(ctx, scaled(ctx, M_PI, rush_unary(ctx->trace, RUSH_OP_COS, angle)),
                             rush_unary(ctx->trace, RUSH_OP_SIN, angle));
    pole = where(ctx, is_zero(ctx, angle), constant(ctx, NAN), pole);
    x = where(ctx, reflects, one_minus(ctx, x), x);
    rush_node *value = sub(ctx, log_of(ctx, shifted(ctx, x, 10)), digamma_shortfall(ctx, x));
    value = sub(ctx, value, zero_unless(ctx, reflects, pole));
    compute_in(ctx, dtype);
    return give(ctx, cast(ctx, value, ctx->math));
}

/* Eager's series is short, so this takes the same terms. */
static bool lower_trigamma(lowering *ctx) {
    enum { STEPS = 6 };
    rush_node *x = widen(ctx, rush_arg_as(ctx, rush_arg_named(ctx, "self"), ctx->dtype));
    rush_node *reflects = lt(ctx, x, constant(ctx, 0.5));
    rush_node *angle = zero_unless(ctx, reflects, scaled(ctx, M_PI, x));
    rush_node *sine = rush_unary(ctx->trace, RUSH_OP_SIN, angle);
    rush_node *sum =
        zero_unless(ctx, reflects, divide(ctx, constant(ctx, -M_PI * M_PI), square(ctx, sine)));
    x = where(ctx, reflects, one_minus(ctx, x), x);
    for (int k = 0; k < STEPS; k++, x = one_plus(ctx, x))
        sum = add(ctx, sum, reciprocal(ctx, square(ctx, x)));
    rush_node *inverse = reciprocal(ctx, x);
    sum =
        mul_add(ctx, inverse, POLYNOMIAL(inverse, 1, 0.5, 1.0 / 6, 0, -1.0 / 30, 0, 1.0 / 42), sum);
    return give(ctx, where(ctx, reflects, neg(ctx, sum), sum));
}

static bool lower_polygamma(lowering *ctx) {
    const int64_t order = pinned(ctx, rush_arg_named(ctx, "n"));
    return order == 0 ? lower_digamma(ctx) : order == 1 && lower_trigamma(ctx);
}

/* The gradient of a gamma draw x by its shape a. Eager approximates it in three regions. ------- */

/* The gradient over x exp(x), from six terms of the incomplete gamma function's series. They are
 * summed as one fraction, top / bottom, whose derivative by a is needed too. */
static rush_node *slope_at_small_value(lowering *ctx, rush_node *a, rush_node *x,
                                       rush_node *log_ratio) {
    enum { TERMS = 6 };
    rush_node *power = constant(ctx, 1), *top = power, *bottom = a, *squares_top = power;
    for (int k = 1; k < TERMS; k++) {
        power = mul(ctx, power, scaled(ctx, -1.0 / k, x));
        rush_node *divisor = shifted(ctx, a, k), *term = mul(ctx, power, bottom);
        top = mul_add(ctx, top, divisor, term);
        squares_top = mul_add(ctx, squares_top, square(ctx, divisor), mul(ctx, term, bottom));
        bottom = mul(ctx, bottom, divisor);
    }
    rush_node *inverse = reciprocal(ctx, bottom);
    rush_node *excess = add(ctx, log_ratio, digamma_shortfall(ctx, a));
    return mul(ctx, inverse, sub(ctx, mul(ctx, squares_top, inverse), mul(ctx, excess, top)));
}

/* Rice's saddle-point expansion, and its limit near the mean. */
static rush_node *slope_at_large_shape(lowering *ctx, rush_node *a, rush_node *x,
                                       rush_node *log_ratio) {
    rush_node *inverse = reciprocal(ctx, a), *gap = sub(ctx, a, x);
    rush_node *by_value = mul(ctx, x, sub(ctx, constant(ctx, -720), scaled(ctx, 65, inverse)));
    by_value = mul(ctx, x, add(ctx, by_value, POLYNOMIAL(a, 318, 3600)));
    rush_node *central =
        mul(ctx, add(ctx, POLYNOMIAL(a, 0, 107, 1440), by_value),
            mul(ctx, POLYNOMIAL(inverse, 288.0 / 1244160, 24.0 / 1244160, 1.0 / 1244160),
                square(ctx, inverse)));
    rush_node *width = sqrt_of(ctx, scaled(ctx, 8, a));
    rush_node *distance = sub(ctx, neg(ctx, gap), mul(ctx, a, log_ratio));
    rush_node *steep = reciprocal(ctx, mul(ctx, distance, sqrt_of(ctx, distance)));
    rush_node *factor =
        add(ctx, divide(ctx, width, gap), where(ctx, lt(ctx, x, a), neg(ctx, steep), steep));
    rush_node *curve =
        divide(ctx, scaled(ctx, 4, add(ctx, a, x)), mul(ctx, width, square(ctx, gap)));
    rush_node *outer = mul(ctx, mul(ctx, x, sub(ctx, curve, mul(ctx, log_ratio, factor))),
                           divide(ctx, POLYNOMIAL(inverse, 1, 1.0 / 12, 1.0 / 288), width));
    return where(ctx,
                 and_of(ctx, le(ctx, scaled(ctx, 0.9F, a), x), le(ctx, x, scaled(ctx, 1.1F, a))),
                 central, outer);
}

/* The gradient's logarithm, by PyTorch's rational fit in log(x / a) and log(a). */
static rush_node *fitted_slope(lowering *ctx, rush_node *a, rush_node *log_ratio) {
    static const double fit[2][4][3] = {{{0.16009398, 0.53487893, 0.040121004},
                                         {-0.094634809, 0.1298071, -0.0065914022},
                                         {0.025146376, 0.065735949, -0.0026286047},
                                         {-0.0030648343, -0.0015649758, -0.0013441777}},
                                        {{1, 0.16639465, 0.017050642},
                                         {0.32668115, 0.020070113, -0.0021309326},
                                         {0.10406089, -0.0035938915, 0.00085092367},
                                         {0.0014179084, -0.00058392623, -1.5247877e-07}}};
    rush_node *log_a = log_of(ctx, a), *sides[2];
    for (int side = 0; side < 2; side++) {
        sides[side] = polynomial(ctx, log_ratio, fit[side][3], 3);
        for (int k = 2; k >= 0; k--)
            sides[side] =
                mul_add(ctx, sides[side], log_a, polynomial(ctx, log_ratio, fit[side][k], 3));
    }
    return divide(ctx, sides[0], sides[1]);
}

static bool lower_gamma_gradient(lowering *ctx) {
    const rush_dtype dtype = ctx->dtype;
    const rush_dims *sizes = &tensor_at(ctx, 0)->sizes;
    /* Every lane works out all three regions, and eager's for large shapes is cheap. */
    if (!rush_decide_same_sizes(ctx, sizes, &tensor_at(ctx, 1)->sizes) ||
        rush_host_is_quicker(ctx, element_count(ctx, sizes), RUSH_MOST_SLOW_ELEMENTS))
        return false;
    compute_in(ctx, RUSH_F64);
    rush_node *a = operand(ctx, 0), *x = operand(ctx, 1);
    /* The regions share one logarithm and one exponential. */
    rush_node *is_small = lt(ctx, x, constant(ctx, 0.8F));
    rush_node *log_ratio =
        log_of(ctx, divide(ctx, x, where(ctx, is_small, shifted(ctx, a, 10), a)));
    rush_node *growth = exp_of(ctx, where(ctx, is_small, x, fitted_slope(ctx, a, log_ratio)));
    rush_node *small = mul(ctx, mul(ctx, x, growth), slope_at_small_value(ctx, a, x, log_ratio));
    rush_node *slope = where(ctx, is_small, zero_where(ctx, is_nan(ctx, small), small),
                             where(ctx, lt(ctx, constant(ctx, 8), a),
                                   slope_at_large_shape(ctx, a, x, log_ratio), growth));
    compute_in(ctx, dtype);
    return give(ctx, cast(ctx, slope, dtype));
}

const lowering_row rush_polygamma_lowerings[] = {
    {"digamma", lower_digamma, UNARY | TO_FLOAT, 0},
    {"polygamma", lower_polygamma, FLOATS_ONLY, 0},
    {"_standard_gamma_grad", lower_gamma_gradient, FLOATS_ONLY, 0},
    {0},
};
