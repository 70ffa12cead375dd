/* A trace turns one real run into one path of a graph.
 *
 * Every expression has an example value, so any question about a size can be answered; asking
 * makes the answer a condition of the path. A rush_tensor mirrors one of eager's tensors: a view of
 * a buffer whose contents are an SSA value, which each write replaces. */
#ifndef RUSH_TRACE_TRACE_H
#define RUSH_TRACE_TRACE_H

#include "ir/graph.h"

typedef struct {
    rush_node *value; /* NULL for an input that this block has not read yet */
    rush_dtype dtype;
    rush_dims sizes, strides;
    int input;    /* which input of the graph it is, or -1 */
    bool dirty;   /* an input whose memory is behind `value` */
    bool escaped; /* the host may hold on to it, so it must keep its contents and its memory */
    bool shared;  /* an input whose memory overlaps another's */
    int abroad;   /* for a host's result that is not on the program's device: its own, plus 1 */
} rush_buffer;

typedef struct {
    rush_buffer *buffer;
    rush_dtype dtype;
    rush_dims sizes, strides; /* eager's */
    const rush_expr *offset;  /* from the buffer's first element */
    const rush_map *map;      /* onto the buffer, or onto its memory if `flat` */
    bool flat;
    bool conjugated, negated; /* such tensors are only handed to the host */
} rush_tensor;

typedef struct rush_trace {
    rush_arena arena; /* for anything that is needed only while recording */
    rush_graph *graph;
    rush_exprs *pool;
    rush_origin origin;          /* given to new nodes */
    rush_table compactions;      /* by mask: its NONZERO, so that all of its uses share one size */
    const rush_block *misjoined; /* after RUSH_PATH_MISJOINED: the join */
    int64_t emitted;             /* nodes, on all the turns of loops */
    struct rush_trace_state *state;
} rush_trace;

rush_trace *rush_trace_new(rush_graph *graph);
void rush_trace_free(rush_trace *trace);

/* Sizes and numbers ---------------------------------------------------------------------------- */

void rush_set_example(rush_trace *trace, const rush_expr *variable, rush_number value);
bool rush_try_example(rush_trace *trace, const rush_expr *expr, rush_number *out);

/* The value in this run. It adds no condition, so use it only to choose between correct ways. */
rush_number rush_example(rush_trace *trace, const rush_expr *expr);

/* Whether `condition` holds in this run; the path then requires the same answer. */
bool rush_decide(rush_trace *trace, const rush_expr *condition);
bool rush_decide_equal(rush_trace *trace, const rush_expr *a, const rush_expr *b);

/* The value in this run; the path then requires this value. */
rush_number rush_pin(rush_trace *trace, const rush_expr *expr);

/* For a condition whose failure makes eager raise. Unlike a decision it never splits a block, so
 * no size may rely on it. */
void rush_require(rush_trace *trace, const rush_expr *condition);

/* A symbol for a node to bind, with its value in this run. */
const rush_expr *rush_new_symbol(rush_trace *trace, rush_kind kind, bool is_size,
                                 rush_number example);

/* Nodes and blocks ----------------------------------------------------------------------------- */

/* Appends a copy of `node`, row-major if it has no strides; trace/build.h has the usual forms. A
 * view or a fill that the block already has is returned instead. */
rush_node *rush_emit(rush_trace *trace, const rush_node *node);

/* Stores the inputs that this block has written. The block must then end, or read them only to
 * hand them to the host. */
void rush_store_inputs(rush_trace *trace);

/* Ends the block. Between blocks every buffer lies in memory exactly as in eager. */
void rush_fence(rush_trace *trace);

/* How many effects the trace holds. A lowering that has added one can no longer decline. */
int rush_effect_count(const rush_trace *trace);

const rush_block *rush_trace_block(const rush_trace *trace); /* the one that gets new nodes */
int rush_trace_node_count(const rush_trace *trace); /* with each turn of a loop counted once */
int rush_trace_symbol_count(const rush_trace *trace);

typedef enum {
    RUSH_PATH_ADDED,
    RUSH_PATH_KNOWN,        /* the graph had all of it */
    RUSH_PATH_INCONSISTENT, /* a known block was recorded differently */
    RUSH_PATH_MISJOINED, /* the same below a join, or a void value was used; the graph is spoilt */
} rush_path_outcome;

/* Ends the path with these results. The trace takes further nodes, and drops them. */
void rush_trace_return(rush_trace *trace, const rush_handover *results, void *host_data);

/* Ends the path and adds it to the graph where it departs from the known ones. Call
 * rush_store_inputs before taking the results' windows. With no results it ends at its return, or
 * else at its last jump.
 */
rush_path_outcome rush_trace_finish(rush_trace *trace, const rush_handover *results,
                                    void *host_data);

/* Tensors -------------------------------------------------------------------------------------- */

rush_tensor *rush_tensor_of_input(rush_trace *trace, int input);

/* Notes that two inputs' memory overlaps, so that a write to one is seen through the other. */
void rush_share_memory(rush_trace *trace, rush_tensor *a, rush_tensor *b);

/* A tensor with memory of its own, laid out by `strides`. */
rush_tensor *rush_tensor_new(rush_trace *trace, rush_node *value, const rush_dims *strides);

/* `map` looks at `base`. */
rush_tensor *rush_tensor_view(rush_trace *trace, const rush_tensor *base, const rush_map *map);

/* Tensor.view(sizes), which the caller knows to hold as many elements. NULL if eager refuses. */
rush_tensor *rush_tensor_reshape(rush_trace *trace, const rush_tensor *base,
                                 const rush_dims *sizes);

/* Any view of base's buffer. `offset` counts elements of `dtype` from the buffer's first. */
rush_tensor *rush_tensor_strided(rush_trace *trace, const rush_tensor *base, rush_dtype dtype,
                                 const rush_dims *sizes, const rush_dims *strides,
                                 const rush_expr *offset);

/* The whole buffer's present contents. */
rush_node *rush_buffer_value(rush_trace *trace, rush_buffer *buffer);

/* A tensor that is all of `value`, which already has memory of its own. */
rush_tensor *rush_tensor_adopt(rush_trace *trace, rush_node *value);

rush_node *rush_read(rush_trace *trace, const rush_tensor *tensor);

/* `value` has the tensor's dtype and sizes. */
void rush_write(rush_trace *trace, const rush_tensor *tensor, rush_node *value);

rush_window rush_tensor_window(rush_trace *trace, const rush_tensor *tensor);

/* Tensor.is_contiguous(), as an expression. */
const rush_expr *rush_is_contiguous(rush_exprs *pool, const rush_dims *sizes,
                                    const rush_dims *strides);

/* Lists the dimensions from the greatest stride to the least, as they are in this run. */
void rush_stride_order(rush_trace *trace, const rush_dims *strides, int *order);

#endif
