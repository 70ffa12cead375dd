/* Stable sorting of positions. Every element becomes a signed key that ascends in the wanted order.
 * Radix passes split the keys from the top until a bucket is small enough to rank by counting.
 * When few positions are wanted, a vector filter first drops nearly all of the row.
 * Very short rows are sorted side by side instead, one to a lane.
 * Where ties are not to be stable, a row that has any is ranked again by ties.c. */
#include <math.h>

#include "kernels/selection.h"
#include "kernels/simd/lanes.h"
#include "kernels/specialize.h"
#include "support/memory.h"
#include "support/scratch.h"
#include "support/threads.h"

/* Counting takes a step per key and vector, so wider vectors carry it further. */
enum { MOST_COUNTED = 8 * LANES64, MOST_DIGIT_BITS = 8, LONGEST_SHORT_ROW = RUSH_LONGEST_STABLE };

/* Per entry: what sorting its bucket takes, less the cost of moving it to another core. */
static const double NANOSECONDS_TO_SHARE = 2;

/* Both arrays have room for one vector beyond their last entry. */
typedef struct {
    int64_t *keys, *positions;
} entries;

static entries entries_from(entries list, int64_t first) {
    return (entries){list.keys + first, list.positions + first};
}

/* A key's place is the number of smaller keys, plus the number of equal ones before it.
 * The last vector's surplus lanes read other buckets' keys, and their tallies go unused. */
static inline void sort_by_counting(int64_t *result, int64_t wanted, entries list, int64_t count) {
    int64_t smaller[MOST_COUNTED], sorted[MOST_COUNTED];
    uint8_t equal[MOST_COUNTED] = {0};
    for (int64_t i = 0; i < count; i += LANES64) {
        i64s keys = *(const i64s *)(list.keys + i), tally = {0};
        for (int64_t j = 0; j < count; j++) tally -= list.keys[j] < keys;
        *(i64s *)(smaller + i) = tally;
    }
    int64_t *places = wanted < count ? sorted : result;
    for (int64_t i = 0; i < count; i++)
        places[smaller[i] + equal[smaller[i]]++] = list.positions[i];
    for (int64_t i = 0; wanted < count && i < wanted; i++) result[i] = sorted[i];
}

static void sort_entries(int64_t *result, int64_t wanted, entries list, entries spare,
                         int64_t count);

typedef struct {
    int64_t *result;
    int64_t wanted;
    entries list, spare;
    const int64_t *ends;
    int count;
} bucket_job;

/* A worker takes the buckets that begin in its share of the wanted positions. */
static void sort_buckets(void *context, int worker, int workers) {
    const bucket_job *job = context;
    int64_t start = rush_share(job->wanted, worker, workers), first = 0;
    int64_t end = rush_share(job->wanted, worker + 1, workers);
    for (int b = 0; b < job->count && first < end; b++) {
        /* Neighbouring buckets that share a few vectors are ranked together. */
        if (b + 1 < job->count && job->ends[b + 1] - first <= 2 * LANES64) continue;
        if (first >= start)
            sort_entries(job->result + first, job->wanted - first, entries_from(job->list, first),
                         entries_from(job->spare, first), job->ends[b] - first);
        first = job->ends[b];
    }
}

/* Writes the first `wanted` positions in order of key, and overwrites both lists. Each level takes
 * at least three bits off the keys' spread, which bounds the depth. */
static void sort_entries(int64_t *result, int64_t wanted, entries list, entries spare,
                         int64_t count) {
    if (count <= MOST_COUNTED) {
        sort_by_counting(result, wanted, list, count);
        return;
    }
    int64_t least = list.keys[0], greatest = least;
    for (int64_t i = 0; i < count; i++) {
        least = RUSH_MIN(least, list.keys[i]);
        greatest = RUSH_MAX(greatest, list.keys[i]);
    }
    if (least == greatest) {
        memcpy(result, list.positions, (size_t)RUSH_MIN(wanted, count) * sizeof *result);
        return;
    }
    uint64_t origin = (uint64_t)least, spread = (uint64_t)greatest - origin;
    int digit_bits = RUSH_MIN(MOST_DIGIT_BITS, 62 - __builtin_clzll((uint64_t)count));
    int shift = RUSH_MAX(0, 64 - __builtin_clzll(spread) - digit_bits);
    int buckets = (int)(spread >> shift) + 1;

    int64_t cursors[(1 << MOST_DIGIT_BITS) + 1];
    memset(cursors, 0, (size_t)(buckets + 1) * sizeof *cursors);
    for (int64_t i = 0; i < count; i++) cursors[(((uint64_t)list.keys[i] - origin) >> shift) + 1]++;
    for (int b = 1; b < buckets; b++) cursors[b] += cursors[b - 1];
    for (int64_t i = 0; i < count; i++) {
        int64_t key = list.keys[i], place = cursors[((uint64_t)key - origin) >> shift]++;
        spare.keys[place] = key;
        spare.positions[place] = list.positions[i];
    }
    bucket_job job = {result, RUSH_MIN(wanted, count), spare, list, cursors, buckets};
    rush_parallel(rush_workers_for((double)job.wanted * NANOSECONDS_TO_SHARE), sort_buckets, &job);
}

