/* The pointwise primitives. The templates serve bool and the integers. */
template <class T> DEVICE T op_copy(T a) { return a; }
template <class T> DEVICE T op_select(bool condition, T a, T b) { return condition ? a : b; }
template <class T> DEVICE bool op_eq(T a, T b) { return a == b; }
template <class T> DEVICE bool op_ne(T a, T b) { return a != b; }
template <class T> DEVICE bool op_lt(T a, T b) { return a < b; }
template <class T> DEVICE bool op_le(T a, T b) { return a <= b; }
template <class T> DEVICE T op_max(T a, T b) { return b > a || b != b ? b : a; }
template <class T> DEVICE T op_min(T a, T b) { return b < a || b != b ? b : a; }

template <class T> DEVICE T op_neg(T a) { return (T)(0 - (u64)a); }
template <class T> DEVICE T op_abs(T a) { return (i64)a < 0 ? op_neg(a) : a; }
template <class T> DEVICE T op_add(T a, T b) { return (T)((u64)a + (u64)b); }
template <class T> DEVICE T op_sub(T a, T b) { return (T)((u64)a - (u64)b); }
template <class T> DEVICE T op_mul(T a, T b) { return (T)((u64)a * (u64)b); }
template <class T> DEVICE bool is_unsafe_divisor(T b) { return b == 0 || (i64)b == -1; }
template <class T> DEVICE T op_div(T a, T b) { return is_unsafe_divisor(b) ? op_mul(a, b) : a / b; }
template <class T> DEVICE T op_rem(T a, T b) { return is_unsafe_divisor(b) ? 0 : a % b; }
template <class T> DEVICE T op_and(T a, T b) { return a & b; }
template <class T> DEVICE T op_or(T a, T b) { return a | b; }
template <class T> DEVICE T op_xor(T a, T b) { return a ^ b; }
template <class T> DEVICE T op_not(T a) { return ~a; }
DEVICE bool op_not(bool a) { return !a; }
template <class T> DEVICE bool shifts_out(T count) { return (u64)count >= 8 * sizeof(T); }
template <class T> DEVICE T op_shl(T a, T b) { return shifts_out(b) ? 0 : (T)((u64)a << b); }
template <class T> DEVICE T op_shr(T a, T b) { return (T)((i64)a >> (shifts_out(b) ? 63 : b)); }

#define OF_ONE(name, single, twice)                                                                \
    DEVICE f32 op_##name(f32 a) { return single(a); }                                              \
    DEVICE f64 op_##name(f64 a) { return twice(a); }
#define OF_TWO(name, single, twice)                                                                \
    DEVICE f32 op_##name(f32 a, f32 b) { return single(a, b); }                                    \
    DEVICE f64 op_##name(f64 a, f64 b) { return twice(a, b); }
#define LIBRARY_ONE(name) OF_ONE(name, name##f, name)
#define LIBRARY_TWO(name) OF_TWO(name, name##f, name)

/* The compiler never contracts these into an FMA, so it can stay free to do so inside the math
 * library, as it was when PyTorch was built. */
OF_TWO(add, __fadd_rn, __dadd_rn)
OF_TWO(sub, __fsub_rn, __dsub_rn)
OF_TWO(mul, __fmul_rn, __dmul_rn)
OF_TWO(div, __fdiv_rn, __ddiv_rn)
OF_ONE(sqrt, __fsqrt_rn, __dsqrt_rn)
DEVICE f32 op_fma(f32 a, f32 b, f32 c) { return __fmaf_rn(a, b, c); }
DEVICE f64 op_fma(f64 a, f64 b, f64 c) { return __fma_rn(a, b, c); }

OF_ONE(neg, -, -)
OF_ONE(abs, fabsf, fabs)
OF_ONE(round, rintf, rint)
OF_ONE(rough_sin, __sinf, sin)
OF_ONE(rough_cos, __cosf, cos)
OF_ONE(rough_log, __logf, log)
OF_TWO(rem, fmodf, fmod)
/* clang-format off */
LIBRARY_ONE(floor) LIBRARY_ONE(ceil) LIBRARY_ONE(trunc)
LIBRARY_ONE(exp) LIBRARY_ONE(exp2) LIBRARY_ONE(expm1)
LIBRARY_ONE(log) LIBRARY_ONE(log2) LIBRARY_ONE(log10) LIBRARY_ONE(log1p)
LIBRARY_ONE(sin) LIBRARY_ONE(cos) LIBRARY_ONE(tan)
LIBRARY_ONE(asin) LIBRARY_ONE(acos) LIBRARY_ONE(atan)
LIBRARY_ONE(sinh) LIBRARY_ONE(cosh) LIBRARY_ONE(tanh)
LIBRARY_ONE(asinh) LIBRARY_ONE(acosh) LIBRARY_ONE(atanh)
LIBRARY_ONE(erf) LIBRARY_ONE(erfc) LIBRARY_ONE(lgamma)
LIBRARY_TWO(pow) LIBRARY_TWO(atan2) LIBRARY_TWO(hypot) LIBRARY_TWO(copysign)

template <class To, class From> DEVICE To cast(From value) { return (To)value; }
/* clang-format on */

/* As in eager, a float reaches u8 by way of i64, so that a negative one wraps. */
template <> DEVICE u8 cast<u8, f32>(f32 value) { return (u8)(i64)value; }
template <> DEVICE u8 cast<u8, f64>(f64 value) { return (u8)(i64)value; }
