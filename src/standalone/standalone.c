#include "standalone/standalone.h"

#include <inttypes.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/inputs.h"
#include "support/arrays.h"

/* Memory --------------------------------------------------------------------------------------- */

enum { DATA_ALIGNMENT = 64 };

/* malloc keeps freed blocks at hand, as aligned_alloc does not, so the data is aligned here. */
struct rush_memory {
    int references;
    char *data;
};

/* Every input needs a handle. This is that of a tensor in the caller's memory. */
static rush_memory borrowed;

rush_memory *rush_memory_take(int64_t bytes) {
    rush_memory *memory = malloc(sizeof *memory + DATA_ALIGNMENT + (size_t)bytes);
    if (!memory) return NULL;
    char *first = (char *)(memory + 1);
    *memory = (rush_memory){1, first + -(uintptr_t)first % DATA_ALIGNMENT};
    return memory;
}

rush_memory *rush_memory_share(rush_memory *memory) {
    if (memory) memory->references++;
    return memory;
}

char *rush_memory_data(rush_memory *memory) { return memory->data; }

static void release_memory(rush_memory *memory) {
    if (memory && --memory->references == 0) free(memory);
}

static void *allocate_for_run(rush_host *host, rush_array *shape) {
    (void)host;
    rush_array rows = *shape;
    int64_t bytes = rush_lay_out_rows(&rows);
    rush_memory *memory = bytes < 0 ? NULL : rush_memory_take(bytes);
    shape->data = memory ? memory->data : NULL;
    return memory;
}

static void release_for_run(rush_host *host, void *handle) {
    (void)host;
    release_memory(handle);
}

static void keep_working(rush_host *host) { (void)host; }

static rush_host plain_host = {
    .allocate = allocate_for_run, .release = release_for_run, .step_aside = keep_working};

/* Instances ------------------------------------------------------------------------------------ */

rush_standalone *rush_standalone_new(const rush_interface *interface) {
    rush_standalone *instance = rush_allocate(sizeof *instance);
    instance->interface = interface;
    instance->contents = RUSH_NEW(&instance->arena, rush_content, interface->fields.count);
    instance->staged = RUSH_NEW(&instance->arena, rush_content, interface->fields.count);
    instance->programs = RUSH_NEW(&instance->arena, rush_program, interface->variants.count);
    for (int k = 0; k < interface->fields.count; k++)
        instance->contents[k] = interface->fields.items[k].start;
    for (int k = 0; k < interface->variants.count; k++) {
        instance->programs[k] = *interface->variants.items[k].program;
        instance->programs[k].spare = NULL;
    }
    return instance;
}

void rush_standalone_free(rush_standalone *instance) {
    if (!instance) return;
    for (int k = 0; k < instance->interface->fields.count; k++)
        release_memory(instance->contents[k].memory);
    for (int k = 0; k < instance->interface->variants.count; k++)
        if (instance->programs[k].spare) rush_frame_free(instance->programs[k].spare);
    rush_arena_free(&instance->arena);
    free(instance);
}

rush_standalone_status rush_standalone_state(rush_standalone *instance, const char *name,
                                             rush_array *array, rush_error *error) {
    const rush_interface *interface = instance->interface;
    for (int k = rush_first_state(interface); k < interface->fields.count; k++)
        if (strcmp(interface->fields.items[k].name, name) == 0 &&
            rush_content_array(&instance->contents[k], array))
            return RUSH_STANDALONE_OK;
    return RUSH_STANDALONE_FAIL(error, BAD_ARGUMENT, "%s holds no tensor or number named '%.200s'",
                                interface->name, name);
}

bool rush_content_array(rush_content *content, rush_array *array) {
    *array = content->array;
    if (!rush_holds_number(content->holds)) return content->holds == RUSH_HOLDS_TENSOR;
    *array = (rush_array){.data = (char *)&content->number,
                          .dtype = rush_dtype_of_number(content->holds)};
    return true;
}

/* Guards --------------------------------------------------------------------------------------- */

