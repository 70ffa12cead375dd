/* Writing recipes. */
#ifndef RUSH_BINDING_RECORD_COMPOSE_H
#define RUSH_BINDING_RECORD_COMPOSE_H

#include "binding/record/recording.h"

typedef struct {
    rush_recording *recording;
    rush_callee *callee;
    PyObject *keep;        /* a list of what it has met; the recording's own unless replaced */
    PyObject *substitutes; /* NULL, or by id: the Deferred that an object is rebuilt from */
    RUSH_LIST(PyObject *) tensors;
    RUSH_LIST(const rush_expr *) numbers;
    rush_table filled; /* like `made`, for substituted tensors that have attributes */
    rush_table made;
    int depth;
    bool has_updates;
    bool raw; /* inside a Deferred, where nothing is substituted */
} rush_composer;

rush_composer rush_composer_for(rush_recording *recording, rush_callee_kind kind);

/* Makes the callee's recipe give `object`. */
int rush_compose_result(rush_composer *composer, PyObject *object);

/* Whether it is a class, a function or the like that the call has not made. */
bool rush_is_lasting(const rush_recording *recording, PyObject *object);

PyObject *rush_written_value(const rush_write_note *write); /* a new reference, or NULL */

/* Adds, as the recipe's first steps, the writes that replace a number which has been read. */
int rush_compose_updates(rush_composer *composer);

/* Adds the other writes that turn the state before the call into the present one. */
int rush_compose_writes(rush_composer *composer);

#endif
