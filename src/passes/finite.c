/* NumPy warns of overflow, so each of its results is checked to be finite. But `a * b + c` is
 * finite only if `a * b` is, and so one check serves for most of a formula. */
#include <math.h>

#include "passes/passes.h"

static bool is_infinity(const rush_expr *number) {
    return rush_is_constant(number) && number->kind == RUSH_REAL && number->value.f == INFINITY;
}

/* The x of `require(abs(x) < inf)`, or NULL. */
static const rush_expr *number_checked_by(const rush_node *node) {
    const rush_expr *test = node->op == RUSH_OP_REQUIRE ? node->exprs[0] : NULL;
    return test && test->op == RUSH_EXPR_LT && test->operands[0]->op == RUSH_EXPR_ABS &&
                   is_infinity(test->operands[1])
               ? test->operands[0]->operands[0]
               : NULL;
}

/* Likewise for `check(abs(x) < inf)`. */
static rush_node *value_checked_by(const rush_node *node) {
    const rush_node *test = node->op == RUSH_OP_CHECK ? node->inputs[0] : NULL;
    if (!test || test->op != RUSH_OP_LT || test->inputs[0]->op != RUSH_OP_ABS) return NULL;
    const rush_node *limit = rush_memory_of(test->inputs[1]);
    return limit->op == RUSH_OP_FILL && is_infinity(limit->exprs[0]) ? test->inputs[0]->inputs[0]
                                                                     : NULL;
}

typedef struct {
    rush_arena *arena;
    rush_table finite; /* the expressions and nodes that later checks vouch for */
} knowledge;

/* Whether that is news. */
static bool note_finite(knowledge *known, const void *item) {
    if (rush_table_find(&known->finite, (uintptr_t)item, NULL, NULL)) return false;
    rush_table_add(known->arena, &known->finite, (uintptr_t)item, known);
    return true;
}

static bool note_number(knowledge *known, const rush_expr *number) {
    if (number->kind != RUSH_REAL || !note_finite(known, number)) return false;
    switch (number->op) {
    case RUSH_EXPR_ADD:
    case RUSH_EXPR_SUB:
    case RUSH_EXPR_MUL: note_number(known, number->operands[1]); /* fallthrough */
    case RUSH_EXPR_TRUEDIV:
    case RUSH_EXPR_MOD:
    case RUSH_EXPR_NEG:
    case RUSH_EXPR_ABS:
    case RUSH_EXPR_TO_F32:
    case RUSH_EXPR_SIN:
    case RUSH_EXPR_COS:
    case RUSH_EXPR_SQRT: note_number(known, number->operands[0]); /* fallthrough */
    default: return true;
    }
}

static bool has_elements(const rush_node *node) {
    return rush_dims_constant(&node->sizes) && rush_typical_count(&node->sizes) > 0;
}

/* Whether it shows each element of its base, as a transpose or a broadcast does. */
static bool shows_all(const rush_node *view) {
    const rush_dims *sizes = &view->inputs[0]->sizes;
    for (int axis = 0; axis < sizes->rank; axis++) {
        bool walks = rush_is(sizes->at[axis], 1);
        for (int d = 0; d < view->sizes.rank; d++)
            walks |= view->map->axis[d] == axis && rush_is(view->map->step[d], 1) &&
                     view->sizes.at[d] == sizes->at[axis];
        if (!walks) return false;
    }
    return true;
}

/* How many of its first inputs are finite if it is. */
static int passes_on(const rush_node *node) {
    switch (node->op) {
    case RUSH_OP_ADD:
    case RUSH_OP_SUB:
    case RUSH_OP_MUL:
    case RUSH_OP_CONCAT: return node->input_count;
    case RUSH_OP_MATMUL: return has_elements(node) ? 2 : 0;
    case RUSH_OP_VIEW: return has_elements(node) && shows_all(node);
    case RUSH_OP_CAST: return rush_is_floating(node->dtype);
    case RUSH_OP_DIV:
    case RUSH_OP_NEG:
    case RUSH_OP_ABS:
    case RUSH_OP_COPY:
    case RUSH_OP_SIN:
    case RUSH_OP_COS:
    case RUSH_OP_SQRT:
    case RUSH_OP_SUM:
    case RUSH_OP_ORDERED_SUM: return 1;
    default: return 0;
    }
}

bool *rush_find_implied_checks(rush_arena *arena, const rush_block *block) {
    bool *implied = RUSH_NEW(arena, bool, block->nodes.count);
    knowledge known = {arena, {0}};
    for (int i = block->nodes.count - 1; i >= 0; i--) {
        const rush_node *node = block->nodes.items[i];
        const rush_expr *number = number_checked_by(node);
        const rush_node *value = value_checked_by(node);
        implied[i] = number ? number->kind == RUSH_REAL && !note_number(&known, number)
                            : value && !note_finite(&known, value);
        if (!rush_table_find(&known.finite, (uintptr_t)node, NULL, NULL)) continue;
        if (node->op == RUSH_OP_FILL && rush_is_floating(node->dtype))
            note_number(&known, node->exprs[0]);
        for (int k = 0; k < passes_on(node); k++) note_finite(&known, node->inputs[k]);
    }
    return implied;
}
