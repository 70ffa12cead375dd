/* The tables of one program: its expressions, kernels, steps and blocks. */
#include <stdlib.h>
#include <string.h>

#include "export/hot.h"
#include "export/initializers.h"
#include "ir/print.h"
#include "support/files.h"

typedef struct {
    const rush_source *source;
    int number;
} printed_kernel;

/* Expressions ---------------------------------------------------------------------------------- */

static bool is_integer(const rush_expr *expr) {
    return rush_is_constant(expr) && expr->kind == RUSH_INT && expr->value.i != INT64_MIN;
}

static void put_expr_name(printer *print, rush_writer *out, const rush_expr *expr) {
    print->used[expr->id] = true;
    if (is_integer(expr))
        rush_put(out, "int_%s%lld", expr->value.i < 0 ? "minus_" : "", llabs(expr->value.i));
    else
        rush_put(out, "expr_%d%s", expr->id, print->suffix);
}

static void put_expr(printer *print, const rush_expr *const *expr) {
    rush_put(&print->tables, "&");
    put_expr_name(print, &print->tables, *expr);
}

#define PUT_EXPR(print, owner, member) put_expr_member(print, #member, (owner)->member)

static void put_expr_member(printer *print, const char *member, const rush_expr *expr) {
    if (!expr) return;
    rush_put(&print->tables, ".%s = ", member);
    put_expr(print, &expr);
    rush_put(&print->tables, ", ");
}

#define PUT_EXPRS(print, owner, member)                                                            \
    PUT_LIST(print, owner, member, "const rush_expr *", put_expr, in_rows)

#define PUT_DIMS(print, owner, member) put_dims(print, #member, &(owner)->member)

static void put_dims(printer *print, const char *member, const rush_dims *dims) {
    if (!dims->rank) return;
    rush_put(&print->tables, ".%s = {%d, {", member, dims->rank);
    for (int d = 0; d < dims->rank; d++) {
        in_rows(print, d);
        put_expr(print, &dims->at[d]);
    }
    rush_put(&print->tables, "}}, ");
}

static void define_expr(printer *print, const rush_expr *expr) {
#define AS_NAME(id, name, operands, function) "RUSH_EXPR_" #id,
    static const char *const ops[] = {RUSH_EXPR_OPS(AS_NAME)};
#undef AS_NAME
    static const char *const kinds[] = {"RUSH_INT", "RUSH_REAL", "RUSH_TRUTH"};
    rush_writer *out = &print->numbers;
    if (is_integer(expr)) {
        if (rush_table_find(&print->known_integers, (uint64_t)expr->value.i, NULL, NULL)) return;
        rush_table_add(&print->arena, &print->known_integers, (uint64_t)expr->value.i, expr);
    }
    rush_put(out, "static const rush_expr ");
    put_expr_name(print, out, expr);
    rush_put(out, " = {%s, %s", ops[expr->op], kinds[expr->kind]);
    if (is_integer(expr)) {
        rush_put_line(out, ", .value = {%" PRId64 "}};", expr->value.i);
        return;
    }
    rush_put(out, ", .id = %d", expr->id);
    if (rush_is_constant(expr)) {
        rush_put(out, ", .value = ");
        put_bits(out, expr->value);
    }
    if (expr->op == RUSH_EXPR_INPUT && expr->low < 0) rush_put(out, ", .low = INT64_MIN");
    for (int k = 0; k < 3 && expr->operands[k]; k++) {
        rush_put(out, k ? ", &" : ", .operands = {&");
        put_expr_name(print, out, expr->operands[k]);
    }
    if (expr->operands[0]) {
        rush_put_line(out, "}};");
        return;
    }
    rush_put(out, "}; /* ");
    rush_print_expr(out, expr);
    rush_put_line(out, " */");
}

/* Operands have lower ids than their users. */
static void define_used_exprs(printer *print, const rush_exprs *pool) {
    for (int id = pool->all.count - 1; id >= 0; id--)
        for (int k = 0; print->used[id] && k < 3 && pool->all.items[id]->operands[k]; k++)
            print->used[pool->all.items[id]->operands[k]->id] = true;
    for (int id = 0; id < pool->all.count; id++)
        if (print->used[id]) define_expr(print, pool->all.items[id]);
}

