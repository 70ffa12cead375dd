/* A number that changes whenever a dict does. CPython 3.11 keeps one. For later versions a watcher
 * counts the changes of all the dicts whose addresses have the same low bits. */
#ifndef RUSH_BINDING_CPYTHON_DICT_VERSIONS_H
#define RUSH_BINDING_CPYTHON_DICT_VERSIONS_H

#include "binding/cpython/cpython.h"

/* Must come before a version is relied on. False if the dict can have none. */
bool rush_watch_dict(PyObject *dict);

#if RUSH_PYTHON == 311
static inline uint64_t rush_dict_version(PyObject *dict) {
    return ((PyDictObject *)dict)->ma_version_tag;
}
#else
enum { RUSH_DICT_ALIGNMENT = 16, RUSH_DICT_COUNTERS = 1 << 16 };
extern uint32_t rush_dict_changes[RUSH_DICT_COUNTERS];

static inline uint32_t *rush_changes_of(const PyObject *dict) {
    return &rush_dict_changes[(uintptr_t)dict / RUSH_DICT_ALIGNMENT % RUSH_DICT_COUNTERS];
}

/* The address tells it from another dict that has taken its place in an object. */
static inline uint64_t rush_dict_version(PyObject *dict) {
    return (uintptr_t)dict * UINT64_C(0x9E3779B97F4A7C15) + *rush_changes_of(dict);
}
#endif

#endif
