#include "random_arrays.h"
#include "support/isa.h"
#include "support/narrow.h"

static expectation expect_product(const rush_routine_call *call, const int64_t at[4]) {
    const rush_array *a = &call->inputs[0], *b = &call->inputs[1];
    exact_sum total = {0};
    for (int64_t i = 0; i < a->sizes[3]; i++)
        add_term(&total, read_4d(a, at[0], at[1], at[2], i) * read_4d(b, at[0], at[1], i, at[3]));
    return expect_sum(total);
}

typedef struct {
    int64_t m, k, n, outer, inner;
    bool shares_b, has_specials, packs_b;
    rush_choice choice;
} product_case;

static rush_status multiply_packed(const rush_routine_call *call) {
    const int64_t *sizes = call->inputs[1].sizes;
    return run_packed(rush_matmul, call, RUSH_PACK_MATRIX, sizes[2], sizes[3]);
}

static void check_product(product_case c, test_layout a_layout, test_layout b_layout) {
    rush_dtype dtype = pick(0, 2) ? RUSH_F32 : RUSH_F64;
    test_array inputs[] = {random_array(dtype, (int64_t[]){c.outer, c.inner, c.m, c.k}, a_layout),
                           random_array(dtype, (int64_t[]){c.outer, c.inner, c.k, c.n}, b_layout)};
    if (c.shares_b) inputs[1].array.strides[0] = inputs[1].array.strides[1] = 0;
    if (c.has_specials) {
        static const double specials[] = {NAN, INFINITY, -INFINITY, 0};
        for (int i = 0; i < 6; i++) plant(&inputs[i % 2].array, specials[pick(0, 3)]);
    }
    check_routine(c.packs_b ? multiply_packed : rush_matmul, expect_product,
                  (rush_routine_call){.input_count = 2, .choice = c.choice}, inputs,
                  (int64_t[]){c.outer, c.inner, c.m, c.n}, ROW_MAJOR);
}

static void small_products_of_any_layout(void **state) {
    (void)state;
    for (int i = 0; i < 500; i++)
        check_product((product_case){pick_size(70), pick_size(70), pick_size(90), pick_size(2),
                                     pick_size(3), .shares_b = i % 4 == 0},
                      pick_layout(SCATTERED), pick_layout(SCATTERED));
}

static void nan_and_infinity_reach_only_their_rows_and_columns(void **state) {
    (void)state;
    for (int i = 0; i < 200; i++)
        check_product((product_case){pick_size(40), pick_size(150), pick_size(70), 1, 1,
                                     .has_specials = true},
                      pick_layout(TRANSPOSED), pick_layout(TRANSPOSED));
}

static void few_rows_or_columns_meet_long_ones(void **state) {
    (void)state;
    for (int i = 0; i < 60; i++) {
        int64_t few = pick(1, pick(1, 34)), many = pick(20, 200), k = pick(100, 1200);
        check_product((product_case){i % 3 ? few : many, k, i % 3 ? many : few, 1, 1,
                                     .has_specials = i % 5 == 0},
                      pick_layout(i % 4 ? TRANSPOSED : SCATTERED), pick_layout(TRANSPOSED));
    }
}

static void large_products_span_blocks_and_threads(void **state) {
    (void)state;
    static const int64_t shapes[][4] = {{61, 530, 531, 1}, {531, 290, 70, 1}, {32, 4200, 75, 1},
                                        {3, 300, 700, 1},  {50, 70, 90, 5},   {64, 2100, 130, 1}};
    int regions = fake_pool.regions;
    for (int i = 0; i < 4 * RUSH_COUNT_OF(shapes); i++) {
        const int64_t *s = shapes[i / 4];
        check_product((product_case){s[0], s[1], s[2], 1, .inner = s[3]}, (test_layout)(i % 2),
                      (test_layout)(i / 2 % 2));
    }
    assert_true(fake_pool.regions > regions);
}

static void packed_weights_serve_any_rows(void **state) {
    (void)state;
    for (int i = 0; i < 100; i++)
        check_product((product_case){pick_size(i % 10 ? 30 : 200), pick_size(i % 5 ? 70 : 1200),
                                     pick_size(150), 1, pick(1, 2), .shares_b = true,
                                     .has_specials = i % 7 == 0, .packs_b = true},
                      pick_layout(SCATTERED), pick_layout(SCATTERED));
}

