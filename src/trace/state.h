/* What the files of this folder share about a trace. */
#ifndef RUSH_TRACE_STATE_H
#define RUSH_TRACE_STATE_H

#include "trace/trace.h"

typedef struct {
    rush_number value;
    enum { RUSH_EXAMPLE_UNKNOWN, RUSH_EXAMPLE_KNOWN, RUSH_EXAMPLE_FAILS } state;
    bool decided; /* the path already requires this to be true */
} rush_fact;

typedef struct {
    const rush_expr *symbol;
    rush_number value;
} rush_binding;

/* A stretch of the path from the root or a join to the next jump or the end. */
typedef struct {
    rush_block *start;
    int length; /* in blocks */
    RUSH_LIST(rush_binding) examples;
} rush_leg;

struct rush_trace_state {
    RUSH_LIST(rush_block *) path;  /* the last one is being written */
    RUSH_LIST(rush_block *) joins; /* that it has made; the graph owns those that have an id */
    RUSH_LIST(rush_leg) legs;      /* that have ended */
    rush_leg leg;
    rush_table counts;               /* by join: `node_count` when the path first entered it */
    RUSH_LIST(rush_fact) facts;      /* by expression id */
    RUSH_LIST(rush_buffer *) loaded; /* the inputs that have a value in this block */
    rush_table maps;                 /* of the tensors */
    rush_arena block_arena;
    rush_table views_and_fills; /* of this block, in that arena */
    int symbol_count;
    int first_bound_here; /* the oldest symbol that this block binds */
    int effect_count, node_count;
};

/* `parameters` is how many symbols the start binds. */
void rush_begin_leg(rush_trace *trace, rush_block *start, int parameters);

/* For what follows a return, where the examples still hold. */
void rush_begin_dropped_leg(rush_trace *trace, rush_block *last);

/* Returns its last block. */
rush_block *rush_end_leg(rush_trace *trace, const rush_handover *results, void *host_data);

void rush_restore_examples(rush_trace *trace, const rush_leg *leg);

static inline const rush_map *rush_trace_map(rush_trace *trace, rush_map map) {
    return rush_map_share(&trace->arena, &trace->state->maps, &map);
}

static inline rush_block *rush_current_block(const rush_trace *trace) {
    return trace->state->path.items[trace->state->path.count - 1];
}

#endif
