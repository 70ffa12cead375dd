/* Loads, stores and gathers. The work depends only on an element's size, so it is written for 8,
 * 16, 32 and 64 bits, and the last section maps each dtype onto that. */

typedef unsigned char rush_element_8;
typedef unsigned short rush_element_16;
typedef int rush_element_32;
typedef long long rush_element_64;

typedef v_i32 rush_unaligned_32 __attribute__((aligned(1)));
#if RUSH_HAS_64
typedef v_i64 rush_unaligned_64 __attribute__((aligned(1)));
#endif

#define v_prefetch(p, bytes)                                                                       \
    __builtin_prefetch((const void *)((__UINTPTR_TYPE__)(p) + (bytes)), 0, 2)

/* Any stride, a lane at a time. A whole vector is built in registers, since loading one that was
 * just stored in pieces stalls. */

#define RUSH_STRIDED_LANE(i) p[(i) * stride]

#define RUSH_DEFINE_LANEWISE(bits, I)                                                              \
    RUSH_OUTLINE v_##I rush_load_lanes_##bits(const rush_element_##bits *p, rush_i64 stride,       \
                                              int n) {                                             \
        if (n == RUSH_LANES) return (v_##I){RUSH_LIST_LANES(RUSH_STRIDED_LANE, 0)};                \
        v_##I x = {0};                                                                             \
        for (int i = 0; i < n; i++) x[i] = p[i * stride];                                          \
        return x;                                                                                  \
    }                                                                                              \
    RUSH_OUTLINE void rush_store_lanes_##bits(rush_element_##bits *p, rush_i64 stride, int n,      \
                                              v_##I x) {                                           \
        if (n == RUSH_LANES) {                                                                     \
            RUSH_UNROLLED for (int i = 0; i < RUSH_LANES; i++) {                                   \
                p[i * stride] = (rush_element_##bits)x[i];                                         \
            }                                                                                      \
        } else {                                                                                   \
            for (int i = 0; i < n; i++) p[i * stride] = (rush_element_##bits)x[i];                 \
        }                                                                                          \
    }

RUSH_DEFINE_LANEWISE(8, i32)
RUSH_DEFINE_LANEWISE(16, i32)
RUSH_DEFINE_LANEWISE(32, i32)
#if RUSH_HAS_64
RUSH_DEFINE_LANEWISE(64, i64)
#endif

/* Masked access. A load keeps the other lanes of `rest`, whose chosen lanes must be zero.
 * RUSH_LANES_BELOW chooses the lanes whose number is below n. */

#if RUSH_AVX512
#if RUSH_LANES == 16
#define RUSH_LANES_BELOW_32(numbers, n)                                                            \
    __builtin_ia32_cmpd512_mask(numbers, v_splat_i32(n), 1, 0xFFFF)
#define rush_load_masked_32(p, mask, rest) __builtin_ia32_loaddqusi512_mask(p, rest, mask)
#define rush_store_masked_32(p, mask, x) __builtin_ia32_storedqusi512_mask(p, x, mask)
#define rush_load_masked_16(p, mask, rest) __builtin_ia32_loaddquhi256_mask(p, rest, mask)
#define rush_store_masked_16(p, mask, x) __builtin_ia32_storedquhi256_mask(p, x, mask)
#else
#define RUSH_LANES_BELOW_32(numbers, n)                                                            \
    __builtin_ia32_cmpd256_mask(numbers, v_splat_i32(n), 1, 0xFF)
#define RUSH_LANES_BELOW_64(numbers, n)                                                            \
    __builtin_ia32_cmpq512_mask(numbers, v_splat_i64(n), 1, 0xFF)
#define rush_load_masked_64(p, mask, rest) __builtin_ia32_loaddqudi512_mask(p, rest, mask)
#define rush_store_masked_64(p, mask, x) __builtin_ia32_storedqudi512_mask(p, x, mask)
#define rush_load_masked_32(p, mask, rest) __builtin_ia32_loaddqusi256_mask(p, rest, mask)
#define rush_store_masked_32(p, mask, x) __builtin_ia32_storedqusi256_mask(p, x, mask)
#define rush_load_masked_16(p, mask, rest) __builtin_ia32_loaddquhi128_mask(p, rest, mask)
#define rush_store_masked_16(p, mask, x) __builtin_ia32_storedquhi128_mask(p, x, mask)
#endif
#define rush_load_masked_8(p, mask, rest) __builtin_ia32_loaddquqi128_mask(p, rest, mask)
#define rush_store_masked_8(p, mask, x) __builtin_ia32_storedquqi128_mask(p, x, mask)
#define RUSH_FIRST_LANES(I, n) ((1u << (n)) - 1)
#elif RUSH_AVX
#if RUSH_LANES == 8
#define rush_load_masked_32(p, mask, rest) (__builtin_ia32_maskloadd256(p, mask) | (rest))
#define rush_store_masked_32 __builtin_ia32_maskstored256
#else
#define rush_load_masked_64(p, mask, rest) (__builtin_ia32_maskloadq256(p, mask) | (rest))
#define rush_store_masked_64 __builtin_ia32_maskstoreq256
#define rush_load_masked_32(p, mask, rest) (__builtin_ia32_maskloadd(p, mask) | (rest))
#define rush_store_masked_32 __builtin_ia32_maskstored
#endif
#define RUSH_LANES_BELOW_32(numbers, n) ((numbers) < (n))
#define RUSH_LANES_BELOW_64(numbers, n) ((v_i64)((numbers) < (n)))
#define RUSH_FIRST_LANES(I, n) ((v_##I)(rush_lanes_##I < (n)))
#endif

/* Stride 1. AVX2's masked store is very slow on AMD, so there it is kept for an unknown n. */

#if RUSH_AVX
#define RUSH_DEFINE_RUN(bits, I)                                                                   \
    RUSH_INLINE v_##I rush_load_run_##bits(const void *p, int n) {                                 \
        if (RUSH_KNOWN(n == RUSH_LANES)) return *(const rush_unaligned_##bits *)p;                 \
        return rush_load_masked_##bits(p, RUSH_FIRST_LANES(I, n), (v_##I){0});                     \
    }                                                                                              \
    RUSH_INLINE void rush_store_run_##bits(void *p, int n, v_##I x) {                              \
        if (RUSH_AVX512 ? RUSH_KNOWN(n == RUSH_LANES) : !RUSH_RARELY(n != RUSH_LANES))             \
            *(rush_unaligned_##bits *)p = x;                                                       \
        else if (RUSH_AVX512 ? RUSH_KNOWN(n == 1) : __builtin_constant_p(n))                       \
            __builtin_memcpy(p, &x, (unsigned)n * bits / 8);                                       \
        else                                                                                       \
            rush_store_masked_##bits(p, RUSH_FIRST_LANES(I, n), x);                                \
    }
#else
#define RUSH_DEFINE_RUN(bits, I)                                                                   \
    RUSH_INLINE v_##I rush_load_run_##bits(const void *p, int n) {                                 \
        if (RUSH_RARELY(n != RUSH_LANES)) return rush_load_lanes_##bits(p, 1, n);                  \
        return *(const rush_unaligned_##bits *)p;                                                  \
    }                                                                                              \
    RUSH_INLINE void rush_store_run_##bits(void *p, int n, v_##I x) {                              \
        if (RUSH_RARELY(n != RUSH_LANES))                                                          \
            rush_store_lanes_##bits(p, 1, n, x);                                                   \
        else                                                                                       \
            *(rush_unaligned_##bits *)p = x;                                                       \
    }
#endif

#if RUSH_AVX512
#define RUSH_DEFINE_PACKED_RUN(bits)                                                               \
    RUSH_INLINE v_i32 rush_load_run_##bits(const void *p, int n) {                                 \
        return rush_unpack_##bits(                                                                 \
            rush_load_masked_##bits(p, RUSH_FIRST_LANES(i32, n), (rush_packed_##bits){0}));        \
    }                                                                                              \
    RUSH_INLINE void rush_store_run_##bits(void *p, int n, v_i32 x) {                              \
        rush_store_masked_##bits(p, RUSH_FIRST_LANES(i32, n), rush_pack_##bits(x));                \
    }
