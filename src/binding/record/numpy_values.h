/* NumPy's arrays and varying scalars have stand-ins, whose methods record what is done with them:
 * see python/rushlight/_numpy. One for an older object takes that object's place, as a symbol does.
 */
#ifndef RUSH_BINDING_RECORD_NUMPY_VALUES_H
#define RUSH_BINDING_RECORD_NUMPY_VALUES_H

#include "binding/record/recording.h"

static inline bool rush_is_array_standin(PyObject *object) {
    return Py_IS_TYPE(object, (PyTypeObject *)rush_lent.Array);
}

static inline bool rush_is_scalar_standin(PyObject *object) {
    return Py_IS_TYPE(object, (PyTypeObject *)rush_lent.Scalar);
}

static inline bool rush_is_numpy_standin(PyObject *object) {
    return rush_is_array_standin(object) || rush_is_scalar_standin(object);
}

/* Whether it is one of NumPy's own scalars, of a dtype that is compiled. */
bool rush_is_numpy_scalar(PyObject *value);

/* Whether the value is one that gets a stand-in where it may vary. */
bool rush_is_numpy_value(PyObject *value);

int rush_visit_numpy_value(rush_recording *recording, int slot);

/* For two operands of an operator: NumPy's own scalar could not compute with a symbol, and might
 * warn unseen; and PyTorch takes such a scalar as a number. */
int rush_match_operands(rush_recording *recording, PyObject **operands);

/* Replaces a tensor that an array indexes, whose items PyTorch would look at one by one. */
int rush_index_by_array(PyObject **tensor);

/* For a call: replaces each scalar's stand-in by its number, if operand 0 takes them alike. */
int rush_unwrap_arguments(rush_recording *recording, PyObject **operands, int count);

/* For `a is b`: gives older objects their own identity back. */
int rush_reveal_operands(rush_recording *recording, PyObject **operands);

/* Methods of the recording. */
PyObject *rush_method_number_in(rush_recording *recording, PyObject *standin);
PyObject *rush_method_as_numpy(rush_recording *recording, PyObject *const *arguments,
                               Py_ssize_t count);

#endif
