/* Joins a finished trace to the paths that its graph already has, one leg after another. */
#include "trace/state.h"

typedef struct {
    rush_trace *trace;
    const rush_leg *leg;
    rush_block **path;             /* the leg's blocks */
    RUSH_LIST(rush_block *) known; /* the graph's blocks that the first of them repeat */
    bool changed;                  /* the graph, by this leg or an earlier one */
} grafting;

/* NULL for a node that is not in the leg. */
static rush_node *twin_of(const grafting *work, rush_node *node) {
    if (node->block == work->leg->start) return node;
    int place = node->block->depth - work->leg->start->depth - 1;
    if (place < 0 || place >= work->leg->length || work->path[place] != node->block) return NULL;
    return place < work->known.count ? work->known.items[place]->nodes.items[node->index] : node;
}

static bool is_closed(const grafting *work, const rush_block *block) {
    RUSH_EACH (node, block->nodes) {
        for (int k = 0; k < (*node)->input_count; k++)
            if (!twin_of(work, (*node)->inputs[k])) return false;
    }
    RUSH_EACH (result, block->results.tensors) {
        if (!twin_of(work, result->value)) return false;
    }
    return true;
}

static rush_block *successor_like(const rush_block *parent, const rush_block *block) {
    int count = block->conditions.count;
    RUSH_EACH (successor, parent->successors) {
        if ((*successor)->is_join || (*successor)->conditions.count != count) continue;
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

static bool jumps_alike(const grafting *work, const rush_block *block, const rush_block *old) {
    if (block->jump != old->jump) return false;
    for (int k = 0; block->jump && k < block->results.tensors.count; k++)
        if (twin_of(work, block->results.tensors.items[k].value) !=
            old->results.tensors.items[k].value)
            return false;
    for (int k = 0; block->jump && k < block->results.numbers.count; k++)
        if (block->results.numbers.items[k] != old->results.numbers.items[k]) return false;
    return true;
}

static bool repeats(const grafting *work, const rush_block *block, const rush_block *old) {
    if (old->nodes.count != block->nodes.count || old->returns != block->returns) return false;
    for (int i = 0; i < block->nodes.count; i++) {
        const rush_node *node = block->nodes.items[i];
        if (!rush_nodes_alike(node, old->nodes.items[i])) return false;
        for (int k = 0; k < node->input_count; k++)
            if (twin_of(work, node->inputs[k]) != old->nodes.items[i]->inputs[k]) return false;
    }
    return jumps_alike(work, block, old);
}

static void attach(grafting *work, rush_block *parent, rush_block *block) {
    rush_graph *graph = work->trace->graph;
    block->parent = parent;
    block->id = ++graph->block_count;
    graph->node_count += block->nodes.count;
    RUSH_PUSH(&parent->arena, parent->successors, block);
    work->changed = true;
}

static void attach_rest(grafting *work, rush_block *parent) {
    for (int i = work->known.count; i < work->leg->length; parent = work->path[i++]) {
        rush_block *block = work->path[i];
        RUSH_EACH (node, block->nodes) {
            for (int k = 0; k < (*node)->input_count; k++)
                (*node)->inputs[k] = twin_of(work, (*node)->inputs[k]);
        }
        RUSH_EACH (result, block->results.tensors) result->value = twin_of(work, result->value);
        attach(work, parent, block);
        give_precedence(work->trace, block);
        if (block->jump && !block->jump->id) attach(work, &work->trace->graph->root, block->jump);
    }
}

static bool graft_leg(grafting *work) {
    work->known.count = 0;
    for (int i = 0; i < work->leg->length; i++)
        if (!is_closed(work, work->path[i])) return false;
    rush_restore_examples(work->trace, work->leg);
    rush_block *parent = work->leg->start;
    for (rush_block *old; work->known.count < work->leg->length &&
                          (old = successor_like(parent, work->path[work->known.count]));
         parent = old) {
        RUSH_PUSH(&work->trace->arena, work->known, old);
        if (!repeats(work, work->path[work->known.count - 1], old)) return false;
        work->changed |= give_precedence(work->trace, old);
    }
    attach_rest(work, parent);
    return true;
}

void rush_trace_return(rush_trace *trace, const rush_handover *results, void *host_data) {
    rush_block *last = rush_end_leg(trace, results, host_data);
    last->returns = true;
    rush_begin_dropped_leg(trace, last);
}

rush_path_outcome rush_trace_finish(rush_trace *trace, const rush_handover *results,
                                    void *host_data) {
    if (results) rush_trace_return(trace, results, host_data);
    grafting work = {.trace = trace, .path = trace->state->path.items};
    for (int k = 0; k < trace->state->legs.count; k++, work.path += work.leg->length) {
        work.leg = &trace->state->legs.items[k];
        if (graft_leg(&work)) continue;
        trace->misjoined = work.leg->start;
        return k ? RUSH_PATH_MISJOINED : RUSH_PATH_INCONSISTENT;
    }
    trace->graph->path_count += work.changed;
    return work.changed ? RUSH_PATH_ADDED : RUSH_PATH_KNOWN;
}