#elif RUSH_AVX
RUSH_INLINE rush_packed_16 rush_load_packed(const void *p, int bytes) {
    typedef long long words RUSH_VECTOR(16);
    long long low = 0, high = 0;
    __builtin_memcpy(&low, p, bytes < 8 ? 4 : 8);
    if (bytes == 16) __builtin_memcpy(&high, (const char *)p + 8, 8);
    return (rush_packed_16)(words){low, high};
}

#define RUSH_DEFINE_PACKED_RUN(bits)                                                               \
    RUSH_INLINE v_i32 rush_load_run_##bits(const void *p, int n) {                                 \
        if (RUSH_RARELY(n != RUSH_LANES)) return rush_load_lanes_##bits(p, 1, n);                  \
        return rush_unpack_##bits((rush_packed_##bits)rush_load_packed(p, RUSH_LANES * bits / 8)); \
    }                                                                                              \
    RUSH_INLINE void rush_store_run_##bits(void *p, int n, v_i32 x) {                              \
        rush_packed_##bits packed = rush_pack_##bits(x);                                           \
        if (RUSH_RARELY(n != RUSH_LANES))                                                          \
            rush_store_lanes_##bits(p, 1, n, x);                                                   \
        else                                                                                       \
            __builtin_memcpy(p, &packed, RUSH_LANES * bits / 8);                                   \
    }
