/* Examples, decisions and the cutting of a trace into blocks. */
#include <limits.h>
#include <stdlib.h>

#include "trace/state.h"

static void begin_block(rush_trace *trace, rush_block *parent) {
    rush_block *block = rush_block_new(parent);
    block->origin = trace->origin;
    RUSH_PUSH(&trace->arena, trace->state->path, block);
    trace->state->first_bound_here = INT_MAX;
    trace->state->leg.length++;
    trace->state->views_and_fills = (rush_table){0};
    rush_arena_free(&trace->state->block_arena);
}

rush_trace *rush_trace_new(rush_graph *graph) {
    rush_trace *trace = rush_allocate(sizeof *trace);
    trace->graph = graph;
    trace->pool = &graph->exprs;
    trace->state = RUSH_NEW(&trace->arena, struct rush_trace_state, 1);
    rush_begin_leg(trace, &graph->root, 0);
    return trace;
}

void rush_trace_free(rush_trace *trace) {
    RUSH_EACH (block, trace->state->path) {
        if (!(*block)->id) rush_block_free(*block);
    }
    RUSH_EACH (join, trace->state->joins) {
        if (!(*join)->id) rush_block_free(*join);
    }
    rush_arena_free(&trace->state->block_arena);
    rush_arena_free(&trace->arena);
    free(trace);
}

static rush_fact *fact_about(rush_trace *trace, const rush_expr *expr) {
    while (trace->state->facts.count <= expr->id)
        RUSH_PUSH(&trace->arena, trace->state->facts, (rush_fact){.decided = false});
    return &trace->state->facts.items[expr->id];
}

void rush_set_example(rush_trace *trace, const rush_expr *variable, rush_number value) {
    *fact_about(trace, variable) = (rush_fact){value, RUSH_EXAMPLE_KNOWN, false};
    if (variable->op == RUSH_EXPR_SYMBOL)
        RUSH_PUSH(&trace->arena, trace->state->leg.examples, (rush_binding){variable, value});
}

/* What one way into a join has decided does not hold for the others. */
static void forget_facts(rush_trace *trace) {
    for (int id = 0; id < trace->state->facts.count; id++) {
        rush_fact *fact = &trace->state->facts.items[id];
        fact->decided = false;
        if (trace->pool->all.items[id]->newest_symbol >= 0) fact->state = RUSH_EXAMPLE_UNKNOWN;
    }
}

void rush_restore_examples(rush_trace *trace, const rush_leg *leg) {
    forget_facts(trace);
    RUSH_EACH (example, leg->examples)
        *fact_about(trace, example->symbol) =
            (rush_fact){example->value, RUSH_EXAMPLE_KNOWN, false};
}

void rush_begin_leg(rush_trace *trace, rush_block *start, int parameters) {
    forget_facts(trace);
    trace->compactions = (rush_table){0};
    trace->state->leg = (rush_leg){.start = start};
    trace->state->symbol_count = parameters;
    /* The count goes back to what it was when the path last came by here. */
    int *count = rush_table_find(&trace->state->counts, (uintptr_t)start, NULL, NULL);
    if (count)
        trace->state->node_count = *count;
    else
        rush_table_add(&trace->arena, &trace->state->counts, (uintptr_t)start,
                       rush_arena_copy(&trace->arena, &trace->state->node_count, sizeof *count));
    begin_block(trace, start);
}

void rush_begin_dropped_leg(rush_trace *trace, rush_block *last) {
    trace->state->leg = (rush_leg){.start = last};
    begin_block(trace, last);
}

rush_block *rush_end_leg(rush_trace *trace, const rush_handover *results, void *host_data) {
    rush_store_inputs(trace);
    rush_block *last = rush_current_block(trace);
    RUSH_RESERVE(&last->arena, last->results.tensors, results->tensors.count);
    RUSH_EACH (window, results->tensors) rush_block_add_result(last, window);
    RUSH_EACH (number, results->numbers) RUSH_PUSH(&last->arena, last->results.numbers, *number);
    last->host_data = host_data;
    RUSH_PUSH(&trace->arena, trace->state->legs, trace->state->leg);
    return last;
}

bool rush_try_example(rush_trace *trace, const rush_expr *expr, rush_number *out) {
    if (rush_is_constant(expr)) {
        *out = expr->value;
        return true;
    }
    rush_fact *fact = fact_about(trace, expr); /* operands have lower ids, so it does not move */
    if (fact->state == RUSH_EXAMPLE_UNKNOWN) {
        rush_number operands[3] = {{0}};
        bool known = true;
        for (int k = 0; known && k < 3 && expr->operands[k]; k++)
            known = rush_try_example(trace, expr->operands[k], &operands[k]);
        known = known && rush_expr_apply(expr, operands, &fact->value);
        fact->state = known ? RUSH_EXAMPLE_KNOWN : RUSH_EXAMPLE_FAILS;
    }
    *out = fact->value;
    return fact->state == RUSH_EXAMPLE_KNOWN;
}

rush_number rush_example(rush_trace *trace, const rush_expr *expr) {
    rush_number value;
    return rush_try_example(trace, expr, &value) ? value : (rush_number){0};
}

static bool is_bound_here(const rush_trace *trace, const rush_expr *expr) {
    return expr->newest_symbol >= trace->state->first_bound_here;
}

