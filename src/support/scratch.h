/* Temporary tensor data: a stack per thread that keeps its pages between calls. */
#ifndef RUSH_SUPPORT_SCRATCH_H
#define RUSH_SUPPORT_SCRATCH_H

#include <stddef.h>

typedef struct {
    struct rush_slab *slab;
    size_t used;
} rush_scratch_mark;

rush_scratch_mark rush_scratch_save(void);

/* Uninitialised memory on a 64-byte boundary, or NULL if there is none. */
void *rush_scratch_take(size_t bytes);

/* Gives back everything that this thread took since `mark`. */
void rush_scratch_restore(rush_scratch_mark mark);

#endif
