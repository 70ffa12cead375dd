/* The blocks below a join are nested C blocks, so each sees the values of those above it. A join's
 * parameters are variables of the whole function, which a jump assigns.
 *
 * A value that is too large for variables, and outlives its block, has a ring of buffers. It takes
 * the first that no parameter still points to, so a jump never copies one. */
#include <math.h>
#include <stdlib.h>

#include "hot/defer.h"
#include "hot/printer.h"
#include "support/pool.h"

enum {
    LONGEST_TEXT = 160 << 10, /* of a function, after which it takes no more blocks */
    DEEPEST = 64,
    INTERPRETER_SLOWDOWN = 8, /* on small steps */
    MOST_LASTING_BYTES = 1 << 20,
    /* In nanoseconds. */
    BLOCK_GAIN = 30,
    CELL_GAIN = 4,
    NUMBER_GAIN = 3,
    MOST_WORK_FOR_A_STEP = 1000, /* in the mean, beyond which the interpreter hardly shows */
    WORK_BETWEEN_PAUSES = 200000,
};

typedef struct {
    const rush_block *block; /* or the root */
    int number;
    RUSH_LIST(const char *) numbers;
    RUSH_LIST(variable) tensors;
} join;

typedef struct {
    printer print;
    rush_block_filter *is_wanted;
    const void *context;
    RUSH_LIST(join *) joins;
    const join *current;
    double work; /* of all its blocks */
} function_printer;

static int add_block(printer *print, const rush_block *block) {
    RUSH_PUSH(print->arena, print->source.function.blocks, block);
    RUSH_PUSH(print->arena, print->source.blocks, (rush_printed_block){0});
    return print->source.blocks.count - 1;
}

/* Variables ------------------------------------------------------------------------------------ */

static bool fits_variables(rush_dtype dtype, int count) {
    return count && count <= RUSH_MOST_LOCAL_ELEMENTS && rush_hot_type(dtype);
}

static int bytes_of(rush_dtype dtype, int count) { return count * (int)rush_dtype_size(dtype); }

/* 0 unless the elements fill a stretch of memory that is known and not large. */
static int dense_count(const rush_node *tensor) {
    if (!rush_dims_constant(&tensor->sizes) || !rush_dims_constant(&tensor->strides)) return 0;
    double span = 1;
    for (int d = 0; d < tensor->sizes.rank; d++)
        span += (rush_typical(tensor->sizes.at[d]) - 1) * fabs(rush_typical(tensor->strides.at[d]));
    return span == rush_typical_count(&tensor->sizes) && span < RUSH_LARGE_VALUE ? (int)span : 0;
}

static int take_lasting(printer *print, int bytes) {
    print->source.function.lasting_bytes += bytes;
    return print->source.function.lasting_bytes - bytes;
}

static variable new_variable(printer *print, rush_dtype dtype, int count) {
    return (variable){rush_hot_name(print, 't'), fits_variables(dtype, count), .dtype = dtype,
                      .count = count, .spill = -1};
}

static void declare(rush_writer *out, const variable *value) {
    if (value->is_local)
        rush_put_line(out, "%s %s[%d];", rush_hot_type(value->dtype), value->name, value->count);
    else
        rush_put_line(out, "char *%s;", value->name);
}

static const char *element(printer *print, const variable *base, rush_dtype dtype, int index) {
    return rush_hot_element(print, base, dtype, NULL, rush_hot_text(print, "%d", index));
}

/* By value if the target is local. */
static void assign(printer *print, const variable *target, const variable *source) {
    if (!target->is_local) rush_put_line(&print->out, "%s = %s;", target->name, source->name);
    for (int i = 0; target->is_local && i < target->count; i++)
        rush_put_line(&print->out, "%s = %s;", element(print, target, target->dtype, i),
                      element(print, source, target->dtype, i));
}

static void hand_back(printer *print, const char *list, int place, const variable *value) {
    const variable memory = {.name = value->is_local
                                         ? rush_hot_text(print, "(lasting + %d)", value->spill)
                                         : value->name};
    for (int i = 0; value->is_local && i < value->count; i++)
        rush_put_line(&print->out, "%s = %s;", element(print, &memory, value->dtype, i),
                      element(print, value, value->dtype, i));
    rush_put_line(&print->out, "state->%s[%d] = %s;", list, place, memory.name);
}

static bool may_share(const variable *parameter, const variable *value) {
    return !parameter->is_local &&
           (!parameter->count ||
            bytes_of(parameter->dtype, parameter->count) == bytes_of(value->dtype, value->count));
}

