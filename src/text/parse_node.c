/* The line of one node. What it leaves out is inferred, and its shorthands become more nodes. */
#include "ir/host.h"
#include "ir/literals.h"
#include "text/parser.h"

/* A tensor or a number. */
typedef struct {
    rush_node *tensor;
    const rush_expr *number;
    rush_token at;
} operand;

typedef struct {
    rush_token name, at; /* of what it gives, and of its primitive */
    bool named;
    rush_written_type type;
    const rush_expr *symbol; /* if the text gives its kind */
    rush_node node;
    RUSH_LIST(operand) operands;
    RUSH_LIST(rush_node *) inputs;
    RUSH_LIST(const rush_expr *) numbers;
    RUSH_LIST(int64_t) attrs;
    rush_map map;
    rush_node *indices[RUSH_MAX_RANK];
} draft;

#define PUSH(list, item) RUSH_PUSH(&parser->line_arena, list, item)

/* Operands and settings ------------------------------------------------------------------------ */

bool rush_at_tensor(rush_parser *parser) {
    rush_token token = parser->token;
    if (token.kind != RUSH_TOKEN_NAME && token.kind != RUSH_TOKEN_STRING)
        return token.kind == RUSH_TOKEN_VALUE;
    if (token.kind == RUSH_TOKEN_NAME &&
        (rush_spells(parser->next, "(") || rush_is_reserved(token.text, (size_t)token.length) ||
         rush_look_up(parser, &parser->locals, token)))
        return false;
    const rush_meaning *meaning = rush_look_up(parser, &parser->declared, token);
    return meaning && meaning->sense == RUSH_MEANS_INPUT;
}

rush_node *rush_parse_tensor(rush_parser *parser) {
    const rush_meaning *meaning = rush_meaning_of(parser, parser->token);
    rush_token name = rush_take(parser);
    if (meaning->value) return meaning->value;
    const rush_input *input = &parser->graph->inputs.items[meaning->place];
    return rush_add_node(parser, name,
                         &(rush_node){.op = RUSH_OP_LOAD,
                                      .dtype = input->dtype,
                                      .sizes = input->sizes,
                                      .attrs = &(int64_t){meaning->place},
                                      .attr_count = 1});
}

static void parse_setting_value(rush_parser *parser, const rush_setting *setting, int64_t *attrs) {
    bool listed = rush_spells(parser->token, "[");
    if (setting->kind == RUSH_SETTING_CHOICE) {
        *attrs = rush_parse_choice(parser, setting->choices);
    } else if (setting->kind == RUSH_SETTING_GENERATOR) {
        *attrs = rush_parse_declared(parser, RUSH_MEANS_GENERATOR);
    } else if (setting->kind == RUSH_SETTING_DIMS) {
        rush_expect(parser, "[");
        *attrs = 0;
        for (int count = 0; rush_more(parser, count, "]"); count++)
            *attrs |= (int64_t)1 << rush_parse_integer(parser, setting->least, setting->most);
    } else if (setting->kind == RUSH_SETTING_PAIR && listed) {
        for (int k = 0; k < 2; k++) {
            rush_expect(parser, k ? "," : "[");
            attrs[k] = rush_parse_integer(parser, setting->least, setting->most);
        }
        rush_expect(parser, "]");
    } else {
        attrs[0] = attrs[rush_setting_width(setting) - 1] =
            rush_parse_integer(parser, setting->least, setting->most);
    }
}

static const rush_setting *setting_named(rush_parser *parser, const draft *line, int *at) {
    const char *names[RUSH_COUNT_OF(rush_forms->settings)] = {0};
    const rush_setting *settings[RUSH_COUNT_OF(names)];
    int places[RUSH_COUNT_OF(names)], count = 0, place = 0;
    RUSH_EACH_SETTING (setting, line->node.op) {
        settings[count] = setting;
        places[count] = place;
        place += rush_setting_width(setting);
        if (setting->name) names[count++] = setting->name;
    }
    if (!count)
        rush_reject(parser, parser->token, "%s has no settings", rush_ops[line->node.op].name);
    int choice = rush_parse_choice(parser, names);
    *at = places[choice];
    return settings[choice];
}

static bool at_setting(const rush_parser *parser) { return rush_spells(parser->next, "="); }

