/* Conversions between f32 and the 16-bit and 8-bit floats, bit for bit as PyTorch's .to().
 *
 * PyTorch's own NaN bits depend on the layout for f16 and bf16. These are the ones that it gives
 * for long contiguous tensors on x86. */
#ifndef RUSH_SUPPORT_NARROW_H
#define RUSH_SUPPORT_NARROW_H

#include "rushlight.h"

/* `dtype` must be of the class RUSH_CLASS_NARROW_FLOAT. */
float rush_narrow_to_f32(rush_dtype dtype, uint16_t bits);
uint16_t rush_narrow_from_f32(rush_dtype dtype, float value);

#endif
