/* Register operations that C's operators cannot spell, each with a portable form.
 *
 * Most are assembly: one line serves every width and both compilers, whose builtins differ. */

#ifdef __clang__
#define RUSH_PERMUTE(x, lanes) __builtin_shufflevector(x, lanes)
#define RUSH_LAST_OPERAND "v" /* given the choice, Clang always goes through memory */
#else
#define RUSH_PERMUTE(x, lanes) __builtin_shuffle(x, lanes)
#define RUSH_LAST_OPERAND "vm"
#endif

/* Lanes by their numbers. RUSH_SHUFFLE keeps the width, RUSH_HALF takes that half of the lanes,
 * which it lists too, and RUSH_CONCAT lists them all. */
#if __has_builtin(__builtin_shufflevector)
#define RUSH_SHUFFLE __builtin_shufflevector
#define RUSH_HALF(x, half, ...) __builtin_shufflevector(x, x, __VA_ARGS__)
#define RUSH_CONCAT __builtin_shufflevector
#else /* GCC 11 */
#define RUSH_SHUFFLE(a, b, ...)                                                                    \
    __builtin_shuffle(a, b, (__typeof__(((a) == (b))[0]) RUSH_VECTOR(sizeof(a))){__VA_ARGS__})
#define RUSH_HALVES(element, bytes)                                                                \
    union {                                                                                        \
        element whole RUSH_VECTOR(bytes);                                                          \
        struct {                                                                                   \
            element lanes RUSH_VECTOR((bytes) / 2);                                                \
        } halves[2];                                                                               \
    }
#define RUSH_HALF(x, half, ...)                                                                    \
    (((RUSH_HALVES(__typeof__((x)[0]), sizeof(x))){x}).halves[half].lanes)
#define RUSH_CONCAT(low, high, ...)                                                                \
    (((RUSH_HALVES(__typeof__((low)[0]), 2 *sizeof(low))){.halves = {{low}, {high}}}).whole)
#endif

#define RUSH_RETURN_UNARY(type, instruction, x)                                                    \
    type result;                                                                                   \
    __asm__(instruction " %1, %0" : "=v"(result) : "v"(x));                                        \
    return result

#define RUSH_RETURN_BINARY(type, instruction, a, b)                                                \
    type result;                                                                                   \
    __asm__(instruction " %2, %1, %0" : "=v"(result) : "v"(a), RUSH_LAST_OPERAND(b));              \
    return result

#define RUSH_BLEND(type, bits_type, mask, yes, no)                                                 \
    ((type)(((bits_type)(mask) & (bits_type)(yes)) | (~(bits_type)(mask) & (bits_type)(no))))

/* Fused multiply-add. */

#if RUSH_AVX && __has_builtin(__builtin_elementwise_fma)
#define v_fma_f32 __builtin_elementwise_fma
#define rush_fma_doubles __builtin_elementwise_fma
#elif RUSH_AVX
#if RUSH_LANES == 16
#define v_fma_f32(a, b, c) __builtin_ia32_vfmaddps512_mask(a, b, c, 0xFFFF, 4)
#elif RUSH_LANES == 8
#define v_fma_f32 __builtin_ia32_vfmaddps256
#else
#define v_fma_f32 __builtin_ia32_vfmaddps
#endif
#if RUSH_AVX512
#define rush_fma_doubles(a, b, c) __builtin_ia32_vfmaddpd512_mask(a, b, c, 0xFF, 4)
#else
#define rush_fma_doubles __builtin_ia32_vfmaddpd256
#endif
#else
RUSH_INLINE v_f32 v_fma_f32(v_f32 a, v_f32 b, v_f32 c) {
#define RUSH_LANE(i) __builtin_fmaf(a[i], b[i], c[i])
    return (v_f32){RUSH_LIST_LANES(RUSH_LANE, 0)};
#undef RUSH_LANE
}

RUSH_INLINE rush_doubles rush_fma_doubles(rush_doubles a, rush_doubles b, rush_doubles c) {
    return (rush_doubles){__builtin_fma(a[0], b[0], c[0]), __builtin_fma(a[1], b[1], c[1])};
}
#endif

