#include "schedule/loops.h"

#include <math.h>
#include <string.h>

enum {
    ENOUGH_ROWS = 64,
    LONGEST_PERMUTED_STRIDE = 16,
    LONG_COLUMN = 32,
    LONGEST_UNROLLED = 4,
    MOST_UNROLLED_STATEMENTS = 128,
    WORTH_UNROLLING = 1024, /* elements */
};

/* Rough prices in cycles per vector, for choosing the vector loop and for deciding on threads. */
static const double CHEAP = 0.5, COSTLY = 8, ACROSS_LANES = 16, PARTIAL_STORE = 4,
                    NANOSECONDS_PER_CYCLE = 0.3;

bool rush_kernel_is_costly(const rush_kernel *kernel) {
    RUSH_EACH (statement, kernel->statements) {
        if (rush_op_is(statement->op, RUSH_COSTLY)) return true;
    }
    return false;
}

bool rush_same_address(const rush_statement *a, const rush_statement *b) {
    bool indexed =
        (a->op == RUSH_OP_LOAD && a->arg_count) || (b->op == RUSH_OP_LOAD && b->arg_count);
    return !indexed && a->dtype == b->dtype && a->offset == b->offset &&
           rush_dims_equal(&a->strides, &b->strides);
}

static bool same_statement(const rush_statement *a, const rush_statement *b) {
    return a->op == b->op && a->dtype == b->dtype && a->number == b->number &&
           a->memory == b->memory && a->offset == b->offset && a->arg_count == b->arg_count &&
           memcmp(a->args, b->args, sizeof a->args) == 0 &&
           rush_dims_equal(&a->strides, &b->strides);
}

int rush_kernel_add(rush_arena *arena, rush_kernel *kernel, const rush_statement *statement) {
    for (int i = 0; i < kernel->statements.count; i++)
        if (same_statement(&kernel->statements.items[i], statement)) return i;
    RUSH_PUSH(arena, kernel->statements, *statement);
    return kernel->statements.count - 1;
}

static void drop_unused(rush_kernel *kernel) {
    rush_statement *all = kernel->statements.items;
    int count = kernel->statements.count;
    int place[count + 1];
    memset(place, 0, sizeof place);
    for (int i = count - 1; i >= 0; i--) {
        place[i] |= rush_statement_writes(&all[i]) || all[i].op == RUSH_OP_CHECK;
        for (int k = 0; place[i] && k < all[i].arg_count; k++) place[all[i].args[k]] = 1;
    }
    kernel->statements.count = 0;
    for (int i = 0; i < count; i++) {
        if (!place[i]) continue;
        for (int k = 0; k < all[i].arg_count; k++) all[i].args[k] = place[all[i].args[k]];
        place[i] = kernel->statements.count++;
        all[place[i]] = all[i];
    }
}

static void pick_dims(rush_dims *dims, const int *order, int count) {
    rush_dims old = *dims;
    dims->rank = count;
    for (int d = 0; d < count; d++) dims->at[d] = old.at[order[d]];
}

static void pick_loops(rush_kernel *kernel, const int *order, int count) {
    uint32_t reduced = 0;
    for (int d = 0; d < count; d++) reduced |= (kernel->reduced >> order[d] & 1) << d;
    kernel->reduced = reduced;
    pick_dims(&kernel->extents, order, count);
    RUSH_EACH (statement, kernel->statements) {
        if (statement->offset) pick_dims(&statement->strides, order, count);
    }
}

/* Whether each of the few trips of `repeats` reduces the same large operand, whose rows `rows`
 * goes through. Inside that loop, they find each row in the cache of the thread that made it. */
static bool rereads_rows(const rush_kernel *kernel, int rows, int repeats) {
    if (rush_typical(kernel->extents.at[repeats]) > LONGEST_UNROLLED ||
        rush_typical(kernel->extents.at[rows]) < ENOUGH_ROWS || kernel->reduced >> rows & 1)
        return false;
    bool rereads = false;
    RUSH_EACH (load, kernel->statements) {
        if (load->op != RUSH_OP_LOAD || rush_is(load->strides.at[rows], 0)) continue;
        for (int d = 0; d < kernel->extents.rank; d++) {
            if (!(kernel->reduced >> d & 1) || !rush_is(load->strides.at[d], 1) ||
                rush_typical(kernel->extents.at[d]) < LONG_COLUMN)
                continue;
            if (!rush_is(load->strides.at[repeats], 0)) return false; /* a larger operand */
            rereads = true;
        }
    }
    return rereads;
}

