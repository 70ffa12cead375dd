/* The fused optimizers. Eager works out their coefficients in f64, and so do these nodes. */
#include "lower/lowering.h"

enum { PARAMETERS, GRADIENTS };

static rush_node *setting(lowering *ctx, const char *name) {
    rush_node *value = rush_arg_as(ctx, rush_arg_named(ctx, name), RUSH_F64);
    return rush_reshape(ctx->trace, value, &(rush_dims){0});
}

static bool is_used(lowering *ctx, const char *name) {
    return !decide(ctx, equals(ctx, rush_arg_named(ctx, name)->number, integer(ctx, 0)));
}

static rush_node *coefficient(lowering *ctx, rush_node *exact) {
    return cast(ctx, exact, ctx->math);
}

static rush_tensor *item(const lowering *ctx, int list, int place) {
    return rush_arg_at(ctx, list)->items[place].tensor;
}

/* Eager walks through memory, so a parameter's state must be laid out as it is. */
static rush_node *state_of(lowering *ctx, int list, int place) {
    const rush_tensor *parameter = item(ctx, PARAMETERS, place), *state = item(ctx, list, place);
    bool is_alike = state->dtype == parameter->dtype &&
                    rush_decide_same_sizes(ctx, &state->sizes, &parameter->sizes);
    for (int d = 0; is_alike && d < state->sizes.rank; d++)
        is_alike = rush_is(state->sizes.at[d], 1) ||
                   decide_equal(ctx, state->strides.at[d], parameter->strides.at[d]);
    if (!is_alike) ctx->declined = true;
    return rush_read(ctx->trace, is_alike ? state : parameter);
}

static rush_node *descent_gradient(lowering *ctx, int place) {
    rush_node *gradient = state_of(ctx, GRADIENTS, place);
    return is_set(ctx, rush_arg_named(ctx, "maximize")) ? neg(ctx, gradient) : gradient;
}

static rush_node *with_decay(lowering *ctx, rush_node *gradient, rush_node *parameter) {
    if (!is_used(ctx, "weight_decay")) return gradient;
    return mul_add(ctx, parameter, coefficient(ctx, setting(ctx, "weight_decay")), gradient);
}

/* All writes happen at the end, which is right only if no parameter comes twice. */
static bool update_each(lowering *ctx, void (*update)(lowering *ctx, int place)) {
    if (rush_arg_named(ctx, "grad_scale")->tensor || rush_arg_named(ctx, "found_inf")->tensor)
        return false;
    const rush_arg *parameters = rush_arg_at(ctx, PARAMETERS);
    for (int k = 0; k < parameters->count; k++) {
        const rush_tensor *parameter = item(ctx, PARAMETERS, k);
        if (rush_class_of(parameter->dtype) != RUSH_CLASS_FLOAT || parameter->buffer->shared)
            return false;
        if (!rush_array_is_gapless(parameters->items[k].example)) return false;
        for (int earlier = 0; earlier < k; earlier++)
            if (item(ctx, PARAMETERS, earlier)->buffer == parameter->buffer) return false;
        compute_in(ctx, parameter->dtype);
        update(ctx, k);
    }
    return true;
}

enum { MEANS = 2, SQUARES, GREATEST_SQUARES, STEPS };
enum { DECAYS_GRADIENT, DECAYS_PARAMETER };

static void update_by_adam(lowering *ctx, int place) {
    rush_node *rate = setting(ctx, "lr"), *beta1 = setting(ctx, "beta1"),
              *beta2 = setting(ctx, "beta2");
    rush_node *steps = cast(ctx, rush_read(ctx->trace, item(ctx, STEPS, place)), RUSH_F64);
    if (steps->sizes.rank > 0) ctx->declined = true;
    rush_node *parameter = state_of(ctx, PARAMETERS, place),
              *gradient = descent_gradient(ctx, place);
    if (ctx->variant == DECAYS_GRADIENT) {
        gradient = with_decay(ctx, gradient, parameter);
    } else if (is_used(ctx, "weight_decay")) {
        rush_node *kept = one_minus(ctx, mul(ctx, rate, setting(ctx, "weight_decay")));
        parameter = mul(ctx, parameter, coefficient(ctx, kept));
    }

    rush_node *mean = rush_lerp(ctx, state_of(ctx, MEANS, place), gradient,
                                coefficient(ctx, one_minus(ctx, beta1)));
    rush_node *old_square = mul(ctx, state_of(ctx, SQUARES, place), coefficient(ctx, beta2));
    rush_node *mean_square = mul_add(
        ctx, mul(ctx, coefficient(ctx, one_minus(ctx, beta2)), gradient), gradient, old_square);
    overwrite(ctx, item(ctx, MEANS, place), mean);
    overwrite(ctx, item(ctx, SQUARES, place), mean_square);
    if (is_set(ctx, rush_arg_named(ctx, "amsgrad"))) {
        mean_square = max_of(ctx, state_of(ctx, GREATEST_SQUARES, place), mean_square);
        overwrite(ctx, item(ctx, GREATEST_SQUARES, place), mean_square);
    }

    rush_node *step_size = divide(ctx, rate, one_minus(ctx, pow_of(ctx, beta1, steps)));
    rush_node *correction = sqrt_of(ctx, one_minus(ctx, pow_of(ctx, beta2, steps)));
    rush_node *spread =
        add(ctx, divide(ctx, sqrt_of(ctx, mean_square), coefficient(ctx, correction)),
            coefficient(ctx, setting(ctx, "eps")));
    rush_node *step = divide(ctx, mul(ctx, coefficient(ctx, step_size), mean), spread);
    overwrite(ctx, item(ctx, PARAMETERS, place), sub(ctx, parameter, step));
}

enum { VELOCITIES = 2 };

static void update_by_sgd(lowering *ctx, int place) {
    rush_node *parameter = state_of(ctx, PARAMETERS, place);
    rush_node *direction = with_decay(ctx, descent_gradient(ctx, place), parameter);
    if (is_used(ctx, "momentum")) {
        rush_node *momentum = coefficient(ctx, setting(ctx, "momentum")), *velocity = direction;
        if (!is_set(ctx, rush_arg_named(ctx, "is_first_step"))) {
            rush_node *share = coefficient(ctx, one_minus(ctx, setting(ctx, "dampening")));
            velocity = mul_add(ctx, direction, share,
                               mul(ctx, state_of(ctx, VELOCITIES, place), momentum));
        }
        overwrite(ctx, item(ctx, VELOCITIES, place), velocity);
        bool looks_ahead = is_set(ctx, rush_arg_named(ctx, "nesterov"));
        direction = looks_ahead ? mul_add(ctx, momentum, velocity, direction) : velocity;
    }
    rush_node *rate = coefficient(ctx, neg(ctx, setting(ctx, "lr")));
    overwrite(ctx, item(ctx, PARAMETERS, place), mul_add(ctx, direction, rate, parameter));
}

static bool lower_adam(lowering *ctx) { return update_each(ctx, update_by_adam); }
static bool lower_sgd(lowering *ctx) { return update_each(ctx, update_by_sgd); }

const lowering_row rush_optimizer_lowerings[] = {
    {"_fused_adam_", lower_adam, 0, DECAYS_GRADIENT},
    {"_fused_adamw_", lower_adam, 0, DECAYS_PARAMETER},
    {"_fused_sgd_", lower_sgd, 0, 0},
    {0},
};
