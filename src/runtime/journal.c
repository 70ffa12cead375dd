#include "runtime/journal.h"

#include <stdlib.h>
#include <string.h>

#include "support/dtype.h"
#include "support/memory.h"

/* An entry is its payload and then a footer, so that the journal can be walked backwards. The
 * payload of a scatter is its spec, its indices and the old elements. */
typedef struct {
    enum { BYTES, ARRAY, SCATTER } kind;
    size_t size;
    void *place;
    size_t count;
} footer;

static size_t padded(size_t bytes) { return (bytes + 15) & ~(size_t)15; }

static char *add_entry(rush_journal *journal, footer entry) {
    entry.size = padded(entry.size);
    size_t needed = journal->used + entry.size + sizeof entry;
    if (needed > journal->capacity) {
        size_t capacity = RUSH_MAX(needed, journal->capacity + journal->capacity / 2);
        char *larger = realloc(journal->bytes, capacity);
        if (!larger) return NULL;
        journal->bytes = larger;
        journal->capacity = capacity;
    }
    char *payload = journal->bytes + journal->used;
    memcpy(payload + entry.size, &entry, sizeof entry);
    journal->used = needed;
    return payload;
}

static size_t bytes_for(const rush_array *shape, rush_dtype dtype) {
    return padded((size_t)(rush_array_count(shape) * rush_dtype_size(dtype)));
}

/* A row-major array of the same sizes at `*next`, which moves past it. */
static rush_array packed(const rush_array *shape, rush_dtype dtype, char **next) {
    rush_array array = *shape;
    array.data = *next;
    array.dtype = dtype;
    int64_t stride = 1;
    for (int d = array.rank - 1; d >= 0; stride *= array.sizes[d--]) array.strides[d] = stride;
    *next += bytes_for(shape, dtype);
    return array;
}

bool rush_journal_save_bytes(rush_journal *journal, void *place, size_t count) {
    char *payload = add_entry(journal, (footer){BYTES, count, place, count});
    return payload && memcpy(payload, place, count);
}

bool rush_journal_save(rush_journal *journal, const rush_array *region) {
    if (journal->complete) return true;
    size_t size = padded(sizeof *region) + bytes_for(region, region->dtype);
    char *next = add_entry(journal, (footer){ARRAY, size, NULL, 0});
    if (!next) return false;
    memcpy(next, region, sizeof *region);
    next += padded(sizeof *region);
    rush_array copy = packed(region, region->dtype, &next);
    rush_copy(&copy, region);
    return true;
}

/* Points a saved spec at the arrays that follow it. `arrays` has room for the source and indices.
 */
static rush_scatter_spec unpack_scatter(char *next, rush_array *arrays) {
    rush_scatter_spec spec;
    memcpy(&spec, next, sizeof spec);
    next += padded(sizeof spec);
    for (int k = 0; k <= spec.index_count; k++)
        arrays[k] = packed(&spec.target, k ? RUSH_I64 : spec.target.dtype, &next);
    spec.source = arrays;
    spec.indices = arrays + 1;
    return spec;
}

bool rush_journal_save_scatter(rush_journal *journal, const rush_scatter_spec *spec) {
    if (journal->complete) return true;
    size_t size = padded(sizeof *spec) + bytes_for(&spec->target, spec->target.dtype) +
                  (size_t)spec->index_count * bytes_for(&spec->target, RUSH_I64);
    char *payload = add_entry(journal, (footer){SCATTER, size, NULL, 0});
    if (!payload) return false;
    memcpy(payload, spec, sizeof *spec);
    rush_array arrays[RUSH_MAX_RANK + 1];
    rush_scatter_spec saved = unpack_scatter(payload, arrays);
    for (int k = 0; k < spec->index_count; k++) rush_copy(&saved.indices[k], &spec->indices[k]);
    saved.indices = spec->indices;
    rush_scatter_save(&saved);
    return true;
}

void rush_journal_move(rush_journal *journal, const char *begin, const char *end, char *place) {
    for (size_t used = journal->used; used;) {
        footer entry;
        memcpy(&entry, journal->bytes + used - sizeof entry, sizeof entry);
        used -= sizeof entry + entry.size;
        if (entry.kind == BYTES) continue;
        char *field = journal->bytes + used + offsetof(rush_array, data) +
                      (entry.kind == SCATTER ? offsetof(rush_scatter_spec, target) : 0);
        char *data;
        memcpy((void *)&data, field, sizeof data);
        if (data >= begin && data < end) data = place + (data - begin);
        memcpy(field, (void *)&data, sizeof data);
    }
}

void rush_journal_undo(rush_journal *journal) {
    while (journal->used) {
        footer entry;
        memcpy(&entry, journal->bytes + journal->used - sizeof entry, sizeof entry);
        journal->used -= sizeof entry + entry.size;
        char *payload = journal->bytes + journal->used;
        rush_array arrays[RUSH_MAX_RANK + 1];
        if (entry.kind == BYTES) {
            memcpy(entry.place, payload, entry.count);
        } else if (entry.kind == ARRAY) {
            memcpy(arrays, payload, sizeof *arrays);
            payload += padded(sizeof *arrays);
            arrays[1] = packed(arrays, arrays->dtype, &payload);
            rush_copy(&arrays[0], &arrays[1]);
        } else {
            rush_scatter_spec spec = unpack_scatter(payload, arrays);
            rush_scatter(&spec, RUSH_SCATTER_SET);
        }
    }
}
