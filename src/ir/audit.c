#include "ir/audit.h"

#include "ir/forms.h"
#include "ir/host.h"
#include "ir/verify.h"

bool rush_insist(rush_audit *audit, bool holds, const char *fault) {
    if (!holds && !audit->fault) audit->fault = fault;
    return !audit->fault;
}

enum { LONGEST_FIXED = 1024 }; /* operations; a longer expression is left for a run to test */

/* An operation on constants stays unfolded only if it overflows or divides by zero. */
static bool lacks_variables(const rush_expr *expr, int *budget) {
    if (--*budget < 0 || !expr->operands[0]) return rush_is_constant(expr);
    for (int k = 0; k < 3 && expr->operands[k]; k++)
        if (!lacks_variables(expr->operands[k], budget)) return false;
    return true;
}

bool rush_assume(rush_audit *audit, const rush_expr *condition, const char *fault) {
    if (lacks_variables(condition, &(int){LONGEST_FIXED}))
        return rush_insist(audit, rush_is(condition, 1), fault);
    RUSH_PUSH(&audit->arena, audit->assumptions, (rush_assumption){condition, fault});
    return !audit->fault;
}

bool rush_assume_order(rush_audit *audit, const rush_expr *lesser, const rush_expr *greater,
                       const char *fault) {
    return rush_assume(audit, rush_expr2(&audit->graph->exprs, RUSH_EXPR_LE, lesser, greater),
                       fault);
}

bool rush_assume_equal(rush_audit *audit, const rush_expr *a, const rush_expr *b,
                       const char *fault) {
    return a == b ? !audit->fault
                  : rush_assume(audit, rush_expr2(&audit->graph->exprs, RUSH_EXPR_EQ, a, b), fault);
}

bool rush_assume_between(rush_audit *audit, int64_t least, const rush_expr *expr, int64_t most,
                         const char *fault) {
    rush_exprs *pool = &audit->graph->exprs;
    if (rush_is_constant(expr))
        return rush_insist(audit, least <= expr->value.i && expr->value.i <= most, fault);
    return rush_assume_order(audit, rush_int(pool, least), expr, fault) &&
           rush_assume_order(audit, expr, rush_int(pool, most), fault);
}

void rush_assume_unless(rush_audit *audit, const rush_expr *excuse, const rush_expr *condition,
                        const char *fault) {
    if (rush_is(excuse, 1)) return;
    rush_assume(audit,
                rush_is_constant(condition)
                    ? condition
                    : rush_expr2(&audit->graph->exprs, RUSH_EXPR_OR, excuse, condition),
                fault);
}

bool rush_assume_sizes(rush_audit *audit, const rush_dims *a, const rush_dims *b,
                       const char *fault) {
    bool alike = rush_insist(audit, a->rank == b->rank, fault);
    for (int d = 0; alike && d < a->rank; d++)
        alike = rush_assume_equal(audit, a->at[d], b->at[d], fault);
    return alike;
}

/* Inputs and their stores ---------------------------------------------------------------------- */

static uint64_t store_key(const rush_block *block, int64_t input) {
    return (uint64_t)block->id << 32 | (uint64_t)input;
}

const rush_node *rush_store_in(const rush_audit *audit, const rush_block *block, int64_t input) {
    return rush_table_find(&audit->stores, store_key(block, input), NULL, NULL);
}

static void audit_store(rush_audit *audit, const rush_node *node) {
    const rush_input *input = &audit->graph->inputs.items[node->attrs[0]];
    const rush_node *value = node->inputs[0];
    rush_insist(audit,
                value->dtype == input->dtype && rush_dims_equal(&value->sizes, &input->sizes),
                "the value does not have the input's dtype and sizes");
    rush_insist(audit, !rush_store_in(audit, node->block, node->attrs[0]),
                "this block has already stored that input");
    rush_table_add(&audit->arena, &audit->stores, store_key(node->block, node->attrs[0]), node);
    if (!rush_table_find(&audit->stored, (uint64_t)node->attrs[0], NULL, NULL))
        rush_table_add(&audit->arena, &audit->stored, (uint64_t)node->attrs[0], node);
}

/* A LOAD is the input's own memory, which changes as a block with a STORE ends. These rules leave
 * only the graphs in which that cannot be told from running the lines one by one. */
