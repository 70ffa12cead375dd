/* Symbolic numbers. */
#ifndef RUSH_BINDING_RECORD_NUMBERS_H
#define RUSH_BINDING_RECORD_NUMBERS_H

#include "binding/record/recording.h"

bool rush_is_symbol(PyObject *object);
const rush_expr *rush_expr_with_id(rush_recording *recording, PyObject *id);

/* For a symbol or a plain number; NULL, perhaps with an exception, for anything else. */
const rush_expr *rush_expr_of(rush_recording *recording, PyObject *object);
PyObject *rush_example_of(rush_recording *recording, const rush_expr *expr);
PyObject *rush_present_number(rush_recording *recording, const rush_expr *expr);

PyObject *rush_method_operate(rush_recording *recording, PyObject *arguments);
PyObject *rush_method_constant(rush_recording *recording, PyObject *number);
PyObject *rush_method_example(rush_recording *recording, PyObject *id);
PyObject *rush_method_is_constant(rush_recording *recording, PyObject *id);
PyObject *rush_method_pin(rush_recording *recording, PyObject *id);
PyObject *rush_method_require(rush_recording *recording, PyObject *id);
PyObject *rush_method_contiguous(rush_recording *recording, PyObject *arguments);
PyObject *rush_method_draw(rush_recording *recording, PyObject *arguments);

#endif
