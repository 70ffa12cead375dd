/* Eager's sort is the introsort of GCC's C++ library, so its partitions decide where ties end up.
 * They are repeated here swap for swap, but only down into the stretches that hold a tie. */
#include "kernels/ties.h"

#include <stdbool.h>

#include "support/memory.h"

static void exchange(const rush_tie_work *work, int64_t a, int64_t b) {
    const int64_t key = work->keys[a], position = work->positions[a];
    work->keys[a] = work->keys[b];
    work->positions[a] = work->positions[b];
    work->keys[b] = key;
    work->positions[b] = position;
}

static int64_t median_place(const int64_t *keys, int64_t a, int64_t b, int64_t c) {
    if (keys[a] < keys[b]) return keys[b] < keys[c] ? b : keys[a] < keys[c] ? c : a;
    return keys[a] < keys[c] ? a : keys[b] < keys[c] ? c : b;
}

/* Two scans move inwards and swap the elements that they stop at. Listing all the stops first
 * saves a mispredicted branch for each. Returns where the upper part begins. */
static int64_t partition(const rush_tie_work *work, int64_t first, int64_t end) {
    const int64_t *keys = work->keys;
    exchange(work, first, median_place(keys, first + 1, first + (end - first) / 2, end - 1));
    const int64_t pivot = keys[first];
    int64_t *large = work->spare[0], *small = work->spare[1], larges = 0, smalls = 0;
    for (int64_t i = first + 1; i < end; i++) {
        const int64_t key = keys[i];
        large[larges] = small[smalls] = i;
        larges += key >= pivot;
        smalls += key <= pivot;
    }
    int64_t cut = end, k = 0;
    for (; k < larges && k < smalls && large[k] < small[smalls - 1 - k]; k++)
        exchange(work, large[k], cut = small[smalls - 1 - k]);
    return k < larges ? RUSH_MIN(large[k], cut) : cut;
}

/* The element at `top` sinks along the greater children to a leaf, and rises to its place. */
static void restore_heap(const rush_tie_work *work, int64_t first, int64_t top, int64_t count) {
    const int64_t *keys = work->keys + first;
    int64_t place = top;
    for (int64_t child; (child = 2 * place + 1) < count; place = child) {
        child += child + 1 < count && keys[child + 1] >= keys[child];
        exchange(work, first + place, first + child);
    }
    for (; place > top && keys[(place - 1) / 2] < keys[place]; place = (place - 1) / 2)
        exchange(work, first + place, first + (place - 1) / 2);
}

static void sort_by_heap(const rush_tie_work *work, int64_t first, int64_t count) {
    for (int64_t top = count / 2 - 1; top >= 0; top--) restore_heap(work, first, top, count);
    while (--count > 0) {
        exchange(work, first, first + count);
        restore_heap(work, first, 0, count);
    }
}

static void place_stably(int64_t *order, const rush_tie_work *work, int64_t first, int64_t end) {
    for (int64_t i = first; i < end; i++) {
        int64_t place = first;
        for (int64_t j = first; j < i; j++) place += work->keys[j] <= work->keys[i];
        for (int64_t j = i + 1; j < end; j++) place += work->keys[j] < work->keys[i];
        order[place] = work->positions[i];
    }
}

static bool holds_tie(const int64_t *order, int64_t first, int64_t end) {
    while (first < end && order[first] >= 0) first++;
    return first < end;
}

static void settle(int64_t *order, const rush_tie_work *work, int64_t first, int64_t end,
                   int levels) {
    if (!holds_tie(order, first, end)) return;
    if (end - first <= RUSH_LONGEST_STABLE) {
        place_stably(order, work, first, end);
    } else if (!levels) {
        sort_by_heap(work, first, end - first);
        for (int64_t i = first; i < end; i++) order[i] = work->positions[i];
    } else {
        const int64_t cut = partition(work, first, end);
        settle(order, work, first, cut, levels - 1);
        settle(order, work, cut, end, levels - 1);
    }
}

void rush_order_ties(int64_t *order, rush_tie_work work, int64_t count) {
    enum { UNSETTLED = -1 };
    int64_t before = work.keys[order[0]];
    for (int64_t i = 1; i < count; i++) {
        const int64_t key = work.keys[order[i]];
        if (key == before) order[i - 1] = order[i] = UNSETTLED;
        before = key;
    }
    settle(order, &work, 0, count, 2 * (63 - __builtin_clzll((uint64_t)count)));
}
