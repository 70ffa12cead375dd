#include "ir/print.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>

#include "ir/forms.h"
#include "ir/host.h"
#include "ir/literals.h"
#include "ir/print_expr.h"

typedef struct {
    rush_speller speller; /* writes to `line` */
    rush_graph *graph;
    const rush_names *names;
    rush_writer *out;
    rush_writer line;
    rush_origin origin; /* the last one written, which holds until the next */
    int item_count;     /* of the list that is being written */
} printer;

static void spell_coordinate(rush_speller *speller, const rush_node *node, int axis) {
    const rush_map *map = node->map;
    const char *plus = "";
    for (int first = rush_first_index(node), k = first; k < node->input_count; k++) {
        if (node->attrs[k - first] != axis) continue;
        rush_print_name(speller->out, node->inputs[k]);
        plus = " + ";
    }
    for (int d = 0; d < map->sizes.rank; d++) {
        if (map->axis[d] != axis) continue;
        rush_put(speller->out, "%si%d", plus, d);
        plus = " + ";
        if (rush_is(map->step[d], 1)) continue;
        rush_put(speller->out, " * ");
        rush_spell_factor(speller, map->step[d]);
    }
    if (*plus && rush_is(map->start.at[axis], 0)) return;
    rush_put(speller->out, "%s", plus);
    rush_spell(speller, map->start.at[axis], RUSH_BINDS_SUM);
}

/* One coordinate of the base after another, in terms of the view's i0, i1 and so on. */
static void spell_map(rush_speller *speller, const rush_node *node) {
    rush_put(speller->out, "[");
    for (int axis = 0; axis < node->map->start.rank; axis++) {
        if (axis) rush_put(speller->out, ", ");
        spell_coordinate(speller, node, axis);
    }
    rush_put(speller->out, "]");
}

#define FOR_REPORT(writer) (&(rush_speller){.out = (writer), .budget = RUSH_LONGEST_REPORTED})

/* Reports join conditions with `and`. */
void rush_print_expr(rush_writer *out, const rush_expr *expr) {
    rush_spell(FOR_REPORT(out), expr, RUSH_BINDS_AND);
}

void rush_print_type(rush_writer *out, rush_dtype dtype, const rush_dims *sizes) {
    rush_spell_list(FOR_REPORT(out), rush_dtype_name(dtype), sizes);
}

void rush_print_map(rush_writer *out, const rush_node *node) { spell_map(FOR_REPORT(out), node); }

void rush_print_name(rush_writer *out, const rush_node *node) {
    if (node->binds)
        rush_print_expr(out, node->binds);
    else
        rush_put(out, "%%%d.%d", node->block->id, node->index);
}

/* Pieces of a line ----------------------------------------------------------------------------- */

static void begin_item(printer *print, const char *opening) {
    rush_put(&print->line, "%s", print->item_count++ ? ", " : opening);
}

static void put_numbers(printer *print, const char *opening, const rush_expr *const *numbers,
                        int count) {
    for (int k = 0; k < count; k++) {
        begin_item(print, opening);
        rush_spell(&print->speller, numbers[k], RUSH_BINDS_IF);
    }
}

static void put_strides(printer *print, const rush_dims *strides, const rush_dims *usual) {
    if (!rush_dims_equal(strides, usual)) rush_spell_list(&print->speller, " strides ", strides);
}

static void put_layout(printer *print, rush_dtype dtype, const rush_dims *sizes,
                       const rush_dims *strides) {
    rush_dims row_major = rush_dense_strides(&print->graph->exprs, sizes, NULL);
    rush_spell_list(&print->speller, rush_dtype_name(dtype), sizes);
    put_strides(print, strides, &row_major);
}

static void put_window(printer *print, rush_node *value, const rush_window *window) {
    rush_print_name(&print->line, value);
    rush_window whole = rush_whole_window(&print->graph->exprs, value);
    if (rush_windows_alike(window, &whole)) return;
    rush_put(&print->line, " as ");
    put_layout(print, window->dtype, &window->sizes, &window->strides);
    if (!rush_is(window->offset, 0)) {
        rush_put(&print->line, " offset ");
        rush_spell(&print->speller, window->offset, RUSH_BINDS_IF);
    }
    rush_put(&print->line, "%s%s", window->conjugated ? " conjugated" : "",
             window->negated ? " negated" : "");
}

static void put_windows(printer *print, const char *opening, const rush_results *results) {
    RUSH_EACH (result, results->tensors) {
        begin_item(print, opening);
        put_window(print, result->value, result->window);
    }
}

static void note_fresh(printer *print, const rush_expr *symbol) {
    print->speller.fresh_symbol = RUSH_MIN(print->speller.fresh_symbol, symbol->newest_symbol);
}

