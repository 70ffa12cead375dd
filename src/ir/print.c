#include "ir/print.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ir/host.h"

/* Expressions share operands, so spelling a deep one out could take exponential space. */
enum { DEEPEST_EXPR = 10 };

static void print_real(rush_writer *out, double value) {
    char text[32];
    for (int digits = 15; digits <= 17; digits++) {
        (void)snprintf(text, sizeof text, "%.*g", digits, value);
        if (strtod(text, NULL) == value) break;
    }
    rush_put(out, "%s%s", text, strpbrk(text, ".ein") ? "" : ".0");
}

static void print_expr(rush_writer *out, const rush_expr *expr, int depth) {
    if (expr->op == RUSH_EXPR_INPUT || expr->op == RUSH_EXPR_SYMBOL) {
        rush_put(out, "%c%" PRId64, expr->op == RUSH_EXPR_INPUT ? 'n' : 's', expr->value.i);
    } else if (!rush_is_constant(expr)) {
        rush_put(out, "%s(", rush_expr_ops[expr->op].name);
        for (int k = 0; k < 3 && expr->operands[k]; k++) {
            rush_put(out, "%s%s", k ? ", " : "", depth == DEEPEST_EXPR ? "..." : "");
            if (depth < DEEPEST_EXPR) print_expr(out, expr->operands[k], depth + 1);
        }
        rush_put(out, ")");
    } else if (expr->kind == RUSH_REAL) {
        print_real(out, expr->value.f);
    } else if (expr->kind == RUSH_TRUTH) {
        rush_put(out, "%s", expr->value.i ? "true" : "false");
    } else {
        rush_put(out, "%" PRId64, expr->value.i);
    }
}

void rush_print_expr(rush_writer *out, const rush_expr *expr) { print_expr(out, expr, 0); }

static void print_exprs(rush_writer *out, const char *before, const rush_expr *const *exprs,
                        int count) {
    rush_put(out, "%s[", before);
    for (int k = 0; k < count; k++) {
        if (k) rush_put(out, ", ");
        rush_print_expr(out, exprs[k]);
    }
    rush_put(out, "]");
}

void rush_print_type(rush_writer *out, rush_dtype dtype, const rush_dims *sizes) {
    print_exprs(out, rush_dtype_name(dtype), sizes->at, sizes->rank);
}

void rush_print_name(rush_writer *out, const rush_node *node) {
    rush_put(out, "%%%d.%d", node->block->id, node->index);
}

/* One coordinate of the base after another, in terms of the view's i0, i1 and so on. */
static void print_map(rush_writer *out, const rush_map *map) {
    rush_put(out, " at [");
    for (int axis = 0; axis < map->start.rank; axis++) {
        const char *separator = "";
        if (axis) rush_put(out, ", ");
        for (int d = 0; d < map->sizes.rank; d++) {
            if (map->axis[d] != axis) continue;
            rush_put(out, "%si%d", separator, d);
            separator = " + ";
            if (rush_is(map->step[d], 1)) continue;
            rush_put(out, " * ");
            rush_print_expr(out, map->step[d]);
        }
        if (*separator && rush_is(map->start.at[axis], 0)) continue;
        rush_put(out, "%s", separator);
        rush_print_expr(out, map->start.at[axis]);
    }
    rush_put(out, "]");
}

void rush_print_details(rush_writer *out, const rush_node *node) {
    if (node->expr_count) print_exprs(out, " with ", node->exprs, node->expr_count);
    for (int k = 0; k < node->attr_count; k++)
        rush_put(out, "%s%" PRId64 "%s", k ? ", " : " {", node->attrs[k],
                 k + 1 == node->attr_count ? "}" : "");
    if (node->map) print_map(out, node->map);
}

static void print_origin(rush_writer *out, rush_origin origin) {
    if (origin.file) {
        rush_put(out, "  # ");
        rush_put_harmless(out, origin.file);
        rush_put(out, ":%d", origin.line);
    }
    rush_put(out, "\n");
}

static void print_node(rush_writer *out, const rush_node *node) {
    if (node->binds)
        rush_print_expr(out, node->binds);
    else
        rush_print_name(out, node);
    if (!rush_op_is(node->op, RUSH_NO_TENSOR)) {
        rush_put(out, ": ");
        rush_print_type(out, node->dtype, &node->sizes);
    }
    rush_put(out, " = %s", rush_ops[node->op].name);
    if (node->host) {
        rush_put(out, " \"");
        rush_put_harmless(out, node->host->name);
        rush_put(out, "\"");
    }
    for (int k = 0; k < node->input_count; k++) {
        rush_put(out, "%s", k ? ", " : " ");
        rush_print_name(out, node->inputs[k]);
    }
    rush_print_details(out, node);
    print_origin(out, node->origin);
}

static void print_ending(rush_writer *out, const rush_block *block) {
    rush_put(out, "%s", block->returns ? "return" : "branch");
    RUSH_EACH (successor, block->successors) rush_put(out, " b%d,", (*successor)->id);
    RUSH_EACH (window, block->results.tensors) {
        rush_put(out, "%s", window == block->results.tensors.items ? " " : ", ");
        rush_print_name(out, window->value);
        if (window->whole) continue;
        rush_put(out, " as ");
        rush_print_type(out, window->dtype, &window->sizes);
        print_exprs(out, " strides ", window->strides.at, window->strides.rank);
        print_exprs(out, " offset ", &window->offset, 1);
    }
    if (block->results.numbers.count)
        print_exprs(out, " with ", block->results.numbers.items, block->results.numbers.count);
    rush_put_line(out, "%s", block->returns ? "" : " else open");
}

void rush_print_block(rush_writer *out, const rush_block *block) {
    rush_put(out, "b%d", block->id);
    if (block->conditions.count)
        print_exprs(out, " if ", block->conditions.items, block->conditions.count);
    rush_put(out, ":");
    print_origin(out, block->origin);
    out->depth++;
    RUSH_EACH (node, block->nodes) print_node(out, *node);
    print_ending(out, block);
    out->depth--;
}

void rush_print_graph(rush_writer *out, const rush_graph *graph) {
    static const char *const kinds[] = {"int", "float", "bool"};
    RUSH_EACH (number, graph->numbers) {
        rush_put(out, "number ");
        rush_print_expr(out, *number);
        rush_put_line(out, ": %s", kinds[(*number)->kind]);
    }
    for (int k = 0; k < graph->inputs.count; k++) {
        const rush_input *input = &graph->inputs.items[k];
        rush_put(out, "input %d: ", k);
        rush_print_type(out, input->dtype, &input->sizes);
        print_exprs(out, " strides ", input->strides.at, input->strides.rank);
        rush_put(out, "\n");
    }
    for (int k = 0; k < graph->generators.count; k++)
        rush_put_line(out, "generator %d: %s", k,
                      graph->generators.items[k] == RUSH_TORCH_GENERATOR ? "torch" : "python");
    for (const rush_block *block = &graph->root; block; block = rush_block_next(block))
        rush_print_block(out, block);
}