#else
#define RUSH_DEFINE_PACKED_RUN(bits)                                                               \
    RUSH_INLINE v_i32 rush_load_run_##bits(const void *p, int n) {                                 \
        return rush_load_lanes_##bits(p, 1, n);                                                    \
    }                                                                                              \
    RUSH_INLINE void rush_store_run_##bits(void *p, int n, v_i32 x) {                              \
        rush_store_lanes_##bits(p, 1, n, x);                                                       \
    }
#endif

RUSH_DEFINE_PACKED_RUN(8)
RUSH_DEFINE_PACKED_RUN(16)
RUSH_DEFINE_RUN(32, i32)
#if RUSH_HAS_64
RUSH_DEFINE_RUN(64, i64)
#endif

/* Strides from 2 to RUSH_LANES. The elements lie in `stride` windows of one vector each. If no two
 * of them fall on the same lane, masked loads can merge all windows into one register, and a
 * single permutation sorts it. An odd stride has that property. An even one meets the same lanes
 * in several rounds, so each round's windows start one element earlier than the last one's:
 *
 *     stride 2, 4 lanes     memory    a . b . c . d
 *                           window 0  a . b .
 *                           window 1        . c . d      merged: a c b d
 *
 * Stores do the reverse. With a constant stride all of this arithmetic folds away. */

#if RUSH_AVX
RUSH_INLINE int rush_rounds(int stride) { return stride & -stride; }

RUSH_INLINE int rush_window_start(int stride, int window) {
    return window * RUSH_LANES - window * rush_rounds(stride) / stride;
}

#define RUSH_DEFINE_SPACED(bits, I)                                                                \
    /* The number of the element in each lane of a window. Gaps have numbers above any n. */       \
    RUSH_INLINE v_##I rush_window_elements_##bits(int stride, int start) {                         \
        v_##I offsets = rush_lanes_##I + start;                                                    \
        return offsets / stride + offsets % stride * RUSH_LANES;                                   \
    }                                                                                              \
    RUSH_INLINE v_##I rush_load_spaced_##bits(const rush_element_##bits *p, int stride, int n) {   \
        v_##I merged = {0};                                                                        \
        RUSH_UNROLLED for (int window = 0; window < stride; window++) {                            \
            int start = rush_window_start(stride, window);                                         \
            v_##I elements = rush_window_elements_##bits(stride, start);                           \
            merged = rush_load_masked_##bits((const void *)(p + start),                            \
                                             RUSH_LANES_BELOW_##bits(elements, n), merged);        \
        }                                                                                          \
        v_##I round = rush_lanes_##I * rush_rounds(stride) / RUSH_LANES;                           \
        return RUSH_PERMUTE(merged, (rush_lanes_##I * stride + round) % RUSH_LANES);               \
    }                                                                                              \
    RUSH_INLINE void rush_store_spaced_##bits(rush_element_##bits *p, int stride, int n,           \
                                              v_##I x) {                                           \
        int rounds = rush_rounds(stride), per_round = RUSH_LANES / rounds, odd = stride / rounds;  \
        int inverse = odd * odd * odd; /* modulo 16 */                                             \
        v_##I merged = RUSH_PERMUTE(x, rush_lanes_##I % rounds * per_round +                       \
                                           rush_lanes_##I / rounds * inverse % per_round);         \
        RUSH_UNROLLED for (int window = 0; window < stride; window++) {                            \
            int start = rush_window_start(stride, window);                                         \
            v_##I elements = rush_window_elements_##bits(stride, start);                           \
            rush_store_masked_##bits((void *)(p + start), RUSH_LANES_BELOW_##bits(elements, n),    \
                                     merged);                                                      \
        }                                                                                          \
    }

