/* A variant is one program with the guards under which it stands for a function. */
#ifndef RUSH_BINDING_VARIANT_H
#define RUSH_BINDING_VARIANT_H

#include "binding/recipe.h"

typedef enum {
    RUSH_CALLEE_OPERATOR, /* of PyTorch, or any call that undo can take back */
    RUSH_CALLEE_OBSERVER, /* runs once per call and changes nothing that the function reads */
    RUSH_CALLEE_WRAPPED,  /* runs once per call and may do anything */
    RUSH_CALLEE_ENDING, /* no call: how a path builds its result, or what it wrote before a jump */
} rush_callee_kind;

/* The host's side of a HOST node, or of a path's end. */
typedef struct {
    rush_callee_kind kind;
    rush_recipe recipe; /* gives (callable, args, kwargs), or an ending's result */
    bool gradients;     /* the grad mode that the call was recorded in */
    PyObject *outline;  /* of a wrapped call's result: all of it but tensors and numbers */
    PyObject *site;     /* under which the function notes wrong guesses about its results */
    int written_count;  /* the inputs that an ending's path writes */
    int *written;
    bool *takes_handle; /* by result of an ending: the buffer's own tensor, not a view of it */
} rush_callee;

typedef struct {
    PyObject_HEAD rush_program program;
    rush_guards guards;
    RUSH_LIST(rush_callee *) callees;
    RUSH_LIST(struct rush_join *) joins;
    rush_table widened;    /* the sites of the numbers that have differed at one */
    rush_table input_uses; /* see binding/stages.c */
    bool writes_saved_input;
    PyObject *named;     /* a list of the objects whose addresses those hold */
    PyObject *forbidden; /* the sites where its recordings make no guess: see binding/joins.h */
    Py_ssize_t positional;
    PyObject *keywords; /* a tuple of names, or NULL */
    rush_modes modes;
    int level;      /* how much its recordings keep symbolic: see python/rushlight/_capture.py */
    bool host_only; /* nothing but views is lowered */
    bool closed;    /* it is being recorded into, or has been given up */
    int running;
} rush_variant;

extern PyTypeObject rush_variant_type;

void rush_callee_free(rush_callee *callee);

/* One call of a compiled function, across its attempts. */
typedef struct {
    PyObject *const *arguments; /* the function that was compiled, then the call's own */
    Py_ssize_t positional;
    PyObject *keywords;
    PyObject *log; /* what the wrapped calls that have already run returned; NULL while none has */
    PyObject *arrivals; /* NULL, or from a route that this attempt is to complete */
    bool rehearses;     /* see binding/rehearsal.c */
} rush_attempt;

typedef enum {
    RUSH_CALL_DONE,       /* with a result, or with an exception that is the user's */
    RUSH_CALL_UNGUARDED,  /* the guards do not hold */
    RUSH_CALL_OPEN_EXIT,  /* the detail is a route: see binding/journey.h */
    RUSH_CALL_FAILED,     /* eager is expected to raise */
    RUSH_CALL_MISGUESSED, /* the detail is (site, result, wrong sizes) */
    RUSH_CALL_DISTURBED,  /* a wrapped function changed what the guards had read */
} rush_call_outcome;

/* Checks the guards and runs the program. `*result` is the result or the detail, if there is one.
 */
rush_call_outcome rush_variant_call(rush_variant *variant, rush_attempt *attempt,
                                    PyObject **result);

/* Notes, for rush_places_unchanged, every place that a probe reads or `writes` has noted. */
PyObject *rush_note_guarded_places(const rush_guards *guards, PyObject *const *slots,
                                   PyObject *writes);

#endif
