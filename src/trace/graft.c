/* Joins a finished trace to the paths that its graph already has. */
#include "trace/state.h"

/* known[d] is the graph's block at depth d + 1 that the trace has been found to repeat. */
typedef RUSH_LIST(rush_block *) known_blocks;

static rush_node *twin_of(const known_blocks *known, rush_node *node) {
    int place = node->block->depth - 1;
    assert(place >= 0);
    return place < known->count ? known->items[place]->nodes.items[node->index] : node;
}

static rush_block *successor_like(const rush_block *parent, const rush_block *block) {
    int count = block->conditions.count;
    RUSH_EACH (successor, parent->successors) {
        if ((*successor)->conditions.count != count) continue;
        int same = 0;
        while (same < count &&
               (*successor)->conditions.items[same] == block->conditions.items[same])
            same++;
        if (same == count) return *successor;
    }
    return NULL;
}

static bool may_admit_this_run(rush_trace *trace, const rush_block *block) {
    RUSH_EACH (condition, block->conditions) {
        rush_number holds;
        if (rush_try_example(trace, *condition, &holds) && !holds.i) return false;
    }
    return true;
}

/* Siblings may overlap, since a lowering may ask about a size only when it is 0 or 1. A run enters
 * the first that admits it, so `block` moves ahead of any that would take this run away from it. */
static bool give_precedence(rush_trace *trace, rush_block *block) {
    rush_block **siblings = block->parent->successors.items;
    while (*siblings != block && !may_admit_this_run(trace, *siblings)) siblings++;
    bool moves = *siblings != block;
    for (rush_block *carried = block; moves; siblings++) {
        rush_block *displaced = *siblings;
        *siblings = carried;
        carried = displaced;
        if (displaced == block) break;
    }
    return moves;
}

static bool repeats(const known_blocks *known, const rush_block *block) {
    const rush_block *old = known->items[known->count - 1];
    if (old->nodes.count != block->nodes.count || old->returns != block->returns) return false;
    for (int i = 0; i < block->nodes.count; i++) {
        const rush_node *node = block->nodes.items[i];
        if (!rush_nodes_alike(node, old->nodes.items[i])) return false;
        for (int k = 0; k < node->input_count; k++)
            if (twin_of(known, node->inputs[k]) != old->nodes.items[i]->inputs[k]) return false;
    }
    return true;
}

static void attach(rush_graph *graph, const known_blocks *known, rush_block *parent,
                   rush_block *block) {
    RUSH_EACH (node, block->nodes) {
        for (int k = 0; k < (*node)->input_count; k++)
            (*node)->inputs[k] = twin_of(known, (*node)->inputs[k]);
    }
    RUSH_EACH (window, block->results.tensors) window->value = twin_of(known, window->value);
    block->parent = parent;
    block->id = ++graph->block_count;
    graph->node_count += block->nodes.count;
    RUSH_PUSH(&parent->arena, parent->successors, block);
}

static void end_path(rush_trace *trace, const rush_handover *results) {
    rush_store_inputs(trace);
    rush_block *last = rush_current_block(trace);
    last->returns = true;
    RUSH_EACH (window, results->tensors) RUSH_PUSH(&last->arena, last->results.tensors, *window);
    RUSH_EACH (number, results->numbers) RUSH_PUSH(&last->arena, last->results.numbers, *number);
}

rush_path_outcome rush_trace_finish(rush_trace *trace, const rush_handover *results,
                                    rush_block **last) {
    end_path(trace, results);
    rush_block **path = trace->state->path.items;
    int length = trace->state->path.count;
    known_blocks known = {0};
    rush_block *parent = &trace->graph->root;
    bool reordered = false;
    for (rush_block *old; (old = successor_like(parent, path[known.count])); parent = old) {
        RUSH_PUSH(&trace->arena, known, old);
        if (!repeats(&known, path[known.count - 1])) return RUSH_PATH_INCONSISTENT;
        reordered |= give_precedence(trace, old);
        if (known.count < length) continue;
        if (!reordered) return RUSH_PATH_KNOWN;
        /* Runs will now get further, which callers learn from a new last block. */
        known.count--;
        break;
    }
    for (int i = known.count; i < length; parent = path[i++]) {
        attach(trace->graph, &known, parent, path[i]);
        give_precedence(trace, path[i]);
    }
    trace->graph->path_count++;
    trace->state->path.count = known.count; /* the graph owns the rest */
    *last = parent;
    return RUSH_PATH_ADDED;
}
