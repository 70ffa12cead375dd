#include "support/memory.h"

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_CHUNK = 1024, LARGEST_CHUNK = 1 << 20 };

struct rush_chunk {
    struct rush_chunk *previous;
    size_t size;
    max_align_t data[];
};

void *rush_allocate(size_t bytes) {
    void *memory = calloc(1, bytes ? bytes : 1);
    if (memory) return memory;
    (void)fputs("rushlight: out of memory\n", stderr);
    abort();
}

void *rush_arena_take(rush_arena *arena, size_t bytes) {
    bytes = (bytes + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    if (!arena->last || bytes > (size_t)(arena->end - arena->next)) {
        size_t size = arena->last ? RUSH_MIN(2 * arena->last->size, LARGEST_CHUNK) : FIRST_CHUNK;
        size = RUSH_MAX(size, bytes);
        struct rush_chunk *chunk = rush_allocate(sizeof *chunk + size);
        chunk->previous = arena->last;
        chunk->size = size;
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

void rush_arena_free(rush_arena *arena) {
    for (struct rush_chunk *chunk = arena->last, *previous; chunk; chunk = previous) {
        previous = chunk->previous;
        free(chunk);
    }
    *arena = (rush_arena){0};
}

void *rush_list_grow(rush_arena *arena, void *items, int *capacity, size_t item_size) {
    size_t used = (size_t)*capacity * item_size;
    *capacity = *capacity ? 2 * *capacity : 4;
    void *larger = rush_arena_take(arena, (size_t)*capacity * item_size);
    return used ? memcpy(larger, items, used) : larger;
}