static void take_from_ring(function_printer *work, const variable *value) {
    printer *print = &work->print;
    const int bytes = (int)rush_skewed((size_t)bytes_of(value->dtype, value->count));
    const char *taken = NULL;
    rush_put_line(&print->out, "%s = lasting + %d;", value->name, take_lasting(print, bytes));
    RUSH_EACH (parameter, work->current->tensors) {
        if (!may_share(parameter, value)) continue;
        take_lasting(print, bytes);
        taken = rush_hot_text(print, "%s%s%s == %s", taken ? taken : "", taken ? " || " : "",
                              value->name, parameter->name);
    }
    if (taken) rush_put_line(&print->out, "while (%s) %s += %d;", taken, value->name, bytes);
}

static const variable *slot_variable(function_printer *work, const rush_plan *plan,
                                     const rush_link *link, const int *offsets) {
    printer *print = &work->print;
    variable value = new_variable(print, link->dtype, link->count);
    declare(&print->out, &value);
    if (!plan->slots.items[link->number].kept) {
        if (!value.is_local)
            rush_put_line(&print->out, "%s = temporary + %d;", value.name, offsets[link->number]);
    } else if (value.is_local) {
        value.spill = take_lasting(print, RUSH_CACHE_LINE);
    } else {
        take_from_ring(work, &value);
    }
    return rush_arena_copy(print->arena, &value, sizeof value);
}

static const variable *shared_variable(printer *print, const rush_link *link) {
    const variable value = {rush_hot_name(print, 't'), .is_shared = true};
    const char *address =
        link->home == RUSH_IN_INPUT
            ? rush_hot_text(print, "inputs[%d]", link->number)
            : rush_hot_refer(print, (rush_reference){{link->constant}, .constant = link});
    rush_put_line(&print->out, "char *const %s = (char *)%s.data;", value.name, address);
    return rush_arena_copy(print->arena, &value, sizeof value);
}

static void declare_cells(function_printer *work, const rush_plan *plan) {
    printer *print = &work->print;
    int *offsets = RUSH_NEW(print->arena, int, plan->slots.count), bytes = 0;
    for (int k = 0; k < plan->slots.count; k++) {
        offsets[k] = bytes;
        if (!plan->slots.items[k].kept)
            bytes += (int)rush_skewed((size_t)plan->slots.items[k].bytes->value.i);
    }
    print->source.function.temporary_bytes =
        RUSH_MAX(print->source.function.temporary_bytes, bytes);
    print->cells = RUSH_NEW(print->arena, const variable *, plan->cell_count);
    RUSH_EACH (link, plan->imports)
        print->cells[link->cell] = link->home == RUSH_IN_PARAMETER ? print->kept[link->number]
                                   : link->home == RUSH_IN_ARENA
                                       ? slot_variable(work, plan, link, offsets)
                                       : shared_variable(print, link);
}

/* Which blocks can be printed ------------------------------------------------------------------ */

/* A cell as the code would have it. One that no link names is the host's. */
static variable outline_of(const printer *print, const rush_plan *plan, int cell) {
    RUSH_EACH (link, plan->imports) {
        if (link->cell == cell && link->home == RUSH_IN_PARAMETER)
            return *print->kept[link->number];
        if (link->cell == cell && link->home == RUSH_IN_ARENA)
            return (variable){.is_local = fits_variables(link->dtype, link->count),
                              .dtype = link->dtype,
                              .count = link->count};
    }
    return (variable){.is_shared = true};
}

static bool can_pass(const variable *value, const rush_node *parameter) {
    const int count = dense_count(parameter);
    if (value->is_shared || (value->is_local && !fits_variables(parameter->dtype, count)))
        return false;
    return !count || !value->count ||
           bytes_of(parameter->dtype, count) == bytes_of(value->dtype, value->count);
}

static bool can_hand_on(const printer *print, const rush_block *block) {
    const rush_plan *plan = block->plan;
    RUSH_EACH (link, plan->exports) {
        if (outline_of(print, plan, link->cell).is_shared) return false;
    }
    for (int k = 0; k < plan->results.count; k++) {
        const variable value = outline_of(print, plan, plan->results.items[k].cell);
        if (block->returns
                ? !value.is_shared
                : !can_pass(&value, block->jump->nodes.items[block->results.numbers.count + k]))
            return false;
    }
    return true;
}

static double work_of(const rush_block *block) {
    double work = 0;
    RUSH_EACH (step, block->plan->steps) work += rush_hot_step_work(block, step);
    return work;
}

