/* A journal is a stack of pages, and a page is a stack of entries. A large write is cut into
 * several entries. Once the pages have outgrown their share of memory, the newest is written to a
 * file whenever it is full, and then used again. */
#include "runtime/journal.h"

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support/dtype.h"
#include "support/pool.h"

enum {
    FIRST_PAGE = 16 << 10,
    LARGEST_ENTRY = 1 << 20, /* not counting its description */
    LARGEST_PAGE = 4 << 20,
    MOST_IN_MEMORY = 28 << 20,
};

typedef struct rush_journal_page {
    struct rush_journal_page *previous;
    size_t capacity;
    int filed;               /* earlier contents of this page, which are the file's last */
    alignas(16) size_t used; /* a file holds this and what follows */
    alignas(16) char bytes[];
} journal_page;

enum { FILED_HEADER = offsetof(journal_page, bytes) - offsetof(journal_page, used) };

/* An entry is its payload and then a footer, so that a page can be walked backwards. */
typedef struct {
    enum { BYTES, ARRAY, SCATTER } kind;
    size_t size;
    void *place;
    size_t count;
} footer;

/* The old elements follow it, and then each index without the dimensions along which it repeats. */
typedef struct {
    rush_scatter_spec spec;
    uint32_t repeats[RUSH_MAX_RANK];
} saved_scatter;

int (*rush_journal_file_opener)(void);

/* Pages ---------------------------------------------------------------------------------------- */

static off_t end_of_file(const rush_journal *journal) {
    return (off_t)journal->filed_pages * (FILED_HEADER + LARGEST_PAGE);
}

static bool file_page(rush_journal *journal, journal_page *page) {
    const size_t share = journal->is_frugal ? LARGEST_PAGE : MOST_IN_MEMORY;
    if (journal->in_memory < share || !rush_journal_file_opener) return false;
    if (!journal->filed_pages) journal->file = rush_journal_file_opener();
    if (journal->file < 0) return false;
    const size_t size = FILED_HEADER + page->used;
    if (pwrite(journal->file, &page->used, size, end_of_file(journal)) != (ssize_t)size) {
        if (!journal->filed_pages) close(journal->file);
        return false;
    }
    journal->filed_pages++;
    page->filed++;
    page->used = 0;
    return true;
}

static void read_page_back(rush_journal *journal, journal_page *page) {
    page->filed--;
    journal->filed_pages--;
    const ssize_t size =
        pread(journal->file, &page->used, FILED_HEADER + page->capacity, end_of_file(journal));
    if (size < FILED_HEADER || (size_t)size < FILED_HEADER + page->used) {
        (void)fputs("rushlight: cannot read back what a run has overwritten\n", stderr);
        abort();
    }
    if (!journal->filed_pages) close(journal->file);
}

static bool add_page(rush_journal *journal, size_t needed) {
    if (!journal->first) journal->first = malloc(sizeof(journal_page) + FIRST_PAGE);
    journal_page *page = journal->first;
    size_t capacity = FIRST_PAGE;
    if (journal->newest || needed > FIRST_PAGE) {
        capacity = RUSH_MAX(needed, RUSH_MIN(4 * journal->in_memory, (size_t)LARGEST_PAGE));
        page = rush_pool_take(sizeof *page + capacity);
    }
    if (!page) return false;
    *page = (journal_page){.previous = journal->newest, .capacity = capacity};
    journal->newest = page;
    journal->in_memory += capacity;
    return true;
}

static size_t padded(size_t bytes) { return (bytes + 15) & ~(size_t)15; }

static char *add_entry(rush_journal *journal, footer entry) {
    entry.size = padded(entry.size);
    const size_t needed = entry.size + sizeof entry;
    journal_page *page = journal->newest;
    bool has_room = page && (needed <= page->capacity - page->used || file_page(journal, page));
    if (!has_room && !add_page(journal, needed)) return NULL;
    page = journal->newest;
    char *payload = page->bytes + page->used;
    memcpy(payload + entry.size, &entry, sizeof entry);
    page->used += needed;
    journal->used += needed;
    return payload;
}

