/* The rules that make a graph from outside safe to plan and to run.
 *
 * A rule about sizes that vary cannot always be settled beforehand. It then becomes an assumption,
 * which a run must test before it relies on it. Nodes are audited in the order in which they run,
 * and each has the attrs and numbers that ir/forms.h describes. No view is flattened, stored,
 * handed over or the base of another. */
#ifndef RUSH_IR_AUDIT_H
#define RUSH_IR_AUDIT_H

#include "ir/graph.h"

/* So that no count of bytes, and no address, leaves 64 bits. */
#define RUSH_MOST_ELEMENTS ((int64_t)1 << 48)

typedef struct {
    const rush_expr *condition;
    const char *fault; /* what is wrong if it does not hold */
} rush_assumption;

/* Zeroed but for the first two fields, it is ready. The caller takes the fault and the assumptions
 * out. */
typedef struct {
    rush_graph *graph;
    int64_t most_elements; /* of any value */
    const char *fault;     /* the first one found */
    RUSH_LIST(rush_assumption) assumptions;
    rush_arena arena;
    rush_table stores; /* the STORE nodes, by block and input */
    rush_table fresh;  /* pairs of a LOAD and a later block that no STORE parts from it */
    rush_table stored; /* the inputs that have one */
} rush_audit;

void rush_audit_input(rush_audit *audit, const rush_input *input);

/* `first_symbol` is the first that the node's block binds, or would bind. */
void rush_audit_node(rush_audit *audit, const rush_node *node, int first_symbol);

/* What the block returns or jumps with. A jump's target has all of its parameters. */
void rush_audit_ending(rush_audit *audit, const rush_block *block);

/* The STORE of `block` to that input, or NULL. */
const rush_node *rush_store_in(const rush_audit *audit, const rush_block *block, int64_t input);

/* For the files of the audit. Each returns whether no fault has been found so far. */
bool rush_insist(rush_audit *audit, bool holds, const char *fault);
bool rush_assume(rush_audit *audit, const rush_expr *condition, const char *fault);
bool rush_assume_order(rush_audit *audit, const rush_expr *lesser, const rush_expr *greater,
                       const char *fault);
bool rush_assume_equal(rush_audit *audit, const rush_expr *a, const rush_expr *b,
                       const char *fault);
bool rush_assume_between(rush_audit *audit, int64_t least, const rush_expr *expr, int64_t most,
                         const char *fault);
bool rush_assume_sizes(rush_audit *audit, const rush_dims *a, const rush_dims *b,
                       const char *fault);

/* Assumes `condition` unless `excuse` holds. One that can never hold needs a certain excuse. */
void rush_assume_unless(rush_audit *audit, const rush_expr *excuse, const rush_expr *condition,
                        const char *fault);

bool rush_audit_sizes(rush_audit *audit, const rush_dims *sizes);
void rush_audit_memory(rush_audit *audit, const rush_node *node, int first_symbol);
void rush_audit_window(rush_audit *audit, const rush_node *value, const rush_window *window);
void rush_audit_routine(rush_audit *audit, const rush_node *node);

#endif
