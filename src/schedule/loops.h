/* The loop IR: one nest of loops around scalar statements. Every code generator prints from it. */
#ifndef RUSH_SCHEDULE_LOOPS_H
#define RUSH_SCHEDULE_LOOPS_H

#include "ir/graph.h"

/* A pointwise primitive on earlier statements, or:
 *   FILL         `number`
 *   IOTA         the element number that `offset` and `strides` give, as i64 or i32
 *   LOAD         that element of `memory`; an argument, if there is one, is added to its number
 *   STORE        writes its argument there, after the iteration's last load
 *   a reduction  accumulates its argument over the reduced loops, and writes the total there
 *   CHECK        makes the kernel fail if its argument is false */
typedef struct {
    rush_op op;
    rush_dtype dtype;
    int arg_count;
    int args[3];
    const rush_expr *number;
    rush_node *memory;
    const rush_expr *offset;
    rush_dims strides; /* one per loop */
    uint32_t varies;   /* bit set of the loops that its value depends on */
    bool prefetches;   /* a hint on a LOAD: the next range of rows will be needed soon */
    bool bypasses;     /* a hint on a STORE: it would leave the cache before it is read */
} rush_statement;

typedef RUSH_LIST(const rush_statement *) rush_accesses;

/* Loops are listed from the outermost in, with the reduced ones last. A call runs a range of rows:
 * the first `row_loops` loops, counted as one. */
typedef struct {
    rush_dims extents;
    uint32_t reduced;
    RUSH_LIST(rush_statement) statements;
    int row_loops;
    int vector_loop;
    bool whole_vectors; /* every range of rows is a multiple of RUSH_MOST_LANES */
    bool by_columns;    /* a hint: its one reduced loop is long, and goes across the lanes' rows */
    bool wide;          /* some value has 64 bits, other than an index that all lanes share */
    bool may_regroup; /* a later plan may fuse its sums otherwise, so none is rounded on the way */
    double cost;      /* of one element, in nanoseconds */
    rush_origin origin;
} rush_kernel;

enum { RUSH_MOST_LANES = 16 };

static inline bool rush_is_whole_vectors(const rush_expr *extent) {
    return rush_is_constant(extent) && extent->value.i % RUSH_MOST_LANES == 0;
}

/* For a constant number of rows that is cut into `units` equal parts. */
static inline bool rush_units_are_whole_vectors(const rush_expr *rows, const rush_expr *units) {
    return rush_is_constant(units) && units->value.i &&
           rows->value.i / units->value.i % RUSH_MOST_LANES == 0;
}

static inline bool rush_statement_writes(const rush_statement *statement) {
    return statement->op == RUSH_OP_STORE || rush_op_is(statement->op, RUSH_REDUCES);
}

/* A kernel that reduces every loop writes partial results, one for each range of rows. */
static inline bool rush_kernel_is_total(const rush_kernel *kernel) { return kernel->reduced & 1; }

bool rush_kernel_is_costly(const rush_kernel *kernel);

/* Whether two statements touch the same element in every iteration. */
bool rush_same_address(const rush_statement *a, const rush_statement *b);

/* Appends the statement unless an equal one is there, and returns its number. */
int rush_kernel_add(rush_arena *arena, rush_kernel *kernel, const rush_statement *statement);

/* Drops unused statements, orders and merges the loops, and picks the rows and the vector loop. */
void rush_kernel_arrange(rush_exprs *pool, rush_kernel *kernel, int vector_bytes);

/* Whether it is an i64, or a comparison of two. A kernel that is not wide has them as scalars. */
bool rush_is_index(const rush_kernel *kernel, const rush_statement *statement);

/* Whether it casts i32 to i64 only to be stored side by side, which needs no wide lanes. */
bool rush_widens_for_store(const rush_kernel *kernel, const rush_statement *cast);

/* Spells out a short loop inside the vector loop, so that its stores can be interleaved, and
 * those around it that pick columns, so that their loads can be. */
void rush_kernel_unroll(rush_arena *arena, rush_exprs *pool, rush_kernel *kernel);

const rush_expr *rush_kernel_rows(rush_exprs *pool, const rush_kernel *kernel);

#endif