/* Kernels -------------------------------------------------------------------------------------- */

static void put_op(printer *print, rush_op op, rush_dtype dtype) {
#define AS_NAME(id, name, inputs, traits) "RUSH_OP_" #id,
    static const char *const names[] = {RUSH_OPS(AS_NAME)};
#undef AS_NAME
    rush_put(&print->tables, ".op = %s, .dtype = %s, ", names[op], rush_dtype_enumerator(dtype));
}

static bool has_source(const void *item, const void *wanted) {
    const rush_source *a = ((const printed_kernel *)item)->source, *b = wanted;
    return a->wide == b->wide && strcmp(a->body, b->body) == 0;
}

static int kernel_number(printer *print, const rush_launch *launch) {
    const rush_source *source = &launch->source;
    uint64_t hash = rush_hash_bytes(0, source->body, strlen(source->body));
    const printed_kernel *known = rush_table_find(&print->known_kernels, hash, has_source, source);
    if (known) return known->number;
    printed_kernel kernel = {source, (int)print->known_kernels.count};
    rush_table_add(&print->arena, &print->known_kernels, hash,
                   rush_arena_copy(&print->arena, &kernel, sizeof kernel));
    print->needs->vectors[source->wide] = true;
    rush_writer *out = &print->kernels;
    rush_put(out, "\n/* First used at ");
    rush_put_origin(out, launch->kernel->origin);
    rush_put_line(out,
                  ". */\nstatic int kernel_%d(char *const *pointers, const rush_number *numbers, "
                  "int64_t begin, int64_t end) {",
                  kernel.number);
    rush_put_vector_code(out, source->body, source->wide);
    rush_put_line(out, "}");
    return kernel.number;
}

static void put_pointer(printer *print, const rush_pointer *pointer) {
    open_struct(print);
    rush_put(&print->tables, ".cell = %d, .tile = %d, ", pointer->cell, pointer->tile);
    PUT_EXPR(print, pointer, offset);
    if (pointer->partial) {
        rush_put(&print->tables, ".partial = &(rush_statement)");
        open_struct(print);
        put_op(print, pointer->partial->op, pointer->partial->dtype);
        close_struct(print);
    }
    close_struct(print);
}

static void put_origin(printer *print, rush_origin origin) {
    if (!origin.file) return;
    rush_put(&print->tables, ".origin = {");
    rush_put_c_string(&print->tables, rush_file_name(origin));
    rush_put(&print->tables, ", %d}, ", origin.line);
}

static void put_launch(printer *print, rush_launch *const *each) {
    const rush_launch *launch = *each;
    rush_put(&print->tables, "&(rush_launch)");
    open_struct(print);
    rush_put(&print->tables, ".source.function = kernel_%d,\n", kernel_number(print, launch));
    rush_put(&print->tables, ".kernel = &(rush_kernel)");
    open_struct(print);
    put_origin(print, launch->kernel->origin);
    put_real(print, "cost", launch->kernel->cost);
    PUT_NUMBER(print, launch->kernel, vector_loop);
    PUT_NUMBER(print, launch->kernel, by_columns);
    close_struct(print);
    rush_put(&print->tables, ",\n");
    PUT_EXPR(print, launch, rows);
    PUT_EXPR(print, launch, elements);
    PUT_NUMBER(print, launch, bytes_per_element);
    end_line(print);
    PUT_EXPRS(print, launch, source.numbers);
    PUT_NUMBER(print, launch, source.pointers.count);
    PUT_ELEMENTS(print, "pointers", "rush_pointer", launch->pointers, launch->source.pointers.count,
                 put_pointer, on_lines);
    close_struct(print);
}

/* Steps ---------------------------------------------------------------------------------------- */

