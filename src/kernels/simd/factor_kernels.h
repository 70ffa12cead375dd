/* Every method of factoring and solving, for the `real` of the file that includes this. */
#ifndef RUSH_KERNELS_SIMD_FACTOR_KERNELS_H
#define RUSH_KERNELS_SIMD_FACTOR_KERNELS_H

#include "kernels/simd/factor_blocks.h"
#include "kernels/simd/factor_columns.h"
#include "kernels/simd/factor_lanes.h"

#define FACTOR_KERNELS                                                                             \
    LANES, SOLVED_COLUMNS, {cholesky_by_blocks, lu_by_blocks, solve_by_blocks},                    \
        {cholesky_by_lanes, lu_by_lanes, solve_by_lanes}, solve_by_columns

#endif
