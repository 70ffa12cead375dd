/* Tensors and generators that are not on the CPU: undoing what a run has done to them. The CPU
 * never touches their memory, so PyTorch does the copying. */
#ifndef RUSH_BINDING_RUN_DEVICES_H
#define RUSH_BINDING_RUN_DEVICES_H

#include "binding/run/variant.h"

/* `*saved` is NULL or a list of what to put back. Saving returns false with an exception.
 * These call PyTorch, so a recording must be paused around them. */
bool rush_save_region(PyObject **saved, const rush_operand *region);
bool rush_save_tensor(PyObject **saved, PyObject *tensor);
bool rush_save_generator(PyObject **saved, PyObject *generator);

/* Puts all of it back, newest first, and clears `*saved`. An exception that is set stays set. */
void rush_restore_saved(PyObject **saved);

/* A rush_generator_kind, or -1 if it is no generator. */
int rush_generator_kind_of(PyObject *object);

/* What tells one generator from another, whichever Python object stands for it. */
void *rush_generator_identity(PyObject *generator);

/* A copy of the state of a generator that is not a device's, and the way back. */
PyObject *rush_generator_bytes(rush_generator_kind kind, void *state);
void rush_set_generator_bytes(rush_generator_kind kind, void *state, PyObject *bytes);

#endif
