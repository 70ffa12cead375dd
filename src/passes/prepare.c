#include "passes/prepare.h"

bool *rush_find_exposed(rush_arena *arena, const rush_body *body) {
    bool *exposed = RUSH_NEW(arena, bool, body->block->nodes.count);
    RUSH_EACH (node, body->exports) exposed[rush_memory_of(*node)->index] = true;
    RUSH_EACH (each, body->block->nodes) {
        const rush_node *node = *each;
        if (node->op != RUSH_OP_HOST && node->op != RUSH_OP_STORE && node->op != RUSH_OP_WRITTEN)
            continue;
        for (int k = 0; k < node->input_count; k++)
            exposed[rush_memory_of(node->inputs[k])->index] = true;
    }
    return exposed;
}

rush_node *rush_copy_apart(rush_node *source, const rush_dims *strides, const rush_node *reader) {
    return rush_block_append(reader->block, &(rush_node){.op = RUSH_OP_COPY,
                                                         .dtype = source->dtype,
                                                         .sizes = source->sizes,
                                                         .strides = *strides,
                                                         .inputs = &source,
                                                         .input_count = 1,
                                                         .attrs = (int64_t[]){true},
                                                         .attr_count = 1,
                                                         .origin = reader->origin});
}

rush_node *rush_append_view(rush_exprs *pool, rush_node *base, rush_map map) {
    if (base->op == RUSH_OP_VIEW) {
        map = rush_map_compose(pool, base->map, &map);
        base = base->inputs[0];
    }
    rush_node view = {.op = RUSH_OP_VIEW,
                      .dtype = base->dtype,
                      .sizes = map.sizes,
                      .inputs = &base,
                      .input_count = 1,
                      .map = &map,
                      .origin = base->origin};
    rush_map_address(pool, &map, &base->strides, &view.strides);
    return rush_block_append(base->block, &view);
}

void rush_prepare_body(rush_body *body, rush_exprs *pool, rush_frozen *frozen) {
    rush_multiply_in_bf16(body);
    rush_share_attention(body, pool);
    rush_choose_layouts(body, pool);
    rush_write_borders(body, pool);
    rush_stage_edges(body, pool);
    rush_fill_lanes(body, pool);
    rush_turn_tables(body, pool); /* only now, or the pass above would turn them back */
    rush_pack_weights(body, pool, frozen);
    if (frozen->inputs.count) rush_fold_frozen(body, frozen);
}