void rush_journal_forget(rush_journal *journal) {
    journal->complete = false;
    if (!journal->newest) return;
    for (journal_page *page = journal->newest, *previous; page; page = previous) {
        previous = page->previous;
        if (page != journal->first) rush_pool_give(page);
    }
    if (journal->filed_pages) close(journal->file);
    journal->newest = NULL;
    journal->used = journal->in_memory = 0;
    journal->filed_pages = journal->shifts.count = 0;
}

void rush_journal_free(rush_journal *journal) {
    rush_journal_forget(journal);
    free(journal->first);
    rush_arena_free(&journal->arena);
    *journal = (rush_journal){0};
}

/* Saving --------------------------------------------------------------------------------------- */

static size_t bytes_for(const rush_array *shape) {
    return padded((size_t)(rush_array_count(shape) * rush_dtype_size(shape->dtype)));
}

/* Makes it a row-major array at `*next`, which moves past it. */
static void pack_at(rush_array *array, char **next) {
    array->data = *next;
    int64_t stride = 1;
    for (int d = array->rank - 1; d >= 0; stride *= array->sizes[d--]) array->strides[d] = stride;
    *next += bytes_for(array);
}

static int first_long_dim(const rush_array *array) {
    int dim = 0;
    while (array->sizes[dim] < 2) dim++;
    return dim;
}

static rush_array half_of(const rush_array *array, int dim, int half) {
    rush_array part = *array;
    const int64_t middle = array->sizes[dim] / 2;
    part.sizes[dim] = half ? array->sizes[dim] - middle : middle;
    if (half) part.data = rush_advance(part.data, middle * part.strides[dim], part.dtype);
    return part;
}

bool rush_journal_save_bytes(rush_journal *journal, void *place, size_t count) {
    char *payload = add_entry(journal, (footer){BYTES, count, place, count});
    return payload && memcpy(payload, place, count);
}

bool rush_journal_save(rush_journal *journal, const rush_array *region) {
    if (journal->complete) return true;
    const size_t bytes = bytes_for(region);
    if (bytes > LARGEST_ENTRY) {
        const int dim = first_long_dim(region);
        const rush_array halves[] = {half_of(region, dim, 0), half_of(region, dim, 1)};
        return rush_journal_save(journal, &halves[0]) && rush_journal_save(journal, &halves[1]);
    }
    char *next = add_entry(journal, (footer){ARRAY, padded(sizeof *region) + bytes, NULL, 0});
    if (!next) return false;
    memcpy(next, region, sizeof *region);
    next += padded(sizeof *region);
    rush_array copy = *region;
    pack_at(&copy, &next);
    rush_copy(&copy, region);
    return true;
}

static rush_array without_repeats(const rush_array *index, uint32_t repeats) {
    rush_array array = *index;
    array.dtype = RUSH_I64;
    for (int d = 0; d < array.rank; d++)
        if (repeats >> d & 1) array.sizes[d] = 1;
    return array;
}

/* The arrays that follow a saved scatter: the old elements, and then the indices. */
static void find_saved_arrays(const saved_scatter *saved, char *payload, rush_array *arrays) {
    char *next = payload + padded(sizeof *saved);
    for (int k = 0; k <= saved->spec.index_count; k++) {
        const rush_array *shape = &saved->spec.target;
        arrays[k] = k ? without_repeats(shape, saved->repeats[k - 1]) : *shape;
        pack_at(&arrays[k], &next);
    }
}

static bool save_scatter_half(rush_journal *journal, const rush_scatter_spec *spec, int half) {
    const int dim = first_long_dim(&spec->target);
    rush_array indices[RUSH_MAX_RANK] = {0};
    rush_scatter_spec part = *spec;
    part.target = half_of(&spec->target, dim, half);
    for (int k = 0; k < spec->index_count; k++) indices[k] = half_of(&spec->indices[k], dim, half);
    part.indices = indices;
    return rush_journal_save_scatter(journal, &part);
}

