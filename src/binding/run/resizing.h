/* An operator may resize what it writes, which can also move every tensor in the same storage.
 * No program survives that, but its inputs must still be put back as they were. */
#ifndef RUSH_BINDING_RUN_RESIZING_H
#define RUSH_BINDING_RUN_RESIZING_H

#include "binding/run/variant.h"

bool rush_was_resized(PyObject *tensor, const rush_array *before);

/* These give each input its old layout, and tell the journal where its memory is now. */
void rush_mend_run(rush_frame *frame);
void rush_mend_input(PyObject *tensor, const rush_array *before, rush_journal *journal);

#endif
