#include "ir/graph.h"

#include <stdlib.h>
#include <string.h>

#include "ir/host.h"

void rush_graph_clear(rush_graph *graph) {
    RUSH_EACH (block, graph->root.successors) rush_block_free(*block);
    rush_arena_free(&graph->root.arena);
    rush_arena_free(&graph->exprs.arena);
    rush_arena_free(&graph->arena);
    *graph = (rush_graph){0};
}

int rush_graph_add_input(rush_graph *graph, const rush_input *input) {
    RUSH_PUSH(&graph->arena, graph->inputs, *input);
    return graph->inputs.count - 1;
}

const rush_expr *rush_graph_add_number(rush_graph *graph, rush_kind kind, bool is_size) {
    const rush_expr *number =
        rush_variable(&graph->exprs, RUSH_EXPR_INPUT, graph->numbers.count, kind, is_size);
    RUSH_PUSH(&graph->arena, graph->numbers, number);
    return number;
}

int rush_graph_add_generator(rush_graph *graph, rush_generator_kind kind) {
    RUSH_PUSH(&graph->arena, graph->generators, kind);
    return graph->generators.count - 1;
}

static bool same_text(const void *item, const void *wanted) { return strcmp(item, wanted) == 0; }

const char *rush_graph_text(rush_graph *graph, const char *text) {
    uint64_t hash = rush_hash_bytes(0, text, strlen(text));
    const char *known = rush_table_find(&graph->texts, hash, same_text, text);
    if (known) return known;
    known = rush_arena_text(&graph->arena, text);
    rush_table_add(&graph->arena, &graph->texts, hash, known);
    return known;
}

rush_block *rush_block_new(rush_block *parent) {
    rush_block *block = rush_allocate(sizeof *block);
    block->parent = parent;
    block->depth = parent ? parent->depth + 1 : 0;
    return block;
}

/* A path may be far deeper than the C stack allows, so this walks without recursion. */
void rush_block_free(rush_block *block) {
    const rush_block *above = block->parent;
    while (block != above) {
        if (block->successors.count) {
            block = block->successors.items[--block->successors.count];
            continue;
        }
        rush_block *parent = block->parent;
        rush_arena_free(&block->arena);
        free(block);
        block = parent;
    }
}

rush_block *rush_block_next(const rush_block *block) {
    if (block->successors.count) return block->successors.items[0];
    for (; block->parent; block = block->parent) {
        rush_block *const *sibling = block->parent->successors.items;
        while (*sibling != block) sibling++;
        if (sibling + 1 < block->parent->successors.items + block->parent->successors.count)
            return sibling[1];
    }
    return NULL;
}

#define COPY_ARRAY(arena, array, count)                                                            \
    rush_arena_copy(arena, (const void *)(array), sizeof(__typeof__(*(array))) * (size_t)(count))

/* A body, which has no parent, never outlives the graph's blocks that it is made from. */
static bool may_borrow_map(const rush_block *block, const rush_node *node) {
    const rush_block *source = node->block;
    return !block->parent && source && source->parent &&
           source->nodes.items[node->index]->map == node->map;
}

rush_node *rush_block_append(rush_block *block, const rush_node *node) {
    rush_arena *arena = &block->arena;
    rush_node *copy = COPY_ARRAY(arena, node, 1);
    copy->block = block;
    copy->index = block->nodes.count;
    copy->inputs = (rush_node **)COPY_ARRAY(arena, node->inputs, node->input_count);
    copy->exprs = (const rush_expr **)COPY_ARRAY(arena, node->exprs, node->expr_count);
    copy->attrs = COPY_ARRAY(arena, node->attrs, node->attr_count);
    if (node->map && !may_borrow_map(block, node))
        copy->map = rush_map_share(arena, &block->maps, node->map);
    if (node->data) copy->data = rush_arena_copy(arena, node->data, node->data_size);
    if (node->host) {
        rush_host_call *host = COPY_ARRAY(arena, node->host, 1);
        host->windows = COPY_ARRAY(arena, host->windows, node->input_count);
        host->writes = COPY_ARRAY(arena, host->writes, node->input_count);
        copy->host = host;
    }
    RUSH_PUSH(arena, block->nodes, copy);
    return copy;
}

static bool same_window(const void *item, const void *wanted) {
    const rush_window *a = item, *b = wanted;
    return a->whole == b->whole && rush_windows_alike(a, b);
}