/* Whether loop `a` belongs outside loop `b`. Each access votes, and a write counts double. */
static bool goes_outside(const rush_kernel *kernel, int a, int b) {
    if ((kernel->reduced >> a & 1) != (kernel->reduced >> b & 1)) return kernel->reduced >> b & 1;
    if (rereads_rows(kernel, a, b)) return true;
    if (rereads_rows(kernel, b, a)) return false;
    int votes = 0;
    RUSH_EACH (statement, kernel->statements) {
        if (!statement->memory) continue;
        double first = fabs(rush_typical(statement->strides.at[a]));
        double second = fabs(rush_typical(statement->strides.at[b]));
        if (first != 0 && second != 0 && first != second)
            votes += (first > second ? 1 : -1) * (rush_statement_writes(statement) ? 2 : 1);
    }
    return votes > 0;
}

static void order_loops(rush_kernel *kernel) {
    int order[RUSH_MAX_RANK];
    for (int d = 0; d < kernel->extents.rank; d++) {
        int place = d;
        for (; place && goes_outside(kernel, d, order[place - 1]); place--)
            order[place] = order[place - 1];
        order[place] = d;
    }
    pick_loops(kernel, order, kernel->extents.rank);
}

static bool continues_into(rush_exprs *pool, const rush_kernel *kernel, int outer, int inner) {
    if ((kernel->reduced >> outer & 1) != (kernel->reduced >> inner & 1)) return false;
    RUSH_EACH (statement, kernel->statements) {
        if (statement->offset &&
            statement->strides.at[outer] !=
                rush_mul(pool, statement->strides.at[inner], kernel->extents.at[inner]))
            return false;
    }
    return true;
}

static void merge_loops(rush_exprs *pool, rush_kernel *kernel) {
    int kept[RUSH_MAX_RANK];
    int count = 0;
    for (int d = 0; d < kernel->extents.rank; d++) {
        if (count && continues_into(pool, kernel, kept[count - 1], d))
            kernel->extents.at[d] =
                rush_mul(pool, kernel->extents.at[d], kernel->extents.at[kept[--count]]);
        kept[count++] = d;
    }
    pick_loops(kernel, kept, count);
}

static void note_dependence(rush_kernel *kernel) {
    RUSH_EACH (statement, kernel->statements) {
        for (int k = 0; k < statement->arg_count; k++)
            statement->varies |= kernel->statements.items[statement->args[k]].varies;
        for (int d = 0; statement->offset && d < kernel->extents.rank; d++)
            if (!rush_is(statement->strides.at[d], 0) || rush_is(kernel->extents.at[d], 0))
                statement->varies |= 1U << d;
        kernel->wide |= rush_dtype_size(statement->dtype) == 8;
    }
}

static double statement_cost(const rush_kernel *kernel, const rush_statement *statement, int loop,
                             double lanes) {
    if (rush_op_is(statement->op, RUSH_REDUCES)) return 3 * CHEAP;
    if (!statement->memory) return rush_op_is(statement->op, RUSH_COSTLY) ? COSTLY : CHEAP;
    bool stores = statement->op == RUSH_OP_STORE;
    if (!stores && statement->arg_count &&
        kernel->statements.items[statement->args[0]].varies >> loop & 1)
        return 2 * lanes;
    const rush_expr *stride = statement->strides.at[loop];
    double length = fabs(rush_typical(stride));
    if (rush_is(stride, 0) || rush_is(stride, 1)) return 1;
    if (!rush_is_constant(stride) || length > LONGEST_PERMUTED_STRIDE) return 2 * lanes;
    if (stores && length <= LONGEST_UNROLLED) return 3;
    return (1 + length) * (stores ? 2 : 1);
}

