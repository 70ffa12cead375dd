/* Moves a box's input into a window, and its finished values into the result. */
#include <string.h>

#include "kernels/convolution.h"
#include "support/memory.h"
#include "support/scratch.h"

/* One axis of a window. Element i of phase p is the input's origin + i * phases + p. */
typedef struct {
    int64_t origin, phases, length;
    int64_t stride, phase_stride;
} window_axis;

typedef struct {
    float *data;
    window_axis y, x;
    int64_t channels, channel_stride, image_stride;
} window_shape;

static window_axis axis_for(const rush_convolution_axis *axis, int64_t first, int64_t count,
                            bool split) {
    int64_t reach = (count - 1) * axis->stride + (axis->taps - 1) * axis->dilation + 1;
    int64_t phases = split ? axis->stride : 1;
    return (window_axis){.origin = first * axis->stride - axis->padding,
                         .phases = phases,
                         .length = rush_divide_up(reach, phases)};
}

/* How many elements of a phase lie before this position of the input. */
static int64_t elements_before(const window_axis *axis, int64_t phase, int64_t position) {
    int64_t distance = RUSH_MAX(0, position - axis->origin - phase);
    return RUSH_MIN(axis->length, rush_divide_up(distance, axis->phases));
}

/* Copies a block of three dimensions as matrices. `y` is merged into `x` where both sides allow. */
static void copy_image(const rush_product_kernels *kernels, float *target, const int64_t *to,
                       float *source, const int64_t *from, const int64_t *count) {
    int64_t rows = count[RUSH_Y], width = count[RUSH_X];
    if (to[RUSH_Y] == width * to[RUSH_X] && from[RUSH_Y] == width * from[RUSH_X]) {
        width *= rows;
        rows = 1;
    }
    const int64_t channels = count[RUSH_CHANNEL];
    if (to[RUSH_CHANNEL] == 1 && from[RUSH_CHANNEL] == 1 && to[RUSH_X] == channels &&
        from[RUSH_X] == channels) {
        kernels->copy(&(rush_matrix){target, to[RUSH_Y], 1},
                      &(rush_matrix){source, from[RUSH_Y], 1}, rows, width * channels);
        return;
    }
    /* Planes go one by one, in the order of their memory, unless they are tiny. */
    bool planar = to[RUSH_CHANNEL] != 1 && from[RUSH_CHANNEL] != 1;
    bool by_plane = count[RUSH_CHANNEL] < rows ? planar || count[RUSH_CHANNEL] == 1
                                               : planar && rows * width > 256;
    int outer = by_plane ? RUSH_CHANNEL : RUSH_Y, middle = by_plane ? RUSH_Y : RUSH_CHANNEL;
    const int64_t sizes[] = {[RUSH_CHANNEL] = count[RUSH_CHANNEL], [RUSH_Y] = rows};
    for (int64_t i = 0; i < sizes[outer]; i++)
        kernels->copy(&(rush_matrix){target + i * to[outer], to[middle], to[RUSH_X]},
                      &(rush_matrix){source + i * from[outer], from[middle], from[RUSH_X]},
                      sizes[middle], width);
}

/* `input` is the box's first image and channel. */
static void fill_phase(const rush_convolution_plan *plan, const window_shape *w, float *input,
                       int64_t images, int64_t y_phase, int64_t x_phase) {
    const int64_t *sizes = plan->input->sizes, *strides = plan->input->strides;
    int64_t top = elements_before(&w->y, y_phase, 0), left = elements_before(&w->x, x_phase, 0);
    const int64_t count[] = {images, w->channels,
                             elements_before(&w->y, y_phase, sizes[RUSH_Y]) - top,
                             elements_before(&w->x, x_phase, sizes[RUSH_X]) - left};
    if (count[RUSH_Y] == 0 || count[RUSH_X] == 0) return;
    const int64_t to[] = {w->image_stride, w->channel_stride, w->y.stride, w->x.stride};
    const int64_t from[] = {strides[RUSH_IMAGE], strides[RUSH_CHANNEL],
                            strides[RUSH_Y] * w->y.phases, strides[RUSH_X] * w->x.phases};
    float *target = w->data + y_phase * w->y.phase_stride + x_phase * w->x.phase_stride +
                    top * to[RUSH_Y] + left * to[RUSH_X];
    float *source = input + ((w->y.origin + y_phase + top * w->y.phases) * strides[RUSH_Y] +
                             (w->x.origin + x_phase + left * w->x.phases) * strides[RUSH_X]);
    for (int64_t image = 0; image < images; image++)
        copy_image(plan->kernels, target + image * to[RUSH_IMAGE], to,
                   source + image * from[RUSH_IMAGE], from, count);
}

