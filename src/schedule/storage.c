/* Memory planning: where each resident lives, and which writes happen in place. */
#include <limits.h>
#include <math.h>
#include <stdlib.h>

#include "ir/host.h"
#include "schedule/schedule.h"

typedef struct {
    rush_schedule *schedule;
    rush_storage **inputs; /* by input; NULL until the block touches it */
} planner;

static rush_storage *new_storage(rush_schedule *schedule, rush_home home, rush_node *shape,
                                 int step) {
    rush_storage *storage = RUSH_NEW(schedule->scratch, rush_storage, 1);
    *storage = (rush_storage){.home = home,
                              .cell = schedule->storages.count,
                              .shape = shape,
                              .first = step,
                              .last = step};
    RUSH_PUSH(schedule->scratch, schedule->storages, storage);
    return storage;
}

static rush_storage *input_storage(planner *plan, int input) {
    if (!plan->inputs[input]) {
        plan->inputs[input] = new_storage(plan->schedule, RUSH_IN_INPUT, NULL, -1);
        plan->inputs[input]->number = input;
    }
    return plan->inputs[input];
}

static void occupy(rush_schedule *schedule, rush_node *node, rush_storage *storage) {
    rush_placement *placement = rush_placement_of(schedule, node);
    placement->storage = storage;
    storage->last = RUSH_MAX(storage->last, RUSH_MAX(placement->last_read, placement->ready));
    if (!placement->exported || node->op == RUSH_OP_LOAD) return;
    storage->exported = true;
    storage->last = INT_MAX;
    if (storage->home == RUSH_IN_ARENA) storage->shape = node;
}

static bool works_on_base(const rush_node *node) {
    return node->op == RUSH_OP_UPDATE || node->op == RUSH_OP_SCATTER;
}

/* Whether `node` is all of the memory that it lies in, in the order of `strides`. */
static bool lies_as(const rush_node *node, const rush_dims *strides) {
    return node->op != RUSH_OP_VIEW && rush_strides_agree(&node->sizes, &node->strides, strides);
}

/* Marks the values that would best be computed straight into the input that they end up in. */
static void aim_at_input(planner *plan, const rush_node *store) {
    rush_schedule *schedule = plan->schedule;
    const rush_input *input = &schedule->graph->inputs.items[store->attrs[0]];
    rush_node *node = store->inputs[0];
    input_storage(plan, (int)store->attrs[0]);
    if (store->attrs[1] || !lies_as(node, &input->strides)) return;
    for (;;) {
        rush_placement *placement = rush_placement_of(schedule, node);
        if (placement->exported || placement->wanted_in >= 0) return;
        placement->wanted_in = (int)store->attrs[0];
        if (!placement->alias && !(works_on_base(node) && lies_as(node->inputs[0], &node->strides)))
            return;
        rush_node *base = rush_memory_of(node->inputs[0]);
        if (base->dtype != node->dtype) return;
        /* A copy that shares the base's memory must not end up in the input with it. */
        if (!placement->alias && rush_placement_of(schedule, base)->claimed) return;
        node = base;
    }
}

static const rush_statement *write_of(const rush_kernel *kernel, const rush_node *node) {
    RUSH_EACH (statement, kernel->statements) {
        if (statement->op == RUSH_OP_STORE && statement->memory == node) return statement;
    }
    return NULL;
}

/* Whether step `at` may write `node` over what the storage holds. */
static bool is_free_for(const rush_schedule *schedule, const rush_storage *storage,
                        const rush_node *node, int at) {
    if (storage->last != at) return storage->last < at;
    const rush_scheduled *step = &schedule->steps.items[at];
    RUSH_EACH (other, step->made) {
        if (*other == node) continue;
        if (rush_placement_of(schedule, *other)->storage == storage) return false;
        if (works_on_base(*other) &&
            rush_placement_of(schedule, rush_memory_of((*other)->inputs[0]))->storage == storage)
            return false;
    }
    if (!step->kernel) {
        for (int k = works_on_base(node); k < step->node->input_count; k++)
            if (rush_placement_of(schedule, rush_memory_of(step->node->inputs[k]))->storage ==
                storage)
                return false;
        return true;
    }
    const rush_statement *write = node->op == RUSH_OP_CONCAT ? NULL : write_of(step->kernel, node);
    RUSH_EACH (load, step->kernel->statements) {
        if (load->op == RUSH_OP_LOAD &&
            rush_placement_of(schedule, load->memory)->storage == storage &&
            !(write && rush_same_address(load, write)))
            return false;
    }
    return true;
}

