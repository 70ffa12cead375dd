/* A cache of what the guards found. Most probes read dictionaries and classes that never change, so
 * one look at a version stands for all the probes that read there, and for what they found. */
#ifndef RUSH_BINDING_RUN_GUARD_CACHE_H
#define RUSH_BINDING_RUN_GUARD_CACHE_H

#include "binding/cpython/dict_versions.h"
#include "support/memory.h"

typedef enum {
    /* The version of `object` as a dictionary, of its own dictionary, or as a class. */
    RUSH_SEE_DICT,
    RUSH_SEE_INSTANCE,
    RUSH_SEE_CLASS,
    RUSH_SEE_FIELD, /* `field` still holds `object`, which is NULL or which a guard keeps alive */
    RUSH_SEE_TYPE,  /* the object in the slot still has the class `object` */
    RUSH_USE_KNOWN, /* the slot's value is known, but must be checked or held */
    RUSH_LOAD_SAME, /* later steps rely on the probe finding `object` again */
    RUSH_LOAD_ANY,
} rush_guard_cache_action;

typedef struct {
    rush_guard_cache_action action;
    int slot;
    PyObject *object;
    union {
        uint64_t version;
        PyObject *const *field;
    };
} rush_guard_cache_step;

/* It holds no references. The steps are in an order in which each one shows that the objects of
 * the next are still alive. */
typedef struct {
    rush_arena arena;
    int slot_count; /* 0 while there is no guard cache */
    PyObject **known;
    RUSH_LIST(rush_guard_cache_step) steps;
} rush_guard_cache;

struct rush_guards;

/* `slots` are those of a full check that has just passed. */
void rush_guard_cache_build(struct rush_guards *guards, PyObject *const *slots);

static inline uint64_t rush_seen_version(rush_guard_cache_action action, PyObject *object) {
    if (action == RUSH_SEE_CLASS) return rush_type_version((PyTypeObject *)object);
    if (action == RUSH_SEE_INSTANCE) object = rush_instance_dict(object);
    return object ? rush_dict_version(object) : UINT64_MAX;
}

#endif
