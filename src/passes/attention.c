/* Attention with totals also gives all that the plain form does, with the same bits. */
#include "passes/prepare.h"

static bool attends_alike(const rush_node *a, const rush_node *b) {
    bool alike = a->input_count == b->input_count && a->exprs[0] == b->exprs[0] &&
                 a->attrs[0] == b->attrs[0];
    for (int k = 0; alike && k < a->input_count; k++) alike = a->inputs[k] == b->inputs[k];
    return alike;
}

static void copy_from(rush_exprs *pool, rush_node *plain, rush_node *with_totals) {
    const rush_map columns = rush_map_identity(pool, &plain->sizes);
    plain->inputs[0] = rush_append_view(pool, with_totals, columns);
    plain->op = RUSH_OP_COPY;
    plain->input_count = 1;
    plain->expr_count = plain->attr_count = 0;
}

void rush_share_attention(rush_body *body, rush_exprs *pool) {
    rush_node *with_totals = NULL;
    rush_nodes nodes = rush_take_nodes(body->block);
    RUSH_EACH (each, nodes) {
        rush_node *node = *each;
        if (node->op == RUSH_OP_ATTENTION && node->attrs[1])
            with_totals = node;
        else if (node->op == RUSH_OP_ATTENTION && with_totals && attends_alike(node, with_totals))
            copy_from(pool, node, with_totals);
        rush_put_back(node);
    }
}
