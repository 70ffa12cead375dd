#include "reference/scalar.h"

#include <math.h>
#include <string.h>

#include "support/dtype.h"
#include "support/narrow.h"

#define INTEGER(value) ((rush_number){.i = (int64_t)(value)})
#define REAL(value) ((rush_number){.f = (value)})

static bool is_real(rush_dtype dtype) { return rush_class_of(dtype) == RUSH_CLASS_FLOAT; }

static rush_number wrap(uint64_t value, rush_dtype dtype) {
    switch (dtype) {
    case RUSH_BOOL: return INTEGER(value & 1);
    case RUSH_U8: return INTEGER((uint8_t)value);
    case RUSH_I8: return INTEGER((int8_t)value);
    case RUSH_I16: return INTEGER((int16_t)value);
    case RUSH_I32: return INTEGER((int32_t)value);
    default: return INTEGER(value);
    }
}

static rush_number rounded(double value, rush_dtype dtype) {
    return REAL(dtype == RUSH_F32 ? (float)value : value);
}

rush_number rush_element_read(const char *place, rush_dtype dtype) {
    if (dtype == RUSH_F32) return REAL(*(const float *)place);
    rush_number value = {0};
    memcpy(&value, place, (size_t)rush_dtype_size(dtype));
    return dtype == RUSH_BOOL ? INTEGER(value.i != 0) : wrap((uint64_t)value.i, dtype);
}

void rush_element_write(char *place, rush_dtype dtype, rush_number value) {
    if (dtype == RUSH_F32)
        *(float *)place = (float)value.f;
    else
        memcpy(place, &value, (size_t)rush_dtype_size(dtype));
}

/* Out of range, x86 gives the least value of the width that it converts to. */
static rush_number truncate_real(double value, rush_dtype to) {
    bool wide = to == RUSH_I64 || to == RUSH_U8;
    double limit = wide ? 0x1p63 : 0x1p31;
    value = trunc(value);
    return wrap((uint64_t)(int64_t)(value >= -limit && value < limit ? value : -limit), to);
}

rush_number rush_element_cast(rush_number value, rush_dtype from, rush_dtype to) {
    if (rush_is_narrow(from)) return REAL(rush_narrow_to_f32(from, (uint16_t)value.i));
    if (rush_is_narrow(to)) return INTEGER(rush_narrow_from_f32(to, (float)value.f));
    if (to == RUSH_BOOL) return INTEGER(is_real(from) ? value.f != 0 : value.i != 0);
    if (is_real(from)) return is_real(to) ? rounded(value.f, to) : truncate_real(value.f, to);
    if (to == RUSH_F32) return REAL((float)value.i);
    return to == RUSH_F64 ? REAL((double)value.i) : wrap((uint64_t)value.i, to);
}

static uint64_t apply_to_integers(rush_op op, int64_t a, int64_t b, int64_t width) {
    uint64_t x = (uint64_t)a;
    uint64_t y = (uint64_t)b;
    bool shifts_out = b < 0 || b >= width;
    switch (op) {
    case RUSH_OP_NEG: return -x;
    case RUSH_OP_ABS: return a < 0 ? -x : x;
    case RUSH_OP_NOT: return ~x;
    case RUSH_OP_ADD: return x + y;
    case RUSH_OP_SUB: return x - y;
    case RUSH_OP_MUL: return x * y;
    case RUSH_OP_DIV: return b == 0 || b == -1 ? x * y : (uint64_t)(a / b);
    case RUSH_OP_REM: return b == 0 || b == -1 ? 0 : (uint64_t)(a % b);
    case RUSH_OP_MAX: return b > a ? y : x;
    case RUSH_OP_MIN: return b < a ? y : x;
    case RUSH_OP_AND: return x & y;
    case RUSH_OP_OR: return x | y;
    case RUSH_OP_XOR: return x ^ y;
    case RUSH_OP_SHL: return shifts_out ? 0 : x << b;
    case RUSH_OP_SHR: return (uint64_t)(a >> (shifts_out ? 63 : b));
    case RUSH_OP_EQ: return a == b;
    case RUSH_OP_NE: return a != b;
    case RUSH_OP_LT: return a < b;
    default: return a <= b;
    }
}