static bool can_print(const function_printer *work, const rush_block *block) {
    const printer *print = &work->print;
    const rush_plan *plan = block->plan;
    if (block->is_join || !work->is_wanted(work->context, block) || block->depth > DEEPEST ||
        print->out.length > LONGEST_TEXT || plan->steps.count > RUSH_MOST_HOT_STEPS ||
        print->source.function.lasting_bytes > MOST_LASTING_BYTES || plan->lifetimes.count)
        return false;
    RUSH_EACH (slot, plan->slots) {
        if (!rush_is_constant(slot->bytes)) return false;
    }
    return work_of(block) <= MOST_WORK_FOR_A_STEP * (plan->steps.count + 2.0) &&
           can_hand_on(print, block);
}

/* Joins and jumps ------------------------------------------------------------------------------ */

static join *join_for(function_printer *work, const rush_block *block) {
    printer *print = &work->print;
    RUSH_EACH (known, work->joins) {
        if ((*known)->block == block) return *known;
    }
    join *made = RUSH_NEW(print->arena, join, 1);
    *made = (join){.block = block, .number = add_block(print, block)};
    RUSH_EACH (node, block->nodes) {
        if ((*node)->binds) {
            const char *name = rush_hot_name(print, 'n');
            RUSH_PUSH(print->arena, made->numbers, name);
            rush_put_line(&print->declarations, "%s %s;", rush_hot_number_type((*node)->binds),
                          name);
            continue;
        }
        variable value = new_variable(print, (*node)->dtype, dense_count(*node));
        if (value.is_local) value.spill = take_lasting(print, RUSH_CACHE_LINE);
        RUSH_PUSH(print->arena, made->tensors, value);
        declare(&print->declarations, &value);
    }
    print->source.function.most_parameters =
        RUSH_MAX(print->source.function.most_parameters, made->tensors.count);
    RUSH_PUSH(print->arena, work->joins, made);
    return made;
}

/* A loop's arguments are made from the very parameters that they replace. */
static void pass_arguments(function_printer *work, const rush_block *block, const join *target) {
    printer *print = &work->print;
    const bool overlap = target == work->current;
    const char **numbers = RUSH_NEW(print->arena, const char *, target->numbers.count);
    variable *tensors = RUSH_NEW(print->arena, variable, target->tensors.count);
    for (int k = 0; k < target->numbers.count; k++) {
        const rush_expr *number = block->results.numbers.items[k];
        const char *value = rush_hot_number(print, number);
        numbers[k] = overlap ? rush_hot_name(print, 'n') : value;
        if (overlap)
            rush_put_line(&print->out, "const %s %s = %s;", rush_hot_number_type(number),
                          numbers[k], value);
    }
    for (int k = 0; k < target->tensors.count; k++) {
        const variable *value = print->cells[block->plan->results.items[k].cell];
        const variable *parameter = &target->tensors.items[k];
        tensors[k] = *value;
        if (!overlap) continue;
        tensors[k] = new_variable(print, parameter->dtype, parameter->count);
        declare(&print->out, &tensors[k]);
        assign(print, &tensors[k], value);
    }
    for (int k = 0; k < target->numbers.count; k++)
        rush_put_line(&print->out, "%s = %s;", target->numbers.items[k], numbers[k]);
    for (int k = 0; k < target->tensors.count; k++)
        assign(print, &target->tensors.items[k], &tensors[k]);
}

static void print_jump(function_printer *work, const rush_block *block) {
    printer *print = &work->print;
    const join *target = join_for(work, block->jump);
    pass_arguments(work, block, target);
    const int tally = print->source.function.jumpers.count;
    RUSH_PUSH(print->arena, print->source.function.jumpers, block);
    rush_put_line(&print->out, "tallies[%d].count++, tallies[%d].last = ++jumps;", tally, tally);
    /* Every loop has a jump to a join that was met no later. */
    if (target->number <= work->current->number) {
        print->source.has_loop = print->source.blocks.items[target->number].is_entry = true;
        rush_put_line(&print->out, "if (RUSH_SELDOM(jumps >= state->enough_jumps)) goto end_%d;",
                      target->number);
    }
    rush_put_line(&print->out, "goto join_%d;", target->number);
}

/* Blocks --------------------------------------------------------------------------------------- */

static void print_return(printer *print, const rush_block *block) {
    RUSH_EACH (result, block->plan->results) {
        rush_hot_publish_window(print, result->window);
        RUSH_EACH (link, block->plan->imports) {
            if (link->cell != result->cell) continue;
            if (link->home == RUSH_IN_INPUT)
                rush_put_line(&print->out, "cells[%d] = inputs[%d];", link->cell, link->number);
            else
                rush_put_line(&print->out, "cells[%d] = (rush_cell){%s, 0, 0};", link->cell,
                              print->cells[link->cell]->name);
        }
    }
    RUSH_EACH (number, block->results.numbers) rush_hot_publish(print, *number);
}

