/* The commands that run a graph. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "api/instance.h"
#include "ir/forms.h"
#include "ir/literals.h"
#include "runtime/inputs.h"
#include "rushc.h"
#include "support/arrays.h"
#include "support/files.h"
#include "weights/safetensors.h"

enum { MOST_TIMED_CALLS = 1 << 20, FEWEST_TIMED_CALLS = 5 };
static const double SECONDS_TO_TIME = 1;

typedef struct {
    rush_instance *instance;
    const rush_names *names;
    rush_arena arena;
    RUSH_LIST(void *) heap;
    double compile_seconds;
} session;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* Gives a row-major array memory of its own. A file does not align its tensors. */
static rush_status allocate(session *work, const char *name, rush_array *array, rush_error *error) {
    void *data;
    int64_t bytes = rush_lay_out_rows(array);
    if (bytes < 0 || posix_memalign(&data, 64, (size_t)bytes + 1))
        return rush_fail(error, RUSH_NO_MEMORY, "there is no memory for input '%.200s'", name);
    RUSH_PUSH(&work->arena, work->heap, data);
    array->data = data;
    return RUSH_OK;
}

static rush_status bind_copy(session *work, const rush_named_array *tensor, rush_error *error) {
    rush_array copy = tensor->array;
    rush_status status = allocate(work, tensor->name, &copy, error);
    if (status != RUSH_OK) return status;
    memcpy(copy.data, tensor->array.data, (size_t)rush_array_span(&copy));
    return rush_instance_bind(work->instance, tensor->name, &copy, error);
}

/* What the graph has no use for is passed over, so that a run's output can be the next one's input.
 */
static rush_status bind_file(session *work, const char *path, rush_error *error) {
    size_t size;
    char *bytes = rush_read_file(path, &size);
    if (!bytes)
        return rush_fail(error, RUSH_BAD_CALL, "cannot read %s: %s", rush_path_tail(path),
                         strerror(errno));
    rush_safetensors set;
    rush_error cause;
    rush_status status = rush_safetensors_read(bytes, size, &set, &cause) ? RUSH_OK : RUSH_BAD_CALL;
    RUSH_EACH (tensor, set.tensors) {
        bool wanted = rush_place_of_name(&work->names->inputs, tensor->name) >= 0 ||
                      rush_place_of_name(&work->names->numbers, tensor->name) >= 0;
        if (wanted && status == RUSH_OK) status = bind_copy(work, tensor, &cause);
    }
    rush_arena_free(&set.arena);
    free(bytes);
    return status == RUSH_OK
               ? status
               : rush_fail(error, status, "%s: %s", rush_path_tail(path), cause.message);
}

static bool read_number(const char *text, rush_kind kind, rush_number *value) {
    char *end;
    if (kind == RUSH_INT) return read_integer(text, &value->i);
    if (kind == RUSH_TRUTH) {
        value->i = strcmp(text, "true") == 0;
        return value->i || strcmp(text, "false") == 0;
    }
    value->f = strtod(text, &end);
    return end != text && !*end;
}

static rush_status apply_setting(session *work, const char *setting, rush_error *error) {
    char *name = rush_arena_text(&work->arena, setting), *text = strrchr(name, '=');
    if (!text)
        return rush_fail(error, RUSH_BAD_CALL, "--set takes NAME=VALUE, not '%.200s'", setting);
    *text++ = '\0';
    int place = rush_place_of_name(&work->names->numbers, name);
    const rush_expr *number = place < 0 ? NULL : work->instance->program.graph.numbers.items[place];
    rush_number value = {0};
    if (number && !read_number(text, number->kind, &value))
        return rush_fail(error, RUSH_BAD_CALL, "'%.200s' is a %s, and cannot be '%.100s'", name,
                         rush_kind_name(number), text);
    return rush_instance_set(work->instance, name, value, error);
}