/* The element's bits, with their sign extended. */
RUSH_TEMPLATE int64_t bits_at(rush_dtype dtype, const void *row, int64_t i) {
    return rush_integer_at(dtype == RUSH_F32 ? RUSH_I32 : dtype, row, i);
}

/* All NaNs share the greatest ascending key, and the two zeros share theirs. */
RUSH_TEMPLATE i64s keys_of(rush_dtype dtype, i64s bits, bool descending) {
    if (rush_is_real(dtype)) {
        int64_t infinity = dtype == RUSH_F32 ? 0x7F800000 : 0x7FF0000000000000;
        i64s magnitude = bits & (dtype == RUSH_F32 ? INT32_MAX : INT64_MAX), sign = bits < 0;
        bits = SELECT(magnitude > infinity, (i64s){0} + (infinity + 1), (magnitude ^ sign) - sign);
    }
    return bits ^ -(int64_t)descending;
}

/* With `listed`, the positions are already chosen. */
RUSH_TEMPLATE void make_entries(rush_dtype dtype, entries list, const void *row, int64_t count,
                                bool descending, bool listed) {
    int64_t *restrict keys = list.keys, *restrict positions = list.positions;
    if (listed) {
        for (int64_t i = 0; i < count; i++) keys[i] = bits_at(dtype, row, positions[i]);
    } else {
        for (int64_t i = 0; i < count; i++) keys[i] = bits_at(dtype, row, i);
        for (int64_t i = 0; i < count; i++) positions[i] = i;
    }
    for (int64_t i = 0; i < count; i += LANES64)
        *(i64s *)(keys + i) = keys_of(dtype, *(i64s *)(keys + i), descending);
}

/* Each lane is a row. It gives the row's sorted positions as four-bit digits, the first lowest. */
static inline u64s order_columns(const i64s *columns, int64_t length) {
    u64s order = {0};
    for (int64_t j = 1; j < length; j++) {
        i64s key = columns[j], place = j + (i64s){0};
        for (int64_t i = 0; i < j; i++) place += key < columns[i];
        /* An insertion: the digits from that place on move up by one. */
        u64s digit = (1 + (u64s){0}) << (u64s)(4 * place), later = order & -digit;
        order = (order ^ later) | later << 4 | (uint64_t)j << (u64s)(4 * place);
    }
    return order;
}

/* Ranks one lane again as topk does, if any of its wanted keys equals the next. */
static inline void settle_lane(int64_t *result, int64_t wanted, const i64s *columns, int64_t length,
                               int lane, uint64_t order) {
    bool tied = false;
    for (int64_t w = RUSH_MIN(wanted, length - 1); w > 0; w--, order >>= 4)
        tied |= columns[order & 15][lane] == columns[order >> 4 & 15][lane];
    if (!tied) return;
    int64_t keys[LONGEST_SHORT_ROW], positions[LONGEST_SHORT_ROW], spare[2][LONGEST_SHORT_ROW];
    for (int64_t j = 0; j < length; j++) {
        keys[j] = columns[j][lane];
        positions[j] = j;
    }
    rush_select_top(result, (rush_tie_work){keys, positions, {spare[0], spare[1]}}, wanted, length);
}

