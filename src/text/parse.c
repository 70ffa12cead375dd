/* Declarations, blocks and their endings. */
#include "ir/literals.h"
#include "text/parser.h"

static void parse_version(rush_parser *parser) {
    while (parser->token.kind == RUSH_TOKEN_BREAK) rush_take(parser);
    if (!rush_accept(parser, "rush"))
        rush_unexpected(parser, "`rush 1`, with which a graph begins");
    rush_token at = parser->token;
    int version = (int)rush_parse_integer(parser, 1, INT32_MAX);
    if (version > RUSH_TEXT_VERSION)
        rush_reject(parser, at,
                    "this graph has version %d of the format, and Rushlight %s reads up to %d",
                    version, RUSH_VERSION, RUSH_TEXT_VERSION);
}

/* Declarations --------------------------------------------------------------------------------- */

static rush_token parse_new_name(rush_parser *parser, rush_name_list *names) {
    rush_token name = parser->token;
    if (name.kind != RUSH_TOKEN_NAME && name.kind != RUSH_TOKEN_STRING)
        rush_unexpected(parser, "a name");
    if (name.kind == RUSH_TOKEN_NAME && rush_is_reserved(name.text, (size_t)name.length))
        rush_reject(parser, name, "%s has a meaning of its own; put it in quotes",
                    rush_spelling(parser, name));
    rush_limit(parser, names->count + 1, RUSH_MOST_DECLARATIONS, "declarations of one kind");
    RUSH_PUSH(&parser->graph->arena, *names,
              rush_graph_text(parser->graph, rush_name_in(parser, name)));
    return rush_take(parser);
}

static void parse_number(rush_parser *parser) {
    rush_token name = parse_new_name(parser, &parser->annotations->names.numbers);
    rush_expect(parser, ":");
    const rush_expr *number = rush_parse_variable(parser, RUSH_EXPR_INPUT, 0);
    rush_define(parser, &parser->declared, name,
                (rush_meaning){RUSH_MEANS_NUMBER, .number = number});
}

static void parse_input(rush_parser *parser) {
    rush_token name = parse_new_name(parser, &parser->annotations->names.inputs);
    rush_expect(parser, ":");
    rush_token at = parser->token;
    rush_input input = rush_parse_layout(parser);
    rush_audit_input(&parser->audit, &input);
    rush_settle(parser, at, "input", &parser->graph->root, NULL);
    int place = rush_graph_add_input(parser->graph, &input);
    rush_define(parser, &parser->declared, name, (rush_meaning){RUSH_MEANS_INPUT, .place = place});
}

static void parse_generator(rush_parser *parser) {
    rush_token name = parse_new_name(parser, &parser->annotations->names.generators);
    int kind = rush_accept(parser, ":") ? rush_parse_choice(parser, rush_generator_kinds)
                                        : RUSH_TORCH_GENERATOR;
    int place = rush_graph_add_generator(parser->graph, (rush_generator_kind)kind);
    rush_define(parser, &parser->declared, name,
                (rush_meaning){RUSH_MEANS_GENERATOR, .place = place});
}

static void parse_let(rush_parser *parser) {
    rush_token name = rush_take(parser);
    rush_expect(parser, "=");
    rush_name_number(parser, name, rush_parse_expr(parser, RUSH_BINDS_IF));
}

/* Blocks --------------------------------------------------------------------------------------- */

static void move_to(rush_parser *parser, const rush_block *block) {
    int known = RUSH_MIN(parser->path.count, block->depth + 1);
    parser->path.count = known;
    while (parser->path.count <= block->depth) RUSH_PUSH(&parser->arena, parser->path, NULL);
    for (; block->depth >= known || parser->path.items[block->depth] != block;
         block = block->parent)
        parser->path.items[block->depth] = block;
}

/* Until the text ends, a block's id is its place in the text. */
static rush_stretch *begin_block(rush_parser *parser, rush_token heading,
                                 const rush_stretch *after) {
    rush_block *parent = after ? after->block : &parser->graph->root;
    rush_limit(parser, parser->stretches.count + 1, RUSH_MOST_BLOCKS, "blocks");
    rush_limit(parser, parent->successors.count + 1, RUSH_MOST_SUCCESSORS,
               "blocks after one block");
    rush_stretch *stretch = parser->stretch = RUSH_NEW(&parser->arena, rush_stretch, 1);
    *stretch = (rush_stretch){.block = rush_block_new(parent), .heading = heading};
    stretch->first_symbol = stretch->symbol_count = after ? after->symbol_count : 0;
    RUSH_PUSH(&parent->arena, parent->successors, stretch->block);
    RUSH_PUSH(&parser->arena, parser->stretches, stretch);
    stretch->block->id = parser->stretches.count;
    move_to(parser, stretch->block);
    return stretch;
}

