/* The draws whose values each take a fixed number of words, so that threads can share the work. */
#include <math.h>
#include <stdalign.h>
#include <string.h>

#include "kernels/draw_price.h"
#include "kernels/routines.h"
#include "kernels/specialize.h"
#include "kernels/stream.h"
#include "support/dtype.h"
#include "support/memory.h"
#include "support/narrow.h"
#include "support/threads.h"

enum { CHUNK = 512, MOST_WORDS_PER_VALUE = 2 };

typedef struct {
    rush_sampler *sample;
    rush_dtype dtype; /* of what `sample` makes; the result's may be narrower */
    int words_per_value;
    rush_draw_price price;
    bool excludes_end; /* a value that rounds to numbers[1] becomes numbers[0] */
} draw_method;

static void narrow_values(const rush_routine_call *call, const draw_method *method, void *result,
                          const void *wide, int count) {
    rush_dtype dtype = call->result->dtype;
    float rounded[CHUNK];
    float *floats = dtype == RUSH_F32 ? result : rounded;
    if (method->dtype == RUSH_F64) {
        for (int i = 0; i < count; i++) floats[i] = (float)((const double *)wide)[i];
        wide = floats;
    }
    if (dtype == RUSH_F32) return;
    uint16_t *halves = result;
    RUSH_FOR_THIS_CPU(rush_round_to_halves)(dtype, halves, wide, count);
    if (!method->excludes_end) return;
    uint16_t start = rush_narrow_from_f32(dtype, (float)call->numbers[0].f);
    uint16_t end = rush_narrow_from_f32(dtype, (float)call->numbers[1].f);
    uint16_t compared = end & 0x7FFF ? 0xFFFF : 0x7FFF; /* the two zeros are equal */
    for (int i = 0; i < count; i++) halves[i] = (halves[i] ^ end) & compared ? halves[i] : start;
}

static char *result_at(const rush_routine_call *call, int64_t position) {
    return call->result->data + position * rush_dtype_size(call->result->dtype);
}

static void fill_alone(const rush_routine_call *call, const draw_method *method,
                       rush_stream *stream, int64_t first, int64_t end) {
    alignas(64) uint32_t words[CHUNK * MOST_WORDS_PER_VALUE];
    alignas(64) double wide[CHUNK];
    bool narrows = method->dtype != call->result->dtype;
    for (; first < end; first += CHUNK) {
        int count = (int)RUSH_MIN(CHUNK, end - first);
        void *values = result_at(call, first);
        rush_stream_read(stream, words, count * method->words_per_value);
        method->sample(narrows ? wide : values, words, count, call->numbers);
        if (narrows) narrow_values(call, method, values, wide, count);
    }
}

typedef struct {
    const rush_routine_call *call;
    const draw_method *method;
    int64_t first, count;
    rush_stream *live; /* the last worker's, since it ends where the whole draw ends */
    rush_stream start;
    uint32_t start_words[RUSH_MT_WORDS];
} shared_draw;

static int64_t share_start(const shared_draw *draw, int worker, int workers) {
    if (worker == workers) return draw->count;
    double fraction = rush_drawn_before(draw->method->price, worker, workers);
    return (int64_t)(fraction * (double)draw->count) / CHUNK * CHUNK;
}

static void fill_share(void *context, int worker, int workers) {
    const shared_draw *draw = context;
    alignas(64) uint32_t words[RUSH_MT_WORDS];
    memcpy(words, draw->start_words, sizeof words);
    rush_stream stream = {words, draw->start.next, draw->start.end};
    int64_t start = share_start(draw, worker, workers);
    rush_stream_skip(&stream, start * draw->method->words_per_value);
    fill_alone(draw->call, draw->method, &stream, draw->first + start,
               draw->first + share_start(draw, worker + 1, workers));
    if (worker < workers - 1) return;
    memcpy(draw->live->words, words, sizeof words);
    *draw->live = (rush_stream){draw->live->words, stream.next, stream.end};
}

/* Draws `count` values into the result, from position `first` on. */
static void fill(const rush_routine_call *call, const draw_method *method, int64_t first,
                 int64_t count) {
    rush_stream stream = rush_stream_open(call->generator);
    int workers = count > CHUNK ? rush_workers_for((double)count * method->price.value) : 1;
    if (!call->result->data) {
        rush_stream_skip(&stream, count * method->words_per_value);
    } else if (workers == 1) {
        fill_alone(call, method, &stream, first, first + count);
    } else {
        shared_draw draw = {call, method, first, count, .live = &stream, .start = stream};
        memcpy(draw.start_words, stream.words, sizeof draw.start_words);
        rush_parallel(workers, fill_share, &draw);
    }
    rush_stream_close(&stream, call->generator);
}