RUSH_TEMPLATE void rank_short_rows(rush_dtype dtype, int64_t *result, const rush_rows *rows,
                                   int64_t wanted, bool descending, rush_tie_order ties) {
    for (int64_t first = 0; first < rows->count; first += LANES64) {
        int64_t live = RUSH_MIN(LANES64, rows->count - first);
        const char *starts[LANES64];
        for (int l = 0; l < LANES64; l++) starts[l] = rush_row(rows, first + RUSH_MIN(l, live - 1));
        i64s columns[LONGEST_SHORT_ROW];
        for (int64_t j = 0; j < rows->length; j++) {
            i64s bits = {0};
#pragma GCC unroll 8
            for (int l = 0; l < LANES64; l++) bits[l] = bits_at(dtype, starts[l], j);
            columns[j] = keys_of(dtype, bits, descending);
        }
        const u64s orders = order_columns(columns, rows->length);
        u64s digits = orders;
        for (int64_t w = 0; w < wanted; w++, digits >>= 4)
            for (int l = 0; l < live; l++)
                result[(first + l) * wanted + w] = (int64_t)(digits[l] & 15);
        for (int l = 0; ties == RUSH_TIES_OF_TOPK && l < live; l++)
            settle_lane(result + (first + l) * wanted, wanted, columns, rows->length, l, orders[l]);
    }
}

/* The filter works on scores: f32 values with `sign` applied, so that greater is better. */
static inline f32s load_scores(const float *values, uint32_t sign) {
    return (f32s)(*(const u32s *)values ^ sign);
}

/* The best score in each of `groups` interleaved groups. NaN and a short tail are left out. */
static void find_group_bests(float *bests, int64_t groups, const float *values, int64_t length,
                             uint32_t sign) {
    for (int64_t g = 0; g < groups; g += LANES32) *(f32s *)(bests + g) = splat_f32(-INFINITY);
    int64_t i = 0;
    for (; i + 4 * groups <= length; i += 4 * groups) {
        for (int64_t g = 0; g < groups; g += LANES32) {
            f32s best = *(f32s *)(bests + g);
#pragma GCC unroll 4
            for (int64_t k = 0; k < 4; k++)
                best = greater_f32(load_scores(values + i + k * groups + g, sign), best);
            *(f32s *)(bests + g) = best;
        }
    }
    for (int64_t g = 0; i + LANES32 <= length; i += LANES32) {
        *(f32s *)(bests + g) = greater_f32(load_scores(values + i, sign), *(f32s *)(bests + g));
        g = g + LANES32 < groups ? g + LANES32 : 0;
    }
}

static float score_of_key(int64_t key) {
    uint32_t bits = key < 0 ? (uint32_t)-key | 0x80000000U : (uint32_t)key;
    float score;
    memcpy(&score, &bits, sizeof score);
    return score;
}

/* A high score that at least `wanted` of the `bests` reach, found by bisection of the f32 keys. */
static float find_threshold(const float *bests, int64_t groups, int64_t wanted) {
    int64_t reached = -0x7F800000, missed = 0x7F800001;
    while (missed - reached > 1) {
        int64_t middle = (reached + missed) >> 1, count = 0;
        f32s score = splat_f32(score_of_key(middle));
        for (int64_t g = 0; g < groups; g += LANES32)
            count += __builtin_popcount(lane_bits(*(const f32s *)(bests + g) >= score));
        *(count >= wanted ? &reached : &missed) = middle;
        if (count == wanted) break;
    }
    return score_of_key(reached);
}

/* Lists, in order, the positions that are NaN or reach `threshold`. Once `ties` of them have
 * equalled it, later ties cannot be among the wanted and are left out. */
static int64_t list_candidates(int64_t *positions, const float *values, int64_t length,
                               uint32_t sign, float threshold, int64_t ties) {
    enum { STRIDE = 4 * LANES32 };
    float tied = sign ? -threshold : threshold;
    f32s bar = splat_f32(threshold);
    int64_t count = 0;
    for (int64_t i = 0; i < length; i += STRIDE) {
        uint64_t bits = 0;
        if (i + STRIDE <= length) {
#pragma GCC unroll 4
            for (int k = 0; k < STRIDE; k += LANES32)
                bits |= (uint64_t)lane_bits(~(load_scores(values + i + k, sign) < bar)) << k;
        } else {
            for (int64_t k = i; k < length; k++)
                bits |= (uint64_t)!((sign ? -values[k] : values[k]) < bar[0]) << (k - i);
        }
        for (; bits; bits &= bits - 1) {
            int64_t position = i + __builtin_ctzll(bits);
            positions[count++] = position;
            if (values[position] == tied && --ties == 0)
                bar = splat_f32(nextafterf(threshold, INFINITY));
        }
    }
    return count;
}

