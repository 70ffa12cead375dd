/* An instance is the host of its own program: it gives it memory, runs it and keeps its results. */
#include "api/instance.h"

#include <inttypes.h>
#include <stdlib.h>

#include "reference/scalar.h"
#include "support/arrays.h"
#include "support/files.h"

enum { ALIGNMENT = 64 };

rush_heap_buffer *rush_instance_allocate(rush_instance *instance, rush_array *shape) {
    size_t bytes = (size_t)RUSH_MAX(rush_array_span(shape), (int64_t)sizeof(max_align_t));
    rush_heap_buffer *buffer = instance->buffers;
    while (buffer && (buffer->busy || buffer->held_result || buffer->bytes != bytes))
        buffer = buffer->next;
    if (!buffer) {
        void *data;
        if (posix_memalign(&data, ALIGNMENT, bytes)) return NULL;
        buffer = rush_allocate(sizeof *buffer);
        *buffer = (rush_heap_buffer){.next = instance->buffers, .data = data, .bytes = bytes};
        instance->buffers = buffer;
    }
    buffer->busy = buffer->wanted = true;
    shape->data = buffer->data;
    return buffer;
}

static void free_buffer(rush_heap_buffer **link) {
    rush_heap_buffer *buffer = *link;
    *link = buffer->next;
    free(buffer->data);
    free(buffer);
}

/* Keeps the results, and what the next run is likely to want again. */
static void tidy_buffers(rush_instance *instance, bool succeeded) {
    for (rush_heap_buffer **link = &instance->buffers; *link;) {
        rush_heap_buffer *buffer = *link;
        if (!buffer->wanted && !buffer->held_result) {
            free_buffer(link);
            continue;
        }
        if (succeeded) buffer->held_result = buffer->holds_result;
        buffer->busy = buffer->wanted = buffer->holds_result = false;
        link = &buffer->next;
    }
}

static void *allocate(rush_host *host, rush_array *shape) {
    return rush_instance_allocate((rush_instance *)host, shape);
}

static void release(rush_host *host, void *handle) {
    (void)host;
    ((rush_heap_buffer *)handle)->busy = false;
}

static void step_aside(rush_host *host) { (void)host; }

static bool jumped(rush_host *host, rush_frame *frame) {
    (void)frame;
    rush_instance *instance = (rush_instance *)host;
    return !instance->options.most_jumps || ++instance->jumps <= instance->options.most_jumps;
}

static int64_t unseen_jumps(rush_host *host, const rush_block *const *blocks, int count) {
    (void)blocks, (void)count;
    const rush_instance *instance = (rush_instance *)host;
    return instance->options.most_jumps ? instance->options.most_jumps - instance->jumps
                                        : INT64_MAX;
}

static void jumped_unseen(rush_host *host, const rush_block *const *blocks,
                          const rush_tally *tallies, int count) {
    (void)blocks;
    for (int k = 0; k < count; k++) ((rush_instance *)host)->jumps += tallies[k].count;
}

static void note_layout(rush_instance *instance, const rush_dims *dims) {
    for (int d = 0; d < dims->rank; d++)
        if (dims->at[d]->op == RUSH_EXPR_INPUT)
            instance->numbers[dims->at[d]->value.i].is_in_layout = true;
}

static void prepare_bindings(rush_instance *instance) {
    rush_graph *graph = &instance->program.graph;
    instance->inputs = RUSH_NEW(&instance->arena, rush_bound_input, graph->inputs.count);
    instance->numbers = RUSH_NEW(&instance->arena, rush_bound_number, graph->numbers.count);
    instance->generators = RUSH_NEW(&instance->arena, rush_any_generator, graph->generators.count);
    RUSH_EACH (input, graph->inputs) {
        note_layout(instance, &input->sizes);
        note_layout(instance, &input->strides);
        instance->inputs[input - graph->inputs.items].gapless =
            rush_is_gapless(&graph->exprs, &input->sizes, &input->strides);
    }
    for (const rush_block *block = &graph->root; block; block = rush_block_next(block)) {
        RUSH_EACH (node, block->nodes) {
            if ((*node)->op == RUSH_OP_STORE) instance->inputs[(*node)->attrs[0]].stored = true;
        }
    }
}

rush_status rush_instance_new(const rush_module *module, const rush_options *options,
                              rush_instance **out, rush_error *error) {
    rush_instance *instance = rush_allocate(sizeof *instance);
    instance->host = (rush_host){.allocate = allocate,
                                 .release = release,
                                 .step_aside = step_aside,
                                 .jumped = jumped,
                                 .unseen_jumps = unseen_jumps,
                                 .jumped_unseen = jumped_unseen};
    instance->name = rush_arena_text(&instance->arena, rush_path_tail(module->source.name));
    if (options) instance->options = *options;
    rush_status status = rush_module_plan(module, &instance->options, RUSH_TO_RUN,
                                          &instance->program, &instance->annotations, error);
    *out = status == RUSH_OK ? instance : NULL;
    if (status != RUSH_OK) {
        rush_instance_free(instance);
        return status;
    }
    prepare_bindings(instance);
    return rush_instance_seed(instance, NULL, 0, error);
}

void rush_instance_free(rush_instance *instance) {
    if (!instance) return;
    while (instance->buffers) free_buffer(&instance->buffers);
    rush_program_clear(&instance->program);
    rush_arena_free(&instance->arena);
    free(instance);
}

/* Failures ------------------------------------------------------------------------------------- */

rush_status rush_assumption_failed(const rush_instance *instance,
                                   const rush_placed_assumption *failed, rush_error *error) {
    return rush_fail(error, RUSH_CHECK_FAILED, "%s:%d:%d: %s: with this run's numbers, %s",
                     instance->name, failed->line, failed->column, failed->subject,
                     failed->assumption.fault);
}

