/* Casts, bitcasts and splats against scalar conversions. */
#include "harness.h"
#include "support/narrow.h"

enum { COUNT = 1 << 13, CODES = 1 << 16 };
static lane input[CODES], unused[CODES], expected[CODES], actual[CODES];

static void check(const char *kind, rush_dtype from, rush_dtype to, size_t count) {
    bool nan_bits_count =
        dtypes[from].class != RUSH_CLASS_FLOAT || dtypes[to].class != RUSH_CLASS_FLOAT;
    EACH_VARIANT(build) {
        if (!supports(build, from) || !supports(build, to)) continue;
        const operation *op = find(build, "%s_%s_%s", kind, dtypes[from].name, dtypes[to].name);
        apply(build, op, count, actual, input, NULL, NULL);
        for (size_t i = 0; i < count; i++)
            if (nan_bits_count ? actual[i] != expected[i] : !same_lane(to, actual[i], expected[i]))
                fail_msg("%s: %s(%#lx) is %#lx, not %#lx", build->name, op->name, input[i],
                         actual[i], expected[i]);
    }
}

/* Eager converts to i64 for u8 and i64, and to i32 for the others. x86 gives the least integer for
 * whatever does not fit. */
static lane truncate_real(rush_dtype to, double value) {
    double limit = to == RUSH_U8 || to == RUSH_I64 ? 0x1p63 : 0x1p31;
    return wrap(to, (uint64_t)(int64_t)(fabs(value) < limit ? value : -limit));
}

static lane cast(rush_dtype from, rush_dtype to, lane x) {
    if (dtypes[from].class == RUSH_CLASS_FLOAT) {
        double value = real_of_lane(from, x);
        if (to == RUSH_BOOL) return -(value != 0);
        return dtypes[to].class == RUSH_CLASS_FLOAT ? lane_of_real(to, value)
                                                    : truncate_real(to, value);
    }
    if (from == RUSH_BOOL) x = -x;
    if (to == RUSH_BOOL) return -(x != 0);
    return dtypes[to].class == RUSH_CLASS_FLOAT ? lane_of_real(to, x) : wrap(to, (uint64_t)x);
}

static void ordered_types_cast_as_in_eager(void **state) {
    (void)state;
    for (rush_dtype from = RUSH_BOOL; from <= RUSH_F64; from++) {
        fill_pairs(from, COUNT, unused, input);
        for (rush_dtype to = RUSH_BOOL; to <= RUSH_F64; to++) {
            if (to == from) continue;
            for (size_t i = 0; i < COUNT; i++) expected[i] = cast(from, to, input[i]);
            check("cast", from, to, COUNT);
        }
    }
}

static void bitcasts_keep_the_bits(void **state) {
    (void)state;
    for (int from = RUSH_U8; from < VECTOR_DTYPES; from++) {
        fill_pairs(from, COUNT, unused, input);
        for (int to = RUSH_U8; to < VECTOR_DTYPES; to++) {
            if (to == from || dtypes[to].bytes != dtypes[from].bytes) continue;
            for (size_t i = 0; i < COUNT; i++) expected[i] = wrap(to, (uint64_t)input[i]);
            check("bitcast", from, to, COUNT);
        }
    }
}

typedef union {
    float value;
    int32_t bits;
} f32_bits;

static void every_narrow_float_widens_as_the_scalar_code(void **state) {
    (void)state;
    for (int dtype = RUSH_F16; dtype < VECTOR_DTYPES; dtype++) {
        size_t count = (size_t)1 << 8 * dtypes[dtype].bytes;
        for (size_t i = 0; i < count; i++) {
            input[i] = (lane)i;
            expected[i] = (f32_bits){.value = rush_narrow_to_f32(dtype, (uint16_t)i)}.bits;
        }
        check("cast", dtype, RUSH_F32, count);
    }
}

static void check_narrowing(rush_dtype dtype, uint32_t low_half) {
    for (uint32_t i = 0; i < CODES; i++) {
        input[i] = wrap(RUSH_F32, (i << 16) + low_half);
        expected[i] = rush_narrow_from_f32(dtype, (f32_bits){.bits = (int32_t)input[i]}.value);
    }
    check("cast", RUSH_F32, dtype, CODES);
    for (uint32_t i = 0; i < CODES; i++)
        expected[i] = (f32_bits){.value = rush_narrow_to_f32(dtype, (uint16_t)expected[i])}.bits;
    EACH_VARIANT(build) {
        const operation *op = find(build, "round_as_%s", dtypes[dtype].name);
        apply(build, op, CODES, actual, input, NULL, NULL);
        for (uint32_t i = 0; i < CODES; i++)
            if (!same_lane(RUSH_F32, actual[i], expected[i]))
                fail_msg("%s: %s(%#lx) is %#lx", build->name, op->name, input[i], actual[i]);
    }
}

