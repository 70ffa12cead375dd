#define REAL_BYTES 4
#include "kernels/simd/product_kernels.h"

const rush_product_kernels RUSH_PER_ISA(rush_product_f32) = {PRODUCT_KERNELS};
