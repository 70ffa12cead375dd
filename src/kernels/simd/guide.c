/* Searching by a guide table. The row's range is cut into as many equal buckets as it has elements,
 * and the table says where each bucket begins. One vector of comparisons then nearly always finds
 * the place, and no search waits for another. */
#include <math.h>

#include "kernels/search.h"
#include "kernels/simd/lanes.h"
#include "kernels/specialize.h"
#include "support/memory.h"
#include "support/scratch.h"

enum { BUCKETS_AT_ONCE = 256, WINDOW = 8 };

typedef struct {
    double least, scale;
    int32_t last;
    int32_t *starts;
} guide;

/* Rounding keeps the order, so a lesser bucket holds only lesser values. NaN is in the last. */
RUSH_TEMPLATE void find_buckets(rush_dtype dtype, const guide *table, int32_t *buckets,
                                const void *values, int64_t first, int count) {
    const f64s last = splat_f64(table->last);
    for (int i = 0; i < count; i += LANES64) {
        f64s x = {0};
        if (i + LANES64 > count)
            for (int k = 0; i + k < count; k++) x[k] = rush_real_at(dtype, values, first + i + k);
        else if (dtype == RUSH_F32)
            x = __builtin_convertvector(*(const half_f32s *)((const float *)values + first + i),
                                        f64s);
        else
            x = *(const f64s *)((const double *)values + first + i);
        x = (x - table->least) * table->scale;
        x = SELECT(x < last, x, last);
        *(half_i32s *)&buckets[i] =
            __builtin_convertvector(SELECT(x > 0, x, splat_f64(0)), half_i32s);
    }
}

RUSH_TEMPLATE bool is_ascending(rush_dtype dtype, const void *row, int64_t length) {
    int ascends = 1;
    for (int64_t i = 1; i < length; i++)
        ascends &= rush_real_at(dtype, row, i - 1) <= rush_real_at(dtype, row, i);
    return ascends;
}

RUSH_TEMPLATE void fill_guide(rush_dtype dtype, const guide *table, const void *row,
                              int32_t length) {
    int32_t *starts = table->starts, buckets[BUCKETS_AT_ONCE];
    memset(starts, 0, ((size_t)length + 1) * sizeof *starts);
    for (int64_t first = 0; first < length; first += BUCKETS_AT_ONCE) {
        const int count = (int)RUSH_MIN(BUCKETS_AT_ONCE, length - first);
        find_buckets(dtype, table, buckets, row, first, count);
        for (int i = 0; i < count; i++) starts[buckets[i] + 1] = (int32_t)(first + i + 1);
    }
    /* An empty bucket ends where the one before it does. */
    for (int32_t bucket = 1, end = 0; bucket <= length; bucket++)
        starts[bucket] = end = RUSH_MAX(end, starts[bucket]);
}

/* How many of WINDOW elements the value comes after. */
RUSH_TEMPLATE int passed_in_window(rush_dtype dtype, bool right, const void *row, int64_t start,
                                   double value) {
    int ahead = 0;
#if VECTOR_BYTES > 16
    if (dtype == RUSH_F32) {
        const __m256 x = _mm256_loadu_ps((const float *)row + start),
                     v = _mm256_set1_ps((float)value);
        return __builtin_popcount((unsigned)_mm256_movemask_ps(
            right ? _mm256_cmp_ps(v, x, _CMP_NLT_UQ) : _mm256_cmp_ps(v, x, _CMP_NLE_UQ)));
    }
    for (int k = 0; k < WINDOW; k += 4) {
        const __m256d x = _mm256_loadu_pd((const double *)row + start + k),
                      v = _mm256_set1_pd(value);
        ahead += __builtin_popcount((unsigned)_mm256_movemask_pd(
            right ? _mm256_cmp_pd(v, x, _CMP_LT_OQ) : _mm256_cmp_pd(v, x, _CMP_LE_OQ)));
    }
#else
    for (int k = 0; k < WINDOW; k++) {
        const double x = rush_real_at(dtype, row, start + k);
        ahead += right ? value < x : value <= x;
    }
#endif
    return WINDOW - ahead;
}

/* The place is known to be from `start` to `end`. */
RUSH_TEMPLATE int64_t bisect(rush_dtype dtype, bool right, const void *row, int64_t start,
                             int64_t end, double value) {
    for (int64_t span = end - start + 1; span > 1; span -= span / 2) {
        const double x = rush_real_at(dtype, row, start + span / 2 - 1);
        start += -(int64_t)!(right ? value < x : value <= x) & span / 2;
    }
    return start;
}

RUSH_TEMPLATE void follow_guide(rush_dtype dtype, bool right, const guide *table,
                                rush_searches all) {
    const int32_t *starts = table->starts;
    int32_t buckets[BUCKETS_AT_ONCE];
    for (int64_t first = 0; first < all.count; first += BUCKETS_AT_ONCE) {
        const int count = (int)RUSH_MIN(BUCKETS_AT_ONCE, all.count - first);
        find_buckets(dtype, table, buckets, all.values, first, count);
        for (int i = 0; i < count; i++) {
            const double value = rush_real_at(dtype, all.values, first + i);
            const int64_t start = RUSH_MIN(starts[buckets[i]], all.length - WINDOW);
            const int passed = passed_in_window(dtype, right, all.sorted, start, value);
            all.positions[first + i] = __builtin_expect(passed < WINDOW, 1)
                                           ? start + passed
                                           : bisect(dtype, right, all.sorted, start + WINDOW,
                                                    starts[buckets[i] + 1], value);
        }
    }
}

RUSH_TEMPLATE bool search_guided(rush_dtype dtype, const rush_searches *all) {
    const double least = rush_real_at(dtype, all->sorted, 0);
    const double scale =
        (double)all->length / (rush_real_at(dtype, all->sorted, all->length - 1) - least);
    if (!(scale > 0 && scale < INFINITY) || !is_ascending(dtype, all->sorted, all->length))
        return false;
    const rush_scratch_mark mark = rush_scratch_save();
    const guide table = {least, scale, (int32_t)all->length - 1,
                         rush_scratch_take(((size_t)all->length + 1) * sizeof(int32_t))};
    if (!table.starts) return false;
    fill_guide(dtype, &table, all->sorted, (int32_t)all->length);
    if (all->right)
        follow_guide(dtype, true, &table, *all);
    else
        follow_guide(dtype, false, &table, *all);
    rush_scratch_restore(mark);
    return true;
}

bool RUSH_PER_ISA(rush_search_by_guide)(const rush_searches *searches) {
    return searches->dtype == RUSH_F32 ? search_guided(RUSH_F32, searches)
                                       : search_guided(RUSH_F64, searches);
}