static bool are_same(const rush_content *a, const rush_content *b) {
    if (a->holds != b->holds) return false;
    if (rush_holds_number(a->holds)) return a->number.i == b->number.i;
    if (a->holds <= RUSH_HOLDS_TEXT) return a->text && b->text && strcmp(a->text, b->text) == 0;
    size_t bytes = (size_t)a->array.rank * sizeof(int64_t);
    return a->array.data == b->array.data && a->array.dtype == b->array.dtype &&
           a->array.rank == b->array.rank && memcmp(a->array.sizes, b->array.sizes, bytes) == 0 &&
           memcmp(a->array.strides, b->array.strides, bytes) == 0;
}

static bool binds(const rush_standalone *instance, const rush_tie *guard, rush_frame *frame) {
    const rush_content *content = &instance->contents[guard->field];
    const rush_graph *graph = &frame->program->graph;
    switch (guard->kind) {
    case RUSH_TIE_TENSOR:
        frame->inputs[guard->number] = (rush_cell){
            .data = content->array.data, .handle = content->memory ? content->memory : &borrowed};
        return content->holds == RUSH_HOLDS_TENSOR &&
               rush_bind_input(&graph->inputs.items[guard->number], &content->array, frame->values);
    case RUSH_TIE_NUMBER: {
        const rush_expr *number = graph->numbers.items[guard->number];
        frame->values[number->id] = content->number;
        return content->holds == rush_holding_of(number->kind) &&
               (number->kind == RUSH_REAL || content->number.i >= number->low);
    }
    case RUSH_TIE_GENERATOR:
        frame->generators[guard->number].state = content->array.data;
        return rush_holds_generator(content->holds);
    case RUSH_TIE_CONSTANT:
        return are_same(content, &instance->interface->constants.items[guard->number]);
    default: return are_same(content, &instance->contents[guard->number]);
    }
}

static bool may_overlap(const rush_interface_variant *variant, int a, int b) {
    for (int k = 0; k < variant->may_overlap.count; k += 2)
        if (variant->may_overlap.items[k] == RUSH_MIN(a, b) &&
            variant->may_overlap.items[k + 1] == RUSH_MAX(a, b))
            return true;
    return !variant->written[a] && !variant->written[b];
}

/* Whether the guard's tensor shares memory with another input in a way that the program would miss.
 */
static bool overlaps_unseen(const rush_standalone *instance, const rush_interface_variant *variant,
                            const rush_tie *guard) {
    const rush_content *content = &instance->contents[guard->field];
    if (content->memory && content->memory->references == 1) return false;
    RUSH_EACH (other, variant->guards) {
        if (other->kind == RUSH_TIE_TENSOR && other != guard &&
            !may_overlap(variant, guard->number, other->number) &&
            rush_arrays_overlap(&content->array, &instance->contents[other->field].array))
            return true;
    }
    return false;
}

static rush_standalone_status describe_misfit(const rush_standalone *instance,
                                              const rush_tie *guard, rush_error *error) {
    const char *name = instance->interface->fields.items[guard->field].name;
    const rush_content *content = &instance->contents[guard->field];
    bool is_argument = guard->field < instance->interface->argument_count;
    rush_writer found = {0};
    if (content->holds == RUSH_HOLDS_TENSOR) {
        rush_put_array_type(&found, &content->array);
    } else if (content->holds == RUSH_HOLDS_REAL) {
        rush_put(&found, "%.17g", content->number.f);
    } else if (rush_holds_number(content->holds)) {
        rush_put(&found, "%" PRId64, content->number.i);
    } else {
        rush_put(&found, "%.100s", content->text ? content->text : "something else");
    }
    rush_fail(error, RUSH_UNSUPPORTED, "no example began with %s'%.200s' as it is now: %s",
              is_argument ? "the argument " : "", name, found.text);
    free(found.text);
    return is_argument && content->holds == RUSH_HOLDS_TENSOR ? RUSH_STANDALONE_BAD_ARGUMENT
                                                              : RUSH_STANDALONE_UNTAKEN_BRANCH;
}

/* Ends ----------------------------------------------------------------------------------------- */

