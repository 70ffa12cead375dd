/* The graph IR: trees of blocks that jump to one another, each a list of nodes in SSA form. */
#ifndef RUSH_IR_GRAPH_H
#define RUSH_IR_GRAPH_H

#include "ir/map.h"
#include "ir/ops.h"
#include "support/dtype.h"

typedef struct {
    const char *file; /* lives as long as the graph; NULL if unknown */
    int line;
} rush_origin;

typedef struct rush_node {
    rush_op op;
    rush_dtype dtype;
    int index; /* its place in its block */
    int input_count, expr_count, attr_count;
    struct rush_block *block;
    rush_dims sizes;
    rush_dims
        strides; /* its layout, should it come to lie in memory; gapless unless the host made it */
    struct rush_node **inputs;
    const rush_expr **exprs;
    int64_t *attrs;
    const rush_map *map;    /* VIEW, GATHER, UPDATE and SCATTER */
    const rush_expr *binds; /* the symbol that this node gives a value, if any */
    const void *data;       /* a CONSTANT's bytes */
    size_t data_size;
    const struct rush_host_call *host;
    rush_origin origin;
} rush_node;

/* GATHER has the inputs (base, indices...) and SCATTER (base, source, indices...). attrs[k] is the
 * base's dimension that index k moves along, and a SCATTER's last attr is its mode. */

/* Memory as the host sees it: a strided tensor somewhere inside a value. */
typedef struct {
    rush_node *value;
    rush_dtype dtype;
    rush_dims sizes, strides;
    const rush_expr *offset;
    bool conjugated, negated; /* PyTorch's lazy bits */
    bool whole;               /* it is the value exactly as that is laid out */
} rush_window;

/* What the end of a path, or a host call, hands to the host. */
typedef struct {
    RUSH_LIST(rush_window) tensors;
    RUSH_LIST(const rush_expr *) numbers;
} rush_handover;

typedef struct {
    rush_node *value;
    const rush_window *window; /* shared */
} rush_handed;

/* The same as a block keeps it. */
typedef struct {
    RUSH_LIST(rush_handed) tensors;
    RUSH_LIST(const rush_expr *) numbers;
} rush_results;

/* A run enters the first successor whose conditions all hold; if there is none, that is an open
 * exit. A block may instead end by returning `results`, or by jumping to a join with them.
 *
 * A join is a successor of the root that only jumps enter. It has no conditions, and its nodes are
 * its parameters: a NUMBER_ARGUMENT for each of the jump's numbers and then an ARGUMENT for each of
 * its tensors, which are whole and distinct values. The blocks below a join use no node or symbol
 * from outside it, so symbols are numbered afresh there. */
typedef struct rush_block {
    rush_arena arena;
    int id, depth;
    struct rush_block *parent;
    RUSH_LIST(const rush_expr *) conditions;  /* on symbols that earlier blocks bind */
    RUSH_LIST(rush_origin) condition_origins; /* one for each, if it was recorded */
    RUSH_LIST(rush_node *) nodes;
    rush_table maps, windows; /* which are large and few, so they are shared */
    RUSH_LIST(struct rush_block *) successors;
    bool returns, is_join;
    bool resumes_loop; /* of a root: it repeats what another graph has below a join */
    struct rush_block *jump;
    rush_results results;
    void *host_data; /* the host's note on how this path ends */
    struct rush_plan *plan;
    rush_origin origin; /* of the decision that leads here */
} rush_block;

typedef struct {
    rush_dtype dtype;
    rush_dims sizes, strides;
} rush_input;

typedef enum {
    RUSH_TORCH_GENERATOR,
    RUSH_PYTHON_GENERATOR,
    RUSH_DEVICE_GENERATOR, /* its state is the host's handle for it */
    RUSH_NUMPY_GENERATOR,
} rush_generator_kind;

/* A zeroed graph is empty. The root holds no nodes: its successors are the ways to begin. */
typedef struct {
    rush_arena arena;
    rush_exprs exprs;
    rush_block root;
    int block_count, node_count, path_count;
    RUSH_LIST(rush_input) inputs;
    RUSH_LIST(const rush_expr *) numbers; /* the INPUT expressions */
    RUSH_LIST(rush_generator_kind) generators;
    rush_table texts;
    bool standalone; /* it is for export, so no lowering may prefer a call to the host */
} rush_graph;

void rush_graph_clear(rush_graph *graph);
int rush_graph_add_input(rush_graph *graph, const rush_input *input);
const rush_expr *rush_graph_add_number(rush_graph *graph, rush_kind kind, bool is_size);
int rush_graph_add_generator(rush_graph *graph, rush_generator_kind kind);
const char *rush_graph_text(rush_graph *graph, const char *text); /* interned */

rush_block *rush_block_new(rush_block *parent);
void rush_block_free(rush_block *block); /* with its successors */

/* The block after this one in depth-first order, or NULL. */
rush_block *rush_block_next(const rush_block *block);

/* Appends a copy of `node` and of everything that it owns. */
rush_node *rush_block_append(rush_block *block, const rush_node *node);

/* The block's one copy of that window, without its `value`. */
const rush_window *rush_block_window(rush_block *block, const rush_window *window);
void rush_block_add_result(rush_block *block, const rush_window *window);

/* Whether two nodes do the same, if their inputs are the same. */
bool rush_nodes_alike(const rush_node *a, const rush_node *b);
bool rush_windows_alike(const rush_window *a, const rush_window *b);
uint64_t rush_node_hash(const rush_node *node); /* includes the inputs */

/* Calls `visit` for each expression that the node reads or that describes its shape. */
void rush_node_each_expr(const rush_node *node, void (*visit)(void *, const rush_expr *),
                         void *context);

#endif
