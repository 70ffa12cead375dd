/* Leaving a run at a loop's header, with all that Python needs to go on from there. */
#ifndef RUSH_BINDING_RUN_SNAPSHOT_H
#define RUSH_BINDING_RUN_SNAPSHOT_H

#include "binding/run/host.h"

/* A segment that ends at a commit point returns a tuple of these. The values follow. */
enum {
    RUSH_COMMIT_SEGMENT, /* that goes on from there */
    RUSH_COMMIT_FUNCTION,
    RUSH_COMMIT_ARGUMENTS,
    RUSH_COMMIT_KEYWORDS,
    RUSH_COMMIT_DEAD, /* None, or see rush_keep_dead_variables */
    RUSH_COMMIT_VALUES,
};

/* For a frame that is about to jump to the join, and that cannot go on afterwards. Makes the writes
 * to Python's state, and returns the commit. */
PyObject *rush_follow_snapshot(const rush_python_host *host, const rush_join *join);

/* A new tensor on the CPU with the same layout and contents. */
PyObject *rush_copy_to_tensor(const rush_array *array);

#endif