static void parse_operand(rush_parser *parser, draft *line) {
    operand given = {.at = parser->token};
    if (rush_at_tensor(parser))
        given.tensor = rush_parse_tensor(parser);
    else
        given.number = rush_parse_expr(parser, RUSH_BINDS_IF);
    if (!line->operands.count && given.tensor && rush_op_has_map(line->node.op))
        line->map = rush_parse_map(parser, line->indices);
    PUSH(line->operands, given);
}

static void parse_items(rush_parser *parser, draft *line) {
    int count = 0;
    uint32_t given = 0;
    RUSH_EACH_SETTING (setting, line->node.op) {
        bool input = setting->kind == RUSH_SETTING_INPUT;
        for (int k = 0; k < rush_setting_width(setting); k++)
            PUSH(line->attrs,
                 input ? rush_parse_declared(parser, RUSH_MEANS_INPUT) : setting->usual);
        count += input;
    }
    while (rush_more_in_line(parser, count++)) {
        rush_token name = parser->token;
        if (!given && !at_setting(parser)) {
            parse_operand(parser, line);
            continue;
        }
        int at;
        const rush_setting *setting = setting_named(parser, line, &at);
        if (given >> at & 1) rush_reject(parser, name, "%s is given twice", setting->name);
        given |= 1U << at;
        rush_expect(parser, "=");
        parse_setting_value(parser, setting, &line->attrs.items[at]);
    }
    if (rush_op_is(line->node.op, RUSH_DRAWS) && !parser->graph->generators.count)
        rush_reject(parser, line->at, "a draw needs a generator; declare one with `generator g`");
    if (rush_op_is(line->node.op, RUSH_REDUCES) && !given && line->operands.count &&
        line->operands.items->tensor)
        line->attrs.items[0] = ((int64_t)1 << line->operands.items->tensor->sizes.rank) - 1;
}

static void parse_host_call(rush_parser *parser, draft *line) {
    if (parser->token.kind != RUSH_TOKEN_STRING)
        rush_unexpected(parser, "the operator's name in quotes");
    rush_host_call *call = RUSH_NEW(&parser->line_arena, rush_host_call, 1);
    call->name = rush_graph_text(parser->graph, rush_name_in(parser, rush_take(parser)));
    RUSH_LIST(rush_window) windows = {0};
    RUSH_LIST(bool) writes = {0};
    for (int count = 1; rush_more_in_line(parser, count); count++) {
        if (at_setting(parser)) {
            rush_expect(parser, "generators");
            rush_expect(parser, "=");
            rush_expect(parser, "[");
            for (int k = 0; rush_more(parser, k, "]"); k++)
                PUSH(line->attrs, rush_parse_declared(parser, RUSH_MEANS_GENERATOR));
        } else if (rush_at_tensor(parser)) {
            rush_window window = rush_parse_window(parser);
            PUSH(windows, window);
            PUSH(line->inputs, window.value);
            PUSH(writes, rush_accept(parser, "written"));
        } else {
            PUSH(line->numbers, rush_parse_expr(parser, RUSH_BINDS_IF));
        }
    }
    call->windows = windows.items;
    call->writes = writes.items;
    line->node.host = call;
}

/* From operands to inputs ---------------------------------------------------------------------- */

static void count_operands(rush_parser *parser, const draft *line, const char *things, int count,
                           int least, int most) {
    if (count >= least && count <= most) return;
    int wanted = count < least ? least : most;
    rush_reject(parser, line->at, "%s takes %s%d %s%s, not %d", rush_ops[line->node.op].name,
                least == most   ? ""
                : count < least ? "at least "
                                : "at most ",
                wanted, things, wanted == 1 ? "" : "s", count);
}

static rush_dims common_sizes(const draft *line) {
    rush_dims sizes = {0};
    RUSH_EACH (given, line->operands) {
        rush_dims other = given->tensor ? given->tensor->sizes : (rush_dims){0};
        rush_dims longer = other.rank > sizes.rank ? other : sizes;
        const rush_dims *shorter = other.rank > sizes.rank ? &sizes : &other;
        for (int d = 0, lead = longer.rank - shorter->rank; d < shorter->rank; d++)
            if (rush_is(longer.at[lead + d], 1)) longer.at[lead + d] = shorter->at[d];
        sizes = longer;
    }
    return sizes;
}

