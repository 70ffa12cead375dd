/* What the convolution's driver and its kernels share. The driver cuts the result into boxes, and
 * a kernel fills one box from a window: the part of the input that it needs, with its padding. */
#ifndef RUSH_KERNELS_CONVOLUTION_H
#define RUSH_KERNELS_CONVOLUTION_H

#include "kernels/choice.h"
#include "kernels/product.h"
#include "rushlight.h"

enum { RUSH_IMAGE, RUSH_CHANNEL, RUSH_Y, RUSH_X, RUSH_IMAGE_RANK };

typedef struct {
    int64_t taps, stride, padding, dilation;
} rush_convolution_axis;

/* No size is zero. */
typedef struct {
    const rush_array *input, *result;
    const rush_product_kernels *kernels;
    rush_convolution_axis y, x;
    int64_t channels, filters; /* in each group */
    int64_t depth;             /* the weights of one filter */
    rush_matrix weights;       /* a row for each filter */
    bool channels_last;        /* a row runs over y, x, channel instead of channel, y, x */
    const float *panels;       /* the weights packed, or NULL */
    rush_choice choice;
} rush_convolution_plan;

rush_convolution_plan rush_plan_convolution(const rush_routine_call *call,
                                            const rush_array *weights, const rush_array *result);
int rush_convolution_workers(const rush_convolution_plan *plan);

/* Which kernel suits the shape of a group. */
typedef enum {
    RUSH_LANES_HOLD_FILTERS,
    RUSH_LANES_HOLD_PIXELS, /* there are few filters */
    RUSH_LANES_HOLD_GROUPS, /* each has one channel and one filter */
} rush_lane_contents;

rush_lane_contents rush_lanes_of(const rush_convolution_plan *plan);

/* Sets `weights` and `channels_last`, by a copy in scratch memory if it must. */
bool rush_flatten_weights(rush_convolution_plan *plan, const rush_array *weights);

typedef struct {
    int64_t first[RUSH_IMAGE_RANK], count[RUSH_IMAGE_RANK];
} rush_box;

typedef struct {
    const int64_t *sizes;            /* of the result */
    int64_t pieces[RUSH_IMAGE_RANK]; /* how often each of its dimensions is cut */
    int64_t span, slice;             /* each `span` of channels is cut into slices this wide */
} rush_boxes;

/* From the innermost. */
static const int RUSH_PIXEL_DIMS[] = {RUSH_X, RUSH_Y, RUSH_IMAGE};

/* Into boxes of at most `most` pixels. The caller then sets the slices, and cuts the channels. */
rush_boxes rush_cut_pixels(const rush_array *result, int64_t most);
void rush_cut_channels(rush_boxes *boxes);

static inline int64_t rush_pixel_boxes(const rush_boxes *boxes) {
    return boxes->pieces[RUSH_IMAGE] * boxes->pieces[RUSH_Y] * boxes->pieces[RUSH_X];
}

rush_box rush_box_at(const rush_boxes *boxes, int64_t slice, int64_t pixel_box);

typedef enum {
    RUSH_WINDOW_AS_INPUT,      /* the input itself, or a padded copy that is cheap to make */
    RUSH_WINDOW_CHANNELS_LAST, /* each pixel's channels fill whole vectors */
    RUSH_WINDOW_PLANES,        /* split by the stride, so a tap reads consecutive elements */
} rush_window_layout;

/* Weight w of a filter meets, for the result's pixel [image, y, x] of the box, the element at
 * offsets[w] + image * strides[RUSH_IMAGE] + y * strides[RUSH_Y] + x * strides[RUSH_X]. */
typedef struct {
    const float *data;
    const int64_t *offsets;
    int64_t strides[RUSH_IMAGE_RANK];
} rush_taps;

/* Takes scratch memory, which the driver gives back. Planes are followed by a panel of zeros. */
bool rush_open_window(rush_taps *window, const rush_convolution_plan *plan, const rush_box *box,
                      rush_window_layout layout);

/* Copies finished values, which have these strides, to their box of the result. */
void rush_store_box(const rush_convolution_plan *plan, const rush_box *box, float *values,
                    const int64_t strides[RUSH_IMAGE_RANK]);

/* The reverse, for a gradient that stands in the result's place. */
void rush_load_box(const rush_convolution_plan *plan, const rush_box *box, float *values,
                   const int64_t strides[RUSH_IMAGE_RANK]);

/* A box of that gradient with a row of whole vectors for each pixel, in scratch memory if need be.
 * Its data is NULL if there is none. */
rush_matrix rush_load_pixels(const rush_convolution_plan *plan, const rush_box *box);

static inline int64_t rush_box_pixels(const rush_box *box) {
    return box->count[RUSH_IMAGE] * box->count[RUSH_Y] * box->count[RUSH_X];
}

/* Where each pixel of the box begins in the window. In scratch memory, or NULL if there is none. */
const int64_t *rush_pixel_offsets(const rush_taps *window, const rush_box *box);

/* Where to sum a box with a row for each pixel: the result itself if it has that layout, or else
 * `spare`, which has room for rows of whole vectors. rush_store_pixels then finishes the box. */
rush_matrix rush_pixel_rows(const rush_convolution_plan *plan, const rush_box *box, float *spare);
void rush_store_pixels(const rush_convolution_plan *plan, const rush_box *box, rush_matrix rows);

/* The commonest depthwise convolution needs no window, whose copy would take longer than it. */
static inline bool rush_is_square_in_place(const rush_convolution_plan *plan) {
    return plan->y.taps == 3 && plan->x.taps == 3 && plan->y.dilation * plan->x.dilation == 1 &&
           plan->input->strides[RUSH_CHANNEL] == 1 && plan->result->strides[RUSH_CHANNEL] == 1 &&
           plan->result->sizes[RUSH_CHANNEL] % plan->kernels->lanes == 0;
}

/* Returns false when there is no scratch memory. The bits do not depend on the box. */
typedef bool rush_convolver(const rush_convolution_plan *plan, const rush_box *box);

/* The box lies inside one group, unless the lanes hold groups. */
RUSH_DECLARE_PER_ISA(rush_convolver, rush_convolve_dense);
RUSH_DECLARE_PER_ISA(rush_convolver, rush_convolve_planes);
RUSH_DECLARE_PER_ISA(rush_convolver, rush_convolve_depthwise);

/* Adds what a box gives to the gradient of its filters. `sums` has a row of whole vectors for each
 * weight of a filter, and a column for each filter. Returns false when there is no scratch memory.
 */
typedef bool rush_gradient_adder(const rush_convolution_plan *plan, const rush_box *box,
                                 rush_matrix sums);

RUSH_DECLARE_PER_ISA(rush_gradient_adder, rush_add_dense_gradient);
RUSH_DECLARE_PER_ISA(rush_gradient_adder, rush_add_planes_gradient);
RUSH_DECLARE_PER_ISA(rush_gradient_adder, rush_add_depthwise_gradient);

#endif