static rush_status begin(session *work, const request *asked, const rush_module *module,
                         rush_error *error) {
    *work = (session){.names = &module->annotations.names, .compile_seconds = -now()};
    rush_status status = rush_instance_new(module, &asked->options, &work->instance, error);
    work->compile_seconds += now();
    if (status == RUSH_OK) status = rush_use_threads(asked->threads, error);
    if (status == RUSH_OK) status = rush_instance_seed(work->instance, NULL, asked->seed, error);
    for (int k = 0; status == RUSH_OK && k < asked->inputs.count; k++)
        status = bind_file(work, asked->inputs.items[k], error);
    for (int k = 0; status == RUSH_OK && k < asked->settings.count; k++)
        status = apply_setting(work, asked->settings.items[k], error);
    return status;
}

static void end(session *work) {
    rush_instance_free(work->instance);
    RUSH_EACH (memory, work->heap) free(*memory);
    rush_arena_free(&work->arena);
}

/* run ------------------------------------------------------------------------------------------ */

static rush_safetensors outputs_of(const session *work) {
    rush_safetensors set = {0};
    const rush_array *result;
    for (int k = 0; (result = rush_instance_result(work->instance, k)); k++) {
        char name[32];
        (void)snprintf(name, sizeof name, "result%d", k);
        RUSH_PUSH(&set.arena, set.tensors,
                  (rush_named_array){rush_arena_text(&set.arena, name), *result});
    }
    for (int k = 0; k < work->names->inputs.count; k++) {
        const rush_bound_input *input = &work->instance->inputs[k];
        if (input->stored)
            RUSH_PUSH(&set.arena, set.tensors,
                      (rush_named_array){work->names->inputs.items[k], input->given});
    }
    return set;
}

static rush_status save(const rush_safetensors *set, const char *path, rush_error *error) {
    size_t size;
    char *bytes = rush_safetensors_write(set, &size, error);
    rush_status status = bytes ? replace_file(path, bytes, size, error) : RUSH_BAD_CALL;
    free(bytes);
    return status;
}

static void show(rush_writer *out, const rush_named_array *tensor) {
    rush_print_declared(out, tensor->name);
    rush_put(out, ": ");
    rush_put_array_type(out, &tensor->array);
    rush_put(out, " = ");
    rush_print_elements(out, &tensor->array);
    rush_put(out, "\n");
}

rush_status run_command(const request *asked, rush_module *module, rush_writer *out,
                        rush_error *error) {
    session work;
    rush_status status = begin(&work, asked, module, error);
    for (int64_t call = 0; status == RUSH_OK && call < RUSH_MAX(asked->calls, 1); call++)
        status = rush_instance_run(work.instance, error);
    if (status == RUSH_OK) {
        rush_safetensors set = outputs_of(&work);
        if (asked->output) status = save(&set, asked->output, error);
        for (int k = 0; !asked->output && k < set.tensors.count; k++)
            show(out, &set.tensors.items[k]);
        rush_arena_free(&set.arena);
    }
    end(&work);
    return status;
}

/* bench ---------------------------------------------------------------------------------------- */

static const rush_expr *unknown_in(const rush_expr *expr, const bool *known) {
    const rush_expr *unknown = expr->op == RUSH_EXPR_INPUT && !known[expr->value.i] ? expr : NULL;
    for (int k = 0; !unknown && k < 3 && expr->operands[k]; k++)
        unknown = unknown_in(expr->operands[k], known);
    return unknown;
}

/* Floats lie between 0 and 1. Everything else is 0, which is an index into any tensor. */
static void make_up(const rush_array *array, uint64_t seed) {
    int64_t size = rush_dtype_size(array->dtype), count = rush_array_count(array);
    memset(array->data, 0, (size_t)(count * size));
    for (int64_t k = 0; rush_is_floating(array->dtype) && k < count; k++) {
        uint64_t bits = rush_hash(rush_hash(seed, (uint64_t)k), 0);
        rush_store_real(array->data + k * size, array->dtype, (double)(bits >> 11) * 0x1p-53);
    }
}