static void put_place(printer *print, const rush_place *place) {
    rush_put(&print->tables, "{.cell = %d", place->cell);
    if (place->window) {
        rush_put(&print->tables, ", .window = &(rush_window)");
        open_struct(print);
        rush_put(&print->tables, ".dtype = %s, ", rush_dtype_enumerator(place->window->dtype));
        PUT_DIMS(print, place->window, sizes);
        PUT_DIMS(print, place->window, strides);
        PUT_EXPR(print, place->window, offset);
        close_struct(print);
    }
    rush_put(&print->tables, "}");
}

static void put_map(printer *print, const rush_map *map) {
    rush_put(&print->tables, ".map = &(rush_map)");
    open_struct(print);
    PUT_DIMS(print, map, sizes);
    PUT_DIMS(print, map, start);
    for (int d = 0; d < map->sizes.rank; d++) {
        rush_put(&print->tables, ".axis[%d] = %d, ", d, map->axis[d]);
        if (map->axis[d] == RUSH_NO_AXIS) continue;
        rush_put(&print->tables, ".step[%d] = ", d);
        put_expr(print, &map->step[d]);
        rush_put(&print->tables, ", ");
    }
    close_struct(print);
    rush_put(&print->tables, ",\n");
}

static void put_node(printer *print, const rush_node *node) {
    print->needs->ops[node->op] = true;
    print->needs->multiplies_f64 |= node->op == RUSH_OP_MATMUL && node->dtype == RUSH_F64;
    rush_put(&print->tables, ".node = &(rush_node)");
    open_struct(print);
    put_op(print, node->op, node->dtype);
    put_origin(print, node->origin);
    PUT_NUMBER(print, node, input_count);
    PUT_NUMBER(print, node, expr_count);
    PUT_NUMBER(print, node, attr_count);
    PUT_EXPR(print, node, binds);
    end_line(print);
    PUT_ELEMENTS(print, "exprs", "const rush_expr *", node->exprs, node->expr_count, put_expr,
                 in_rows);
    PUT_ELEMENTS(print, "attrs", "int64_t", node->attrs, node->attr_count, put_i64, in_rows);
    if (node->map) put_map(print, node->map);
    close_struct(print);
    rush_put(&print->tables, ",\n");
}

static void put_band(printer *print, const rush_band *band) {
    rush_put(&print->tables, ".band = &(rush_band)");
    open_struct(print);
    PUT_EXPR(print, band, units);
    PUT_NUMBER(print, band, partial_count);
    PUT_NUMBER(print, band, is_small);
    end_line(print);
    PUT_EXPRS(print, band, tile_bytes);
    PUT_LIST(print, band, launches, "rush_launch *", put_launch, on_lines);
    if (band->draw.node) {
        rush_put(&print->tables, ".draw = ");
        open_struct(print);
        put_node(print, band->draw.node);
        PUT_EXPR(print, &band->draw, count);
        put_real(print, "price.value", band->draw.price.value);
        put_real(print, "price.skip", band->draw.price.skip);
        rush_put(&print->tables, ".pointer = ");
        put_pointer(print, &band->draw.pointer);
        close_struct(print);
    }
    close_struct(print);
    rush_put(&print->tables, ",\n");
}

static void put_passing(printer *print, const rush_passing *passing) {
    open_struct(print);
    PUT_NUMBER(print, passing, cell);
    PUT_EXPR(print, passing, bytes);
    PUT_NUMBER(print, passing, buffer);
    close_struct(print);
}

static void put_chain(printer *print, const rush_chain *chain) {
    rush_put(&print->tables, ".chain = &(rush_chain)");
    open_struct(print);
    PUT_EXPR(print, chain, units);
    PUT_NUMBER(print, chain, granule);
    end_line(print);
    PUT_LIST(print, chain, passing, "rush_passing", put_passing, on_lines);
    PUT_EXPRS(print, chain, buffer_bytes);
    close_struct(print);
    rush_put(&print->tables, ",\n");
}

#define NAMED(enumerator)                                                                          \
    case enumerator: return #enumerator