static bool may_overwrite(const rush_schedule *schedule, const rush_storage *storage,
                          const rush_node *node) {
    switch (storage->home) {
    case RUSH_IN_ARENA: return true;
    case RUSH_IN_INPUT: return rush_placement_of(schedule, node)->wanted_in == storage->number;
    case RUSH_IN_PARAMETER:
        return schedule->may_overwrite[storage->number] && node->inputs[0]->op != RUSH_OP_FLATTEN &&
               rush_dims_equal(&storage->shape->sizes, &node->sizes);
    default: return false;
    }
}

/* The memory of a product that the step finishes off element by element, or NULL. */
static rush_storage *product_under(const rush_schedule *schedule, const rush_node *node, int at) {
    const rush_kernel *kernel = schedule->steps.items[at].kernel;
    const rush_placement *placement = rush_placement_of(schedule, node);
    if (!kernel || !rush_op_is(node->op, RUSH_POINTWISE) ||
        (placement->claimed && !placement->exported))
        return NULL;
    RUSH_EACH (load, kernel->statements) {
        if (load->op != RUSH_OP_LOAD ||
            (load->memory->op != RUSH_OP_MATMUL && load->memory->op != RUSH_OP_CONVOLUTION))
            continue;
        rush_storage *storage = rush_placement_of(schedule, load->memory)->storage;
        if (storage->home == RUSH_IN_ARENA && !storage->needs_handle &&
            load->memory->dtype == node->dtype &&
            rush_dims_product(schedule->pool, &load->memory->sizes) ==
                rush_dims_product(schedule->pool, &node->sizes) &&
            is_free_for(schedule, storage, node, at))
            return storage;
    }
    return NULL;
}

static rush_storage *storage_for(planner *plan, rush_node *node, int at) {
    rush_schedule *schedule = plan->schedule;
    rush_placement *placement = rush_placement_of(schedule, node);
    if (node->op == RUSH_OP_RESULT) return new_storage(schedule, RUSH_IN_RESULT, node, at);
    if (node->op == RUSH_OP_WRITTEN) return rush_placement_of(schedule, node->inputs[1])->storage;
    if (placement->alias)
        return rush_placement_of(schedule, rush_memory_of(node->inputs[0]))->storage;
    if (works_on_base(node)) {
        rush_node *memory = rush_memory_of(node->inputs[0]);
        rush_storage *base = rush_placement_of(schedule, memory)->storage;
        if (lies_as(node->inputs[0], &node->strides) && memory->op != RUSH_OP_WRITTEN &&
            memory->dtype == node->dtype && may_overwrite(schedule, base, node) &&
            is_free_for(schedule, base, node, at))
            return base;
        placement->copies_base = memory->op != RUSH_OP_EMPTY;
    } else if (placement->wanted_in >= 0) {
        rush_storage *input = input_storage(plan, placement->wanted_in);
        if (is_free_for(schedule, input, node, at)) return input;
    }
    rush_storage *product = product_under(schedule, node, at);
    return product ? product : new_storage(schedule, RUSH_IN_ARENA, node, at);
}

static void house_source(planner *plan, rush_node *node) {
    rush_schedule *schedule = plan->schedule;
    rush_storage *storage;
    switch (node->op) {
    case RUSH_OP_LOAD:
        storage = input_storage(plan, (int)node->attrs[0]);
        storage->shape = node;
        break;
    case RUSH_OP_PARAMETER:
        storage = new_storage(schedule, RUSH_IN_PARAMETER, node, -1);
        storage->number = (int)node->attrs[0];
        break;
    case RUSH_OP_CONSTANT: storage = new_storage(schedule, RUSH_IN_CONSTANT, node, -1); break;
    case RUSH_OP_EMPTY:
        storage = new_storage(schedule, RUSH_IN_ARENA, node,
                              rush_placement_of(schedule, node)->first_read);
        break;
    default: return;
    }
    occupy(schedule, node, storage);
}