RUSH_DEFINE_SPACED(32, i32)
#if RUSH_HAS_64
RUSH_DEFINE_SPACED(64, i64)
#endif
#else
#define rush_load_spaced_32 rush_load_lanes_32
#define rush_load_spaced_64 rush_load_lanes_64
#define rush_store_spaced_32 rush_store_lanes_32
#define rush_store_spaced_64 rush_store_lanes_64
#endif
#define rush_load_spaced_8 rush_load_lanes_8
#define rush_load_spaced_16 rush_load_lanes_16
#define rush_store_spaced_8 rush_store_lanes_8
#define rush_store_spaced_16 rush_store_lanes_16

/* The choice among these is a macro, so that the parser drops the forms that a literal stride does
 * not need, before the inliner has to copy them. */

#define RUSH_IS_SPACED(stride) RUSH_KNOWN((stride) >= 2 && (stride) <= RUSH_LANES)
#define RUSH_REVERSE(I, x, n) RUSH_PERMUTE(x, ((n) - 1 - rush_lanes_##I) & (RUSH_LANES - 1))
#define RUSH_SOURCE(bits, p) ((const rush_element_##bits *)(p))
#define RUSH_TARGET(bits, p) ((rush_element_##bits *)(p))

/* clang-format off */
#define RUSH_LOAD(bits, I, p, stride, n)                                                           \
    (RUSH_KNOWN((stride) == 0)    ? v_splat_##I(*RUSH_SOURCE(bits, p))                             \
     : (stride) == 1              ? rush_load_run_##bits(p, n)                                     \
     : RUSH_KNOWN((stride) == -1) ?                                                                \
           RUSH_REVERSE(I, rush_load_run_##bits(RUSH_SOURCE(bits, p) + 1 - (n), n), n)             \
     : RUSH_IS_SPACED(stride)     ? rush_load_spaced_##bits(RUSH_SOURCE(bits, p), (int)(stride), n)\
                                  : rush_load_lanes_##bits(RUSH_SOURCE(bits, p), stride, n))

#define RUSH_STORE(bits, I, p, stride, n, x)                                                       \
    (RUSH_KNOWN((stride) == 0)    ? (void)(*RUSH_TARGET(bits, p) = (x)[(n) - 1])                   \
     : (stride) == 1              ? rush_store_run_##bits(p, n, x)                                 \
     : RUSH_KNOWN((stride) == -1) ?                                                                \
           rush_store_run_##bits(RUSH_TARGET(bits, p) + 1 - (n), n, RUSH_REVERSE(I, x, n))         \
     : RUSH_AVX512 && RUSH_IS_SPACED(stride) ?                                                     \
           rush_store_spaced_##bits(RUSH_TARGET(bits, p), (int)(stride), n, x)                     \
     : rush_store_lanes_##bits(RUSH_TARGET(bits, p), stride, n, x))
/* clang-format on */

#define v_load_u8(p, stride, n) RUSH_LOAD(8, i32, p, stride, n)
#define v_load_f16(p, stride, n) RUSH_LOAD(16, i32, p, stride, n)
#define v_load_i32(p, stride, n) RUSH_LOAD(32, i32, p, stride, n)
#define v_load_i64(p, stride, n) RUSH_LOAD(64, i64, p, stride, n)
#define v_load_bool(p, stride, n) v_cast_u8_bool(v_load_u8(p, stride, n))
#define v_load_i8(p, stride, n) v_cast_i32_i8(v_load_u8(p, stride, n))
#define v_load_i16(p, stride, n) v_cast_i32_i16(v_load_f16(p, stride, n))
#define v_load_f32(p, stride, n) ((v_f32)v_load_i32(p, stride, n))
#define v_load_f64(p, stride, n) ((v_f64)v_load_i64(p, stride, n))
#define v_load_bf16 v_load_f16
#define v_load_e4m3fn v_load_u8
#define v_load_e5m2 v_load_u8
#define v_load_e4m3fnuz v_load_u8
#define v_load_e5m2fnuz v_load_u8
#define v_load_e8m0fnu v_load_u8

#define v_store_u8(p, stride, n, x) RUSH_STORE(8, i32, p, stride, n, x)
#define v_store_i16(p, stride, n, x) RUSH_STORE(16, i32, p, stride, n, x)
#define v_store_i32(p, stride, n, x) RUSH_STORE(32, i32, p, stride, n, x)
#define v_store_i64(p, stride, n, x) RUSH_STORE(64, i64, p, stride, n, x)
#define v_store_bool(p, stride, n, x) v_store_u8(p, stride, n, v_cast_bool_u8(x))
#define v_store_f32(p, stride, n, x) v_store_i32(p, stride, n, (v_i32)(x))
#define v_store_f64(p, stride, n, x) v_store_i64(p, stride, n, (v_i64)(x))
#define v_store_f16 v_store_i16
#define v_store_bf16 v_store_i16
#define v_store_i8 v_store_u8
#define v_store_e4m3fn v_store_u8
#define v_store_e5m2 v_store_u8
#define v_store_e4m3fnuz v_store_u8
#define v_store_e5m2fnuz v_store_u8
#define v_store_e8m0fnu v_store_u8

RUSH_INLINE void v_store_as_f16(void *p, int n, v_f32 x) {
#if RUSH_AVX
    if (n == RUSH_LANES) {
        const rush_packed_16 packed = rush_halves_of(x);
        __builtin_memcpy(p, &packed, 2 * RUSH_LANES);
        return;
    }
#endif
    v_store_f16(p, 1, n, v_cast_f32_f16(x));
}

RUSH_INLINE v_f32 v_load_from_f16(const void *p, int n) {
#if RUSH_AVX && !RUSH_HAS_64
    typedef rush_packed_16 unaligned __attribute__((aligned(1)));
    if (n == RUSH_LANES) {
        RUSH_RETURN_UNARY(v_f32, "vcvtph2ps", *(const unaligned *)p);
    }
#endif
    return v_cast_f16_f32(v_load_f16(p, 1, n));
}

/* On AVX2 one shuffle of bytes both spreads and shifts the elements, in either direction. */
#define RUSH_SHUFFLES_BF16 (RUSH_VECTOR_BYTES == 32 && !RUSH_HAS_64)

RUSH_INLINE v_f32 v_load_from_bf16(const void *p, int n) {
#if RUSH_SHUFFLES_BF16
    typedef char bytes RUSH_VECTOR(32);
    if (n == RUSH_LANES) {
        const v_i32 high_halves = rush_lanes_i32 * 0x02020000 + 0x01008080;
        bytes twice;
        __asm__("vbroadcasti128 %1, %0" : "=x"(twice) : "m"(*(const char (*)[16])p));
        return (v_f32)__builtin_ia32_pshufb256(twice, (bytes)high_halves);
    }
#endif
    return v_cast_bf16_f32(v_load_bf16(p, 1, n));
}

RUSH_INLINE void v_store_as_bf16(void *p, int n, v_f32 x) {
#if RUSH_SHUFFLES_BF16
    if (n == RUSH_LANES) {
        const rush_packed_16 packed = rush_pack_halves((v_i32)rush_rounded_bits(x), 1);
        __builtin_memcpy(p, &packed, sizeof packed);
        return;
    }
#endif
    v_store_bf16(p, 1, n, v_cast_f32_bf16(x));
}

#if !RUSH_HAS_64
typedef long long rush_longs RUSH_VECTOR(RUSH_VECTOR_BYTES) __attribute__((aligned(1)));
RUSH_DEFINE_WIDENING(rush_longs_of_i32, rush_half_i32, rush_longs, "vpmovsxdq")

RUSH_INLINE void v_store_as_i64(void *p, int n, v_i32 x) {
    if (RUSH_RARELY(n != RUSH_LANES)) {
        for (int i = 0; i < n; i++) ((long long *)p)[i] = x[i];
        return;
    }
    ((rush_longs *)p)[0] = rush_longs_of_i32(RUSH_LOW(x));
    ((rush_longs *)p)[1] = rush_longs_of_i32(RUSH_HIGH(x));
}
#endif

/* Writes to memory without first reading the line into the cache. */
RUSH_INLINE void v_bypass_f32(void *p, int n, v_f32 x) {
#if RUSH_AVX && !RUSH_HAS_64
    if (n == RUSH_LANES && (__UINTPTR_TYPE__)p % RUSH_VECTOR_BYTES == 0) {
        __asm__("vmovntps %1, %0" : "=m"(*(v_f32 *)p) : "v"(x));
        return;
    }
#endif
    v_store_f32(p, 1, n, x);
}

/* Such writes are not in order with the others, so another thread could miss them. */
RUSH_INLINE void v_end_bypass(void) {
#if RUSH_AVX
    __asm__ volatile("sfence" ::: "memory");
#endif
}

/* Rows of 2 to 4 words, and a vector for each of their columns. */

#define RUSH_EVEN_LANE(i) (2 * (i))
#define RUSH_ODD_LANE(i) (2 * (i) + 1)

RUSH_INLINE v_i32 rush_unzip(v_i32 a, v_i32 b, int odd) {
    return odd ? RUSH_SHUFFLE(a, b, RUSH_LIST_LANES(RUSH_ODD_LANE, 0))
               : RUSH_SHUFFLE(a, b, RUSH_LIST_LANES(RUSH_EVEN_LANE, 0));
}

/* The kth vector of n rows, with zeros beyond them. */
RUSH_INLINE v_i32 rush_rows_at(const void *p, int n, int length, int k) {
    const int *start = (const int *)p + k * RUSH_LANES;
    if (!RUSH_RARELY(n != RUSH_LANES)) return *(const rush_unaligned_32 *)start;
    const int rest = n * length - k * RUSH_LANES;
    if (rest <= 0) return (v_i32){0};
    return rush_load_run_32(start, rest < RUSH_LANES ? rest : RUSH_LANES);
}

RUSH_INLINE v_i32 v_load_column_of_2(const void *p, int n, int column) {
    return rush_unzip(rush_rows_at(p, n, 2, 0), rush_rows_at(p, n, 2, 1), column);
}

/* The column of each lane in the kth vector of rows of three. No column meets a lane twice. */
RUSH_INLINE v_i32 rush_columns_of_3(int k) { return (rush_lanes_i32 + k * RUSH_LANES) % 3; }

RUSH_INLINE v_i32 v_load_column_of_3(const void *p, int n, int column) {
    const v_i32 rows[] = {rush_rows_at(p, n, 3, 0), rush_rows_at(p, n, 3, 1),
                          rush_rows_at(p, n, 3, 2)};
    v_i32 merged = v_select_i32(rush_columns_of_3(0) == column, rows[0],
                                v_select_i32(rush_columns_of_3(1) == column, rows[1], rows[2]));
    return RUSH_PERMUTE(merged, (rush_lanes_i32 * 3 + column) & (RUSH_LANES - 1));
}

RUSH_INLINE v_i32 v_load_column_of_4(const void *p, int n, int column) {
    const v_i32 rows[] = {rush_rows_at(p, n, 4, 0), rush_rows_at(p, n, 4, 1),
                          rush_rows_at(p, n, 4, 2), rush_rows_at(p, n, 4, 3)};
    return rush_unzip(rush_unzip(rows[0], rows[1], column & 1),
                      rush_unzip(rows[2], rows[3], column & 1), column >> 1);
}

#define RUSH_ZIPPED_LANE(i) ((i) / 2 + (i) % 2 * RUSH_LANES)
#define RUSH_ZIP(a, b, first) RUSH_SHUFFLE(a, b, RUSH_LIST_LANES(RUSH_ZIPPED_LANE, first))

RUSH_OUTLINE void rush_store_some_rows(void *p, int n, const v_i32 *columns, int length) {
    for (int k = 0; k < length; k++) rush_store_lanes_32((int *)p + k, length, n, columns[k]);
}

RUSH_INLINE void v_store_rows_of_2(void *p, int n, v_i32 a, v_i32 b) {
    if (RUSH_RARELY(n != RUSH_LANES)) {
        rush_store_some_rows(p, n, (v_i32[]){a, b}, 2);
        return;
    }
    ((rush_unaligned_32 *)p)[0] = RUSH_ZIP(a, b, 0);
    ((rush_unaligned_32 *)p)[1] = RUSH_ZIP(a, b, RUSH_LANES);
}

/* Element r of column k belongs in lane (3 r + k) % RUSH_LANES, and 11 is a third modulo 16. */
RUSH_INLINE void v_store_rows_of_3(void *p, int n, v_i32 a, v_i32 b, v_i32 c) {
    if (RUSH_RARELY(n != RUSH_LANES)) {
        rush_store_some_rows(p, n, (v_i32[]){a, b, c}, 3);
        return;
    }
    a = RUSH_PERMUTE(a, rush_lanes_i32 * 11 & (RUSH_LANES - 1));
    b = RUSH_PERMUTE(b, (rush_lanes_i32 - 1) * 11 & (RUSH_LANES - 1));
    c = RUSH_PERMUTE(c, (rush_lanes_i32 - 2) * 11 & (RUSH_LANES - 1));
    RUSH_UNROLLED for (int k = 0; k < 3; k++) {
        v_i32 column = rush_columns_of_3(k);
        ((rush_unaligned_32 *)p)[k] = v_select_i32(column == 0, a, v_select_i32(column == 1, b, c));
    }
}

RUSH_INLINE void v_store_rows_of_4(void *p, int n, v_i32 a, v_i32 b, v_i32 c, v_i32 d) {
    if (RUSH_RARELY(n != RUSH_LANES)) {
        rush_store_some_rows(p, n, (v_i32[]){a, b, c, d}, 4);
        return;
    }
    v_store_rows_of_2(p, n, RUSH_ZIP(a, c, 0), RUSH_ZIP(b, d, 0));
    v_store_rows_of_2((rush_unaligned_32 *)p + 2, n, RUSH_ZIP(a, c, RUSH_LANES),
                      RUSH_ZIP(b, d, RUSH_LANES));
}

#if RUSH_HAS_64
/* Scalar loads, since the gather instructions are slower than those on many processors. */
#define RUSH_GATHERED_LANE(i) elements[offsets[i]]

#define RUSH_DEFINE_GATHER(T, bits)                                                                \
    RUSH_MAY_INLINE v_##T v_gather_##T(const void *p, v_i64 offsets, int n) {                      \
        const rush_element_##bits *elements = p;                                                   \
        offsets = v_live_i64(offsets, v_splat_i64(offsets[0]), n);                                 \
        return (v_##T){RUSH_LIST_LANES(RUSH_GATHERED_LANE, 0)};                                    \
    }

RUSH_DEFINE_GATHER(u8, 8)
RUSH_DEFINE_GATHER(f16, 16)
RUSH_DEFINE_GATHER(i32, 32)
RUSH_DEFINE_GATHER(i64, 64)

#define v_gather_bool(p, offsets, n) v_cast_u8_bool(v_gather_u8(p, offsets, n))
#define v_gather_i8(p, offsets, n) v_cast_i32_i8(v_gather_u8(p, offsets, n))
#define v_gather_i16(p, offsets, n) v_cast_i32_i16(v_gather_f16(p, offsets, n))
#define v_gather_f32(p, offsets, n) ((v_f32)v_gather_i32(p, offsets, n))
#define v_gather_f64(p, offsets, n) ((v_f64)v_gather_i64(p, offsets, n))
#define v_gather_bf16 v_gather_f16
#define v_gather_e4m3fn v_gather_u8
#define v_gather_e5m2 v_gather_u8
#define v_gather_e4m3fnuz v_gather_u8
#define v_gather_e5m2fnuz v_gather_u8
#define v_gather_e8m0fnu v_gather_u8
#endif