/* Whether the path has not been told before that `condition` is true. */
static bool is_news(rush_trace *trace, const rush_expr *condition) {
    if (rush_is(condition, 1) || fact_about(trace, condition)->decided) return false;
    fact_about(trace, condition)->decided = true;
    return true;
}

bool rush_decide(rush_trace *trace, const rush_expr *condition) {
    if (condition->kind != RUSH_TRUTH)
        condition = rush_expr1(trace->pool, RUSH_EXPR_NOT,
                               rush_expr1(trace->pool, RUSH_EXPR_NOT, condition));
    bool holds = rush_example(trace, condition).i;
    if (!holds) condition = rush_expr1(trace->pool, RUSH_EXPR_NOT, condition);
    if (!is_news(trace, condition)) return holds;
    if (is_bound_here(trace, condition)) rush_fence(trace);
    rush_block *block = rush_current_block(trace);
    if (!block->conditions.count) block->origin = trace->origin;
    RUSH_PUSH(&block->arena, block->conditions, condition);
    RUSH_PUSH(&block->arena, block->condition_origins, trace->origin);
    return holds;
}

bool rush_decide_equal(rush_trace *trace, const rush_expr *a, const rush_expr *b) {
    return (a == b && a->kind != RUSH_REAL) ||
           rush_decide(trace, rush_expr2(trace->pool, RUSH_EXPR_EQ, a, b));
}

rush_number rush_pin(rush_trace *trace, const rush_expr *expr) {
    rush_number value = rush_example(trace, expr);
    if (!rush_is_constant(expr))
        rush_decide(trace, rush_expr2(trace->pool, RUSH_EXPR_SAME, expr,
                                      rush_constant(trace->pool, expr->kind, value)));
    return value;
}

void rush_require(rush_trace *trace, const rush_expr *condition) {
    bool truth = condition->kind == RUSH_TRUTH;
    if (truth ? rush_is(condition, 1) || fact_about(trace, condition)->decided
              : rush_is_constant(condition))
        return;
    rush_emit(trace, &(rush_node){.op = RUSH_OP_REQUIRE, .exprs = &condition, .expr_count = 1});
}

const rush_expr *rush_new_symbol(rush_trace *trace, rush_kind kind, bool is_size,
                                 rush_number example) {
    const rush_expr *symbol =
        rush_variable(trace->pool, RUSH_EXPR_SYMBOL, trace->state->symbol_count++, kind, is_size);
    rush_set_example(trace, symbol, example);
    return symbol;
}

static void note_binding(rush_trace *trace, const rush_expr *symbol) {
    int *first = &trace->state->first_bound_here;
    *first = RUSH_MIN(*first, symbol->newest_symbol);
}

static bool shape_is_bound_here(const rush_trace *trace, const rush_node *node) {
    for (int d = 0; d < node->sizes.rank; d++)
        if (is_bound_here(trace, node->sizes.at[d])) return true;
    for (int k = 0; k < node->input_count; k++)
        for (int d = 0; d < node->inputs[k]->sizes.rank; d++)
            if (is_bound_here(trace, node->inputs[k]->sizes.at[d])) return true;
    return false;
}

static rush_node *append(rush_trace *trace, const rush_node *node) {
    rush_node *copy = rush_block_append(rush_current_block(trace), node);
    copy->origin = trace->origin;
    if (copy->strides.rank != copy->sizes.rank)
        copy->strides = rush_dense_strides(trace->pool, &copy->sizes, NULL);
    if (copy->binds) note_binding(trace, copy->binds);
    for (int d = 0; copy->op == RUSH_OP_RESULT && d < copy->sizes.rank; d++)
        if (copy->attrs[1] >> d & 1) note_binding(trace, copy->sizes.at[d]);
    trace->state->effect_count += rush_op_is(copy->op, RUSH_EFFECT) && copy->op != RUSH_OP_STORE;
    trace->state->node_count++;
    trace->emitted++;
    return copy;
}

static bool same_view_or_fill(const void *item, const void *wanted) {
    const rush_node *a = item, *b = wanted;
    return rush_nodes_alike(a, b) && (!a->input_count || a->inputs[0] == b->inputs[0]);
}

rush_node *rush_emit(rush_trace *trace, const rush_node *node) {
    /* A block's memory is planned as it is entered, so its sizes must be known by then. */
    if (node->op != RUSH_OP_RESULT && shape_is_bound_here(trace, node)) rush_fence(trace);
    if (node->op != RUSH_OP_VIEW && node->op != RUSH_OP_FILL) return append(trace, node);
    /* Each read of a tensor makes its view again, and each number its fill. */
    rush_table *known = &trace->state->views_and_fills;
    const uint64_t hash = rush_node_hash(node);
    rush_node *made = rush_table_find(known, hash, same_view_or_fill, node);
    if (!made) rush_table_add(&trace->state->block_arena, known, hash, made = append(trace, node));
    return made;
}

const rush_block *rush_trace_block(const rush_trace *trace) { return rush_current_block(trace); }

void rush_fence(rush_trace *trace) {
    rush_store_inputs(trace);
    rush_block *block = rush_current_block(trace);
    if (block->nodes.count) begin_block(trace, block);
}

int rush_effect_count(const rush_trace *trace) { return trace->state->effect_count; }

int rush_trace_node_count(const rush_trace *trace) { return trace->state->node_count; }

int rush_trace_symbol_count(const rush_trace *trace) { return trace->state->symbol_count; }
