/* Recording calls that stay with the host. */
#ifndef RUSH_BINDING_RECORD_HOST_NODES_H
#define RUSH_BINDING_RECORD_HOST_NODES_H

#include "binding/record/compose.h"

/* In `guesses`, for a result whose layout was wrong although its sizes were right. */
enum { RUSH_LAYOUT_VARIES = 1 << RUSH_MAX_RANK };

PyObject *rush_method_call_on_host(rush_recording *recording, PyObject *arguments);

typedef struct {
    const char *name;
    PyObject *site;
    bool sizes_follow_data;
    PyObject *written; /* a list of the tensors that it writes */
    RUSH_LIST(int64_t) generators;
} rush_host_spec;

/* Adds the call that `composer` describes. */
rush_node *rush_emit_host_call(rush_composer *composer, const rush_host_spec *spec);

/* Adds a call's new results. Each real one in the list is replaced by what the function gets. */
int rush_emit_host_results(rush_composer *composer, const rush_host_spec *spec, rush_node *call,
                           PyObject *leaves);

#endif