static void audit_reading(rush_audit *audit, const rush_block *reader, const rush_node *value,
                          bool computes) {
    while (value->op == RUSH_OP_VIEW || value->op == RUSH_OP_FLATTEN) value = value->inputs[0];
    if (value->op != RUSH_OP_LOAD ||
        !rush_table_find(&audit->stored, (uint64_t)value->attrs[0], NULL, NULL))
        return;
    const rush_node *store = rush_store_in(audit, reader, value->attrs[0]);
    rush_insist(audit, !computes || !store || value->block != reader || value->index < store->index,
                "it reads an input that this block has stored; use the stored value");
    for (const rush_block *block = reader; block != value->block && !audit->fault;) {
        uint64_t pair =
            (uint64_t)block->id << 42 | (uint64_t)value->block->id << 21 | (uint64_t)value->index;
        if (rush_table_find(&audit->fresh, pair, NULL, NULL)) break;
        if (block == reader) rush_table_add(&audit->arena, &audit->fresh, pair, value);
        block = block->parent;
        store = rush_store_in(audit, block, value->attrs[0]);
        rush_insist(
            audit, !store || (block == value->block && store->index < value->index),
            "it reads an input's old contents in a block after their store; copy them first");
    }
}

/* Nodes ---------------------------------------------------------------------------------------- */

static bool answers_call(const rush_node *node) {
    return node->op == RUSH_OP_RESULT || node->op == RUSH_OP_NUMBER || node->op == RUSH_OP_WRITTEN;
}

static void audit_answer(rush_audit *audit, const rush_node *node) {
    const rush_node *call = node->inputs[0];
    const rush_node *before = node->index ? node->block->nodes.items[node->index - 1] : NULL;
    if (!rush_insist(audit,
                     call->host && before &&
                         (answers_call(before) ? before->inputs[0] : before) == call,
                     "it must follow its host call, with only that call's other results between") ||
        node->op != RUSH_OP_WRITTEN)
        return;
    bool given = false;
    for (int k = 0; k < call->input_count; k++) given |= call->inputs[k] == node->inputs[1];
    rush_insist(audit, given && node->inputs[1]->op != RUSH_OP_LOAD,
                "the value must be an operand of the call, and no input");
}

/* The scheduler takes a size's word for it that it is not negative, and so does every rule here.
 * A real has no known range, which keeps this test from being folded away. */
static void audit_symbol(rush_audit *audit, const rush_node *node) {
    rush_exprs *pool = &audit->graph->exprs;
    if (node->op == RUSH_OP_ITEM && node->binds->kind == RUSH_INT && node->binds->low >= 0)
        rush_assume_order(audit, rush_real(pool, 0), node->binds, "a size is negative");
}

static void audit_type(rush_audit *audit, const rush_node *node) {
    rush_dims sizes;
    rush_insist(audit,
                node->op == RUSH_OP_FLATTEN || node->dtype == rush_usual_dtype(audit->graph, node),
                "its result has the wrong dtype");
    rush_usual_sizes(audit->graph, node, &sizes);
    if (node->op == RUSH_OP_LOAD || node->op == RUSH_OP_WRITTEN)
        rush_insist(audit, rush_dims_equal(&node->sizes, &sizes), "its result has the wrong sizes");
    rush_assume_sizes(audit, &node->sizes, &sizes, "its result has the wrong sizes");
}

static void audit_meaning(rush_audit *audit, const rush_node *node) {
    rush_exprs *pool = &audit->graph->exprs;
    switch (node->op) {
    case RUSH_OP_FLATTEN:
    case RUSH_OP_LOAD:
    case RUSH_OP_CONCAT:
    case RUSH_OP_WRITTEN: audit_type(audit, node); break;
    case RUSH_OP_IOTA:
        rush_insist(audit, node->dtype == RUSH_I64 && node->sizes.rank == 1,
                    "it gives i64 in one dimension");
        break;
    case RUSH_OP_BITCAST:
        rush_insist(audit,
                    node->dtype != RUSH_BOOL && rush_class_of(node->dtype) != RUSH_CLASS_OPAQUE,
                    "it cannot give that dtype");
        break;
    case RUSH_OP_ITEM:
        rush_assume_equal(audit, rush_dims_product(pool, &node->inputs[0]->sizes),
                          rush_int(pool, 1), "its operand does not have exactly one element");
        audit_symbol(audit, node);
        break;
    case RUSH_OP_STORE: audit_store(audit, node); break;
    case RUSH_OP_HOST:
        for (int k = 0; k < node->input_count; k++)
            rush_audit_window(audit, node->inputs[k], &node->host->windows[k]);
        break;
    default:
        if (rush_op_is(node->op, RUSH_ROUTINE | RUSH_DRAWS)) rush_audit_routine(audit, node);
    }
}

