#include "hot/compile.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "codegen/loader.h"
#include "hot/defer.h"
#include "hot/print.h"
#include "support/isa.h"
#include "support/text.h"

enum {
    FIRST_DUE = 256,
    /* A block is printed with a due one if it has had FEWEST_RUNS, and is at most so much rarer. */
    FEWEST_RUNS = 64,
    RARER = 64,
    /* In nanoseconds. */
    COMPILER_START = 25000000,
    TEXT_BYTE = 2000,
    KERNEL = 10000000,
    ENTRY = 50,
    CALL = 2000, /* guards, and making the results */
    /* Code is built once it would have gained this part of its price. Eager takes many times that
     * for the same steps, so the program has by then saved more than it is about to spend. */
    PART_FOR_A_LOOP = 32,
    PART_OTHERWISE = 8,
};

static const char PRELUDE[] = {
#include "hot_prelude.inc"
    0};

typedef struct {
    rush_frame *frame;
    const rush_block *block; /* whose runs are due */
    int64_t runs;
    rush_arena scratch;
} attempt;

static rush_heat *heat_of(const attempt *work, const rush_block *block) {
    return &work->frame->program->heat[block->id];
}

static bool is_hot(const void *context, const rush_block *block) {
    const attempt *work = context;
    const rush_heat *heat = heat_of(work, block);
    return heat->is_printed ||
           heat->runs >= RUSH_MAX(RUSH_MIN(work->runs / 4, FEWEST_RUNS), work->runs / RARER);
}

/* How many times as often some blocks must have run for their code to be worth its price. */
static double shortfall(const attempt *work, double price, double gain, double time, int part) {
    if (work->frame->program->forced_heat) return 0;
    if (gain <= 0) return INFINITY;
    time += (double)work->frame->program->work_beside;
    /* The less of its function's time it would save, the more of its price it waits for. */
    return price / gain / fmax(part * gain / (gain + time), 1);
}

static double shortfall_of(const attempt *work, const rush_hot_source *source) {
    double gain = source->has_loop ? 0 : -(double)work->runs * ENTRY, time = 0;
    bool adds = !heat_of(work, source->function.blocks.items[0])->entry, reprints = false;
    for (int k = 0; k < source->blocks.count; k++) {
        const rush_heat *heat = heat_of(work, source->function.blocks.items[k]);
        reprints |= heat->is_printed;
        adds |= !heat->is_printed;
        gain += (double)heat->runs * source->blocks.items[k].gain;
        time += (double)heat->runs * source->blocks.items[k].work;
    }
    if (!adds || source->blocks.count == source->function.join_count) return INFINITY;
    if (!source->function.blocks.items[0]->is_join) time += (double)work->runs * CALL;
    if (reprints) time += (double)work->frame->program->hot_work;
    return shortfall(work, COMPILER_START + (double)strlen(source->definition) * TEXT_BYTE, gain,
                     time, source->has_loop ? PART_FOR_A_LOOP : PART_OTHERWISE);
}

/* The elementary functions are the library's, so CC must not have changed how a kernel has them. */
static const char *prelude_in(rush_arena *arena) {
#ifdef __x86_64__
    const bool has_fma = rush_current_isa() != RUSH_ISA_BASELINE;
#else
    const bool has_fma = true;
#endif
    rush_writer out = {0};
    rush_put_line(&out, "%s#if defined __x86_64__ && defined __FMA__ != %d\n#error\n#endif",
                  PRELUDE, has_fma);
    rush_put_line(&out,
                  "_Static_assert(sizeof(rush_cell) == %zu && sizeof(rush_generator) == %zu && "
                  "__builtin_offsetof(rush_torch_generator, engine.words) == %zu, \"\");",
                  sizeof(rush_cell), sizeof(rush_generator),
                  offsetof(rush_torch_generator, engine.words));
    const char *text = rush_arena_text(arena, out.text);
    free(out.text);
    return text;
}