static void label(rush_parser *parser, rush_stretch *stretch) {
    rush_define(parser, &parser->labels, stretch->heading,
                (rush_meaning){RUSH_MEANS_BLOCK, .stretch = stretch});
}

static rush_token parse_label(rush_parser *parser) {
    if (parser->token.kind != RUSH_TOKEN_NAME) rush_unexpected(parser, "the name of a block");
    return rush_take(parser);
}

/* The lines before the first heading are the block `start`, and those under a join are its body. */
static void enter_body(rush_parser *parser) {
    rush_stretch *above = parser->stretch;
    rush_token here = parser->token;
    if (above && above->ended)
        rush_reject(parser, here, "this block has already ended; begin another");
    if (above && !above->block->is_join) return;
    here.text = "start";
    here.length = sizeof "start" - 1;
    here.kind = RUSH_TOKEN_NAME;
    if (above) {
        above->body = begin_block(parser, above->heading, above);
        above->body->implied = true;
    } else {
        label(parser, begin_block(parser, here, NULL));
    }
}

static const rush_stretch *parse_after(rush_parser *parser) {
    rush_token name = parse_label(parser);
    const rush_meaning *meaning = rush_look_up(parser, &parser->labels, name);
    if (!meaning)
        rush_reject(parser, name, "there is no block %s above this line",
                    rush_spelling(parser, name));
    const rush_stretch *stretch =
        meaning->stretch->body ? meaning->stretch->body : meaning->stretch;
    if (stretch->ended)
        rush_reject(parser, name, "block %s has ended, so nothing comes after it",
                    rush_spelling(parser, name));
    return stretch;
}

static void parse_block(rush_parser *parser) {
    rush_token name = parse_label(parser);
    rush_stretch *stretch =
        begin_block(parser, name, rush_accept(parser, "after") ? parse_after(parser) : NULL);
    label(parser, stretch);
    for (const char *lead = "if"; rush_accept(parser, lead); lead = ",") {
        rush_token at = parser->token;
        const rush_expr *condition = rush_parse_expr(parser, RUSH_BINDS_IF);
        if (condition->kind != RUSH_TRUTH)
            rush_reject(parser, at, "a condition is true or false; compare this number");
        RUSH_PUSH(&stretch->block->arena, stretch->block->conditions, condition);
    }
    rush_expect(parser, ":");
}

static void parse_parameter(rush_parser *parser) {
    rush_stretch *join = parser->stretch;
    rush_token name = rush_take(parser);
    rush_expect(parser, ":");
    int64_t place = join->block->nodes.count;
    rush_node node = {.op = RUSH_OP_NUMBER_ARGUMENT, .attrs = &place, .attr_count = 1};
    if (name.kind == RUSH_TOKEN_VALUE) {
        rush_input layout = rush_parse_layout(parser);
        place -= join->symbol_count;
        node.op = RUSH_OP_ARGUMENT;
        node.dtype = layout.dtype;
        node.sizes = layout.sizes;
        node.strides = layout.strides;
        rush_define(parser, &parser->locals, name,
                    (rush_meaning){RUSH_MEANS_VALUE, .value = rush_add_node(parser, name, &node)});
        return;
    }
    if (place > join->symbol_count)
        rush_reject(parser, name, "a join takes its numbers before its tensors");
    node.binds = rush_parse_variable(parser, RUSH_EXPR_SYMBOL, join->symbol_count);
    rush_bind_symbol(parser, name, rush_add_node(parser, name, &node)->binds);
}

static void parse_join(rush_parser *parser) {
    rush_stretch *join = begin_block(parser, parse_label(parser), NULL);
    join->block->is_join = true;
    label(parser, join);
    rush_expect(parser, "(");
    for (int count = 0; rush_more(parser, count, ")"); count++) parse_parameter(parser);
    rush_expect(parser, ":");
}

