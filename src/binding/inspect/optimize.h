/* The methods of a recording behind freeze=True and mode="max-autotune". */
#ifndef RUSH_BINDING_INSPECT_OPTIMIZE_H
#define RUSH_BINDING_INSPECT_OPTIMIZE_H

#include "binding/record/recording.h"

PyObject *rush_method_weights(rush_recording *recording, PyObject *nothing);
PyObject *rush_method_freeze(rush_recording *recording, PyObject *inputs);
PyObject *rush_method_tune(rush_recording *recording, PyObject *progress);

#endif
