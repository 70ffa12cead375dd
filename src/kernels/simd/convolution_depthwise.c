/* Depthwise convolution, with a channel in each lane. */
#define REAL_BYTES 4
#include "kernels/convolution.h"
#include "kernels/simd/product_lanes.h"
#include "support/scratch.h"

enum {
    TILE_PIXELS = 8,
    WIDEST_SHARED = 7, /* taps in a row, which fit in registers beside a tile */
    TAP_RUN = 64,      /* the terms that are summed before they join the total */
    SQUARE = 9         /* the taps of a 3 x 3 filter, which all fit in registers */
};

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

/* Neighbours in a row share what they load. The terms come in the same order as above. */
TEMPLATE void convolve_neighbours(channel_slice s, int64_t first, int count, int width) {
    const float *corner = s.window + s.pixel_offsets[first];
    const int64_t step = s.tap_offsets[1] - s.tap_offsets[0];
    vec sums[TILE_PIXELS], weights[WIDEST_SHARED];
    UNROLLED for (int i = 0; i < count; i++) sums[i] = (vec){0};
    for (int64_t tap = 0; tap < s.taps; tap += width) {
        UNROLLED for (int j = 0; j < width; j++) {
            weights[j] = load(s.weights + (tap + j) * s.weight_pitch);
        }
        int64_t at = s.tap_offsets[tap];
        UNROLLED for (int x = 0; x < count + width - 1; x++, at = opaque(at + step)) {
            const vec value = load(corner + at);
            UNROLLED for (int j = 0; j < width; j++) {
                if (x - j >= 0 && x - j < count)
                    sums[x - j] = multiply_add(value, weights[j], sums[x - j]);
            }
        }
    }
    UNROLLED for (int i = 0; i < count; i++) {
        store_first(s.sums + (first + i) * s.sum_pitch, sums[i], s.channels);
    }
}

/* A row's last tile overlaps the one before it. Rows are often a multiple of seven long. */
TEMPLATE void convolve_rows(channel_slice s, int64_t pixels, int64_t row, int width) {
    const int64_t tile = row % (TILE_PIXELS - 1) ? TILE_PIXELS : TILE_PIXELS - 1;
    for (int64_t start = 0; start < pixels; start += row) {
        for (int64_t x = 0; x < row; x += tile) {
            if (tile == TILE_PIXELS)
                convolve_neighbours(s, start + RUSH_MIN(x, row - tile), TILE_PIXELS, width);
            else
                convolve_neighbours(s, start + x, TILE_PIXELS - 1, width);
        }
    }
}

static void convolve_slice(const rush_convolution_plan *plan, const rush_box *box,
                           channel_slice s) {
    const int64_t pixels = rush_box_pixels(box), row = box->count[RUSH_X];
    const bool shares =
        plan->x.stride * plan->x.dilation == 1 && s.taps <= TAP_RUN &&
        (row % (TILE_PIXELS - 1) == 0 || row % TILE_PIXELS == 0 || row > 2 * TILE_PIXELS);
    if (shares && plan->x.taps == 5) {
        convolve_rows(s, pixels, row, 5);
    } else if (shares && plan->x.taps == WIDEST_SHARED) {
        convolve_rows(s, pixels, row, WIDEST_SHARED);
    } else {
        int64_t pixel = 0;
        for (; pixel + TILE_PIXELS <= pixels; pixel += TILE_PIXELS)
            convolve_pixels(s, pixel, TILE_PIXELS);
        for (; pixel < pixels; pixel++) convolve_pixels(s, pixel, 1);
    }
}

/* rows[r] is the input that row r of the taps meets. Only a `careful` pixel may reach past it. */
TEMPLATE vec square_at(const float *const *rows, const int64_t *pitches, const vec *weights,
                       int64_t x, int64_t width, bool careful) {
    vec sums[3] = {{0}};
    UNROLLED for (int tap = 0; tap < SQUARE; tap++) {
        const int r = tap / 3;
        const int64_t column = x + tap % 3;
        const bool inside = !careful || (column >= 0 && column < width);
        sums[r] = multiply_add(inside ? load(rows[r] + column * pitches[r]) : (vec){0},
                               weights[tap], sums[r]);
    }
    return sums[0] + sums[1] + sums[2];
}

