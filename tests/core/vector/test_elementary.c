/* The elementary functions against libm in long double. RUSH_LONG_TESTS=1 makes the sweeps dense,
 * and prints the greatest error of each. */
#include <float.h>

#include "harness.h"

enum { COUNT = 1 << 13, ALLOWED_ULP = 2 };
static lane a[COUNT], b[COUNT], actual[COUNT], first_with_fma[COUNT];
static long double truth[COUNT];

typedef struct {
    const char *name;
    long double (*unary)(long double);
    long double (*binary)(long double, long double);
    bool stays_within_one; /* or else acos(cos(x)) and its like could be NaN */
} function;

/* glibc's powl(-inf, -2^63) is inf on x86, where the standard asks for 0. */
static long double true_power(long double x, long double y) {
    return isinf(x) ? pow((double)x, (double)y) : powl(x, y);
}

#define POW {.name = "pow", .binary = true_power}
#define UNARY(f) {.name = #f, .unary = f##l}
#define BOUNDED(f) {.name = #f, .unary = f##l, .stays_within_one = true}
#define BINARY(f) {.name = #f, .binary = f##l}
static const function FUNCTIONS[] = {
    UNARY(exp),    UNARY(exp2),   UNARY(expm1), UNARY(log),    UNARY(log2),
    UNARY(log10),  UNARY(log1p),  BOUNDED(sin), BOUNDED(cos),  UNARY(tan),
    UNARY(asin),   UNARY(acos),   UNARY(atan),  UNARY(sinh),   UNARY(cosh),
    BOUNDED(tanh), UNARY(asinh),  UNARY(acosh), UNARY(atanh),  BOUNDED(erf),
    UNARY(erfc),   UNARY(lgamma), POW,          BINARY(atan2), BINARY(hypot)};

static bool is_long_run(void) {
    const char *setting = getenv("RUSH_LONG_TESTS");
    return setting && strcmp(setting, "1") == 0;
}

/* Infinite if a special value, or the sign, is wrong. */
static double error_in_ulp(rush_dtype dtype, lane result, long double exact) {
    lane nearest = lane_of_real(dtype, exact);
    double value = real_of_lane(dtype, result);
    if (exact == 0 || !isfinite(real_of_lane(dtype, nearest)))
        return same_lane(dtype, result, nearest) ? 0 : INFINITY;
    if (isnan(value) || !signbit(value) != !signbit(exact)) return INFINITY;
    int least_exponent = (dtype == RUSH_F32 ? FLT_MIN_EXP : DBL_MIN_EXP) - 1;
    int exponent = ilogbl(exact) < least_exponent ? least_exponent : ilogbl(exact);
    int fraction_bits = (dtype == RUSH_F32 ? FLT_MANT_DIG : DBL_MANT_DIG) - 1;
    return (double)ldexpl(fabsl(value - exact), fraction_bits - exponent);
}

/* Results such as exp(0) and tanh(inf), which must be exact. */
static bool is_special_one(rush_dtype dtype, size_t i) {
    double x = real_of_lane(dtype, a[i]);
    return fabsl(truth[i]) == 1 && (x == 0 || isinf(x));
}

static double check_accuracy(const variant *build, const function *f, rush_dtype dtype) {
    double worst = 0;
    for (size_t i = 0; i < COUNT; i++) {
        double error = error_in_ulp(dtype, actual[i], truth[i]),
               value = real_of_lane(dtype, actual[i]);
        if (error > (is_special_one(dtype, i) ? 0 : ALLOWED_ULP) ||
            (f->stays_within_one && fabs(value) > 1))
            fail_msg("%s: %s_%s(%a, %a) is %a, %.2f ulp from %La", build->name, f->name,
                     dtypes[dtype].name, real_of_lane(dtype, a[i]), real_of_lane(dtype, b[i]),
                     value, error, truth[i]);
        worst = fmax(worst, error);
    }
    return worst;
}

/* The builds differ in their lane counts, so this also shows that neighbours do not matter. */
static void check_same_bits(const variant *build, const function *f, rush_dtype dtype) {
    for (size_t i = 0; i < COUNT; i++)
        if (!same_lane(dtype, actual[i], first_with_fma[i]))
            fail_msg("%s: %s_%s(%a, %a) differs from another build's", build->name, f->name,
                     dtypes[dtype].name, real_of_lane(dtype, a[i]), real_of_lane(dtype, b[i]));
}

