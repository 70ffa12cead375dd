/* Hands bf16 operands to the matmuls that lowering has marked for them. */
#include "passes/prepare.h"

static bool widens_bf16(const rush_node *node) {
    return node->op == RUSH_OP_CAST && node->inputs[0]->dtype == RUSH_BF16;
}

void rush_multiply_in_bf16(rush_body *body) {
    RUSH_EACH (each, body->block->nodes) {
        rush_node *node = *each;
        if (node->op != RUSH_OP_MATMUL || !node->attr_count || !widens_bf16(node->inputs[0]) ||
            !widens_bf16(node->inputs[1]))
            continue;
        node->op = RUSH_OP_MATMUL_BF16;
        for (int k = 0; k < 2; k++) node->inputs[k] = node->inputs[k]->inputs[0];
    }
}
