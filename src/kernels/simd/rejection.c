/* Runs of gamma and Poisson values. Which units a value takes is known only once those before it
 * are made, so estimates are made for every unit, and a short scalar loop then walks among them. */
#include "kernels/rejection.h"

#include <float.h>
#include <stdalign.h>

#include "kernels/simd/estimates.h"
#include "support/memory.h"

enum { TABLE = RUSH_MOST_UNITS + 2 * RUSH_UNIT_PADDING };

RUSH_TEMPLATE f64s rounded_lanes(rush_dtype dtype, f64s x) {
    if (dtype == RUSH_F64) return x;
    return __builtin_convertvector(__builtin_convertvector(x, half_f32s), f64s);
}

/* Lanes beyond the last parameter repeat it. */
RUSH_TEMPLATE f64s parameters_from(rush_dtype dtype, const rush_sampler_run *run, int first) {
    if (first + LANES64 <= run->count && dtype == RUSH_F32)
        return __builtin_convertvector(*(const half_f32s *)((const float *)run->parameters + first),
                                       f64s);
    if (first + LANES64 <= run->count)
        return *(const f64s *)((const double *)run->parameters + first);
    f64s lanes = {0};
    for (int k = 0; k < LANES64; k++)
        lanes[k] = rush_real_at(dtype, run->parameters, RUSH_MIN(first + k, run->count - 1));
    return lanes;
}

/* Gamma ---------------------------------------------------------------------------------------- */

typedef struct {
    short units, spare;
} stream_place;

/* A normal is estimated to within 2^-43, and so is y = 1 + c x. */
typedef struct {
    /* By unit: -log(1 - unit), and the pair of normals that begins there. */
    alignas(64) double logs[TABLE], firsts[TABLE], seconds[TABLE];
    /* By value. A shape of 0 has d = 0, and one that no run takes has NaN. */
    double d[TABLE], c[TABLE], powers[TABLE];
    double y[TABLE], scale_logs[TABLE];
    stream_place starts[TABLE];
} gamma_tables;

static void estimate_normals(gamma_tables *tables, const rush_sampler_run *run) {
    for (ptrdiff_t i = 0; i < run->units + LANES64; i += LANES64)
        *(f64s *)&tables->logs[i] = minus_log_f64(1 - units_f64(run->words + 2 * i));
    for (ptrdiff_t i = 0; i < run->units; i += LANES64) {
        const f64s radius = sqrt_f64(2 * *(const f64s *)&tables->logs[i + 1]);
        f64s sine, cosine;
        sincos_of_turns(units_f64(run->words + 2 * i), &sine, &cosine);
        *(f64s *)&tables->firsts[i] = radius * cosine;
        *(f64s *)&tables->seconds[i] = radius * sine;
    }
}

RUSH_TEMPLATE void prepare_shapes(rush_dtype dtype, gamma_tables *tables,
                                  const rush_sampler_run *run) {
    const f64s zero = {0};
    for (int i = 0; i < run->count; i += LANES64) {
        const f64s shape = parameters_from(dtype, run, i);
        const f64s raised = SELECT(shape < 1, rounded_lanes(dtype, shape + 1), shape);
        const f64s d = rounded_lanes(dtype, raised - RUSH_GAMMA_SHIFT);
        const f64s usual = SELECT((shape > 0x1p-100) & (shape < 0x1p40), d, splat_f64(NAN));
        *(f64s *)&tables->d[i] = SELECT(shape == 0, zero, usual);
        *(f64s *)&tables->c[i] = 1 / sqrt_f64(9 * usual);
        *(f64s *)&tables->powers[i] =
            SELECT((shape < 1) & (shape > 0), rounded_lanes(dtype, 1 / shape), zero);
    }
}

typedef enum { REJECTED, ACCEPTED, IN_DOUBT } verdict;

/* How far the logarithmic test may be from eager's. */
static inline double doubt_at(double d) { return 0x1p-30 + d * 0x1p-46; }

/* Eager's two tests, for a unit u with -log(1 - u) = `allowed`. */
__attribute__((noinline)) static verdict judge(double d, double x, double y, double allowed,
                                               const uint32_t *words) {
    const double square = x * x, cube = y * y * y;
    const double room = 0.5 * square + d * (1 - cube + log(cube)) + allowed;
    const double squeezed = rush_unit_f64(words) - RUSH_GAMMA_SQUEEZE * square * square;
    const double doubt = doubt_at(d);
    if (room > doubt || squeezed > 0x1p-30) return ACCEPTED;
    return room < -doubt && squeezed < -0x1p-30 ? REJECTED : IN_DOUBT;
}

