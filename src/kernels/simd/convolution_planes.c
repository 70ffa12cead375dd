/* Convolution for too few filters to fill a vector. A plane of the window is taken as one long
 * row, which each weight meets at its own offset. What falls between two rows is thrown away. */
#define REAL_BYTES 4
#define TILE_GATHERS_B
#include "kernels/convolution.h"
#include "kernels/simd/product_tile.h"
#include "support/scratch.h"

bool RUSH_PER_ISA(rush_convolve_planes)(const rush_convolution_plan *plan, const rush_box *box) {
    rush_taps window;
    if (!rush_open_window(&window, plan, box, RUSH_WINDOW_PLANES)) return false;
    const int64_t *count = box->count;
    int64_t *strides = window.strides;
    int64_t length = rush_round_up((count[RUSH_IMAGE] - 1) * strides[RUSH_IMAGE] +
                                       (count[RUSH_Y] - 1) * strides[RUSH_Y] + count[RUSH_X],
                                   PANEL);
    float *sums = rush_scratch_take(sizeof(float) * (size_t)(count[RUSH_CHANNEL] * length));
    if (!sums) return false;
    /* Eager takes so few filters as dot products. Runs near the root of the depth are as accurate.
     */
    const int64_t run = plan->depth <= 2048 ? 32 : 128;
    for (int64_t step = 0; step < plan->depth; step += run) {
        const strip planes = {.a = element(&plan->weights, box->first[RUSH_CHANNEL], step),
                              .b = window.data,
                              .c = sums,
                              .step_offsets = window.offsets + step,
                              .a_down = plan->weights.down,
                              .a_across = plan->weights.across,
                              .c_down = length,
                              .rows = count[RUSH_CHANNEL],
                              .columns = length,
                              .depth = RUSH_MIN(run, plan->depth - step),
                              .accumulates = step > 0};
        multiply_panels(&planes);
    }
    strides[RUSH_CHANNEL] = length;
    rush_store_box(plan, box, sums, strides);
    return true;
}
