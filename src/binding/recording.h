/* A recording: one real run of a function, watched so that it can be repeated natively and undone.
 *
 * Functions that return int give -1 with an exception set. That is `Abort` if the run cannot be
 * captured; the recording then holds the reason. */
#ifndef RUSH_BINDING_RECORDING_H
#define RUSH_BINDING_RECORDING_H

#include "binding/variant.h"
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
    bool entered;       /* a function whose code and closure are guarded */
} rush_reached;

typedef struct {
    rush_place_kind kind;
    rush_reached *owner;
    PyObject *key;
} rush_write_note;

typedef struct {
    PyObject *reference; /* weak, so that the recording keeps no more alive than eager does */
    rush_tensor *tensor;
} rush_known_tensor;

typedef struct {
    PyObject *object;
    rush_tensor *tensor; /* NULL until the function reaches it */
    bool bumped;         /* eager has moved its version counter */
    bool saved;          /* its bytes, for undo */
    rush_array memory;
} rush_input_state;

typedef struct {
    PyObject_HEAD rush_variant *variant;
    rush_trace *trace; /* NULL once the recording has ended */
    bool grafted;      /* the variant has taken the path, or a part of it */
    rush_arena arena;
    PyObject *keep;    /* a list of whatever the borrowed pointers here point to */
    PyObject *profile; /* by source: what earlier recordings saw there, and which parts varied */
    PyObject *guesses; /* by (site, result): the sizes of host results that were guessed wrongly */
    PyObject *forced;  /* by symbol: the numbers that the native run read before its exit */
    PyObject *log;     /* of wrapped calls */
    int dynamic;       /* 1: sizes are symbolic at once; 0: never; -1: once they have changed */
    int node_limit;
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
    PyObject *saved;              /* NULL, or the same for devices: see binding/devices.h */
    RUSH_LIST(rush_callee *) callees;
    int wrapped_calls;

    rush_table treatments, followed, made_code;
    rush_tracer outer_tracer;  /* a debugger's, say */
    PyFrameObject *importing;  /* the frame whose import is running */
    PyFrameObject *unrecorded; /* a frame that runs, with all that it calls, as if outside */
    int paused;
    bool watches_returns;   /* C code may be receiving what Python functions return */
    bool replays_only;      /* no recording: the hook only keeps wrapped calls from running twice */
    bool symbolic_on_right; /* of a plain tensor, in the operator that is running */
    bool made_proxies, operator_failed;
    PyObject *refusal; /* (reason, file, line) */

    struct rush_joining *joining; /* NULL if it makes no joins */
    int forks;                    /* tests that have led to no join that was there already */
    bool stopped;                 /* the refusal only ends a path whose loop has closed */
    uint64_t blamed; /* or it only asks for a recording without the guess at this site */
} rush_recording;

extern PyTypeObject rush_recording_type;

/* The recording that this thread is making, unless it is paused. */
rush_recording *rush_active_recording(void);

/* Ends the capture. The format is PyUnicode_FromFormat's. Returns -1. */
int rush_refuse(rush_recording *recording, const char *format, ...);

/* Ends the capture if memory has run out. Whatever makes a recording grow asks between steps. */
int rush_check_memory(rush_recording *recording);

/* Takes over a new reference for as long as the recording lives, and returns it borrowed. */
PyObject *rush_keep(rush_recording *recording, PyObject *object);

/* Moves the inputs that have been written since the last join to a callee; a new one for NULL. */
rush_callee *rush_note_written_inputs(rush_recording *recording, rush_callee *callee);

/* Makes the innermost line of the user's code the origin of new nodes. */
void rush_locate(rush_recording *recording);

/* reach.c: probes ------------------------------------------------------------------------------ */

/* Takes up the variant's probes, which hold now. */
int rush_resume_guards(rush_recording *recording, PyObject *const *arguments);

rush_reached *rush_reached_of(const rush_recording *recording, const PyObject *object);

/* Guards what a place holds, which is `value` (a new reference, or NULL). Numbers there may become
 * symbolic if the caller will put their stand-ins in place. Returns the slot. */
int rush_probe_place(rush_recording *recording, rush_place_kind kind, int owner, PyObject *key,
                     PyObject *value, bool replaceable);
/* Takes the constant numbers that the call has changed as having varied, so that a new variant has
 * symbols for them. Returns the source of one, or 0 if there is none. */
uint64_t rush_foresee_changes(rush_recording *recording);

int rush_probe_size(rush_recording *recording, int container, Py_ssize_t size);

/* For an object that is known to be older than the call, and that nothing can replace. */
rush_reached *rush_reach_constant(rush_recording *recording, PyObject *object);
/* For one that a later call will use as it is, even if the place where it was first met has
 * changed. */
int rush_hold_object(rush_recording *recording, PyObject *object);
/* Makes `object` another name for what a slot holds. */
void rush_alias_reached(rush_recording *recording, PyObject *object, int slot);
int rush_pin_identity(rush_recording *recording, const rush_reached *reached);
int rush_guard_class(rush_recording *recording, PyTypeObject *type);

/* state.c: reads and writes -------------------------------------------------------------------- */

int rush_read_place(rush_recording *recording, rush_place_kind kind, rush_reached *owner,
                    PyObject *key);
int rush_write_place(rush_recording *recording, rush_place_kind kind, rush_reached *owner,
                     PyObject *key);
int rush_read_whole(rush_recording *recording, rush_reached *container);
int rush_read_size(rush_recording *recording, PyObject *object);
int rush_read_truth(rush_recording *recording, PyObject *object);