static bool is_row_major(const rush_array *array) {
    int64_t stride = 1;
    for (int d = array->rank - 1; d >= 0; stride *= array->sizes[d--])
        if (array->sizes[d] > 1 && array->strides[d] != stride) return false;
    return true;
}

/* Gives the tensor a reference to its memory, or a copy where that memory will not do. */
static bool take_hold(rush_content *content, bool is_result) {
    if (content->memory && (!is_result || is_row_major(&content->array)))
        return rush_memory_share(content->memory);
    const rush_array source = content->array;
    int64_t bytes = is_result ? rush_lay_out_rows(&content->array) : rush_array_span(&source);
    content->memory = bytes < 0 ? NULL : rush_memory_take(bytes);
    if (!content->memory) return false;
    content->array.data = content->memory->data;
    rush_copy(&content->array, &source);
    return true;
}

static bool stage(const rush_standalone *instance, const rush_frame *frame,
                  const rush_tie *assignment, rush_content *content) {
    if (assignment->kind == RUSH_TIE_TENSOR) {
        rush_operand result;
        rush_frame_result(frame, assignment->number, &result);
        content->holds = RUSH_HOLDS_TENSOR;
        content->array = result.array;
        content->memory = result.handle == &borrowed ? NULL : result.handle;
    } else if (assignment->kind == RUSH_TIE_NUMBER) {
        const rush_expr *number = frame->block->results.numbers.items[assignment->number];
        content->holds = rush_holding_of(number->kind);
        content->number = rush_value(number, frame->values);
        content->memory = NULL;
    } else {
        *content = (assignment->kind == RUSH_TIE_FIELD
                        ? instance->contents
                        : instance->interface->constants.items)[assignment->number];
    }
    if (content->holds == RUSH_HOLDS_TENSOR)
        return take_hold(content, assignment->field < rush_first_state(instance->interface));
    if (content->holds != RUSH_HOLDS_TEXT || content->memory ||
        assignment->kind == RUSH_TIE_CONSTANT) {
        rush_memory_share(content->memory);
        return true;
    }
    size_t size = strlen(content->text) + 1;
    content->memory = rush_memory_take((int64_t)size);
    if (content->memory) content->text = memcpy(content->memory->data, content->text, size);
    return content->memory;
}

/* All at once, since one may read a field that another assigns. */
static bool assign(rush_standalone *instance, const rush_frame *frame, const rush_ties *ties) {
    int made = 0;
    while (made < ties->count &&
           stage(instance, frame, &ties->items[made], &instance->staged[made]))
        made++;
    for (int k = 0; k < made; k++) {
        rush_content *target = &instance->contents[ties->items[k].field];
        release_memory(made == ties->count ? target->memory : instance->staged[k].memory);
        if (made == ties->count) *target = instance->staged[k];
    }
    return made == ties->count;
}

/* Calls ---------------------------------------------------------------------------------------- */

static rush_standalone_status describe_failure(const rush_step *step, rush_error *error) {
    static const char cause[] =
        "the function would raise an error, as for an index out of range or a division by zero";
    rush_origin origin = {0};
    if (step && step->node) origin = step->node->origin;
    if (step && step->band) origin = step->band->launches.items[0]->kernel->origin;
    if (!origin.file) return RUSH_STANDALONE_FAIL(error, CHECK_FAILED, "%s", cause);
    return RUSH_STANDALONE_FAIL(error, CHECK_FAILED, "near %s:%d, %s", origin.file, origin.line,
                                cause);
}

static rush_standalone_status run_to_an_end(rush_standalone *instance,
                                            const rush_interface_variant *variant,
                                            rush_frame *frame, rush_error *error) {
    rush_status status = rush_run(frame);
    const rush_block_end *end = &variant->ends[frame->block->id];
    if (status == RUSH_OK && assign(instance, frame, &end->assignments)) return RUSH_STANDALONE_OK;
    if (status == RUSH_OPEN_EXIT)
        return RUSH_STANDALONE_FAIL(error, UNTAKEN_BRANCH, "no example took this side: %s",
                                    end->untaken ? end->untaken : "a test that has no result");
    if (status == RUSH_CHECK_FAILED) return describe_failure(frame->failed, error);
    rush_journal_undo(&frame->journal);
    return RUSH_STANDALONE_FAIL(error, NO_MEMORY, "there is not enough memory for the call");
}

