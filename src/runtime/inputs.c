#include "runtime/inputs.h"

bool rush_evaluates_to(const rush_expr *expr, int64_t value, rush_number *values) {
    return rush_expr_compute(expr, values) && rush_value(expr, values).i == value;
}

static void bind_free(const rush_dims *dims, const int64_t *numbers, rush_number *values) {
    for (int d = 0; d < dims->rank; d++)
        if (dims->at[d]->op == RUSH_EXPR_INPUT) values[dims->at[d]->id].i = numbers[d];
}

bool rush_bind_input(const rush_input *input, const rush_array *array, rush_number *values) {
    if (array->dtype != input->dtype || array->rank != input->sizes.rank) return false;
    /* A gapless stride may be one of the sizes, and then it is the size that counts. */
    bind_free(&input->strides, array->strides, values);
    bind_free(&input->sizes, array->sizes, values);
    return true;
}

bool rush_input_fits(const rush_input *input, const rush_array *array, rush_number *values) {
    bool empty = rush_array_count(array) == 0;
    for (int d = 0; d < array->rank; d++) {
        if (!rush_evaluates_to(input->sizes.at[d], array->sizes[d], values)) return false;
        if (array->sizes[d] > 1 && !empty &&
            !rush_evaluates_to(input->strides.at[d], array->strides[d], values))
            return false;
    }
    return true;
}
