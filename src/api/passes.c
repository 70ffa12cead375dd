#include "api/passes.h"

#include "ir/literals.h"
#include "ir/print_expr.h"

#define EACH_BLOCK(block, program)                                                                 \
    for (const rush_block *block = &(program)->graph.root; (block = rush_block_next(block));)

/* A body exports each of the block's results once, in their order. */
static const rush_block *body_of(void *arena, const rush_block *block) {
    if (block->is_join) return block;
    const rush_body *body = &block->plan->body;
    rush_block *shown = rush_arena_copy(arena, block, sizeof *block);
    shown->nodes = body->block->nodes;
    RUSH_MOVE_LIST(arena, shown->results.tensors);
    rush_table exported = {0};
    RUSH_EACH (result, shown->results.tensors) {
        rush_node *export = rush_table_find(&exported, (uintptr_t)result->value, NULL, NULL);
        if (!export) {
            export = body->exports.items[exported.count];
            rush_table_add(arena, &exported, (uintptr_t)result->value, export);
        }
        result->value = export;
    }
    return shown;
}

void rush_print_simplified(rush_writer *out, rush_program *program, const rush_names *names) {
    rush_arena arena = {0};
    rush_print_graph_with(out, &program->graph, names, body_of, &arena);
    rush_arena_free(&arena);
}

static void put_expr(rush_writer *out, const rush_names *names, const char *before,
                     const rush_expr *expr) {
    rush_put(out, "%s", before);
    rush_spell(&(rush_speller){.out = out, .names = names, .budget = RUSH_LONGEST_REPORTED}, expr,
               RUSH_BINDS_PRODUCT);
}

static void put_address(rush_writer *out, const rush_names *names, const rush_statement *access) {
    rush_put(out, " ");
    if (access->memory) rush_print_name(out, access->memory);
    const char *lead = "[";
    for (int d = 0; d < access->strides.rank; d++) {
        if (rush_is(access->strides.at[d], 0)) continue;
        rush_put(out, "%si%d", lead, d);
        if (!rush_is(access->strides.at[d], 1)) put_expr(out, names, " * ", access->strides.at[d]);
        lead = " + ";
    }
    if (*lead == '[' || !rush_is(access->offset, 0)) put_expr(out, names, lead, access->offset);
    rush_put(out, "]");
}

static void print_statement(rush_writer *out, const rush_names *names,
                            const rush_statement *statement, int number) {
    if (!rush_statement_writes(statement) && statement->op != RUSH_OP_CHECK)
        rush_put(out, "v%d: %s = ", number, rush_dtype_name(statement->dtype));
    rush_put(out, "%s", rush_ops[statement->op].name);
    if (statement->number) put_expr(out, names, " ", statement->number);
    if (statement->offset) put_address(out, names, statement);
    for (int k = 0; k < statement->arg_count; k++)
        rush_put(out, "%s v%d", k || statement->offset ? "," : "", statement->args[k]);
    rush_put(out, "\n");
}

static void print_kernel(rush_writer *out, const rush_names *names, const rush_kernel *kernel,
                         bool joins) {
    rush_put(out, "kernel");
    for (int d = 0; d < kernel->extents.rank; d++) {
        rush_put(out, "%s i%d", d ? "," : "", d);
        put_expr(out, names, " < ", kernel->extents.at[d]);
        rush_put(out, "%s%s", kernel->reduced >> d & 1 ? " reduced" : "",
                 d == kernel->vector_loop ? " in vectors" : "");
    }
    rush_put_line(out, "%s:", joins ? ", tile by tile with the one above" : "");
    out->depth++;
    for (int k = 0; k < kernel->statements.count; k++)
        print_statement(out, names, &kernel->statements.items[k], k);
    out->depth--;
}

static void print_node(rush_writer *out, const rush_step *step) {
    const rush_node *node = step->node;
    if (node->binds || !rush_op_is(node->op, RUSH_NO_TENSOR)) {
        rush_print_name(out, node);
        if (!node->binds) rush_put(out, " in cell %d", step->result.cell);
        rush_put(out, " = ");
    }
    rush_put(out, "%s", rush_ops[node->op].name);
    for (int k = 0; k < node->input_count; k++) {
        rush_put(out, "%s ", k ? "," : "");
        rush_print_name(out, node->inputs[k]);
    }
    rush_put_line(out, "%s", step->discarded ? ", only to advance its generator" : "");
}

static void print_band(rush_writer *out, const rush_names *names, const rush_band *band) {
    const rush_node *draw = band->draw.node;
    if (draw) print_node(out, &(rush_step){.node = draw, .result.cell = band->draw.pointer.cell});
    for (int k = 0; k < band->launches.count; k++)
        print_kernel(out, names, band->launches.items[k]->kernel, k > 0 || draw);
}

static void print_step(rush_writer *out, const rush_names *names, const rush_step *step) {
    int cell = step->result.cell;
    switch (step->kind) {
    case RUSH_STEP_BAND: print_band(out, names, step->band); break;
    case RUSH_STEP_CHAIN:
        rush_put_line(out, "the next %d steps may run a stretch of rows at a time", step->number);
        break;
    case RUSH_STEP_BUNDLE:
        rush_put_line(out, "the next %d steps may run side by side", step->number);
        break;
    case RUSH_STEP_NODE: print_node(out, step); break;
    case RUSH_STEP_COPY:
        rush_put_line(out, "copy cell %d to cell %d", step->inputs->cell, cell);
        break;
    case RUSH_STEP_ALLOCATE: rush_put_line(out, "allocate cell %d", cell); break;
    case RUSH_STEP_ADOPT: rush_put_line(out, "hand cell %d to the host", cell); break;
    case RUSH_STEP_RELEASE: rush_put_line(out, "release cell %d", cell); break;
    case RUSH_STEP_SAVE: rush_put_line(out, "save cell %d for undo", cell); break;
    case RUSH_STEP_SAVE_GENERATOR:
        rush_put_line(out, "save generator %d for undo", step->number);
        break;
    }
}

static void print_link(rush_writer *out, const rush_names *names, const rush_plan *plan,
                       const rush_link *link) {
    rush_put(out, "cell %d is ", link->cell);
    if (link->home == RUSH_IN_INPUT) {
        rush_put(out, "input ");
        rush_print_declared(out, names->inputs.items[link->number]);
    } else if (link->home == RUSH_IN_ARENA) {
        rush_put(out, "slot %d", link->number);
        put_expr(out, names, ", of ", plan->slots.items[link->number].bytes);
        rush_put(out, " bytes");
    } else {
        rush_put(out, "%s",
                 link->home == RUSH_IN_CONSTANT ? "a constant" : "from an earlier block");
    }
    rush_put(out, "\n");
}

void rush_print_scheduled(rush_writer *out, rush_program *program, const rush_names *names) {
    EACH_BLOCK (block, program) {
        if (block->is_join) continue;
        rush_put_line(out, "block b%d:", block->id);
        out->depth++;
        RUSH_EACH (link, block->plan->imports) print_link(out, names, block->plan, link);
        RUSH_EACH (step, block->plan->steps) print_step(out, names, step);
        out->depth--;
    }
}

void rush_print_generated(rush_writer *out, rush_program *program, const rush_names *names) {
    (void)names;
    EACH_BLOCK (block, program) {
        for (int k = 0; k < block->plan->sources.count; k++)
            rush_put_line(out,
                          "int b%d_kernel%d(char *const *pointers, const rush_scalar *numbers, "
                          "rush_i64 begin, "
                          "rush_i64 end) {\n%s}",
                          block->id, k, block->plan->sources.items[k]->body);
    }
}