/* Each guard is asked twice: for its kind of value, and once all are bound, for a tensor's layout.
 * Returns how many of those questions hold before one fails. */
static int bind_all(const rush_standalone *instance, const rush_ties *guards, rush_frame *frame) {
    for (int k = 0; k < guards->count; k++)
        if (!binds(instance, &guards->items[k], frame)) return k;
    for (int k = 0; k < guards->count; k++) {
        const rush_tie *guard = &guards->items[k];
        if (guard->kind == RUSH_TIE_TENSOR &&
            !rush_input_fits(&frame->program->graph.inputs.items[guard->number],
                             &instance->contents[guard->field].array, frame->values))
            return guards->count + k;
    }
    return 2 * guards->count;
}

static rush_standalone_status check_overlaps(const rush_standalone *instance,
                                             const rush_interface_variant *variant,
                                             rush_error *error) {
    RUSH_EACH (guard, variant->guards) {
        if (guard->kind != RUSH_TIE_TENSOR || !overlaps_unseen(instance, variant, guard)) continue;
        rush_fail(error, RUSH_UNSUPPORTED,
                  "'%.200s' shares memory with another tensor, and the call writes to one of them",
                  instance->interface->fields.items[guard->field].name);
        return guard->field < instance->interface->argument_count ? RUSH_STANDALONE_BAD_ARGUMENT
                                                                  : RUSH_STANDALONE_UNTAKEN_BRANCH;
    }
    return RUSH_STANDALONE_OK;
}

static rush_standalone_status check_arguments(rush_standalone *instance, rush_error *error) {
    for (int k = 0; k < instance->interface->argument_count; k++) {
        const char *name = instance->interface->fields.items[k].name;
        rush_content *content = &instance->contents[k];
        bool is_tensor = content->holds == RUSH_HOLDS_TENSOR;
        int64_t bytes = is_tensor ? rush_lay_out_rows(&content->array) : 0;
        if (bytes < 0)
            return RUSH_STANDALONE_FAIL(error, BAD_ARGUMENT,
                                        "a size of '%.200s' is negative or too large", name);
        if ((bytes && !content->array.data) ||
            (content->holds == RUSH_HOLDS_TEXT && !content->text))
            return RUSH_STANDALONE_FAIL(error, BAD_ARGUMENT, "the argument '%.200s' is NULL", name);
    }
    return RUSH_STANDALONE_OK;
}

/* The first variant that reaches an end serves the call, as in Python. If none does, the one that
 * got furthest gives the cause. */
rush_standalone_status rush_standalone_call(rush_standalone *instance, rush_error *error) {
    rush_standalone_status status = check_arguments(instance, error);
    if (status != RUSH_STANDALONE_OK) return status;
    const rush_tie *misfit = NULL;
    double best_share = -1;
    for (int k = 0; k < instance->interface->variants.count; k++) {
        const rush_interface_variant *variant = &instance->interface->variants.items[k];
        const rush_ties *guards = &variant->guards;
        rush_frame *frame = rush_frame_take(&instance->programs[k], &plain_host);
        int held = bind_all(instance, guards, frame);
        bool fits = held == 2 * guards->count;
        if (fits) status = check_overlaps(instance, variant, error);
        if (fits && status == RUSH_STANDALONE_OK)
            status = run_to_an_end(instance, variant, frame, error);
        rush_frame_close(frame);
        if (fits && (status == RUSH_STANDALONE_OK || status == RUSH_STANDALONE_NO_MEMORY))
            return status;
        if (!fits && (double)held / guards->count > best_share) {
            best_share = (double)held / guards->count;
            misfit = &guards->items[held % guards->count];
        }
    }
    return misfit && status == RUSH_STANDALONE_OK ? describe_misfit(instance, misfit, error)
                                                  : status;
}
