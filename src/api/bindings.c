/* What a caller gives an instance: arrays, numbers and seeds. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "api/instance.h"
#include "ir/forms.h"
#include "ir/literals.h"
#include "kernels/python_seed.h"
#include "reference/scalar.h"
#include "runtime/inputs.h"
#include "support/arrays.h"

int rush_place_of_name(const rush_name_list *names, const char *name) {
    for (int k = 0; k < names->count; k++)
        if (strcmp(names->items[k], name) == 0) return k;
    return -1;
}

static rush_status unknown_name(const char *sort, const char *name, rush_error *error) {
    return rush_fail(error, RUSH_BAD_CALL, "the graph has no %s called '%.200s'", sort, name);
}

rush_status rush_instance_set(rush_instance *instance, const char *name, rush_number value,
                              rush_error *error) {
    int place = rush_place_of_name(&instance->annotations.names.numbers, name);
    if (place < 0) return unknown_name("number", name, error);
    const rush_expr *number = instance->program.graph.numbers.items[place];
    if (value.i < number->low || value.i > number->high)
        return rush_fail(error, RUSH_BAD_CALL, "'%.200s' is a %s, and cannot be %" PRId64, name,
                         rush_kind_name(number), value.i);
    instance->numbers[place].value = value;
    instance->numbers[place].is_set = true;
    return RUSH_OK;
}

static rush_status set_from_array(rush_instance *instance, int place, const rush_array *array,
                                  rush_error *error) {
    const char *name = instance->annotations.names.numbers.items[place];
    const rush_expr *number = instance->program.graph.numbers.items[place];
    bool is_real = number->kind == RUSH_REAL;
    if (array->rank ||
        rush_class_of(array->dtype) > (is_real ? RUSH_CLASS_FLOAT : RUSH_CLASS_INTEGER))
        return rush_fail(error, RUSH_BAD_CALL, "'%.200s' is a single %s, not %s in %d dimensions",
                         name, rush_kind_name(number), rush_dtype_name(array->dtype), array->rank);
    rush_number value;
    memcpy(&value, array->data, (size_t)rush_dtype_size(array->dtype));
    value = rush_element_read((const char *)&value, array->dtype);
    return rush_instance_set(instance, name,
                             rush_element_cast(value, array->dtype, is_real ? RUSH_F64 : RUSH_I64),
                             error);
}

static bool is_sound(const rush_array *array) {
    rush_array rows = *array;
    if ((unsigned)array->dtype >= RUSH_DTYPE_COUNT || (unsigned)array->rank > RUSH_MAX_RANK)
        return false;
    int64_t bytes = rush_lay_out_rows(&rows);
    return bytes == 0 || (bytes > 0 && array->data);
}

rush_status rush_instance_bind(rush_instance *instance, const char *name, const rush_array *array,
                               rush_error *error) {
    static max_align_t nothing;
    if (!is_sound(array))
        return rush_fail(error, RUSH_BAD_CALL,
                         "the array for '%.200s' lacks a proper dtype, rank, size or address",
                         name);
    const rush_names *names = &instance->annotations.names;
    int place = rush_place_of_name(&names->inputs, name);
    if (place < 0) {
        place = rush_place_of_name(&names->numbers, name);
        return place < 0 ? unknown_name("input or number", name, error)
                         : set_from_array(instance, place, array, error);
    }
    instance->inputs[place].given = *array;
    if (!rush_array_count(array)) instance->inputs[place].given.data = (char *)&nothing;
    return RUSH_OK;
}

rush_status rush_instance_seed(rush_instance *instance, const char *name, uint64_t seed,
                               rush_error *error) {
    const rush_name_list *names = &instance->annotations.names.generators;
    int only = name ? rush_place_of_name(names, name) : -1;
    if (name && only < 0) return unknown_name("generator", name, error);
    for (int k = 0; k < names->count; k++) {
        if (name && k != only) continue;
        if (instance->program.graph.generators.items[k] == RUSH_PYTHON_GENERATOR)
            rush_python_generator_seed(&instance->generators[k].python, seed);
        else
            rush_torch_generator_seed(&instance->generators[k].torch, seed);
    }
    return RUSH_OK;
}

/* Before a run --------------------------------------------------------------------------------- */

static bool evaluate_dims(const rush_dims *dims, rush_number *values, int64_t *out) {
    for (int d = 0; d < dims->rank; d++)
        if (!rush_expr_compute(dims->at[d], values)) return false;
    rush_dims_evaluate(dims, values, out);
    return true;
}