/* The name of what a node gives, and its type. */
static void put_target(printer *print, const rush_node *node) {
    rush_print_name(&print->line, node);
    if (node->binds) rush_put(&print->line, ": %s", rush_kind_name(node->binds));
    if (rush_op_is(node->op, RUSH_NO_TENSOR)) return;
    rush_put(&print->line, ": %s[", rush_dtype_name(node->dtype));
    for (int d = 0; d < node->sizes.rank; d++) {
        bool binds = node->op == RUSH_OP_RESULT && node->attrs[1] >> d & 1;
        if (binds) note_fresh(print, node->sizes.at[d]);
        rush_put(&print->line, "%s%s", d ? ", " : "", binds ? "?" : "");
        rush_spell(&print->speller, node->sizes.at[d], RUSH_BINDS_IF);
    }
    rush_put(&print->line, "]");
    if (node->op == RUSH_OP_VIEW) return;
    rush_dims usual = rush_usual_strides(print->graph, node);
    put_strides(print, &node->strides, &usual);
}

static void put_setting(printer *print, const rush_setting *setting, const int64_t *attrs) {
    rush_writer *line = &print->line;
    begin_item(print, " ");
    rush_put(line, "%s=", setting->name);
    switch (setting->kind) {
    case RUSH_SETTING_CHOICE: rush_put(line, "%s", setting->choices[*attrs]); break;
    case RUSH_SETTING_GENERATOR:
        rush_print_declared(line, print->names->generators.items[*attrs]);
        break;
    case RUSH_SETTING_PAIR: rush_put(line, "[%" PRId64 ", %" PRId64 "]", attrs[0], attrs[1]); break;
    case RUSH_SETTING_DIMS:
        rush_put(line, "[");
        for (int d = 0; *attrs >> d; d++)
            if (*attrs >> d & 1) rush_put(line, "%d%s", d, *attrs >> d > 1 ? ", " : "");
        rush_put(line, "]");
        break;
    default: rush_put(line, "%" PRId64, *attrs);
    }
}

static void put_settings(printer *print, const rush_node *node) {
    int at = node->input_count - rush_first_index(node);
    RUSH_EACH_SETTING (setting, node->op) {
        const int64_t *attrs = &node->attrs[at];
        int64_t usual = rush_usual_setting(setting, node);
        at += rush_setting_width(setting);
        if (setting->name && at <= node->attr_count &&
            (attrs[0] != usual || node->attrs[at - 1] != usual))
            put_setting(print, setting, attrs);
    }
}

static bool has_usual_numbers(const rush_node *node) {
    const double *usual = rush_forms[node->op].usual_numbers;
    for (int k = 0; usual && k < node->expr_count; k++)
        if (!rush_is_constant(node->exprs[k]) ||
            node->exprs[k]->value.i != (rush_number){.f = usual[k]}.i)
            return false;
    return usual;
}

static void put_elements(printer *print, const rush_node *node) {
    rush_array array = {(char *)node->data, node->dtype, node->sizes.rank, {0}, {0}};
    rush_dims_evaluate(&node->sizes, NULL, array.sizes);
    rush_dims_evaluate(&node->strides, NULL, array.strides);
    rush_put(&print->line, " ");
    rush_print_elements(&print->line, &array);
}

static void put_host_call(printer *print, const rush_node *node) {
    begin_item(print, " ");
    rush_print_string(&print->line, node->host->name);
    for (int k = 0; k < node->input_count; k++) {
        begin_item(print, "");
        put_window(print, node->inputs[k], &node->host->windows[k]);
        if (node->host->writes[k]) rush_put(&print->line, " written");
    }
    put_numbers(print, "", node->exprs, node->expr_count);
    for (int k = 0; k < node->attr_count; k++) {
        rush_put(&print->line, ", %s", k ? "" : "generators=[");
        rush_print_declared(&print->line, print->names->generators.items[node->attrs[k]]);
    }
    if (node->attr_count) rush_put(&print->line, "]");
}

static void put_operands(printer *print, const rush_node *node) {
    if (rush_forms[node->op].settings->kind == RUSH_SETTING_INPUT) {
        begin_item(print, " ");
        rush_print_declared(&print->line, print->names->inputs.items[node->attrs[0]]);
    }
    for (int k = 0; k < rush_first_index(node); k++) {
        begin_item(print, " ");
        rush_print_name(&print->line, node->inputs[k]);
        if (k == 0 && node->map) spell_map(&print->speller, node);
    }
    if (!has_usual_numbers(node)) put_numbers(print, " ", node->exprs, node->expr_count);
    if (node->op == RUSH_OP_CONSTANT) put_elements(print, node);
    put_settings(print, node);
}

/* Lines ---------------------------------------------------------------------------------------- */

typedef void line_maker(printer *print, const void *subject);

static void make_input(printer *print, const void *subject) {
    const rush_input *input = subject;
    rush_put(&print->line, "input ");
    rush_print_declared(&print->line,
                        print->names->inputs.items[input - print->graph->inputs.items]);
    rush_put(&print->line, ": ");
    put_layout(print, input->dtype, &input->sizes, &input->strides);
}

static void make_node(printer *print, const void *subject) {
    const rush_node *node = subject;
    if (node->binds || node->host || !rush_op_is(node->op, RUSH_NO_TENSOR)) {
        put_target(print, node);
        rush_put(&print->line, " = ");
    }
    rush_put(&print->line, "%s", rush_ops[node->op].name);
    (node->host ? put_host_call : put_operands)(print, node);
}

