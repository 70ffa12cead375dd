/* Adds nodes to the present block: those of a line, and those that its shorthands imply. */
#include "text/parser.h"

rush_node *rush_add_node(rush_parser *parser, rush_token at, rush_node *node) {
    rush_limit(parser, ++parser->graph->node_count, RUSH_MOST_NODES, "nodes");
    rush_block *block = parser->stretch->block;
    if (node->strides.rank != node->sizes.rank)
        node->strides = rush_usual_strides(parser->graph, node);
    rush_node *added = rush_block_append(block, node);
    rush_audit_node(&parser->audit, added, parser->stretch->first_symbol);
    rush_settle(parser, at, rush_ops[node->op].name, block, added);
    return added;
}

rush_node *rush_add_copy(rush_parser *parser, rush_token at, rush_node *value) {
    rush_node copy = {.op = RUSH_OP_COPY,
                      .dtype = value->dtype,
                      .sizes = value->sizes,
                      .inputs = &value,
                      .input_count = 1};
    if (rush_is_gapless(parser->pool, &value->sizes, &value->strides) && value->op != RUSH_OP_VIEW)
        copy.strides = value->strides;
    return rush_add_node(parser, at, &copy);
}

rush_node *rush_with_memory(rush_parser *parser, rush_token at, rush_node *value) {
    bool borrows = value->op == RUSH_OP_VIEW || value->op == RUSH_OP_FLATTEN;
    return borrows ? rush_add_copy(parser, at, value) : value;
}

/* The planner wants the base of a view not to be one, but the audit must see the map as written. */
rush_node *rush_add_view(rush_parser *parser, rush_token at, rush_node *base, const rush_map *map) {
    rush_node view = {.op = RUSH_OP_VIEW,
                      .dtype = base->dtype,
                      .sizes = map->sizes,
                      .inputs = &base,
                      .input_count = 1,
                      .map = map};
    if (base->op != RUSH_OP_VIEW) return rush_add_node(parser, at, &view);
    rush_node written = view;
    written.block = parser->stretch->block;
    written.index = written.block->nodes.count;
    written.strides = rush_usual_strides(parser->graph, &written);
    rush_audit_node(&parser->audit, &written, parser->stretch->first_symbol);
    rush_settle(parser, at, "view", written.block, &written);
    rush_map whole = rush_map_compose(parser->pool, base->map, map);
    return rush_add_view(parser, at, base->inputs[0], &whole);
}

rush_node *rush_add_broadcast(rush_parser *parser, rush_token at, rush_node *value,
                              const rush_dims *sizes) {
    if (rush_dims_equal(&value->sizes, sizes) || value->sizes.rank > sizes->rank) return value;
    rush_map map = rush_map_identity(parser->pool, &value->sizes);
    while (map.sizes.rank < sizes->rank)
        rush_map_repeat(parser->pool, &map, 0, sizes->at[sizes->rank - map.sizes.rank - 1]);
    for (int d = 0; d < sizes->rank; d++) {
        if (map.sizes.at[d] == sizes->at[d]) continue;
        if (!rush_is(map.sizes.at[d], 1)) return value;
        rush_map_select(parser->pool, &map, d, rush_int(parser->pool, 0));
        rush_map_repeat(parser->pool, &map, d, sizes->at[d]);
    }
    return rush_add_view(parser, at, value, &map);
}

rush_node *rush_add_fill(rush_parser *parser, rush_token at, const rush_expr *number,
                         rush_dtype dtype) {
    rush_node fill = {.op = RUSH_OP_FILL,
                      .dtype = rush_is_narrow(dtype) ? RUSH_F32 : dtype,
                      .exprs = &number,
                      .expr_count = 1};
    rush_node *value = rush_add_node(parser, at, &fill);
    if (value->dtype == dtype) return value;
    return rush_add_node(
        parser, at,
        &(rush_node){.op = RUSH_OP_CAST, .dtype = dtype, .inputs = &value, .input_count = 1});
}
