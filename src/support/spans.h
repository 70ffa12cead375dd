/* Stretches of memory, kept in order so that asking whether one overlaps another is a search. */
#ifndef RUSH_SUPPORT_SPANS_H
#define RUSH_SUPPORT_SPANS_H

#include "support/memory.h"

typedef struct {
    const char *begin, *end;
    bool merged; /* from several that overlap */
} rush_stretch;

/* Zeroed, it is empty. */
typedef struct {
    RUSH_LIST(rush_stretch) disjoint;
    int added;
} rush_spans;

void rush_spans_add(rush_arena *arena, rush_spans *spans, const char *begin, const char *end);

/* Whether a stretch that has been added overlaps any other. */
bool rush_spans_overlap(const rush_spans *spans, const char *begin, const char *end);

#endif
