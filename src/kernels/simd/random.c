/* MT19937, and the samplers that are worth vectors. */
#include "kernels/simd/box_muller.h"
#include "kernels/simd/estimates.h"
#include "kernels/simd/lanes.h"
#include "kernels/stream.h"

/* A word's successor comes from itself, its neighbour, and the word FAR ahead on the ring. */
enum { FAR = 397 };
#define SUCCESSOR(word, neighbour, far)                                                            \
    ((far) ^ ((word) ^ (((word) ^ (neighbour)) & 0x7FFFFFFFU)) >> 1 ^                              \
     (-((neighbour) & 1) & 0x9908B0DFU))

static inline void twist_span(uint32_t *words, const uint32_t *far, int count) {
    /* The last vector overlaps the one before, so its old words are read first. */
    int last = count - LANES32;
    u32s last_words = *(u32s *)(words + last), last_neighbours = *(u32s *)(words + last + 1);
    for (int i = 0; i < last; i += LANES32) {
        u32s current = *(u32s *)(words + i), neighbours = *(u32s *)(words + i + 1);
        *(u32s *)(words + i) = SUCCESSOR(current, neighbours, *(const u32s *)(far + i));
    }
    *(u32s *)(words + last) = SUCCESSOR(last_words, last_neighbours, *(const u32s *)(far + last));
}

static void twist(uint32_t *words) {
    enum { WRAP = RUSH_MT_WORDS - FAR, LAST = RUSH_MT_WORDS - 1 };
    twist_span(words, words + FAR, WRAP);
    twist_span(words + WRAP, words, LAST - WRAP);
    words[LAST] = SUCCESSOR(words[LAST], words[0], words[FAR - 1]);
}

static inline void temper_vector(uint32_t *tempered, const uint32_t *words) {
    u32s vector = *(const u32s *)words;
    RUSH_TEMPER(vector);
    *(u32s *)tempered = vector;
}

static void temper(uint32_t *tempered, const uint32_t *words, int count) {
    if (count < LANES32) {
        for (int i = 0; i < count; i++) {
            uint32_t word = words[i];
            RUSH_TEMPER(word);
            tempered[i] = word;
        }
        return;
    }
    int last = count - LANES32;
    for (int i = 0; i < last; i += LANES32) temper_vector(tempered + i, words + i);
    temper_vector(tempered + last, words + last);
}

/* A unit value in f32 is this times 2^-24. */
static inline f32s low_24_bits(u32s words) {
    return __builtin_convertvector((i32s)(words & 0xFFFFFF), f32s);
}

static void uniform_f32(void *values, const uint32_t *words, int count,
                        const rush_number *numbers) {
    f32s start = splat_f32((float)numbers[0].f), end = splat_f32((float)numbers[1].f);
    for (int i = 0; i < count; i += LANES32) {
        f32s value =
            fma_f32(low_24_bits(*(const u32s *)(words + i)) * 0x1p-24F, end - start, start);
        value = SELECT(value == end, start, value);
        STORE_WITHIN((float *)values, i, count, value);
    }
}

static void uniform_f64(void *values, const uint32_t *words, int count,
                        const rush_number *numbers) {
    f64s start = splat_f64(numbers[0].f), end = splat_f64(numbers[1].f);
    for (ptrdiff_t i = 0; i < count; i += LANES64) {
        f64s value = fma_f64(units_f64(words + 2 * i), end - start, start);
        value = SELECT(value == end, start, value);
        STORE_WITHIN((double *)values, i, count, value);
    }
}

static void bernoulli(void *values, const uint32_t *words, int count, const rush_number *numbers) {
    typedef VECTOR_OF(uint8_t, LANES64) bools;
    f64s probability = splat_f64(numbers[0].f);
    for (ptrdiff_t i = 0; i < count; i += LANES64) {
        i64s below = (i64s)(units_f64(words + 2 * i) < probability);
#if VECTOR_BYTES == 32
        /* The product moves bit k to the bottom of byte k. */
        bools truths =
            (bools)((unsigned)_mm256_movemask_pd((__m256d)below) * 0x204081U & 0x1010101U);
#else
        bools truths = __builtin_convertvector(below & 1, bools);
#endif
        STORE_WITHIN((uint8_t *)values, i, count, truths);
    }
}

