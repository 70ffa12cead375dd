/* Where a recording joins paths and closes loops. docs/architecture.md has the reasoning.
 *
 * Widening a number, rolling a range and buffering a list are guesses. Each has a site, and one
 * that turns out badly is blamed: the function is recorded afresh without it. */
#ifndef RUSH_BINDING_MERGE_JOINS_H
#define RUSH_BINDING_MERGE_JOINS_H

#include "binding/merge/state_key.h"
#include "binding/record/frames.h"
#include "binding/record/observer.h"

/* What a test of a truth value leads to. */
typedef enum {
    RUSH_TEST_ERROR, /* one of its sides only raises */
    RUSH_TEST_BRANCH,
    RUSH_TEST_LOOP, /* one of its sides leaves a `while` */
} rush_test_kind;

typedef enum {
    RUSH_UNSEALED,
    RUSH_SEALED_LINKED, /* the list buffer still knows it for the item that it has copied */
    RUSH_SEALED_FOR_GOOD,
    RUSH_SEALED_SAVED, /* likewise, and a backward pass will read it */
    RUSH_SEALED_COPY,  /* it has been read from a list buffer, and only stands for the item */
} rush_sealing;

/* Memory that a list buffer has copied or a stage has saved, while references to it remain. */
typedef struct {
    const rush_buffer *buffer;
    const rush_node *value; /* which it must keep */
    uint64_t site;
    rush_sealing sealing;
} rush_seal;

typedef struct rush_joining {
    PyObject *joiner;                  /* the Python layer's side */
    PyObject *Counter, *Tape, *Column; /* its classes */
    PyObject *tags, *Tagged;           /* _record/_tags.py, and its class */
    PyObject *tagged_names;            /* a dict of tuples, by class */
    PyObject *keeper;                  /* of dead variables */
    PyObject *roller;                  /* which chooses the loops to roll */
    PyObject *route;                   /* of the native run before: see binding/run/exit_state.h */
    bool may_stop;                     /* once a loop has closed */
    bool stages;                       /* autograd history is cut at joins */
    bool has_cut;        /* any at the last join, which without stages has been spent */
    uint64_t stage_site; /* of the last cut */
    bool suspended;      /* for the rest of this recording */

    const rush_join *last;
    int64_t jumps, known_jumps;
    int64_t branches;                  /* on numbers that may differ from turn to turn */
    int64_t emitted, work;             /* nodes and operators, as of the last jump */
    int64_t useful_work, useful_jumps; /* of the stretches that were new, and the last of those */
    rush_table stretches;
    rush_table size_histories; /* by position */
    int tests;                 /* since the last join */
    rush_table test_sites;     /* of those */
    rush_table tallies;        /* by join and by counter */
    rush_table turn_tallies;   /* by the site of a `while` */
    rush_table entered;        /* the sites of the joins so far */
    rush_table described;      /* the joins whose snapshots have been tried */
    uint64_t *sites;           /* by parameter of the last join: the guess behind it, or 0 */
    int parameter_count;

    rush_table lists;   /* that have been appended to since the first join or rolled loop */
    bool has_real_list; /* one that grows has been blamed as a list buffer */
    int64_t period;     /* ends with a jump, and where a loop begins that is rolled */
    const rush_state_key *winding;
    rush_table copies; /* by object: the site of the list buffer that it has been read from */
    RUSH_LIST(rush_seal) seals;
    uint64_t input_buffered_at;
} rush_joining;

/* joins.c */
extern const rush_observer rush_joining_observer;
bool rush_can_join(const rush_recording *recording);

/* loops.c. Each may replace an operand, and gives -1 on failure. */
int rush_begin_loop(rush_recording *recording, PyFrameObject *frame, PyObject **operand);
int rush_join_at_loop(rush_recording *recording, PyFrameObject *frame, rush_instruction *next,
                      bool turns);
int rush_join_at_turn(rush_recording *recording, PyFrameObject *frame);

/* Returns 1 if it has replaced the callable. */
int rush_divert_iteration(rush_recording *recording, PyFrameObject *frame,
                          const rush_instruction *next);

/* Takes over the reference; None leaves the operand as it is. Returns 1 if it has replaced it. */
static inline int rush_replace_operand(PyObject **operand, PyObject *replacement) {
    if (!replacement) return -1;
    if (replacement != Py_None) Py_SETREF(*operand, Py_NewRef(replacement));
    Py_DECREF(replacement);
    return replacement != Py_None;
}

/* Whether the site has been met since the last join. From now on it has. */
bool rush_is_repeated(rush_recording *recording, uint64_t site);

/* merge.c */

/* Jumps to the join for the present state, which is made if need be. Returns 1 if there can be
 * none. `*made` counts the new ones. The `counter` is that of a `for`, or None. */
int rush_merge(rush_recording *recording, PyFrameObject *frame, bool in_loop, PyObject *counter,
               int *made);