bool rush_journal_save_scatter(rush_journal *journal, const rush_scatter_spec *spec) {
    if (journal->complete || !rush_array_count(&spec->target)) return true;
    saved_scatter saved = {.spec = *spec};
    rush_array indices[spec->index_count + 1], arrays[spec->index_count + 1];
    size_t bytes = bytes_for(&spec->target);
    for (int k = 0; k < spec->index_count; k++) {
        for (int d = 0; d < RUSH_MIN(spec->target.rank, RUSH_MAX_RANK); d++)
            saved.repeats[k] |= (uint32_t)!spec->indices[k].strides[d] << d;
        indices[k] = without_repeats(&spec->indices[k], saved.repeats[k]);
        bytes += bytes_for(&indices[k]);
    }
    if (bytes > LARGEST_ENTRY)
        return save_scatter_half(journal, spec, 0) && save_scatter_half(journal, spec, 1);
    char *payload = add_entry(journal, (footer){SCATTER, padded(sizeof saved) + bytes, NULL, 0});
    if (!payload) return false;
    memcpy(payload, &saved, sizeof saved);
    find_saved_arrays(&saved, payload, arrays);
    for (int k = 0; k < spec->index_count; k++) rush_copy(&arrays[k + 1], &indices[k]);
    saved.spec.source = arrays;
    rush_scatter_save(&saved.spec);
    return true;
}

/* Undoing -------------------------------------------------------------------------------------- */

void rush_journal_move(rush_journal *journal, const char *begin, const char *end, char *place) {
    if (journal->newest)
        RUSH_PUSH(&journal->arena, journal->shifts, (rush_journal_shift){begin, end, place});
}

static char *moved_to(const rush_journal *journal, char *data) {
    RUSH_EACH (shift, journal->shifts) {
        if (data >= shift->begin && data < shift->end) return shift->place + (data - shift->begin);
    }
    return data;
}

static void undo_array(const rush_journal *journal, char *payload) {
    rush_array region;
    memcpy(&region, payload, sizeof region);
    payload += padded(sizeof region);
    region.data = moved_to(journal, region.data);
    rush_array copy = region;
    pack_at(&copy, &payload);
    rush_copy(&region, &copy);
}

static void undo_scatter(const rush_journal *journal, char *payload) {
    saved_scatter saved;
    memcpy(&saved, payload, sizeof saved);
    rush_scatter_spec *spec = &saved.spec;
    rush_array arrays[RUSH_MAX_RANK + 1];
    find_saved_arrays(&saved, payload, arrays);
    for (int k = 0; k < spec->index_count; k++) {
        for (int d = 0; d < spec->target.rank; d++) {
            if (saved.repeats[k] >> d & 1) arrays[k + 1].strides[d] = 0;
            arrays[k + 1].sizes[d] = spec->target.sizes[d];
        }
    }
    spec->target.data = moved_to(journal, spec->target.data);
    spec->source = arrays;
    spec->indices = arrays + 1;
    rush_scatter(spec, RUSH_SCATTER_SET);
}

static void undo_page(const rush_journal *journal, journal_page *page) {
    while (page->used) {
        footer entry;
        memcpy(&entry, page->bytes + page->used - sizeof entry, sizeof entry);
        page->used -= sizeof entry + entry.size;
        char *payload = page->bytes + page->used;
        if (entry.kind == BYTES)
            memcpy(entry.place, payload, entry.count);
        else
            (entry.kind == ARRAY ? undo_array : undo_scatter)(journal, payload);
    }
}

void rush_journal_undo(rush_journal *journal) {
    for (journal_page *page = journal->newest; page; page = page->previous) {
        undo_page(journal, page);
        while (page->filed) {
            read_page_back(journal, page);
            undo_page(journal, page);
        }
    }
    rush_journal_forget(journal);
}