/* Rounding, roots, and rush_above and rush_below, which give `b` unless `a` is strictly so. */

#if RUSH_AVX512
#define RUSH_ROUND "vrndscale"
#else
#define RUSH_ROUND "vround"
#endif

#if RUSH_AVX
#define RUSH_DEFINE_UNARY(name, T, instruction, scalar)                                            \
    RUSH_INLINE v_##T v_##name##_##T(v_##T x) { RUSH_RETURN_UNARY(v_##T, instruction, x); }
#define RUSH_DEFINE_BOUND(name, T, I, instruction, comparison)                                     \
    RUSH_INLINE v_##T rush_##name##_##T(v_##T a, v_##T b) {                                        \
        RUSH_RETURN_BINARY(v_##T, instruction, a, b);                                              \
    }
#else
#define RUSH_DEFINE_UNARY(name, T, instruction, scalar)                                            \
    RUSH_INLINE v_##T v_##name##_##T(v_##T x) {                                                    \
        for (int i = 0; i < RUSH_LANES; i++) x[i] = scalar(x[i]);                                  \
        return x;                                                                                  \
    }
#define RUSH_DEFINE_BOUND(name, T, I, instruction, comparison)                                     \
    RUSH_INLINE v_##T rush_##name##_##T(v_##T a, v_##T b) {                                        \
        return RUSH_BLEND(v_##T, v_##I, a comparison b, a, b);                                     \
    }
#endif

