/* The f32 product kernels, with two neighbouring bf16 terms in each lane of a and b. */
#ifdef __AVX512F__
#define REAL_BYTES 4
#define LANES_HOLD_BF16_PAIRS
#include "kernels/simd/product_kernels.h"

const rush_product_kernels RUSH_PER_ISA(rush_product_bf16) = {PRODUCT_KERNELS};
#else
#include "kernels/product.h"

const rush_product_kernels RUSH_PER_ISA(rush_product_bf16) = {0};
#endif
