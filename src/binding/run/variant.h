/* A variant is one program with the guards under which it stands for a function. */
#ifndef RUSH_BINDING_RUN_VARIANT_H
#define RUSH_BINDING_RUN_VARIANT_H

#include "binding/exits.h"
#include "binding/run/budget.h"
#include "binding/run/recipe.h"

typedef enum {
    RUSH_CALLEE_UNDOABLE, /* an operator of PyTorch, or any call that undo can take back */
    RUSH_CALLEE_ENDING, /* no call: how a path builds its result, or what it wrote before a jump */
    RUSH_CALLEE_STAGE,  /* an entry of a log of stages, and a call that takes older tensors whole */
} rush_callee_kind;

typedef struct {
    int slot;            /* of the log */
    int copies, numbers; /* so many of the first operands and numbers make the entry */
    int64_t stage;
    /* For each of its results: a count, and so many of the last stage's results or ~bits that
     * its history leads to. */
    const int *sources;
    int results;
} rush_logging;

/* The host's side of a HOST node, or of a path's end. */
typedef struct {
    rush_callee_kind kind;
    rush_recipe recipe; /* gives (callable, args, kwargs), or an ending's result */
    bool gradients;     /* the grad mode that the call was recorded in */
    bool updates_state; /* an ending replaces numbers, or contents, that the guards have read */
    PyObject *site;     /* under which the function notes wrong guesses about its results */
    int written_count;  /* the inputs that an ending's path writes */
    int *written;
    bool *takes_handle; /* by result of an ending: the buffer's own tensor, not a view of it */
    rush_logging logging;
} rush_callee;

/* A variable with all that is reached from it first. */
typedef struct {
    uint64_t hash;
    PyObject *label;
} rush_part;

typedef struct {
    int input, parameter; /* of which it is a view; the other is -1 */
    rush_dtype dtype;
    rush_dims sizes, strides;
    const rush_expr *offset;
    bool conjugated, negated;
} rush_snapshot_tensor;

/* An ending in terms of a join's parameters. */
typedef struct {
    const rush_callee *callee;
    RUSH_LIST(rush_snapshot_tensor) tensors;
    RUSH_LIST(const rush_expr *) numbers;
} rush_snapshot;

/* What a join block stands for. It is that block's `host_data`, and lives in its arena. */
typedef struct {
    rush_block *block;
    int number; /* among the variant's */
    uint64_t site, hash, position;
    const uint8_t *words; /* see trace/join.h */
    int word_bytes, number_count;
    const rush_expr **numbers; /* by held number: what it is here, or NULL for a parameter */
    const rush_part *parts;    /* without their labels */
    int part_count;
    uint64_t live_hash; /* of the words that are not those of dead variables */
    bool has_twin;      /* an older join differs from it only in those */
    bool heads_loop;
    bool owes_writes;              /* to Python's state, which a run makes as it ends */
    const rush_snapshot *snapshot; /* of a loop's header, unless its state cannot be rebuilt */
} rush_join;

typedef struct {
    PyObject_HEAD rush_program program;
    rush_guards guards;
    RUSH_LIST(rush_callee *) callees;
    RUSH_LIST(rush_join *) joins;
    rush_table widened;    /* the sites of the numbers that have differed at one */
    rush_table input_uses; /* by input: its rush_input_use bits */
    bool has_loops;        /* some path has met two joins at one site */
    bool writes_saved_input;
    bool updates_state; /* some ending does, so no other thread may come between guards and end */
    PyObject *named;    /* a list of the objects whose addresses those hold */
    PyObject
        *forbidden; /* the sites where its recordings make no guess: see binding/merge/joins.h */
    Py_ssize_t positional;
    PyObject *keywords; /* a tuple of names, or NULL */
    rush_modes modes;
    int level;      /* how much its recordings keep symbolic */
    bool host_only; /* nothing but views is lowered */
    bool closed;    /* it is being recorded into, or has been given up */
    int running;
    unsigned tries;  /* by calls, for reports */
    uint64_t serial; /* new whenever it is planned */
    int open_block;  /* the id of the one at which a run last found no successor */
    rush_worth worth;
    PyObject *weak_references;
} rush_variant;

extern PyTypeObject rush_variant_type; /* the module gives it its methods, which are reports */

void rush_callee_free(rush_callee *callee);

typedef enum { RUSH_INPUT_SAVED = 1, RUSH_INPUT_BUMPED = 2 } rush_input_use;

/* Sets `writes_saved_input` once an input has had both uses. */
void rush_note_input_use(rush_variant *variant, int input, rush_input_use use);

/* One call of a compiled function, across its attempts. */
typedef struct {
    PyObject *const *arguments; /* the function that was compiled, then the call's own */
    Py_ssize_t positional;
    PyObject *keywords;
    PyObject *served; /* NULL until needed: a list that stands for the call, and gets its result */
    PyObject *arrivals;  /* NULL, or from a route that this attempt is to complete */
    rush_budget *budget; /* NULL if this attempt does not count */
    bool validates;      /* see binding/inspect/validation.c */
} rush_attempt;

/* Checks the guards and runs the program. `*result` is the result or the detail, if there is one.
 */
rush_exit rush_variant_call(rush_variant *variant, rush_attempt *attempt, PyObject **result);

#endif
