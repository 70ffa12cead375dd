#define REAL_BYTES 8
#include "kernels/simd/factor_kernels.h"

const rush_factor_kernels RUSH_PER_ISA(rush_factor_f64) = {FACTOR_KERNELS};
