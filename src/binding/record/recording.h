/* A recording: one real run of a function, watched so that it can be repeated natively and undone.
 *
 * Functions that return int give -1 with an exception set. That is `Abort` if the run cannot be
 * captured; the recording then holds the reason. */
#ifndef RUSH_BINDING_RECORD_RECORDING_H
#define RUSH_BINDING_RECORD_RECORDING_H

#include "binding/run/variant.h"
#include "lower/lower.h"
#include "support/spans.h"

/* How much stays symbolic. A recording that raises is tried again at the next level. */
enum { RUSH_LEVEL_SYMBOLIC, RUSH_LEVEL_PLAIN_TENSORS, RUSH_LEVEL_PLAIN_NUMBERS };

typedef struct {
    PyObject *value;   /* as the call began */
    PyObject *standin; /* what the function sees instead, if that holds symbolic numbers */
    bool visited;      /* by this recording */
} rush_slot_state;

/* An object that was there before the call. */
typedef struct {
    PyObject *object;
    int slot;
    PyObject *original; /* a container's contents, taken before it first changes */
    PyObject *expected; /* once it is guarded whole: those contents with their stand-ins */
    PyObject *appended; /* until then: a list of what was appended */
    bool deep;          /* so is every container inside it */
    bool keys_exposed;  /* or what its keys are hashed and compared by */
    bool entered;       /* a function whose code and closure are guarded */
} rush_reached;

typedef struct {
    rush_place_kind kind;
    rush_reached *owner;
    PyObject *key;
    PyObject *tagged;  /* NULL, or what stands for its value: see binding/merge/tags.c */
    uint64_t tag_site; /* 0 unless it may be tagged */
} rush_write_note;

typedef struct {
    PyObject *reference; /* weak, so that the recording keeps no more alive than eager does */
    rush_tensor *tensor;
} rush_known_tensor;

typedef struct {
    PyObject *object;
    rush_tensor *tensor; /* NULL until the function reaches it */
    bool bumped;         /* eager has moved its version counter */
    bool saved;          /* it has been written, and some of it saved for undo */
    int64_t saved_count; /* of elements, up to the point where all of them are */
    rush_array memory;
} rush_input_state;

/* An object with a finalizer, which a commit point has handed on. */
typedef struct {
    const PyObject *object;
    const PyFrameObject *holder; /* NULL until one has it */
} rush_mortal;

typedef struct {
    rush_join *join;
    const rush_snapshot *snapshot;
} rush_new_snapshot;

