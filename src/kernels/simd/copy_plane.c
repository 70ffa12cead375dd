/* Copies two axes: row by row, or in tiles where the two sides are dense along different axes. */
#include <stdlib.h>

#include "kernels/movers.h"
#include "kernels/simd/lanes.h"
#include "kernels/specialize.h"
#include "support/memory.h"

enum { CACHE_LINE = 64, TILE = 32, SHORT_ROW = 8, LONGEST_BUFFERED = 16 };

RUSH_TEMPLATE void copy_row(int64_t bytes, char *restrict target, const char *restrict source,
                            rush_axis columns) {
    if (columns.source_step == 0 && columns.target_step == bytes) { /* a fill, for the vectoriser */
        for (int64_t c = 0; c < columns.size; c++)
            memcpy(target + c * bytes, source, (size_t)bytes);
        return;
    }
#pragma GCC unroll 4
    for (int64_t c = 0; c < columns.size; c++)
        memcpy(target + c * columns.target_step, source + c * columns.source_step, (size_t)bytes);
}

RUSH_TEMPLATE void copy_rows(int64_t bytes, char *target, const char *source, rush_axis rows,
                             rush_axis columns) {
    for (int64_t r = 0; r < rows.size; r++)
        copy_row(bytes, target + r * rows.target_step, source + r * rows.source_step, columns);
}

/* A square of 4-byte items, SIDE to a side. */
#ifdef __AVX2__
enum { SIDE = 8 };

static inline void transpose_square(char *target, int64_t target_step, const char *source,
                                    int64_t source_step) {
#pragma GCC unroll 2
    for (int half = 0; half < 2; half++, source += 16, target += 4 * target_step) {
        __m256 lines[4];
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++)
            lines[i] = _mm256_loadu2_m128((const float *)(source + (i + 4) * source_step),
                                          (const float *)(source + i * source_step));
        __m256 low[] = {_mm256_unpacklo_ps(lines[0], lines[2]),
                        _mm256_unpacklo_ps(lines[1], lines[3])};
        __m256 high[] = {_mm256_unpackhi_ps(lines[0], lines[2]),
                         _mm256_unpackhi_ps(lines[1], lines[3])};
        _mm256_storeu_ps((float *)target, _mm256_unpacklo_ps(low[0], low[1]));
        _mm256_storeu_ps((float *)(target + target_step), _mm256_unpackhi_ps(low[0], low[1]));
        _mm256_storeu_ps((float *)(target + 2 * target_step), _mm256_unpacklo_ps(high[0], high[1]));
        _mm256_storeu_ps((float *)(target + 3 * target_step), _mm256_unpackhi_ps(high[0], high[1]));
    }
}
#else
enum { SIDE = 4 };

static inline u32s interleave(u32s a, u32s b, int first) {
    return (u32s){a[first], b[first], a[first + 1], b[first + 1]};
}

static inline void transpose_square(char *target, int64_t target_step, const char *source,
                                    int64_t source_step) {
    u32s lines[4];
    for (int i = 0; i < 4; i++) lines[i] = *(const u32s *)(source + i * source_step);
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++)
        *(u32s *)(target + i * target_step) =
            interleave(interleave(lines[0], lines[2], i & 2), interleave(lines[1], lines[3], i & 2),
                       2 * (i & 1));
}
#endif

/* At least SIDE to a side. The last squares overlap their neighbours rather than stick out. */
static void transpose_tile(char *target, const char *source, rush_axis rows, rush_axis columns) {
    for (int64_t next_row = 0; next_row < rows.size; next_row += SIDE) {
        int64_t r = RUSH_MIN(next_row, rows.size - SIDE);
        for (int64_t next_column = 0; next_column < columns.size; next_column += SIDE) {
            int64_t c = RUSH_MIN(next_column, columns.size - SIDE);
            transpose_square(target + r * rows.target_step + 4 * c, rows.target_step,
                             source + c * columns.source_step + 4 * r, columns.source_step);
        }
    }
}

/* A whole tile of other items goes through a buffer: lines that lie a power of two apart would
 * evict each other before their other items were used. */
RUSH_TEMPLATE void transpose_buffered(int64_t bytes, char *target, int64_t target_step,
                                      const char *source, int64_t source_step) {
    char buffer[TILE * TILE * LONGEST_BUFFERED];
    if (bytes > LONGEST_BUFFERED) __builtin_unreachable();
    int64_t line = TILE * bytes;
    for (int64_t c = 0; c < TILE; c++)
        memcpy(buffer + c * line, source + c * source_step, (size_t)line);
    copy_rows(bytes, target, buffer, (rush_axis){TILE, target_step, bytes},
              (rush_axis){TILE, bytes, line});
}

static void copy_tile(char *target, const char *source, rush_axis rows, rush_axis columns,
                      int64_t bytes) {
    bool transposed = rows.source_step == bytes && columns.target_step == bytes;
    if (transposed && bytes == 4 && rows.size >= SIDE && columns.size >= SIDE) {
        transpose_tile(target, source, rows, columns);
        return;
    }
    if (transposed && bytes <= LONGEST_BUFFERED && rows.size == TILE && columns.size == TILE) {
        RUSH_FOR_SIZE(bytes, transpose_buffered, target, rows.target_step, source,
                      columns.source_step);
        return;
    }
    bool turned = columns.size < SHORT_ROW && rows.size > columns.size;
    RUSH_FOR_SIZE(bytes, copy_rows, target, source, turned ? columns : rows,
                  turned ? rows : columns);
}

void RUSH_PER_ISA(rush_copy_plane)(char *target, const char *source, rush_axis rows,
                                   rush_axis columns, int64_t item_bytes) {
    bool crossed = item_bytes < CACHE_LINE && rows.source_step != 0 &&
                   llabs(rows.source_step) < llabs(columns.source_step);
    if (!crossed && columns.size >= SHORT_ROW) {
        copy_tile(target, source, rows, columns, item_bytes);
        return;
    }
    /* A thin plane gets longer tiles, so that each is still worth its call. */
    int64_t height = columns.size < SHORT_ROW ? 8 * TILE : TILE;
    int64_t width = rows.size < SHORT_ROW ? 8 * TILE : TILE;
    for (int64_t r = 0; r < rows.size; r += height) {
        rush_axis tile_rows = rows, tile_columns = columns;
        tile_rows.size = RUSH_MIN(height, rows.size - r);
        for (int64_t c = 0; c < columns.size; c += width) {
            tile_columns.size = RUSH_MIN(width, columns.size - c);
            copy_tile(target + r * rows.target_step + c * columns.target_step,
                      source + r * rows.source_step + c * columns.source_step, tile_rows,
                      tile_columns, item_bytes);
        }
    }
}
