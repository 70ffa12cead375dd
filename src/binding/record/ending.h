/* How a path ends, at the function's return or at a commit point, and joins its variant. */
#ifndef RUSH_BINDING_RECORD_ENDING_H
#define RUSH_BINDING_RECORD_ENDING_H

#include "binding/record/recording.h"

/* Gives the join that has just been entered the means to leave a run there, if it can be done. */
int rush_record_snapshot(rush_recording *recording, rush_join *join);

PyObject *rush_method_outputs(rush_recording *recording, PyObject *arguments);
PyObject *rush_method_end(rush_recording *recording, PyObject *ending);
PyObject *rush_method_graft(rush_recording *recording, PyObject *nothing);

#endif
