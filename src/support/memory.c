#include "support/memory.h"

#include <assert.h>
#include <setjmp.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

enum { FIRST_CHUNK = 1024, LARGEST_CHUNK = 8 << 10 };

/* Enough for the tables of the largest graph to double. It is never touched, so it costs no RAM. */
enum { RESERVE_BYTES = 128 << 20 };

struct rush_chunk {
    struct rush_chunk *previous;
    size_t size;
    LIST_ENTRY(rush_chunk) in_trial; /* only while the trial that made it lasts */
    max_align_t data[];
};

typedef struct {
    jmp_buf escape;
    LIST_HEAD(, rush_chunk) chunks;
} trial;

static _Thread_local trial *current_trial;
static void *_Atomic reserve;

bool rush_hold_reserve(void) {
    if (reserve) return true;
    void *memory = malloc(RESERVE_BYTES);
    if (memory) free(atomic_exchange(&reserve, memory));
    return memory;
}

void *rush_allocate(size_t bytes) {
    void *memory = calloc(1, bytes ? bytes : 1);
    if (memory) return memory;
    if (current_trial) longjmp(current_trial->escape, 1);
    free(atomic_exchange(&reserve, NULL));
    memory = calloc(1, bytes ? bytes : 1);
    if (memory) return memory;
    (void)fputs("rushlight: out of memory\n", stderr);
    abort();
}

static bool runs_to_its_end(trial *attempt, void (*work)(void *), void *context) {
    if (setjmp(attempt->escape)) return false;
    work(context);
    return true;
}

bool rush_try_allocating(void (*work)(void *), void (*abandon)(void *), void *context) {
    assert(!current_trial);
    trial attempt = {0};
    current_trial = &attempt;
    bool done = runs_to_its_end(&attempt, work, context);
    current_trial = NULL;
    if (!done) abandon(context);
    for (struct rush_chunk *chunk = LIST_FIRST(&attempt.chunks), *next; chunk; chunk = next) {
        next = LIST_NEXT(chunk, in_trial);
        chunk->in_trial.le_prev = NULL;
        if (!done) free(chunk);
    }
    return done;
}

void *rush_arena_take(rush_arena *arena, size_t bytes) {
    bytes = (bytes + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    if (!arena->last || bytes > (size_t)(arena->end - arena->next)) {
        size_t size = arena->last ? RUSH_MIN(2 * arena->last->size, LARGEST_CHUNK) : FIRST_CHUNK;
        size = RUSH_MAX(size, bytes);
        struct rush_chunk *chunk = rush_allocate(sizeof *chunk + size);
        chunk->previous = arena->last;
        chunk->size = size;
        if (current_trial) LIST_INSERT_HEAD(&current_trial->chunks, chunk, in_trial);
        *arena = (rush_arena){chunk, (char *)chunk->data, (char *)chunk->data + size};
    }
    void *memory = arena->next;
    arena->next += bytes;
    return memory;
}

void *rush_arena_copy(rush_arena *arena, const void *source, size_t bytes) {
    void *copy = rush_arena_take(arena, bytes);
    return bytes ? memcpy(copy, source, bytes) : copy;
}

char *rush_arena_text(rush_arena *arena, const char *text) {
    return rush_arena_copy(arena, text, strlen(text) + 1);
}

bool rush_arena_holds(const rush_arena *arena, const void *memory) {
    for (const struct rush_chunk *chunk = arena->last; chunk; chunk = chunk->previous)
        if ((uintptr_t)memory - (uintptr_t)chunk->data < chunk->size) return true;
    return false;
}

static void free_chunk(struct rush_chunk *chunk) {
    if (chunk->in_trial.le_prev) LIST_REMOVE(chunk, in_trial);
    free(chunk);
}

void rush_arena_give(rush_arena *arena, const void *memory, size_t bytes) {
    if (bytes <= LARGEST_CHUNK) return;
    for (struct rush_chunk *later = arena->last; later; later = later->previous) {
        struct rush_chunk *chunk = later->previous;
        if (!chunk || chunk->data != memory) continue;
        later->previous = chunk->previous;
        free_chunk(chunk);
        return;
    }
}

void rush_arena_free(rush_arena *arena) {
    for (struct rush_chunk *chunk = arena->last, *previous; chunk; chunk = previous) {
        previous = chunk->previous;
        free_chunk(chunk);
    }
    *arena = (rush_arena){0};
}

void *rush_list_grow(rush_arena *arena, void *items, int *capacity, size_t item_size) {
    size_t used = (size_t)*capacity * item_size;
    *capacity = *capacity ? 2 * *capacity : 4;
    void *larger = rush_arena_take(arena, (size_t)*capacity * item_size);
    return used ? memcpy(larger, items, used) : larger;
}