/* Returns how many values are accepted. The entry of `starts` after the last is set too. */
static int walk_gamma(gamma_tables *tables, const rush_sampler_run *run) {
    const double least_y = 0x1p-8;
    const int count = run->count, units = run->units;
    int at = 0, spare = run->spare;
    double spare_normal = run->old_spare;
    for (int i = 0;; i++) {
        tables->starts[i] = (stream_place){(short)at, (short)spare};
        if (i == count) return i;
        /* NOLINTBEGIN(clang-analyzer-core.uninitialized.Assign): vectors have filled the tables. */
        const double d = tables->d[i];
        tables->scale_logs[i] = tables->logs[at];
        /* NOLINTEND(clang-analyzer-core.uninitialized.Assign) */
        tables->y[i] = 1;
        at += tables->powers[i] > 0;
        for (verdict outcome = d == 0 ? ACCEPTED : REJECTED; outcome == REJECTED;) {
            if (at + 3 > units) return i;
            double x = spare_normal;
            if (spare == RUSH_NO_SPARE) {
                x = tables->firsts[at];
                spare_normal = tables->seconds[at];
                spare = at;
                at += 2;
            } else {
                spare = RUSH_NO_SPARE;
            }
            const double step = tables->c[i] * x, y = tables->y[i] = 1 + step;
            if (!(y > least_y)) {
                if (y < -least_y) continue;
                return i;
            }
            /* The logarithmic test's bound is at least -x^4 / (108 d (1 - |c x|)). */
            const double allowed = tables->logs[at++], steepness = 107 * d;
            if (allowed * steepness * (1 - fabs(step)) > x * x * (x * x) + steepness * doubt_at(d))
                break;
            outcome = judge(d, x, y, allowed, run->words + (ptrdiff_t)2 * (at - 1));
            if (outcome == IN_DOUBT) return i;
        }
    }
}

/* Returns how many of the values are known to round as eager's do. */
RUSH_TEMPLATE int store_gamma(rush_dtype dtype, gamma_tables *tables, void *values, int count) {
    /* Values are raised by 2^100 on the way, so that none is subnormal. */
    const f64s least = splat_f64((dtype == RUSH_F32 ? FLT_MIN : DBL_MIN) * 0x1p100);
    *(f64s *)&tables->y[count] = *(f64s *)&tables->scale_logs[count] = splat_f64(1);
    for (int i = 0; i < count; i += LANES64) {
        const f64s y = *(const f64s *)&tables->y[i];
        f64s drop = *(const f64s *)&tables->scale_logs[i] * *(const f64s *)&tables->powers[i];
        drop = SELECT(drop < 750, drop, splat_f64(750));
        f64s value = scaled_exp_f64(-drop, 100) * *(const f64s *)&tables->d[i] * (y * y * y);
        value = SELECT(value > least, value, least) * 0x1p-100;
        if (dtype == RUSH_F64) {
            STORE_WITHIN((double *)values, i, count, value);
            continue;
        }
        const f64s error =
            value * (SELECT(y < 0.25, splat_f64(0x1p-33), splat_f64(0x1p-39)) + drop * 0x1p-46);
        half_f32s lower = __builtin_convertvector(value - error, half_f32s);
        const half_f32s upper = __builtin_convertvector(value + error, half_f32s);
        STORE_WITHIN((float *)values, i, count, lower);
        const unsigned doubts = lane_bits((i32s) __builtin_convertvector(lower != upper, i64s));
        if (doubts) return RUSH_MIN(count, i + __builtin_ctz(doubts) / 2);
    }
    return count;
}

RUSH_TEMPLATE void run_gamma_in(rush_dtype dtype, rush_sampler_run *run) {
    gamma_tables tables;
    run->count = RUSH_MIN(run->count, run->units / 2);
    estimate_normals(&tables, run);
    prepare_shapes(dtype, &tables, run);
    run->count = store_gamma(dtype, &tables, run->values, walk_gamma(&tables, run));
    run->units = tables.starts[run->count].units;
    run->spare = tables.starts[run->count].spare;
}

static void run_gamma(rush_sampler_run *run) {
    if (run->dtype == RUSH_F32)
        run_gamma_in(RUSH_F32, run);
    else
        run_gamma_in(RUSH_F64, run);
}

/* Poisson -------------------------------------------------------------------------------------- */

/* Eager counts the units whose product stays above exp(-rate). Those are the arrivals before `rate`
 * when -log(unit) is the time from one to the next, so one vector of sums finds the count. Times
 * are in ticks, which wrap around. A sum that is searched is within DOUBT of the truth. */