/* `wanted` has the sizes that the other inputs imply, if those are known. */
static rush_status misfit(const rush_instance *instance, int place, const rush_array *wanted,
                          rush_error *error) {
    const rush_input *input = &instance->program.graph.inputs.items[place];
    rush_array declared = {.dtype = input->dtype, .rank = input->sizes.rank};
    for (int d = 0; d < declared.rank; d++)
        declared.sizes[d] = rush_is_constant(input->sizes.at[d]) ? input->sizes.at[d]->value.i : -1;
    rush_writer text = {0};
    rush_put_array_type(&text, wanted ? wanted : &declared);
    rush_put(&text, ", not ");
    rush_put_array_type(&text, &instance->inputs[place].given);
    rush_fail(error, RUSH_BAD_CALL, "input '%.200s' must be %s",
              instance->annotations.names.inputs.items[place], text.text);
    free(text.text);
    return RUSH_BAD_CALL;
}

static bool has_negative_stride(const rush_array *array) {
    for (int d = 0; d < array->rank; d++)
        if (array->strides[d] < 0) return true;
    return false;
}

/* Sizes outrank strides, since an input whose strides do not fit can still be copied. */
static rush_status take_layouts(const rush_instance *instance, rush_number *values,
                                rush_error *error) {
    const rush_graph *graph = &instance->program.graph;
    for (int k = 0; k < graph->inputs.count; k++) {
        rush_array array = instance->inputs[k].given;
        if (!array.data)
            return rush_fail(error, RUSH_BAD_CALL, "input '%.200s' has not been given",
                             instance->annotations.names.inputs.items[k]);
        if (has_negative_stride(&array)) rush_lay_out_rows(&array);
        if (!rush_bind_input(&graph->inputs.items[k], &array, values))
            return misfit(instance, k, NULL, error);
    }
    for (int k = graph->inputs.count - 1; k >= 0; k--) {
        const rush_dims *sizes = &graph->inputs.items[k].sizes;
        for (int d = sizes->rank - 1; d >= 0; d--)
            if (sizes->at[d]->op == RUSH_EXPR_INPUT)
                values[sizes->at[d]->id].i = instance->inputs[k].given.sizes[d];
    }
    return RUSH_OK;
}

static rush_status take_numbers(const rush_instance *instance, rush_number *values,
                                rush_error *error) {
    for (int k = 0; k < instance->program.graph.numbers.count; k++) {
        const rush_bound_number *number = &instance->numbers[k];
        if (number->is_set) values[instance->program.graph.numbers.items[k]->id] = number->value;
        if (!number->is_set && !number->is_in_layout)
            return rush_fail(error, RUSH_BAD_CALL, "number '%.200s' has not been given",
                             instance->annotations.names.numbers.items[k]);
    }
    RUSH_EACH (placed, instance->annotations.assumptions) {
        if (placed->block->parent) break;
        if (!rush_evaluates_to(placed->assumption.condition, true, values))
            return rush_assumption_failed(instance, placed, error);
    }
    return RUSH_OK;
}

static bool have_same_elements(const rush_array *a, const rush_array *b) {
    for (int64_t k = rush_array_count(a) - 1; k >= 0; k--)
        if (memcmp(rush_element_at(a, k), rush_element_at(b, k),
                   (size_t)rush_dtype_size(a->dtype)) != 0)
            return false;
    return true;
}

static rush_status place_input(rush_instance *instance, int place, rush_frame *frame,
                               rush_error *error) {
    const rush_input *input = &instance->program.graph.inputs.items[place];
    const rush_array *given = &instance->inputs[place].given;
    rush_array *used = &instance->inputs[place].used;
    *used = *given;
    if (!evaluate_dims(&input->sizes, frame->values, used->sizes) ||
        !evaluate_dims(&input->strides, frame->values, used->strides))
        return misfit(instance, place, NULL, error);
    if (memcmp(used->sizes, given->sizes, sizeof used->sizes) != 0)
        return misfit(instance, place, used, error);
    bool aligned =
        (uintptr_t)given->data % (uintptr_t)RUSH_MIN(rush_dtype_size(given->dtype), 8) == 0;
    if (!aligned || !rush_input_fits(input, given, frame->values)) {
        if (!rush_instance_allocate(instance, used)) return RUSH_NO_MEMORY;
        memset(used->data, 0, (size_t)rush_array_span(used));
        rush_copy(used, given);
        if (!instance->inputs[place].gapless && !have_same_elements(used, given))
            return rush_fail(
                error, RUSH_BAD_CALL,
                "input '%.200s' has different elements where its declared strides repeat one",
                instance->annotations.names.inputs.items[place]);
    }
    frame->inputs[place] = (rush_cell){.data = used->data, .handle = instance};
    return RUSH_OK;
}

rush_status rush_instance_feed(rush_instance *instance, rush_frame *frame, rush_error *error) {
    const rush_graph *graph = &instance->program.graph;
    rush_status status = take_layouts(instance, frame->values, error);
    if (status == RUSH_OK) status = take_numbers(instance, frame->values, error);
    for (int k = 0; status == RUSH_OK && k < graph->inputs.count; k++)
        status = place_input(instance, k, frame, error);
    for (int k = 0; k < graph->generators.count; k++)
        frame->generators[k].state = &instance->generators[k];
    return status;
}
