#define REAL_BYTES 8
#include "kernels/simd/product_dots.h"
#include "kernels/simd/product_groups.h"
#include "kernels/simd/product_panels.h"
#include "kernels/simd/product_rows.h"

const rush_product_kernels RUSH_PER_ISA(rush_product_f64) = {LANES,
                                                             PANEL,
                                                             multiply_by_rows,
                                                             multiply_by_dots,
                                                             multiply_by_groups,
                                                             multiply_by_panels,
                                                             pack_panels,
                                                             copy_matrix};
