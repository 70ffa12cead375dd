/* Memory for small values that may be carried across jumps. A loop hands the same few pieces round
 * and round, so what it needs does not grow with its trip count. */
#ifndef RUSH_RUNTIME_CARRIED_H
#define RUSH_RUNTIME_CARRIED_H

#include <stddef.h>

/* A zeroed pool is empty. */
typedef struct {
    struct rush_piece *taken, *spare;
} rush_carried;

/* Uninitialised memory on a 64-byte boundary, or NULL if there is none. */
char *rush_carried_take(rush_carried *pool, size_t bytes);

/* Lets the piece that `data` points into, if there is one, outlive the next sweep. */
void rush_carried_hold(rush_carried *pool, const char *data);

/* Takes back every piece that has not been held since the last sweep. */
void rush_carried_sweep(rush_carried *pool);

/* Frees the pieces that are not taken. */
void rush_carried_trim(rush_carried *pool);

#endif
