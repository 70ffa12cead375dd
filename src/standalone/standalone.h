/* One instance of an exported function. The exported C API is a thin layer over this. */
#ifndef RUSH_STANDALONE_STANDALONE_H
#define RUSH_STANDALONE_STANDALONE_H

#include "standalone/interface.h"

/* The exported header has the same statuses under its own names. */
typedef enum {
    RUSH_STANDALONE_OK,
    RUSH_STANDALONE_BAD_WEIGHTS,
    RUSH_STANDALONE_BAD_ARGUMENT,
    RUSH_STANDALONE_UNTAKEN_BRANCH,
    RUSH_STANDALONE_CHECK_FAILED,
    RUSH_STANDALONE_NO_MEMORY,
} rush_standalone_status;

/* Gives `status`, and fills in `error`. */
#define RUSH_STANDALONE_FAIL(error, status, ...)                                                   \
    (rush_fail(error, RUSH_UNSUPPORTED, __VA_ARGS__), RUSH_STANDALONE_##status)

typedef struct rush_standalone {
    const rush_interface *interface;
    rush_arena arena;
    rush_content *contents; /* by field */
    rush_content *staged;   /* a path's assignments, until all of them have been made */
    rush_program *programs; /* by variant: a copy, which keeps this instance's frame */
} rush_standalone;

/* Its state holds what the fields begin as, with no memory yet. */
rush_standalone *rush_standalone_new(const rush_interface *interface);
void rush_standalone_free(rush_standalone *instance);

/* The caller has filled in the arguments' contents, but for their strides. On success the results'
 * contents are row-major, and last until the next success. */
rush_standalone_status rush_standalone_call(rush_standalone *instance, rush_error *error);

rush_standalone_status rush_standalone_state(rush_standalone *instance, const char *name,
                                             rush_array *array, rush_error *error);

/* A tensor as it is, and a number as an array with no dimensions. False for anything else. */
bool rush_content_array(rush_content *content, rush_array *array);

/* A result may be an integer on one path, a real on another and None on a third. */
static inline int64_t rush_content_integer(const rush_content *content) {
    return rush_holds_number(content->holds) ? content->number.i : 0;
}

static inline double rush_content_real(const rush_content *content) {
    return content->holds == RUSH_HOLDS_REAL ? content->number.f
                                             : (double)rush_content_integer(content);
}

/* Memory that is freed with its last reference. Taking it gives one; NULL if there is none left. */
typedef struct rush_memory rush_memory;
rush_memory *rush_memory_take(int64_t bytes);
rush_memory *rush_memory_share(rush_memory *memory);
char *rush_memory_data(rush_memory *memory);

#endif
