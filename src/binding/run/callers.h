/* The frames from which a call into Python is made. Each stands for one of the function's own, with
 * its line and its variables, which logs, debuggers and `df.query("a > @limit")` look at. */
#ifndef RUSH_BINDING_RUN_CALLERS_H
#define RUSH_BINDING_RUN_CALLERS_H

#include "binding/cpython/cpython.h"

typedef struct rush_callers {
    PyObject *callers; /* a tuple of _segments.Caller, from the outermost in */
    PyObject **commit;
    /* A list with a dict for each caller: by slot, the variables that its code will not read again.
     * They stay here for the whole call of the function, so no segment guards or passes them. */
    PyObject *dead;
    Py_ssize_t depth; /* of the next frame to be filled */
    PyFrameObject **frames;
    struct rush_callers *outer;
} rush_callers;

/* Moves the commit's dead variables to that list, and lets go of those that they replace. */
int rush_keep_dead_variables(const rush_callers *callers);

/* Between the two, one call of the borrowed result makes the commit's call. The second takes over
 * what the callee has assigned to its callers' variables. */
PyObject *rush_open_callers(rush_callers *callers);
void rush_close_callers(rush_callers *callers);

extern PyMethodDef rush_caller_functions[];

#endif
