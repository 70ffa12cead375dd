/* Where a recording joins paths and closes loops. docs/architecture.md has the reasoning.
 *
 * Widening a number, rolling a range and taping a list are guesses. Each has a site, and one that
 * turns out badly is blamed: the function is recorded afresh without it. */
#ifndef RUSH_BINDING_JOINS_H
#define RUSH_BINDING_JOINS_H

#include "binding/fingerprint.h"

/* What a join block stands for. It is that block's `host_data`, and lives in its arena. */
typedef struct rush_join {
    rush_block *block;
    int number; /* among the variant's */
    uint64_t site, hash, position;
    const uint64_t *words;
    int word_count, number_count;
    const rush_expr **numbers; /* by held number: what it is here, or NULL for a parameter */
    const rush_part *parts;    /* without their labels */
    int part_count;
} rush_join;

/* A buffer that a tape has copied or a stage has saved, while references to it remain. */
typedef struct {
    const rush_buffer *buffer;
    const rush_node *value; /* which it must keep */
    uint64_t site;
} rush_seal;

typedef struct rush_joining {
    PyObject *joiner;                         /* python/rushlight/_joins.py */
    PyObject *Counter, *RangeIterator, *Tape; /* its classes */
    PyObject *route;                          /* of the native run before: see binding/journey.h */
    bool may_stop;                            /* once a loop has closed */
    bool stages;                              /* autograd history is cut at joins */
    uint64_t stage_site;                      /* of the last cut */
    bool suspended;                           /* for the rest of this recording */

    PyFrameObject *first_frame;
    PyObject *expected_code; /* of the frame that the running instruction enters directly */
    rush_table plain_frames;

    const rush_join *last;
    int64_t jumps, known_jumps;
    int tests;             /* since the last join */
    rush_table test_sites; /* of those */
    rush_table tallies;    /* by join and by RangeIterator */
    uint64_t *sites;       /* by parameter of the last join: the guess behind it, or 0 */
    int parameter_count;

    rush_table lists; /* that have been appended to since the first join or rolled loop */
    RUSH_LIST(rush_seal) seals;
    uint64_t input_taped_at;
} rush_joining;

/* joins.c: the hook's side. Each may replace the instruction's operands. */
int rush_join_at_test(rush_recording *recording, PyFrameObject *frame,
                      const rush_instruction *next);
int rush_join_at_loop(rush_recording *recording, PyFrameObject *frame, PyObject *iterator);
int rush_roll_range(rush_recording *recording, PyFrameObject *frame, PyObject **operand);
/* Returns 1 if it has replaced the callable by one that needs no watching. */
int rush_divert_call(rush_recording *recording, PyFrameObject *frame, const rush_instruction *next);
void rush_expect_frame(rush_joining *joining, const rush_instruction *next);
void rush_note_frame(rush_recording *recording, PyFrameObject *frame);
bool rush_was_called_plainly(const rush_joining *joining, const PyFrameObject *frame);

/* meeting.c */

/* Jumps to the join for the present state, which is made if need be. Returns 1 if there can be
 * none. `*made` counts the new ones. */
int rush_meet(rush_recording *recording, PyFrameObject *frame, int *made);

/* guesses.c */
uint64_t rush_site_of(PyFrameObject *frame);
uint64_t rush_counter_site(PyObject *counter);
bool rush_is_forbidden(const rush_recording *recording, uint64_t site);
int rush_blame(rush_recording *recording, uint64_t site);                           /* returns -1 */
uint64_t rush_guess_behind(const rush_recording *recording, const rush_expr *expr); /* or 0 */
PyObject *rush_method_allow_joins(rush_recording *recording, PyObject *arguments);
PyObject *rush_method_blame(rush_recording *recording, PyObject *site);
PyObject *rush_method_blame_number(rush_recording *recording, PyObject *id);

/* tapes.c. Each accepts a recording that makes no joins, and any object. */
typedef struct {
    uint64_t site;
    bool taped;
} rush_growth;

rush_growth *rush_growing_list(const rush_recording *recording, const PyObject *list);
void rush_note_growth(rush_recording *recording, PyObject *list);
PyObject *rush_tape_in(const rush_recording *recording, PyObject *list); /* or NULL */
/* For any use of a list but appending, measuring, stacking, handing on and reading its last item.
 */
int rush_use_items(rush_recording *recording, PyObject *list);
bool rush_is_sealed(const rush_recording *recording, const rush_buffer *buffer);
void rush_seal_buffer(rush_recording *recording, const rush_buffer *buffer, uint64_t site);
int rush_check_seals(rush_recording *recording);

/* After a jump. Returns 1 if it has changed a list, so that another jump must follow. */
int rush_wind_tapes(rush_fingerprint *print);

/* stages.c */

/* Returns 1 if it has replaced tensors, so that the fingerprint must be taken again. */
int rush_end_stage(rush_fingerprint *print);
void rush_note_bumped_input(rush_variant *variant, int input);
PyObject *rush_method_log_stage(rush_recording *recording, PyObject *arguments);

/* skipping.c */

/* Follows the route across a jump. Where the native run went round this join many more times, the
 * recording takes over that run's state from its last arrival. */
int rush_follow_route(rush_fingerprint *print, const rush_join *join);

#endif