/* One vector of channels along a row of results. */
static void convolve_row(const rush_convolution_plan *plan, const float *image, int64_t y,
                         int64_t first, int64_t end, const float *packed, int64_t weight_pitch,
                         float *result) {
    static const float zeros[LANES];
    const int64_t *sizes = plan->input->sizes, *strides = plan->input->strides;
    const int64_t width = sizes[RUSH_X], stride = plan->x.stride;
    const int64_t result_pitch = plan->result->strides[RUSH_X];
    const float *rows[3];
    int64_t pitches[3];
    vec weights[SQUARE];
    UNROLLED for (int tap = 0; tap < SQUARE; tap++) weights[tap] =
        load(packed + tap * weight_pitch);
    UNROLLED for (int r = 0; r < 3; r++) {
        const int64_t row = y * plan->y.stride - plan->y.padding + r;
        const bool inside = row >= 0 && row < sizes[RUSH_Y];
        rows[r] = inside ? image + row * strides[RUSH_Y] : zeros;
        pitches[r] = inside ? strides[RUSH_X] : 0;
    }
    int64_t x = first * stride - plan->x.padding;
    const int64_t next_input = strides[RUSH_Y], next_result = plan->result->strides[RUSH_Y];
    for (int64_t i = first; i < end; i++, x += stride) {
        /* The hardware follows no walk that takes one vector from each pixel. */
        prefetch(rows[2], x * pitches[2] + next_input);
        prefetch(result, i * result_pitch + next_result);
        store(result + i * result_pitch, x >= 0 && x + 2 < width
                                             ? square_at(rows, pitches, weights, x, width, false)
                                             : square_at(rows, pitches, weights, x, width, true));
    }
}

static void convolve_in_place(const rush_convolution_plan *plan, const rush_box *box,
                              const float *packed, int64_t weight_pitch) {
    const int64_t *first = box->first, *count = box->count;
    const int64_t *from = plan->input->strides, *to = plan->result->strides;
    for (int64_t image = first[RUSH_IMAGE]; image < first[RUSH_IMAGE] + count[RUSH_IMAGE];
         image++) {
        const float *input =
            (const float *)plan->input->data + image * from[RUSH_IMAGE] + first[RUSH_CHANNEL];
        float *result = (float *)plan->result->data + image * to[RUSH_IMAGE] + first[RUSH_CHANNEL];
        for (int64_t y = first[RUSH_Y]; y < first[RUSH_Y] + count[RUSH_Y]; y++)
            for (int64_t c = 0; c < count[RUSH_CHANNEL]; c += LANES)
                convolve_row(plan, input + c, y, first[RUSH_X], first[RUSH_X] + count[RUSH_X],
                             packed + c, weight_pitch, result + y * to[RUSH_Y] + c);
    }
}

bool RUSH_PER_ISA(rush_convolve_depthwise)(const rush_convolution_plan *plan, const rush_box *box) {
    const int64_t channels = box->count[RUSH_CHANNEL], pitch = rush_round_up(channels, LANES);
    float *packed = rush_scratch_take(sizeof(float) * (size_t)(pitch * plan->depth));
    if (!packed) return false;
    rush_matrix weights = rush_transposed(corner(&plan->weights, box->first[RUSH_CHANNEL], 0));
    memset(packed, 0, sizeof(float) * (size_t)(pitch * plan->depth));
    plan->kernels->copy(&(rush_matrix){packed, pitch, 1}, &weights, plan->depth, channels);
    if (rush_is_square_in_place(plan)) {
        convolve_in_place(plan, box, packed, pitch);
        return true;
    }
    rush_taps window;
    if (!rush_open_window(&window, plan, box, RUSH_WINDOW_CHANNELS_LAST)) return false;
    const int64_t pixels = rush_box_pixels(box), *pixel_offsets = rush_pixel_offsets(&window, box);
    float *spare = rush_scratch_take(sizeof(float) * (size_t)(pitch * pixels));
    if (!pixel_offsets || !spare) return false;
    rush_matrix sums = rush_pixel_rows(plan, box, spare);
    for (int64_t c = 0; c < pitch; c += LANES) {
        channel_slice slice = {window.data + c, packed + c,     element(&sums, 0, c),
                               pixel_offsets,   window.offsets, pitch,
                               sums.down,       plan->depth,    (int)RUSH_MIN(LANES, channels - c)};
        convolve_slice(plan, box, slice);
    }
    rush_store_pixels(plan, box, sums);
    return true;
}