typedef struct {
    PyObject_HEAD rush_variant *variant;
    rush_trace *trace; /* NULL once the recording has ended */
    bool grafted;      /* the variant has taken the path, or a part of it */
    rush_arena arena;
    PyObject *keep;    /* a list of whatever the borrowed pointers here point to */
    PyObject *profile; /* by source: what earlier recordings saw there, and which parts varied */
    PyObject *guesses; /* by (site, result): the sizes of host results that were guessed wrongly */
    PyObject *forced;  /* by symbol: the numbers that the native run read before its exit */
    int dynamic;       /* 1: sizes are symbolic at once; 0: never; -1: once they have changed */
    int node_limit;
    struct {
        long long working_operators; /* which do more than convert or copy */
        long long instructions, operators, host_calls, nodes, probes;
        long long handovers; /* to Python: commits, and NumPy's values and autograd nodes */
        long long numpy_calls, numpy_operators; /* the second are among the `operators` */
        long long elements;     /* that eager computes on the CPU, weighted by their terms */
        long long products;     /* the share of those terms */
        long long objects;      /* in all its state keys */
        long long kernel_bytes; /* that are new to the process */
    } counts;                   /* by which the driver prices it */
    struct {
        int probes, inputs, numbers, generators, joins;
    } before; /* what the variant had */

    RUSH_LIST(rush_slot_state) slots;
    rush_table probes, reached, written;
    RUSH_LIST(rush_reached *) containers; /* that may have changed */
    RUSH_LIST(rush_write_note) writes;
    PyObject *undo;

    rush_table tensors;
    RUSH_LIST(rush_input_state) inputs;
    rush_spans input_spans;
    RUSH_LIST(void *) generators; /* their states, by number */
    PyObject *versions;           /* a list of (input, its version counter before it was written) */
    rush_journal journal;         /* of the inputs' bytes and the generators */
    PyObject *saved;              /* NULL, or the same for devices: see binding/run/devices.h */
    RUSH_LIST(rush_callee *) callees;
    RUSH_LIST(rush_new_snapshot) snapshots;

    PyObject *committer;    /* the Python layer's side of commit points */
    PyObject *python_sites; /* a dict by site: see binding/record/frames.h */
    PyObject *apart; /* NULL, or a dict: by code, the compiled function that calls such a one */
    PyObject *heavy_calls; /* NULL, or a list of (code, operators), for each call that had many and
                              no fork */
    PyObject *site;        /* borrowed: what that has for the last one that it has met */
    PyObject *signals;     /* a dict of those whose handlers wait for the undo */
    int64_t patience;      /* in turns of loops: how long handlers and threads may have to wait */
    RUSH_LIST(rush_mortal) mortals;
    bool let_go;      /* of one of those */
    bool resumes;     /* it starts at a commit point */
    bool ended;       /* a refusal only unwinds the function then */
    bool interrupted; /* by a handler or a thread that has waited long enough */

    bool avoids_python; /* it takes a path for each value, rather than make a call into Python */
    bool is_dear;       /* the function has had recordings that took long */
    rush_table treatments, followed, made_code;
    rush_table unseen_methods; /* by class: the name of a special method in C, or None */
    rush_table frames;         /* see binding/record/frames.h */
    PyFrameObject *first_frame;
    PyObject *started;  /* a list of weak references to the generators that it has run */
    PyObject *unclosed; /* NULL until a refusal: those generators, which unwinding must not close */
    PyObject *expected_code;   /* of the frame that the running instruction enters directly */
    PyFrameObject *importing;  /* the frame whose import is running */
    PyFrameObject *unrecorded; /* a frame that runs, with all that it calls, as if outside */
    PyFrameObject *kernel;     /* one that runs unseen but for its operators */
    int paused;
    bool c_reads_results;   /* of the Python functions that the running instruction calls */
    bool follows_miss;      /* of a cache, whose entry must hold no symbol: see memoized.c */
    bool symbolic_on_right; /* of a plain tensor, in the operator that is running */
    bool exposed_symbol;    /* to the C code of the running instruction */
    bool exposed_numpy;     /* likewise, the stand-in for an array or a scalar */
    bool has_opaque_values;
    bool made_proxies, rejected_symbol, operator_failed;
    PyObject *refusal; /* (reason, file, line) */

    const struct rush_observer *observer;
    struct rush_joining *joining; /* the observer's own; NULL if it makes no joins */
    int forks;                    /* tests that have led to no join that was there already */
    bool stopped;                 /* the refusal only ends a path whose loop has closed */
    uint64_t blamed; /* or it only asks for a recording without the guess at this site */
} rush_recording;

/* The recording that this thread is making, unless it is paused. */
rush_recording *rush_active_recording(void);

/* Makes it this thread's, and returns the one before. Either may be NULL. */
rush_recording *rush_swap_recording(rush_recording *recording);

/* Ends the capture. The format is PyUnicode_FromFormat's. Returns -1. */
int rush_refuse(rush_recording *recording, const char *format, ...);

/* For a piece of Python that no program can hold. Ends the capture, and asks for one in which that
 * piece is a call into Python. The message is for when that cannot be. */
int rush_ask_for_python(rush_recording *recording, const char *format, ...);

/* For tensor work on an object that is older than the recording. After a commit point the call
 * itself may have made that, and only then is it left to Python. */
int rush_refuse_older(rush_recording *recording, const char *format, ...);

/* Ends the capture if memory has run out. Whatever makes a recording grow asks between steps. */
int rush_check_memory(rush_recording *recording);

/* Takes over a new reference for as long as the recording lives, and returns it borrowed. */
PyObject *rush_keep(rush_recording *recording, PyObject *object);

/* Makes the innermost line of the user's code the origin of new nodes. */
void rush_locate(rush_recording *recording);

/* (file, line) for a message, which passes over installed packages too if it can. */
PyObject *rush_method_origin(rush_recording *recording, PyObject *nothing);

#endif
