/* Winograd's transforms, with a channel or a filter in each lane, around the tiles of a product. */
#define REAL_BYTES 4
#include "kernels/simd/product_tile.h"
#include "kernels/winograd.h"
#include "support/scratch.h"

enum {
    SIDE = 4,
    POINTS = RUSH_WINOGRAD_POINTS,
    BLOCK_PATCHES = 24, /* their sums stay in the first cache */
    SUM_PITCH = POINTS * PANEL + LINE,
};

TEMPLATE void transform_taps(vec *points, const vec *taps, int to, int from) {
    const vec ends = taps[0] + taps[2 * from];
    points[0] = taps[0];
    points[to] = (ends + taps[from]) * 0.5F;
    points[2 * to] = (ends - taps[from]) * 0.5F;
    points[3 * to] = taps[2 * from];
}

static bool pack_panel(float *panel, const rush_convolution_plan *plan, int64_t filter) {
    const int64_t channels = plan->channels, width = RUSH_MIN(PANEL, plan->filters - filter);
    const int64_t per_channel = plan->channels_last ? 1 : 9;
    const int64_t per_tap = plan->channels_last ? channels : 1;
    float *weights = rush_scratch_take(sizeof(float) * PANEL * (size_t)plan->depth);
    if (!weights) return false;
    const rush_matrix source = rush_transposed(corner(&plan->weights, filter, 0));
    plan->kernels->pack(weights, &source, plan->depth, width);
    for (int64_t c = 0; c < channels; c++) {
        for (int64_t j = 0; j < width; j += LANES) {
            vec taps[9], columns[SIDE * 3], points[POINTS];
            UNROLLED for (int t = 0; t < 9; t++) taps[t] =
                load(weights + (c * per_channel + t * per_tap) * PANEL + j);
            UNROLLED for (int x = 0; x < 3; x++) transform_taps(columns + x, taps + x, 3, 3);
            UNROLLED for (int y = 0; y < SIDE; y++)
                transform_taps(points + SIDE * y, columns + 3 * y, 1, 1);
            UNROLLED for (int i = 0; i < POINTS; i++)
                store(panel + (i * channels + c) * PANEL + j, points[i]);
        }
    }
    return true;
}

/* Where a patch's first result lies. */
typedef struct {
    int64_t image, y, x;
} place;

static place place_of(const rush_array *result, int64_t patch) {
    const int64_t across = (result->sizes[RUSH_X] + 1) / 2, down = (result->sizes[RUSH_Y] + 1) / 2;
    return (place){patch / across / down, patch / across % down * 2, patch % across * 2};
}

TEMPLATE place next_place(const rush_array *result, place at) {
    if (at.x + 2 < result->sizes[RUSH_X]) return (place){at.image, at.y, at.x + 2};
    if (at.y + 2 < result->sizes[RUSH_Y]) return (place){at.image, at.y + 2, 0};
    return (place){at.image + 1, 0, 0};
}

/* The pixel's channels, or `outside` if there is no such pixel. */
TEMPLATE float *pixel_at(const rush_array *array, place at, int64_t y, int64_t x, float *outside) {
    y += at.y;
    x += at.x;
    if (y < 0 || y >= array->sizes[RUSH_Y] || x < 0 || x >= array->sizes[RUSH_X]) return outside;
    return (float *)array->data + (at.image * array->strides[RUSH_IMAGE] +
                                   y * array->strides[RUSH_Y] + x * array->strides[RUSH_X]);
}

TEMPLATE void transform_pixels(vec *v, int step) {
    const vec first = v[0] - v[2 * step], sum = v[step] + v[2 * step];
    const vec difference = v[2 * step] - v[step], last = v[step] - v[3 * step];
    v[0] = first;
    v[step] = sum;
    v[2 * step] = difference;
    v[3 * step] = last;
}

static void transform_patch(float *points, const rush_convolution_plan *plan, place at,
                            float *zeros) {
    const int64_t channels = plan->channels;
    const float *pixels[POINTS];
    UNROLLED for (int i = 0; i < POINTS; i++) pixels[i] =
        pixel_at(plan->input, at, i / SIDE - plan->y.padding, i % SIDE - plan->x.padding, zeros);
    for (int64_t c = 0; c < channels; c += LANES) {
        vec v[POINTS];
        UNROLLED for (int i = 0; i < POINTS; i++) v[i] = load(pixels[i] + c);
        UNROLLED for (int x = 0; x < SIDE; x++) transform_pixels(v + x, SIDE);
        UNROLLED for (int y = 0; y < SIDE; y++) transform_pixels(v + SIDE * y, 1);
        int64_t offset = c;
        UNROLLED for (int i = 0; i < POINTS; i++) {
            store(points + offset, v[i]);
            offset = opaque(offset + channels);
        }
    }
}

