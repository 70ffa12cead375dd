/* What must hold for any bytes as a graph: it is refused with a place and a cause, or else it
 * prints as text that reads back alike, and can be planned and run. */
#ifndef TESTS_FUZZ_GRAPH_TARGET_H
#define TESTS_FUZZ_GRAPH_TARGET_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/instance.h"
#include "api/passes.h"
#include "codegen/loader.h"
#include "ir/literals.h"
#include "support/arrays.h"

enum { MOST_ELEMENTS = 1 << 12, MOST_JUMPS = 20 };

/* In place of the library's own, so that native plans are made without a run of the C compiler. */
rush_status rush_load_kernels(rush_source *const *sources, int count, int *runs,
                              rush_error *error) {
    (void)sources, (void)count, (void)runs, (void)error;
    return RUSH_OK;
}

bool rush_load_deferred_kernels(rush_source *const *sources, int count, int *runs) {
    (void)sources, (void)count, (void)runs;
    return false;
}

rush_any_function *rush_load_hot_function(const char *prelude, const char *definition, int *runs) {
    (void)prelude, (void)definition, (void)runs;
    return NULL;
}

static void demand(bool holds, const char *rule, const char *detail) {
    if (holds) return;
    (void)fprintf(stderr, "broken: %s\n%s\n", rule, detail);
    abort();
}

static void try_round_trip(rush_module *module) {
    rush_module *again;
    rush_error error;
    char *text = rush_module_text(module);
    /* Spelling everything out can take a graph past a limit. */
    if (rush_module_parse(text, strlen(text), "printed", &again, &error) != RUSH_OK) {
        demand(strstr(error.message, "there may be at most"), error.message, text);
    } else {
        char *text_again = rush_module_text(again);
        demand(strcmp(text, text_again) == 0, "a graph prints alike once it is read back", text);
        free(text_again);
    }
    rush_module_free(again);
    free(text);
}

static void try_planning(const rush_module *module) {
    rush_program program = {0};
    rush_annotations annotations;
    rush_error error;
    rush_writer out = {0};
    rush_status status = rush_module_plan(module, &(rush_options){0}, RUSH_TO_INSPECT, &program,
                                          &annotations, &error);
    demand(status == RUSH_OK || status == RUSH_UNSUPPORTED, "a graph that is read can be planned",
           error.message);
    if (status == RUSH_OK) {
        rush_print_simplified(&out, &program, &annotations.names);
        rush_print_scheduled(&out, &program, &annotations.names);
    }
    free(out.text);
    rush_program_clear(&program);
}

static void set_numbers(rush_instance *instance, uint64_t seed, rush_number *values) {
    rush_error error;
    for (int k = 0; k < instance->program.graph.numbers.count; k++) {
        const rush_expr *number = instance->program.graph.numbers.items[k];
        int64_t value = (int64_t)(rush_hash(seed, (uint64_t)k) % 7) - (number->low < 0 ? 2 : 0);
        values[number->id].i = RUSH_MIN(value, number->high);
        if (number->kind == RUSH_REAL) values[number->id].f = (double)value / 2;
        rush_instance_set(instance, instance->annotations.names.numbers.items[k],
                          values[number->id], &error);
    }
}

/* With no slack, so that ASan sees a step past the end. NULL if it would be large. */
static char *bind_input(rush_instance *instance, int place, rush_number *values) {
    const rush_input *input = &instance->program.graph.inputs.items[place];
    rush_array array = {.dtype = input->dtype, .rank = input->sizes.rank};
    for (int d = 0; d < array.rank; d++)
        array.sizes[d] = rush_expr_compute(input->sizes.at[d], values)
                             ? rush_value(input->sizes.at[d], values).i
                             : -1;
    int64_t bytes = rush_lay_out_rows(&array);
    if (bytes < 0 || rush_array_count(&array) > MOST_ELEMENTS) return NULL;
    array.data = rush_allocate((size_t)bytes);
    for (int64_t k = 0; k < rush_array_count(&array); k++) {
        char *element = rush_element_at(&array, k);
        if (rush_is_floating(array.dtype))
            rush_store_real(element, array.dtype, (double)(k % 5) + 0.5);
        else
            *element = (char)(k % 2);
    }
    rush_error error;
    rush_instance_bind(instance, instance->annotations.names.inputs.items[place], &array, &error);
    return array.data;
}

static void try_run(rush_instance *instance, uint64_t seed) {
    const rush_graph *graph = &instance->program.graph;
    rush_arena arena = {0};
    rush_number *values = RUSH_NEW(&arena, rush_number, graph->exprs.all.count);
    char **inputs = RUSH_NEW(&arena, char *, graph->inputs.count);
    set_numbers(instance, seed, values);
    bool bound = true;
    for (int k = 0; bound && k < graph->inputs.count; k++)
        bound = (inputs[k] = bind_input(instance, k, values));
    rush_error error = {""};
    rush_status status = bound ? rush_instance_run(instance, &error) : RUSH_OK;
    demand(status == RUSH_OK || *error.message, "a run that fails says why", "");
    const rush_array *result;
    for (int k = 0; (result = rush_instance_result(instance, k)); k++) {
        rush_array copy = *result;
        copy.data = rush_arena_take(&arena, (size_t)rush_lay_out_rows(&copy));
        rush_copy(&copy, result);
    }
    for (int k = 0; k < graph->inputs.count; k++) free(inputs[k]);
    rush_arena_free(&arena);
}

static void try_graph(const uint8_t *bytes, size_t size) {
    rush_module *module;
    rush_instance *instance;
    rush_error error;
    if (rush_module_parse((const char *)bytes, size, "fuzzed", &module, &error) != RUSH_OK) {
        char *place = error.message + strlen("fuzzed:");
        demand(strtol(place, &place, 10) > 0 && strtol(place + 1, &place, 10) > 0 &&
                   strlen(place) > 2,
               "an error has a line, a column and a cause", error.message);
        return;
    }
    try_round_trip(module);
    try_planning(module);
    rush_options options = {
        .interpret = true, .most_elements = MOST_ELEMENTS, .most_jumps = MOST_JUMPS};
    if (rush_instance_new(module, &options, &instance, &error) == RUSH_OK)
        for (uint64_t turn = 0; turn < 3; turn++)
            try_run(instance, rush_hash_bytes(turn, bytes, size));
    rush_instance_free(instance);
    rush_module_free(module);
}

#endif