/* Endings -------------------------------------------------------------------------------------- */

/* A LOAD is handed over as the input itself, which may have changed since the line that loads it.
 */
static bool is_overwritten(const rush_parser *parser, const rush_node *value) {
    const rush_block *block = parser->stretch->block;
    const rush_node *store =
        value->op == RUSH_OP_LOAD ? rush_store_in(&parser->audit, block, value->attrs[0]) : NULL;
    return store && (value->block != block || value->index < store->index);
}

static void parse_handed(rush_parser *parser, rush_table *passed) {
    rush_block *block = parser->stretch->block;
    rush_token at = parser->token;
    if (!rush_at_tensor(parser)) {
        RUSH_PUSH(&block->arena, block->results.numbers, rush_parse_expr(parser, RUSH_BINDS_IF));
        return;
    }
    if (!passed && block->results.numbers.count)
        rush_reject(parser, at, "a return lists its tensors before its numbers");
    rush_window window = rush_parse_window(parser);
    /* A join may write over its parameters. */
    bool shared = passed && (window.value->op == RUSH_OP_LOAD ||
                             rush_table_find(passed, (uintptr_t)window.value, NULL, NULL));
    if (shared || is_overwritten(parser, window.value)) {
        bool whole = window.whole;
        rush_node *value = window.value, *copy = rush_add_copy(parser, at, value);
        if (!whole && !rush_dims_equal(&copy->strides, &value->strides))
            rush_reject(parser, at,
                        "this value must be copied, which changes the memory that `as` describes");
        if (whole) window = rush_whole_window(parser->pool, copy);
        window.value = copy;
    }
    if (passed) rush_table_add(&parser->line_arena, passed, (uintptr_t)window.value, window.value);
    rush_block_add_result(block, &window);
}

static void parse_return(rush_parser *parser) {
    rush_token at = parser->previous;
    rush_block *block = parser->stretch->block;
    block->returns = parser->stretch->ended = true;
    parser->graph->path_count++;
    for (int count = 0; rush_more_in_line(parser, count); count++) parse_handed(parser, NULL);
    rush_audit_ending(&parser->audit, block);
    rush_settle(parser, at, "return", block, NULL);
}

static void parse_jump(rush_parser *parser) {
    rush_table passed = {0};
    parser->stretch->ended = true;
    parser->stretch->target = parse_label(parser);
    rush_expect(parser, "(");
    for (int count = 0; rush_more(parser, count, ")"); count++) parse_handed(parser, &passed);
}

static void parse_open(rush_parser *parser) { parser->stretch->ended = true; }

static void finish_block(rush_parser *parser, const rush_stretch *stretch) {
    rush_block *block = stretch->block;
    if (!stretch->ended && !block->successors.count)
        rush_reject(parser, stretch->heading,
                    "block %s does not return or jump, and no block comes after it",
                    rush_spelling(parser, stretch->heading));
    if (!stretch->target.length) return;
    const rush_meaning *target = rush_look_up(parser, &parser->labels, stretch->target);
    if (!target || !target->stretch->block->is_join)
        rush_reject(parser, stretch->target, "there is no join %s",
                    rush_spelling(parser, stretch->target));
    block->jump = target->stretch->block;
    rush_audit_ending(&parser->audit, block);
    rush_settle(parser, stretch->target, "jump", block, NULL);
}

/* A block called b7 gets the id 7, so that a graph and its text agree on every name. */
static void number_blocks(rush_parser *parser) {
    bool *taken = RUSH_NEW(&parser->arena, bool, RUSH_MOST_BLOCKS + 1);
    RUSH_EACH (each, parser->stretches) {
        rush_token name = (*each)->heading;
        int id = (*each)->implied ? 0 : rush_numbered_name(name.text, (size_t)name.length, 'b');
        (*each)->block->id = id > 0 && id <= RUSH_MOST_BLOCKS ? id : 0;
        taken[(*each)->block->id] = true;
    }
    int spare = 1;
    RUSH_EACH (each, parser->stretches) {
        rush_block *block = (*each)->block;
        while (!block->id && taken[spare]) spare++;
        if (!block->id) block->id = spare++;
        parser->graph->block_count = RUSH_MAX(parser->graph->block_count, block->id);
    }
}

/* Lines ---------------------------------------------------------------------------------------- */