/* For a list that may keep growing: numbers that add up to its length.
 * For anything else None, and its size is guarded. */
PyObject *rush_length_of(rush_recording *recording, PyObject *object);
int rush_read_item(rush_recording *recording, PyObject *container, PyObject *key);
int rush_write_item(rush_recording *recording, PyObject *container, PyObject *key);
int rush_note_append(rush_recording *recording, PyObject *container, PyObject *item);

/* Ends the capture if the object keeps state where no guard can see it. */
int rush_vet(rush_recording *recording, PyObject *object);

/* For an object that C code gets: guards every container inside it whole. */
int rush_expose(rush_recording *recording, PyObject *object);

/* attributes.c */
int rush_read_attribute(rush_recording *recording, PyObject *object, PyObject *name);
int rush_write_attribute(rush_recording *recording, PyObject *object, PyObject *name);
int rush_enter_function(rush_recording *recording, PyObject *function);

/* hook.c and calls.c --------------------------------------------------------------------------- */

int rush_hook(PyObject *recording, PyFrameObject *frame, int event, PyObject *argument);

/* Sees to what the callable in `*place` will read and write, and may replace it. */
int rush_watch_call(rush_recording *recording, PyObject **place, PyObject *const *arguments,
                    Py_ssize_t count);

/* tensors.c ------------------------------------------------------------------------------------ */

/* Returns the number of the graph's new input, or -1 if the tensor cannot be one. */
int rush_add_input(rush_recording *recording, int slot, PyObject *tensor);
int rush_visit_input(rush_recording *recording, int input, PyObject *tensor);

int rush_register_tensor(rush_recording *recording, PyObject *object, rush_tensor *tensor);
rush_tensor *rush_tensor_of(const rush_recording *recording, PyObject *object); /* or NULL */

/* Borrowed: the tensor inside a symbolic one, or the tensor itself. */
PyObject *rush_real_tensor(PyObject *object);

/* A new reference to what the function gets for `real`: a wrapper if its layout is symbolic. */
PyObject *rush_present_tensor(rush_recording *recording, PyObject *real, rush_tensor *tensor);
bool rush_has_symbolic_layout(const rush_tensor *tensor);
void rush_pin_layout(rush_trace *trace, const rush_tensor *tensor);
rush_dims rush_constant_dims(rush_exprs *pool, const int64_t *numbers, int rank);

/* Before anything writes to the tensor. */
int rush_prepare_write(rush_recording *recording, const rush_tensor *tensor);
int rush_guard_storage_offset(rush_recording *recording, int input);

/* The graph's number for a torch.Generator or a random.Random. */
int rush_generator_number(rush_recording *recording, PyObject *generator);

/* numbers.c ------------------------------------------------------------------------------------ */

bool rush_is_symbol(PyObject *object);
const rush_expr *rush_expr_with_id(rush_recording *recording, PyObject *id);

/* For a symbol or a plain number; NULL, perhaps with an exception, for anything else. */
const rush_expr *rush_expr_of(rush_recording *recording, PyObject *object);
PyObject *rush_example_of(rush_recording *recording, const rush_expr *expr);
PyObject *rush_present_number(rush_recording *recording, const rush_expr *expr);

PyObject *rush_method_operate(rush_recording *recording, PyObject *arguments);
PyObject *rush_method_constant(rush_recording *recording, PyObject *number);
PyObject *rush_method_example(rush_recording *recording, PyObject *id);
PyObject *rush_method_is_constant(rush_recording *recording, PyObject *id);
PyObject *rush_method_pin(rush_recording *recording, PyObject *id);
PyObject *rush_method_require(rush_recording *recording, PyObject *id);
PyObject *rush_method_contiguous(rush_recording *recording, PyObject *arguments);
PyObject *rush_method_draw(rush_recording *recording, PyObject *arguments);

/* compose.c ------------------------------------------------------------------------------------ */

typedef struct {
    rush_recording *recording;
    rush_callee *callee;
    PyObject *substitutes; /* NULL, or by id: the Deferred that an object is rebuilt from */
    RUSH_LIST(PyObject *) tensors;
    RUSH_LIST(const rush_expr *) numbers;
    rush_table made;
    int depth;
    bool raw; /* inside a Deferred, where nothing is substituted */
} rush_composer;

rush_composer rush_composer_for(rush_recording *recording, rush_callee_kind kind);

/* Makes the callee's recipe give `object`. */
int rush_compose_result(rush_composer *composer, PyObject *object);

/* Whether it is a class, a function or the like that the call has not made. */
bool rush_is_lasting(const rush_recording *recording, PyObject *object);

PyObject *rush_written_value(const rush_write_note *write); /* a new reference, or NULL */

/* Adds the writes that turn the state before the call into the present one. */
int rush_compose_writes(rush_composer *composer);

/* dispatch.c and host_nodes.c ------------------------------------------------------------------ */

PyObject *rush_method_dispatch(rush_recording *recording, PyObject *arguments);
PyObject *rush_method_call_wrapped(rush_recording *recording, PyObject *arguments);

typedef struct {
    const char *name;
    PyObject *site;
    bool sizes_follow_data;
    PyObject *written; /* a list of the tensors that it writes */
    RUSH_LIST(int64_t) generators;
} rush_host_spec;

/* Adds the call that `composer` describes. */
rush_node *rush_emit_host_call(rush_composer *composer, const rush_host_spec *spec);

/* Adds a call's new results. Each real one in the list is replaced by what the function gets. */
int rush_emit_host_results(rush_composer *composer, const rush_host_spec *spec, rush_node *call,
                           PyObject *leaves);

#endif
