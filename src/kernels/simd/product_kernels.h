/* Every method of taking a product, for the `real` of the file that includes this. */
#ifndef RUSH_KERNELS_SIMD_PRODUCT_KERNELS_H
#define RUSH_KERNELS_SIMD_PRODUCT_KERNELS_H

#include "kernels/simd/product_dots.h"
#include "kernels/simd/product_groups.h"
#include "kernels/simd/product_panels.h"
#include "kernels/simd/product_rows.h"

#define PRODUCT_KERNELS                                                                            \
    LANES, PANEL, multiply_by_rows, multiply_by_dots, multiply_by_groups, multiply_by_panels,      \
        pack_panels, copy_matrix

#endif
