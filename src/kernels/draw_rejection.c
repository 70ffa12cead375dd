/* Gamma, Poisson and binomial draws. Every rounding is eager's, so no step may be regrouped. */
#include <float.h>
#include <stdalign.h>
#include <string.h>

#include "kernels/rejection.h"
#include "kernels/routines.h"
#include "kernels/rows.h"
#include "support/dtype.h"
#include "support/memory.h"
#include "support/scratch.h"

typedef struct {
    rush_torch_generator *generator;
    rush_stream stream;
    rush_dtype dtype;
    rush_rows parameters[2];
} sampler;

static inline void read_units(sampler *source, uint32_t *words, int units) {
    rush_stream *stream = &source->stream;
    if (stream->end - stream->next < 2 * units) {
        rush_stream_read(stream, words, 2 * units);
        return;
    }
    for (int i = 0; i < 2 * units; i++) {
        words[i] = stream->words[stream->next++];
        RUSH_TEMPER(words[i]);
    }
}

static inline double next_unit(sampler *source) {
    uint32_t words[2];
    read_units(source, words, 1);
    return rush_unit_f64(words);
}

/* floor, which is a call to libm in a build for any x86. */
static inline double whole_below(double x) {
    if (!(fabs(x) < 0x1p52)) return x;
    const int64_t truncated = (int64_t)x;
    return (double)(truncated - ((double)truncated > x));
}

static double parameter_at(const sampler *source, int which, int64_t position) {
    return rush_real_at(source->dtype, source->parameters[which].data, position);
}

/* Gamma ---------------------------------------------------------------------------------------- */

static double next_normal(sampler *source) {
    rush_torch_generator *generator = source->generator;
    generator->double_normal.present ^= true;
    if (!generator->double_normal.present) return generator->double_normal.value;
    uint32_t words[4];
    double first;
    read_units(source, words, 2);
    rush_serial_normals(words, &first, &generator->double_normal.value);
    return first;
}

/* Marsaglia and Tsang's method. A shape below 1 is raised by 1, and its value scaled down. */
static double one_gamma(sampler *source, int64_t position) {
    const rush_dtype dtype = source->dtype;
    const double least = dtype == RUSH_F32 ? FLT_MIN : DBL_MIN;
    double shape = parameter_at(source, 0, position), scale = 1;
    if (shape == 0) return least;
    if (shape < 1) {
        scale = pow(1 - next_unit(source), rush_rounded(dtype, 1 / shape));
        shape = rush_rounded(dtype, shape + 1);
    }
    const double d = rush_rounded(dtype, shape - RUSH_GAMMA_SHIFT), c = 1 / sqrt(9 * d);
    for (;;) {
        const double x = next_normal(source), y = 1 + c * x;
        if (y <= 0) continue;
        const double cube = y * y * y, square = x * x, unit = 1 - next_unit(source);
        if (unit < 1 - RUSH_GAMMA_SQUEEZE * square * square ||
            log(unit) < 0.5 * square + d * (1 - cube + log(cube)))
            return scale * d * cube > least ? scale * d * cube : least;
    }
}

/* Poisson -------------------------------------------------------------------------------------- */

double rush_stirling_rest(double k) {
    static const double first[] = {0.0810614667953272,  0.0413406959554092, 0.0276779256849983,
                                   0.02079067210376509, 0.0166446911898211, 0.0138761288230707,
                                   0.0118967099458917,  0.0104112652619720, 0.00925546218271273,
                                   0.00833056343336287};
    if (k >= 0 && k < RUSH_COUNT_OF(first)) return first[(int)k];
    const double square = (k + 1) * (k + 1);
    return (1.0 / 12 - (1.0 / 360 - 1.0 / 1260 / square) / square) / (k + 1);
}

/* Whether height * scale / slope is at most the chance of k. Two logarithms nearly always tell. */
static bool is_below_mass(double rate, double k, double height, double scale, double slope) {
    const double half_log_of_turn = 0.9189385332046728, next = k + 1;
    const double room = k * log(rate / next) + (next - rate) - half_log_of_turn -
                        rush_stirling_rest(k) - log(height * scale * sqrt(next) / slope);
    if (fabs(room) > 0x1p-28 + (k + rate) * 0x1p-42) return room > 0;
    return log(height) + log(scale) - log(slope) <=
           -rate + k * log(rate) - lgamma_r(next, &(int){0});
}

