/* The part of a segment's state that calls need without entering Python. The driver's class derives
 * from it. */
#ifndef RUSH_BINDING_CAPTURE_H
#define RUSH_BINDING_CAPTURE_H

#include "binding/run/budget.h"

typedef struct {
    PyObject_HEAD PyObject *budget;
    PyObject *installs;   /* a list of (weak reference to a module, attribute, its region) */
    PyObject *diversions; /* a list of (code, its region) */
    double frame_losses;  /* that those have not made up for */
    Py_ssize_t skips;     /* calls that are to run as Python before it is recorded again */
    bool has_overdrawn;   /* the driver has said so, and has looked for regions */
    Py_ssize_t eager_calls;
    Py_ssize_t calls_to_watch; /* into Python before it, until one is watched; 0 if none is to be */
    double native_seconds,
        python_seconds; /* of it, and of the calls before it, under a stopwatch */
} rush_capture;

extern PyTypeObject rush_capture_type;

static inline rush_budget *rush_budget_of(const rush_capture *capture) {
    return (rush_budget *)capture->budget;
}

/* Whether a call that no program has served runs as Python, with nothing more to say or decide. */
bool rush_takes_python_for_granted(rush_capture *capture);

PyObject *rush_call_with_regions(rush_capture *capture, PyObject *function,
                                 PyObject *const *arguments, Py_ssize_t positional,
                                 PyObject *keywords);

/* That, for a call that no program has served. */
PyObject *rush_call_as_python(rush_capture *capture, PyObject *function, PyObject *const *arguments,
                              Py_ssize_t positional, PyObject *keywords);

#endif