/* Sets the strides of a copy, and returns its size. */
static int64_t lay_out(window_shape *w, const rush_convolution_plan *plan, int64_t images,
                       rush_window_layout layout) {
    bool planar = layout == RUSH_WINDOW_PLANES ||
                  (layout == RUSH_WINDOW_AS_INPUT && plan->input->strides[RUSH_CHANNEL] != 1);
    w->x.stride = planar ? 1 : w->channels;
    if (layout == RUSH_WINDOW_CHANNELS_LAST)
        w->x.stride = rush_round_up(w->channels, plan->kernels->lanes);
    w->y.stride = w->x.length * w->x.stride;
    w->image_stride = w->y.length * w->y.stride;
    w->x.phase_stride = images * w->image_stride;
    w->y.phase_stride = w->x.phases * w->x.phase_stride;
    int64_t size = w->y.phases * w->y.phase_stride;
    w->channel_stride = planar ? size : 1;
    return planar ? size * w->channels + plan->kernels->panel : size;
}

static bool copy_input(window_shape *w, const rush_convolution_plan *plan, float *input,
                       int64_t images, rush_window_layout layout) {
    size_t bytes = sizeof(float) * (size_t)lay_out(w, plan, images, layout);
    w->data = rush_scratch_take(bytes);
    if (!w->data) return false;
    memset(w->data, 0, bytes);
    for (int64_t y_phase = 0; y_phase < w->y.phases; y_phase++)
        for (int64_t x_phase = 0; x_phase < w->x.phases; x_phase++)
            fill_phase(plan, w, input, images, y_phase, x_phase);
    return true;
}

static void view_input(window_shape *w, const int64_t *strides, float *input) {
    w->data = input + (w->y.origin * strides[RUSH_Y] + w->x.origin * strides[RUSH_X]);
    w->image_stride = strides[RUSH_IMAGE];
    w->channel_stride = strides[RUSH_CHANNEL];
    w->y.stride = strides[RUSH_Y];
    w->x.stride = strides[RUSH_X];
}

static int64_t tap_offset(const window_axis *axis, int64_t distance) {
    if (axis->phases == 1) return distance * axis->stride;
    return distance / axis->phases * axis->stride + distance % axis->phases * axis->phase_stride;
}

static const int64_t *weight_offsets(const rush_convolution_plan *plan, const window_shape *w) {
    int64_t *offsets = rush_scratch_take(sizeof(int64_t) * (size_t)plan->depth);
    if (!offsets) return NULL;
    const int64_t channels = plan->channels, channel_stride = w->channel_stride;
    const int64_t per_channel = plan->channels_last ? 1 : plan->y.taps * plan->x.taps;
    int64_t *tap = offsets;
    for (int64_t y = 0; y < plan->y.taps; y++) {
        for (int64_t x = 0; x < plan->x.taps; x++) {
            int64_t offset =
                tap_offset(&w->y, y * plan->y.dilation) + tap_offset(&w->x, x * plan->x.dilation);
            for (int64_t c = 0; c < channels; c++)
                tap[c * per_channel] = offset + c * channel_stride;
            tap += plan->channels_last ? channels : 1;
        }
    }
    return offsets;
}

static bool lies_inside(const window_axis *axis, int64_t size) {
    return axis->origin >= 0 && axis->origin + axis->length <= size;
}

/* Whether the input itself can serve as the window. */
static bool needs_no_copy(const window_shape *w, const rush_convolution_plan *plan,
                          rush_window_layout layout) {
    const rush_array *input = plan->input;
    const bool fills_vectors =
        input->strides[RUSH_CHANNEL] == 1 && w->channels % plan->kernels->lanes == 0;
    return (layout == RUSH_WINDOW_AS_INPUT ||
            (layout == RUSH_WINDOW_CHANNELS_LAST && fills_vectors)) &&
           lies_inside(&w->y, input->sizes[RUSH_Y]) && lies_inside(&w->x, input->sizes[RUSH_X]);
}

bool rush_open_window(rush_taps *window, const rush_convolution_plan *plan, const rush_box *box,
                      rush_window_layout layout) {
    const int64_t *first = box->first, *count = box->count, *strides = plan->input->strides;
    bool split = layout == RUSH_WINDOW_PLANES;
    window_shape w = {.y = axis_for(&plan->y, first[RUSH_Y], count[RUSH_Y], split),
                      .x = axis_for(&plan->x, first[RUSH_X], count[RUSH_X], split),
                      .channels =
                          rush_divide_up(count[RUSH_CHANNEL], plan->filters) * plan->channels};
    int64_t channel = first[RUSH_CHANNEL] / plan->filters * plan->channels;
    float *input = (float *)plan->input->data +
                   (first[RUSH_IMAGE] * strides[RUSH_IMAGE] + channel * strides[RUSH_CHANNEL]);
    if (needs_no_copy(&w, plan, layout))
        view_input(&w, strides, input);
    else if (!copy_input(&w, plan, input, count[RUSH_IMAGE], layout))
        return false;
    *window =
        (rush_taps){w.data,
                    weight_offsets(plan, &w),
                    {w.image_stride, w.channel_stride, w.y.stride * plan->y.stride / w.y.phases,
                     w.x.stride * plan->x.stride / w.x.phases}};
    return window->offsets != NULL;
}

