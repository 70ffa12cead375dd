/* Each function fills a vector with its number, so that it cannot but give a kernel's bits. */
#define RUSH_LANE_BYTES 8
#include "kernels/vector/vector.h" /* first, since it pastes `bool` into names */

#include "kernels/elementary.h"

/* clang-format off */
#define EACH_UNARY(X)                                                                              \
    X(EXP, exp) X(EXP2, exp2) X(EXPM1, expm1) X(LOG, log) X(LOG2, log2) X(LOG10, log10)            \
    X(LOG1P, log1p) X(SIN, sin) X(COS, cos) X(TAN, tan) X(ASIN, asin) X(ACOS, acos) X(ATAN, atan)  \
    X(SINH, sinh) X(COSH, cosh) X(TANH, tanh) X(ERF, erf)
/* clang-format on */
#define EACH_BINARY(X) X(POW, pow) X(ATAN2, atan2) X(HYPOT, hypot) X(REM, rem)

#define DEFINE_UNARY(id, name)                                                                     \
    static float name##_of_f32(float x) { return v_##name##_f32(v_splat_f32(x))[0]; }              \
    static double name##_of_f64(double x) { return v_##name##_f64(v_splat_f64(x))[0]; }

#define DEFINE_BINARY(id, name)                                                                    \
    static float name##_of_f32(float a, float b) {                                                 \
        return v_##name##_f32(v_splat_f32(a), v_splat_f32(b))[0];                                  \
    }                                                                                              \
    static double name##_of_f64(double a, double b) {                                              \
        return v_##name##_f64(v_splat_f64(a), v_splat_f64(b))[0];                                  \
    }

EACH_UNARY(DEFINE_UNARY)
EACH_BINARY(DEFINE_BINARY)

#define AS_ROW(id, name)                                                                           \
    [RUSH_OP_##id] = {(void (*)(void))name##_of_f32, (void (*)(void))name##_of_f64},

const rush_elementary_functions RUSH_PER_ISA(rush_elementary) = {
    {EACH_UNARY(AS_ROW) EACH_BINARY(AS_ROW)}};