/* A number takes the dtype of the tensors beside it. */
static void gather_pointwise(rush_parser *parser, draft *line) {
    int first = line->node.op == RUSH_OP_SELECT, arity = rush_ops[line->node.op].inputs;
    count_operands(parser, line, "operand", line->operands.count, arity, arity);
    operand *operands = line->operands.items;
    const rush_node *typed = NULL;
    for (int k = first; k < arity; k++) typed = typed ? typed : operands[k].tensor;
    if (!typed && !line->type.has_dtype)
        rush_reject(parser, line->at, "with numbers alone, %s needs the type of its result",
                    rush_ops[line->node.op].name);
    rush_dims sizes = line->type.has_sizes ? line->type.sizes : common_sizes(line);
    for (int k = 0; k < arity; k++) {
        rush_dtype dtype = k < first ? RUSH_BOOL : typed ? typed->dtype : line->type.dtype;
        const rush_expr *number = operands[k].number;
        if (number && number->kind == RUSH_REAL && !rush_is_floating(dtype))
            rush_reject(parser, operands[k].at, "a float cannot stand for %s; cast the tensor",
                        rush_dtype_name(dtype));
        rush_node *value =
            number ? rush_add_fill(parser, operands[k].at, number, dtype) : operands[k].tensor;
        PUSH(line->inputs, rush_add_broadcast(parser, operands[k].at, value, &sizes));
    }
}

static void gather_numbers(rush_parser *parser, draft *line) {
    const rush_form *form = &rush_forms[line->node.op];
    RUSH_EACH (given, line->operands) {
        const rush_expr *number = given->number;
        if (!number) continue;
        if (form->numbers == RUSH_INT_NUMBERS && number->kind == RUSH_REAL)
            rush_reject(parser, given->at, "expected an integer here, not a float");
        PUSH(line->numbers, form->numbers == RUSH_REAL_NUMBERS
                                ? rush_expr1(parser->pool, RUSH_EXPR_TO_REAL, number)
                                : number);
    }
    bool usual = form->usual_numbers && !line->numbers.count;
    for (int k = 0; usual && k < form->number_count; k++)
        PUSH(line->numbers, rush_real(parser->pool, form->usual_numbers[k]));
    count_operands(parser, line, "number", line->numbers.count, form->number_count,
                   form->number_count);
}

static void gather_tensors(rush_parser *parser, draft *line) {
    int least = rush_ops[line->node.op].inputs, most = least;
    switch (line->node.op) {
    case RUSH_OP_GATHER: least = most = 1; break;
    case RUSH_OP_SCATTER: least = most = 2; break;
    case RUSH_OP_ATTENTION: least = 3, most = 4; break;
    case RUSH_OP_SOLVE: least = 2, most = 3; break;
    case RUSH_OP_CONCAT: least = 1, most = RUSH_MOST_OPERANDS; break;
    default: break;
    }
    RUSH_EACH (given, line->operands) {
        if (given->tensor) PUSH(line->inputs, given->tensor);
    }
    count_operands(parser, line, "tensor", line->inputs.count, least, most);
}

static const rush_dims *sizes_of_map(rush_parser *parser, const draft *line) {
    if (line->inputs.count == 2) return &line->inputs.items[1]->sizes;
    if (line->type.has_sizes) return &line->type.sizes;
    for (int axis = 0; line->node.op == RUSH_OP_GATHER && axis < line->map.start.rank; axis++)
        if (line->indices[axis]) return &line->indices[axis]->sizes;
    rush_reject(parser, line->at, "%s needs the type of its result, with its sizes",
                rush_ops[line->node.op].name);
}

/* The indexed dimensions come first among the attrs. */
static void complete_map(rush_parser *parser, draft *line) {
    rush_map *map = &line->map;
    rush_op op = line->node.op;
    const char *name = rush_ops[op].name;
    int rank = line->inputs.items[0]->sizes.rank;
    if (map->start.rank != rank)
        rush_reject(parser, line->at, "%s: its base has %d dimensions, and the map %d coordinates",
                    name, rank, map->start.rank);
    map->sizes = *sizes_of_map(parser, line);
    for (int d = map->sizes.rank; d < RUSH_MAX_RANK; d++)
        if (map->axis[d] != RUSH_NO_AXIS)
            rush_reject(parser, line->at, "%s: there is no i%d in %d dimensions", name, d,
                        map->sizes.rank);
    int64_t mode = line->attrs.count ? line->attrs.items[0] : 0;
    line->attrs.count = 0;
    for (int axis = 0; axis < rank; axis++) {
        if (!line->indices[axis]) continue;
        PUSH(line->inputs, rush_add_broadcast(parser, line->at, line->indices[axis], &map->sizes));
        PUSH(line->attrs, axis);
    }
    if ((op == RUSH_OP_GATHER || op == RUSH_OP_SCATTER) != (line->attrs.count > 0))
        rush_reject(parser, line->at,
                    "gather and scatter have a tensor in a coordinate; view and update have none");
    if (op == RUSH_OP_SCATTER) PUSH(line->attrs, mode);
    line->node.map = map;
}

