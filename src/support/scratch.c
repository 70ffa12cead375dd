#include "support/scratch.h"

#include <pthread.h>
#include <stdalign.h>
#include <stdint.h>
#include <stdlib.h>

#include "support/memory.h"

/* Slabs above LARGEST_KEPT go back to the system: touching them costs more than mapping them. */
enum { ALIGNMENT = 64, SMALLEST_SLAB = 1 << 20, LARGEST_KEPT = 256 << 20 };

struct rush_slab {
    struct rush_slab *next;
    size_t size;
    alignas(ALIGNMENT) char data[];
};

static _Thread_local struct {
    struct rush_slab *first;
    rush_scratch_mark top;
} stack;

static pthread_key_t exit_key;

static void free_slabs(struct rush_slab **link) {
    for (struct rush_slab *slab = *link, *next; slab; slab = next) {
        next = slab->next;
        free(slab);
    }
    *link = NULL;
}

static void free_at_thread_exit(void *first) { free_slabs((struct rush_slab **)first); }

static void create_exit_key(void) { pthread_key_create(&exit_key, free_at_thread_exit); }

static struct rush_slab **link_after(struct rush_slab *slab) {
    return slab ? &slab->next : &stack.first;
}

static struct rush_slab *next_slab(size_t bytes) {
    struct rush_slab **link = link_after(stack.top.slab);
    if (*link && (*link)->size >= bytes) return *link;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_exit_key);
    pthread_setspecific(exit_key, (void *)&stack.first);
    free_slabs(link);
    size_t size = RUSH_MAX(bytes, SMALLEST_SLAB);
    *link = aligned_alloc(ALIGNMENT, sizeof **link + size);
    if (*link) **link = (struct rush_slab){.size = size};
    return *link;
}

rush_scratch_mark rush_scratch_save(void) { return stack.top; }

void *rush_scratch_take(size_t bytes) {
    if (bytes > PTRDIFF_MAX / 2) return NULL;
    bytes = (bytes + ALIGNMENT - 1) & ~(size_t)(ALIGNMENT - 1);
    if (!stack.top.slab || bytes > stack.top.slab->size - stack.top.used) {
        struct rush_slab *slab = next_slab(bytes);
        if (!slab) return NULL;
        stack.top = (rush_scratch_mark){slab, 0};
    }
    void *memory = stack.top.slab->data + stack.top.used;
    stack.top.used += bytes;
    return memory;
}

void rush_scratch_restore(rush_scratch_mark mark) {
    stack.top = mark;
    struct rush_slab **link = link_after(mark.slab);
    while (*link && (*link)->size <= LARGEST_KEPT) link = &(*link)->next;
    if (*link) free_slabs(link);
}
