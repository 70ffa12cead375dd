/* Eager's sort and topk are built on GCC's C++ library, whose partitions and heaps decide where
 * ties end up. They are repeated here swap for swap, but a sort goes only down into the stretches
 * that hold a tie. */
#include "kernels/ties.h"

#include <stdbool.h>

#include "support/memory.h"

enum { UNSETTLED = -1 };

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

/* Gathers the `count` least keys up to `end` in a heap at `first`. */
static void select_by_heap(const rush_tie_work *work, int64_t first, int64_t count, int64_t end) {
    for (int64_t top = count / 2 - 1; top >= 0; top--) restore_heap(work, first, top, count);
    for (int64_t i = first + count; i < end; i++) {
        if (work->keys[i] >= work->keys[first]) continue;
        exchange(work, first, i);
        restore_heap(work, first, 0, count);
    }
}

/* std::partial_sort */
static void sort_by_heap(int64_t *order, const rush_tie_work *work, int64_t first, int64_t count,
                         int64_t end) {
    select_by_heap(work, first, count, end);
    for (int64_t left = count - 1; left > 0; left--) {
        exchange(work, first, first + left);
        restore_heap(work, first, 0, left);
    }
    for (int64_t i = first; i < first + count; i++) order[i] = work->positions[i];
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
        sort_by_heap(order, work, first, end - first, end);
    } else {
        const int64_t cut = partition(work, first, end);
        settle(order, work, first, cut, levels - 1);
        settle(order, work, cut, end, levels - 1);
    }
}

/* How often the library partitions before it turns to a heap. */
static int levels_for(int64_t count) { return 2 * (63 - __builtin_clzll((uint64_t)count)); }

void rush_order_ties(int64_t *order, rush_tie_work work, int64_t count) {
    int64_t before = work.keys[order[0]];
    for (int64_t i = 1; i < count; i++) {
        const int64_t key = work.keys[order[i]];
        if (key == before) order[i - 1] = order[i] = UNSETTLED;
        before = key;
    }
    settle(order, &work, 0, count, levels_for(count));
}

/* std::nth_element */
static void select_nth(const rush_tie_work *work, int64_t nth, int64_t count) {
    enum { LONGEST_INSERTED = 3 };
    int64_t first = 0, end = count;
    for (int levels = levels_for(count); end - first > LONGEST_INSERTED; levels--) {
        if (!levels) {
            select_by_heap(work, first, nth + 1 - first, end);
            exchange(work, first, nth);
            return;
        }
        const int64_t cut = partition(work, first, end);
        *(cut <= nth ? &first : &end) = cut;
    }
    for (int64_t i = first + 1; i < end; i++)
        for (int64_t j = i; j > first && work->keys[j] < work->keys[j - 1]; j--)
            exchange(work, j - 1, j);
}

void rush_select_top(int64_t *order, rush_tie_work work, int64_t wanted, int64_t count) {
    enum { HEAP_RATIO = 64 };
    if (wanted * HEAP_RATIO <= count) {
        sort_by_heap(order, &work, 0, wanted, count);
        return;
    }
    const int64_t last = wanted - 1;
    select_nth(&work, last, count);
    order[last] = work.positions[last];
    for (int64_t i = 0; i < last; i++) order[i] = UNSETTLED;
    if (last) settle(order, &work, 0, last, levels_for(last));
}
