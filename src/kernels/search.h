/* Many searches in one sorted row. */
#ifndef RUSH_KERNELS_SEARCH_H
#define RUSH_KERNELS_SEARCH_H

#include "rushlight.h"
#include "support/isa.h"

/* As rush_search has them. The elements of each array are adjacent. */
typedef struct {
    rush_dtype dtype;
    bool right;
    const void *sorted, *values;
    int64_t length, count;
    int64_t *positions;
} rush_searches;

/* For f32 and f64, where rush_guide_pays. Does nothing and gives false unless the row is finite and
 * in order, and there is memory for a table. */
typedef bool rush_guided_search(const rush_searches *searches);
RUSH_DECLARE_PER_ISA(rush_guided_search, rush_search_by_guide);

static inline bool rush_guide_pays(int64_t length, int64_t count) {
    return length >= 32 && length < INT32_MAX && count >= 32 + length / 3;
}

#endif
