/* The elementary functions that go to libm, a lane at a time. */

/* Declared here, since Clang gives no address for a builtin. */
float tanf(float), asinf(float), acosf(float), atanf(float), atan2f(float, float);
float hypotf(float, float), fmodf(float, float), powf(float, float);
double exp(double), exp2(double), expm1(double), log(double), log2(double), log10(double);
double log1p(double), sin(double), cos(double), tan(double), asin(double), acos(double);
double atan(double), sinh(double), cosh(double), tanh(double), asinh(double), acosh(double);
double atanh(double), erf(double), erfc(double), lgamma_r(double, int *);
double pow(double, double), atan2(double, double), hypot(double, double), fmod(double, double);
long double lgammal_r(long double, int *);

#define RUSH_DEFINE_MAP(name, T, real)                                                             \
    RUSH_OUTLINE v_##T name(real (*function)(real), v_##T x) {                                     \
        for (int i = 0; i < RUSH_LANES; i++) x[i] = function(x[i]);                                \
        return x;                                                                                  \
    }

#define RUSH_DEFINE_PAIR_MAP(name, T, real)                                                        \
    RUSH_OUTLINE v_##T name(real (*function)(real, real), v_##T a, v_##T b) {                      \
        for (int i = 0; i < RUSH_LANES; i++) a[i] = function(a[i], b[i]);                          \
        return a;                                                                                  \
    }

RUSH_DEFINE_MAP(rush_map_f32, f32, float)
RUSH_DEFINE_PAIR_MAP(rush_map_pairs_f32, f32, float)

/* The "precisely" maps use the next wider type, where glibc's own is near 2 ulp or beyond. */
RUSH_DEFINE_MAP(rush_map_precisely_f32, f32, double)