static void house_step(planner *plan, int at) {
    rush_schedule *schedule = plan->schedule;
    const rush_scheduled *step = &schedule->steps.items[at];
    RUSH_EACH (node, step->made) {
        const rush_placement *placement = rush_placement_of(schedule, *node);
        if (placement->storage || !placement->in_memory || (*node)->op == RUSH_OP_NUMBER) continue;
        rush_storage *storage = storage_for(plan, *node, at);
        storage->overwritten |=
            storage->home == RUSH_IN_INPUT ||
            (storage->home == RUSH_IN_PARAMETER && (*node)->op != RUSH_OP_WRITTEN);
        occupy(schedule, *node, storage);
    }
    const bool calls_host = step->node && step->node->host && !step->node->host->borrows;
    for (int k = 0; calls_host && k < step->node->input_count; k++)
        rush_placement_of(schedule, rush_memory_of(step->node->inputs[k]))->storage->needs_handle =
            true;
}

void rush_assign_storage(rush_schedule *schedule) {
    planner plan = {schedule,
                    RUSH_NEW(schedule->scratch, rush_storage *, schedule->graph->inputs.count)};
    RUSH_EACH (node, schedule->body->block->nodes) {
        rush_placement *placement = rush_placement_of(schedule, *node);
        if (placement->in_memory) house_source(&plan, *node);
        if ((*node)->op != RUSH_OP_STORE) continue;
        aim_at_input(&plan, *node);
        placement->storage = input_storage(&plan, (int)(*node)->attrs[0]);
    }
    for (int at = 0; at < schedule->steps.count; at++) house_step(&plan, at);
    for (int k = 0; k < schedule->body->exports.count; k++)
        rush_placement_of(schedule, schedule->body->exports.items[k])->storage->needs_handle |=
            schedule->export_handles[k];
}

typedef struct {
    int free_after;
    double bytes;
} slot;

static int by_birth(const void *a, const void *b) {
    const rush_storage *one = *(rush_storage *const *)a, *other = *(rush_storage *const *)b;
    return one->first != other->first ? one->first - other->first : one->cell - other->cell;
}

void rush_assign_slots(rush_schedule *schedule) {
    enum { MOST_CANDIDATES = 64 };
    RUSH_LIST(slot) slots = {0};
    RUSH_LIST(rush_storage *) lodgers = {0};
    RUSH_EACH (storage, schedule->storages) {
        if ((*storage)->home == RUSH_IN_ARENA && !(*storage)->needs_handle)
            RUSH_PUSH(schedule->scratch, lodgers, *storage);
    }
    if (lodgers.count)
        qsort((void *)lodgers.items, (size_t)lodgers.count, sizeof(rush_storage *), by_birth);
    RUSH_EACH (each, lodgers) {
        rush_storage *storage = *each;
        double bytes = rush_typical_count(&storage->shape->sizes) *
                       (double)rush_dtype_size(storage->shape->dtype);
        /* The free slot nearest in size; one that outlives the block is never shared. */
        int best = -1;
        for (int k = RUSH_MAX(slots.count - MOST_CANDIDATES, 0);
             !storage->exported && k < slots.count; k++) {
            const slot *candidate = &slots.items[k];
            if (candidate->free_after < storage->first &&
                (best < 0 ||
                 fabs(candidate->bytes - bytes) < fabs(slots.items[best].bytes - bytes)))
                best = k;
        }
        if (best < 0) {
            best = slots.count;
            RUSH_PUSH(schedule->scratch, slots, (slot){0, 0});
        }
        slots.items[best] = (slot){storage->last, RUSH_MAX(slots.items[best].bytes, bytes)};
        storage->slot = best;
    }
    schedule->slot_count = slots.count;
}
