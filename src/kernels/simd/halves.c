/* Rounds drawn f32 values to the 16-bit floats. */
#define RUSH_LANE_BYTES 4
#include "kernels/vector/vector.h"

#include "kernels/stream.h"
#include "support/memory.h"

void RUSH_PER_ISA(rush_round_to_halves)(rush_dtype dtype, uint16_t *halves, const float *values,
                                        int count) {
    for (int i = 0; i < count; i += RUSH_LANES) {
        int live = RUSH_MIN(RUSH_LANES, count - i);
        v_f32 vector = v_load_f32(values + i, 1, live);
        v_i16 bits = dtype == RUSH_F16 ? v_cast_f32_f16(vector) : v_cast_f32_bf16(vector);
        v_store_i16(halves + i, 1, live, bits);
    }
}