/* Returns the greatest error. */
static double check(const function *f, rush_dtype dtype) {
    for (size_t i = 0; i < COUNT; i++) {
        /* libm's pow(1, y) tells a signalling NaN from a quiet one, which nothing promises. */
        if (isnan(real_of_lane(dtype, a[i]))) a[i] = lane_of_real(dtype, NAN);
        if (isnan(real_of_lane(dtype, b[i]))) b[i] = lane_of_real(dtype, NAN);
        long double x = real_of_lane(dtype, a[i]), y = real_of_lane(dtype, b[i]);
        truth[i] = f->unary ? f->unary(x) : f->binary ? f->binary(x, y) : NAN;
    }
    double worst = 0;
    bool has_first = false;
    EACH_VARIANT(build) {
        if (!supports(build, dtype)) continue;
        apply(build, find(build, "%s_%s", f->name, dtypes[dtype].name), COUNT, actual, a, b, NULL);
        if (build->has_fma && has_first) {
            check_same_bits(build, f, dtype);
            continue;
        }
        worst = fmax(worst, check_accuracy(build, f, dtype));
        if (build->has_fma) memcpy(first_with_fma, actual, sizeof actual);
        has_first |= build->has_fma;
    }
    return worst;
}

/* Multiples of an odd number near 2^64 / phi spread evenly over all bit patterns. */
static void fill_round(rush_dtype dtype, uint64_t round) {
    for (uint64_t i = 0; i < COUNT; i++) {
        uint64_t spread = (round * COUNT + i) / 2 * 0x9E3779B97F4A7C15;
        a[i] = i % 2 ? random_lane(dtype) : wrap(dtype, spread >> (64 - 8 * dtypes[dtype].bytes));
        b[i] = random_lane(dtype);
    }
}

static void sweep(rush_dtype dtype, uint64_t rounds) {
    for (const function *f = FUNCTIONS; f < FUNCTIONS + COUNT_OF(FUNCTIONS); f++) {
        fill_pairs(dtype, COUNT, b, a);
        double worst = check(f, dtype);
        for (uint64_t round = 0; round < rounds; round++) {
            fill_round(dtype, round);
            worst = fmax(worst, check(f, dtype));
        }
        if (is_long_run()) printf("%s_%s: %.2f ulp\n", f->name, dtypes[dtype].name, worst);
    }
}

static void f32_functions_are_accurate(void **state) {
    (void)state;
    sweep(RUSH_F32, is_long_run() ? 1024 : 4);
}

static void f64_functions_are_accurate(void **state) {
    (void)state;
    sweep(RUSH_F64, is_long_run() ? 128 : 1);
}

/* Here almost all of the angle cancels, up to and beyond the point where libm takes over. */
static void circular_functions_are_accurate_near_right_angles(void **state) {
    (void)state;
    for (int wide = 0; wide < 2; wide++) {
        const rush_dtype dtype = wide ? RUSH_F64 : RUSH_F32;
        for (size_t i = 0; i < COUNT; i++)
            a[i] = lane_of_real(dtype, floor(exp2(random_between(0, 22))) * M_PI_2);
        check(&(function)BOUNDED(sin), dtype);
        check(&(function)BOUNDED(cos), dtype);
        check(&(function)UNARY(tan), dtype);
    }
}

/* Random bits seldom give two numbers of one size, or a number near the seams of a reduction. */
static void functions_are_accurate_around_one(void **state) {
    (void)state;
    for (int round = 0; round < (is_long_run() ? 256 : 2); round++) {
        const rush_dtype dtype = round % 2 ? RUSH_F64 : RUSH_F32;
        for (size_t i = 0; i < COUNT; i++) {
            a[i] = lane_of_real(dtype, random_between(-1.25, 1.25));
            b[i] = lane_of_real(dtype, random_between(-1.25, 1.25));
        }
        for (const function *f = FUNCTIONS; f < FUNCTIONS + COUNT_OF(FUNCTIONS); f++)
            check(f, dtype);
    }
}

/* A result near either end of the range magnifies the error of the logarithm most. */
static void powers_are_accurate_over_the_whole_range(void **state) {
    (void)state;
    for (int round = 0; round < (is_long_run() ? 1024 : 4); round++) {
        for (size_t i = 0; i < COUNT; i++) {
            a[i] = lane_of_real(RUSH_F32, 1 + ldexp(random_between(-0.5, 1), -(int)(i % 12)));
            double exponent = random_between(-152, 129) / log2(real_of_lane(RUSH_F32, a[i]));
            b[i] = lane_of_real(RUSH_F32, exponent);
        }
        check(&(function)POW, RUSH_F32);
    }
}

int main(void) {
    const unit_test tests[] = {
        UNIT_TEST(f32_functions_are_accurate),
        UNIT_TEST(f64_functions_are_accurate),
        UNIT_TEST(circular_functions_are_accurate_near_right_angles),
        UNIT_TEST(functions_are_accurate_around_one),
        UNIT_TEST(powers_are_accurate_over_the_whole_range),
    };
    return RUN_TESTS(tests, NULL, NULL);
}