TEMPLATE void transform_sums(vec *v, int step) {
    v[0] = v[0] + (v[step] + v[2 * step]);
    v[step] = (v[step] - v[2 * step]) - v[3 * step];
}

/* Returns zeros, or NaN in the lanes of results that are not finite. */
TEMPLATE vec finish_patch(const float *sums, const rush_array *result, place at, int64_t width) {
    float spare[PANEL], *pixels[4];
    vec faults = {0};
    UNROLLED for (int i = 0; i < 4; i++) pixels[i] = pixel_at(result, at, i / 2, i % 2, spare);
    for (int64_t j = 0; j < width; j += LANES) {
        vec v[POINTS];
        UNROLLED for (int i = 0; i < POINTS; i++) v[i] = load(sums + i * PANEL + j);
        UNROLLED for (int x = 0; x < SIDE; x++) transform_sums(v + x, SIDE);
        UNROLLED for (int y = 0; y < 2; y++) transform_sums(v + SIDE * y, 1);
        UNROLLED for (int i = 0; i < 4; i++) store(pixels[i] + j, v[i / 2 * SIDE + i % 2]);
        faults += ((v[0] + v[1]) + (v[SIDE] + v[SIDE + 1])) * 0;
    }
    return faults;
}

static void multiply_points(float *sums, const rush_convolution_plan *plan, rush_matrix points,
                            int64_t patches, int64_t filter) {
    const int64_t channels = plan->channels, width = RUSH_MIN(PANEL, plan->filters - filter);
    const float *weights = plan->panels + filter * POINTS * channels;
    const bool streams = POINTS * channels * plan->filters > BLOCK;
    for (int i = 0; i < POINTS; i++) {
        for (int64_t c = 0; c < channels; c += RUSH_LONGEST_RUN) {
            const int64_t depth = RUSH_MIN(RUSH_LONGEST_RUN, channels - c);
            strip part = strip_of(
                corner(&points, 0, i * channels + c), (rush_matrix){(void *)weights, PANEL, 1},
                (rush_matrix){sums + i * PANEL, SUM_PITCH, 1}, patches, width, depth);
            part.accumulates = c > 0;
            weights += depth * PANEL;
            if (streams) part.ahead = upcoming_panel(weights, depth, patches);
            multiply_strip(&part);
        }
    }
}

static rush_status convolve(const rush_convolution_plan *plan, rush_winograd_part part) {
    const int64_t pitch = POINTS * plan->channels + LINE, count = part.patch_end - part.patch;
    const int64_t blocks = rush_divide_up(count, rush_chosen_tile(plan->choice, BLOCK_PATCHES) + 2);
    const int64_t block = rush_round_up(rush_divide_up(count, blocks), PANEL_ROWS);
    float *zeros =
        rush_scratch_take(sizeof(float) * (size_t)(plan->channels + block * (pitch + SUM_PITCH)));
    if (!zeros) return RUSH_NO_MEMORY;
    memset(zeros, 0, sizeof(float) * (size_t)plan->channels);
    float *points = zeros + plan->channels, *sums = points + block * pitch;
    vec faults = {0};
    for (int64_t patch = part.patch; patch < part.patch_end; patch += block) {
        const int64_t patches = RUSH_MIN(block, part.patch_end - patch);
        const place first = place_of(plan->result, patch);
        place at = first;
        for (int64_t i = 0; i < patches; i++, at = next_place(plan->result, at))
            transform_patch(points + i * pitch, plan, at, zeros);
        for (int64_t filter = part.filter; filter < part.filter_end; filter += PANEL) {
            multiply_points(sums, plan, (rush_matrix){points, pitch, 1}, patches, filter);
            rush_array result = *plan->result;
            result.data += sizeof(float) * (size_t)filter;
            at = first;
            for (int64_t i = 0; i < patches; i++, at = next_place(&result, at))
                faults += finish_patch(sums + i * SUM_PITCH, &result, at,
                                       RUSH_MIN(PANEL, plan->filters - filter));
        }
    }
    for (int lane = 0; lane < LANES; lane++)
        if (faults[lane] != 0) return RUSH_CHECK_FAILED;
    return RUSH_OK;
}

const rush_winograd_kernels RUSH_PER_ISA(rush_winograd) = {convolve, pack_panel};
