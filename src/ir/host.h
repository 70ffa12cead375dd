/* A call to the host, which is how a graph runs whatever it has no primitives for.
 *
 * A HOST node's inputs are the values behind its windows, its exprs are its numbers, and its
 * attrs are the generators that it may advance. Each tensor
 * that it returns is a RESULT node, whose layout is checked on every run; where bit d of attrs[1]
 * is set, size d is a symbol that the run binds instead. A call that writes to its operands, or to
 * memory that the graph cannot see, is the first node of its block. */
#ifndef RUSH_IR_HOST_H
#define RUSH_IR_HOST_H

#include "ir/graph.h"

typedef struct rush_host_call {
    const char *name;           /* from rush_graph_text */
    void *callee;               /* the host's own description of the call */
    const rush_window *windows; /* one per input; their `value` is unused */
    const bool *writes;         /* one per input */
    bool has_spare_numbers;     /* so that two recordings of it may differ in its exprs */
    /* It reads its operands' memory and neither needs nor gives any tensor of the host's. */
    bool borrows;
} rush_host_call;

/* A RESULT that is not on the CPU has the host's number for its device as attrs[2]. */
static inline int rush_result_device(const rush_node *result) {
    return result->attr_count > 2 ? (int)result->attrs[2] : 0;
}

#endif
