/* What the files of this folder share about a trace. */
#ifndef RUSH_TRACE_STATE_H
#define RUSH_TRACE_STATE_H

#include "trace/trace.h"

typedef struct {
    rush_number value;
    enum { RUSH_EXAMPLE_UNKNOWN, RUSH_EXAMPLE_KNOWN, RUSH_EXAMPLE_FAILS } state;
    bool decided; /* the path already requires this to be true */
} rush_fact;

struct rush_trace_state {
    RUSH_LIST(rush_block *) path;    /* not yet part of the graph; the last one is being written */
    RUSH_LIST(rush_fact) facts;      /* by expression id */
    RUSH_LIST(rush_buffer *) loaded; /* the inputs that have a value in this block */
    int symbol_count;
    int first_bound_here; /* the oldest symbol that this block binds */
    int effect_count, node_count;
};

static inline rush_block *rush_current_block(const rush_trace *trace) {
    return trace->state->path.items[trace->state->path.count - 1];
}

#endif
