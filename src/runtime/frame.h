/* The state of one run of a program, and the services that it needs from its host. */
#ifndef RUSH_RUNTIME_FRAME_H
#define RUSH_RUNTIME_FRAME_H

#include "ir/host.h"
#include "kernels/routines.h"
#include "runtime/carried.h"
#include "runtime/journal.h"
#include "runtime/plan.h"
#include "support/scratch.h"

/* Memory, and the host's tensor for it if there is one. */
typedef struct {
    char *data;
    void *handle;
    bool owned; /* the handle, or without one the memory, which is then the pool's */
} rush_cell;

/* A tensor for the host: `handle` itself if `whole`, and otherwise a view of it. */
typedef struct {
    void *handle;
    rush_array array;
    int64_t offset;
    bool whole, conjugated, negated;
} rush_operand;

/* One of a host call's results: a tensor with a new handle, or a number. */
typedef struct {
    void *handle;
    rush_array array;
    rush_kind kind;
    rush_number number;
    int device; /* the host's number for it; the CPU is 0 */
} rush_returned;

enum { RUSH_LONG_WORK = 20000 }; /* nanoseconds that are worth stepping aside for */

struct rush_tally;

typedef struct rush_host rush_host;
struct rush_host {
    /* Sets `shape->data`. Returns the handle, or NULL if there is no memory. */
    void *(*allocate)(rush_host *host, rush_array *shape);
    void (*release)(rush_host *host, void *handle);
    /* Fills in all `count` results, or none. */
    rush_status (*call)(rush_host *host, const rush_node *node, const rush_operand *operands,
                        const rush_number *numbers, rush_returned *results, int count);
    /* The run is about to work for long without the host. */
    void (*step_aside)(rush_host *host);
    /* Keep what the journal cannot read, for the host to put back after a run that fails. */
    bool (*save)(rush_host *host, const rush_operand *region);
    bool (*save_generator)(rush_host *host, void *generator);
    /* May be NULL. The frame's block is about to jump; false ends the run. */
    bool (*jumped)(rush_host *host, struct rush_frame *frame);
    /* Needed with `jumped`. How many jumps these blocks may now make without it, and then how many
     * they have made: see runtime/hot.h. */
    int64_t (*unseen_jumps)(rush_host *host, const rush_block *const *blocks, int count);
    void (*jumped_unseen)(rush_host *host, const rush_block *const *blocks,
                          const struct rush_tally *tallies, int count);
};

typedef struct {
    void *state;
    bool saved;
} rush_generator;

/* The next of the running plan's events, and the first step that has to wait for one. */
typedef struct {
    int lifetime, drop;
    int due;
} rush_cursor;

typedef struct rush_frame {
    struct rush_program *program;
    rush_host *host;

    /* The caller fills these in: one per input, per generator, and per INPUT expression by id. */
    rush_cell *inputs;
    rush_generator *generators;
    rush_number *values;

    const rush_block *block;      /* the last one entered */
    const rush_step *failed;      /* the step that ended the run, if one did */
    bool lacks_number;            /* that step could not be begun, since a number has no value */
    const rush_node *wrong_guess; /* the RESULT, after RUSH_WRONG_GUESS */
    uint32_t wrong_sizes;         /* a bit set of its dimensions */

    rush_cell *cells, *kept;
    int cell_count;
    rush_cursor cursor;
    RUSH_LIST(int) owners; /* the places among `kept` that may own their memory */
    rush_carried carried;  /* where a program with joins has the small values among them */
    rush_journal journal;
    size_t journal_bound; /* 0 until a loop has measured it */
    rush_scratch_mark mark;
    rush_arena arena;
    int revision;
} rush_frame;

static inline void rush_place_array(const rush_frame *frame, const rush_place *place,
                                    rush_array *array) {
    const rush_window *window = place->window;
    array->data = rush_advance(frame->cells[place->cell].data,
                               rush_value(window->offset, frame->values).i, window->dtype);
    array->dtype = window->dtype;
    array->rank = window->sizes.rank;
    rush_dims_evaluate(&window->sizes, frame->values, array->sizes);
    rush_dims_evaluate(&window->strides, frame->values, array->strides);
}

static inline bool rush_evaluate_all(rush_frame *frame, const rush_expr_list *exprs) {
    for (int k = 0; k < exprs->count; k++)
        if (!rush_expr_evaluate(exprs->items[k], frame->values)) return false;
    return true;
}

void rush_place_operand(const rush_frame *frame, const rush_place *place, rush_operand *operand);

typedef struct {
    const rush_step *step;
    double seconds;
} rush_lap;

typedef struct {
    rush_arena arena;
    RUSH_LIST(rush_lap) laps;
} rush_stopwatch;

double rush_seconds(void); /* on a clock that never goes back */

/* While a thread has one, each step that the thread takes adds a lap. */
extern _Thread_local rush_stopwatch *rush_thread_stopwatch;
void rush_add_lap(rush_stopwatch *watch, const rush_step *step, double seconds);

/* As a block is entered. Sets `*temporary` to the point above which its memory dies with it. */
bool rush_fill_cells(rush_frame *frame, const rush_plan *plan, rush_scratch_mark *temporary);

bool rush_move_cursor(rush_frame *frame, const rush_plan *plan, int step);

/* Takes and gives back the memory that is due before a step. False if there is none. */
static inline bool rush_reach_step(rush_frame *frame, const rush_plan *plan, int step) {
    return step < frame->cursor.due || rush_move_cursor(frame, plan, step);
}

/* Leaves a cell's memory to later blocks, which find it at `place`. */
void rush_keep_cell(rush_frame *frame, rush_cell *cell, int place);

void rush_release_cell(rush_frame *frame, rush_cell *cell);
void rush_release_cells(rush_frame *frame); /* of the running block */
void rush_release_kept(rush_frame *frame);

/* Enters the join that the frame's block, which has been run, jumps to. */
rush_status rush_jump(rush_frame *frame);
void rush_pass_numbers(rush_frame *frame);  /* the part of that which sets the join's symbols */
bool rush_bound_journal(rush_frame *frame); /* and its last. False if there is no memory */

rush_array rush_frame_input(rush_frame *frame, int number);

/* Fills in the node's attrs and numbers, and calls its routine. */
rush_status rush_call_routine(const rush_frame *frame, const rush_node *node,
                              rush_routine_call *call);

/* Each runs one step. */
rush_status rush_run_step(rush_frame *frame, const rush_step *step); /* of any kind */
rush_status rush_run_host_save(rush_frame *frame, const rush_step *step);
rush_status rush_run_adoption(rush_frame *frame, const rush_step *step);
rush_status rush_run_band(rush_frame *frame, const rush_band *band);
rush_status rush_run_node(rush_frame *frame, const rush_step *step);
rush_status rush_run_host_call(rush_frame *frame, const rush_step *step);

#endif
