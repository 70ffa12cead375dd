/* Orders a body's work into steps. A formula joins an earlier kernel over the same loops when that
 * saves a trip through memory. */
#include "schedule/pressure.h"

enum {
    LONGEST_KERNEL = 128, /* statements */
    FURTHEST_KERNEL = 12, /* steps to look back */
};

typedef struct {
    rush_schedule *schedule;
    rush_pressure *pressure;
    rush_arena statements;       /* where kernels grow */
    int first_symbol;            /* the oldest one that this block binds */
    RUSH_LIST(int) symbol_steps; /* which step binds each from there on */
    int after;                   /* the last step that the work in hand must follow */
} fuser;

static int add_step(fuser *fuse, rush_kernel *kernel, rush_node *node) {
    rush_schedule *schedule = fuse->schedule;
    RUSH_PUSH_FREEING(schedule->scratch, schedule->steps,
                      (rush_scheduled){.kernel = kernel, .node = node});
    return schedule->steps.count - 1;
}

static void note_made(fuser *fuse, rush_node *node, const rush_kernel *formula, int step) {
    rush_note_placed(fuse->pressure, node, formula, step);
    rush_placement *placement = rush_placement_of(fuse->schedule, node);
    if (placement->first < 0 || step < placement->first) placement->first = step;
    placement->ready = RUSH_MAX(placement->ready, step);
    if (!rush_op_is(node->op, RUSH_NO_TENSOR))
        RUSH_PUSH(fuse->schedule->scratch, fuse->schedule->steps.items[step].made, node);
}

static void note_symbol(fuser *fuse, const rush_expr *symbol, int step) {
    if (!fuse->symbol_steps.count) fuse->first_symbol = symbol->newest_symbol;
    while (fuse->first_symbol + fuse->symbol_steps.count <= symbol->newest_symbol)
        RUSH_PUSH(fuse->schedule->scratch, fuse->symbol_steps, step);
}

static void follow_expr(fuser *fuse, const rush_expr *expr) {
    if (!expr || !fuse->symbol_steps.count || expr->newest_symbol < fuse->first_symbol) return;
    int place = RUSH_MIN(expr->newest_symbol - fuse->first_symbol, fuse->symbol_steps.count - 1);
    fuse->after = RUSH_MAX(fuse->after, fuse->symbol_steps.items[place]);
}

static const rush_statement *store_for(const rush_kernel *kernel, const rush_statement *load) {
    RUSH_EACH (statement, kernel->statements) {
        if (statement->op == RUSH_OP_STORE && statement->memory == load->memory &&
            rush_same_address(statement, load))
            return statement;
    }
    return NULL;
}

static bool touches(const rush_kernel *kernel, const rush_node *memory) {
    RUSH_EACH (statement, kernel->statements) {
        if (statement->memory == memory) return true;
    }
    return false;
}

/* Reduced loops go innermost, which must not spoil the order in which other work walks memory. */
static bool loops_agree(const rush_kernel *a, const rush_kernel *b) {
    if (!rush_dims_equal(&a->extents, &b->extents)) return false;
    if (a->reduced == b->reduced) return true;
    if (a->reduced && b->reduced) return false;
    uint32_t reduced = a->reduced | b->reduced;
    bool innermost = reduced + (reduced & -reduced) == 1U << a->extents.rank;
    return innermost || rush_typical_count(&a->extents) <= RUSH_SMALL_COUNT;
}

/* Whether 64-bit values in one would halve the lanes of costly work in the other. */
static bool would_slow(const rush_kernel *wide, const rush_kernel *narrow) {
    bool has_wide = false;
    RUSH_EACH (statement, wide->statements) has_wide |= rush_dtype_size(statement->dtype) == 8;
    RUSH_EACH (statement, narrow->statements) {
        if (rush_dtype_size(statement->dtype) == 8) return false;
    }
    return has_wide && rush_kernel_is_costly(narrow) &&
           rush_typical_count(&narrow->extents) > RUSH_SMALL_COUNT;
}

/* The long loop along which it writes neighbouring elements, or -1. */
static int writing_loop(const rush_kernel *kernel) {
    RUSH_EACH (store, kernel->statements) {
        for (int d = 0; store->op == RUSH_OP_STORE && d < kernel->extents.rank; d++)
            if (rush_is(store->strides.at[d], 1) &&
                rush_typical(kernel->extents.at[d]) >= RUSH_MOST_LANES)
                return d;
    }
    return -1;
}

/* Whichever loop the lanes took, one of the two would write them one by one. */
static bool write_across(const rush_kernel *a, const rush_kernel *b) {
    int first = writing_loop(a), second = writing_loop(b);
    return first >= 0 && second >= 0 && first != second;
}