/* Doubles hold every term exactly. Adding 2^52 rounds one to an integer, held in its low bits. */
static void integer(void *values, const uint32_t *words, int count, const rush_number *numbers) {
    uint64_t largest = RUSH_MIN((uint64_t)numbers[1].i - 1, UINT32_MAX);
    f64s range = splat_f64((double)(largest + 1)), inverse = 1 / range, shift = splat_f64(0x1p52);
    u64s base = (uint64_t)numbers[0].i - (u64s)shift;
    for (int i = 0; i < count; i += LANES64) {
        u64s wide = __builtin_convertvector(*(const half_u32s *)(words + i), u64s);
        f64s word = (f64s)(wide | (u64s)shift) - shift;
        f64s remainder = word - (word * inverse + shift - shift) * range;
        remainder += SELECT(remainder < 0, range + shift, shift);
        u64s value = (u64s)remainder + base;
        STORE_WITHIN((uint64_t *)values, i, count, value);
    }
}

/* Eager rounds libm's f64 result to f32. A close estimate rounds alike unless it is next to a tie,
 * and only then is libm asked. */
static void exponential_f32(void *values, const uint32_t *words, int count,
                            const rush_number *numbers) {
    double rate = numbers[0].f, scale = 1 / rate;
    for (ptrdiff_t i = 0; i < count; i += LANES64) {
        f64s estimate = minus_log_f64(1 - units_f64(words + 2 * i)) * scale;
        half_f32s value = __builtin_convertvector(estimate * (1 - 0x1p-44), half_f32s);
        half_f32s upper = __builtin_convertvector(estimate * (1 + 0x1p-44), half_f32s);
        STORE_WITHIN((float *)values, i, count, value);
        if (!lane_bits((i32s) __builtin_convertvector(value != upper, i64s))) continue;
        for (ptrdiff_t k = i; k < RUSH_MIN(i + LANES64, count); k++)
            ((float *)values)[k] = (float)rush_exponential_f64(words + 2 * k, rate);
    }
}

/* The same for the serial method's normals, where two lanes share an angle and a radius. */
static void serial_normal_f32(void *values, const uint32_t *words, int count,
                              const rush_number *numbers) {
    const double mean = numbers[0].f, deviation = numbers[1].f;
    const double doubt = fabs(deviation) * 0x1p-42 + fabs(mean) * 0x1p-50;
    for (ptrdiff_t i = 0; i < count; i += LANES64) {
        const f64s units = units_f64(words + 2 * i);
        f64s turns = units, shares = units, sine, cosine;
        i64s is_second = {0};
#pragma GCC unroll 4
        for (int k = 0; k < LANES64; k += 2) {
            turns[k + 1] = units[k];
            shares[k] = units[k + 1];
            is_second[k + 1] = -1;
        }
        sincos_of_turns(turns, &sine, &cosine);
        const f64s standard =
            sqrt_f64(2 * minus_log_f64(1 - shares)) * SELECT(is_second, sine, cosine);
        const f64s estimate = standard * deviation + mean;
        half_f32s value = __builtin_convertvector(estimate - doubt, half_f32s);
        half_f32s upper = __builtin_convertvector(estimate + doubt, half_f32s);
        STORE_WITHIN((float *)values, i, count, value);
        const half_i32s differs = (value != upper) | (value == 0);
        if (!lane_bits((i32s) __builtin_convertvector(differs, i64s))) continue;
        for (ptrdiff_t k = i; k < RUSH_MIN(i + LANES64, count); k += 2) {
            double pair[2];
            rush_serial_normals(words + 2 * k, &pair[0], &pair[1]);
            for (int j = 0; j < 2; j++)
                ((float *)values)[k + j] = (float)fma(pair[j], deviation, mean);
        }
    }
}

/* The first half of a group's words gives the radii, and the second half the angles.
 * A vector holds part of one half, or with AVX-512 the matching halves of two groups. */
enum { GROUP = RUSH_NORMAL_GROUP, HALF = GROUP / 2 };

static inline int first_of_pair(int pair) { return pair / HALF * GROUP + pair % HALF; }

#if VECTOR_BYTES == 64
enum { FIRST_HALVES = 0x44, SECOND_HALVES = 0xEE };

static inline u32s load_halves(const uint32_t *words, bool second) {
    __m512i one = _mm512_loadu_si512(words), other = _mm512_loadu_si512(words + GROUP);
    return (u32s)(second ? _mm512_shuffle_i32x4(one, other, SECOND_HALVES)
                         : _mm512_shuffle_i32x4(one, other, FIRST_HALVES));
}

static inline void store_pairs(float *normals, int room, f32s first, f32s second) {
    *(f32s *)normals = _mm512_shuffle_f32x4(first, second, FIRST_HALVES);
    if (room > GROUP)
        *(f32s *)(normals + GROUP) = _mm512_shuffle_f32x4(first, second, SECOND_HALVES);
}
#else
static inline u32s load_halves(const uint32_t *words, bool second) {
    return *(const u32s *)(words + (second ? HALF : 0));
}

