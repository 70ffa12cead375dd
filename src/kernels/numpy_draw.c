#include "kernels/numpy_draw.h"

#include <math.h>

#include "kernels/routines.h"
#include "support/dtype.h"

#define AS_SAMPLING(name, function, sampling) RUSH_SAMPLES_##sampling,
static const rush_sampling SAMPLINGS[] = {RUSH_NUMPY_SAMPLERS(AS_SAMPLING)};

rush_dtype rush_dtype_of_sampler(int64_t sampler) {
    switch (SAMPLINGS[sampler]) {
    case RUSH_SAMPLES_F32: return RUSH_F32;
    case RUSH_SAMPLES_POISSON:
    case RUSH_SAMPLES_BINOMIAL:
    case RUSH_SAMPLES_INTEGERS:
    case RUSH_SAMPLES_PERMUTATION: return RUSH_I64;
    default: return RUSH_F64;
    }
}

static double polar_normal(const rush_numpy_generator *generator) {
    rush_spare_normal *spare = generator->spare;
    if (spare->present) {
        const double value = spare->value;
        *spare = (rush_spare_normal){0, 0};
        return value;
    }
    double x, y, square;
    do {
        x = 2 * generator->bits->next_double(generator->bits->state) - 1;
        y = 2 * generator->bits->next_double(generator->bits->state) - 1;
        square = x * x + y * y;
    } while (square >= 1 || square == 0);
    const double scale = sqrt(-2 * log(square) / square);
    *spare = (rush_spare_normal){1, scale * x};
    return scale * y;
}

static double draw_real(const rush_numpy_generator *generator, int64_t sampler,
                        const rush_number *numbers) {
    typedef rush_bit_generator *bits;
    void (*const function)(void) = generator->samplers[sampler];
    switch (SAMPLINGS[sampler]) {
    case RUSH_SAMPLES_BY_ONE:
        return ((double (*)(bits, double))function)(generator->bits, numbers[0].f);
    case RUSH_SAMPLES_BY_TWO:
        return ((double (*)(bits, double, double))function)(generator->bits, numbers[0].f,
                                                            numbers[1].f);
    case RUSH_SAMPLES_POLAR_NORMAL: return polar_normal(generator);
    case RUSH_SAMPLES_LOG_EXPONENTIAL:
        return -log(1 - ((double (*)(bits))function)(generator->bits));
    default: return ((double (*)(bits))function)(generator->bits);
    }
}

static void draw_integers(const rush_numpy_generator *generator, int64_t sampler,
                          const rush_number *numbers, int64_t *out, int64_t count) {
    typedef rush_bit_generator *bits;
    void (*const function)(void) = generator->samplers[sampler];
    switch (SAMPLINGS[sampler]) {
    case RUSH_SAMPLES_POISSON:
        for (int64_t i = 0; i < count; i++)
            out[i] = ((int64_t (*)(bits, double))function)(generator->bits, numbers[0].f);
        return;
    case RUSH_SAMPLES_BINOMIAL: {
        double cache[32] = {0}; /* room for NumPy's binomial_t */
        for (int64_t i = 0; i < count; i++)
            out[i] = ((int64_t (*)(bits, double, int64_t, void *))function)(
                generator->bits, numbers[1].f, numbers[0].i, cache);
        return;
    }
    case RUSH_SAMPLES_INTEGERS: /* RandomState masks where Generator multiplies */
        ((void (*)(bits, uint64_t, uint64_t, intptr_t, bool, int64_t *))function)(
            generator->bits, (uint64_t)numbers[0].i,
            (uint64_t)numbers[1].i - (uint64_t)numbers[0].i, count, generator->spare != NULL, out);
        return;
    default:
        for (int64_t i = 0; i < count; i++) out[i] = i;
        for (int64_t i = count - 1; i > 0; i--) {
            const uint64_t other =
                ((uint64_t (*)(bits, uint64_t))function)(generator->bits, (uint64_t)i);
            const int64_t moved = out[other];
            out[other] = out[i];
            out[i] = moved;
        }
    }
}

rush_status rush_draw_numpy(const rush_routine_call *call) {
    const rush_numpy_generator *generator = call->generator;
    const int64_t sampler = call->attrs[1], count = rush_array_count(call->result);
    void *out = call->result->data;
    if (call->result->dtype == RUSH_I64)
        draw_integers(generator, sampler, call->numbers, out, count);
    for (int64_t i = 0; call->result->dtype == RUSH_F64 && i < count; i++)
        ((double *)out)[i] = draw_real(generator, sampler, call->numbers);
    for (int64_t i = 0; call->result->dtype == RUSH_F32 && i < count; i++)
        ((float *)out)[i] =
            ((float (*)(rush_bit_generator *))generator->samplers[sampler])(generator->bits);
    return RUSH_OK;
}