/* The result ----------------------------------------------------------------------------------- */

static void complete_type(rush_parser *parser, draft *line) {
    rush_node *node = &line->node;
    const rush_written_type *type = &line->type;
    const char *name = rush_ops[node->op].name;
    if (!type->has_dtype && (node->op == RUSH_OP_CAST || node->op == RUSH_OP_BITCAST))
        rush_reject(parser, line->at, "%s needs the dtype of its result, as in %%y: f64 = %s %%x",
                    name, name);
    node->dtype = type->has_dtype ? type->dtype : rush_usual_dtype(parser->graph, node);
    if (type->has_sizes)
        node->sizes = type->sizes;
    else if (!rush_usual_sizes(parser->graph, node, &node->sizes))
        rush_reject(parser, line->at, "%s needs the type of its result, with its sizes", name);
    node->strides = type->has_strides ? type->strides : rush_usual_strides(parser->graph, node);
}

static void complete_symbol(rush_parser *parser, draft *line) {
    rush_node *node = &line->node;
    rush_kind kind = node->op == RUSH_OP_PY_RANDOM ? RUSH_REAL : RUSH_INT;
    if (node->op == RUSH_OP_ITEM && rush_class_of(node->inputs[0]->dtype) != RUSH_CLASS_INTEGER)
        kind = node->inputs[0]->dtype == RUSH_BOOL ? RUSH_TRUTH : RUSH_REAL;
    bool is_size = node->op == RUSH_OP_PY_BITS || node->op == RUSH_OP_PY_BELOW;
    const rush_expr *usual =
        rush_variable(parser->pool, RUSH_EXPR_SYMBOL, parser->stretch->symbol_count, kind, is_size);
    if (node->op == RUSH_OP_NUMBER && !line->symbol)
        rush_reject(parser, line->at, "number needs its kind, as in s: float = number %%call");
    if (node->op != RUSH_OP_NUMBER && line->symbol && line->symbol->kind != kind)
        rush_reject(parser, line->at, "%s gives a number of the kind %s here",
                    rush_ops[node->op].name, rush_kind_name(usual));
    node->binds = line->symbol ? line->symbol : usual;
}

/* A call's results are numbered in the order of their lines. */
static void number_result(rush_parser *parser, draft *line) {
    const rush_block *block = parser->stretch->block;
    for (int k = block->nodes.count - 1; k >= 0 && !block->nodes.items[k]->host; k--) {
        const rush_node *earlier = block->nodes.items[k];
        if (earlier->op != RUSH_OP_RESULT && earlier->op != RUSH_OP_NUMBER) continue;
        line->node.attrs[0] = earlier->attrs[0] + 1;
        break;
    }
    if (line->node.op == RUSH_OP_RESULT) line->node.attrs[1] = line->type.bound;
}

static void check_target(rush_parser *parser, const draft *line) {
    rush_op op = line->node.op;
    const char *name = rush_ops[op].name;
    bool is_value = line->named && line->name.kind == RUSH_TOKEN_VALUE;
    if (rush_op_binds(op) && (!line->named || is_value))
        rush_reject(parser, line->name, "%s gives a number, which needs a name without %%", name);
    if (!rush_op_is(op, RUSH_NO_TENSOR) && !is_value)
        rush_reject(parser, line->name, "%s gives a tensor, which needs a name with %%", name);
    if (rush_op_is(op, RUSH_NO_TENSOR) && !rush_op_binds(op) && line->named &&
        (op != RUSH_OP_HOST || !is_value || line->type.has_dtype))
        rush_reject(parser, line->name, "%s gives neither a tensor nor a number", name);
    if (line->type.bound && op != RUSH_OP_RESULT)
        rush_reject(parser, line->name, "only a result can bind a size with '?'");
}

