/* The draws that pick positions: permutations, and categories by weight. */
#include <assert.h>
#include <math.h>

#include "kernels/routines.h"
#include "kernels/rows.h"
#include "kernels/search.h"
#include "kernels/specialize.h"
#include "kernels/stream.h"
#include "support/memory.h"
#include "support/scratch.h"

enum { CHUNK = 256 };

/* From this size on, one word per swap would be visibly biased, and eager changes its method. */
static const int64_t LONG_PERMUTATION = UINT32_MAX / 20;

static void shuffle_short(rush_stream *stream, int64_t *items, int64_t count) {
    uint32_t words[CHUNK];
    for (int64_t i = 0; i < count; i++) items[i] = i;
    for (int64_t i = 0; i < count - 1; i++) {
        if (i % CHUNK == 0) rush_stream_read(stream, words, (int)RUSH_MIN(CHUNK, count - 1 - i));
        uint32_t left = (uint32_t)(count - i);
        assert(left);
        int64_t other = i + words[i % CHUNK] % left;
        int64_t item = items[i];
        items[i] = items[other];
        items[other] = item;
    }
}

static void shuffle_long(rush_stream *stream, int64_t *items, int64_t count) {
    uint32_t words[2 * CHUNK];
    for (int64_t i = 0; i < count; i++) {
        if (i % CHUNK == 0) rush_stream_read(stream, words, 2 * (int)RUSH_MIN(CHUNK, count - i));
        uint64_t other = rush_word_pair(words + 2 * (i % CHUNK)) % (uint64_t)(i + 1);
        items[i] = items[other];
        items[other] = i;
    }
}

rush_status rush_draw_permutation(const rush_routine_call *call) {
    int64_t *items = (int64_t *)call->result->data;
    int64_t count = call->result->sizes[0];
    rush_stream stream = rush_stream_open(call->generator);
    if (!items)
        rush_stream_skip(&stream, count < LONG_PERMUTATION ? count - 1 : 2 * count);
    else if (count < LONG_PERMUTATION)
        shuffle_short(&stream, items, count);
    else
        shuffle_long(&stream, items, count);
    rush_stream_close(&stream, call->generator);
    return RUSH_OK;
}

/* The running shares of the total, rounded in the weights' dtype. False for bad weights. */
RUSH_TEMPLATE bool accumulate(rush_dtype dtype, double *bounds, const void *weights,
                              int64_t count) {
    bool valid = true;
    double total = 0;
    float narrow_total = 0; /* apart, so that no term waits for a conversion */
    for (int64_t i = 0; i < count; i++) {
        double weight = rush_real_at(dtype, weights, i);
        valid &= weight >= 0 && weight < INFINITY;
        bounds[i] = total = dtype == RUSH_F32 ? (narrow_total += (float)weight) : total + weight;
    }
    if (!valid || total == 0) return false;
    for (int64_t i = 0; i < count; i++)
        bounds[i] = dtype == RUSH_F32 ? (float)bounds[i] / (float)total : bounds[i] / total;
    return true;
}

/* The last category takes whatever the others leave, so its bound is never read. */
static int64_t first_bound_from(const double *bounds, int64_t count, double unit) {
    int64_t first = 0;
    for (; count > 1; count -= count / 2)
        first += bounds[first + count / 2 - 1] < unit ? count / 2 : 0;
    return first;
}

static void read_uniform(rush_stream *stream, double *units, int64_t count) {
    uint32_t words[2 * CHUNK];
    for (int64_t i = 0; i < count; i += CHUNK) {
        const int some = (int)RUSH_MIN(CHUNK, count - i);
        rush_stream_read(stream, words, 2 * some);
        RUSH_FOR_THIS_CPU(rush_random)
            ->uniform_f64(units + i, words, some, (rush_number[]){{.f = 0}, {.f = 1}});
    }
}

/* `units` has room for `most` values. */
static void pick_categories(rush_stream *stream, int64_t *picks, int64_t pick_count,
                            const double *bounds, int64_t bound_count, double *units,
                            int64_t most) {
    for (int64_t count; pick_count > 0; picks += count, pick_count -= count) {
        count = RUSH_MIN(most, pick_count);
        read_uniform(stream, units, count);
        const rush_searches searches = {RUSH_F64,        false, bounds, units,
                                        bound_count - 1, count, picks};
        if (rush_guide_pays(searches.length, count) &&
            RUSH_FOR_THIS_CPU(rush_search_by_guide)(&searches))
            continue;
        for (int64_t i = 0; i < count; i++)
            picks[i] = first_bound_from(bounds, bound_count, units[i]);
    }
}

/* As in eager, the rows before a bad one have taken their words by the time it fails. */
static rush_status pick_rows(const rush_routine_call *call, rush_stream *stream) {
    rush_rows weights;
    if (!rush_rows_of(&call->inputs[0], &weights)) return RUSH_NO_MEMORY;
    int64_t *picks = (int64_t *)call->result->data;
    int64_t pick_count = rush_row_length(call->result);
    /* Each round of picks makes a guide table again, so it is several times as long as a row. */
    const int64_t round = RUSH_MIN(pick_count, RUSH_MAX(4 * weights.length, 16 * (int64_t)CHUNK));
    double *bounds = rush_scratch_take((size_t)(weights.length + round) * sizeof *bounds);
    if (!bounds) return RUSH_NO_MEMORY;
    for (int64_t r = 0; r < weights.count; r++) {
        const char *row = rush_row(&weights, r);
        bool valid = weights.dtype == RUSH_F32 ? accumulate(RUSH_F32, bounds, row, weights.length)
                                               : accumulate(RUSH_F64, bounds, row, weights.length);
        if (!valid) return RUSH_CHECK_FAILED;
        if (picks)
            pick_categories(stream, picks + r * pick_count, pick_count, bounds, weights.length,
                            bounds + weights.length, round);
        else
            rush_stream_skip(stream, 2 * pick_count);
    }
    return RUSH_OK;
}

rush_status rush_draw_categorical(const rush_routine_call *call) {
    rush_scratch_mark mark = rush_scratch_save();
    rush_stream stream = rush_stream_open(call->generator);
    rush_status status = pick_rows(call, &stream);
    rush_stream_close(&stream, call->generator);
    rush_scratch_restore(mark);
    return status;
}