static void make_heading(printer *print, const void *subject) {
    const rush_block *block = subject;
    rush_put(&print->line, "%s b%d", block->is_join ? "join" : "block", block->id);
    if (block->parent->parent) rush_put(&print->line, " after b%d", block->parent->id);
    put_numbers(print, " if ", block->conditions.items, block->conditions.count);
    if (block->is_join) {
        print->speller.fresh_symbol = 0;
        rush_put(&print->line, "(");
        RUSH_EACH (parameter, block->nodes) {
            begin_item(print, "");
            put_target(print, *parameter);
        }
        rush_put(&print->line, ")");
    }
    rush_put(&print->line, ":");
}

static void make_ending(printer *print, const void *subject) {
    const rush_block *block = subject;
    const rush_results *results = &block->results;
    if (block->jump) {
        rush_put(&print->line, "jump b%d(", block->jump->id);
        put_numbers(print, "", results->numbers.items, results->numbers.count);
        put_windows(print, "", results);
        rush_put(&print->line, ")");
    } else {
        rush_put(&print->line, "%s", block->returns ? "return" : "open");
        put_windows(print, " ", results);
        put_numbers(print, " ", results->numbers.items, results->numbers.count);
    }
}

/* Makes the line, and returns whether it had to write names for its long expressions first. */
static bool draft_line(printer *print, line_maker *make, const void *subject) {
    rush_writer_empty(&print->line);
    print->item_count = 0;
    print->speller.fresh_symbol = INT_MAX;
    make(print, subject);
    bool lacking = print->speller.missing.count;
    rush_define_missing(&print->speller, print->out);
    return lacking;
}

static void put_origin(printer *print, rush_origin origin) {
    if (origin.file == print->origin.file && (!origin.file || origin.line == print->origin.line))
        return;
    rush_put(print->out, "  @ ");
    if (origin.file && origin.file != print->origin.file) {
        rush_print_string(print->out, origin.file);
        rush_put(print->out, ":");
    }
    if (origin.file)
        rush_put(print->out, "%d", origin.line);
    else
        rush_put(print->out, "none");
    print->origin = origin;
}

static void print_line(printer *print, line_maker *make, const void *subject, rush_origin origin) {
    if (draft_line(print, make, subject)) draft_line(print, make, subject);
    rush_put(print->out, "%s", print->line.text);
    put_origin(print, origin);
    rush_put(print->out, "\n");
}

static void print_declarations(printer *print) {
    const rush_graph *graph = print->graph;
    rush_put_line(print->out, "rush %d", RUSH_TEXT_VERSION);
    for (int k = 0; k < graph->numbers.count; k++) {
        rush_put(print->out, "number ");
        rush_print_declared(print->out, print->names->numbers.items[k]);
        rush_put_line(print->out, ": %s", rush_kind_name(graph->numbers.items[k]));
    }
    RUSH_EACH (input, graph->inputs) print_line(print, make_input, input, print->origin);
    for (int k = 0; k < graph->generators.count; k++) {
        rush_put(print->out, "generator ");
        rush_print_declared(print->out, print->names->generators.items[k]);
        if (graph->generators.items[k] != RUSH_TORCH_GENERATOR)
            rush_put(print->out, ": %s", rush_generator_kinds[graph->generators.items[k]]);
        rush_put(print->out, "\n");
    }
}

/* A heading can use only the names of the blocks above it. */
static void name_conditions(printer *print, const rush_block *block) {
    RUSH_EACH (successor, block->successors) draft_line(print, make_heading, *successor);
}

static void print_block(printer *print, const rush_block *block, const rush_block *contents) {
    rush_speller *speller = &print->speller;
    speller->path.count = block->depth;
    RUSH_PUSH(&speller->arena, speller->path, block);
    rush_put(print->out, "\n");
    print_line(print, make_heading, block, block->conditions.count ? block->origin : print->origin);
    print->out->depth++;
    for (int k = 0; !block->is_join && k < contents->nodes.count; k++)
        print_line(print, make_node, contents->nodes.items[k], contents->nodes.items[k]->origin);
    if (!block->successors.count) print_line(print, make_ending, contents, print->origin);
    name_conditions(print, block);
    print->out->depth--;
}

void rush_print_graph_with(rush_writer *out, rush_graph *graph, const rush_names *names,
                           rush_stand_in *stand_in, void *context) {
    printer print = {.graph = graph, .names = names, .out = out};
    print.speller = (rush_speller){.out = &print.line, .pool = &graph->exprs, .names = names};
    RUSH_PUSH(&print.speller.arena, print.speller.path, &graph->root);
    print_declarations(&print);
    name_conditions(&print, &graph->root);
    for (const rush_block *block = &graph->root; (block = rush_block_next(block));)
        print_block(&print, block, stand_in ? stand_in(context, block) : block);
    rush_arena_free(&print.speller.arena);
    free(print.line.text);
}

void rush_print_graph(rush_writer *out, rush_graph *graph, const rush_names *names) {
    rush_print_graph_with(out, graph, names, NULL, NULL);
}
