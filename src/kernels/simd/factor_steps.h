/* What the methods of factoring and solving share. */
#ifndef RUSH_KERNELS_SIMD_FACTOR_STEPS_H
#define RUSH_KERNELS_SIMD_FACTOR_STEPS_H

#include <math.h>

#include "kernels/factor.h"
#include "kernels/simd/product_lanes.h"

typedef struct {
    enum { STEPS_END, WITH_LOWER, WITH_UPPER, SWAP_ROWS, SWAP_ROWS_BACK } action;
    bool transposes, unit;
} solving_step;

static const solving_step SOLVING_STEPS[][4] = {
    [RUSH_SOLVE_LOWER] = {{.action = WITH_LOWER}},
    [RUSH_SOLVE_UPPER] = {{.action = WITH_UPPER}},
    [RUSH_SOLVE_UNIT_LOWER] = {{WITH_LOWER, .unit = true}},
    [RUSH_SOLVE_UNIT_UPPER] = {{WITH_UPPER, .unit = true}},
    [RUSH_SOLVE_CHOLESKY] = {{.action = WITH_LOWER}, {WITH_UPPER, .transposes = true}},
    [RUSH_SOLVE_LU] = {{.action = SWAP_ROWS}, {WITH_LOWER, .unit = true}, {.action = WITH_UPPER}},
    [RUSH_SOLVE_TRANSPOSED_LU] = {{WITH_LOWER, .transposes = true},
                                  {WITH_UPPER, .transposes = true, .unit = true},
                                  {.action = SWAP_ROWS_BACK}},
};

TEMPLATE bool swaps_rows(const solving_step *step) { return step->action >= SWAP_ROWS; }

TEMPLATE int64_t row_in_turn(const solving_step *step, int64_t turn, int64_t n) {
    return step->action == WITH_UPPER || step->action == SWAP_ROWS_BACK ? n - 1 - turn : turn;
}

/* The row that `row` is swapped with. */
TEMPLATE int64_t pivot_row(const rush_system *system, int64_t row, int64_t n) {
    const real pivot = *element(&system->pivots, 0, row);
    return pivot >= 1 && pivot <= (real)n ? (int64_t)pivot - 1 : row;
}

/* The step's triangle as a lower one: an upper one has its rows and columns counted from the end.
 */
TEMPLATE rush_matrix as_lower(const solving_step *step, rush_matrix a, int64_t n) {
    if (step->transposes) a = rush_transposed(a);
    return step->action == WITH_LOWER
               ? a
               : (rush_matrix){element(&a, n - 1, n - 1), -a.down, -a.across};
}

TEMPLATE vec choose(lane_numbers mask, vec chosen, vec otherwise) {
    return (vec)((mask & (lane_numbers)chosen) | (~mask & (lane_numbers)otherwise));
}

TEMPLATE vec magnitudes(vec x) { return (vec)((lane_numbers)x & ~(lane_numbers)splat((real)-0.0)); }

/* The size that the pivot of each of these columns must exceed: NaN if it is not finite. */
static vec least_pivots(const real *columns, int64_t pitch, int64_t n, double tolerance) {
    vec greatest = {0}, poison = {0};
    for (int64_t i = 0; i < n; i++) {
        const vec size = magnitudes(load(columns + i * pitch));
        greatest = choose(size > greatest, size, greatest);
        poison += size * 0;
    }
    return greatest * (real)tolerance + poison;
}

#endif
