/* From a mask to the positions of its true elements, 64 elements at a time. */
#include "kernels/selection.h"
#include "kernels/simd/lanes.h"

enum { BLOCK = 64 };

static inline uint64_t block_bits(const uint8_t *mask) {
#if defined(__AVX512F__)
    __m512i bytes = _mm512_loadu_si512(mask);
    return _mm512_test_epi8_mask(bytes, bytes);
#elif defined(__AVX2__)
    typedef VECTOR_OF(uint8_t, 32) bytes;
    uint32_t low = (uint32_t)_mm256_movemask_epi8((__m256i)(*(const bytes *)mask == 0));
    uint32_t high = (uint32_t)_mm256_movemask_epi8((__m256i)(*(const bytes *)(mask + 32) == 0));
    return ~((uint64_t)high << 32 | low);
#else
    typedef VECTOR_OF(uint8_t, 16) bytes;
    uint64_t bits = 0;
    for (int i = 0; i < BLOCK; i += 16) {
        /* The product gathers the lowest bit of each byte in the top byte. */
        u64s gathered = (u64s)((*(const bytes *)(mask + i) != 0) & 1) * 0x0102040810204080U >> 56;
        bits |= (gathered[0] | gathered[1] << 8) << i;
    }
    return bits;
#endif
}

/* Free of branches, at the price of writing up to BLOCK entries. Returns how many are real. */
static inline int64_t expand_dense(int64_t *positions, uint64_t bits, int64_t first) {
    int64_t count = 0;
#if defined(__AVX512F__)
    i64s candidates = first + (i64s){0, 1, 2, 3, 4, 5, 6, 7};
#pragma GCC unroll 8
    for (int i = 0; i < BLOCK; i += 8, candidates += 8) {
        __mmask8 chosen = (__mmask8)(bits >> i);
        __m512i all = (__m512i)candidates;
        *(i64s *)(positions + count) = (i64s)_mm512_mask_compress_epi64(all, chosen, all);
        count += __builtin_popcount(chosen);
    }
#else
    typedef VECTOR_OF(int64_t, 32) four;
    static const four offsets[16] = {{0},    {0},       {1},       {0, 1},      {2},    {0, 2},
                                     {1, 2}, {0, 1, 2}, {3},       {0, 3},      {1, 3}, {0, 1, 3},
                                     {2, 3}, {0, 2, 3}, {1, 2, 3}, {0, 1, 2, 3}};
    static const uint8_t counts[16] = {0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4};
    four base = first + (four){0};
#pragma GCC unroll 16
    for (int i = 0; i < BLOCK; i += 4, base += 4) {
        *(four *)(positions + count) = base + offsets[bits >> i & 15];
        count += counts[bits >> i & 15];
    }
#endif
    return count;
}

void RUSH_PER_ISA(rush_compact_mask)(int64_t *positions, int64_t wanted, const uint8_t *mask,
                                     int64_t length) {
    /* With under one true element to a block, most blocks need no store at all. */
    bool sparse = wanted < length / BLOCK;
    int64_t count = 0;
    for (int64_t first = 0; first < length && count < wanted; first += BLOCK) {
        uint64_t bits;
        if (length - first >= BLOCK) {
            bits = block_bits(mask + first);
        } else {
            uint8_t padded[BLOCK] = {0};
            memcpy(padded, mask + first, (size_t)(length - first));
            bits = block_bits(padded);
        }
        if (!sparse && wanted - count >= BLOCK) {
            count += expand_dense(positions + count, bits, first);
            continue;
        }
        for (; bits && count < wanted; bits &= bits - 1)
            positions[count++] = first + __builtin_ctzll(bits);
    }
}
