#include "hot/defer.h"

#include <string.h>

#include "codegen/loader.h"
#include "hot/interpret.h"
#include "hot/printer.h"
#include "runtime/group.h"

/* A join's id is below those of all that were first reached from it. */
bool rush_has_loop(const rush_graph *graph) {
    const rush_block *tree = NULL;
    for (const rush_block *block = &graph->root; (block = rush_block_next(block));) {
        if (block->parent == &graph->root) tree = block;
        if (block->jump && tree && tree->is_join && block->jump->id <= tree->id) return true;
    }
    return false;
}

#define DEFINE_COPY(bytes)                                                                         \
    static int copy_##bytes(char *const *pointers, const rush_number *numbers, int64_t begin,      \
                            int64_t end) {                                                         \
        (void)numbers;                                                                             \
        if (begin < end)                                                                           \
            memmove(pointers[1] + begin * (bytes), pointers[0] + begin * (bytes),                  \
                    (size_t)(end - begin) * (bytes));                                              \
        return 1;                                                                                  \
    }

DEFINE_COPY(1)
DEFINE_COPY(2)
DEFINE_COPY(4)
DEFINE_COPY(8)

static bool can_interpret(const rush_band *band) {
    bool all = band->is_small;
    RUSH_EACH (launch, band->launches) all = all && rush_hot_can_inline(*launch);
    return all;
}

static void defer_band(rush_band *band, bool is_in_group) {
    static rush_kernel_function *const copies[] = {
        [1] = copy_1, [2] = copy_2, [4] = copy_4, [8] = copy_8};
    const bool is_interpreted = !is_in_group && can_interpret(band);
    if (is_interpreted) band->interpret = rush_interpret_band;
    RUSH_EACH (launch, band->launches) {
        (*launch)->source.is_deferred = is_interpreted;
        (*launch)->source.function = copies[(*launch)->copied_bytes];
    }
}

void rush_defer_kernels(rush_plan *plan) {
    int members = 0; /* of the last group, that are still to come */
    RUSH_EACH (step, plan->steps) {
        if (step->band) defer_band(step->band, members > 0);
        members = rush_heads_group(step) ? step->number : members - 1;
    }
}

double rush_deferred_loss(const rush_plan *plan) {
    enum { FOR_EACH_STATEMENT = 3, AS_QUICK_AS_A_CALL = 4 };
    double loss = 0;
    RUSH_EACH (step, plan->steps) {
        if (!step->band || !step->band->interpret) continue;
        RUSH_EACH (launch, step->band->launches)
            loss += FOR_EACH_STATEMENT * RUSH_MAX((*launch)->scalars.count - AS_QUICK_AS_A_CALL, 0);
    }
    return loss;
}

void rush_compile_deferred(rush_arena *arena, const rush_program *program, int *runs) {
    RUSH_LIST(rush_band *) bands = {0};
    RUSH_LIST(rush_source *) sources = {0};
    for (const rush_block *block = &program->graph.root; (block = rush_block_next(block));) {
        RUSH_EACH (step, block->plan->steps) {
            if (!step->band || !step->band->interpret) continue;
            RUSH_PUSH(arena, bands, step->band);
            RUSH_EACH (launch, step->band->launches) RUSH_PUSH(arena, sources, &(*launch)->source);
        }
    }
    if (!rush_load_deferred_kernels(sources.items, sources.count, runs)) return;
    RUSH_EACH (band, bands) (*band)->interpret = NULL;
}
