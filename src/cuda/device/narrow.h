/* 16-bit and 8-bit floats, from and to f32. Only NaN's payload may differ from the CPU's. */
DEVICE f32 power_of_two(int exponent) { return bitcast<f32>((u32)(127 + exponent) << 23); }

/* The code of a magnitude that is not NaN, rounded to even, and at most `overflow`. */
template <int FRACTION, int BIAS> DEVICE u32 code_of(f32 magnitude, u32 overflow) {
    if (magnitude < power_of_two(1 - BIAS))
        return (u32)rintf(op_mul(magnitude, power_of_two(FRACTION + BIAS - 1)));
    const int dropped = 23 - FRACTION;
    const u32 bits = bitcast<u32>(magnitude) - ((u32)(127 - BIAS) << 23);
    return op_min((bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped, overflow);
}

template <int FRACTION, int BIAS> DEVICE f32 magnitude_of(u32 code) {
    return op_mul(bitcast<f32>(code << (23 - FRACTION)), power_of_two(127 - BIAS));
}

/* A type with an infinity has it as its `overflow`; one without saturates there. */
template <int FRACTION, int BIAS> DEVICE u32 narrow_signed(f32 value, u32 sign, u32 overflow) {
    const u32 code = value != value ? sign - 1 : code_of<FRACTION, BIAS>(fabsf(value), overflow);
    return code | (bitcast<i32>(value) < 0 ? sign : 0);
}

template <int FRACTION, int BIAS> DEVICE f32 widen_signed(u32 bits, u32 sign, u32 infinity) {
    const u32 code = bits & (sign - 1);
    f32 magnitude = magnitude_of<FRACTION, BIAS>(code);
    if (code == infinity) magnitude = bitcast<f32>(0x7F800000);
    if (code > infinity || code == sign - 1) magnitude = bitcast<f32>(0x7FC00000);
    return bits & sign ? -magnitude : magnitude;
}

/* These types spend the code of -0 on NaN, and overflow into it. */
template <int FRACTION, int BIAS> DEVICE u8 narrow_unsigned_zero(f32 value) {
    const u32 code = value != value ? 0x80 : code_of<FRACTION, BIAS>(fabsf(value), 0x80);
    return code && value < 0 ? code | 0x80 : code;
}

template <int FRACTION, int BIAS> DEVICE f32 widen_unsigned_zero(u8 bits) {
    const f32 magnitude = magnitude_of<FRACTION, BIAS>(bits & 0x7F);
    return bits == 0x80 ? bitcast<f32>(0x7FC00000) : bits & 0x80 ? -magnitude : magnitude;
}

#ifdef __CUDA_ARCH__
DEVICE f16 narrow_f16(f32 value) {
    f16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

DEVICE f32 widen_f16(f16 bits) {
    f32 value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}
#else
DEVICE f16 narrow_f16(f32 value) { return narrow_signed<10, 15>(value, 0x8000, 0x7C00); }
DEVICE f32 widen_f16(f16 bits) { return widen_signed<10, 15>(bits, 0x8000, 0x7C00); }
#endif

DEVICE bf16 narrow_bf16(f32 value) {
    const u32 bits = bitcast<u32>(value);
    return value != value ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

DEVICE f32 widen_bf16(bf16 bits) { return bitcast<f32>((u32)bits << 16); }
DEVICE e4m3fn narrow_e4m3fn(f32 value) { return narrow_signed<3, 7>(value, 0x80, 0x7E); }
DEVICE f32 widen_e4m3fn(e4m3fn bits) { return widen_signed<3, 7>(bits, 0x80, 0x80); }
DEVICE e5m2 narrow_e5m2(f32 value) { return narrow_signed<2, 15>(value, 0x80, 0x7C); }
DEVICE f32 widen_e5m2(e5m2 bits) { return widen_signed<2, 15>(bits, 0x80, 0x7C); }
DEVICE e4m3fnuz narrow_e4m3fnuz(f32 value) { return narrow_unsigned_zero<3, 8>(value); }
DEVICE f32 widen_e4m3fnuz(e4m3fnuz bits) { return widen_unsigned_zero<3, 8>(bits); }
DEVICE e5m2fnuz narrow_e5m2fnuz(f32 value) { return narrow_unsigned_zero<2, 16>(value); }
DEVICE f32 widen_e5m2fnuz(e5m2fnuz bits) { return widen_unsigned_zero<2, 16>(bits); }

/* Ties go up, except among the subnormals of f32. The sign is dropped. */
DEVICE e8m0fnu narrow_e8m0fnu(f32 value) {
    const u32 bits = bitcast<u32>(value) & 0x7FFFFFFF;
    return bits >= 0x7F800000 ? 0xFF : bits == 0x400000 ? 0 : (bits + 0x400000) >> 23;
}

DEVICE f32 widen_e8m0fnu(e8m0fnu code) {
    return bitcast<f32>(code == 0xFF ? 0x7FC00000 : code ? (u32)code << 23 : 0x400000);
}