/* The cycles that the whole kernel takes with `loop` in the vector lanes. */
static double cost_along(const rush_kernel *kernel, int loop, double lanes) {
    double trips[RUSH_MAX_RANK];
    double kept_trips = 1;
    for (int d = 0; d < kernel->extents.rank; d++) {
        double extent = fmax(rush_typical(kernel->extents.at[d]), 1);
        trips[d] = d == loop ? ceil(extent / lanes) : extent;
        if (!(kernel->reduced >> d & 1)) kept_trips *= trips[d];
    }
    double cost = 0;
    RUSH_EACH (statement, kernel->statements) {
        double times = 1;
        for (int d = 0; statement->varies >> d; d++) times *= trips[d];
        cost += times * statement_cost(kernel, statement, loop, lanes);
        if (statement->op == RUSH_OP_STORE && rush_typical(kernel->extents.at[loop]) < lanes)
            cost += times * PARTIAL_STORE;
        if (rush_op_is(statement->op, RUSH_REDUCES) && kernel->reduced >> loop & 1)
            cost += kept_trips * ACROSS_LANES;
    }
    return cost;
}

static void choose_vector_loop(rush_kernel *kernel, int vector_bytes) {
    double lanes = vector_bytes / (kernel->wide ? 8.0 : 4.0);
    double best = INFINITY;
    for (int d = kernel->extents.rank - 1; d >= 0; d--) {
        double cost = cost_along(kernel, d, lanes);
        if (cost >= best) continue;
        best = cost;
        kernel->vector_loop = d;
    }
    kernel->cost = best * NANOSECONDS_PER_CYCLE / fmax(rush_typical_count(&kernel->extents), 1);
}

static void choose_rows(rush_kernel *kernel) {
    double rows = rush_typical(kernel->extents.at[0]);
    int *count = &kernel->row_loops;
    for (*count = 1; *count < kernel->vector_loop && rows < ENOUGH_ROWS; ++*count) {
        if (kernel->reduced >> *count & 1) break;
        rows *= rush_typical(kernel->extents.at[*count]);
    }
}

bool rush_is_index(const rush_kernel *kernel, const rush_statement *statement) {
    if (rush_op_is(statement->op, RUSH_COMPARES))
        statement = &kernel->statements.items[statement->args[0]];
    return statement->dtype == RUSH_I64;
}

static bool has_scalar_form(rush_op op) {
    switch (op) {
    case RUSH_OP_LOAD:
    case RUSH_OP_FILL:
    case RUSH_OP_IOTA:
    case RUSH_OP_ADD:
    case RUSH_OP_SUB:
    case RUSH_OP_MUL:
    case RUSH_OP_MAX:
    case RUSH_OP_MIN:
    case RUSH_OP_LT:
    case RUSH_OP_SELECT: return true;
    default: return false;
    }
}

bool rush_widens_for_store(const rush_kernel *kernel, const rush_statement *cast) {
    const rush_statement *all = kernel->statements.items;
    if (cast->op != RUSH_OP_CAST || cast->dtype != RUSH_I64 || all[cast->args[0]].dtype != RUSH_I32)
        return false;
    RUSH_EACH (user, kernel->statements) {
        for (int k = 0; k < user->arg_count; k++)
            if (&all[user->args[k]] == cast &&
                (user->op != RUSH_OP_STORE || !rush_is(user->strides.at[kernel->vector_loop], 1)))
                return false;
    }
    return true;
}

/* Picking whole rows, as an embedding does, need not halve the lanes. */
static bool needs_wide_lanes(const rush_kernel *kernel) {
    RUSH_EACH (statement, kernel->statements) {
        const bool stores = statement->op == RUSH_OP_STORE;
        if (rush_widens_for_store(kernel, stores ? &kernel->statements.items[statement->args[0]]
                                                 : statement))
            continue;
        bool index = rush_is_index(kernel, statement);
        if (index ? !has_scalar_form(statement->op) || statement->varies >> kernel->vector_loop & 1
                  : rush_dtype_size(statement->dtype) == 8)
            return true;
        for (int k = 0; statement->op != RUSH_OP_LOAD && k < statement->arg_count; k++)
            if (rush_is_index(kernel, &kernel->statements.items[statement->args[k]]) != index)
                return true;
    }
    return false;
}

static bool goes_by_columns(const rush_kernel *kernel) {
    const int last = kernel->extents.rank - 1;
    return last > 0 && kernel->reduced == 1U << last && kernel->vector_loop == last - 1 &&
           rush_typical(kernel->extents.at[last]) >= LONG_COLUMN &&
           rush_typical(kernel->extents.at[last - 1]) > RUSH_MOST_LANES;
}