static const char *step_kind_name(rush_step_kind kind) {
    switch (kind) {
        NAMED(RUSH_STEP_BAND);
        NAMED(RUSH_STEP_NODE);
        NAMED(RUSH_STEP_COPY);
        NAMED(RUSH_STEP_ALLOCATE);
        NAMED(RUSH_STEP_RELEASE);
        NAMED(RUSH_STEP_SAVE);
        NAMED(RUSH_STEP_SAVE_GENERATOR);
        NAMED(RUSH_STEP_ADOPT);
        NAMED(RUSH_STEP_CHAIN);
        NAMED(RUSH_STEP_BUNDLE);
    }
    return NULL;
}

static const char *home_name(rush_home home) {
    switch (home) {
        NAMED(RUSH_IN_ARENA);
        NAMED(RUSH_IN_TILE);
        NAMED(RUSH_IN_INPUT);
        NAMED(RUSH_IN_PARAMETER);
        NAMED(RUSH_IN_CONSTANT);
        NAMED(RUSH_IN_RESULT);
    }
    return NULL;
}

static void put_step(printer *print, const rush_step *step) {
    open_struct(print);
    rush_put(&print->tables, ".kind = %s, ", step_kind_name(step->kind));
    PUT_NUMBER(print, step, number);
    PUT_NUMBER(print, step, undoable);
    PUT_NUMBER(print, step, writes_own_memory);
    PUT_NUMBER(print, step, discarded);
    end_line(print);
    PUT_EXPRS(print, step, evaluate);
    if (step->band) put_band(print, step->band);
    if (step->chain) put_chain(print, step->chain);
    if (step->node) put_node(print, step->node);
    int input_count = step->node ? step->node->input_count : step->inputs != NULL;
    PUT_ELEMENTS(print, "inputs", "rush_place", step->inputs, input_count, put_place, on_lines);
    if (step->result.cell || step->result.window) {
        rush_put(&print->tables, ".result = ");
        put_place(print, &step->result);
    }
    close_struct(print);
}

/* Blocks --------------------------------------------------------------------------------------- */

static void define_constant(printer *print, const rush_link *link) {
    enum { ROW = 16 };
    rush_writer *out = &print->numbers;
    rush_table_add(&print->arena, &print->known_constants, (uintptr_t)link,
                   rush_arena_copy(&print->arena, &print->constant_count, sizeof(int)));
    rush_put(out, "static _Alignas(64) const uint8_t constant_%d[] = {", print->constant_count++);
    for (size_t i = 0; i < link->constant_bytes; i++)
        rush_put(out, "%s%d,", i % ROW ? " " : "\n    ", ((const uint8_t *)link->constant)[i]);
    rush_put_line(out, "%s};", link->constant_bytes ? "" : "0");
}

static void put_link(printer *print, const rush_link *link) {
    rush_put(&print->tables, "{.cell = %d, .home = %s, .number = %d", link->cell,
             home_name(link->home), link->number);
    if (link->constant) {
        rush_put(&print->tables, ", .constant = constant_%d", print->constant_count);
        define_constant(print, link);
    }
    rush_put(&print->tables, "}");
}

static void put_slot(printer *print, const rush_slot *slot) {
    open_struct(print);
    PUT_EXPR(print, slot, bytes);
    PUT_NUMBER(print, slot, kept);
    close_struct(print);
}

static void put_event(printer *print, const rush_event *event) {
    open_struct(print);
    PUT_NUMBER(print, event, step);
    PUT_NUMBER(print, event, number);
    PUT_EXPR(print, event, bytes);
    close_struct(print);
}

static void put_expr_list(printer *print, const rush_expr_list *list) {
    open_struct(print);
    PUT_NUMBER(print, list, count);
    PUT_ELEMENTS(print, "items", "const rush_expr *", list->items, list->count, put_expr, in_rows);
    close_struct(print);
}