bool rush_try_large_rate(double rate, const uint32_t *words, double *count) {
    const double b = 0.931 + 2.53 * sqrt(rate), a = -0.059 + 0.02483 * b;
    const double place = rush_unit_f64(words) - 0.5, height = rush_unit_f64(words + 2);
    const double margin = 0.5 - fabs(place);
    const double k = whole_below((2 * a / margin + b) * place + rate + 0.43);
    *count = k < 0x1p63 ? k : -0x1p63; /* eager converts it to i64 */
    if (margin >= 0.07 && height <= 0.9277 - 3.6224 / (b - 2)) return true;
    if (k < 0 || (margin < 0.013 && height > margin)) return false;
    return is_below_mass(rate, k, height, 1.1239 + 1.1328 / (b - 3.4), a / (margin * margin) + b);
}

/* A small rate counts the units that can be multiplied before they fall to exp(-rate). */
static double one_poisson(sampler *source, int64_t position) {
    const double rate = parameter_at(source, 0, position);
    double count = 0;
    if (rate >= RUSH_LARGE_RATE) {
        uint32_t words[4];
        do read_units(source, words, 2);
        while (!rush_try_large_rate(rate, words, &count));
    } else if (rate > 0) {
        const double limit = exp(-rate);
        double product = next_unit(source);
        while (product > limit) {
            product *= next_unit(source);
            count++;
        }
    }
    return count;
}

/* Binomial ------------------------------------------------------------------------------------- */

/* Counts the geometric waits for a success that fit into the trials. */
static double few_successes(sampler *source, double trials, double chance) {
    double unit = next_unit(source);
    /* No success is at least this likely, with room for the rounding of the logarithms. */
    if (unit < 1 - trials * chance * (1 + 0x1p-18) - 0x1p-40 && trials >= 1) return 0;
    const double log_of_failure =
        source->dtype == RUSH_F32 ? log1pf((float)-chance) : log1p(-chance);
    double waited = 0;
    for (int successes = 0;; successes++) {
        waited -= whole_below(log(unit) / -log_of_failure);
        if (!(waited <= trials)) return successes;
        unit = next_unit(source);
    }
}

/* log(mass(k) / mass(mode)). */
static double log_of_mass_ratio(rush_dtype dtype, double trials, double chance, double k) {
    const double odds = rush_rounded(dtype, chance / rush_rounded(dtype, 1 - chance));
    const double outcomes = rush_rounded(dtype, trials + 1);
    const double mode = whole_below(rush_rounded(dtype, outcomes * chance)),
                 above = trials - mode + 1;
    const double failures = rush_rounded(dtype, trials - k),
                 beyond = rush_rounded(dtype, failures + 1);
    return (mode + 0.5) * log((mode + 1) / (odds * above)) + outcomes * log(above / beyond) +
           (k + 0.5) * log(odds * beyond / rush_rounded(dtype, k + 1)) + rush_stirling_rest(mode) +
           rush_stirling_rest(trials - mode) - rush_stirling_rest(k) - rush_stirling_rest(failures);
}

/* Hoermann's transformed rejection. */
static double many_successes(sampler *source, double trials, double chance, double mean) {
    const rush_dtype dtype = source->dtype;
    const double variance = rush_rounded(dtype, mean * rush_rounded(dtype, 1 - chance));
    const double deviation = rush_rounded(dtype, sqrt(variance));
    const double b = 1.15 + 2.53 * deviation, a = -0.0873 + 0.0248 * b + 0.01 * chance;
    for (;;) {
        const double place = next_unit(source) - 0.5, height = next_unit(source);
        const double margin = 0.5 - fabs(place);
        const double k =
            rush_rounded(dtype, whole_below((2 * a / margin + b) * place + (mean + 0.5)));
        if (k < 0 || k > trials) continue;
        if (margin >= 0.07 && height <= 0.92 - 4.2 / b) return k;
        const double scale = (2.83 + 5.1 / b) * deviation, slope = a / (margin * margin) + b;
        if (log(height * scale / slope) <= log_of_mass_ratio(dtype, trials, chance, k)) return k;
    }
}