static void print_conditions(printer *print, const rush_block *block, const char *otherwise) {
    for (int k = 0; k < block->conditions.count; k++) {
        rush_hot_evaluate(print, &block->plan->conditions.items[k], otherwise);
        rush_put_line(&print->out, "if (!%s) %s",
                      rush_hot_number(print, block->conditions.items[k]), otherwise);
    }
}

static void print_steps(function_printer *work, const rush_block *block, int number) {
    printer *print = &work->print;
    const rush_plan *plan = block->plan;
    print->block = number;
    print->step = -1;
    rush_hot_evaluate(print, &plan->on_entry, rush_hot_fail(print, true));
    declare_cells(work, plan);
    double gain =
        BLOCK_GAIN + CELL_GAIN * (plan->cell_count + plan->exports.count + plan->results.count);
    for (print->step = 0; print->step < plan->steps.count; print->step++)
        gain += rush_hot_print_step(print, &plan->steps.items[print->step]);
    print->step = -1;
    rush_hot_evaluate(print, &plan->on_exit, rush_hot_fail(print, true));
    print->source.blocks.items[number].gain = gain + rush_deferred_loss(plan);
    work->work += print->source.blocks.items[number].work =
        work_of(block) + gain / INTERPRETER_SLOWDOWN;
}

static void print_successors(function_printer *work, const rush_block *block, int number,
                             int exports);

/* Each block hands back its own values, and leaves the rest to the one above it. */
static void print_block(function_printer *work, const rush_block *block, int parent, int exports) {
    printer *print = &work->print;
    const rush_plan *plan = block->plan;
    const int number = add_block(print, block);
    print_steps(work, block, number);
    if (block->jump) print_jump(work, block);
    if (block->returns) print_return(print, block);
    if (block->jump) return;
    RUSH_EACH (link, plan->exports) print->kept[link->number] = print->cells[link->cell];
    print_successors(work, block, number, exports + plan->exports.count);
    RUSH_EACH (link, plan->exports)
        hand_back(print, "exports", exports++, print->kept[link->number]);
    print->source.function.most_exports = RUSH_MAX(print->source.function.most_exports, exports);
    RUSH_EACH (step, plan->steps) {
        if (step->node) rush_hot_publish(print, step->node->binds);
    }
    rush_put_line(&print->out, "goto leave_%d;", parent);
}

static void print_successors(function_printer *work, const rush_block *block, int number,
                             int exports) {
    printer *print = &work->print;
    int count = block->successors.count;
    while (count && !can_print(work, block->successors.items[count - 1])) count--;
    for (int k = 0; k < count; k++) {
        const rush_block *next = block->successors.items[k];
        if (next->is_join) continue;
        const int scope = print->in_scope.count, place = print->source.blocks.count;
        rush_open_block(&print->out, "%s", "");
        print_conditions(print, next, rush_hot_text(print, "goto after_%d_%d;", number, k));
        if (can_print(work, next)) {
            print_block(work, next, number, exports);
            print->source.blocks.items[place].gain += NUMBER_GAIN * (print->in_scope.count - scope);
        } else {
            rush_put_line(&print->out, "goto end_%d;", number);
        }
        rush_close_block(&print->out);
        rush_put_line(&print->out, "after_%d_%d:;", number, k);
        rush_hot_leave_scope(print, scope);
    }
    rush_put_line(&print->out, "end_%d: outcome = %d;", number, number);
    rush_put_line(&print->out, "leave_%d:;", number);
}

static void print_join(function_printer *work, const join *start) {
    printer *print = &work->print;
    static const rush_plan ROOT_PLAN;
    const rush_plan *plan = start->block->is_join ? start->block->plan : &ROOT_PLAN;
    work->current = start;
    for (int k = 0; k < plan->symbols.count; k++)
        rush_hot_bring_into_scope(print, plan->symbols.items[k], start->numbers.items[k]);
    RUSH_EACH (link, plan->exports) print->kept[link->number] = &start->tensors.items[link->cell];
    rush_put_line(&print->out, "join_%d:;", start->number);
    print_successors(work, start->block, start->number, 0);
    RUSH_EACH (symbol, plan->symbols) rush_hot_publish(print, *symbol);
    for (int k = 0; k < start->tensors.count; k++)
        hand_back(print, "parameters", k, &start->tensors.items[k]);
    rush_put_line(&print->out, "return outcome;");
    rush_hot_leave_scope(print, 0);
}

