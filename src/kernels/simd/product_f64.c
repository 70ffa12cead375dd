#define REAL_BYTES 8
#include "kernels/simd/product_kernels.h"

const rush_product_kernels RUSH_PER_ISA(rush_product_f64) = {PRODUCT_KERNELS};
