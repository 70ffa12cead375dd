#include "runtime/tune.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "codegen/cache.h"
#include "kernels/generator.h"
#include "support/isa.h"

enum {
    FORMAT = 1, /* of a stored choice; it is part of the name */
    FEWEST_ELEMENTS = 1 << 12,
    FEWEST_TRIALS = 3,
    MOST_TRIALS = 31,
    FILLING = 0x3F, /* an ordinary number in every dtype */
    CACHED_BYTES = 1 << 20,
    WIDEST_TILE = 2,
};

/* A step is timed alone, with warm caches, so a narrow win may be none inside its program. */
static const double CLEAR_WIN = 0.95, SECONDS_PER_MATCH = 0.01;

/* One step, with what it takes to run it apart from its plan. */
typedef struct {
    rush_step *step;
    rush_choice *choice;
    size_t *bytes; /* by cell */
    int cell_count;
    uint64_t key; /* equal for steps that do the same work */
    bool is_static;
} subject;

static void describe(subject *work, const rush_expr *number) {
    work->is_static &= rush_is_constant(number);
    work->key = rush_hash(work->key, (uint64_t)number->value.i);
}

static void use_memory(subject *work, int cell, const rush_window *window) {
    work->key = rush_hash(work->key, window->dtype);
    work->is_static &= rush_is_constant(window->offset);
    int64_t end = window->offset->value.i + 1;
    for (int d = 0; d < window->sizes.rank; d++) {
        describe(work, window->sizes.at[d]);
        describe(work, window->strides.at[d]);
        end += RUSH_MAX(0, (window->sizes.at[d]->value.i - 1) * window->strides.at[d]->value.i);
    }
    work->bytes[cell] = RUSH_MAX(work->bytes[cell], (size_t)(end * rush_dtype_size(window->dtype)));
}

static bool describe_band(subject *work, const rush_band *band) {
    double elements = 0;
    const rush_node *draw = band->draw.node;
    if (draw) {
        work->key = rush_hash(work->key, draw->op);
        for (int k = 0; k < draw->expr_count; k++)
            work->is_static &= rush_is_constant(draw->exprs[k]);
    }
    RUSH_EACH (each, band->launches) {
        const rush_launch *launch = *each;
        work->key = rush_hash_bytes(work->key, launch->source.body, strlen(launch->source.body));
        work->is_static &= launch->is_static;
        describe(work, launch->elements);
        elements += rush_typical(launch->elements);
        for (int k = 0; k < launch->source.pointers.count; k++) {
            const rush_pointer *pointer = &launch->pointers[k];
            if (pointer->tile < 0) use_memory(work, pointer->cell, pointer->memory);
        }
    }
    return elements >= FEWEST_ELEMENTS;
}

static bool describe_routine(subject *work, const rush_step *step) {
    const rush_node *node = step->node;
    work->key = rush_hash_bytes(work->key + node->op, node->attrs,
                                sizeof *node->attrs * (size_t)node->attr_count);
    double elements = 0;
    for (int k = 0; k <= node->input_count; k++) {
        const rush_place *place = k < node->input_count ? &step->inputs[k] : &step->result;
        use_memory(work, place->cell, place->window);
        elements += rush_typical_count(&place->window->sizes);
    }
    return elements >= FEWEST_ELEMENTS;
}

static int thread_limit(void) { return rush_workers_for(INFINITY); }

/* False for a step that has no choices, or too little work for them to matter. */
static bool describe_step(subject *work) {
    rush_step *step = work->step;
    const uint64_t machine[] = {FORMAT, rush_current_isa(), (uint64_t)thread_limit(),
                                (uint64_t)sysconf(_SC_LEVEL2_CACHE_SIZE)};
    work->key = rush_hash_bytes(0, machine, sizeof machine);
    work->is_static = true;
    work->choice = step->kind == RUSH_STEP_BAND ? &step->band->choice : &step->choice;
    if (step->kind == RUSH_STEP_BAND) return describe_band(work, step->band) && work->is_static;
    rush_op op = step->kind == RUSH_STEP_NODE ? step->node->op : RUSH_OP_COPY;
    return (op == RUSH_OP_MATMUL || op == RUSH_OP_CONVOLUTION || op == RUSH_OP_ATTENTION) &&
           describe_routine(work, step) && work->is_static;
}

/* Timing --------------------------------------------------------------------------------------- */

/* Small operands are written anew, so that other threads must fetch them as they would in a run. */
static double time_once(const subject *work, rush_frame *frame, rush_choice choice) {
    const rush_step *step = work->step;
    for (int cell = 0; cell < work->cell_count; cell++) {
        bool fresh = step->band || cell == step->inputs[0].cell || cell == step->result.cell;
        if (fresh && work->bytes[cell] && work->bytes[cell] <= CACHED_BYTES)
            memset(frame->cells[cell].data, FILLING, work->bytes[cell]);
    }
    *work->choice = choice;
    double start = rush_seconds();
    rush_status status = step->band ? rush_run_band(frame, step->band) : rush_run_node(frame, step);
    return status == RUSH_OK ? rush_seconds() - start : INFINITY;
}

/* The two take turns, so that they meet the same noise, and most of the turns must agree. */
static void challenge(const subject *work, rush_frame *frame, rush_choice *best,
                      rush_choice rival) {
    double spent = 0;
    int trials = 0, wins = 0;
    for (; trials < FEWEST_TRIALS || (trials < MOST_TRIALS && spent < SECONDS_PER_MATCH);
         trials++) {
        double old = time_once(work, frame, *best), new = time_once(work, frame, rival);
        wins += new < CLEAR_WIN * old;
        spent += old + new;
    }
    if (4 * wins >= 3 * trials) *best = rival;
}

