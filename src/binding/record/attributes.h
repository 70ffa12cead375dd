/* Attribute access. */
#ifndef RUSH_BINDING_RECORD_ATTRIBUTES_H
#define RUSH_BINDING_RECORD_ATTRIBUTES_H

#include "binding/record/recording.h"

typedef enum { RUSH_GET, RUSH_SET, RUSH_DELETE } rush_access;

/* For the whole of `object.name`, with the class's hooks. Returns 1 if that would call C code
 * unseen, so that the caller must put a _objects.Explicit in the object's place. */
int rush_access_attribute(rush_recording *recording, PyObject *object, PyObject *name,
                          rush_access access);

/* For what `object.__getattribute__`, `__setattr__` and `__delattr__` do. */
int rush_read_attribute(rush_recording *recording, PyObject *object, PyObject *name);
int rush_write_attribute(rush_recording *recording, PyObject *object, PyObject *name,
                         rush_access access);
int rush_read_descriptor(rush_recording *recording, PyObject *descriptor, PyObject *object);
int rush_enter_function(rush_recording *recording, PyObject *function);

#endif
