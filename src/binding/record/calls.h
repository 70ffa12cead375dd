/* Calls to code that the hook cannot follow. */
#ifndef RUSH_BINDING_RECORD_CALLS_H
#define RUSH_BINDING_RECORD_CALLS_H

#include "binding/record/recording.h"

/* What a callable does to its arguments, which are guarded accordingly. */
typedef enum {
    RUSH_CALL_REFUSED,
    RUSH_CALL_FOLLOWED, /* it is Python, or reads nothing that could change */
    RUSH_CALL_READS,    /* it may read and change the containers among its arguments */
    RUSH_CALL_COMPARES, /* and compares what they hold */
    RUSH_CALL_MEASURES,
    RUSH_CALL_APPENDS,
    RUSH_CALL_GETS_ITEM,
    RUSH_CALL_SETS_ITEM,
    RUSH_CALL_GETS_ATTRIBUTE,
    RUSH_CALL_SETS_ATTRIBUTE,
    RUSH_CALL_GETS_DICT,
    RUSH_CALL_COUNTS, /* its replacement guards a size; C may call it on what is guarded whole */
    RUSH_CALL_GETS_MEMBER,
    RUSH_CALL_ALLOCATES,  /* an instance of its first argument */
    RUSH_CALL_CONSTRUCTS, /* likewise, as a call of that class would */
} rush_treatment;

/* Sees to what the callable in `*place` will read and write, and may replace it. */
int rush_watch_call(rush_recording *recording, PyObject **place, PyObject *const *arguments,
                    Py_ssize_t count);

/* For a container in which a key may be missing: a defaultdict then calls its factory from C. */
int rush_watch_factory(rush_recording *recording, PyObject *container);

#endif