/* Every tie between two neighbouring codes, with the f32 on either side of it. */
static void narrowing_rounds_as_the_scalar_code(void **state) {
    (void)state;
    for (int dtype = RUSH_F16; dtype < VECTOR_DTYPES; dtype++) {
        uint32_t step = dtype == RUSH_F16 ? 0x1000 : dtype == RUSH_BF16 ? 0x8000 : 0x10000;
        for (uint32_t tie = 0; tie < 0x10000; tie += step)
            for (int side = -1; side <= 1; side++) check_narrowing(dtype, tie + (uint32_t)side);
    }
}

/* Anchors the oracle of the two tests above to values that PyTorch gives. */
static void scalar_code_has_the_quirks_of_pytorch(void **state) {
    (void)state;
    static const struct {
        rush_dtype dtype;
        float value;
        uint16_t bits;
    } cases[] = {
        {RUSH_F16, 65519, 0x7BFF},        {RUSH_F16, 65520, 0x7C00},
        {RUSH_F16, 0x1p-25f, 0},          {RUSH_F16, -NAN, 0xFE00},
        {RUSH_BF16, 1 + 0x3p-8f, 0x3F82}, {RUSH_BF16, NAN, 0xFFFF},
        {RUSH_E4M3FN, -INFINITY, 0xFE},   {RUSH_E4M3FN, NAN, 0x7F},
        {RUSH_E4M3FN, 0x1p-9f, 1},        {RUSH_E5M2, 61439, 0x7B},
        {RUSH_E5M2, 61440, 0x7C},         {RUSH_E4M3FNUZ, 247, 0x7F},
        {RUSH_E4M3FNUZ, 248, 0x80},       {RUSH_E4M3FNUZ, -0.0f, 0},
        {RUSH_E5M2FNUZ, -0x1p-17f, 0x81}, {RUSH_E8M0FNU, -3, 129},
        {RUSH_E8M0FNU, 0x1p-127f, 0},     {RUSH_E8M0FNU, 0x1.8p127f, 0xFF},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(rush_narrow_from_f32(cases[i].dtype, cases[i].value), cases[i].bits);
    assert_true(rush_narrow_to_f32(RUSH_E4M3FN, 0x7E) == 448);
    assert_true(rush_narrow_to_f32(RUSH_E5M2FNUZ, 0xFF) == -57344);
    assert_true(rush_narrow_to_f32(RUSH_E8M0FNU, 0) == 0x1p-127f);
    assert_int_equal((f32_bits){.value = rush_narrow_to_f32(RUSH_E5M2, 0x7D)}.bits, 0x7FE00000);
}

static void check_splat(const variant *build, const char *kind, rush_dtype dtype, lane number,
                        lane wanted) {
    vector result;
    find(build, "splat_%s_%s", kind, dtypes[dtype].name)->run(&result, &number, NULL, NULL, 0);
    lanes_of(build, dtype, &result, actual);
    for (int i = 0; i < build->lanes; i++) assert_int_equal(actual[i], wanted);
}

static void splats_convert_as_c_does(void **state) {
    (void)state;
    static const lane integers[] = {0, -1, 256, 40000, 0x1000001000000001, INT64_MIN};
    static const double reals[] = {-0.0, 0.5, -2.75, 100.1};
    EACH_VARIANT(build) {
        for (rush_dtype to = RUSH_BOOL; to <= RUSH_F64; to++) {
            if (!supports(build, to)) continue;
            for (size_t i = 0; i < COUNT_OF(integers); i++)
                check_splat(build, "integer", to, integers[i], cast(RUSH_I64, to, integers[i]));
            for (size_t i = 0; i < COUNT_OF(reals); i++) {
                lane real = lane_of_real(RUSH_F64, reals[i]);
                check_splat(build, "real", to, real, cast(RUSH_F64, to, real));
            }
        }
    }
}

static void iota_steps_from_its_first_value(void **state) {
    (void)state;
    EACH_VARIANT(build) {
        if (!build->has_64) continue;
        lane first[MOST_LANES] = {1ll << 40}, step[MOST_LANES] = {-3};
        apply(build, find(build, "iota"), MOST_LANES, actual, first, step, NULL);
        for (int i = 0; i < build->lanes; i++) assert_int_equal(actual[i], first[0] + i * step[0]);
    }
}

int main(void) {
    const unit_test tests[] = {
        UNIT_TEST(ordered_types_cast_as_in_eager),
        UNIT_TEST(bitcasts_keep_the_bits),
        UNIT_TEST(every_narrow_float_widens_as_the_scalar_code),
        UNIT_TEST(narrowing_rounds_as_the_scalar_code),
        UNIT_TEST(scalar_code_has_the_quirks_of_pytorch),
        UNIT_TEST(splats_convert_as_c_does),
        UNIT_TEST(iota_steps_from_its_first_value),
    };
    return RUN_TESTS(tests, NULL, NULL);
}