static rush_status make_up_input(session *work, int place, rush_number *values, const bool *known,
                                 rush_error *error) {
    const rush_input *input = &work->instance->program.graph.inputs.items[place];
    const char *name = work->names->inputs.items[place];
    rush_array array = {.dtype = input->dtype, .rank = input->sizes.rank};
    for (int d = 0; d < array.rank; d++) {
        const rush_expr *size = input->sizes.at[d], *unknown = unknown_in(size, known);
        if (unknown)
            return rush_fail(error, RUSH_BAD_CALL,
                             "give input '%.200s', or its size with --set %.200s=N", name,
                             work->names->numbers.items[unknown->value.i]);
        if (!rush_expr_compute(size, values) || (array.sizes[d] = rush_value(size, values).i) < 0)
            return rush_fail(error, RUSH_BAD_CALL,
                             "with these numbers, input '%.200s' has no proper size", name);
    }
    rush_status status = allocate(work, name, &array, error);
    if (status != RUSH_OK) return status;
    make_up(&array, (uint64_t)place);
    return rush_instance_bind(work->instance, name, &array, error);
}

static rush_status make_up_inputs(session *work, rush_error *error) {
    const rush_instance *instance = work->instance;
    const rush_graph *graph = &instance->program.graph;
    rush_number *values = RUSH_NEW(&work->arena, rush_number, graph->exprs.all.count);
    bool *known = RUSH_NEW(&work->arena, bool, graph->numbers.count);
    for (int k = 0; k < graph->numbers.count; k++) {
        known[k] = instance->numbers[k].is_set;
        values[graph->numbers.items[k]->id] = instance->numbers[k].value;
    }
    for (int k = 0; k < graph->inputs.count; k++) {
        const rush_input *input = &graph->inputs.items[k];
        bool binds = instance->inputs[k].given.data &&
                     rush_bind_input(input, &instance->inputs[k].given, values);
        for (int d = 0; binds && d < input->sizes.rank; d++)
            if (input->sizes.at[d]->op == RUSH_EXPR_INPUT)
                known[input->sizes.at[d]->value.i] = true;
    }
    rush_status status = RUSH_OK;
    for (int k = 0; status == RUSH_OK && k < graph->inputs.count; k++)
        if (!instance->inputs[k].given.data) status = make_up_input(work, k, values, known, error);
    return status;
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static bool wants_more(int calls, double seconds) {
    return calls < FEWEST_TIMED_CALLS || (calls < MOST_TIMED_CALLS && seconds < SECONDS_TO_TIME);
}

static rush_status time_calls(session *work, int64_t wanted, rush_writer *out, rush_error *error) {
    RUSH_LIST(double) times = {0};
    double start = now(), last;
    do {
        double before = now();
        rush_status status = rush_instance_run(work->instance, error);
        if (status != RUSH_OK) return status;
        last = now();
        RUSH_PUSH(&work->arena, times, 1e6 * (last - before));
    } while (wanted ? times.count < wanted : wants_more(times.count, last - start));
    qsort(times.items, (size_t)times.count, sizeof *times.items, by_value);
    rush_put_line(out, "compile  %.3f s%s", work->compile_seconds,
                  work->instance->program.compiler_runs ? "" : ", without the C compiler");
    rush_put_line(out, "calls    %d", times.count);
    rush_put_line(out, "median   %.3f us", times.items[times.count / 2]);
    rush_put_line(out, "least    %.3f us", times.items[0]);
    return RUSH_OK;
}

rush_status bench_command(const request *asked, rush_module *module, rush_writer *out,
                          rush_error *error) {
    session work;
    rush_status status = begin(&work, asked, module, error);
    if (status == RUSH_OK) status = make_up_inputs(&work, error);
    if (status == RUSH_OK) status = time_calls(&work, asked->calls, out, error);
    end(&work);
    return status;
}