/* The function --------------------------------------------------------------------------------- */

static void print_entry(printer *print, const join *entry, bool is_last) {
    rush_open_block(&print->out, "%s",
                    is_last ? "" : rush_hot_text(print, "if (entry == %d)", entry->number));
    for (int k = 0; k < entry->numbers.count; k++) {
        const rush_expr *symbol = entry->block->plan->symbols.items[k];
        rush_put_line(&print->out, "%s = values[%d].%c;", entry->numbers.items[k], symbol->id,
                      rush_hot_number_member(symbol));
    }
    for (int k = 0; k < entry->tensors.count; k++)
        assign(print, &entry->tensors.items[k],
               &(variable){.name = rush_hot_text(print, "state->parameters[%d]", k)});
    rush_put_line(&print->out, "goto join_%d;", entry->number);
    rush_close_block(&print->out);
}

static const char OPENING[] = "(rush_hot_state *state, int entry) {\n"
                              "    rush_number *const values = state->values;\n"
                              "    const rush_cell *const inputs = state->inputs;\n"
                              "    rush_cell *const cells = state->cells;\n"
                              "    const rush_generator *const generators = state->generators;\n"
                              "    const rush_address *const addresses = state->addresses;\n"
                              "    char *const temporary = state->temporary;\n"
                              "    char *const lasting = state->lasting;\n"
                              "    rush_tally *const tallies = state->tallies;\n"
                              "    int64_t jumps = 0;\n"
                              "    int outcome;\n";

static rush_hot_source print_function(rush_arena *arena, const rush_program *program,
                                      const rush_block *start, rush_block_filter *is_wanted,
                                      const void *context, int normals_generator) {
    function_printer work = {
        .print = {.arena = arena,
                  .program = program,
                  .out.depth = 1,
                  .declarations.depth = 1,
                  .normals_generator = normals_generator,
                  .names = RUSH_NEW(arena, const char *, program->graph.exprs.all.count),
                  .kept = RUSH_NEW(arena, const variable *, program->kept_count)},
        .is_wanted = is_wanted,
        .context = context};
    printer *print = &work.print;
    join_for(&work, start);
    print->source.blocks.items[0].is_entry = true;
    for (int k = 0; k < work.joins.count; k++) print_join(&work, work.joins.items[k]);

    const rush_writer joins = print->out;
    print->out = print->declarations;
    for (int k = work.joins.count - 1; k >= 0; k--)
        if (print->source.blocks.items[work.joins.items[k]->number].is_entry)
            print_entry(print, work.joins.items[k], !k);
    print->source.definition =
        rush_hot_text(print, "%s%s%s}", OPENING, print->out.text, joins.text);
    free(print->out.text);
    free(joins.text);
    print->source.function.join_count = work.joins.count;
    print->source.function.enough_jumps = (int)(1 + WORK_BETWEEN_PAUSES / (1 + work.work));
    print->source.function.work_of_a_jump =
        (int)(work.work / RUSH_MAX(print->source.function.jumpers.count, 1));
    return print->source;
}

static bool draws_only_ahead(const rush_hot_source *source, int64_t generator) {
    RUSH_EACH (block, source->function.blocks) {
        if (!(*block)->plan) continue;
        RUSH_EACH (step, (*block)->plan->steps) {
            const rush_node *draw = rush_hot_draw_of(step);
            if (draw && draw->attrs[0] == generator && !rush_hot_can_draw_ahead(step)) return false;
        }
    }
    return true;
}

/* Any other draw from it would make the estimates void. */
static int generator_to_draw_ahead(const rush_hot_source *source) {
    RUSH_EACH (block, source->function.blocks) {
        if (!(*block)->plan || !source->has_loop) continue;
        RUSH_EACH (step, (*block)->plan->steps) {
            if (rush_hot_can_draw_ahead(step))
                return draws_only_ahead(source, step->node->attrs[0]) ? (int)step->node->attrs[0]
                                                                      : -1;
        }
    }
    return -1;
}

rush_hot_source rush_print_hot(rush_arena *arena, const rush_program *program,
                               const rush_block *start, rush_block_filter *is_wanted,
                               const void *context) {
    const rush_hot_source plain = print_function(arena, program, start, is_wanted, context, -1);
    const int generator = generator_to_draw_ahead(&plain);
    if (generator < 0) return plain;
    /* It may not come to the same blocks, since its text differs and counts of runs grow. */
    const rush_hot_source ahead =
        print_function(arena, program, start, is_wanted, context, generator);
    return draws_only_ahead(&ahead, generator) ? ahead : plain;
}
