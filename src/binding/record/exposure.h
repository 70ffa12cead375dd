/* Objects that C code gets. */
#ifndef RUSH_BINDING_RECORD_EXPOSURE_H
#define RUSH_BINDING_RECORD_EXPOSURE_H

#include "binding/record/recording.h"

/* Ends the capture if the object keeps state where no guard can see it. */
int rush_vet(rush_recording *recording, PyObject *object);

/* Before a container is guarded whole. A loop with commit points may have filled it, and each
 * length would take a variant. */
int rush_vet_length(rush_recording *recording, const rush_reached *list);

/* For an object that C code gets: guards every container inside it whole. */
int rush_expose(rush_recording *recording, PyObject *object);

/* The same for one that it compares, which also looks into namespaces. */
int rush_expose_compared(rush_recording *recording, PyObject *object);
/* For one that it hashes, and for the keys of the older dict or set in which it looks for that. */
int rush_expose_key(rush_recording *recording, PyObject *key);
int rush_expose_keys(rush_recording *recording, rush_reached *container);
/* For what a Python function returns to it. */
int rush_expose_result(rush_recording *recording, PyObject *object);

#endif
