/* The runtime's host: PyTorch's allocator and operators, wrapped functions, and the GIL. */
#ifndef RUSH_BINDING_RUN_HOST_H
#define RUSH_BINDING_RUN_HOST_H

#include "binding/run/variant.h"

typedef struct {
    rush_host services;
    PyThreadState *aside; /* while the GIL is released */
    const rush_variant *variant;
    rush_attempt *attempt;
    PyObject *const *slots;
    rush_frame *frame; /* NULL in a recording */
    int wrapped_calls, warnings;
    bool disturbed;
    bool raises;                    /* the exception that ended the run is for the user */
    PyObject *saved, *wholly_saved; /* see binding/run/devices.h */
} rush_python_host;

rush_python_host rush_host_for(const rush_variant *variant, rush_attempt *attempt,
                               PyObject *const *slots);

/* Takes the GIL back if the run has released it. */
void rush_host_return(rush_python_host *host);

/* That, and after a run that failed, the undo of what the journal does not hold. */
void rush_host_finish(rush_python_host *host, rush_status status);

/* Brings Python's state up to date, calls, and takes those writes back again. Returns (outline,
 * leaves). The attempt's log sees to it that the function itself runs only once. */
PyObject *rush_call_wrapped(rush_python_host *host, const rush_callee *callee,
                            PyObject *const *tensors, int tensor_count, const rush_number *numbers);

PyObject *rush_operand_tensor(const rush_operand *operand, bool lasting);

/* A new list of the generators that the guards have reached. */
PyObject *rush_generators_of(const rush_python_host *host);

/* Appends the leaves of nested lists and tuples, None excepted. */
int rush_flatten_result(PyObject *result, PyObject *leaves);

/* Reads a bool, an int of 64 bits or a float; false for anything else. */
bool rush_read_number(PyObject *object, rush_kind *kind, rush_number *number);

#endif