/* giving_way.c. Each returns 0 if the recording is to go on. */
int rush_commit_instead(const rush_state_key *state_key);
int rush_vet_twins(rush_state_key *state_key, int twins);
int rush_vet_growth(rush_state_key *state_key); /* of a list that keeps a loop from closing */

/* guesses.c */
uint64_t rush_site_of(PyFrameObject *frame);
uint64_t rush_counter_site(PyObject *counter);
bool rush_is_forbidden(const rush_recording *recording, uint64_t site);
int rush_blame(rush_recording *recording, uint64_t site);                           /* returns -1 */
uint64_t rush_guess_behind(const rush_recording *recording, const rush_expr *expr); /* or 0 */
PyObject *rush_method_allow_joins(rush_recording *recording, PyObject *arguments);
PyObject *rush_method_is_forbidden(rush_recording *recording, PyObject *site);
PyObject *rush_method_blame(rush_recording *recording, PyObject *site);
PyObject *rush_method_guess_behind(rush_recording *recording, PyObject *id);

/* Of the guess that the one at `site` is best not made: that a loop is unrolled, or a size kept. */
static inline uint64_t rush_contrary_site(uint64_t site) { return site ^ 1; }
PyObject *rush_function_contrary_site(PyObject *module, PyObject *site);

/* list_buffers.c. Each accepts any object. */
typedef struct {
    uint64_t site;
    int64_t period; /* of its last item */
    bool buffered;
} rush_growth;

rush_growth *rush_growing_list(const rush_recording *recording, const PyObject *list);
void rush_note_growth(rush_recording *recording, PyObject *list);
PyObject *rush_list_buffer_in(const rush_recording *recording, PyObject *list); /* or NULL */
int rush_use_items(rush_recording *recording, PyObject *list);
PyObject *rush_unwinder_of(rush_recording *recording, PyObject *list_buffer, const char *name);
PyObject *rush_method_can_be_row(rush_recording *recording, PyObject *object);
PyObject *rush_method_is_alone(rush_recording *recording, PyObject *arguments);

/* Each returns 1 if it has replaced an operand. */
int rush_read_through_column(rush_recording *recording, PyObject **operand);
int rush_divert_reader(rush_recording *recording, PyObject **function, PyObject *argument);
int rush_divert_unpacked(rush_recording *recording, PyObject **operands);

/* Before a jump and after it. Each returns 1 if the state key must be taken again. */
int rush_wind_lists(rush_state_key *state_key);
int rush_grow_list_buffers(rush_state_key *state_key);

/* growing_sizes.c */
void rush_key_add_sizes(rush_state_key *state_key, const rush_tensor *tensor, uint64_t tensor_site);
int rush_watch_sizes(const rush_state_key *state_key); /* for a state that no join covers */
int rush_present_widened(rush_state_key *state_key);   /* after the jump */

/* seals.c */
rush_sealing rush_sealing_of(const rush_recording *recording, const rush_buffer *buffer);
void rush_seal_buffer(rush_recording *recording, const rush_buffer *buffer, uint64_t site,
                      rush_sealing sealing);
int rush_check_seals(rush_recording *recording);
void rush_carry_seals(const rush_state_key *state_key);                        /* after a jump */
uint64_t rush_site_of_copy(const rush_recording *recording, PyObject *object); /* or 0 */
int rush_use_identity(rush_recording *recording, PyObject *object);
PyObject *rush_method_seal(rush_recording *recording, PyObject *arguments);
PyObject *rush_method_check_seals(rush_recording *recording, PyObject *nothing);
PyObject *rush_method_note_copy(rush_recording *recording, PyObject *arguments);

/* tags.c */
int rush_use_place(rush_recording *recording, rush_place_kind kind, const rush_reached *owner,
                   PyObject *key, bool writes);
int rush_tag_attributes(rush_recording *recording); /* before a state key is taken */

/* For a state that none of so many joins at its position covers. Blames if it finds one. */
int rush_look_for_tags(rush_recording *recording, int copies);

/* stages.c */

/* Returns 1 if it has replaced tensors, so that the state key must be taken again. */
int rush_end_stage(rush_state_key *state_key);
PyObject *rush_method_steady_view(rush_recording *recording, PyObject *object);
PyObject *rush_method_is_carried(rush_recording *recording, PyObject *object);
PyObject *rush_method_are_alike(rush_recording *recording, PyObject *arguments);
PyObject *rush_method_is_saved(rush_recording *recording, PyObject *object);
PyObject *rush_method_log_stage(rush_recording *recording, PyObject *arguments);

/* skipping.c */

/* Follows the route across a jump. Where the native run went round this join many more times, the
 * recording takes over that run's state from its last arrival. */
int rush_follow_route(rush_state_key *state_key, const rush_join *join);

#endif