/* A kernel does not say which of its checks has failed. */
static rush_status explain_kernel(const rush_block *block, rush_error *error) {
    int count = 0;
    rush_origin first = block->origin;
    RUSH_EACH (node, block->nodes) {
        if ((*node)->op == RUSH_OP_CHECK && !count++) first = (*node)->origin;
    }
    return rush_fail(error, RUSH_CHECK_FAILED, "%s: %s failed", rush_origin_text(first).message,
                     count > 1 ? "this check, or a later one in its block," : "check");
}

static rush_status explain_check(const rush_instance *instance, const rush_frame *frame,
                                 rush_error *error) {
    const rush_node *node = frame->failed ? frame->failed->node : NULL;
    RUSH_EACH (placed, instance->annotations.assumptions) {
        if (node && node->op == RUSH_OP_REQUIRE && placed->block == frame->block &&
            placed->assumption.condition == node->exprs[0])
            return rush_assumption_failed(instance, placed, error);
    }
    if (!frame->failed || frame->lacks_number)
        return rush_fail(error, RUSH_CHECK_FAILED, "%s: a number has no value, or none in 64 bits",
                         rush_origin_text(node ? node->origin : frame->block->origin).message);
    if (!node) return explain_kernel(frame->block, error);
    const char *cause = node->op == RUSH_OP_SCATTER ? "has an index out of range"
                        : node->op == RUSH_OP_CATEGORICAL
                            ? "has weights that are negative, not finite or all zero"
                            : "failed";
    return rush_fail(error, RUSH_CHECK_FAILED, "%s: %s %s", rush_origin_text(node->origin).message,
                     rush_ops[node->op].name, cause);
}

static rush_status explain(const rush_instance *instance, const rush_frame *frame,
                           rush_status status, rush_error *error) {
    const rush_block *block = frame->block;
    if (status == RUSH_CHECK_FAILED) return explain_check(instance, frame, error);
    if (status == RUSH_HOST_FAILED)
        return rush_fail(error, RUSH_CHECK_FAILED,
                         "%s: the run has jumped more than %" PRId64 " times", instance->name,
                         instance->options.most_jumps);
    if (status != RUSH_OPEN_EXIT) return status;
    RUSH_EACH (successor, frame->block->successors) {
        if (!(*successor)->is_join && block == frame->block) block = *successor;
    }
    return rush_fail(error, status,
                     "%s: the run takes a side of this branch that the graph does not have",
                     rush_origin_text(block->origin).message);
}

/* Running -------------------------------------------------------------------------------------- */

static void hold(rush_instance *instance, rush_heap_buffer *buffer, const rush_array *array) {
    buffer->holds_result = true;
    RUSH_PUSH(&instance->arena, instance->results, *array);
}

/* An input that is returned is copied, since its memory is the caller's. */
static bool keep_tensor(rush_instance *instance, const rush_operand *result) {
    rush_array array = result->array;
    rush_heap_buffer *buffer = result->handle;
    if (result->handle == instance) {
        rush_lay_out_rows(&array);
        buffer = rush_instance_allocate(instance, &array);
        if (buffer) rush_copy(&array, &result->array);
    }
    if (buffer) hold(instance, buffer, &array);
    return buffer;
}

static bool keep_number(rush_instance *instance, const rush_expr *number,
                        const rush_number *values) {
    static const rush_dtype dtypes[] = {
        [RUSH_INT] = RUSH_I64, [RUSH_REAL] = RUSH_F64, [RUSH_TRUTH] = RUSH_BOOL};
    rush_array array = {.dtype = dtypes[number->kind]};
    rush_heap_buffer *buffer = rush_instance_allocate(instance, &array);
    if (!buffer) return false;
    rush_element_write(array.data, array.dtype, rush_value(number, values));
    hold(instance, buffer, &array);
    return true;
}

/* The new results follow the old ones in the list until all of them are there. */
static rush_status keep_results(rush_instance *instance, const rush_frame *frame) {
    const rush_results *results = &frame->block->results;
    int old = instance->results.count;
    bool kept = true;
    for (int k = 0; kept && k < results->tensors.count; k++) {
        rush_operand result;
        rush_frame_result(frame, k, &result);
        kept = keep_tensor(instance, &result);
    }
    RUSH_EACH (number, results->numbers)
        kept = kept && keep_number(instance, *number, frame->values);
    instance->results.count = kept ? instance->results.count - old : old;
    for (int k = 0; kept && k < instance->results.count; k++)
        instance->results.items[k] = instance->results.items[old + k];
    return kept ? RUSH_OK : RUSH_NO_MEMORY;
}

rush_status rush_instance_run(rush_instance *instance, rush_error *error) {
    rush_frame *frame = rush_frame_take(&instance->program, &instance->host);
    instance->jumps = 0;
    rush_status status = rush_instance_feed(instance, frame, error);
    if (status == RUSH_OK) {
        status = rush_run(frame);
        status = status == RUSH_OK ? keep_results(instance, frame)
                                   : explain(instance, frame, status, error);
    }
    for (int k = 0; status == RUSH_OK && k < instance->program.graph.inputs.count; k++) {
        const rush_bound_input *input = &instance->inputs[k];
        if (input->stored && input->used.data != input->given.data)
            rush_copy(&input->given, &input->used);
    }
    rush_frame_close(frame);
    tidy_buffers(instance, status == RUSH_OK);
    if (status == RUSH_NO_MEMORY)
        rush_fail(error, status, "%s: there is not enough memory for the run", instance->name);
    return status;
}

const rush_array *rush_instance_result(const rush_instance *instance, int number) {
    return number >= 0 && number < instance->results.count ? &instance->results.items[number]
                                                           : NULL;
}
