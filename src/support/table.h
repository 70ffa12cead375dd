/* An open-addressed hash table of pointers, in an arena. A zeroed table is empty. */
#ifndef RUSH_SUPPORT_TABLE_H
#define RUSH_SUPPORT_TABLE_H

#include <stdbool.h>
#include <stdint.h>

#include "support/memory.h"

typedef struct {
    struct rush_table_slot *slots;
    size_t count, capacity;
} rush_table;

typedef bool rush_table_match(const void *item, const void *wanted);

/* The item with this hash that `match` accepts, or NULL. With no `match`, the hash is the key. */
void *rush_table_find(const rush_table *table, uint64_t hash, rush_table_match *match,
                      const void *wanted);
void rush_table_add(rush_arena *arena, rush_table *table, uint64_t hash, const void *item);

/* Folds `word` into a hash. For a fixed `hash` no two words collide. */
static inline uint64_t rush_hash(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15U;
    return hash ^ (hash >> 29);
}

static inline uint64_t rush_hash_pointer(uint64_t hash, const void *pointer) {
    return rush_hash(hash, (uintptr_t)pointer);
}

uint64_t rush_hash_bytes(uint64_t hash, const void *bytes, size_t count);

#endif
