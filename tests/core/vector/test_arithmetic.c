/* The exact pointwise operations against scalar C, for every row of the table of primitives. */
#include "harness.h"
#include "ir/ops.h"

enum { COUNT = 1 << 13 };
static lane a[COUNT], b[COUNT], c[COUNT], expected[COUNT], actual[COUNT];

#define AS_INFO(id, name, inputs, traits) {name, inputs, traits},
static const rush_op_info OPS[] = {RUSH_OPS(AS_INFO)};

static uint64_t integer_result(rush_op op, int width, int64_t x, int64_t y) {
    uint64_t p = (uint64_t)x, q = (uint64_t)y;
    bool shifts_out = y < 0 || y >= width;
    switch (op) {
    case RUSH_OP_NEG: return -p;
    case RUSH_OP_ABS: return x < 0 ? -p : p;
    case RUSH_OP_NOT: return ~p;
    case RUSH_OP_ADD: return p + q;
    case RUSH_OP_SUB: return p - q;
    case RUSH_OP_MUL: return p * q;
    case RUSH_OP_DIV: return y == 0 ? 0 : y == -1 ? -p : (uint64_t)(x / y);
    case RUSH_OP_REM: return y == 0 || y == -1 ? 0 : (uint64_t)(x % y);
    case RUSH_OP_MAX: return x > y ? p : q;
    case RUSH_OP_MIN: return x < y ? p : q;
    case RUSH_OP_AND: return p & q;
    case RUSH_OP_OR: return p | q;
    case RUSH_OP_XOR: return p ^ q;
    case RUSH_OP_SHL: return shifts_out ? 0 : p << y;
    case RUSH_OP_SHR: return (uint64_t)(x >> (shifts_out ? 63 : y));
    case RUSH_OP_EQ: return x == y;
    case RUSH_OP_NE: return x != y;
    case RUSH_OP_LT: return x < y;
    case RUSH_OP_LE: return x <= y;
    default: fail_msg("no integer model of %s", OPS[op].name); return 0;
    }
}

/* Rounding these to f32 afterwards gives what f32 arithmetic would, FMA aside. */
static double real_result(rush_op op, rush_dtype dtype, double x, double y, double z) {
    switch (op) {
    case RUSH_OP_NEG: return -x;
    case RUSH_OP_ABS: return fabs(x);
    case RUSH_OP_FLOOR: return floor(x);
    case RUSH_OP_CEIL: return ceil(x);
    case RUSH_OP_TRUNC: return trunc(x);
    case RUSH_OP_ROUND: return rint(x);
    case RUSH_OP_SQRT: return sqrt(x);
    case RUSH_OP_ADD: return x + y;
    case RUSH_OP_SUB: return x - y;
    case RUSH_OP_MUL: return x * y;
    case RUSH_OP_DIV: return x / y;
    case RUSH_OP_REM: return fmod(x, y);
    case RUSH_OP_MAX: return isnan(y) || y > x ? y : x;
    case RUSH_OP_MIN: return isnan(y) || y < x ? y : x;
    case RUSH_OP_COPYSIGN: return copysign(x, y);
    case RUSH_OP_EQ: return x == y;
    case RUSH_OP_NE: return x != y;
    case RUSH_OP_LT: return x < y;
    case RUSH_OP_LE: return x <= y;
    case RUSH_OP_FMA: return dtype == RUSH_F32 ? fmaf((float)x, (float)y, (float)z) : fma(x, y, z);
    default: fail_msg("no float model of %s", OPS[op].name); return 0;
    }
}

static rush_dtype result_dtype(rush_op op, rush_dtype dtype) {
    return OPS[op].traits & RUSH_COMPARES ? RUSH_BOOL : dtype;
}

static lane model(rush_op op, rush_dtype dtype, lane x, lane y, lane z) {
    if (op == RUSH_OP_SELECT) return x ? y : z;
    if (dtypes[dtype].class != RUSH_CLASS_FLOAT)
        return wrap(result_dtype(op, dtype), integer_result(op, 8 * dtypes[dtype].bytes, x, y));
    double value = real_result(op, dtype, real_of_lane(dtype, x), real_of_lane(dtype, y),
                               real_of_lane(dtype, z));
    return OPS[op].traits & RUSH_COMPARES ? -(lane)value : lane_of_real(dtype, value);
}