/* Rounding keeps the order, though it may make different elements equal. */
RUSH_TEMPLATE void round_to_f32(rush_dtype dtype, float *values, const void *row, int64_t length) {
    for (int64_t i = 0; i < length; i++)
        values[i] = rush_is_real(dtype) ? (float)rush_real_at(dtype, row, i)
                                        : (float)rush_integer_at(dtype, row, i);
}

/* Lists positions that include the first `wanted`, and the next if it ties. If that many groups
 * each hold a score of t or better, then no score below t is wanted; with twice as many groups, few
 * others pass. */
static int64_t shortlist(int64_t *positions, entries spare, const rush_rows *rows, const void *row,
                         int64_t wanted, bool descending) {
    const float *values = row;
    if (rows->dtype != RUSH_F32) {
        RUSH_FOR_DTYPE(rows->dtype, round_to_f32, (float *)spare.positions, row, rows->length);
        values = (const float *)spare.positions;
    }
    bool exact = rows->dtype != RUSH_I32 && rows->dtype != RUSH_I64 && rows->dtype != RUSH_F64;
    uint32_t sign = descending ? 0 : 0x80000000U;
    float *bests = (float *)spare.keys;
    int64_t groups = (2 * wanted + LANES32 - 1) / LANES32 * LANES32;
    find_group_bests(bests, groups, values, rows->length, sign);
    float threshold = find_threshold(bests, groups, wanted);
    return list_candidates(positions, values, rows->length, sign, threshold,
                           exact ? wanted + 1 : INT64_MAX);
}

/* Whether two neighbours among the `count` listed positions hold equal elements. */
RUSH_TEMPLATE bool lists_tie(rush_dtype dtype, entries list, const void *row, int64_t count) {
    make_entries(dtype, list, row, count, false, true);
    bool tied = false;
    for (int64_t i = 1; i < count; i++) tied |= list.keys[i - 1] == list.keys[i];
    return tied;
}

RUSH_TEMPLATE void rank_each(rush_dtype dtype, int64_t *result, const rush_rows *rows,
                             int64_t wanted, bool descending, rush_tie_order ties, entries list,
                             entries spare, int64_t *leaders) {
    const bool filtered = rush_filter_pays(rows->length, wanted);
    const rush_tie_work work = {list.keys, list.positions, {spare.keys, spare.positions}};
    for (int64_t r = 0; r < rows->count; r++, result += wanted) {
        const char *row = rush_row(rows, r);
        int64_t count = filtered ? shortlist(list.positions, spare, rows, row, wanted, descending)
                                 : rows->length;
        make_entries(dtype, list, row, count, descending, filtered);
        if (ties == RUSH_TIES_OF_TOPK) {
            /* One more than is wanted shows whether the last place is tied. */
            const int64_t ranked = RUSH_MIN(wanted + 1, count);
            sort_entries(leaders, ranked, list, spare, count);
            memcpy(result, leaders, (size_t)wanted * sizeof *result);
            if (!lists_tie(dtype, (entries){list.keys, leaders}, row, ranked)) continue;
        } else {
            sort_entries(result, wanted, list, spare, count);
            if (ties == RUSH_TIES_STABLE || wanted < rows->length) continue;
        }
        make_entries(dtype, list, row, rows->length, descending, false);
        if (ties == RUSH_TIES_OF_TOPK)
            rush_select_top(result, work, wanted, rows->length);
        else
            rush_order_ties(result, work, rows->length);
    }
}

bool RUSH_PER_ISA(rush_rank_rows)(int64_t *positions, const rush_rows *rows, int64_t wanted,
                                  bool descending, rush_tie_order ties) {
    if (rows->length <= LONGEST_SHORT_ROW) {
        RUSH_FOR_DTYPE(rows->dtype, rank_short_rows, positions, rows, wanted, descending, ties);
        return true;
    }
    int64_t room = (rows->length / LANES64 + 2) * LANES64;
    int64_t leaders = ties == RUSH_TIES_OF_TOPK ? wanted + 1 : 0;
    int64_t *memory = rush_scratch_take((size_t)(4 * room + leaders) * sizeof *memory);
    if (!memory) return false;
    entries list = {memory, memory + room}, spare = entries_from(list, 2 * room);
    RUSH_FOR_DTYPE(rows->dtype, rank_each, positions, rows, wanted, descending, ties, list, spare,
                   memory + 4 * room);
    return true;
}