void rush_kernel_arrange(rush_exprs *pool, rush_kernel *kernel, int vector_bytes) {
    drop_unused(kernel);
    if (!kernel->extents.rank) {
        kernel->extents = (rush_dims){1, {rush_int(pool, 1)}};
        RUSH_EACH (statement, kernel->statements) {
            if (statement->offset) statement->strides = (rush_dims){1, {rush_int(pool, 0)}};
        }
    }
    order_loops(kernel);
    merge_loops(pool, kernel);
    note_dependence(kernel);
    choose_vector_loop(kernel, vector_bytes);
    choose_rows(kernel);
    kernel->wide = needs_wide_lanes(kernel);
    kernel->by_columns = goes_by_columns(kernel);
}

/* Whether the loop picks a column of the short rows that the lanes read, as a pixel shuffle's do.
 */
static bool picks_column(const rush_kernel *kernel, int loop) {
    if (loop < kernel->row_loops || kernel->vector_loop != kernel->extents.rank - 1) return false;
    RUSH_EACH (load, kernel->statements) {
        if (load->op != RUSH_OP_LOAD) continue;
        const rush_expr *row = load->strides.at[kernel->vector_loop],
                        *step = load->strides.at[loop];
        if (rush_is_constant(row) && rush_is_constant(step) && step->value.i > 0 &&
            step->value.i * kernel->extents.at[loop]->value.i <= row->value.i &&
            row->value.i <= LONGEST_UNROLLED)
            return true;
    }
    return false;
}

static void unroll_loop(rush_arena *arena, rush_exprs *pool, rush_kernel *kernel, int loop) {
    const int count = kernel->statements.count;
    const int64_t steps = kernel->extents.at[loop]->value.i;
    const rush_statement *body = kernel->statements.items;
    int place[count + 1], others[RUSH_MAX_RANK];
    for (int d = 0; d < RUSH_MAX_RANK; d++) others[d] = d + (d >= loop);
    kernel->statements.items = NULL;
    kernel->statements.count = kernel->statements.capacity = 0;
    pick_dims(&kernel->extents, others, kernel->extents.rank - 1);
    kernel->vector_loop -= loop < kernel->vector_loop;
    kernel->cost *= (double)steps;
    const uint32_t outer = (1U << loop) - 1;
    for (int step = 0; step < steps; step++) {
        for (int i = 0; i < count; i++) {
            rush_statement copy = body[i];
            for (int k = 0; k < copy.arg_count; k++) copy.args[k] = place[copy.args[k]];
            copy.varies = (copy.varies & outer) | (copy.varies >> 1 & ~outer);
            if (copy.offset) {
                copy.offset = rush_add(pool, copy.offset,
                                       rush_mul(pool, rush_int(pool, step), copy.strides.at[loop]));
                pick_dims(&copy.strides, others, kernel->extents.rank);
            }
            place[i] = rush_kernel_add(arena, kernel, &copy);
        }
    }
}

void rush_kernel_unroll(rush_arena *arena, rush_exprs *pool, rush_kernel *kernel) {
    if (kernel->reduced || kernel->vector_loop < kernel->extents.rank - 2 ||
        (rush_dims_constant(&kernel->extents) &&
         rush_typical_count(&kernel->extents) < WORTH_UNROLLING))
        return;
    for (int d = kernel->extents.rank - 1; d > 0; d--) {
        const rush_expr *extent = kernel->extents.at[d];
        if (!rush_is_constant(extent) || extent->value.i < 2 ||
            extent->value.i > LONGEST_UNROLLED ||
            extent->value.i * kernel->statements.count > MOST_UNROLLED_STATEMENTS)
            continue;
        const bool is_inside = d == kernel->vector_loop + 1 && d == kernel->extents.rank - 1;
        if (is_inside || (d < kernel->vector_loop && picks_column(kernel, d)))
            unroll_loop(arena, pool, kernel, d);
        if (is_inside) return;
    }
}

const rush_expr *rush_kernel_rows(rush_exprs *pool, const rush_kernel *kernel) {
    rush_dims rows = kernel->extents;
    rows.rank = kernel->row_loops;
    return rush_dims_product(pool, &rows);
}