const rush_window *rush_block_window(rush_block *block, const rush_window *window) {
    uint64_t hash = rush_hash_pointer(window->dtype, window->offset);
    for (int d = 0; d < window->sizes.rank; d++)
        hash =
            rush_hash_pointer(rush_hash_pointer(hash, window->sizes.at[d]), window->strides.at[d]);
    rush_window *known = rush_table_find(&block->windows, hash, same_window, window);
    if (known) return known;
    known = COPY_ARRAY(&block->arena, window, 1);
    known->value = NULL;
    rush_table_add(&block->arena, &block->windows, hash, known);
    return known;
}

void rush_block_add_result(rush_block *block, const rush_window *window) {
    RUSH_PUSH(&block->arena, block->results.tensors,
              (rush_handed){window->value, rush_block_window(block, window)});
}

static bool same_bytes(const void *a, const void *b, size_t count) {
    return !count || memcmp(a, b, count) == 0;
}

bool rush_windows_alike(const rush_window *a, const rush_window *b) {
    return a->dtype == b->dtype && a->offset == b->offset && a->conjugated == b->conjugated &&
           a->negated == b->negated && rush_dims_equal(&a->sizes, &b->sizes) &&
           rush_dims_equal(&a->strides, &b->strides);
}

bool rush_nodes_alike(const rush_node *a, const rush_node *b) {
    bool any_numbers = a->host && a->host->has_spare_numbers;
    if (a->op != b->op || a->dtype != b->dtype || a->binds != b->binds ||
        a->input_count != b->input_count || (!any_numbers && a->expr_count != b->expr_count) ||
        a->attr_count != b->attr_count || a->data_size != b->data_size ||
        !rush_dims_equal(&a->sizes, &b->sizes) || !rush_dims_equal(&a->strides, &b->strides))
        return false;
    if (a->map && !rush_map_equal(a->map, b->map)) return false;
    if (a->host && a->host->name != b->host->name) return false;
    for (int k = 0; a->host && k < a->input_count; k++)
        if (!rush_windows_alike(&a->host->windows[k], &b->host->windows[k])) return false;
    return same_bytes((const void *)a->exprs, (const void *)b->exprs,
                      any_numbers ? 0 : sizeof(void *) * (size_t)a->expr_count) &&
           same_bytes(a->attrs, b->attrs, sizeof *a->attrs * (size_t)a->attr_count) &&
           same_bytes(a->data, b->data, a->data_size);
}

uint64_t rush_node_hash(const rush_node *node) {
    uint64_t hash = rush_hash(node->op, node->dtype);
    for (int k = 0; k < node->input_count; k++) hash = rush_hash_pointer(hash, node->inputs[k]);
    for (int k = 0; k < node->expr_count; k++) hash = rush_hash_pointer(hash, node->exprs[k]);
    for (int k = 0; k < node->attr_count; k++) hash = rush_hash(hash, (uint64_t)node->attrs[k]);
    for (int d = 0; d < node->sizes.rank; d++) hash = rush_hash_pointer(hash, node->sizes.at[d]);
    if (node->map) hash = rush_map_hash(hash, node->map);
    return rush_hash_bytes(hash, node->data, RUSH_MIN(node->data_size, 64));
}

static void each_dim(const rush_dims *dims, void (*visit)(void *, const rush_expr *),
                     void *context) {
    for (int d = 0; d < dims->rank; d++) visit(context, dims->at[d]);
}

void rush_node_each_expr(const rush_node *node, void (*visit)(void *, const rush_expr *),
                         void *context) {
    each_dim(&node->sizes, visit, context);
    each_dim(&node->strides, visit, context);
    for (int k = 0; k < node->expr_count; k++) visit(context, node->exprs[k]);
    if (node->map) {
        each_dim(&node->map->sizes, visit, context);
        each_dim(&node->map->start, visit, context);
        for (int d = 0; d < node->map->sizes.rank; d++)
            if (node->map->axis[d] != RUSH_NO_AXIS) visit(context, node->map->step[d]);
    }
    for (int k = 0; node->host && k < node->input_count; k++) {
        const rush_window *window = &node->host->windows[k];
        each_dim(&window->sizes, visit, context);
        each_dim(&window->strides, visit, context);
        visit(context, window->offset);
    }
}
