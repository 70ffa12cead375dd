#include "hot/compile.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "codegen/loader.h"
#include "hot/print.h"
#include "support/isa.h"
#include "support/text.h"

enum {
    FIRST_DUE = 256,
    RARER = 64, /* a block is printed with one that has run at most this much more often */
    /* In nanoseconds. */
    COMPILER_START = 25000000,
    TEXT_BYTE = 2000,
    ENTRY = 50,
    /* A function is built once it would have gained this part of its price. Eager takes many times
     * that for the same steps, so the program has by then saved more than it is about to spend. */
    PART_FOR_A_LOOP = 32,
    PART_OTHERWISE = 8,
    REPRINTING = 16, /* times the price, since what has a function gains nothing from another */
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
    return heat->is_printed || (heat->runs + 1) * RARER > work->runs;
}

/* How many times as often its blocks must have run for the function to be worth its price. */
static double shortfall(const attempt *work, const rush_hot_source *source) {
    double gain = source->has_loop ? 0 : -(double)work->runs * ENTRY;
    double price = COMPILER_START + (double)strlen(source->definition) * TEXT_BYTE;
    bool adds = !heat_of(work, source->function.blocks.items[0])->entry;
    for (int k = 0; k < source->blocks.count; k++) {
        const rush_block *block = source->function.blocks.items[k];
        const rush_heat *heat = heat_of(work, block);
        const rush_printed_block *printed = &source->blocks.items[k];
        adds |= !heat->is_printed;
        gain += (double)heat->runs * printed->gain;
        if (heat->is_printed) price += (double)printed->text_bytes * TEXT_BYTE * REPRINTING;
    }
    if (!adds || source->blocks.count == source->function.join_count) return INFINITY;
    if (work->frame->program->forced_heat) return 0;
    return gain > 0 ? price / gain / (source->has_loop ? PART_FOR_A_LOOP : PART_OTHERWISE)
                    : INFINITY;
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

static void try_printing(attempt *work) {
    rush_frame *frame = work->frame;
    const rush_block *start = work->block;
    while (start->parent && !start->is_join) start = start->parent;
    const rush_hot_source source =
        rush_print_hot(&work->scratch, frame->program, start, is_hot, work);
    double factor = shortfall(work, &source);
    if (factor <= 1) {
        frame->host->step_aside(frame->host);
        rush_any_function *code = rush_load_hot_function(
            prelude_in(&work->scratch), source.definition, &frame->program->hot_compiler_runs);
        if (code) install(work, &source, (rush_hot_code *)code);
        factor = INFINITY;
    }
    RUSH_EACH (block, source.function.blocks) put_off(work, *block, factor);
    put_off(work, work->block, factor);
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
    const char *forced = getenv("RUSHLIGHT_HOT_AFTER");
    program->forced_heat = forced ? (int)RUSH_MIN(strtoul(forced, NULL, 10), INT32_MAX) : 0;
    if (!program->native || program->device || (forced && *forced && !program->forced_heat)) return;
    program->heat = RUSH_NEW(&program->hot_arena, rush_heat, program->graph.block_count + 1);
    for (int id = 0; id <= program->graph.block_count; id++)
        program->heat[id].due = program->forced_heat ? program->forced_heat : FIRST_DUE;
    program->note_hot = note_hot;
}