static inline void store_pairs(float *normals, int room, f32s first, f32s second) {
    (void)room;
    *(f32s *)normals = first;
    *(f32s *)(normals + HALF) = second;
}
#endif

static void normal_f32(void *values, const uint32_t *words, int count, const rush_number *numbers) {
    f32s mean = splat_f32((float)numbers[0].f), deviation = splat_f32((float)numbers[1].f);
    for (int i = 0; i < count; i += 2 * BATCH * LANES32) {
        f32s radii[BATCH], angles[BATCH], sines[BATCH], cosines[BATCH];
        /* Scaling by 2^-24 is exact, so these round as 1 - unit and 2 pi * unit do. */
        EACH_IN_BATCH(k) {
            f32s bits = low_24_bits(load_halves(words + i + first_of_pair(k * LANES32), false));
            radii[k] = fma_f32(bits, splat_f32(-0x1p-24F), splat_f32(1));
        }
        log_f32(radii);
        EACH_IN_BATCH(k) {
            f32s bits = low_24_bits(load_halves(words + i + first_of_pair(k * LANES32), true));
            angles[k] = bits * ((float)(2 * M_PI) * 0x1p-24F);
            radii[k] = sqrt_f32(-2 * radii[k]);
        }
        sincos_f32(angles, sines, cosines);
        EACH_IN_BATCH(k) {
            int first = i + first_of_pair(k * LANES32);
            if (first >= count) break;
            store_pairs((float *)values + first, count - first,
                        fma_f32(radii[k] * cosines[k], deviation, mean),
                        fma_f32(radii[k] * sines[k], deviation, mean));
        }
    }
}

enum { NORMALS_AT_ONCE = 32 * GROUP };

/* The sines and cosines of the groups' angles. libm branches on the angle, so it is much quicker
 * when they come in order. */
static void turn_angles(double *circle, const double *units, int pairs) {
    enum { SECTORS = 64 };
    int ends[SECTORS + 1] = {0};
    short order[NORMALS_AT_ONCE / 2] = {0};
    for (int k = 0; k < pairs; k++) ends[(int)(units[first_of_pair(k) + HALF] * SECTORS) + 1]++;
    for (int k = 0, sum = 0; k < SECTORS; k++) ends[k] = sum += ends[k];
    for (int k = 0; k < pairs; k++)
        order[ends[(int)(units[first_of_pair(k) + HALF] * SECTORS)]++] = (short)first_of_pair(k);
    for (int k = 0; k < pairs; k++)
        sincos(2 * M_PI * units[order[k] + HALF], &circle[order[k] + HALF], &circle[order[k]]);
}

/* The last bits are libm's, so only the arithmetic around it takes vectors. */
static void normal_f64(void *values, const uint32_t *words, int count, const rush_number *numbers) {
    const f64s mean = splat_f64(numbers[0].f), deviation = splat_f64(numbers[1].f);
    for (ptrdiff_t first = 0; first < count; first += NORMALS_AT_ONCE) {
        double units[NORMALS_AT_ONCE], circle[NORMALS_AT_ONCE], *normals = (double *)values + first;
        const ptrdiff_t some = RUSH_MIN(NORMALS_AT_ONCE, count - first);
        for (ptrdiff_t i = 0; i < some; i += LANES64)
            *(f64s *)&units[i] = units_f64(words + 2 * (first + i));
        for (ptrdiff_t group = 0; group < some; group += GROUP)
            for (ptrdiff_t i = group; i < group + HALF; i++) units[i] = log(1 - units[i]);
        turn_angles(circle, units, (int)some / 2);
        for (ptrdiff_t group = 0; group < some; group += GROUP) {
            for (ptrdiff_t i = group; i < group + HALF; i += LANES64) {
                const f64s radius = sqrt_f64(-2 * *(const f64s *)&units[i]);
                for (ptrdiff_t k = i; k <= i + HALF; k += HALF)
                    *(f64s *)&normals[k] =
                        fma_f64(radius * *(const f64s *)&circle[k], deviation, mean);
            }
        }
    }
}

const rush_random_kernels RUSH_PER_ISA(rush_random) = {
    .twist = twist,
    .temper = temper,
    .uniform_f32 = uniform_f32,
    .uniform_f64 = uniform_f64,
    .bernoulli = bernoulli,
    .exponential_f32 = exponential_f32,
    .integer = integer,
    .normal_f32 = normal_f32,
    .normal_f64 = normal_f64,
    .serial_normal_f32 = serial_normal_f32,
};
