#include "runtime/detach.h"

static rush_node *copy_node(rush_plan *plan, const rush_node *node) {
    rush_node *copy = rush_block_append(plan->owner, node);
    for (int k = 0; k < copy->input_count; k++) copy->inputs[k] = NULL;
    return copy;
}

static void detach_launch(rush_plan *plan, rush_launch *launch) {
    for (int k = 0; k < launch->source.pointers.count; k++) {
        rush_pointer *pointer = &launch->pointers[k];
        if (!pointer->partial) continue;
        const rush_statement partial = {.op = pointer->partial->op,
                                        .dtype = pointer->partial->dtype};
        pointer->partial = rush_arena_copy(&plan->owner->arena, &partial, sizeof partial);
    }
    launch->source.pointers.items = NULL;
    launch->kernel->statements.items = NULL;
    launch->kernel->statements.count = launch->kernel->statements.capacity = 0;
}

static void detach_step(rush_plan *plan, rush_step *step) {
    if (step->node) {
        rush_node *node = copy_node(plan, step->node);
        step->node = node;
        RUSH_EACH (result, step->host_results) {
            rush_node *copy = copy_node(plan, result->node);
            copy->inputs[0] = node;
            result->node = copy;
        }
    }
    if (!step->band) return;
    if (step->band->draw.node) step->band->draw.node = copy_node(plan, step->band->draw.node);
    RUSH_EACH (launch, step->band->launches) detach_launch(plan, *launch);
}

void rush_plan_detach(rush_plan *plan) {
    RUSH_EACH (step, plan->steps) detach_step(plan, step);
    RUSH_EACH (link, plan->imports) {
        /* Frozen weights lie outside the body. */
        if (link->constant && rush_arena_holds(&plan->body.block->arena, link->constant))
            link->constant =
                rush_arena_copy(&plan->owner->arena, link->constant, link->constant_bytes);
    }
    rush_block_free(plan->body.block);
    plan->body = (rush_body){0};
}
