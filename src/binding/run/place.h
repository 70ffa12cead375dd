/* Places in Python's state, read and written without running any Python code. */
#ifndef RUSH_BINDING_RUN_PLACE_H
#define RUSH_BINDING_RUN_PLACE_H

#include "binding/torch/api.h"

typedef enum {
    RUSH_AT_ARGUMENT,  /* number `key` of the call */
    RUSH_AT_CONSTANT,  /* `key` itself */
    RUSH_AT_OWNER,     /* the owner itself, for a further check */
    RUSH_AT_ATTRIBUTE, /* `key` in the owner's own dictionary */
    RUSH_AT_ITEM,      /* `key` of a dictionary */
    RUSH_AT_INDEX,     /* number `key` of a list or a tuple */
    RUSH_AT_CELL,
    RUSH_AT_CLASS,    /* `key` along a class's MRO */
    RUSH_AT_MEMBER,   /* what the C descriptor `key` gives */
    RUSH_AT_DICT,     /* the owner's own dictionary */
    RUSH_AT_CONTENTS, /* a new list of a container's items, or keys and values in turn */
    RUSH_AT_CALL,     /* key[0](owner, *key[1:]), with no owner if there is none */
} rush_place_kind;

/* A new reference, or NULL if there is nothing there. Never leaves an exception. */
PyObject *rush_load(rush_place_kind kind, PyObject *owner, PyObject *key);

/* A NULL value deletes. Storing RUSH_AT_CONTENTS refills the container. */
int rush_store(rush_place_kind kind, PyObject *owner, PyObject *key, PyObject *value);

int rush_append(PyObject *container, PyObject *item);

/* Takes over a new reference, or NULL, for the list. Returns it borrowed. */
PyObject *rush_keep_in(PyObject *list, PyObject *object);

/* Takes over `item`. If either is NULL or the append fails, `*list` is released and left NULL. */
void rush_add_row(PyObject **list, PyObject *item);

/* A dict, list, tuple, set, frozenset or deque, and its size whatever its class overrides. */
bool rush_is_container(PyObject *object);
Py_ssize_t rush_container_size(PyObject *container);

/* Borrowed: what a dict has for that integer, or NULL. */
PyObject *rush_numbered_item(PyObject *dict, int64_t number);

/* Whether two lists from RUSH_AT_CONTENTS hold the very same objects. */
bool rush_same_contents(PyObject *a, PyObject *b);

/* A new tuple of that type. */
PyObject *rush_tuple_of_type(PyTypeObject *type, PyObject *const *items, Py_ssize_t count);

/* Whether the object's class derives from one in the tuple; `__class__` is not consulted. */
bool rush_is_one_of(PyObject *object, PyObject *types);

bool rush_has_native_base(PyObject *object, const char *name);

#endif
