#include "support/narrow.h"

#include <assert.h>
#include <math.h>
#include <string.h>

enum { F32_FRACTION_BITS = 23, F32_BIAS = 127 };
#define F32_SIGN 0x80000000u
#define F32_INFINITY 0x7F800000u
#define F32_QUIET_NAN 0x7FC00000u
#define F32_LEAST_NAN 0x7F800001u

typedef struct {
    int fraction_bits;
    int bias;
    uint16_t sign;
    uint16_t overflow; /* the code of every magnitude that rounds past the greatest finite one */
} layout;

/* The "fnuz" types spend the code of -0 on NaN, so overflow runs into it by itself. */
static const layout layouts[RUSH_DTYPE_COUNT] = {
    [RUSH_F16] = {10, 15, 0x8000, 0x7C00}, [RUSH_BF16] = {7, 127, 0x8000, 0x7F80},
    [RUSH_E4M3FN] = {3, 7, 0x80, 0x7E},    [RUSH_E5M2] = {2, 15, 0x80, 0x7C},
    [RUSH_E4M3FNUZ] = {3, 8, 0x80, 0x80},  [RUSH_E5M2FNUZ] = {2, 16, 0x80, 0x80},
};

static uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static bool lacks_negative_zero(rush_dtype dtype) {
    return dtype == RUSH_E4M3FNUZ || dtype == RUSH_E5M2FNUZ;
}

static float e8m0fnu_to_f32(uint16_t code) {
    return code == 0xFF ? float_of(F32_LEAST_NAN) : ldexpf(1, code - F32_BIAS);
}

float rush_narrow_to_f32(rush_dtype dtype, uint16_t bits) {
    if (dtype == RUSH_BF16) return float_of((uint32_t)bits << 16);
    if (dtype == RUSH_E8M0FNU) return e8m0fnu_to_f32(bits);
    const layout *type = &layouts[dtype];
    assert(type->sign);
    uint32_t sign = bits & type->sign ? F32_SIGN : 0;
    uint32_t code = bits & (type->sign - 1);
    uint32_t one = 1u << type->fraction_bits;
    uint32_t fraction = code % one;
    int exponent = (int)(code / one);

    if (lacks_negative_zero(dtype)) {
        if (bits == type->sign) return float_of(F32_LEAST_NAN);
    } else if (code >= type->overflow + 1u) {
        return float_of(sign | F32_QUIET_NAN |
                        fraction << (F32_FRACTION_BITS - type->fraction_bits));
    } else if (code == type->overflow && dtype != RUSH_E4M3FN) {
        return float_of(sign | F32_INFINITY);
    }
    float significand = (float)(exponent ? one + fraction : fraction);
    int scale = (exponent ? exponent : 1) - type->bias - type->fraction_bits;
    return float_of(sign | bits_of(ldexpf(significand, scale)));
}

/* Ties go up, except among the subnormals of f32. The sign is dropped. */
static uint16_t e8m0fnu_from_f32(float value) {
    uint32_t magnitude = bits_of(value) & ~F32_SIGN;
    if (magnitude >= F32_INFINITY) return 0xFF;
    uint32_t half = 1u << (F32_FRACTION_BITS - 1);
    return magnitude == half ? 0 : (uint16_t)((magnitude + half) >> F32_FRACTION_BITS);
}

static uint16_t code_of_nan(rush_dtype dtype, uint16_t sign, float value) {
    if (dtype == RUSH_BF16) return 0xFFFF;
    if (dtype == RUSH_F16) return sign | 0x7E00 | (bits_of(value) >> 13 & 0x3FF);
    return lacks_negative_zero(dtype) ? 0x80 : sign | 0x7F;
}

/* Codes rise by one from each magnitude to the next, so a rounding that carries needs no care. */
static uint16_t code_of_magnitude(const layout *type, float magnitude) {
    if (isinf(magnitude)) return type->overflow;
    int least_exponent = 1 - type->bias;
    int exponent = magnitude < ldexpf(1, least_exponent) ? least_exponent : ilogbf(magnitude);
    int steps = (int)rint(ldexp(magnitude, type->fraction_bits - exponent));
    int code = ((exponent - least_exponent) << type->fraction_bits) + steps;
    return code < type->overflow ? (uint16_t)code : type->overflow;
}

uint16_t rush_narrow_from_f32(rush_dtype dtype, float value) {
    if (dtype == RUSH_E8M0FNU) return e8m0fnu_from_f32(value);
    const layout *type = &layouts[dtype];
    assert(type->sign);
    uint16_t sign = signbit(value) ? type->sign : 0;
    if (isnan(value)) return code_of_nan(dtype, sign, value);
    uint16_t code = code_of_magnitude(type, fabsf(value));
    return code == 0 && lacks_negative_zero(dtype) ? 0 : sign | code;
}