static void parse_origin(rush_parser *parser) {
    if (rush_accept(parser, "none")) {
        parser->origin = (rush_origin){0};
        return;
    }
    if (parser->token.kind == RUSH_TOKEN_STRING) {
        parser->origin.file =
            rush_graph_text(parser->graph, rush_name_in(parser, rush_take(parser)));
        rush_expect(parser, ":");
    }
    if (!parser->origin.file) rush_unexpected(parser, "a source line such as \"model.py\":7");
    parser->origin.line = (int)rush_parse_integer(parser, INT32_MIN, INT32_MAX);
}

static void parse_statement(rush_parser *parser) {
    static const struct {
        const char *word;
        void (*parse)(rush_parser *);
        bool in_block;
    } statements[] = {{"number", parse_number, false},
                      {"input", parse_input, false},
                      {"generator", parse_generator, false},
                      {"let", parse_let, false},
                      {"block", parse_block, false},
                      {"join", parse_join, false},
                      {"return", parse_return, true},
                      {"jump", parse_jump, true},
                      {"open", parse_open, true}};
    bool is_name = rush_spells(parser->next, "=") || rush_spells(parser->next, ":");
    for (int k = 0; !is_name && k < RUSH_COUNT_OF(statements); k++) {
        if (!rush_spells(parser->token, statements[k].word)) continue;
        if (statements[k].in_block) enter_body(parser);
        rush_take(parser);
        statements[k].parse(parser);
        return;
    }
    enter_body(parser);
    rush_parse_node(parser);
}

/* The source line at the end of a line is that of the nodes, or the heading, that it has added. */
static void parse_line(rush_parser *parser) {
    const rush_stretch *before = parser->stretch;
    int first = before ? before->block->nodes.count : 0, line = parser->token.line;
    parse_statement(parser);
    if (rush_accept(parser, "@")) parse_origin(parser);
    rush_origin origin = parser->origin;
    if (!origin.file && parser->source->locates)
        origin = (rush_origin){rush_graph_text(parser->graph, parser->source->name), line};
    rush_block *block = parser->stretch ? parser->stretch->block : NULL;
    if (parser->stretch != before) {
        block->origin = origin;
        first = 0;
    }
    for (int k = first; block && k < block->nodes.count; k++)
        block->nodes.items[k]->origin = origin;
}

static void parse_text(rush_parser *parser) {
    parser->next = rush_next_token(&parser->tokens);
    rush_take(parser);
    parse_version(parser);
    while (parser->token.kind != RUSH_TOKEN_END) {
        if (parser->token.kind != RUSH_TOKEN_BREAK) rush_unexpected(parser, "the end of the line");
        rush_arena_free(&parser->line_arena);
        rush_take(parser);
        if (parser->token.kind != RUSH_TOKEN_BREAK && parser->token.kind != RUSH_TOKEN_END)
            parse_line(parser);
    }
    bool begins = false;
    RUSH_EACH (stretch, parser->stretches) {
        finish_block(parser, *stretch);
        begins |= (*stretch)->block->depth == 1 && !(*stretch)->block->is_join;
    }
    if (!begins) rush_reject(parser, parser->token, "the graph has no block to begin with");
    number_blocks(parser);
}

static bool parses(rush_parser *parser) {
    if (setjmp(parser->failure)) return false;
    parse_text(parser);
    return true;
}

rush_status rush_parse_graph(const rush_text_source *source, rush_graph *graph,
                             rush_annotations *annotations, rush_error *error) {
    rush_parser parser = {.source = source,
                          .graph = graph,
                          .pool = &graph->exprs,
                          .annotations = annotations,
                          .error = error,
                          .tokens = rush_tokens_of(source->text, source->size),
                          .audit = {.graph = graph, .most_elements = RUSH_MOST_ELEMENTS}};
    if (source->most_elements > 0)
        parser.audit.most_elements = RUSH_MIN(source->most_elements, RUSH_MOST_ELEMENTS);
    *annotations = (rush_annotations){0};
    RUSH_PUSH(&parser.arena, parser.path, &graph->root);
    bool parsed = parses(&parser);
    rush_arena_free(&parser.audit.arena);
    rush_arena_free(&parser.line_arena);
    rush_arena_free(&parser.arena);
    return parsed ? RUSH_OK : RUSH_BAD_GRAPH;
}
