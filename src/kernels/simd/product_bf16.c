/* The f32 product kernels, with two neighbouring bf16 terms in each lane of a and b. */
#ifdef __AVX512F__
#define REAL_BYTES 4
#define LANES_HOLD_BF16_PAIRS
#include "kernels/simd/product_dots.h"
#include "kernels/simd/product_groups.h"
#include "kernels/simd/product_panels.h"
#include "kernels/simd/product_rows.h"

const rush_product_kernels RUSH_PER_ISA(rush_product_bf16) = {LANES,
                                                              PANEL,
                                                              multiply_by_rows,
                                                              multiply_by_dots,
                                                              multiply_by_groups,
                                                              multiply_by_panels,
                                                              pack_panels,
                                                              copy_matrix};
#else
#include "kernels/product.h"

const rush_product_kernels RUSH_PER_ISA(rush_product_bf16) = {0};
#endif
