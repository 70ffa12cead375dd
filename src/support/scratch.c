#include "support/scratch.h"

#include <pthread.h>
#include <stdalign.h>
#include <stdint.h>
#include <stdlib.h>

#include "support/pool.h"

enum { SLAB_BYTES = 1 << 20, LARGEST_IN_SLAB = SLAB_BYTES / 4 };

struct rush_overflow {
    struct rush_overflow *previous;
    alignas(RUSH_CACHE_LINE) char data[];
};

static _Thread_local struct {
    char *slab;
    rush_scratch_mark top;
} stack;

static pthread_key_t exit_key;

static void free_at_thread_exit(void *slab) {
    free(slab);
    stack.slab = NULL;
}

static void create_exit_key(void) { pthread_key_create(&exit_key, free_at_thread_exit); }

static char *new_slab(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_exit_key);
    stack.slab = aligned_alloc(RUSH_CACHE_LINE, SLAB_BYTES);
    pthread_setspecific(exit_key, stack.slab);
    return stack.slab;
}

static void *take_from_pool(size_t bytes) {
    struct rush_overflow *large = rush_pool_take(sizeof *large + bytes);
    if (!large) return NULL;
    large->previous = stack.top.large;
    stack.top.large = large;
    return large->data;
}

rush_scratch_mark rush_scratch_save(void) { return stack.top; }

void *rush_scratch_take(size_t bytes) {
    if (bytes > PTRDIFF_MAX / 2) return NULL;
    bytes = (bytes + RUSH_CACHE_LINE - 1) & ~(size_t)(RUSH_CACHE_LINE - 1);
    if (bytes > LARGEST_IN_SLAB || bytes > SLAB_BYTES - stack.top.used)
        return take_from_pool(bytes);
    if (!stack.slab && !new_slab()) return NULL;
    void *memory = stack.slab + stack.top.used;
    stack.top.used += bytes;
    return memory;
}

void rush_scratch_restore(rush_scratch_mark mark) {
    struct rush_overflow *large = stack.top.large;
    stack.top = mark;
    for (struct rush_overflow *previous; large != mark.large; large = previous) {
        previous = large->previous;
        rush_pool_give(large);
    }
    /* The thread's work is done, and other code gets its turn. */
    if (!mark.used && !mark.large) rush_pool_trim();
}