static void every_choice_gives_the_product(void **state) {
    (void)state;
    for (int i = 0; i < 3 * RUSH_METHOD_COUNT * RUSH_SPLIT_COUNT; i++)
        check_product((product_case){pick(1, 40), pick(1, 90), pick(1, 90), 1, pick(1, 2),
                                     .shares_b = true, .packs_b = i % 2,
                                     .choice = {(int8_t)(i % RUSH_METHOD_COUNT),
                                                (int8_t)(i % RUSH_SPLIT_COUNT), 0}},
                      pick_layout(TRANSPOSED), pick_layout(TRANSPOSED));
}

/* One running sum over this many terms would err by tens of epsilons. */
static void long_sums_stay_accurate(void **state) {
    (void)state;
    for (int i = 0; i < 4; i++)
        check_product((product_case){8, 20000, 9, 1, .inner = 1}, (test_layout)(i % 2),
                      (test_layout)(i / 2));
    check_product((product_case){2, 30000, 70, 1, .inner = 1}, ROW_MAJOR, ROW_MAJOR);
}

/* Small whole numbers, which bf16 holds and f32 sums exactly. */
static test_array whole_bf16s(const int64_t sizes[4], test_layout layout) {
    test_array t = {.array = {.dtype = RUSH_BF16, .rank = 4}};
    memcpy(t.array.sizes, sizes, 4 * sizeof *sizes);
    choose_strides(&t.array, layout);
    map_array(&t, pick(0, 3) > 0, pick(0, 3) == 0);
    for (int64_t i = 0, count = rush_array_count(&t.array); i < count; i++)
        ((uint16_t *)t.array.data)[offset_of(&t.array, i)] =
            rush_narrow_from_f32(RUSH_BF16, (float)pick(-50, 50));
    return t;
}

static float bf16_at(const rush_array *array, int64_t index) {
    return rush_narrow_to_f32(RUSH_BF16, ((const uint16_t *)array->data)[offset_of(array, index)]);
}

static void bf16_products_of_any_layout(void **state) {
    (void)state;
    if (!rush_isa_multiplies_bf16()) skip();
    for (int round = 0; round < 150; round++) {
        const int64_t batch = pick(1, 2), m = pick_size(60), n = pick_size(80);
        const int64_t k = pick_size(round % 10 ? 70 : 1300);
        const test_array a = whole_bf16s((int64_t[]){1, batch, m, k}, pick_layout(SCATTERED));
        const test_array b = whole_bf16s((int64_t[]){1, batch, k, n},
                                         round % 2 ? TRANSPOSED : pick_layout(SCATTERED));
        const test_array c = random_array(RUSH_F32, (int64_t[]){1, batch, m, n}, ROW_MAJOR);
        const rush_routine_call call = {
            .inputs = (rush_array[]){a.array, b.array}, .input_count = 2, .result = &c.array};
        assert_int_equal(rush_matmul_bf16(&call), RUSH_OK);
        for (int64_t at = 0; at < batch * m * n; at++) {
            const int64_t row = at / n, column = row / m * k * n + at % n;
            float sum = 0;
            for (int64_t i = 0; i < k; i++)
                sum += bf16_at(&a.array, row * k + i) * bf16_at(&b.array, column + i * n);
            assert_true(read_at(&c.array, at) == sum);
        }
        free_array(&a);
        free_array(&b);
        free_array(&c);
    }
}

static void plain_matrices_need_no_batch(void **state) {
    (void)state;
    float a[] = {1, 2, 3, 4, 5, 6}, b[] = {1, 0, -1, 2, 2, 2}, c[4];
    const rush_array inputs[] = {{(char *)a, RUSH_F32, 2, {2, 3}, {3, 1}},
                                 {(char *)b, RUSH_F32, 2, {3, 2}, {1, 3}}};
    const rush_array result = {(char *)c, RUSH_F32, 2, {2, 2}, {2, 1}};
    assert_int_equal(
        rush_matmul(&(rush_routine_call){.inputs = inputs, .input_count = 2, .result = &result}),
        RUSH_OK);
    assert_memory_equal(c, ((float[]){-2, 12, -2, 30}), sizeof c);
}

int main(void) {
    const unit_test tests[] = {
        UNIT_TEST(plain_matrices_need_no_batch),
        UNIT_TEST(small_products_of_any_layout),
        UNIT_TEST(nan_and_infinity_reach_only_their_rows_and_columns),
        UNIT_TEST(few_rows_or_columns_meet_long_ones),
        UNIT_TEST(large_products_span_blocks_and_threads),
        UNIT_TEST(packed_weights_serve_any_rows),
        UNIT_TEST(every_choice_gives_the_product),
        UNIT_TEST(long_sums_stay_accurate),
        UNIT_TEST(bf16_products_of_any_layout),
    };
    return RUN_TESTS(tests, NULL, NULL);
}
