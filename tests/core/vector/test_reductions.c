/* Dead lanes, reductions across a vector, and the wide accumulator. */
#include "harness.h"

enum { TRIALS = 200 };

static void run(const variant *build, const operation *op, int n, lane *result, const lane *a,
                const lane *b) {
    rush_dtype dtype = dtype_named(op->first_dtype);
    vector x = vector_of(build, dtype, a), y = vector_of(build, dtype, b), out;
    op->run(&out, &x, &y, NULL, n);
    lanes_of(build, dtype_named(op->result_dtype), &out, result);
}

static void fill(rush_dtype dtype, lane *lanes) {
    for (int i = 0; i < MOST_LANES; i++) lanes[i] = random_lane(dtype);
}

static void dead_lanes_become_the_identity(void **state) {
    (void)state;
    lane x[MOST_LANES], identity[MOST_LANES], result[MOST_LANES];
    EACH_VARIANT(build) {
        for (int dtype = 0; dtype < VECTOR_DTYPES; dtype++) {
            for (int n = 1; supports(build, dtype) && n <= build->lanes; n++) {
                fill(dtype, x);
                fill(dtype, identity);
                run(build, find(build, "live_%s", dtypes[dtype].name), n, result, x, identity);
                for (int i = 0; i < build->lanes; i++)
                    assert_int_equal(result[i], i < n ? x[i] : identity[i]);
            }
        }
    }
}

/* The model folds halves with the pointwise operation, which has its own test. */
static void check_across(const variant *build, const char *name, rush_dtype dtype, lane *x) {
    lane result[MOST_LANES];
    run(build, find(build, "across_%s_%s", name, dtypes[dtype].name), 0, result, x, NULL);
    const operation *combine = find(build, "%s_%s", name, dtypes[dtype].name);
    for (int half = build->lanes / 2; half > 0; half /= 2) {
        lane upper[MOST_LANES] = {0};
        memcpy(upper, x + half, (size_t)half * sizeof *x);
        run(build, combine, 0, x, x, upper);
    }
    for (int i = 0; i < build->lanes; i++)
        if (!same_lane(dtype, result[i], x[0]))
            fail_msg("%s: across_%s is %#lx in lane %d, not %#lx", build->name, combine->name,
                     result[i], i, x[0]);
}

/* Zeros of both signs show the order of the operands, and a lone NaN whether it spreads. */
static void fill_trial(rush_dtype dtype, int trial, lane *x) {
    fill(dtype, x);
    if (dtypes[dtype].class != RUSH_CLASS_FLOAT) return;
    for (int i = 0; trial % 4 == 0 && i < MOST_LANES; i++)
        x[i] = lane_of_real(dtype, random_bits() % 2 ? 0.0 : -0.0);
    if (trial < MOST_LANES) x[trial] = lane_of_real(dtype, NAN);
}

static void numbers_reduce_in_a_fixed_order(void **state) {
    (void)state;
    static const char *const names[] = {"add", "mul", "max", "min"};
    lane x[MOST_LANES];
    EACH_VARIANT(build) {
        for (rush_dtype dtype = RUSH_U8; dtype <= RUSH_F64; dtype++) {
            for (int trial = 0; supports(build, dtype) && trial < TRIALS; trial++) {
                for (size_t k = 0; k < COUNT_OF(names); k++) {
                    fill_trial(dtype, trial, x);
                    check_across(build, names[k], dtype, x);
                }
            }
        }
    }
}

static void one_lane_decides_a_truth(void **state) {
    (void)state;
    lane x[MOST_LANES], result[MOST_LANES];
    EACH_VARIANT(build) {
        for (int odd_one = 0; odd_one <= build->lanes; odd_one++) {
            for (int i = 0; i < MOST_LANES; i++) x[i] = -(i != odd_one);
            for (int n = 1; n <= build->lanes; n++) {
                run(build, find(build, "all"), n, result, x, NULL);
                assert_int_equal(result[0], odd_one >= n);
            }
            check_across(build, "and", RUSH_BOOL, x);
            for (int i = 0; i < MOST_LANES; i++) x[i] = -(i == odd_one);
            check_across(build, "or", RUSH_BOOL, x);
        }
    }
}

/* Whole numbers below 2^24 sum exactly in f64, but not in f32. */
static void totals_round_only_once(void **state) {
    (void)state;
    enum { VECTORS = 1000 };
    static _Alignas(64) float terms[VECTORS * MOST_LANES];
    EACH_VARIANT(build) {
        int64_t sums[MOST_LANES] = {0}, sum = 0;
        for (int i = 0; i < VECTORS * build->lanes; i++) {
            int64_t term = (int64_t)random_bits() >> 40;
            terms[i] = (float)term;
            sums[i % build->lanes] += term;
            sum += term;
        }
        vector each, across;
        find(build, "total_lanes")->run(&each, terms, NULL, NULL, VECTORS);
        find(build, "total_across")->run(&across, terms, NULL, NULL, VECTORS);
        for (int i = 0; i < build->lanes; i++) {
            assert_true(((float *)each.bytes)[i] == (float)sums[i]);
            assert_true(((float *)across.bytes)[i] == (float)sum);
        }
    }
}

int main(void) {
    const unit_test tests[] = {
        UNIT_TEST(dead_lanes_become_the_identity),
        UNIT_TEST(numbers_reduce_in_a_fixed_order),
        UNIT_TEST(one_lane_decides_a_truth),
        UNIT_TEST(totals_round_only_once),
    };
    return RUN_TESTS(tests, NULL, NULL);
}
