/* Scheduling: which values lie in memory, which kernels compute them, and where they live.
 * The stages run in the order in which they are declared. */
#ifndef RUSH_SCHEDULE_SCHEDULE_H
#define RUSH_SCHEDULE_SCHEDULE_H

#include "kernels/draw_price.h"
#include "passes/passes.h"
#include "schedule/loops.h"

enum { RUSH_SMALL_COUNT = 1 << 14 }; /* elements that stay in cache in any order */

typedef enum {
    RUSH_IN_ARENA,     /* the block's own temporary memory */
    RUSH_IN_TILE,      /* a worker's memory for one tile of a band */
    RUSH_IN_INPUT,     /* `number` is the input */
    RUSH_IN_PARAMETER, /* `number` is the parameter */
    RUSH_IN_CONSTANT,
    RUSH_IN_RESULT, /* a host call made it */
} rush_home;

/* Memory that holds one value, or several in turn. */
typedef struct {
    rush_home home;
    int number;
    int cell;         /* its place among the schedule's storages */
    rush_node *shape; /* the value that it is allocated for */
    int first, last;  /* the steps between which it is in use */
    bool exported;
    bool needs_handle; /* the host will see it, so the host must allocate it */
    bool overwritten;  /* by this block, although it came from outside */
    bool stays_in_chain;
    int slot; /* storages of the arena with one slot share their bytes */
} rush_storage;

typedef struct {
    bool in_memory;
    bool demanded; /* something that is not a kernel reads it */
    bool exported;
    bool claimed;     /* its memory has an owner: a later block, an input, the host or an alias */
    bool alias;       /* a copy that shares its source's memory, and so costs nothing */
    bool copies_base; /* an UPDATE or SCATTER that cannot work in its base's memory */
    int first, ready; /* the steps that begin and end its computation; -1 if none does */
    int first_read, last_read;
    int wanted_in; /* the input that it, or an update of it, is stored to; or -1 */
    rush_storage *storage;
} rush_placement;

enum { RUSH_CHAIN_ROWS = 32 }; /* the fewest of a matmul for each worker of a chain */

/* Neighbouring bands and matmuls that share one parallel region. In a chain each thread takes its
 * own rows through all of them. In a bundle none depends on another. */
typedef struct {
    int first, end;         /* its steps */
    const rush_expr *units; /* a chain's rows are all multiples of it; NULL for a bundle */
    RUSH_LIST(const rush_storage *) inner; /* the values that never leave a chain */
} rush_group;

/* A kernel, or one node that the runtime knows how to run. */
typedef struct {
    rush_kernel *kernel;
    rush_node *node;
    rush_nodes made;  /* the values that it writes */
    bool joins_band;  /* it runs tile by tile together with the step before */
    bool handed_over; /* a draw, which a later band makes */
    rush_node *draw;  /* that the band which begins here makes */
    rush_group *group;
} rush_scheduled;

typedef struct {
    rush_arena *arena;   /* the plan's, for the kernels; their statements lie in the body's */
    rush_arena *scratch; /* for all that only planning reads */
    rush_exprs *pool;
    rush_graph *graph;
    const rush_body *body;
    int vector_bytes;           /* 0 makes no kernels: the reference interpreter runs each node */
    const bool *may_overwrite;  /* by parameter: no later block reads it */
    const bool *export_handles; /* by export: the host will see it */

    rush_placement *placements; /* by node index */
    RUSH_LIST(rush_scheduled) steps;
    RUSH_LIST(rush_storage *) storages;
    int slot_count;
} rush_schedule;

static inline rush_placement *rush_placement_of(const rush_schedule *schedule,
                                                const rush_node *node) {
    return &schedule->placements[node->index];
}

/* Whether kernels compute it, unless it is a view or the schedule makes none. */
bool rush_is_fusible(const rush_node *node);

/* The terms of a reduction so short that it is spelled out term by term, like a pointwise node.
 * 0 for any other node. */
int rush_spelled_terms(const rush_node *node);

/* Decides which values lie in memory. The rest are computed where they are read. */
void rush_choose_residents(rush_schedule *schedule);

/* The kernel that computes just `node`, or part `piece` of a CONCAT, which begins at `start`. */
rush_kernel rush_formula(const rush_schedule *schedule, rush_arena *arena, rush_node *node,
                         int piece, const rush_expr *start);

/* By node index: small draws, an optimizer's bookkeeping, and small values that are broadcast. */
bool *rush_find_early(rush_arena *arena, const rush_block *block);

/* Orders the work into steps, and merges formulas into kernels. */
void rush_fuse(rush_schedule *schedule);

/* Gives each resident a storage, in place of a dead value where that is possible. */
void rush_assign_storage(rush_schedule *schedule);

/* Joins neighbouring kernels that can run tile by tile, so that their values stay in cache. */
void rush_form_bands(rush_schedule *schedule);

/* The number of units that the band of `count` steps is cut into; every kernel's rows are a
 * multiple of it. NULL if they have no such number. */
const rush_expr *rush_band_units(rush_exprs *pool, const rush_scheduled *steps, int count);

/* Where the band of step `at` ends. Any other step is a band of its own here. */
static inline int rush_band_end(const rush_schedule *schedule, int at) {
    for (at++; at < schedule->steps.count && schedule->steps.items[at].joins_band;) at++;
    return at;
}

/* Zeros for a node that is no draw, or that cannot be drawn in parts. */
rush_draw_price rush_draw_price_of(const rush_node *node);

/* Finds the chains, and then the bundles among the bands that are left. */
void rush_form_groups(rush_schedule *schedule);

/* Marks the loads that prefetch, and the stores that bypass the cache. */
void rush_add_hints(const rush_schedule *schedule);

/* Lets storages that are never in use together share the arena. */
void rush_assign_slots(rush_schedule *schedule);

#endif
