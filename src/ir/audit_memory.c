/* That every layout is sound, and that every map and window stays inside its memory. */
#include "ir/audit.h"
#include "ir/forms.h"

/* Planning and printing walk some expressions as trees, in which shared operands count again. */
enum { LONGEST_SIZE = 1024, LONGEST_PLAIN_SIZE = 128 };

static const int64_t FURTHEST = (int64_t)1 << 56; /* in elements, for places that are never read */

static const char TOO_LARGE[] = "it has more elements than the limit, which is 2^48 unless lowered";

/* Layouts -------------------------------------------------------------------------------------- */

/* Walks sums and products, and whatever holds symbol `first` or a later one. */
static bool fits_budget(const rush_expr *expr, int first, int *budget) {
    bool walks =
        expr->newest_symbol >= first || expr->op == RUSH_EXPR_ADD || expr->op == RUSH_EXPR_MUL;
    if (--*budget < 0) return false;
    for (int k = 0; walks && k < 3 && expr->operands[k]; k++)
        if (!fits_budget(expr->operands[k], first, budget)) return false;
    return true;
}

static void insist_on_short(void *audit, const rush_expr *expr) {
    rush_insist(audit, expr->kind != RUSH_INT || fits_budget(expr, INT32_MAX, &(int){LONGEST_SIZE}),
                "a size has more than 1024 terms and factors");
}

/* For a value that comes from outside its block, whose layout is evaluated or written in one piece.
 */
static void insist_on_plain(rush_audit *audit, const rush_expr *size, const rush_expr *stride,
                            int first) {
    rush_insist(audit,
                fits_budget(size, first, &(int){LONGEST_PLAIN_SIZE}) &&
                    fits_budget(stride, first, &(int){LONGEST_PLAIN_SIZE}),
                "a size or stride has more than 128 operations");
}

bool rush_audit_sizes(rush_audit *audit, const rush_dims *sizes) {
    rush_exprs *pool = &audit->graph->exprs;
    const rush_expr *one = rush_int(pool, 1), *count = one;
    for (int d = 0; d < sizes->rank; d++) {
        rush_assume_order(audit, rush_int(pool, 0), sizes->at[d], "a size is negative");
        count = rush_mul(pool, count, rush_expr2(pool, RUSH_EXPR_MAX, sizes->at[d], one));
    }
    return rush_assume_order(audit, count, rush_int(pool, audit->most_elements), TOO_LARGE);
}

static bool audit_strides(rush_audit *audit, const rush_dims *sizes, const rush_dims *strides) {
    rush_exprs *pool = &audit->graph->exprs;
    for (int d = 0; d < sizes->rank; d++)
        rush_assume_between(audit, 0, strides->at[d], FURTHEST, "a stride is negative or huge");
    return rush_assume_order(audit, rush_span(pool, sizes, strides),
                             rush_int(pool, audit->most_elements), TOO_LARGE);
}

void rush_audit_input(rush_audit *audit, const rush_input *input) {
    for (int d = 0; d < input->sizes.rank; d++) {
        insist_on_plain(audit, input->sizes.at[d], input->strides.at[d], -1);
        rush_insist(
            audit, input->sizes.at[d]->newest_symbol < 0 && input->strides.at[d]->newest_symbol < 0,
            "its layout depends on a number that a run has yet to compute");
    }
    if (rush_audit_sizes(audit, &input->sizes))
        audit_strides(audit, &input->sizes, &input->strides);
}

static bool is_known_on_entry(const rush_dims *dims, int first_symbol) {
    for (int d = 0; d < dims->rank; d++)
        if (dims->at[d]->newest_symbol >= first_symbol) return false;
    return true;
}

static void audit_layout(rush_audit *audit, const rush_node *node, int first_symbol) {
    static const char TOO_EARLY[] = "a block's memory is planned as it is entered, so a size that "
                                    "the block computes can be used only in a block after it";
    bool received = node->op == RUSH_OP_RESULT || node->op == RUSH_OP_ARGUMENT;
    for (int k = 0; k < node->input_count; k++)
        rush_insist(audit, is_known_on_entry(&node->inputs[k]->sizes, first_symbol), TOO_EARLY);
    rush_insist(audit, received || is_known_on_entry(&node->sizes, first_symbol), TOO_EARLY);
    for (int d = 0; received && d < node->sizes.rank; d++)
        insist_on_plain(audit, node->sizes.at[d], node->strides.at[d], first_symbol);
    if (!rush_op_is(node->op, RUSH_POINTWISE) && !rush_audit_sizes(audit, &node->sizes)) return;
    rush_dims usual = rush_usual_strides(audit->graph, node);
    if (rush_dims_equal(&node->strides, &usual)) return;
    rush_insist(audit,
                node->op != RUSH_OP_VIEW && node->op != RUSH_OP_LOAD && node->op != RUSH_OP_WRITTEN,
                "its strides follow from the memory that it lies in");
    rush_insist(audit, received || is_known_on_entry(&node->strides, first_symbol), TOO_EARLY);
    rush_insist(audit,
                received || rush_is_gapless(&audit->graph->exprs, &node->sizes, &node->strides),
                "its strides leave gaps or repeat an element");
    audit_strides(audit, &node->sizes, &node->strides);
}

/* Maps and windows ----------------------------------------------------------------------------- */