/* `function` is libm's. It takes the lanes of the operands for which `result` is NaN. */
#define RUSH_DEFINE_MENDING(T)                                                                     \
    RUSH_OUTLINE v_##T rush_redo_##T(double (*function)(double), v_##T x, v_##T result) {          \
        for (int i = 0; i < RUSH_LANES; i++)                                                       \
            if (result[i] != result[i]) result[i] = function(x[i]);                                \
        return result;                                                                             \
    }                                                                                              \
    RUSH_OUTLINE v_##T rush_redo_pairs_##T(double (*function)(double, double), v_##T a, v_##T b,   \
                                           v_##T result) {                                         \
        for (int i = 0; i < RUSH_LANES; i++)                                                       \
            if (result[i] != result[i]) result[i] = function(a[i], b[i]);                          \
        return result;                                                                             \
    }                                                                                              \
    RUSH_INLINE v_##T rush_mend_##T(double (*function)(double), v_##T x, v_##T result) {           \
        if (!RUSH_RARELY(rush_truth_bits(v_ne_##T(result, result)))) return result;                \
        return rush_redo_##T(function, x, result);                                                 \
    }                                                                                              \
    RUSH_INLINE v_##T rush_mend_pairs_##T(double (*function)(double, double), v_##T a, v_##T b,    \
                                          v_##T result) {                                          \
        if (!RUSH_RARELY(rush_truth_bits(v_ne_##T(result, result)))) return result;                \
        return rush_redo_pairs_##T(function, a, b, result);                                        \
    }

RUSH_DEFINE_MENDING(f32)

/* Plain lgamma writes a global, on which threads would race. */
RUSH_MAY_INLINE double rush_lgamma(double x) { return lgamma_r(x, &(int){0}); }

#define v_erfc_f32(x) rush_map_precisely_f32(erfc, x)

#if RUSH_HAS_64
long double tanhl(long double), acoshl(long double), erfcl(long double);

RUSH_DEFINE_MAP(rush_map_f64, f64, double)
RUSH_DEFINE_PAIR_MAP(rush_map_pairs_f64, f64, double)
RUSH_DEFINE_MAP(rush_map_precisely_f64, f64, long double)
RUSH_DEFINE_MENDING(f64)

RUSH_MAY_INLINE long double rush_lgammal(long double x) { return lgammal_r(x, &(int){0}); }

#define v_exp2_f64(x) rush_map_f64(exp2, x)
#define v_log2_f64(x) rush_map_f64(log2, x)
#define v_log10_f64(x) rush_map_f64(log10, x)
#define v_tan_f64(x) rush_map_f64(tan, x)
#define v_asin_f64(x) rush_map_f64(asin, x)
#define v_acos_f64(x) rush_map_f64(acos, x)
#define v_sinh_f64(x) rush_map_f64(sinh, x)
#define v_cosh_f64(x) rush_map_f64(cosh, x)
#define v_asinh_f64(x) rush_map_f64(asinh, x)
#define v_atanh_f64(x) rush_map_f64(atanh, x)
#define v_erf_f64(x) rush_map_f64(erf, x)
#define v_acosh_f64(x) rush_map_precisely_f64(acoshl, x)
#define v_erfc_f64(x) rush_map_precisely_f64(erfcl, x)
#define v_lgamma_f64(x) rush_map_precisely_f64(rush_lgammal, x)
#define v_pow_f64(a, b) rush_map_pairs_f64(pow, a, b)
#define v_hypot_f64(a, b) rush_map_pairs_f64(hypot, a, b)
#endif

/* Our own polynomials rely on FMA, and libm is quicker than emulating it. */
#if !RUSH_HAS_FMA
#define v_exp_f32(x) rush_map_precisely_f32(exp, x)
#define v_exp2_f32(x) rush_map_precisely_f32(exp2, x)
#define v_expm1_f32(x) rush_map_precisely_f32(expm1, x)
#define v_log_f32(x) rush_map_precisely_f32(log, x)
#define v_log2_f32(x) rush_map_precisely_f32(log2, x)
#define v_log10_f32(x) rush_map_precisely_f32(log10, x)
#define v_log1p_f32(x) rush_map_precisely_f32(log1p, x)
#define v_sin_f32(x) rush_map_precisely_f32(sin, x)
#define v_cos_f32(x) rush_map_precisely_f32(cos, x)
#define v_tanh_f32(x) rush_map_precisely_f32(tanh, x)
#define v_erf_f32(x) rush_map_precisely_f32(erf, x)
#define v_pow_f32(a, b) rush_map_pairs_f32(powf, a, b)
#define v_tan_f32(x) rush_map_f32(tanf, x)
#define v_asin_f32(x) rush_map_f32(asinf, x)
#define v_acos_f32(x) rush_map_f32(acosf, x)
#define v_atan_f32(x) rush_map_f32(atanf, x)
#define v_sinh_f32(x) rush_map_precisely_f32(sinh, x)
#define v_cosh_f32(x) rush_map_precisely_f32(cosh, x)
#define v_asinh_f32(x) rush_map_precisely_f32(asinh, x)
#define v_acosh_f32(x) rush_map_precisely_f32(acosh, x)
#define v_atanh_f32(x) rush_map_precisely_f32(atanh, x)
#define v_lgamma_f32(x) rush_map_precisely_f32(rush_lgamma, x)
#define v_atan2_f32(a, b) rush_map_pairs_f32(atan2f, a, b)
#define v_hypot_f32(a, b) rush_map_pairs_f32(hypotf, a, b)
#define v_exp_f64(x) rush_map_f64(exp, x)
#define v_log_f64(x) rush_map_f64(log, x)
#define v_expm1_f64(x) rush_map_f64(expm1, x)
#define v_log1p_f64(x) rush_map_f64(log1p, x)
#define v_sin_f64(x) rush_map_f64(sin, x)
#define v_cos_f64(x) rush_map_f64(cos, x)
#define v_atan_f64(x) rush_map_f64(atan, x)
#define v_tanh_f64(x) rush_map_precisely_f64(tanhl, x)
#define v_atan2_f64(a, b) rush_map_pairs_f64(atan2, a, b)
#endif
