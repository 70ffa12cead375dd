/* Depthwise convolution, with a channel in each lane. */
#define REAL_BYTES 4
#include "kernels/convolution.h"
#include "kernels/simd/product_lanes.h"
#include "support/scratch.h"

enum { TILE_PIXELS = 8, TAP_RUN = 64 /* the terms that are summed before they join the total */ };

/* At most one vector of channels. The weights have a row for each tap. */
typedef struct {
    const float *window, *weights;
    float *sums;
    const int64_t *pixel_offsets, *tap_offsets;
    int64_t weight_pitch, sum_pitch, taps;
    int channels;
} channel_slice;

TEMPLATE void convolve_pixels(channel_slice s, int64_t first, int count) {
    const float *pixels[TILE_PIXELS];
    UNROLLED for (int i = 0; i < count; i++) pixels[i] = s.window + s.pixel_offsets[first + i];
    for (int64_t start = 0; start < s.taps; start += TAP_RUN) {
        vec sums[TILE_PIXELS];
        UNROLLED for (int i = 0; i < count; i++) sums[i] = (vec){0};
        for (int64_t tap = start; tap < RUSH_MIN(s.taps, start + TAP_RUN); tap++) {
            vec weight = load(s.weights + tap * s.weight_pitch);
            int64_t offset = s.tap_offsets[tap];
            UNROLLED for (int i = 0; i < count; i++) {
                sums[i] = multiply_add(load(pixels[i] + offset), weight, sums[i]);
            }
        }
        UNROLLED for (int i = 0; i < count; i++) {
            float *target = s.sums + (first + i) * s.sum_pitch;
            if (start > 0) sums[i] += load_first(target, s.channels);
            store_first(target, sums[i], s.channels);
        }
    }
}

bool RUSH_PER_ISA(rush_convolve_depthwise)(const rush_convolution_plan *plan, const rush_box *box) {
    rush_taps window;
    if (!rush_open_window(&window, plan, box, RUSH_WINDOW_CHANNELS_LAST)) return false;
    const int64_t pixels = rush_box_pixels(box), *pixel_offsets = rush_pixel_offsets(&window, box);
    const int64_t channels = box->count[RUSH_CHANNEL], pitch = rush_round_up(channels, LANES);
    float *packed = rush_scratch_take(sizeof(float) * (size_t)(pitch * (plan->depth + pixels)));
    if (!pixel_offsets || !packed) return false;
    rush_matrix sums = rush_pixel_rows(plan, box, packed + pitch * plan->depth);
    rush_matrix weights = rush_transposed(corner(&plan->weights, box->first[RUSH_CHANNEL], 0));
    memset(packed, 0, sizeof(float) * (size_t)(pitch * plan->depth));
    plan->kernels->copy(&(rush_matrix){packed, pitch, 1}, &weights, plan->depth, channels);
    for (int64_t c = 0; c < pitch; c += LANES) {
        channel_slice slice = {window.data + c, packed + c,     element(&sums, 0, c),
                               pixel_offsets,   window.offsets, pitch,
                               sums.down,       plan->depth,    (int)RUSH_MIN(LANES, channels - c)};
        int64_t pixel = 0;
        for (; pixel + TILE_PIXELS <= pixels; pixel += TILE_PIXELS)
            convolve_pixels(slice, pixel, TILE_PIXELS);
        for (; pixel < pixels; pixel++) convolve_pixels(slice, pixel, 1);
    }
    rush_store_pixels(plan, box, sums);
    return true;
}