static const rush_expr *is_zero(rush_exprs *pool, const rush_expr *expr) {
    return rush_expr2(pool, RUSH_EXPR_EQ, expr, rush_int(pool, 0));
}

typedef struct {
    const rush_expr *least, *greatest;
    const rush_expr *unread; /* whether no element is read at all */
} reach;

/* A kernel may read an element outside the loops that do not move it, even if one of them is
 * empty. So only the dimensions that walk along the axis can make it unread. */
static reach reach_along(rush_exprs *pool, const rush_map *map, int axis) {
    const rush_expr *zero = rush_int(pool, 0);
    reach found = {map->start.at[axis], map->start.at[axis], rush_truth(pool, false)};
    for (int d = 0; d < map->sizes.rank; d++) {
        const rush_expr *size = map->sizes.at[d], *step = map->step[d];
        if (rush_is(size, 0)) found.unread = rush_truth(pool, true);
        if (map->axis[d] != axis || rush_is(step, 0)) continue;
        const rush_expr *move = rush_mul(pool, rush_sub(pool, size, rush_int(pool, 1)), step);
        found.unread = rush_expr2(pool, RUSH_EXPR_OR, found.unread, is_zero(pool, size));
        if (step->low < 0)
            found.least =
                rush_add(pool, found.least,
                         step->high <= 0 ? move : rush_expr2(pool, RUSH_EXPR_MIN, move, zero));
        if (step->high > 0)
            found.greatest =
                rush_add(pool, found.greatest,
                         step->low >= 0 ? move : rush_expr2(pool, RUSH_EXPR_MAX, move, zero));
    }
    return found;
}

static void audit_axis(rush_audit *audit, const rush_node *node, int axis, bool indexed) {
    static const char OUTSIDE[] = "a coordinate lies outside its base";
    rush_exprs *pool = &audit->graph->exprs;
    const rush_expr *zero = rush_int(pool, 0), *size = node->inputs[0]->sizes.at[axis];
    reach found = reach_along(pool, node->map, axis);
    if (!indexed) {
        rush_assume_unless(audit, found.unread, rush_expr2(pool, RUSH_EXPR_LE, zero, found.least),
                           OUTSIDE);
        rush_assume_unless(audit, found.unread,
                           rush_expr2(pool, RUSH_EXPR_LT, found.greatest, size), OUTSIDE);
    } else if (node->op == RUSH_OP_SCATTER) {
        rush_insist(audit, found.least == zero && found.greatest == zero,
                    "an index must be the whole of its coordinate");
    } else {
        rush_assume_between(audit, -FURTHEST, found.least, FURTHEST, OUTSIDE);
        rush_assume_between(audit, -FURTHEST, found.greatest, FURTHEST, OUTSIDE);
        rush_assume(audit,
                    rush_expr2(pool, RUSH_EXPR_OR, rush_expr2(pool, RUSH_EXPR_LT, zero, size),
                               is_zero(pool, rush_dims_product(pool, &node->sizes))),
                    "it picks from an empty dimension");
    }
}

static void audit_map(rush_audit *audit, const rush_node *node) {
    static const char HUGE[] = "a coordinate is far outside its base";
    const rush_node *base = node->inputs[0];
    uint32_t indexed = 0;
    for (int k = 0; k < node->input_count - rush_first_index(node); k++)
        indexed |= 1U << node->attrs[k];
    for (int axis = 0; axis < base->sizes.rank; axis++)
        audit_axis(audit, node, axis, indexed >> axis & 1);
    rush_dims strides;
    const rush_expr *offset =
        rush_map_address(&audit->graph->exprs, node->map, &base->strides, &strides);
    rush_assume_between(audit, -FURTHEST, offset, FURTHEST, HUGE);
    for (int d = 0; d < strides.rank; d++)
        rush_assume_between(audit, -FURTHEST, strides.at[d], FURTHEST, HUGE);
}

static const rush_expr *bytes_of(rush_exprs *pool, const rush_expr *count, rush_dtype dtype) {
    return rush_mul(pool, count, rush_int(pool, rush_dtype_size(dtype)));
}

void rush_audit_window(rush_audit *audit, const rush_node *value, const rush_window *window) {
    static const char OUTSIDE[] = "what follows `as` does not lie inside its value";
    rush_exprs *pool = &audit->graph->exprs;
    if (window->whole || !rush_audit_sizes(audit, &window->sizes) ||
        !audit_strides(audit, &window->sizes, &window->strides))
        return;
    rush_assume_between(audit, 0, window->offset, FURTHEST, OUTSIDE);
    const rush_expr *end =
        rush_add(pool, window->offset, rush_span(pool, &window->sizes, &window->strides));
    rush_assume_unless(
        audit, is_zero(pool, rush_dims_product(pool, &window->sizes)),
        rush_expr2(pool, RUSH_EXPR_LE, bytes_of(pool, end, window->dtype),
                   bytes_of(pool, rush_span(pool, &value->sizes, &value->strides), value->dtype)),
        OUTSIDE);
}

void rush_audit_memory(rush_audit *audit, const rush_node *node, int first_symbol) {
    rush_node shape = *node;
    shape.expr_count = 0;
    rush_node_each_expr(&shape, insist_on_short, audit);
    if (!audit->fault) audit_layout(audit, node, first_symbol);
    if (!audit->fault && node->map) audit_map(audit, node);
}
