/* Convolution as a product of pixels and filters. The tiles find each pixel's patch in the window
 * by offsets, so the patches are never written out; only the weights are packed. */
#define REAL_BYTES 4
#define TILE_GATHERS_A
#include "kernels/convolution.h"
#include "kernels/simd/product_tile.h"
#include "support/scratch.h"

enum { FILLED_DEPTH = 64 };

static int64_t run_of(const rush_convolution_plan *plan) {
    /* Eager also splits a shallow sum, which one long run would take whole. */
    bool is_short = plan->filters <= RUSH_THIN || plan->depth <= RUSH_LONGEST_RUN / 2;
    return is_short ? RUSH_SHORT_RUN : RUSH_LONGEST_RUN;
}

/* The weights that follow a run: the panel's next run, or else the next panel's first. */
static upcoming weights_after(const rush_convolution_plan *plan, int64_t filter, int64_t step,
                              int64_t end, int64_t pixels) {
    step += run_of(plan);
    if (plan->panels && (step < plan->depth || filter + PANEL < end))
        return upcoming_panel(plan->panels + filter * plan->depth +
                                  RUSH_MIN(step, plan->depth) * PANEL,
                              run_of(plan), pixels);
    if (step >= plan->depth) {
        step = 0;
        filter += PANEL;
    }
    if (filter >= end || plan->weights.across != 1 || pixels > 4 * PANEL) return (upcoming){0};
    return upcoming_rows(corner(&plan->weights, filter, step), RUSH_MIN(PANEL, end - filter),
                         pixels);
}

bool RUSH_PER_ISA(rush_convolve_dense)(const rush_convolution_plan *plan, const rush_box *box) {
    rush_taps window;
    if (!rush_open_window(&window, plan, box, RUSH_WINDOW_AS_INPUT)) return false;
    const int64_t pixels = rush_box_pixels(box), *pixel_offsets = rush_pixel_offsets(&window, box);
    float *packed = rush_scratch_take(sizeof(float) * PANEL * (size_t)(RUSH_LONGEST_RUN + pixels));
    if (!pixel_offsets || !packed) return false;
    float *spare = packed + (int64_t)PANEL * RUSH_LONGEST_RUN;
    const int64_t end = box->first[RUSH_CHANNEL] + box->count[RUSH_CHANNEL];
    for (int64_t filter = box->first[RUSH_CHANNEL]; filter < end; filter += PANEL) {
        const int64_t filters = RUSH_MIN(PANEL, end - filter);
        const int64_t pitch = plan->panels ? PANEL : rush_round_up(filters, LANES);
        rush_box part = *box;
        part.first[RUSH_CHANNEL] = filter;
        part.count[RUSH_CHANNEL] = filters;
        /* A part of a vector would be a tile of its own, which waits for its loads. A deep sum
         * fills it up with zeros instead, and pays for that with a copy. */
        const bool fills_up = filters > LANES && filters % LANES && plan->depth >= FILLED_DEPTH;
        const int64_t columns = fills_up ? rush_round_up(filters, LANES) : filters;
        rush_matrix sums =
            fills_up ? (rush_matrix){spare, columns, 1} : rush_pixel_rows(plan, &part, spare);
        if (fills_up && !plan->panels) memset(packed, 0, sizeof(float) * PANEL * RUSH_LONGEST_RUN);
        for (int64_t step = 0; step < plan->depth; step += run_of(plan)) {
            int64_t depth = RUSH_MIN(run_of(plan), plan->depth - step);
            rush_matrix weights = rush_transposed(corner(&plan->weights, filter, step));
            const float *panel = packed;
            if (plan->panels)
                panel = plan->panels + filter * plan->depth + step * PANEL;
            else
                plan->kernels->copy(&(rush_matrix){packed, pitch, 1}, &weights, depth, filters);
            multiply_strip(&(strip){.a = window.data,
                                    .b = panel,
                                    .c = sums.data,
                                    .row_offsets = pixel_offsets,
                                    .step_offsets = window.offsets + step,
                                    .b_down = pitch,
                                    .c_down = sums.down,
                                    .rows = pixels,
                                    .columns = columns,
                                    .depth = depth,
                                    .accumulates = step > 0,
                                    .ahead = weights_after(plan, filter, step, end, pixels)});
        }
        rush_store_pixels(plan, &part, sums);
    }
    return true;
}

/* The same tiles with the offsets exchanged: a row for each weight, and a step for each pixel. */
bool RUSH_PER_ISA(rush_add_dense_gradient)(const rush_convolution_plan *plan, const rush_box *box,
                                           rush_matrix sums) {
    enum { PIXEL_RUN = 128 }; /* so many rows of a panel stay in the first cache */
    rush_taps window;
    if (!rush_open_window(&window, plan, box, RUSH_WINDOW_AS_INPUT)) return false;
    const int64_t pixels = rush_box_pixels(box), *pixel_offsets = rush_pixel_offsets(&window, box);
    if (!pixel_offsets) return false;
    const rush_scratch_mark mark = rush_scratch_save();
    for (int64_t filter = 0; filter < box->count[RUSH_CHANNEL]; filter += PANEL) {
        rush_box part = *box;
        part.first[RUSH_CHANNEL] += filter;
        part.count[RUSH_CHANNEL] = RUSH_MIN(PANEL, box->count[RUSH_CHANNEL] - filter);
        const rush_matrix given = rush_load_pixels(plan, &part);
        if (!given.data) return false;
        for (int64_t pixel = 0; pixel < pixels; pixel += PIXEL_RUN)
            multiply_strip(&(strip){.a = window.data,
                                    .b = element(&given, pixel, 0),
                                    .c = element(&sums, 0, filter),
                                    .row_offsets = window.offsets,
                                    .step_offsets = pixel_offsets + pixel,
                                    .b_down = given.down,
                                    .c_down = sums.down,
                                    .rows = plan->depth,
                                    .columns = rush_round_up(part.count[RUSH_CHANNEL], LANES),
                                    .depth = RUSH_MIN(PIXEL_RUN, pixels - pixel),
                                    .accumulates = true});
        rush_scratch_restore(mark);
    }
    return true;
}
