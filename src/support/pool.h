/* Memory for large temporary values: one pool per thread, with one budget for what lies idle.
 *
 * A value lies at a byte offset in a chunk from malloc, and its bytes serve the next value once it
 * is given back. Idle bytes spare the next call its page faults, but add to the peak of whatever
 * else allocates meanwhile. So they are cut down to the budget before anything may: 32 MiB, plus a
 * quarter of the most that was in use at once. */
#ifndef RUSH_SUPPORT_POOL_H
#define RUSH_SUPPORT_POOL_H

#include <stdbool.h>
#include <stddef.h>

enum { RUSH_CACHE_LINE = 64 };

/* Whole cache lines for an array that others follow. Large arrays that start a multiple of a page
 * apart would evict each other from the caches. */
static inline size_t rush_skewed(size_t bytes) {
    enum { SKEWED_FROM = 2048, SKEW_LINES = 5 };
    return (bytes / RUSH_CACHE_LINE + (bytes < SKEWED_FROM ? 1 : 1 + SKEW_LINES)) * RUSH_CACHE_LINE;
}

/* Uninitialised memory on a cache line, or NULL if there is none. The same thread gives it back. */
void *rush_pool_take(size_t bytes);
void rush_pool_give(void *data);

/* Whether the system would grant that much more right now. It takes none. */
bool rush_pool_could_hold(size_t bytes);

/* Frees the idle memory that is over the budget, or all of it. */
void rush_pool_trim(void);
void rush_pool_empty(void);

/* For a cache outside the pool, which shares its budget. The first says how many bytes the cache
 * may keep while `in_use` of its own are in use, and the second how many it does keep. */
size_t rush_pool_room_for_cache(size_t in_use);
void rush_pool_note_cache(size_t kept);

/* Asks for huge pages, with which large new memory costs a seventh of the time to touch. */
void rush_advise_huge_pages(void *data, size_t bytes);

#endif
