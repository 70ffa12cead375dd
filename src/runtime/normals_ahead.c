#include "runtime/normals_ahead.h"

#include "kernels/stream.h"
#include "runtime/prelude/scalars.h"

enum { WORDS_PER_PAIR = 4, PAIRS_AT_ONCE = 8 };

static void catch_up(rush_normals_ahead *ahead) {
    rush_stream stream = rush_stream_open(ahead->generator);
    rush_stream_skip(&stream, (int64_t)(ahead->used / 2) * WORDS_PER_PAIR);
    rush_stream_close(&stream, ahead->generator);
    if (ahead->used % 2) rush_next_normal(ahead->generator);
    ahead->used = ahead->count = 0;
}

/* No further than the next twist, nor much further than it has come, since the run may end soon. */
static void look_ahead(rush_normals_ahead *ahead) {
    rush_stream stream = rush_stream_open(ahead->generator);
    const int room = RUSH_COUNT_OF(ahead->values) / 2;
    const int pairs =
        RUSH_MIN((stream.end - stream.next) / WORDS_PER_PAIR, RUSH_MIN(ahead->reach, room));
    if (ahead->generator->double_normal.present || pairs < 2) return;
    uint32_t words[RUSH_COUNT_OF(ahead->values) / 2 * WORDS_PER_PAIR] = {0};
    rush_stream_read(&stream, words, pairs * WORDS_PER_PAIR);
    RUSH_FOR_THIS_CPU(rush_estimate_normals)(ahead->values, words,
                                             (int)rush_round_up(pairs, PAIRS_AT_ONCE));
    ahead->count = 2 * pairs;
}

float rush_take_normal_slowly(rush_normals_ahead *ahead, rush_torch_generator *generator,
                              double mean, double deviation) {
    const bool is_near_tie = ahead->used < ahead->count;
    ahead->generator = generator;
    ahead->catch_up = catch_up;
    ahead->reach = is_near_tie ? 0 : RUSH_MIN(ahead->reach + 1 + ahead->used, RUSH_MT_WORDS);
    catch_up(ahead);
    look_ahead(ahead);
    float value;
    if (rush_round_estimate(ahead, mean, deviation, &value)) return value;
    ahead->count = 0;
    return (float)fma(rush_next_normal(generator), deviation, mean);
}
