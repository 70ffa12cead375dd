/* Text, NumPy's scalars and bound C methods that keep changing are guarded by type alone. The
 * function sees a stand-in, which it may hand on. Any other use of a text or a method is a call
 * into Python. */
#ifndef RUSH_BINDING_RECORD_OPAQUE_H
#define RUSH_BINDING_RECORD_OPAQUE_H

#include "binding/record/numbers.h"
#include "binding/record/numpy_values.h"

static inline bool rush_is_opaque_value(PyObject *object) {
    return Py_IS_TYPE(object, (PyTypeObject *)rush_lent.Opaque);
}

static inline bool rush_is_standin(PyObject *object) {
    return rush_is_opaque_value(object) || rush_is_symbol(object) || rush_is_numpy_standin(object);
}

/* For a new probe that would expect that very value. */
bool rush_should_be_opaque(rush_recording *recording, const rush_probe *probe, PyObject *value);

int rush_visit_opaque(rush_recording *recording, int slot);

#endif
