/* The runtime's host: PyTorch's allocator and operators and the GIL. */
#ifndef RUSH_BINDING_RUN_HOST_H
#define RUSH_BINDING_RUN_HOST_H

#include "binding/run/variant.h"

typedef struct {
    rush_host services;
    PyThreadState *aside; /* while the GIL is released */
    rush_variant *variant;
    rush_attempt *attempt;
    PyObject *const *slots;
    rush_frame *frame;
    int warnings;
    uint64_t switches; /* of threads, when the guards were last found to hold */
    bool disturbed;
    bool raises;                    /* the exception that ended the run is for the user */
    bool has_paused;                /* the other threads */
    PyObject *saved, *wholly_saved; /* see binding/run/devices.h */
} rush_python_host;

rush_python_host rush_host_for(rush_variant *variant, rush_attempt *attempt);

/* Whether it must keep the GIL: other threads must neither see a write that may be undone, nor come
 * between a read and its update. */
static inline bool rush_runs_alone(const rush_variant *variant) {
    return variant->updates_state || variant->program.saved_inputs.count;
}

/* Takes the GIL back if the run has released it. */
void rush_host_return(rush_python_host *host);

/* That, and after a run that failed, the undo of what the journal does not hold. */
void rush_host_finish(rush_python_host *host, rush_status status);

/* Ends the pause of other threads, if this run has begun one. */
void rush_host_let_others_run(rush_python_host *host);

/* Looks at the guards again, once others have had their turn. */
bool rush_state_is_unchanged(rush_python_host *host);

PyObject *rush_operand_tensor(const rush_operand *operand, bool lasting);

/* A new list of the generators that the guards have reached. */
PyObject *rush_generators_of(const rush_python_host *host);

/* Appends the leaves of nested lists and tuples, None excepted. */
int rush_flatten_result(PyObject *result, PyObject *leaves);

/* Reads a bool, an int of 64 bits or a float; false for anything else. */
bool rush_read_number(PyObject *object, rush_kind *kind, rush_number *number);

#endif
