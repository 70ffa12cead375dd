/* Temporary tensor data: a stack per thread. What is large lies in the thread's pool. */
#ifndef RUSH_SUPPORT_SCRATCH_H
#define RUSH_SUPPORT_SCRATCH_H

#include <stddef.h>

typedef struct {
    size_t used;                 /* of the thread's slab */
    struct rush_overflow *large; /* the last that was taken from the pool */
} rush_scratch_mark;

rush_scratch_mark rush_scratch_save(void);

/* Uninitialised memory on a 64-byte boundary, or NULL if there is none. */
void *rush_scratch_take(size_t bytes);

/* Gives back everything that this thread took since `mark`. */
void rush_scratch_restore(rush_scratch_mark mark);

#endif
