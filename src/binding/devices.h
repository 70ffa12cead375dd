/* Tensors and generators that are not on the CPU: meeting them in a recording, and undoing what a
 * run has done to them. The CPU never touches their memory, so PyTorch does the copying.
 * python/rushlight/_devices.py is the other half. */
#ifndef RUSH_BINDING_DEVICES_H
#define RUSH_BINDING_DEVICES_H

#include "binding/recording.h"

/* `*saved` is NULL or a list of what to put back. Saving returns false with an exception. */
bool rush_save_region(PyObject **saved, const rush_operand *region);
bool rush_save_tensor(PyObject **saved, PyObject *tensor);
bool rush_save_generator(PyObject **saved, PyObject *generator);

/* Puts all of it back, newest first, and clears `*saved`. An exception that is set stays set. */
void rush_restore_saved(PyObject **saved);

/* A rush_generator_kind, or -1 if it is no generator. */
int rush_generator_kind_of(PyObject *object);

/* Before a recording can draw from its generator `number`. */
int rush_visit_generator(rush_recording *recording, int number, PyObject *generator);

/* What tells one generator from another, whichever Python object stands for it. */
void *rush_generator_identity(PyObject *generator);

/* Calls a function of _devices.py, with Py_BuildValue's arguments in a tuple. The recording keeps
 * the result. */
PyObject *rush_ask_devices(rush_recording *recording, const char *function, const char *format,
                           ...);

/* rehearsal.c: tells _devices.py what a recording hands on, before it is undone. */
int rush_note_ending(rush_composer *composer);
PyObject *rush_rehearse(PyObject *module, PyObject *arguments);

/* What a finished rehearsal gives in place of the call's result. Takes over `generators`. */
PyObject *rush_rehearsal_result(const rush_frame *frame, PyObject *generators);

/* For the extension's module. */
extern PyMethodDef rush_device_functions[];

#endif
