/* Reads and writes of containers and other places. */
#ifndef RUSH_BINDING_RECORD_STATE_H
#define RUSH_BINDING_RECORD_STATE_H

#include "binding/record/recording.h"

int rush_read_place(rush_recording *recording, rush_place_kind kind, rush_reached *owner,
                    PyObject *key);
int rush_write_place(rush_recording *recording, rush_place_kind kind, rush_reached *owner,
                     PyObject *key);
/* The object's own dictionary, as a container that is guarded like any other. */
rush_reached *rush_reach_dict(rush_recording *recording, const rush_reached *owner);
/* Borrowed: a symbol for the number that a function gives for a slot's value. Takes over `call`,
 * a tuple of that function and its other arguments. */
PyObject *rush_read_varying(rush_recording *recording, int slot, PyObject *call);

/* What the C member `name` of the object's native base holds, guarded if the object is older. */
PyObject *rush_read_member(rush_recording *recording, PyObject *object, const char *name);
int rush_read_whole(rush_recording *recording, rush_reached *container);
int rush_read_size(rush_recording *recording, PyObject *object);
int rush_read_truth(rush_recording *recording, PyObject *object);

/* For a list that may keep growing: numbers that add up to its length.
 * For anything else None, and its size is guarded. */
PyObject *rush_length_of(rush_recording *recording, PyObject *object);
/* Whether the index counts from the end, and stays among the items after any list buffer. */
bool rush_is_near_end(const rush_recording *recording, PyObject *list, PyObject *index);
int rush_read_item(rush_recording *recording, PyObject *container, PyObject *key);
int rush_write_item(rush_recording *recording, PyObject *container, PyObject *key);
int rush_note_append(rush_recording *recording, PyObject *container, PyObject *item);

#endif
