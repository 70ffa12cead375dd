#include "support/table.h"

#include <string.h>

struct rush_table_slot {
    uint64_t hash;
    const void *item;
};

static size_t first_slot(const rush_table *table, uint64_t hash) {
    return rush_hash(0, hash) & (table->capacity - 1);
}

void *rush_table_find(const rush_table *table, uint64_t hash, rush_table_match *match,
                      const void *wanted) {
    if (!table->count) return NULL;
    for (size_t i = first_slot(table, hash);; i = (i + 1) & (table->capacity - 1)) {
        const struct rush_table_slot *slot = &table->slots[i];
        if (!slot->item || (slot->hash == hash && (!match || match(slot->item, wanted))))
            return (void *)slot->item;
    }
}

static void place(rush_table *table, struct rush_table_slot slot) {
    size_t i = first_slot(table, slot.hash);
    while (table->slots[i].item) i = (i + 1) & (table->capacity - 1);
    table->slots[i] = slot;
}

void rush_table_add(rush_arena *arena, rush_table *table, uint64_t hash, const void *item) {
    if (4 * table->count >= 3 * table->capacity) {
        rush_table old = *table;
        table->capacity = old.capacity ? 2 * old.capacity : 16;
        table->slots = RUSH_NEW(arena, struct rush_table_slot, table->capacity);
        for (size_t i = 0; i < old.capacity; i++)
            if (old.slots[i].item) place(table, old.slots[i]);
        rush_arena_give(arena, old.slots, sizeof *old.slots * old.capacity);
    }
    place(table, (struct rush_table_slot){hash, item});
    table->count++;
}

uint64_t rush_hash_bytes(uint64_t hash, const void *bytes, size_t count) {
    for (size_t done = 0; done < count; done += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, (const char *)bytes + done, RUSH_MIN(sizeof word, count - done));
        hash = rush_hash(hash, word);
    }
    return rush_hash(hash, count);
}
