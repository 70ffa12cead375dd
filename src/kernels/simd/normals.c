/* The serial method of kernels/draw.c, with the prelude's functions in place of libm's. */
#define RUSH_LANE_BYTES 8
#include "kernels/vector/vector.h" /* first, since it pastes `bool` into names */

#include "kernels/stream.h"

/* From pairs of words as they lie in memory. Few CPUs convert 64-bit integers. */
static inline v_f64 units_of(v_u64 pairs) {
    const v_f64 high = (v_f64)((pairs & 0x1FFFFF) | (v_u64)v_splat_f64(0x1p31));
    const v_f64 low = (v_f64)(pairs >> 32 | (v_u64)v_splat_f64(0.5));
    return (high - (0x1p31 + 0.5)) + low;
}

#define EVEN_LANE(i) (2 * (i))
#define ODD_LANE(i) (2 * (i) + 1)

void RUSH_PER_ISA(rush_estimate_normals)(double *values, const uint32_t *words, int pairs) {
    const rush_unaligned_64 *from = (const rush_unaligned_64 *)words;
    rush_unaligned_64 *to = (rush_unaligned_64 *)values;
    for (int i = 0; i < pairs; i += RUSH_LANES, from += 2, to += 2) {
        const v_i64 turns = RUSH_SHUFFLE(from[0], from[1], RUSH_LIST_LANES(EVEN_LANE, 0));
        const v_i64 shares = RUSH_SHUFFLE(from[0], from[1], RUSH_LIST_LANES(ODD_LANE, 0));
        const v_f64 angle = 2 * 3.141592653589793 * units_of((v_u64)turns);
        const v_f64 radius = v_sqrt_f64(-2 * v_log_f64(1 - units_of((v_u64)shares)));
        const v_i64 first = (v_i64)(radius * v_cos_f64(angle));
        const v_i64 second = (v_i64)(radius * v_sin_f64(angle));
        to[0] = RUSH_ZIP(first, second, 0);
        to[1] = RUSH_ZIP(first, second, RUSH_LANES);
    }
}
