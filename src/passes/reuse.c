#include "passes/reuse.h"

#include <math.h>

#include "passes/passes.h"

enum {
    LIGHTEST = 16 << 10,
    UNKNOWN_FACTOR = 256,    /* sizes that vary may be far above their typical value */
    LEAST_BUDGET = 16 << 20, /* half of the block's largest value comes on top */
};

double rush_assumed_bytes(const rush_node *node) {
    if (rush_op_is(node->op, RUSH_NO_TENSOR) || node->op == RUSH_OP_VIEW ||
        node->op == RUSH_OP_FLATTEN || node->op == RUSH_OP_CONSTANT)
        return 0;
    const double bytes = rush_typical_count(&node->sizes) * (double)rush_dtype_size(node->dtype) *
                         (rush_dims_constant(&node->sizes) ? 1 : UNKNOWN_FACTOR);
    return bytes < LIGHTEST ? 0 : bytes;
}

static void catch_up(rush_arena *arena, rush_reuse_budget *budget, const rush_block *block) {
    while (budget->charges.count < block->nodes.count) {
        const rush_node *node = block->nodes.items[budget->charges.count];
        RUSH_PUSH(arena, budget->charges, 0);
        if (!rush_op_is(node->op, RUSH_ROUTINE) && node->op != RUSH_OP_RESULT) continue;
        const double bytes = rush_assumed_bytes(node);
        if (bytes) budget->last_routine = node->index;
        budget->largest = fmax(budget->largest, bytes);
    }
}

/* A value is paid for once, however often it is reused, and takes over what its inputs paid. */
bool rush_may_reuse(rush_arena *arena, rush_reuse_budget *budget, const rush_node *known) {
    const double bytes = known->input_count ? rush_assumed_bytes(known) : 0;
    if (!bytes) return true;
    catch_up(arena, budget, known->block);
    double *charges = budget->charges.items;
    if (known->index >= budget->last_routine || charges[known->index] > 0) return true;
    double paid = 0;
    for (int k = 0; k < known->input_count; k++)
        paid = fmax(paid, charges[rush_memory_of(known->inputs[k])->index]);
    const double more = fmax(bytes - paid, 0);
    if (budget->spent + more > LEAST_BUDGET + budget->largest / 2) return false;
    budget->spent += more;
    charges[known->index] = fmax(bytes, paid);
    return true;
}