static double one_binomial(sampler *source, int64_t position) {
    enum { LARGE_MEAN = 10 };
    const double trials = parameter_at(source, 0, position);
    const double chance = parameter_at(source, 1, position);
    if (trials <= 0 || chance <= 0) return 0;
    if (chance >= 1) return trials;
    if (isnan(chance)) return NAN;
    const double rarer = chance > 0.5 ? 1 - chance : chance;
    const double mean = rush_rounded(source->dtype, trials * rarer);
    const double count = mean >= LARGE_MEAN ? many_successes(source, trials, rarer, mean)
                                            : few_successes(source, trials, rarer);
    return chance > 0.5 ? trials - count : count;
}

/* Filling a result ----------------------------------------------------------------------------- */

typedef struct {
    double (*one)(sampler *source, int64_t position);
    void (*run)(rush_sampler_run *run); /* or NULL */
    int units_per_value;                /* more than most values take */
} sampling_method;

enum { SHORTEST_RUN = 8 };

/* Returns how many values it has made from `first` on. It never twists the generator. */
static int make_run(sampler *source, const sampling_method *method, char *values, int64_t first) {
    rush_stream *stream = &source->stream;
    rush_torch_generator *generator = source->generator;
    const int count = (int)RUSH_MIN(source->parameters->length - first, RUSH_MOST_UNITS);
    const int units = RUSH_MIN((stream->end - stream->next) / 2, count * method->units_per_value);
    if (!method->run || count < SHORTEST_RUN || units < SHORTEST_RUN) return 0;
    alignas(64) uint32_t words[2 * (RUSH_MOST_UNITS + RUSH_UNIT_PADDING)];
    RUSH_FOR_THIS_CPU(rush_random)->temper(words, stream->words + stream->next, 2 * units);
    memset(words + (ptrdiff_t)2 * units, 1, sizeof *words * 2 * RUSH_UNIT_PADDING);
    const int64_t skipped = first * rush_dtype_size(source->dtype);
    rush_sampler_run run = {source->dtype,
                            source->parameters->data + skipped,
                            values + skipped,
                            words,
                            generator->double_normal.value,
                            count,
                            units,
                            generator->double_normal.present ? RUSH_OLD_SPARE : RUSH_NO_SPARE};
    method->run(&run);
    stream->next += 2 * run.units;
    generator->double_normal.present = run.spare != RUSH_NO_SPARE;
    if (run.spare >= 0)
        rush_serial_normals(words + (ptrdiff_t)2 * run.spare, &(double){0},
                            &generator->double_normal.value);
    return run.count;
}

/* After a short run, more values go one by one, so that odd parameters waste few estimates. */
static void fill_by_rejection(sampler *source, const sampling_method *method, char *values) {
    enum { WORTHWHILE_RUN = 24 };
    const int64_t count = source->parameters->length;
    for (int64_t done = 0; done < count;) {
        const int made = make_run(source, method, values, done);
        const bool needs_twist = source->stream.end - source->stream.next < 2 * SHORTEST_RUN;
        done += made;
        const int64_t end =
            RUSH_MIN(count, done + (needs_twist ? 1 : RUSH_MAX(1, WORTHWHILE_RUN - made)));
        for (; done < end; done++)
            rush_set_real(source->dtype, values, done, method->one(source, done));
    }
}

static rush_status draw_by_rejection(const rush_routine_call *call, sampling_method method) {
    const rush_scratch_mark mark = rush_scratch_save();
    sampler source = {.generator = call->generator, .dtype = call->result->dtype};
    bool ready = true;
    for (int k = 0; k < call->input_count; k++)
        ready &= rush_flatten_rows(&call->inputs[k], &source.parameters[k]);
    if (ready) {
        source.stream = rush_stream_open(source.generator);
        fill_by_rejection(&source, &method, call->result->data);
        rush_stream_close(&source.stream, source.generator);
    }
    rush_scratch_restore(mark);
    return ready ? RUSH_OK : RUSH_NO_MEMORY;
}

rush_status rush_draw_gamma(const rush_routine_call *call) {
    sampling_method method = {one_gamma, RUSH_FOR_THIS_CPU(rush_rejection)->gamma, 4};
    if (call->result->dtype == RUSH_F64 && !call->attrs[1]) method.run = NULL;
    return draw_by_rejection(call, method);
}

rush_status rush_draw_poisson(const rush_routine_call *call) {
    return draw_by_rejection(
        call, (sampling_method){one_poisson, RUSH_FOR_THIS_CPU(rush_rejection)->poisson, 12});
}

rush_status rush_draw_binomial(const rush_routine_call *call) {
    return draw_by_rejection(call, (sampling_method){.one = one_binomial});
}
