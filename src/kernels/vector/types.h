/* The target's width, the vector types, and the ways to make a vector from numbers. */

#if RUSH_LANE_BYTES != 4 && RUSH_LANE_BYTES != 8
#error "define RUSH_LANE_BYTES as 4 or 8 before the vector prelude"
#endif

#if defined(__AVX512F__) && defined(__AVX512DQ__) && defined(__AVX512BW__) &&                      \
    defined(__AVX512VL__) && defined(__FMA__) && defined(__F16C__)
#define RUSH_VECTOR_BYTES 64
#elif defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#define RUSH_VECTOR_BYTES 32
#else
#define RUSH_VECTOR_BYTES 16
#endif

#define RUSH_AVX512 (RUSH_VECTOR_BYTES == 64)
#define RUSH_AVX (RUSH_VECTOR_BYTES >= 32)
#define RUSH_HAS_64 (RUSH_LANE_BYTES == 8)
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define RUSH_HAS_FMA 1
#else
#define RUSH_HAS_FMA 0
#endif

/* RUSH_LIST_n(f, first) is f(first), f(first + 1) and so on, n times. */
#define RUSH_LIST_2(f, first) f(first), f(first + 1)
#define RUSH_LIST_4(f, first) RUSH_LIST_2(f, first), RUSH_LIST_2(f, first + 2)
#define RUSH_LIST_8(f, first) RUSH_LIST_4(f, first), RUSH_LIST_4(f, first + 4)
#define RUSH_LIST_16(f, first) RUSH_LIST_8(f, first), RUSH_LIST_8(f, first + 8)

#if RUSH_VECTOR_BYTES / RUSH_LANE_BYTES == 16
#define RUSH_LANES 16
#define RUSH_LIST_LANES RUSH_LIST_16
#define RUSH_LIST_HALF RUSH_LIST_8
#elif RUSH_VECTOR_BYTES / RUSH_LANE_BYTES == 8
#define RUSH_LANES 8
#define RUSH_LIST_LANES RUSH_LIST_8
#define RUSH_LIST_HALF RUSH_LIST_4
#elif RUSH_VECTOR_BYTES / RUSH_LANE_BYTES == 4
#define RUSH_LANES 4
#define RUSH_LIST_LANES RUSH_LIST_4
#define RUSH_LIST_HALF RUSH_LIST_2
#else
#define RUSH_LANES 2
#define RUSH_LIST_LANES RUSH_LIST_2
#endif

#define RUSH_INLINE static inline __attribute__((always_inline, unused))
#define RUSH_MAY_INLINE static inline __attribute__((unused))
#define RUSH_OUTLINE static __attribute__((noinline, unused))
#define RUSH_VECTOR(bytes) __attribute__((vector_size(bytes)))
#ifdef __clang__ /* given a count, it unrolls before inlining has made the bounds constant */
#define RUSH_UNROLLED _Pragma("clang loop unroll(full)")
#else
#define RUSH_UNROLLED _Pragma("GCC unroll 16")
#endif
#define RUSH_PARTLY_UNROLLED _Pragma("GCC unroll 4")
#define RUSH_RARELY(condition) __builtin_expect((condition) != 0, 0)
#define RUSH_KNOWN(condition) (__builtin_constant_p(condition) && (condition))

typedef __INT64_TYPE__ rush_i64;
typedef union {
    rush_i64 i;
    double f;
} rush_scalar;

typedef float v_f32 RUSH_VECTOR(4 * RUSH_LANES);
typedef int v_i32 RUSH_VECTOR(4 * RUSH_LANES);
typedef unsigned v_u32 RUSH_VECTOR(4 * RUSH_LANES);
typedef v_i32 v_bool, v_u8, v_i8, v_i16;
typedef v_i32 v_f16, v_bf16, v_e4m3fn, v_e5m2, v_e4m3fnuz, v_e5m2fnuz, v_e8m0fnu;

/* One register of f64, and as many f32 or i32: half of the lanes when RUSH_LANE_BYTES is 4. */
typedef double rush_doubles RUSH_VECTOR(RUSH_VECTOR_BYTES);
typedef float rush_half_f32 RUSH_VECTOR(RUSH_VECTOR_BYTES / 2);
typedef int rush_half_i32 RUSH_VECTOR(RUSH_VECTOR_BYTES / 2);

static const v_i32 rush_lanes_i32 __attribute__((unused)) = {RUSH_LIST_LANES(, 0)};

/* Subtracting zero, unlike adding it, keeps -0. */
#define v_splat_f32(number) ((float)(number) - (v_f32){0})
#define v_splat_i32(number) ((int)(rush_i64)(number) - (v_i32){0})
#define v_splat_i16(number) v_splat_i32((short)(rush_i64)(number))
#define v_splat_i8(number) v_splat_i32((signed char)(rush_i64)(number))
#define v_splat_u8(number) v_splat_i32((unsigned char)(rush_i64)(number))
#define v_splat_bool(number) v_splat_i32(-((number) != 0))

RUSH_INLINE v_i32 v_iota_i32(rush_i64 first, rush_i64 step) {
    return (v_i32)((v_u32)rush_lanes_i32 * (unsigned)step + (unsigned)first);
}

#if RUSH_HAS_64
typedef rush_doubles v_f64;
typedef long long v_i64 RUSH_VECTOR(8 * RUSH_LANES);
typedef unsigned long long v_u64 RUSH_VECTOR(8 * RUSH_LANES);

static const v_i64 rush_lanes_i64 __attribute__((unused)) = {RUSH_LIST_LANES(, 0)};

#define v_splat_f64(number) ((double)(number) - (v_f64){0})
#define v_splat_i64(number) ((long long)(number) - (v_i64){0})

RUSH_INLINE v_i64 v_iota_i64(rush_i64 first, rush_i64 step) {
    return (v_i64)((v_u64)rush_lanes_i64 * (unsigned long long)step + (unsigned long long)first);
}

RUSH_INLINE rush_i64 v_first_i64(v_i64 x) { return x[0]; }
#endif