static rush_choice search(const subject *work, rush_frame *frame) {
    const rush_op op = work->step->band ? RUSH_OP_COPY : work->step->node->op;
    const bool multiplies = op == RUSH_OP_MATMUL || op == RUSH_OP_CONVOLUTION;
    rush_choice best = {0};
    time_once(work, frame, best);
    for (int8_t method = 1; op == RUSH_OP_MATMUL && method < RUSH_METHOD_COUNT; method++)
        challenge(work, frame, &best, (rush_choice){.method = method});
    for (int8_t split = 1;
         thread_limit() > 1 && split < (multiplies ? RUSH_SPLIT_COUNT : RUSH_SPLIT_ROWS); split++)
        challenge(work, frame, &best, (rush_choice){best.method, split, 0});
    for (int8_t tile = -WIDEST_TILE;
         (work->step->band || op == RUSH_OP_CONVOLUTION) && tile <= WIDEST_TILE; tile++)
        if (tile) challenge(work, frame, &best, (rush_choice){best.method, best.split, tile});
    return best;
}

static void stay(rush_host *host) { (void)host; }

/* False if there is no memory to time it in. */
static bool tune_step(const subject *work, const rush_exprs *pool) {
    rush_arena arena = {0};
    rush_frame frame = {.host = &(rush_host){.step_aside = stay},
                        .values = RUSH_NEW(&arena, rush_number, pool->all.count),
                        .cells = RUSH_NEW(&arena, rush_cell, work->cell_count)};
    if (work->step->band && work->step->band->draw.node) {
        const int64_t number = work->step->band->draw.node->attrs[0];
        frame.generators = RUSH_NEW(&arena, rush_generator, number + 1);
        frame.generators[number].state = RUSH_NEW(&arena, rush_torch_generator, 1);
        rush_torch_generator_seed(frame.generators[number].state, 0);
    }
    bool enough = true;
    for (int cell = 0; cell < work->cell_count; cell++) {
        size_t bytes = work->bytes[cell];
        if (!bytes) continue;
        enough &= !posix_memalign((void **)&frame.cells[cell].data, 64, bytes);
        if (enough) memset(frame.cells[cell].data, FILLING, bytes);
    }
    if (enough) *work->choice = search(work, &frame);
    for (int cell = 0; cell < work->cell_count; cell++) free(frame.cells[cell].data);
    rush_arena_free(&arena);
    return enough;
}

/* Remembering ---------------------------------------------------------------------------------- */

static rush_path name_of(const subject *work) {
    return rush_path_of("rush_choice_%016" PRIx64, work->key);
}

static struct {
    rush_arena arena;
    rush_table choices;
} known;

static void remember(const subject *work) {
    rush_table_add(&known.arena, &known.choices, work->key,
                   rush_arena_copy(&known.arena, work->choice, sizeof *work->choice));
}

/* `cache` is NULL if there is none to trust. */
static bool recall(const subject *work, const char *cache) {
    const rush_choice *choice = rush_table_find(&known.choices, work->key, NULL, NULL);
    if (choice) *work->choice = *choice;
    char *stored = cache && !choice ? rush_cache_read(cache, name_of(work).text) : NULL;
    if (!stored) return choice;
    memcpy(work->choice, stored, sizeof *work->choice);
    free(stored);
    remember(work);
    return true;
}

static void store(const subject *work, const char *cache) {
    remember(work);
    rush_path workshop;
    if (!cache || !rush_cache_workshop(cache, &workshop)) return;
    rush_path file = rush_path_of("%s/choice", workshop.text);
    if (rush_write_file(file.text, "wbe", (const char *)work->choice, sizeof *work->choice) &&
        rush_cache_seal(file.text))
        rush_cache_add(cache, name_of(work).text, file.text);
    rush_cache_remove_workshop(workshop.text);
}

void rush_tune(rush_graph *graph, rush_tuning_progress *progress, void *context) {
    rush_arena arena = {0};
    rush_path folder = rush_cache_folder();
    const char *cache = rush_cache_open(folder.text) ? folder.text : NULL;
    RUSH_LIST(subject) unknown = {0};
    rush_table distinct = {0};
    rush_exprs *pool = &graph->exprs;
    for (const rush_block *block = &graph->root; (block = rush_block_next(block));) {
        if (block->plan->tuned) continue;
        block->plan->tuned = true;
        const int cells = block->plan->cell_count;
        size_t *bytes = RUSH_NEW(&arena, size_t, cells);
        RUSH_EACH (step, block->plan->steps) {
            subject work = {.step = step, .bytes = bytes, .cell_count = cells};
            if (!describe_step(&work) || recall(&work, cache)) continue;
            RUSH_PUSH(&arena, unknown, work);
            if (!rush_table_find(&distinct, work.key, NULL, NULL))
                rush_table_add(&arena, &distinct, work.key, step);
        }
    }
    int done = 0;
    RUSH_EACH (work, unknown) {
        if (recall(work, NULL)) continue;
        if (!progress(context, done++, (int)distinct.count)) break;
        memset(work->bytes, 0, sizeof *work->bytes * (size_t)work->cell_count);
        describe_step(work);
        if (tune_step(work, pool)) store(work, cache);
    }
    rush_arena_free(&arena);
}