/* For f32 this computes in f64 and rounds again, which is exact for arithmetic and for sqrt. */
static double apply_to_reals(rush_op op, double a, double b) {
    static double (*const unary[RUSH_OP_COUNT])(double) = {
        [RUSH_OP_ABS] = fabs,     [RUSH_OP_FLOOR] = floor,     [RUSH_OP_CEIL] = ceil,
        [RUSH_OP_TRUNC] = trunc,  [RUSH_OP_ROUND] = nearbyint, [RUSH_OP_SQRT] = sqrt,
        [RUSH_OP_EXP] = exp,      [RUSH_OP_EXP2] = exp2,       [RUSH_OP_EXPM1] = expm1,
        [RUSH_OP_LOG] = log,      [RUSH_OP_LOG2] = log2,       [RUSH_OP_LOG10] = log10,
        [RUSH_OP_LOG1P] = log1p,  [RUSH_OP_SIN] = sin,         [RUSH_OP_COS] = cos,
        [RUSH_OP_TAN] = tan,      [RUSH_OP_ASIN] = asin,       [RUSH_OP_ACOS] = acos,
        [RUSH_OP_ATAN] = atan,    [RUSH_OP_SINH] = sinh,       [RUSH_OP_COSH] = cosh,
        [RUSH_OP_TANH] = tanh,    [RUSH_OP_ASINH] = asinh,     [RUSH_OP_ACOSH] = acosh,
        [RUSH_OP_ATANH] = atanh,  [RUSH_OP_ERF] = erf,         [RUSH_OP_ERFC] = erfc,
        [RUSH_OP_LGAMMA] = lgamma};
    static double (*const binary[RUSH_OP_COUNT])(double, double) = {[RUSH_OP_POW] = pow,
                                                                    [RUSH_OP_ATAN2] = atan2,
                                                                    [RUSH_OP_HYPOT] = hypot,
                                                                    [RUSH_OP_REM] = fmod,
                                                                    [RUSH_OP_COPYSIGN] = copysign};
    switch (op) {
    case RUSH_OP_NEG: return -a;
    case RUSH_OP_ADD: return a + b;
    case RUSH_OP_SUB: return a - b;
    case RUSH_OP_MUL: return a * b;
    case RUSH_OP_DIV: return a / b;
    case RUSH_OP_MAX: return b > a || isnan(b) ? b : a;
    case RUSH_OP_MIN: return b < a || isnan(b) ? b : a;
    case RUSH_OP_EQ: return a == b;
    case RUSH_OP_NE: return a != b;
    case RUSH_OP_LT: return a < b;
    case RUSH_OP_LE: return a <= b;
    default: return unary[op] ? unary[op](a) : binary[op](a, b);
    }
}

rush_number rush_element_apply(rush_op op, rush_dtype operand, rush_dtype result,
                               const rush_number inputs[3]) {
    rush_number a = inputs[0];
    rush_number b = inputs[1];
    rush_number c = inputs[2];
    switch (op) {
    case RUSH_OP_COPY: return a;
    case RUSH_OP_SELECT: return a.i ? b : c;
    case RUSH_OP_CAST: return rush_element_cast(a, operand, result);
    case RUSH_OP_BITCAST: {
        rush_number bytes;
        rush_element_write((char *)&bytes, operand, a);
        return rush_element_read((const char *)&bytes, result);
    }
    case RUSH_OP_FMA:
        return REAL(result == RUSH_F32 ? fmaf((float)a.f, (float)b.f, (float)c.f)
                                       : fma(a.f, b.f, c.f));
    default: break;
    }
    if (!is_real(operand))
        return wrap(apply_to_integers(op, a.i, b.i, 8 * rush_dtype_size(operand)), result);
    double value = apply_to_reals(op, a.f, b.f);
    return result == RUSH_BOOL ? INTEGER(value) : rounded(value, result);
}

rush_number rush_reduction_identity(rush_op op, rush_dtype dtype) {
    if (op == RUSH_OP_SUM || op == RUSH_OP_PRODUCT)
        return rush_element_cast(INTEGER(op == RUSH_OP_PRODUCT), RUSH_I64, dtype);
    bool least = op == RUSH_OP_LEAST;
    if (is_real(dtype)) return REAL(least ? INFINITY : -INFINITY);
    if (dtype == RUSH_BOOL || dtype == RUSH_U8) return wrap(least ? UINT64_MAX : 0, dtype);
    uint64_t sign = (uint64_t)1 << (8 * rush_dtype_size(dtype) - 1);
    return wrap(least ? sign - 1 : sign, dtype);
}

rush_op rush_reduction_step(rush_op op, rush_dtype dtype) {
    if (op == RUSH_OP_SUM) return RUSH_OP_ADD;
    if (op == RUSH_OP_PRODUCT) return RUSH_OP_MUL;
    if (dtype == RUSH_BOOL) return op == RUSH_OP_LEAST ? RUSH_OP_AND : RUSH_OP_OR;
    return op == RUSH_OP_LEAST ? RUSH_OP_MIN : RUSH_OP_MAX;
}