const int64_t *rush_pixel_offsets(const rush_taps *window, const rush_box *box) {
    int64_t *offsets = rush_scratch_take(sizeof(int64_t) * (size_t)rush_box_pixels(box));
    if (!offsets) return NULL;
    const int64_t *strides = window->strides, width = box->count[RUSH_X], step = strides[RUSH_X];
    int64_t *row = offsets;
    for (int64_t image = 0; image < box->count[RUSH_IMAGE]; image++) {
        for (int64_t y = 0; y < box->count[RUSH_Y]; y++, row += width) {
            int64_t start = image * strides[RUSH_IMAGE] + y * strides[RUSH_Y];
            for (int64_t x = 0; x < width; x++) row[x] = start + x * step;
        }
    }
    return offsets;
}

static float *box_in_result(const rush_convolution_plan *plan, const rush_box *box) {
    float *start = (float *)plan->result->data;
    for (int d = 0; d < RUSH_IMAGE_RANK; d++) start += box->first[d] * plan->result->strides[d];
    return start;
}

void rush_store_box(const rush_convolution_plan *plan, const rush_box *box, float *values,
                    const int64_t strides[RUSH_IMAGE_RANK]) {
    const int64_t *to = plan->result->strides;
    float *target = box_in_result(plan, box);
    for (int64_t image = 0; image < box->count[RUSH_IMAGE]; image++)
        copy_image(plan->kernels, target + image * to[RUSH_IMAGE], to,
                   values + image * strides[RUSH_IMAGE], strides, box->count);
}

void rush_load_box(const rush_convolution_plan *plan, const rush_box *box, float *values,
                   const int64_t strides[RUSH_IMAGE_RANK]) {
    const int64_t *from = plan->result->strides;
    float *source = box_in_result(plan, box);
    for (int64_t image = 0; image < box->count[RUSH_IMAGE]; image++)
        copy_image(plan->kernels, values + image * strides[RUSH_IMAGE], strides,
                   source + image * from[RUSH_IMAGE], from, box->count);
}

rush_matrix rush_pixel_rows(const rush_convolution_plan *plan, const rush_box *box, float *spare) {
    const int64_t *count = box->count, *strides = plan->result->strides;
    int64_t row = count[RUSH_X] * strides[RUSH_X];
    if (strides[RUSH_CHANNEL] == 1 && (count[RUSH_Y] == 1 || strides[RUSH_Y] == row) &&
        (count[RUSH_IMAGE] == 1 || strides[RUSH_IMAGE] == count[RUSH_Y] * row))
        return (rush_matrix){box_in_result(plan, box), strides[RUSH_X], 1};
    return (rush_matrix){spare, rush_round_up(count[RUSH_CHANNEL], plan->kernels->lanes), 1};
}

void rush_store_pixels(const rush_convolution_plan *plan, const rush_box *box, rush_matrix rows) {
    if (rows.data == box_in_result(plan, box)) return;
    int64_t row = box->count[RUSH_X] * rows.down;
    rush_store_box(plan, box, rows.data, (int64_t[]){box->count[RUSH_Y] * row, 1, row, rows.down});
}

rush_matrix rush_load_pixels(const rush_convolution_plan *plan, const rush_box *box) {
    const int64_t pitch = rush_round_up(box->count[RUSH_CHANNEL], plan->kernels->lanes);
    const rush_matrix in_place = rush_pixel_rows(plan, box, NULL);
    /* Rows that lie far apart would evict each other from the cache. */
    if (in_place.data && pitch == box->count[RUSH_CHANNEL] && in_place.down <= 3 * pitch)
        return in_place;
    const size_t bytes = sizeof(float) * (size_t)(rush_box_pixels(box) * pitch);
    float *rows = rush_scratch_take(bytes);
    if (!rows) return (rush_matrix){0};
    if (pitch != box->count[RUSH_CHANNEL]) memset(rows, 0, bytes);
    const int64_t row = box->count[RUSH_X] * pitch;
    rush_load_box(plan, box, rows, (int64_t[]){box->count[RUSH_Y] * row, 1, row, pitch});
    return (rush_matrix){rows, pitch, 1};
}
