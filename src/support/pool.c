#include "support/pool.h"

#include <pthread.h>
#include <stdalign.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/memory.h"

enum {
    LEAST_BUDGET = 32 << 20,
    MOST_BUDGET = 256 << 20,
    SMALLEST_CHUNK = 1 << 20,
    FEWEST_HUGE_BYTES = 4 << 20,
    MOST_PARTS = 8, /* a value that is a smaller part of an extent would spoil it for its like */
    CHUNK_COLOURS = 12,
};

/* A chunk is a row of extents, in which no two idle ones are neighbours. */
typedef struct extent {
    alignas(RUSH_CACHE_LINE) void *chunk;
    struct extent *before, *after;
    struct extent *newer, *older; /* among the idle ones */
    size_t size;                  /* with this header */
    size_t resident;              /* while it is idle: at most so many of its bytes have pages */
    bool idle;
} extent;

_Static_assert(sizeof(extent) == RUSH_CACHE_LINE, "whatever a split leaves must hold a header");

typedef struct {
    extent *newest;
    size_t idle, used, most_used, cached;
    unsigned chunk_count;
} thread_pool;

static _Thread_local thread_pool own_pool;

static void advise(void *data, size_t bytes, int advice) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), skipped = -(uintptr_t)data % page;
    if (bytes > skipped) madvise((char *)data + skipped, (bytes - skipped) / page * page, advice);
}

void rush_advise_huge_pages(void *data, size_t bytes) {
    if (bytes >= FEWEST_HUGE_BYTES) advise(data, bytes, MADV_HUGEPAGE);
}

static void make_idle(thread_pool *pool, extent *part, size_t resident) {
    part->idle = true;
    part->resident = resident;
    part->newer = NULL;
    part->older = pool->newest;
    if (part->older) part->older->newer = part;
    pool->newest = part;
    pool->idle += resident;
}

/* Returns its resident bytes. */
static size_t make_busy(thread_pool *pool, extent *part) {
    part->idle = false;
    *(part->newer ? &part->newer->older : &pool->newest) = part->older;
    if (part->older) part->older->newer = part->newer;
    pool->idle -= part->resident;
    return part->resident;
}

static bool is_whole_chunk(const extent *part) { return !part->before && !part->after; }

static void evict(thread_pool *pool, extent *part) {
    if (is_whole_chunk(part)) {
        make_busy(pool, part);
        free(part->chunk);
    } else if (part->resident) {
        advise(part + 1, part->size - sizeof *part, MADV_DONTNEED);
        pool->idle -= part->resident;
        part->resident = 0;
    }
}

/* The newest that fit stay. */
static void trim_to(thread_pool *pool, size_t room) {
    for (extent *part = pool->newest, *older; part; part = older) {
        older = part->older;
        if (room && part->resident <= room)
            room -= part->resident;
        else
            evict(pool, part);
    }
}

static size_t budget_less(const thread_pool *pool, size_t spent) {
    const size_t budget = RUSH_MIN(LEAST_BUDGET + pool->most_used / 4, (size_t)MOST_BUDGET);
    return budget - RUSH_MIN(spent, budget);
}

void rush_pool_trim(void) {
    thread_pool *pool = &own_pool;
    const size_t room = budget_less(pool, pool->cached);
    if (pool->idle > room) trim_to(pool, room);
}

void rush_pool_empty(void) { trim_to(&own_pool, 0); }

/* What the pool has in use now, it will want to keep. */
size_t rush_pool_room_for_cache(size_t in_use) {
    thread_pool *pool = &own_pool;
    pool->most_used = RUSH_MAX(pool->most_used, pool->used + in_use);
    return budget_less(pool, pool->used);
}

void rush_pool_note_cache(size_t kept) {
    own_pool.cached = kept;
    rush_pool_trim();
}

static pthread_key_t pool_key;

static void empty_at_thread_exit(void *pool) { trim_to(pool, 0); }

static void create_pool_key(void) { pthread_key_create(&pool_key, empty_at_thread_exit); }

/* Smaller idle chunks make way, since the new one can serve their values too. */
static extent *new_chunk(thread_pool *pool, size_t size) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_pool_key);
    pthread_setspecific(pool_key, pool);
    size = RUSH_MAX(size, (size_t)SMALLEST_CHUNK);
    for (extent *part = pool->newest, *older; part; part = older) {
        older = part->older;
        if (part->size < size && is_whole_chunk(part)) evict(pool, part);
    }
    /* malloc starts all large blocks at the same place in a page. */
    const size_t colour = pool->chunk_count++ % CHUNK_COLOURS * 5 * RUSH_CACHE_LINE;
    char *chunk = malloc(RUSH_CACHE_LINE + colour + size);
    if (!chunk) return NULL;
    rush_advise_huge_pages(chunk, size);
    extent *whole = (extent *)(chunk + colour + -(uintptr_t)chunk % RUSH_CACHE_LINE);
    *whole = (extent){.chunk = chunk, .size = size};
    return whole;
}

static extent *best_fit(const thread_pool *pool, size_t size) {
    extent *best = NULL;
    for (extent *part = pool->newest; part && !(best && best->size == size); part = part->older)
        if (part->size >= size && (!best || part->size < best->size)) best = part;
    return best && (best->size <= SMALLEST_CHUNK || best->size / MOST_PARTS <= size) ? best : NULL;
}

static void split(thread_pool *pool, extent *part, size_t size, size_t resident) {
    extent *rest = (extent *)((char *)part + size);
    *rest = (extent){.before = part, .after = part->after, .size = part->size - size};
    if (rest->after) rest->after->before = rest;
    part->after = rest;
    part->size = size;
    make_idle(pool, rest, RUSH_MIN(resident, rest->size));
}

void *rush_pool_take(size_t bytes) {
    if (bytes > PTRDIFF_MAX / 2) return NULL;
    thread_pool *pool = &own_pool;
    const size_t size = sizeof(extent) + rush_skewed(bytes);
    extent *part = best_fit(pool, size);
    const size_t resident = part ? make_busy(pool, part) : 0;
    if (!part || resident < part->size) rush_pool_trim();
    if (!part) part = new_chunk(pool, size);
    if (!part) return NULL;
    if (part->size > size) split(pool, part, size, resident);
    pool->used += size;
    pool->most_used = RUSH_MAX(pool->most_used, pool->used);
    return part + 1;
}

bool rush_pool_could_hold(size_t bytes) {
    if (bytes <= own_pool.idle) return true;
    bytes -= own_pool.idle;
    void *trial = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return trial != MAP_FAILED && !munmap(trial, bytes);
}

static void absorb_next(extent *part) {
    part->size += part->after->size;
    part->after = part->after->after;
    if (part->after) part->after->before = part;
}

void rush_pool_give(void *data) {
    thread_pool *pool = &own_pool;
    extent *part = (extent *)data - 1;
    size_t resident = part->size;
    pool->used -= part->size;
    if (part->after && part->after->idle) {
        resident += make_busy(pool, part->after);
        absorb_next(part);
    }
    if (part->before && part->before->idle) {
        part = part->before;
        resident += make_busy(pool, part);
        absorb_next(part);
    }
    make_idle(pool, part, resident);
}
