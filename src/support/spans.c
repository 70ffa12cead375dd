#include "support/spans.h"

#include <string.h>

static int first_ending_after(const rush_spans *spans, const char *place) {
    int low = 0;
    for (int high = spans->disjoint.count; low < high;) {
        int middle = low + (high - low) / 2;
        if (spans->disjoint.items[middle].end > place)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

void rush_spans_add(rush_arena *arena, rush_spans *spans, const char *begin, const char *end) {
    int count = spans->disjoint.count;
    int first = first_ending_after(spans, begin);
    rush_stretch whole = {begin, end, false};
    RUSH_PUSH(arena, spans->disjoint, whole);
    rush_stretch *items = spans->disjoint.items;
    int after = first;
    for (; after < count && items[after].begin < end; after++)
        whole = (rush_stretch){RUSH_MIN(whole.begin, items[after].begin),
                               RUSH_MAX(whole.end, items[after].end), true};
    memmove(items + first + 1, items + after, sizeof *items * (size_t)(count - after));
    items[first] = whole;
    spans->disjoint.count = first + 1 + count - after;
    spans->added++;
}

bool rush_spans_overlap(const rush_spans *spans, const char *begin, const char *end) {
    int found = first_ending_after(spans, begin);
    return found < spans->disjoint.count && spans->disjoint.items[found].begin < end &&
           spans->disjoint.items[found].merged;
}