enum { TICKS = 1 << 20, SEARCHED = 16, DOUBT = 64, LONGEST_WAIT = 12 * TICKS };

/* Each lane becomes `before` plus the lanes up to it. */
static inline u32s running_sums(u32s x, uint32_t before) {
#if VECTOR_BYTES == 64
    const __m512i zero = _mm512_setzero_si512();
    x += (u32s)_mm512_alignr_epi32((__m512i)x, zero, 15);
    x += (u32s)_mm512_alignr_epi32((__m512i)x, zero, 14);
    x += (u32s)_mm512_alignr_epi32((__m512i)x, zero, 12);
    x += (u32s)_mm512_alignr_epi32((__m512i)x, zero, 8);
#elif VECTOR_BYTES == 32
    x += (u32s)_mm256_slli_si256((__m256i)x, 4);
    x += (u32s)_mm256_slli_si256((__m256i)x, 8);
    x += (u32s)_mm256_shuffle_epi32(_mm256_permute2x128_si256((__m256i)x, (__m256i)x, 0x08), 0xFF);
#else
    for (int k = 1; k < LANES32; k++) x[k] += x[k - 1];
#endif
    return x + before;
}

static void estimate_arrivals(uint32_t *times, const rush_sampler_run *run) {
    const int units = run->units;
    uint32_t now = times[0] = 0;
    for (ptrdiff_t i = 0; i < units; i += LANES32) {
        const f32s ticks = minus_log_of_units_f32(run->words + 2 * i) * TICKS + 0.5F;
        const f32s waits = SELECT(ticks < LONGEST_WAIT, ticks, splat_f32(LONGEST_WAIT));
        *(i32s *)&times[i + 1] = __builtin_convertvector(waits, i32s);
    }
    for (ptrdiff_t i = 0; i < units; i += LANES32) {
        const u32s arrivals = running_sums(*(const u32s *)&times[i + 1], now);
        *(u32s *)&times[i + 1] = arrivals;
        now = arrivals[LANES32 - 1];
    }
    now = times[units] + LONGEST_WAIT;
    for (int i = 1; i <= SEARCHED; i++) times[units + i] = now;
}

/* How many of SEARCHED times come less than `span` after *start. The next search waits for this. */
static inline int arrivals_within(const uint32_t *times, const uint32_t *start, int32_t span) {
    int count = 0;
    for (int k = 0; k < SEARCHED; k += LANES32) {
        const i32s elapsed = (i32s)(*(const u32s *)(times + k) - *start);
#if VECTOR_BYTES == 64
        count +=
            __builtin_popcount(_mm512_cmplt_epi32_mask((__m512i)elapsed, _mm512_set1_epi32(span)));
#else
        count += __builtin_popcount(lane_bits(elapsed < span));
#endif
    }
    return count;
}

RUSH_TEMPLATE void run_poisson_in(rush_dtype dtype, rush_sampler_run *run) {
    uint32_t times[TABLE];
    estimate_arrivals(times, run);
    const rush_sampler_run given = *run;
    const uint32_t *now = times, *const last = times + given.units;
    int i = 0;
    for (; i < given.count; i++) {
        const double rate = rush_real_at(dtype, given.parameters, i);
        const uint32_t *next = now;
        if (rate >= RUSH_LARGE_RATE) {
            double value;
            do next += 2;
            while (next <= last &&
                   !rush_try_large_rate(rate, given.words + 2 * (next - 2 - times), &value));
            if (next > last) break;
            rush_set_real(dtype, given.values, i, value);
        } else if (rate > 0) {
            const int32_t early = (int32_t)(rate * TICKS) - DOUBT;
            int arrivals = arrivals_within(now + 1, now, early);
            if (arrivals == SEARCHED) arrivals += arrivals_within(now + 1 + SEARCHED, now, early);
            next += (size_t)(unsigned)arrivals + 1;
            if (next > last || (int32_t)(*next - *now) <= early + 2 * DOUBT) break;
            rush_set_real(dtype, given.values, i, arrivals);
        } else {
            rush_set_real(dtype, given.values, i, 0);
        }
        now = next;
    }
    run->count = i;
    run->units = (int)(now - times);
}

static void run_poisson(rush_sampler_run *run) {
    if (run->dtype == RUSH_F32)
        run_poisson_in(RUSH_F32, run);
    else
        run_poisson_in(RUSH_F64, run);
}

const rush_rejection_kernels RUSH_PER_ISA(rush_rejection) = {run_gamma, run_poisson};
