/* The gradient of weights whose groups have too few filters to fill a vector. A tile keeps the sums
 * of a few weights in registers while it walks over the pixels of a box. The last tile repeats the
 * last weight, and drops those sums. */
#define REAL_BYTES 4
#include "kernels/convolution.h"
#include "kernels/simd/product_lanes.h"
#include "support/scratch.h"

enum {
    MOST_WEIGHTS = 9, /* in a tile */
    MOST_FILTERS = 4,
    PIXEL_RUN = 128, /* the terms that are summed before they join the total */
};

TEMPLATE void find_weights(const float **starts, const rush_taps *window, int64_t first,
                           int64_t depth, int count) {
    UNROLLED for (int w = 0; w < count; w++) starts[w] =
        window->data + window->offsets[RUSH_MIN(first + w, depth - 1)];
}

/* A channel in each lane ----------------------------------------------------------------------- */

static void add_channel_tile(const rush_taps *window, const int64_t *pixel_offsets, int64_t pixels,
                             rush_matrix given, rush_matrix sums, int64_t first, int64_t depth) {
    const float *starts[MOST_WEIGHTS];
    vec totals[MOST_WEIGHTS] = {{0}};
    find_weights(starts, window, first, depth, MOST_WEIGHTS);
    for (int64_t pixel = 0; pixel < pixels; pixel++) {
        const vec factor = load((const float *)given.data + pixel * given.down);
        const int64_t offset = pixel_offsets[pixel];
        UNROLLED for (int w = 0; w < MOST_WEIGHTS; w++) totals[w] =
            multiply_add(load(starts[w] + offset), factor, totals[w]);
    }
    UNROLLED for (int w = 0; w < MOST_WEIGHTS; w++) {
        if (first + w >= depth) break;
        float *target = element(&sums, first + w, 0);
        store(target, load(target) + totals[w]);
    }
}

bool RUSH_PER_ISA(rush_add_depthwise_gradient)(const rush_convolution_plan *plan,
                                               const rush_box *box, rush_matrix sums) {
    rush_taps window;
    if (!rush_open_window(&window, plan, box, RUSH_WINDOW_CHANNELS_LAST)) return false;
    const int64_t pixels = rush_box_pixels(box), *pixel_offsets = rush_pixel_offsets(&window, box);
    const rush_matrix given = rush_load_pixels(plan, box);
    if (!pixel_offsets || !given.data) return false;
    for (int64_t pixel = 0; pixel < pixels; pixel += PIXEL_RUN) {
        for (int64_t c = 0; c < box->count[RUSH_CHANNEL]; c += LANES) {
            const rush_taps channels = {.data = window.data + c, .offsets = window.offsets};
            for (int64_t first = 0; first < plan->depth; first += MOST_WEIGHTS)
                add_channel_tile(&channels, pixel_offsets + pixel,
                                 RUSH_MIN(PIXEL_RUN, pixels - pixel), corner(&given, pixel, c),
                                 corner(&sums, 0, c), first, plan->depth);
        }
    }
    return true;
}

/* A pixel in each lane ------------------------------------------------------------------------- */

/* The rows of the window and of the gradient that is given are contiguous. */
typedef struct {
    rush_taps window;
    const float *given;
    int64_t strides[RUSH_IMAGE_RANK]; /* of `given` */
    const int64_t *count;
    int64_t depth;
    rush_matrix sums;
} plane_box;

TEMPLATE void add_pixels(vec *totals, const float *const *starts, int64_t offset,
                         const float *given, int64_t plane, int weights, int filters, int count) {
    vec terms[MOST_WEIGHTS];
    UNROLLED for (int w = 0; w < weights; w++) terms[w] = load_some(starts[w] + offset, count);
    UNROLLED for (int f = 0; f < filters; f++) {
        const vec factor = load_some(given + f * plane, count);
        UNROLLED for (int w = 0; w < weights; w++) totals[w * filters + f] =
            multiply_add(terms[w], factor, totals[w * filters + f]);
    }
}

TEMPLATE void add_plane_tile(const plane_box *box, int64_t first, int weights, int filters) {
    const float *starts[MOST_WEIGHTS];
    vec totals[MOST_WEIGHTS * MOST_FILTERS];
    find_weights(starts, &box->window, first, box->depth, weights);
    UNROLLED for (int i = 0; i < weights * filters; i++) totals[i] = (vec){0};
    const int64_t *from = box->window.strides, plane = box->strides[RUSH_CHANNEL];
    const int rest = (int)(box->count[RUSH_X] % LANES);
    const int64_t whole = box->count[RUSH_X] - rest;
    for (int64_t image = 0; image < box->count[RUSH_IMAGE]; image++) {
        for (int64_t y = 0; y < box->count[RUSH_Y]; y++) {
            const int64_t row = image * from[RUSH_IMAGE] + y * from[RUSH_Y];
            const float *given =
                box->given + (image * box->strides[RUSH_IMAGE] + y * box->strides[RUSH_Y]);
            for (int64_t x = 0; x < whole; x += LANES)
                add_pixels(totals, starts, opaque(row + x), given + x, plane, weights, filters,
                           LANES);
            if (rest)
                add_pixels(totals, starts, row + whole, given + whole, plane, weights, filters,
                           rest);
        }
    }
    UNROLLED for (int w = 0; w < weights; w++) {
        if (first + w >= box->depth) break;
        float *target = element(&box->sums, first + w, 0);
        const vec sums = sum_each(totals + w * filters, filters, LANES);
        store_first(target, load_first(target, filters) + sums, filters);
    }
}

TEMPLATE void add_filters(const plane_box *box, int filters) {
    const int weights = filters == 1 ? MOST_WEIGHTS : REGISTERS == 32 ? 6 : 3;
    for (int64_t first = 0; first < box->depth; first += weights)
        add_plane_tile(box, first, weights, filters);
}

bool RUSH_PER_ISA(rush_add_planes_gradient)(const rush_convolution_plan *plan, const rush_box *box,
                                            rush_matrix sums) {
    const int64_t *count = box->count, row = rush_round_up(count[RUSH_X], LANES);
    const int64_t image = count[RUSH_Y] * row, plane = count[RUSH_IMAGE] * image + LINE;
    plane_box part = {.strides = {image, plane, row, 1}, .count = count, .depth = plan->depth};
    const int64_t *from = plan->input->strides;
    const bool has_rows = plan->x.stride == 1 && from[RUSH_X] == 1 && from[RUSH_CHANNEL] != 1;
    float *given = rush_scratch_take(sizeof(float) * (size_t)(count[RUSH_CHANNEL] * plane));
    if (!given || !rush_open_window(&part.window, plan, box,
                                    has_rows ? RUSH_WINDOW_AS_INPUT : RUSH_WINDOW_PLANES))
        return false;
    rush_load_box(plan, box, given, part.strides);
    for (int64_t filter = 0; filter < count[RUSH_CHANNEL]; filter += MOST_FILTERS) {
        part.given = given + filter * plane;
        part.sums = corner(&sums, 0, filter);
        switch (count[RUSH_CHANNEL] - filter) {
        case 1: add_filters(&part, 1); break;
        case 2: add_filters(&part, 2); break;
        case 3: add_filters(&part, 3); break;
        default: add_filters(&part, MOST_FILTERS);
        }
    }
    return true;
}
