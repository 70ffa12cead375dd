/* A decision tree over a function's variants, so that a call tries only those that it may fit. */
#ifndef RUSH_BINDING_RUN_VARIANT_INDEX_H
#define RUSH_BINDING_RUN_VARIANT_INDEX_H

#include "binding/limits.h"
#include "binding/run/variant.h"

/* A zeroed one covers nothing. It holds no references. */
typedef struct {
    rush_arena arena;
    struct rush_index_node *root;
    int count;       /* it covers so many of the oldest variants */
    uint64_t serial; /* of the last of those, which any change among them moves */
    int64_t tries;   /* that a newer tree would have saved */
    int users;       /* a probe may run Python, and so another call */
} rush_variant_index;

/* Positions in the list, rising: those in `found`, and then all from `rest` on. */
typedef struct {
    int found[RUSH_MOST_CANDIDATES];
    int count, rest;
} rush_candidates;

void rush_find_candidates(rush_variant_index *index, PyObject *variants,
                          const rush_attempt *attempt, rush_candidates *candidates);

#endif
