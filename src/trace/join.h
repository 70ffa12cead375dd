/* Joins: a trace hands all that is still alive to a join, and goes on from that join's parameters.
 *
 * Two runs whose passages have the same words can share a join. Words describe tensors up to their
 * contents and up to the symbols in their layouts, which become the first parameters. */
#ifndef RUSH_TRACE_JOIN_H
#define RUSH_TRACE_JOIN_H

#include "trace/trace.h"

/* A zeroed passage is empty. */
typedef struct {
    rush_arena arena;
    RUSH_LIST(uint8_t) words; /* as LEB128, since most are small and each join keeps them all */
    RUSH_LIST(rush_tensor *) tensors;
    RUSH_LIST(rush_buffer *) buffers; /* that are not inputs */
    RUSH_LIST(const rush_expr *) arguments, parameters;
    RUSH_LIST(int) widened; /* the parameters that stand for whole sizes */
    rush_table renamed, known_tensors, known_buffers, layouts;
} rush_passage;

void rush_passage_add_word(rush_passage *passage, uint64_t word);

/* Before the buffer's first tensor is added: makes a parameter of each size in the mask, whatever
 * it is now. Sizes that differ by a constant share one. Only a dense buffer is widened. */
void rush_passage_widen(rush_trace *trace, rush_passage *passage, const rush_buffer *buffer,
                        uint32_t dims);
bool rush_passage_has_widened(const rush_passage *passage, const rush_buffer *buffer);

/* False if the host holds on to its memory, which a join could then not take over. */
bool rush_passage_add_tensor(rush_trace *trace, rush_passage *passage, rush_tensor *tensor);

/* Adds a parameter for a number. All tensors come before. */
const rush_expr *rush_passage_add_number(rush_trace *trace, rush_passage *passage,
                                         const rush_expr *argument);

/* The number as it reads after the join, if the layouts' symbols are all that it needs; or NULL. */
const rush_expr *rush_passage_rename(rush_trace *trace, rush_passage *passage,
                                     const rush_expr *expr);

/* A join with the passage's parameters. It becomes part of the graph when the trace does. */
rush_block *rush_trace_new_join(rush_trace *trace, rush_passage *passage);

/* Ends the block with a jump. The passage's tensors are then views of the join's arguments, its
 * parameters have the arguments' examples, and every other value and symbol is void. */
void rush_trace_jump(rush_trace *trace, rush_passage *passage, rush_block *join, void *host_data);

#endif
