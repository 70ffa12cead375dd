/* The operations of hot functions that C's operators cannot spell. Each gives the bits of its
 * counterpart in kernels/vector, ir/evaluate.c or kernels/generator.c. */
#ifndef RUSH_RUNTIME_PRELUDE_SCALARS_H
#define RUSH_RUNTIME_PRELUDE_SCALARS_H

#define RUSH_SCALAR static inline __attribute__((always_inline, unused))
#define RUSH_SELDOM(condition) __builtin_expect(!!(condition), 0)

typedef union {
    int32_t i;
    float f;
} rush_word;

/* Choices that depend on data use masks, since a branch on them would be mispredicted. */
RUSH_SCALAR int64_t rush_pick(int64_t truth, int64_t yes, int64_t no) {
    return no ^ ((yes ^ no) & -truth);
}

RUSH_SCALAR float rush_pick_float(int truth, float yes, float no) {
    const int32_t a = (rush_word){.f = yes}.i, b = (rush_word){.f = no}.i;
    return (rush_word){.i = b ^ ((a ^ b) & -truth)}.f;
}

RUSH_SCALAR double rush_pick_double(int truth, double yes, double no) {
    const int64_t bits = rush_pick(truth, (rush_number){.f = yes}.i, (rush_number){.f = no}.i);
    return (rush_number){.i = bits}.f;
}

/* `bound`, or the NaN that a maximum or a minimum gives if `second` is one. */
RUSH_SCALAR float rush_bound_float(float bound, float second) {
    return (rush_word){.i = (rush_word){.f = bound}.i | -(second != second)}.f;
}

RUSH_SCALAR double rush_bound_double(double bound, double second) {
    return (rush_number){.i = (rush_number){.f = bound}.i | -(int64_t)(second != second)}.f;
}

/* Out of range, x86 gives the least value of the width that it converts to. */
RUSH_SCALAR int64_t rush_truncate(double value, double limit) {
    return (int64_t)(__builtin_fabs(value) < limit ? value : -limit);
}

RUSH_SCALAR int64_t rush_floor_quotient(int64_t a, int64_t b) {
    return a / b - ((a % b != 0) & ((a < 0) != (b < 0)));
}

RUSH_SCALAR int64_t rush_floor_remainder(int64_t a, int64_t b) {
    return a % b + (b & -(int64_t)((a % b != 0) & ((a % b < 0) != (b < 0))));
}

/* A uniform draw, from one between 0 and 1. */
RUSH_SCALAR float rush_spread_float(float unit, float start, float end) {
    const float value = __builtin_fmaf(unit, end - start, start);
    return value == end ? start : value;
}

RUSH_SCALAR double rush_spread_double(double unit, double start, double end) {
    const double value = __builtin_fma(unit, end - start, start);
    return value == end ? start : value;
}

RUSH_SCALAR int rush_call_kernel(rush_address kernel, char *const *pointers,
                                 const rush_number *numbers, int64_t rows) {
    return ((int (*)(char *const *, const rush_number *, int64_t, int64_t))kernel.function)(
        pointers, numbers, 0, rows);
}

/* `next_word` takes the word where the state has to be twisted first. The load is atomic so that
 * the compiler cannot repeat it after the range was checked. */
RUSH_SCALAR uint32_t rush_take_word(rush_torch_generator *generator, rush_address next_word) {
    const uint32_t next = __atomic_load_n(&generator->engine.next, __ATOMIC_RELAXED);
    if (RUSH_SELDOM(generator->engine.left <= 1 || next >= sizeof generator->engine.words / 4))
        return ((uint32_t (*)(rush_torch_generator *))next_word.function)(generator);
    generator->engine.left--;
    generator->engine.next = next + 1;
    uint32_t word = generator->engine.words[next];
    word ^= word >> 11;
    word ^= (word << 7) & 0x9D2C5680U;
    word ^= (word << 15) & 0xEFC60000U;
    return word ^ word >> 18;
}

/* Uses the next estimate, if all that lies as close to it as the true value gives one f32. */
RUSH_SCALAR _Bool rush_round_estimate(rush_normals_ahead *ahead, double mean, double deviation,
                                      float *value) {
    if (ahead->used == ahead->count) return 0;
    const double estimate = ahead->values[ahead->used];
    const float other = (float)__builtin_fma(estimate * (1 + 0x1p-44), deviation, mean);
    *value = (float)__builtin_fma(estimate * (1 - 0x1p-44), deviation, mean);
    if (*value != other || other == 0) return 0;
    ahead->used++;
    return 1;
}

RUSH_SCALAR float rush_take_normal(rush_normals_ahead *ahead, rush_torch_generator *generator,
                                   double mean, double deviation, rush_address slowly) {
    float value;
    if (!RUSH_SELDOM(!rush_round_estimate(ahead, mean, deviation, &value))) return value;
    return ((float (*)(rush_normals_ahead *, rush_torch_generator *, double,
                       double))slowly.function)(ahead, generator, mean, deviation);
}

#endif