static void put_plan(printer *print, const rush_plan *plan) {
    rush_put(&print->tables, ".plan = &(rush_plan)");
    open_struct(print);
    PUT_NUMBER(print, plan, cell_count);
    end_line(print);
    PUT_LIST(print, plan, conditions, "rush_expr_list", put_expr_list, on_lines);
    PUT_EXPRS(print, plan, symbols);
    PUT_EXPRS(print, plan, on_entry);
    PUT_LIST(print, plan, slots, "rush_slot", put_slot, on_lines);
    PUT_LIST(print, plan, imports, "rush_link", put_link, on_lines);
    PUT_LIST(print, plan, steps, "rush_step", put_step, on_lines);
    PUT_LIST(print, plan, lifetimes, "rush_event", put_event, on_lines);
    PUT_LIST(print, plan, drops, "rush_event", put_event, on_lines);
    PUT_EXPRS(print, plan, on_exit);
    PUT_LIST(print, plan, exports, "rush_link", put_link, on_lines);
    PUT_LIST(print, plan, results, "rush_place", put_place, on_lines);
    close_struct(print);
}

static void put_successor(printer *print, rush_block *const *block) {
    rush_put(&print->tables, "&block_%d%s", (*block)->id, print->suffix);
}

static void put_block(printer *print, const rush_block *block) {
    open_struct(print);
    PUT_NUMBER(print, block, id);
    PUT_NUMBER(print, block, returns);
    PUT_NUMBER(print, block, is_join);
    if (block->parent && block->parent->parent)
        rush_put(&print->tables, ".parent = &block_%d%s, ", block->parent->id, print->suffix);
    if (block->jump)
        rush_put(&print->tables, ".jump = &block_%d%s, ", block->jump->id, print->suffix);
    end_line(print);
    PUT_EXPRS(print, block, conditions);
    PUT_LIST(print, block, successors, "rush_block *", put_successor, in_rows);
    PUT_EXPRS(print, block, results.numbers);
    if (block->plan) put_plan(print, block->plan);
    close_struct(print);
}

static void define_block(printer *print, const rush_block *block) {
    rush_writer *out = &print->tables;
    rush_put(out, "\n/* %s", block->is_join ? "A join" : "A block");
    if (block->origin.file) {
        rush_put(out, " from ");
        rush_put_origin(out, block->origin);
    }
    RUSH_EACH (condition, block->conditions) {
        rush_put(out, condition == block->conditions.items ? ", if " : " and ");
        rush_print_expr(out, *condition);
    }
    rush_put(out, ". */\nstatic rush_block block_%d%s = ", block->id, print->suffix);
    put_block(print, block);
    rush_put_line(out, ";");
}

/* Hot functions -------------------------------------------------------------------------------- */

static void put_hot_block(printer *print, const rush_block *const *block) {
    if ((*block)->parent)
        rush_put(&print->tables, "&block_%d%s", (*block)->id, print->suffix);
    else
        rush_put(&print->tables, "&program%s.graph.root", print->suffix);
}

static void put_elementary(printer *print, const rush_reference *reference) {
    const uint64_t key = (uintptr_t)reference->address.data;
    if (!rush_table_find(&print->known_elementaries, key, NULL, NULL)) {
        rush_table_add(&print->arena, &print->known_elementaries, key, reference);
        rush_define_elementary(&print->kernels, reference->op, reference->dtype, print->needs);
    }
    rush_put_elementary_name(&print->tables, reference->op, reference->dtype);
}

static void put_reference(printer *print, const rush_reference *reference) {
    rush_writer *out = &print->tables;
    if (reference->is_real) {
        rush_put(out, "{.bits = 0x%" PRIx64 "}", reference->address.bits);
        return;
    }
    if (reference->constant) {
        const int *number =
            rush_table_find(&print->known_constants, (uintptr_t)reference->constant, NULL, NULL);
        rush_put(out, number ? "{constant_%d}" : "{0}", number ? *number : 0);
        return;
    }
    rush_put(out, "{.function = (void (*)(void))");
    if (reference->name)
        rush_put(out, "%s", reference->name);
    else if (reference->launch)
        rush_put(out, "kernel_%d", kernel_number(print, reference->launch));
    else
        put_elementary(print, reference);
    rush_put(out, "}");
}

