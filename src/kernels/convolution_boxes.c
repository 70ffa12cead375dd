/* How a convolution and its weights' gradient are planned, and cut into boxes. */
#include "kernels/convolution.h"
#include "support/dtype.h"

static const double NANOSECONDS_PER_VECTOR_TERM = 0.2, NANOSECONDS_PER_RESULT = 0.2;

rush_convolution_plan rush_plan_convolution(const rush_routine_call *call,
                                            const rush_array *weights, const rush_array *result) {
    const int64_t *sizes = weights->sizes, *attrs = call->attrs;
    rush_convolution_plan plan = {.input = &call->inputs[0],
                                  .result = result,
                                  .kernels = RUSH_FOR_THIS_CPU(rush_product_f32),
                                  .y = {sizes[RUSH_Y], attrs[0], attrs[2], attrs[4]},
                                  .x = {sizes[RUSH_X], attrs[1], attrs[3], attrs[5]},
                                  .channels = sizes[RUSH_CHANNEL],
                                  .filters = sizes[0] / attrs[6],
                                  .depth = sizes[RUSH_CHANNEL] * sizes[RUSH_Y] * sizes[RUSH_X],
                                  .choice = call->choice};
    /* A stride that is never taken may be huge, and would still split a window into phases. */
    if (result->sizes[RUSH_Y] == 1) plan.y.stride = 1;
    if (result->sizes[RUSH_X] == 1) plan.x.stride = 1;
    return plan;
}

rush_lane_contents rush_lanes_of(const rush_convolution_plan *plan) {
    const int64_t lanes = plan->kernels->lanes;
    if (plan->channels == 1 && plan->filters == 1 && 2 * plan->result->sizes[RUSH_CHANNEL] >= lanes)
        return RUSH_LANES_HOLD_GROUPS;
    /* A tile of one vector waits for its loads, so deep sums are worth turning into planes. */
    const int64_t few =
        plan->depth > RUSH_LONGEST_RUN ? RUSH_MIN(lanes, 8) : RUSH_MAX(lanes / 2, 4);
    return plan->filters <= few ? RUSH_LANES_HOLD_PIXELS : RUSH_LANES_HOLD_FILTERS;
}

int rush_convolution_workers(const rush_convolution_plan *plan) {
    double per_result = NANOSECONDS_PER_RESULT +
                        NANOSECONDS_PER_VECTOR_TERM * (double)plan->depth / plan->kernels->lanes;
    return rush_chosen_workers(plan->choice, per_result * (double)rush_array_count(plan->result));
}

rush_boxes rush_cut_pixels(const rush_array *result, int64_t most) {
    rush_boxes boxes = {.sizes = result->sizes};
    for (int i = 0; i < RUSH_COUNT_OF(RUSH_PIXEL_DIMS); i++) {
        const int d = RUSH_PIXEL_DIMS[i];
        boxes.pieces[d] = rush_divide_up(result->sizes[d], most);
        most = RUSH_MAX(1, most / result->sizes[d]);
    }
    return boxes;
}

void rush_cut_channels(rush_boxes *boxes) {
    boxes->pieces[RUSH_CHANNEL] =
        boxes->sizes[RUSH_CHANNEL] / boxes->span * rush_divide_up(boxes->span, boxes->slice);
}

rush_box rush_box_at(const rush_boxes *boxes, int64_t slice, int64_t pixel_box) {
    rush_box box;
    const int64_t slices = rush_divide_up(boxes->span, boxes->slice);
    const int64_t start = slice % slices * boxes->slice;
    box.first[RUSH_CHANNEL] = slice / slices * boxes->span + start;
    box.count[RUSH_CHANNEL] = RUSH_MIN(boxes->slice, boxes->span - start);
    for (int i = 0; i < RUSH_COUNT_OF(RUSH_PIXEL_DIMS); i++) {
        const int d = RUSH_PIXEL_DIMS[i];
        const int64_t size = boxes->sizes[d], pieces = boxes->pieces[d], piece = pixel_box % pieces;
        pixel_box /= pieces;
        box.first[d] = size * piece / pieces;
        box.count[d] = size * (piece + 1) / pieces - box.first[d];
    }
    return box;
}
