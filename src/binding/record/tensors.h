/* Python's tensors as those of the trace. */
#ifndef RUSH_BINDING_RECORD_TENSORS_H
#define RUSH_BINDING_RECORD_TENSORS_H

#include "binding/record/recording.h"

/* Returns the number of the graph's new input, or -1 if the tensor cannot be one. */
int rush_add_input(rush_recording *recording, int slot, PyObject *tensor);
int rush_visit_input(rush_recording *recording, int input, PyObject *tensor);

int rush_register_tensor(rush_recording *recording, PyObject *object, rush_tensor *tensor);
rush_tensor *rush_tensor_of(const rush_recording *recording, PyObject *object); /* or NULL */

/* Borrowed: the tensor inside a symbolic one, or the tensor itself. */
PyObject *rush_real_tensor(PyObject *object);

/* A new reference to what the function gets for `real`: a wrapper if its layout is symbolic. */
PyObject *rush_present_tensor(rush_recording *recording, PyObject *real, rush_tensor *tensor);
PyObject *rush_present_dims(rush_recording *recording, const rush_dims *dims);

bool rush_has_symbolic_layout(const rush_tensor *tensor);
void rush_pin_layout(rush_trace *trace, const rush_tensor *tensor);
rush_dims rush_constant_dims(rush_exprs *pool, const int64_t *numbers, int rank);

/* Before anything writes to the tensor, which is `object`. `name` is NULL unless the writer is
 * an ATen operator, and `args` are its positional arguments. */
int rush_prepare_write(rush_recording *recording, const rush_tensor *tensor, PyObject *object,
                       const char *name, PyObject *args);
int rush_guard_storage_offset(rush_recording *recording, int input);

/* The graph's number for a torch.Generator or a random.Random. */
int rush_generator_number(rush_recording *recording, PyObject *generator);

/* Moves the inputs that have been written since the last join to a callee; a new one for NULL. */
rush_callee *rush_note_written_inputs(rush_recording *recording, rush_callee *callee);

#endif