static bool should_join(const fuser *fuse, const rush_node *node, const rush_kernel *formula,
                        int step) {
    const rush_kernel *kernel = fuse->schedule->steps.items[step].kernel;
    if (!kernel || !loops_agree(kernel, formula) ||
        kernel->statements.count + formula->statements.count > LONGEST_KERNEL)
        return false;
    if (would_slow(kernel, formula) || would_slow(formula, kernel) || write_across(kernel, formula))
        return false;
    bool shares = false;
    RUSH_EACH (statement, formula->statements) {
        if (!statement->memory) continue;
        shares |= touches(kernel, statement->memory);
        int ready = rush_placement_of(fuse->schedule, statement->memory)->ready;
        if (statement->op == RUSH_OP_LOAD && ready == step && !store_for(kernel, statement))
            return false;
    }
    return shares && rush_may_hoist(fuse->pressure, node, formula, step);
}

/* A load of what the kernel itself stores takes the value from the register instead. */
static void merge(rush_arena *arena, rush_kernel *kernel, const rush_kernel *formula) {
    int place[formula->statements.count];
    for (int i = 0; i < formula->statements.count; i++) {
        rush_statement statement = formula->statements.items[i];
        for (int k = 0; k < statement.arg_count; k++) statement.args[k] = place[statement.args[k]];
        const rush_statement *store =
            statement.op == RUSH_OP_LOAD ? store_for(kernel, &statement) : NULL;
        place[i] = store ? store->args[0] : rush_kernel_add(arena, kernel, &statement);
    }
    kernel->reduced |= formula->reduced;
}

static int step_for(fuser *fuse, const rush_kernel *formula, const rush_node *node) {
    rush_schedule *schedule = fuse->schedule;
    int inputs_ready = -1;
    fuse->after = -1;
    if (node->op == RUSH_OP_UPDATE)
        fuse->after = rush_placement_of(schedule, rush_memory_of(node->inputs[0]))->ready;
    RUSH_EACH (statement, formula->statements) {
        follow_expr(fuse, statement->number);
        follow_expr(fuse, statement->offset);
        for (int d = 0; d < statement->strides.rank; d++)
            follow_expr(fuse, statement->strides.at[d]);
        if (statement->op == RUSH_OP_LOAD)
            inputs_ready =
                RUSH_MAX(inputs_ready, rush_placement_of(schedule, statement->memory)->ready);
    }
    int earliest = RUSH_MAX(fuse->after + 1, inputs_ready);
    /* The step that makes its last input is worth a look from any distance. */
    if (earliest == inputs_ready && should_join(fuse, node, formula, earliest)) return earliest;
    earliest = RUSH_MAX(earliest, schedule->steps.count - FURTHEST_KERNEL);
    for (int step = earliest; step < schedule->steps.count; step++)
        if (should_join(fuse, node, formula, step)) return step;
    rush_kernel *kernel = RUSH_NEW(schedule->arena, rush_kernel, 1);
    *kernel = (rush_kernel){.extents = formula->extents,
                            .may_regroup = schedule->body->may_regroup,
                            .origin = formula->origin};
    return add_step(fuse, kernel, NULL);
}

static void place_formulas(fuser *fuse, rush_node *node) {
    rush_schedule *schedule = fuse->schedule;
    const rush_expr *start = rush_int(schedule->pool, 0);
    for (int piece = 0; piece < (node->op == RUSH_OP_CONCAT ? node->input_count : 1); piece++) {
        rush_arena arena = {0};
        rush_kernel formula = rush_formula(schedule, &arena, node, piece, start);
        if (node->op == RUSH_OP_CONCAT)
            start = rush_add(schedule->pool, start, node->inputs[piece]->sizes.at[node->attrs[0]]);
        int step = step_for(fuse, &formula, node);
        merge(&fuse->statements, schedule->steps.items[step].kernel, &formula);
        note_made(fuse, node, &formula, step);
        rush_arena_free(&arena);
    }
}

/* Whether a copy may simply share the memory of a value that this block computes for nobody else.
 */
static bool can_alias(fuser *fuse, const rush_node *copy) {
    rush_node *source = copy->inputs[0];
    rush_node *memory = rush_memory_of(source);
    const rush_placement *placement = rush_placement_of(fuse->schedule, memory);
    rush_exprs *pool = fuse->schedule->pool;
    if (!placement->in_memory || placement->first < 0 || placement->claimed ||
        memory->op == RUSH_OP_RESULT || memory->op == RUSH_OP_WRITTEN ||
        memory->dtype != copy->dtype ||
        rush_dims_product(pool, &memory->sizes) != rush_dims_product(pool, &copy->sizes))
        return false;
    rush_dims strides = source->strides;
    return (source->op != RUSH_OP_VIEW ||
            rush_is(rush_map_address(pool, source->map, &source->inputs[0]->strides, &strides),
                    0)) &&
           rush_strides_agree(&copy->sizes, &copy->strides, &strides);
}