static void check(rush_op op, rush_dtype dtype) {
    for (size_t i = 0; i < COUNT; i++) expected[i] = model(op, dtype, a[i], b[i], c[i]);
    EACH_VARIANT(build) {
        if (!supports(build, dtype)) continue;
        const operation *found = find(build, "%s_%s", OPS[op].name, dtypes[dtype].name);
        apply(build, found, COUNT, actual, a, b, c);
        for (size_t i = 0; i < COUNT; i++)
            if (!same_lane(result_dtype(op, dtype), actual[i], expected[i]))
                fail_msg("%s: %s(%#lx, %#lx, %#lx) is %#lx, not %#lx", build->name, found->name,
                         a[i], b[i], c[i], actual[i], expected[i]);
    }
}

static bool is_exact_arithmetic(rush_op op) {
    if (op == RUSH_OP_COPY || op == RUSH_OP_CAST || op == RUSH_OP_BITCAST) return false;
    if (OPS[op].traits & RUSH_GPU_ONLY) return false;
    return OPS[op].traits & RUSH_POINTWISE &&
           (OPS[op].traits != RUSH_ELEMENTARY || op == RUSH_OP_SQRT);
}

static void every_operation_matches_its_model(void **state) {
    (void)state;
    static const int TRAIT_OF_CLASS[] = {RUSH_ON_BOOL, RUSH_ON_INT, RUSH_ON_FLOAT, RUSH_ON_NARROW};
    for (rush_op op = 0; op < RUSH_OP_COUNT; op++) {
        for (int dtype = 0; is_exact_arithmetic(op) && dtype < VECTOR_DTYPES; dtype++) {
            if (!(OPS[op].traits & TRAIT_OF_CLASS[dtypes[dtype].class])) continue;
            fill_pairs(dtype, COUNT, a, b);
            for (size_t i = 0; i < COUNT; i++) {
                if (op == RUSH_OP_SELECT) a[i] = wrap(RUSH_BOOL, random_bits());
                c[i] = random_lane(dtype);
            }
            check(op, dtype);
        }
    }
}

/* One huge quotient sends its whole vector to libm, so these all stay below the limit. Dividends
 * within an ulp or two of a multiple are those whose rounded quotient is one too many. */
static void remainders_are_exact_beside_a_multiple(void **state) {
    (void)state;
    for (rush_dtype dtype = RUSH_F32; dtype <= RUSH_F64; dtype++) {
        int precision = dtype == RUSH_F32 ? 23 : 52,
            least_exponent = dtype == RUSH_F32 ? -140 : -1060;
        for (size_t i = 0; i < COUNT; i++) {
            b[i] = lane_of_real(dtype, ldexp(random_between(1, 2), i % 8 ? 2 : least_exponent));
            double quotient = floor(exp2(random_between(0, precision - 0.01)));
            double multiple = quotient * real_of_lane(dtype, b[i]);
            a[i] =
                lane_of_real(dtype, i % 3 ? multiple : -multiple) + (lane)(random_bits() % 5) - 2;
        }
        check(RUSH_OP_REM, dtype);
    }
}

static void integer_quotients_are_exact_beside_a_multiple(void **state) {
    (void)state;
    for (rush_dtype dtype = RUSH_U8; dtype <= RUSH_I64; dtype++) {
        int spare = dtype == RUSH_I64 ? 11 : 65 - 8 * dtypes[dtype].bytes;
        for (size_t i = 0; i < COUNT; i++) {
            lane dividend = (lane)(random_bits() >> spare);
            b[i] = 1 + (dividend >> (1 + random_bits() % (uint64_t)(63 - spare)));
            a[i] = dividend / b[i] * b[i] - (lane)(random_bits() % 2);
            a[i] = wrap(dtype, (uint64_t)(i % 3 ? a[i] : -a[i]));
        }
        check(RUSH_OP_DIV, dtype);
        check(RUSH_OP_REM, dtype);
    }
}

int main(void) {
    const unit_test tests[] = {
        UNIT_TEST(every_operation_matches_its_model),
        UNIT_TEST(remainders_are_exact_beside_a_multiple),
        UNIT_TEST(integer_quotients_are_exact_beside_a_multiple),
    };
    return RUN_TESTS(tests, NULL, NULL);
}
