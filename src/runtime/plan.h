/* A plan is one block made ready to run: steps over numbered cells of memory. */
#ifndef RUSH_RUNTIME_PLAN_H
#define RUSH_RUNTIME_PLAN_H

#include "codegen/print_c.h"
#include "kernels/choice.h"
#include "runtime/summary.h"
#include "schedule/scalarize.h"

/* A strided array inside a cell. */
typedef struct {
    int cell;
    const rush_window
        *window; /* shared, and with no `value`; `whole` means the cell's handle fits */
} rush_place;

typedef struct {
    int cell;              /* -1 for a number */
    const rush_node *node; /* a RESULT or a NUMBER */
} rush_host_result;

typedef struct {
    int cell;
    const rush_expr *offset;       /* in bytes */
    int tile;                      /* which of the band's tile buffers, or -1 */
    const rush_statement *partial; /* a reduction over the rows, which each tile does a part of */
    const rush_window *memory;     /* all of the value that it points into */
} rush_pointer;

typedef struct {
    rush_kernel *kernel;
    rush_summary summary;
    rush_source source;
    rush_scalar_code scalars;
    rush_pointer *pointers;
    const rush_expr *rows, *elements;
    int bytes_per_element;
    int copied_bytes; /* of an element, if it only copies one run of them to another; or 0 */
    bool is_static;   /* its extents, offsets and strides are constants */
} rush_launch;

typedef struct {
    const rush_node *node; /* NULL if the band draws nothing */
    const rush_expr *count;
    rush_pointer pointer;
    rush_draw_price price;
} rush_tile_draw;

struct rush_frame;

typedef struct rush_band {
    RUSH_LIST(rush_launch *) launches;
    const rush_expr *units;
    rush_expr_list tile_bytes; /* of each tile buffer, over all the units */
    int partial_count;
    bool is_small; /* so there is nothing to decide in a run */
    rush_choice choice;
    rush_tile_draw draw;
    /* Runs it for as long as its kernels are deferred. */
    rush_status (*_Atomic interpret)(const struct rush_frame *frame, const struct rush_band *band);
} rush_band;

/* A value that never leaves its chain, so that a worker needs room for its own rows alone. */
typedef struct {
    int cell;
    const rush_expr *bytes;
    int buffer; /* which of the chain's, since values that never meet share one */
} rush_passing;

typedef struct {
    const rush_expr *units;
    int granule; /* it may be cut at multiples of this many units */
    RUSH_LIST(rush_passing) passing;
    rush_expr_list buffer_bytes; /* of each buffer, over all the units */
} rush_chain;

typedef enum {
    RUSH_STEP_BAND,
    RUSH_STEP_NODE,           /* the step's node, on its places */
    RUSH_STEP_COPY,           /* input 0 to the result */
    RUSH_STEP_ALLOCATE,       /* the result's cell, through the host */
    RUSH_STEP_ADOPT,          /* moves import `number`, a carried value, to the host's memory */
    RUSH_STEP_RELEASE,        /* that cell's handle */
    RUSH_STEP_SAVE,           /* the result, for undo */
    RUSH_STEP_SAVE_GENERATOR, /* generator `number`, for undo */
    RUSH_STEP_CHAIN,          /* may take the next `number` steps with it, in one parallel region */
    RUSH_STEP_BUNDLE,         /* the same, for bands that do not depend on each other */
} rush_step_kind;

typedef struct {
    rush_step_kind kind;
    rush_expr_list evaluate; /* first, in this order */
    rush_band *band;
    const rush_chain *chain;
    const rush_node *node;
    rush_place *inputs;
    rush_place result;
    int number;
    rush_choice choice;
    bool undoable;          /* a SCATTER saves what it overwrites */
    bool writes_own_memory; /* a SCATTER may fail halfway, and nobody will see */
    bool discarded;         /* a draw that nothing reads */
    RUSH_LIST(rush_host_result) host_results;
} rush_step;

/* How a cell gets its memory as the block is entered, or hands it on as the block ends. */
typedef struct {
    int cell;
    rush_home home;
    int number;       /* the input, the slot, or the place among the values kept between blocks */
    rush_dtype dtype; /* of a slot's value, whose `count` of elements is 0 if it varies */
    int count;
    const void *constant;
    size_t constant_bytes;
    int source;       /* the place of the parameter, for an export that lies in one */
    int needed_until; /* the step after a large parameter's last use; 0 for a small one */
} rush_link;

/* In bytes. A large block has more than the second in its slots, and their large values come from
 * the pool one by one. So does every large value that outlives its block. */
enum { RUSH_LARGE_VALUE = 16 << 10, RUSH_LARGE_BLOCK = 16 << 20 };

/* A value gets its memory, or loses it, just before a step. */
typedef struct {
    int step;
    int number;             /* its cell, or for a drop its place among the kept values */
    const rush_expr *bytes; /* NULL if it loses it */
} rush_event;

typedef RUSH_LIST(rush_event) rush_events;

typedef struct {
    const rush_expr *bytes;
    bool kept; /* later blocks read it */
} rush_slot;

/* A join's plan has only `symbols`, and `exports` whose cells count the jump's tensors. */
typedef struct rush_plan {
    rush_block *owner; /* its arena holds the plan */
    rush_body body;    /* zeroed once the plan is detached: see runtime/detach.h */
    RUSH_LIST(rush_expr_list) conditions; /* what to evaluate before each of the block's */
    rush_expr_list on_entry, on_exit, symbols;
    int cell_count;
    RUSH_LIST(rush_link) imports, exports;
    RUSH_LIST(rush_slot) slots;
    RUSH_LIST(rush_step) steps;
    rush_events lifetimes; /* of the values in slots that may come from the pool */
    rush_events drops;     /* of the values of earlier blocks */
    RUSH_LIST(rush_place) results;
    RUSH_LIST(rush_source *) sources;
    bool tuned;
    void *device_plan; /* see runtime/device.h */
} rush_plan;

static inline const rush_expr *rush_bytes_of(rush_exprs *pool, const rush_node *value) {
    return rush_mul(pool, rush_dims_product(pool, &value->sizes),
                    rush_int(pool, rush_dtype_size(value->dtype)));
}

/* Turns a finished schedule of `block` into steps. The links of parameters and exports are
 * numbered by their place in the body, for the caller to renumber. */
void rush_plan_assemble(rush_plan *plan, const rush_schedule *schedule, const rush_block *block,
                        const int *result_exports);

/* Makes one band from `count` scheduled kernels. */
rush_band *rush_band_assemble(rush_plan *plan, const rush_schedule *schedule,
                              const rush_scheduled *steps, int count);

/* `members` are the steps that have been made of the group. */
rush_chain *rush_chain_assemble(const rush_schedule *schedule, const rush_group *group,
                                const rush_step *members, int count);

#endif