static void define_hot_function(printer *print, const rush_hot_source *source) {
    const rush_hot_function *function = &source->function;
    rush_define_hot_code(&print->kernels, print->hot_count, source);
    rush_put(&print->tables, "\nstatic const rush_hot_function hot_%d = ", print->hot_count);
    open_struct(print);
    rush_put(&print->tables, ".code = hot_code_%d, ", print->hot_count++);
    PUT_NUMBER(print, function, join_count);
    PUT_NUMBER(print, function, most_parameters);
    PUT_NUMBER(print, function, most_exports);
    end_line(print);
    PUT_NUMBER(print, function, temporary_bytes);
    PUT_NUMBER(print, function, lasting_bytes);
    PUT_NUMBER(print, function, enough_jumps);
    end_line(print);
    PUT_LIST(print, function, blocks, "const rush_block *", put_hot_block, in_rows);
    PUT_LIST(print, function, jumpers, "const rush_block *", put_hot_block, in_rows);
    PUT_ELEMENTS(print, "addresses", "rush_address", source->references.items,
                 source->references.count, put_reference, on_lines);
    close_struct(print);
    rush_put_line(&print->tables, ";");
}

/* Returns whether the program has any. */
static bool define_hot_functions(printer *print, const rush_program *program) {
    rush_writer *out = &print->tables;
    const rush_hot_sources sources = rush_choose_hot_functions(&print->arena, program);
    if (!sources.count) return false;
    int number = print->hot_count;
    rush_put_line(out, "\nstatic const rush_program program%s;", print->suffix);
    RUSH_EACH (source, sources) define_hot_function(print, source);
    bool *entered = RUSH_NEW(&print->arena, bool, program->graph.block_count + 1);
    rush_open_block(out, "\nstatic rush_heat heat%s[%d] =", print->suffix,
                    program->graph.block_count + 1);
    RUSH_EACH (source, sources) {
        for (int k = 0; k < source->blocks.count; k++) {
            const int id = source->function.blocks.items[k]->id;
            if (!source->blocks.items[k].is_entry || entered[id]) continue;
            entered[id] = true;
            rush_put_line(out, "[%d] = {&(rush_hot_entry){&hot_%d, %d}},", id, number, k);
        }
        number++;
    }
    out->depth--;
    rush_put_line(out, "};");
    return true;
}

/* Programs ------------------------------------------------------------------------------------- */

static void put_input(printer *print, const rush_input *input) {
    open_struct(print);
    rush_put(&print->tables, ".dtype = %s, ", rush_dtype_enumerator(input->dtype));
    PUT_DIMS(print, input, sizes);
    PUT_DIMS(print, input, strides);
    close_struct(print);
}

static void put_generator(printer *print, const rush_generator_kind *kind) {
    rush_put(&print->tables,
             *kind == RUSH_PYTHON_GENERATOR ? "RUSH_PYTHON_GENERATOR" : "RUSH_TORCH_GENERATOR");
}

void rush_define_program(printer *print, const rush_program *program) {
    rush_writer *out = &print->tables;
    print->used = RUSH_NEW(&print->arena, bool, program->graph.exprs.all.count);
    rush_put(out, "\n");
    RUSH_EACH_BLOCK (block, program) {
        if (block->parent)
            rush_put_line(out, "static rush_block block_%d%s;", block->id, print->suffix);
    }
    RUSH_EACH_BLOCK (block, program) {
        if (block->parent) define_block(print, block);
    }
    const bool has_heat = define_hot_functions(print, program);
    rush_put(out, "\nstatic const rush_program program%s = ", print->suffix);
    open_struct(print);
    if (has_heat) rush_put(out, ".heat = heat%s, ", print->suffix);
    PUT_NUMBER(print, program, kept_count);
    PUT_NUMBER(print, program, most_cells);
    PUT_NUMBER(print, program, has_joins);
    PUT_NUMBER(print, program, graph.exprs.all.count);
    end_line(print);
    PUT_LIST(print, program, saved_inputs, "int", put_int, in_rows);
    PUT_LIST(print, program, graph.inputs, "rush_input", put_input, on_lines);
    PUT_EXPRS(print, program, graph.numbers);
    PUT_LIST(print, program, graph.generators, "rush_generator_kind", put_generator, in_rows);
    rush_put(out, ".graph.root = ");
    put_block(print, &program->graph.root);
    close_struct(print);
    rush_put_line(out, ";");
    define_used_exprs(print, &program->graph.exprs);
}
