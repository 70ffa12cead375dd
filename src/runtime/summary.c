#include "runtime/summary.h"

static void add_origin(rush_arena *arena, rush_summary *summary, rush_origin origin) {
    RUSH_EACH (known, summary->origins) {
        if (known->file == origin.file && known->line == origin.line) return;
    }
    RUSH_PUSH(arena, summary->origins, origin);
}

/* A kernel keeps one origin. The rest are found by walking back from what it writes. */
static void add_origins(rush_arena *arena, rush_summary *summary, const rush_schedule *schedule,
                        const rush_kernel *kernel) {
    rush_table seen = {0};
    RUSH_LIST(const rush_node *) pending = {0};
    RUSH_EACH (statement, kernel->statements) {
        if (rush_statement_writes(statement)) RUSH_PUSH(arena, pending, statement->memory);
    }
    add_origin(arena, summary, kernel->origin);
    while (pending.count) {
        const rush_node *node = pending.items[--pending.count];
        if (rush_op_is(node->op, RUSH_POINTWISE | RUSH_REDUCES))
            add_origin(arena, summary, node->origin);
        for (int k = node->op == RUSH_OP_UPDATE; k < node->input_count; k++) {
            const rush_node *input = node->inputs[k];
            if (rush_placement_of(schedule, input)->in_memory ||
                rush_table_find(&seen, (uintptr_t)input, NULL, NULL))
                continue;
            rush_table_add(arena, &seen, (uintptr_t)input, input);
            RUSH_PUSH(arena, pending, input);
        }
    }
}

rush_summary rush_summarize(const rush_schedule *schedule, const rush_kernel *kernel) {
    rush_summary summary = {0};
    if (!kernel->statements.count) return summary;
    rush_arena arena = {0};
    RUSH_EACH (statement, kernel->statements) {
        summary.dtype = statement->dtype;
        if (statement->op != RUSH_OP_LOAD && statement->op != RUSH_OP_STORE &&
            statement->op != RUSH_OP_FILL)
            RUSH_PUSH(&arena, summary.operations, statement->op);
    }
    add_origins(&arena, &summary, schedule, kernel);
    RUSH_MOVE_LIST(schedule->arena, summary.operations);
    RUSH_MOVE_LIST(schedule->arena, summary.origins);
    rush_arena_free(&arena);
    return summary;
}