static void make_alias(fuser *fuse, rush_node *copy) {
    rush_placement *source = rush_placement_of(fuse->schedule, rush_memory_of(copy->inputs[0]));
    rush_placement_of(fuse->schedule, copy)->alias = true;
    source->demanded = source->claimed = true;
    note_made(fuse, copy, NULL, source->ready);
}

static void place_node(fuser *fuse, rush_node *node) {
    switch (node->op) {
    case RUSH_OP_LOAD:
    case RUSH_OP_PARAMETER:
    case RUSH_OP_CONSTANT:
    case RUSH_OP_EMPTY:
    case RUSH_OP_STORE: return;
    case RUSH_OP_RESULT:
    case RUSH_OP_NUMBER:
    case RUSH_OP_WRITTEN: {
        int call = rush_placement_of(fuse->schedule, node->inputs[0])->ready;
        note_made(fuse, node, NULL, call);
        for (int d = 0; node->op == RUSH_OP_RESULT && d < node->sizes.rank; d++)
            if (node->attrs[1] >> d & 1) note_symbol(fuse, node->sizes.at[d], call);
        if (node->op == RUSH_OP_NUMBER) {
            RUSH_PUSH(fuse->schedule->scratch, fuse->schedule->steps.items[call].made, node);
            note_symbol(fuse, node->binds, call);
        }
        return;
    }
    default: break;
    }
    if (node->op == RUSH_OP_COPY && can_alias(fuse, node)) {
        make_alias(fuse, node);
    } else if (fuse->schedule->vector_bytes && rush_is_fusible(node)) {
        place_formulas(fuse, node);
    } else {
        int step = add_step(fuse, NULL, node);
        note_made(fuse, node, NULL, step);
        if (node->binds) note_symbol(fuse, node->binds, step);
    }
}

static void place_early(fuser *fuse) {
    const rush_block *block = fuse->schedule->body->block;
    rush_arena arena = {0};
    const bool *early = rush_find_early(&arena, block);
    RUSH_EACH (node, block->nodes) {
        if (early[(*node)->index] && rush_placement_of(fuse->schedule, *node)->in_memory)
            place_node(fuse, *node);
    }
    rush_arena_free(&arena);
}

static void note_read(rush_schedule *schedule, rush_node *node, int step) {
    rush_placement *placement = rush_placement_of(schedule, rush_memory_of(node));
    if (placement->last_read < 0) placement->first_read = step;
    placement->last_read = step;
}

static void note_reads(rush_schedule *schedule) {
    for (int i = 0; i < schedule->steps.count; i++) {
        const rush_scheduled *step = &schedule->steps.items[i];
        for (int k = 0; step->node && k < step->node->input_count; k++)
            note_read(schedule, step->node->inputs[k], i);
        RUSH_EACH (node, step->made) {
            if ((*node)->op == RUSH_OP_UPDATE) note_read(schedule, (*node)->inputs[0], i);
        }
        if (!step->kernel) continue;
        RUSH_EACH (statement, step->kernel->statements) {
            if (statement->op == RUSH_OP_LOAD) note_read(schedule, statement->memory, i);
        }
    }
}

/* A value that every reader took from a register needs no memory after all. */
static void drop_unread_stores(rush_schedule *schedule, rush_kernel *kernel) {
    RUSH_EACH (statement, kernel->statements) {
        if (statement->op != RUSH_OP_STORE) continue;
        rush_placement *placement = rush_placement_of(schedule, statement->memory);
        if (placement->demanded || placement->last_read >= 0) continue;
        placement->in_memory = false;
        statement->op = RUSH_OP_COPY;
    }
}

void rush_fuse(rush_schedule *schedule) {
    fuser fuse = {.schedule = schedule, .pressure = rush_limit_pressure(schedule)};
    place_early(&fuse);
    RUSH_EACH (node, schedule->body->block->nodes) {
        const rush_placement *placement = rush_placement_of(schedule, *node);
        if (placement->in_memory && placement->ready < 0) place_node(&fuse, *node);
    }
    RUSH_EACH (node, schedule->body->block->nodes) {
        if ((*node)->op == RUSH_OP_STORE) add_step(&fuse, NULL, *node);
    }
    note_reads(schedule);
    RUSH_EACH (step, schedule->steps) {
        if (!step->kernel) continue;
        drop_unread_stores(schedule, step->kernel);
        rush_kernel_arrange(schedule->pool, step->kernel, schedule->vector_bytes);
        RUSH_MOVE_LIST(&schedule->body->block->arena, step->kernel->statements);
    }
    rush_arena_free(&fuse.statements);
}
