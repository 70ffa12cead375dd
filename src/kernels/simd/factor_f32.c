#define REAL_BYTES 4
#include "kernels/simd/factor_kernels.h"

const rush_factor_kernels RUSH_PER_ISA(rush_factor_f32) = {FACTOR_KERNELS};
