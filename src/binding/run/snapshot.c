#include "binding/run/snapshot.h"

PyObject *rush_copy_to_tensor(const rush_array *array) {
    rush_array copy = *array;
    PyObject *tensor = rush_new_tensor(&copy);
    if (tensor) rush_copy(&copy, array);
    return tensor;
}

static PyObject *parameter_tensors(const rush_frame *frame) {
    PyObject *tensors = PyList_New(0);
    for (int k = 0; tensors && k < frame->block->results.tensors.count; k++) {
        rush_operand operand;
        rush_frame_result(frame, k, &operand);
        rush_add_row(&tensors, operand.handle ? rush_operand_tensor(&operand, true)
                                              : rush_copy_to_tensor(&operand.array));
    }
    return tensors;
}

static rush_number compute(const rush_frame *frame, const rush_expr *expr) {
    rush_expr_compute(expr, frame->values);
    return rush_value(expr, frame->values);
}

static PyObject *view_for(const rush_frame *frame, const rush_snapshot_tensor *tensor,
                          PyObject *parameters) {
    rush_array array = {.dtype = tensor->dtype, .rank = tensor->sizes.rank};
    for (int d = 0; d < array.rank; d++) {
        array.sizes[d] = compute(frame, tensor->sizes.at[d]).i;
        array.strides[d] = compute(frame, tensor->strides.at[d]).i;
    }
    PyObject *base = tensor->input >= 0 ? frame->inputs[tensor->input].handle
                                        : PyList_GET_ITEM(parameters, tensor->parameter);
    return rush_new_view(base, &array, compute(frame, tensor->offset).i, tensor->conjugated,
                         tensor->negated, true);
}

PyObject *rush_follow_snapshot(const rush_python_host *host, const rush_join *join) {
    rush_frame *frame = host->frame;
    const rush_snapshot *snapshot = join->snapshot;
    PyObject *parameters = parameter_tensors(frame);
    if (!parameters) return NULL;
    rush_pass_numbers(frame);
    rush_number numbers[snapshot->numbers.count + 1];
    for (int k = 0; k < snapshot->numbers.count; k++)
        numbers[k] = compute(frame, snapshot->numbers.items[k]);
    rush_ingredients ingredients = {host->slots, NULL, numbers};
    const rush_recipe *recipe = &snapshot->callee->recipe;
    PyObject *tensors = rush_make_updates(recipe, &ingredients) ? NULL : PyList_New(0);
    RUSH_EACH (tensor, snapshot->tensors) {
        if (tensors) rush_add_row(&tensors, view_for(frame, tensor, parameters));
    }
    if (tensors) ingredients.tensors = PySequence_Fast_ITEMS(tensors);
    PyObject *commit = tensors ? rush_follow_recipe(recipe, &ingredients) : NULL;
    Py_DECREF(parameters);
    Py_XDECREF(tensors);
    return commit;
}