static rush_status fill_result(const rush_routine_call *call, draw_method method) {
    fill(call, &method, 0, call->result->sizes[0]);
    return RUSH_OK;
}

static const rush_random_kernels *kernels(void) { return RUSH_FOR_THIS_CPU(rush_random); }

rush_status rush_draw_uniform(const rush_routine_call *call) {
    if (call->result->dtype == RUSH_F64)
        return fill_result(
            call, (draw_method){kernels()->uniform_f64, RUSH_F64, 2, RUSH_PRICE_OF_PAIR, true});
    return fill_result(
        call, (draw_method){kernels()->uniform_f32, RUSH_F32, 1, RUSH_PRICE_OF_WORD, true});
}

rush_status rush_draw_bernoulli(const rush_routine_call *call) {
    return fill_result(
        call, (draw_method){kernels()->bernoulli, RUSH_BOOL, 2, RUSH_PRICE_OF_PAIR, false});
}

static void sample_wide_integer(void *values, const uint32_t *words, int count,
                                const rush_number *numbers) {
    uint64_t *integers = values;
    uint64_t base = (uint64_t)numbers[0].i, range = (uint64_t)numbers[1].i;
    bool power_of_two = (range & (range - 1)) == 0; /* zero stands for 2^64 */
    for (int i = 0; i < count; i++, words += 2) {
        uint64_t pair = rush_word_pair(words);
        integers[i] = base + (power_of_two ? pair & (range - 1) : pair % range);
    }
}

rush_status rush_draw_integer(const rush_routine_call *call) {
    if (rush_integer_takes_pair(call->attrs[1], (uint64_t)call->numbers[1].i))
        return fill_result(
            call, (draw_method){sample_wide_integer, RUSH_I64, 2, RUSH_PRICE_OF_DIVISION, false});
    return fill_result(
        call, (draw_method){kernels()->integer, RUSH_I64, 1, RUSH_PRICE_OF_INTEGER, false});
}

static void sample_exponential_f64(void *values, const uint32_t *words, int count,
                                   const rush_number *numbers) {
    for (int i = 0; i < count; i++, words += 2)
        ((double *)values)[i] = rush_exponential_f64(words, numbers[0].f);
}

double rush_exponential_f64_of(double unit, double rate) { return -1 / rate * log1p(-unit); }

/* log is the quicker, and rounds as log1p does unless it is next to a tie. */
float rush_exponential_f32_of(double unit, double rate) {
    const double estimate = (0 - log(1 - unit)) * (1 / rate);
    const float value = (float)(estimate * (1 - 0x1p-44));
    if (value == (float)(estimate * (1 + 0x1p-44))) return value;
    return (float)rush_exponential_f64_of(unit, rate);
}

rush_status rush_draw_exponential(const rush_routine_call *call) {
    if (call->result->dtype == RUSH_F64)
        return fill_result(
            call, (draw_method){sample_exponential_f64, RUSH_F64, 2, RUSH_PRICE_OF_LIBM, false});
    return fill_result(call, (draw_method){kernels()->exponential_f32, RUSH_F32, 2,
                                           RUSH_PRICE_OF_DIVISION, false});
}

static double scale_normal(double standard, const rush_number *numbers) {
    return fma(standard, numbers[1].f, numbers[0].f);
}

/* Eager's compiler joins sin and cos into sincos, whose last bit is not always theirs. */
void rush_serial_normals(const uint32_t *words, double *first, double *second) {
    const double radius = sqrt(-2 * log1p(-rush_unit_f64(words + 2)));
    double sine, cosine;
    sincos(2 * M_PI * rush_unit_f64(words), &sine, &cosine);
    *first = radius * cosine;
    *second = radius * sine;
}

static void sample_serial_normal(void *values, const uint32_t *words, int count,
                                 const rush_number *numbers) {
    double *normals = values;
    for (int i = 0; i < count; i += 2, words += 4)
        rush_serial_normals(words, &normals[i], &normals[i + 1]);
    for (int i = 0; i < count; i++) normals[i] = scale_normal(normals[i], numbers);
}