#define RUSH_DEFINE_FLOAT_INSTRUCTIONS(T, I, packed, c_suffix)                                     \
    RUSH_DEFINE_UNARY(round, T, RUSH_ROUND packed " $8,", __builtin_rint##c_suffix)                \
    RUSH_DEFINE_UNARY(floor, T, RUSH_ROUND packed " $9,", __builtin_floor##c_suffix)               \
    RUSH_DEFINE_UNARY(ceil, T, RUSH_ROUND packed " $10,", __builtin_ceil##c_suffix)                \
    RUSH_DEFINE_UNARY(trunc, T, RUSH_ROUND packed " $11,", __builtin_trunc##c_suffix)              \
    RUSH_DEFINE_UNARY(sqrt, T, "vsqrt" packed, __builtin_sqrt##c_suffix)                           \
    RUSH_DEFINE_BOUND(above, T, I, "vmax" packed, >)                                               \
    RUSH_DEFINE_BOUND(below, T, I, "vmin" packed, <)

RUSH_DEFINE_FLOAT_INSTRUCTIONS(f32, i32, "ps", f)
#if RUSH_HAS_64
RUSH_DEFINE_FLOAT_INSTRUCTIONS(f64, i64, "pd", )
#define v_fma_f64 rush_fma_doubles
#endif

RUSH_INLINE rush_doubles rush_sqrt_doubles(rush_doubles x) {
#if RUSH_AVX
    RUSH_RETURN_UNARY(rush_doubles, "vsqrtpd", x);
#else
    return (rush_doubles){__builtin_sqrt(x[0]), __builtin_sqrt(x[1])};
#endif
}

/* Bit i of the result is lane i. */
RUSH_INLINE unsigned rush_truth_bits(v_bool truths) {
#if RUSH_LANES == 16
    return __builtin_ia32_cvtd2mask512(truths);
#elif RUSH_LANES == 8
    return (unsigned)__builtin_ia32_movmskps256((v_f32)truths);
#elif RUSH_LANES == 4 && defined(__SSE__)
    return (unsigned)__builtin_ia32_movmskps((v_f32)truths);
#else
    unsigned bits = 0;
    for (int i = 0; i < RUSH_LANES; i++) bits |= (unsigned)truths[i] & 1u << i;
    return bits;
#endif
}

/* Whether any lane is above `limit`. GCC would turn AVX-512's mask into a vector and back. */
RUSH_INLINE int rush_any_above_f32(v_f32 x, float limit) {
#if RUSH_LANES == 16
    return __builtin_ia32_cmpps512_mask(v_splat_f32(limit), x, 1, 0xFFFF, 4) != 0;
#else
    return rush_truth_bits(x > limit) != 0;
#endif
}

#define rush_any_above_f64(x, limit) rush_truth_bits(v_lt_f64(v_splat_f64(limit), x))

/* Changes of lane size. GCC 12 would widen each half of the register separately. */

#if RUSH_AVX
#define RUSH_DEFINE_WIDENING(name, from, to, instruction)                                          \
    RUSH_INLINE to name(from x) { RUSH_RETURN_UNARY(to, instruction, x); }
#else
#define RUSH_DEFINE_WIDENING(name, from, to, instruction)                                          \
    RUSH_INLINE to name(from x) { return __builtin_convertvector(x, to); }
#endif

RUSH_DEFINE_WIDENING(rush_doubles_of_f32, rush_half_f32, rush_doubles, "vcvtps2pd")
RUSH_DEFINE_WIDENING(rush_doubles_of_i32, rush_half_i32, rush_doubles, "vcvtdq2pd")

/* RUSH_JOIN undoes RUSH_LOW and RUSH_HIGH, whose results widen to rush_doubles. Where a whole
 * vector does, the high part is dead code. */
#if RUSH_HAS_64
RUSH_DEFINE_WIDENING(v_cast_i32_i64, v_i32, v_i64, "vpmovsxdq")
#define RUSH_LOW(x) (x)
#define RUSH_HIGH(x) (x)
#define RUSH_JOIN(low, high) ((void)(high), (low))
#else
#define RUSH_LOW(x) RUSH_HALF(x, 0, RUSH_LIST_HALF(, 0))
#define RUSH_HIGH(x) RUSH_HALF(x, 1, RUSH_LIST_HALF(, RUSH_LANES / 2))
#define RUSH_JOIN(low, high) RUSH_CONCAT(low, high, RUSH_LIST_LANES(, 0))
#endif

#if RUSH_AVX
/* Lanes as they lie in memory, at the start of a register. */
typedef char rush_packed_8 RUSH_VECTOR(16);
typedef short rush_packed_16 RUSH_VECTOR(RUSH_LANES == 16 ? 32 : 16);

RUSH_DEFINE_WIDENING(rush_unpack_8, rush_packed_8, v_i32, "vpmovzxbd")
RUSH_DEFINE_WIDENING(rush_unpack_16, rush_packed_16, v_i32, "vpmovzxwd")

#if RUSH_AVX512
RUSH_INLINE rush_packed_8 rush_pack_8(v_i32 x) { RUSH_RETURN_UNARY(rush_packed_8, "vpmovdb", x); }
RUSH_INLINE rush_packed_16 rush_pack_16(v_i32 x) {
    RUSH_RETURN_UNARY(rush_packed_16, "vpmovdw", x);
}
#else
#if RUSH_LANES == 8
RUSH_INLINE rush_packed_16 rush_pack_halves(v_i32 x, int high) {
    typedef char bytes RUSH_VECTOR(32);
    typedef long long quarters RUSH_VECTOR(32);
    const v_i32 low_halves = {0x05040100, 0x0D0C0908, 0, 0, 0x05040100, 0x0D0C0908, 0, 0};
    const bytes chosen = (bytes)(low_halves + high * 0x02020202);
    const quarters packed = (quarters)__builtin_ia32_pshufb256((bytes)x, chosen);
    const quarters gathered = RUSH_SHUFFLE(packed, packed, 0, 2, 1, 3);
    return (rush_packed_16)RUSH_HALF(gathered, 0, 0, 1);
}
#endif
RUSH_INLINE rush_packed_16 rush_pack_16(v_i32 x) {
#if RUSH_LANES == 8
    return rush_pack_halves(x, 0);
#else
    x &= 0xFFFF;
    return __builtin_ia32_packusdw128(x, x);
#endif
}
RUSH_INLINE rush_packed_8 rush_pack_8(v_i32 x) {
    rush_packed_16 words = rush_pack_16(x & 0xFF);
    return __builtin_ia32_packuswb128(words, words);
}
#endif
#endif