static void install(const attempt *work, const rush_hot_source *source, rush_hot_code *code) {
    rush_program *program = work->frame->program;
    rush_arena *arena = &program->hot_arena;
    rush_hot_function *function = rush_arena_copy(arena, &source->function, sizeof *function);
    RUSH_MOVE_LIST(arena, function->blocks);
    RUSH_MOVE_LIST(arena, function->jumpers);
    rush_address *addresses = RUSH_NEW(arena, rush_address, source->references.count);
    for (int k = 0; k < source->references.count; k++)
        addresses[k] = source->references.items[k].address;
    function->addresses = addresses;
    function->code = code;
    program->hot_functions++;
    program->hot_work = program->work_beside = 0;
    for (int k = 0; k < function->blocks.count; k++) {
        rush_heat *heat = heat_of(work, function->blocks.items[k]);
        heat->is_printed = true;
        heat->runs = 0;
        heat->due = program->forced_heat ? program->forced_heat : FIRST_DUE;
        if (source->blocks.items[k].is_entry)
            heat->entry =
                rush_arena_copy(arena, &(rush_hot_entry){function, k}, sizeof(rush_hot_entry));
    }
}

/* Unless it runs so much more often, nothing will have changed for the block. */
static void put_off(const attempt *work, const rush_block *block, double factor) {
    rush_heat *heat = heat_of(work, block);
    const double due = (double)heat->runs * fmin(fmax(factor, 1.125), 16) + 1;
    heat->due = RUSH_MAX(heat->due, (int64_t)due);
}

/* For a block that no function would take. Returns the shortfall. */
static double try_compiling_kernels(attempt *work) {
    rush_frame *frame = work->frame;
    const rush_plan *plan = work->block->plan;
    const double runs = (double)work->runs, loss = rush_deferred_loss(plan);
    if (loss == 0) return INFINITY;
    const double factor =
        shortfall(work, COMPILER_START + (double)plan->steps.count * KERNEL, runs * loss,
                  runs * rush_known_work(work->block), PART_FOR_A_LOOP);
    if (factor > 1) return factor;
    frame->host->step_aside(frame->host);
    rush_compile_deferred(&work->scratch, frame->program, &frame->program->hot_compiler_runs);
    return INFINITY;
}

static void try_printing(attempt *work) {
    rush_frame *frame = work->frame;
    const rush_block *start = work->block;
    while (start->parent && !start->is_join) start = start->parent;
    const rush_hot_source source =
        rush_print_hot(&work->scratch, frame->program, start, is_hot, work);
    bool has_block = false;
    RUSH_EACH (block, source.function.blocks) has_block |= *block == work->block;
    if (!has_block) {
        put_off(work, work->block, try_compiling_kernels(work));
        return;
    }
    double factor = shortfall_of(work, &source);
    if (factor <= 1) {
        frame->host->step_aside(frame->host);
        rush_any_function *code = rush_load_hot_function(
            prelude_in(&work->scratch), source.definition, &frame->program->hot_compiler_runs);
        if (code) install(work, &source, (rush_hot_code *)code);
        factor = INFINITY;
    }
    RUSH_EACH (block, source.function.blocks) put_off(work, *block, factor);
}

static void note_hot(rush_frame *frame, const rush_block *block) {
    /* No run waits for another thread's compiler. */
    static atomic_flag busy = ATOMIC_FLAG_INIT;
    attempt work = {frame, block, frame->program->heat[block->id].runs, {0}};
    if (rush_thread_stopwatch || atomic_flag_test_and_set(&busy)) return;
    if (rush_hold_reserve())
        try_printing(&work);
    else
        put_off(&work, block, INFINITY);
    rush_arena_free(&work.scratch);
    atomic_flag_clear(&busy);
}

void rush_reset_heat(rush_program *program) {
    rush_arena_free(&program->hot_arena);
    program->heat = NULL;
    program->note_hot = NULL;
    program->hot_work = program->work_beside = 0;
    const char *forced = getenv("RUSHLIGHT_HOT_AFTER");
    program->forced_heat = forced ? (int)RUSH_MIN(strtoul(forced, NULL, 10), INT32_MAX) : 0;
    if (!program->native || program->device || (forced && *forced && !program->forced_heat)) return;
    program->heat = RUSH_NEW(&program->hot_arena, rush_heat, program->graph.block_count + 1);
    for (int id = 0; id <= program->graph.block_count; id++)
        program->heat[id].due = program->forced_heat ? program->forced_heat : FIRST_DUE;
    program->note_hot = note_hot;
}