static void store_normal(const rush_routine_call *call, int64_t position, double standard) {
    if (!call->result->data) return;
    rush_dtype dtype = call->result->dtype;
    double value = scale_normal(standard, call->numbers);
    if (rush_is_real(dtype))
        rush_set_real(dtype, call->result->data, position, value);
    else
        ((uint16_t *)call->result->data)[position] = rush_narrow_from_f32(dtype, (float)value);
}

/* Values come in pairs, and the generator keeps the half of a pair that a call leaves over. */
double rush_next_normal(rush_torch_generator *generator) {
    if (generator->double_normal.present) {
        generator->double_normal.present = false;
        return generator->double_normal.value;
    }
    uint32_t words[4];
    rush_stream stream = rush_stream_open(generator);
    rush_stream_read(&stream, words, RUSH_COUNT_OF(words));
    rush_stream_close(&stream, generator);
    double first;
    rush_serial_normals(words, &first, &generator->double_normal.value);
    generator->double_normal.present = true;
    return first;
}

static void draw_serial_normal(const rush_routine_call *call, int64_t count) {
    rush_torch_generator *generator = call->generator;
    int64_t done = 0;
    if (count > 0 && generator->double_normal.present)
        store_normal(call, done++, rush_next_normal(generator));
    int64_t paired = (count - done) / 2 * 2;
    const draw_method method =
        call->result->dtype == RUSH_F64
            ? (draw_method){sample_serial_normal, RUSH_F64, 2, RUSH_PRICE_OF_LIBM, false}
            : (draw_method){kernels()->serial_normal_f32, RUSH_F32, 2, RUSH_PRICE_OF_DIVISION,
                            false};
    if (paired > 0) fill(call, &method, done, paired);
    if (done + paired < count) store_normal(call, count - 1, rush_next_normal(generator));
}

/* As PyTorch's portable kernel does it. */
static void sample_libm_normal(void *values, const uint32_t *words, int count,
                               const rush_number *numbers) {
    enum { HALF = RUSH_NORMAL_GROUP / 2, DIGITS = (1 << 24) - 1 };
    const float mean = (float)numbers[0].f, deviation = (float)numbers[1].f;
    float *normals = values;
    for (int i = 0; i < count; i += i % HALF == HALF - 1 ? HALF + 1 : 1) {
        const float share = 1 - (float)(words[i] & DIGITS) * 0x1p-24F;
        const float turn = (float)(words[i + HALF] & DIGITS) * 0x1p-24F;
        const float radius = sqrtf(-2 * logf(share));
        float sine, cosine;
        sincosf((float)(2 * M_PI * turn), &sine, &cosine);
        normals[i] = fmaf(radius * cosine, deviation, mean);
        normals[i + HALF] = fmaf(radius * sine, deviation, mean);
    }
}

/* A size that is not a whole number of groups ends with one more group, over the last values. */
static void draw_block_normal(const rush_routine_call *call, int64_t count) {
    rush_dtype dtype = call->result->dtype;
    draw_method method =
        dtype == RUSH_F64
            ? (draw_method){kernels()->normal_f64, RUSH_F64, 2, RUSH_PRICE_OF_LIBM, false}
            : (draw_method){kernels()->normal_f32, RUSH_F32, 1, RUSH_PRICE_OF_NORMAL, false};
    if (dtype != RUSH_F64 && call->attrs[2])
        method = (draw_method){sample_libm_normal, RUSH_F32, 1, RUSH_PRICE_OF_LIBM, false};
    int64_t left_over = count % RUSH_NORMAL_GROUP;
    fill(call, &method, 0, count - left_over);
    if (left_over == 0) return;
    if (rush_is_real(dtype)) { /* eager draws for these positions, and then discards the words */
        rush_stream stream = rush_stream_open(call->generator);
        rush_stream_skip(&stream, left_over * method.words_per_value);
        rush_stream_close(&stream, call->generator);
    }
    fill(call, &method, count - RUSH_NORMAL_GROUP, RUSH_NORMAL_GROUP);
}

rush_status rush_draw_normal(const rush_routine_call *call) {
    int64_t count = call->result->sizes[0];
    if (call->attrs[1] || count < RUSH_NORMAL_GROUP)
        draw_serial_normal(call, count);
    else
        draw_block_normal(call, count);
    return RUSH_OK;
}