static void parse_target(rush_parser *parser, draft *line) {
    line->name = parser->token;
    line->named = parser->token.kind == RUSH_TOKEN_VALUE || at_setting(parser) ||
                  rush_spells(parser->next, ":");
    if (!line->named) return;
    rush_take(parser);
    bool typed = rush_accept(parser, ":");
    if (typed && line->name.kind == RUSH_TOKEN_VALUE)
        line->type = rush_parse_type(parser);
    else if (typed)
        line->symbol = rush_parse_variable(parser, RUSH_EXPR_SYMBOL, parser->stretch->symbol_count);
    rush_expect(parser, "=");
}

static rush_op parse_primitive(rush_parser *parser) {
    for (rush_op op = 0; op < RUSH_OP_COUNT; op++)
        if (rush_op_has_line(op) && rush_accept(parser, rush_ops[op].name)) return op;
    if (parser->token.kind != RUSH_TOKEN_NAME) rush_unexpected(parser, "a primitive");
    rush_reject(parser, parser->token, "there is no primitive %s",
                rush_spelling(parser, parser->token));
}

static void gather_operands(rush_parser *parser, draft *line) {
    rush_op op = line->node.op;
    if (op == RUSH_OP_HOST) {
        parse_host_call(parser, line);
    } else if (op != RUSH_OP_CONSTANT) {
        parse_items(parser, line);
        if (rush_op_is(op, RUSH_POINTWISE)) {
            gather_pointwise(parser, line);
        } else {
            gather_tensors(parser, line);
            gather_numbers(parser, line);
        }
    }
    if (rush_op_has_map(op)) complete_map(parser, line);
    if (op == RUSH_OP_FLATTEN)
        line->inputs.items[0] = rush_with_memory(parser, line->at, line->inputs.items[0]);
    rush_node *node = &line->node;
    node->inputs = line->inputs.items;
    node->input_count = line->inputs.count;
    node->exprs = line->numbers.items;
    node->expr_count = line->numbers.count;
    node->attrs = line->attrs.items;
    node->attr_count = line->attrs.count;
}

/* Kernels have no form for these. */
static bool changes_nothing(const rush_node *node) {
    bool converts = node->op == RUSH_OP_CAST || node->op == RUSH_OP_BITCAST;
    return (converts || rush_op_is(node->op, RUSH_REDUCES)) &&
           node->dtype == node->inputs[0]->dtype &&
           rush_dims_equal(&node->sizes, &node->inputs[0]->sizes);
}

static rush_node *add_line(rush_parser *parser, draft *line) {
    rush_node *node = &line->node;
    if (rush_op_binds(node->op)) complete_symbol(parser, line);
    if (!rush_op_is(node->op, RUSH_NO_TENSOR)) complete_type(parser, line);
    switch (node->op) {
    case RUSH_OP_CONSTANT: rush_parse_elements(parser, node); break;
    case RUSH_OP_RESULT:
    case RUSH_OP_NUMBER: number_result(parser, line); break;
    case RUSH_OP_STORE:
        node->inputs[0] = node->inputs[0]->op == RUSH_OP_LOAD
                              ? rush_add_copy(parser, line->at, node->inputs[0])
                              : rush_with_memory(parser, line->at, node->inputs[0]);
        break;
    case RUSH_OP_FILL:
    case RUSH_OP_VIEW:
        if (line->type.has_strides)
            rush_reject(parser, line->name, "%s has no layout of its own; copy it into one",
                        rush_ops[node->op].name);
        if (node->op == RUSH_OP_FILL)
            return rush_add_broadcast(parser, line->at,
                                      rush_add_fill(parser, line->at, node->exprs[0], node->dtype),
                                      &node->sizes);
        if (node->dtype == node->inputs[0]->dtype)
            return rush_add_view(parser, line->at, node->inputs[0], node->map);
        break;
    default: break;
    }
    rush_node *added = rush_add_node(parser, line->at, node);
    if (changes_nothing(added)) {
        added->op = RUSH_OP_COPY;
        added->attr_count = 0;
    }
    return added;
}

void rush_parse_node(rush_parser *parser) {
    draft line = {0};
    parse_target(parser, &line);
    line.at = parser->token;
    line.node.op = parse_primitive(parser);
    check_target(parser, &line);
    gather_operands(parser, &line);
    rush_node *node = add_line(parser, &line);
    if (node->binds)
        rush_bind_symbol(parser, line.name, node->binds);
    else if (line.named)
        rush_define(parser, &parser->locals, line.name,
                    (rush_meaning){RUSH_MEANS_VALUE, .value = node});
}
