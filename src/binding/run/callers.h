/* The frames from which a call into Python is made. Each stands for one of the function's own, with
 * its line and its variables, which logs, debuggers and `df.query("a > @limit")` look at. */
#ifndef RUSH_BINDING_RUN_CALLERS_H
#define RUSH_BINDING_RUN_CALLERS_H

#include "binding/cpython/cpython.h"

/* The variables that the function will not read again. They stay here for the whole of its call, so
 * no segment guards or passes them. Its frames' slots follow each other, from the outermost in. */
typedef struct {
    PyObject **slots; /* NULL where a variable is live or unbound */
    int count, capacity;
} rush_dead_variables;

extern _Thread_local const rush_dead_variables *rush_dead_of_call; /* the innermost one */

/* Takes over those of a commit, and lets go of those that they replace. */
void rush_keep_dead_variables(rush_dead_variables *dead, PyObject **commit);
PyObject *rush_dict_of_dead_variables(const rush_dead_variables *dead); /* by place */
void rush_drop_dead_variables(rush_dead_variables *dead);

typedef struct rush_callers {
    PyObject *callers; /* a tuple of _segments.Caller, from the outermost in */
    PyObject **commit;
    rush_dead_variables *dead;
    Py_ssize_t depth; /* of the next frame to be filled */
    int operands;     /* of the commit's function, if that is the last frame */
    struct rush_callers *outer;
} rush_callers;

/* Between the two, one call of the borrowed result makes the commit's call. */
PyObject *rush_open_callers(rush_callers *callers);
void rush_close_callers(const rush_callers *callers);

extern PyMethodDef rush_caller_functions[];

#endif