void rush_audit_node(rush_audit *audit, const rush_node *node, int first_symbol) {
    for (int k = answers_call(node); k < node->input_count; k++) {
        rush_insist(audit, !node->inputs[k]->host, "a host call is no tensor; take its `result`");
        audit_reading(audit, node->block, node->inputs[k], true);
    }
    if (answers_call(node)) audit_answer(audit, node);
    const char *fault = rush_node_fault(node);
    if (!rush_insist(audit, !fault, fault)) return;
    rush_audit_memory(audit, node, first_symbol);
    if (!audit->fault) audit_meaning(audit, node);
}

/* Endings -------------------------------------------------------------------------------------- */

/* `expr` of a join, with the numbers of a jump for its symbols. */
static const rush_expr *as_passed(rush_exprs *pool, const rush_expr *expr, const rush_block *from) {
    if (expr->newest_symbol < 0) return expr;
    if (expr->op == RUSH_EXPR_SYMBOL) return from->results.numbers.items[expr->value.i];
    const rush_expr *a = as_passed(pool, expr->operands[0], from);
    if (!expr->operands[1]) return rush_expr1(pool, expr->op, a);
    const rush_expr *b = as_passed(pool, expr->operands[1], from);
    if (!expr->operands[2]) return rush_expr2(pool, expr->op, a, b);
    return rush_expr_if(pool, a, b, as_passed(pool, expr->operands[2], from));
}

static void audit_passed_tensor(rush_audit *audit, const rush_block *block,
                                const rush_node *parameter) {
    static const char UNLIKE[] = "a tensor does not have its parameter's dtype, sizes and strides";
    rush_exprs *pool = &audit->graph->exprs;
    const rush_window *window = block->results.tensors.items[parameter->attrs[0]].window;
    rush_insist(audit, window->whole, "it passes whole tensors, without `as`");
    if (!rush_insist(
            audit, window->dtype == parameter->dtype && window->sizes.rank == parameter->sizes.rank,
            UNLIKE))
        return;
    for (int d = 0; d < window->sizes.rank; d++) {
        const rush_expr *size = window->sizes.at[d];
        rush_assume_equal(audit, size, as_passed(pool, parameter->sizes.at[d], block), UNLIKE);
        rush_assume_unless(audit, rush_expr2(pool, RUSH_EXPR_LE, size, rush_int(pool, 1)),
                           rush_expr2(pool, RUSH_EXPR_EQ, window->strides.at[d],
                                      as_passed(pool, parameter->strides.at[d], block)),
                           UNLIKE);
    }
}

static void audit_jump(rush_audit *audit, const rush_block *block) {
    const rush_results *passed = &block->results;
    int numbers = 0;
    RUSH_EACH (parameter, block->jump->nodes) numbers += (*parameter)->binds != NULL;
    if (!rush_insist(audit,
                     passed->numbers.count == numbers &&
                         passed->tensors.count == block->jump->nodes.count - numbers,
                     "it does not pass as many numbers and tensors as the join takes"))
        return;
    for (int k = 0; !audit->fault && k < block->jump->nodes.count; k++) {
        const rush_node *parameter = block->jump->nodes.items[k];
        if (!parameter->binds)
            audit_passed_tensor(audit, block, parameter);
        else if (rush_insist(audit, passed->numbers.items[k]->kind == parameter->binds->kind,
                             "a number is not of its parameter's kind") &&
                 parameter->binds->low >= 0)
            rush_assume_order(audit, rush_int(&audit->graph->exprs, 0), passed->numbers.items[k],
                              "a size is negative");
    }
}

void rush_audit_ending(rush_audit *audit, const rush_block *block) {
    RUSH_EACH (result, block->results.tensors) {
        rush_insist(audit, !result->value->host, "a host call is no tensor; take its `result`");
        audit_reading(audit, block, result->value, false);
        rush_audit_window(audit, result->value, result->window);
    }
    if (block->jump) audit_jump(audit, block);
}
