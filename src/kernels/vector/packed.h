/* Elements of 8 or 16 bits as they lie in memory, a whole register of them. C's operators do the
 * work. A truth has all of its bits set, as in the other vectors. */

typedef unsigned char v_packed_8 RUSH_VECTOR(RUSH_VECTOR_BYTES) __attribute__((aligned(1)));
typedef unsigned short v_packed_16 RUSH_VECTOR(RUSH_VECTOR_BYTES) __attribute__((aligned(1)));

/* For a vector whose lanes are all equal. */
#define v_repeat_8(x) ((unsigned char)(x)[0] + (v_packed_8){0})
#define v_repeat_16(x) ((unsigned short)(x)[0] + (v_packed_16){0})
