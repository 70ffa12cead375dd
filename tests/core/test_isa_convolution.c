#include "random_arrays.h"

static expectation expect_convolution(const rush_routine_call *call, const int64_t at[4]) {
    const rush_array *input = &call->inputs[0], *weights = &call->inputs[1];
    const int64_t *attrs = call->attrs, *sizes = weights->sizes;
    int64_t first = at[1] / (sizes[0] / attrs[6]) * sizes[1];
    exact_sum total = {0};
    for (int64_t r = 0; r < sizes[2]; r++) {
        for (int64_t s = 0; s < sizes[3]; s++) {
            int64_t y = at[2] * attrs[0] - attrs[2] + r * attrs[4];
            int64_t x = at[3] * attrs[1] - attrs[3] + s * attrs[5];
            if (y < 0 || y >= input->sizes[2] || x < 0 || x >= input->sizes[3]) continue;
            for (int64_t c = 0; c < sizes[1]; c++)
                add_term(&total,
                         read_4d(input, at[0], first + c, y, x) * read_4d(weights, at[1], c, r, s));
        }
    }
    return expect_sum(total);
}

static expectation expect_filter_gradient(const rush_routine_call *call, const int64_t at[4]) {
    const rush_array *input = &call->inputs[0], *gradient = &call->inputs[1];
    const int64_t *attrs = call->attrs, *sizes = gradient->sizes;
    int64_t channel = at[0] / (sizes[1] / attrs[6]) * call->result->sizes[1] + at[1];
    exact_sum total = {0};
    for (int64_t i = 0; i < sizes[2]; i++) {
        for (int64_t j = 0; j < sizes[3]; j++) {
            int64_t y = i * attrs[0] - attrs[2] + at[2] * attrs[4];
            int64_t x = j * attrs[1] - attrs[3] + at[3] * attrs[5];
            if (y < 0 || y >= input->sizes[2] || x < 0 || x >= input->sizes[3]) continue;
            for (int64_t n = 0; n < sizes[0]; n++)
                add_term(&total,
                         read_4d(input, n, channel, y, x) * read_4d(gradient, n, at[0], i, j));
        }
    }
    return expect_sum(total);
}

typedef struct {
    int64_t size, taps, stride, padding, dilation;
} axis;

typedef struct {
    int64_t images, groups, channels, filters; /* the last two per group */
    axis y, x;
} convolution_case;

static int64_t result_size(axis a) {
    int64_t room = a.size + 2 * a.padding - (a.taps - 1) * a.dilation;
    return room > 0 ? (room - 1) / a.stride + 1 : 0;
}

/* A result need not end where the padded image does. */
static int64_t any_result_size(axis a) {
    const int64_t usual = result_size(a);
    return usual <= 1 || pick(0, 3) ? usual : pick(1, usual + 2);
}

static axis pick_axis(void) {
    return (axis){pick(1, 16), pick(1, 4), pick(1, pick(1, 3)), pick(0, 1) * pick(0, 4),
                  pick(1, pick(1, 3))};
}

static rush_status convolve_packed(const rush_routine_call *call) {
    const int64_t *sizes = call->inputs[1].sizes;
    return run_packed(rush_convolution, call, RUSH_PACK_FILTERS, sizes[1] * sizes[2] * sizes[3],
                      sizes[0]);
}

static rush_status convolve_transformed(const rush_routine_call *call) {
    const int64_t *sizes = call->inputs[1].sizes;
    return run_packed(rush_convolution, call, RUSH_PACK_WINOGRAD, 16 * sizes[1], sizes[0]);
}

static void check_with(rush_routine *routine, rush_choice choice, convolution_case c,
                       test_layout input_layout, test_layout weight_layout,
                       test_layout result_layout) {
    const int64_t attrs[] = {c.y.stride,   c.x.stride,   c.y.padding, c.x.padding,
                             c.y.dilation, c.x.dilation, c.groups};
    test_array inputs[] = {
        random_array(RUSH_F32, (int64_t[]){c.images, c.groups * c.channels, c.y.size, c.x.size},
                     input_layout),
        random_array(RUSH_F32, (int64_t[]){c.groups * c.filters, c.channels, c.y.taps, c.x.taps},
                     weight_layout)};
    if (pick(0, 3) == 0) plant(&inputs[0].array, pick(0, 1) ? NAN : INFINITY);
    check_routine(
        routine, expect_convolution,
        (rush_routine_call){.input_count = 2, .attrs = attrs, .choice = choice}, inputs,
        (int64_t[]){c.images, c.groups * c.filters, any_result_size(c.y), any_result_size(c.x)},
        result_layout);
}

static void check_filter_gradient(convolution_case c, test_layout input_layout,
                                  test_layout gradient_layout, test_layout result_layout) {
    const int64_t attrs[] = {c.y.stride,   c.x.stride,   c.y.padding, c.x.padding,
                             c.y.dilation, c.x.dilation, c.groups};
    test_array inputs[] = {
        random_array(RUSH_F32, (int64_t[]){c.images, c.groups * c.channels, c.y.size, c.x.size},
                     input_layout),
        random_array(
            RUSH_F32,
            (int64_t[]){c.images, c.groups * c.filters, any_result_size(c.y), any_result_size(c.x)},
            gradient_layout)};
    if (pick(0, 3) == 0) plant(&inputs[0].array, pick(0, 1) ? NAN : INFINITY);
    check_routine(rush_filter_gradient, expect_filter_gradient,
                  (rush_routine_call){.input_count = 2, .attrs = attrs}, inputs,
                  (int64_t[]){c.groups * c.filters, c.channels, c.y.taps, c.x.taps}, result_layout);
}

/* The gradient of its weights too, with the last two layouts exchanged. */
static void check_convolution(convolution_case c, test_layout input_layout,
                              test_layout weight_layout, test_layout result_layout) {
    check_with(rush_convolution, (rush_choice){0}, c, input_layout, weight_layout, result_layout);
    check_filter_gradient(c, input_layout, weight_layout, result_layout);
}

static void check_with_any_choice(rush_routine *routine, convolution_case c) {
    rush_choice choice = {0, (int8_t)pick(0, RUSH_SPLIT_COUNT - 1), (int8_t)pick(-2, 2)};
    check_with(routine, choice, c, pick_layout(SCATTERED), pick_layout(SCATTERED),
               pick_layout(PERMUTED));
}

static void check_in_any_layout(convolution_case c) {
    check_convolution(c, pick_layout(SCATTERED), pick_layout(SCATTERED), pick_layout(PERMUTED));
}

static void groups_of_any_size(void **state) {
    (void)state;
    for (int i = 0; i < 400; i++)
        check_in_any_layout((convolution_case){pick_size(3), pick(1, pick(1, 3)), pick_size(20),
                                               pick_size(i % 2 ? 80 : 8), pick_axis(),
                                               pick_axis()});
}

static void depthwise(void **state) {
    (void)state;
    for (int i = 0; i < 150; i++)
        check_in_any_layout(
            (convolution_case){pick_size(3), pick(1, 50), 1, 1, pick_axis(), pick_axis()});
    for (int i = 0; i < 40; i++)
        check_convolution((convolution_case){pick(1, 2),
                                             16 * pick(1, 9),
                                             1,
                                             1,
                                             {pick(1, 30), 3, pick(1, 3), pick(0, 3), 1},
                                             {pick(1, 30), 3, pick(1, 3), pick(0, 3), 1}},
                          CHANNELS_LAST, pick_layout(SCATTERED), CHANNELS_LAST);
}

static void filters_of_one_tap(void **state) {
    (void)state;
    for (int i = 0; i < 100; i++)
        check_in_any_layout((convolution_case){pick_size(3),
                                               pick(1, 2),
                                               pick_size(30),
                                               pick_size(30),
                                               {pick(1, 6), 1, 1, 0, 1},
                                               {pick(1, 6), 1, 1, 0, 1}});
}

static void packed_filters(void **state) {
    (void)state;
    for (int i = 0; i < 60; i++)
        check_with_any_choice(convolve_packed,
                              (convolution_case){pick_size(2), 1, pick_size(40), pick(9, 150),
                                                 pick_axis(), pick_axis()});
}

static void transformed_filters(void **state) {
    (void)state;
    for (int i = 0; i < 50; i++)
        check_with_any_choice(convolve_transformed,
                              (convolution_case){pick_size(3),
                                                 1,
                                                 RUSH_WINOGRAD_UNIT * (i ? pick(1, 3) : 17),
                                                 RUSH_WINOGRAD_UNIT * pick(1, 9),
                                                 {pick(3, 15), 3, 1, pick(0, 2), 1},
                                                 {pick(3, 15), 3, 1, pick(0, 2), 1}});
}

static void a_huge_stride_costs_nothing(void **state) {
    (void)state;
    const axis leap = {5, 3, 1000000000, 1, 1};
    check_in_any_layout((convolution_case){2, 1, 3, 2, leap, leap});
}

static void large_images_span_boxes_and_threads(void **state) {
    (void)state;
    const axis none = {1, 1, 1, 0, 1};
    const convolution_case cases[] = {
        {1, 1, 3, 32, {70, 7, 2, 3, 1}, {67, 7, 2, 3, 1}},
        {1, 1, 70, 150, {7, 3, 2, 1, 1}, {7, 3, 2, 1, 1}},
        {21, 1, 8, 20, {8, 3, 1, 0, 1}, {8, 3, 1, 0, 1}},
        {2, 2, 33, 2, {50, 3, 1, 1, 1}, {47, 3, 1, 1, 1}},
        {1, 41, 1, 1, {40, 9, 1, 4, 1}, {37, 9, 1, 4, 1}},
        {1, 1, 12, 24, none, {1300, 5, 1, 8, 4}},
        {3, 1, 1, 1, none, {9000, 31, 2, 15, 1}},
    };
    int regions = fake_pool.regions;
    for (int i = 0; i < RUSH_COUNT_OF(cases); i++) {
        check_convolution(cases[i], ROW_MAJOR, ROW_MAJOR, ROW_MAJOR);
        check_convolution(cases[i], CHANNELS_LAST, CHANNELS_LAST, CHANNELS_LAST);
        check_in_any_layout(cases[i]);
    }
    assert_true(fake_pool.regions > regions);
}

int main(void) {
    const unit_test tests[] = {
        UNIT_TEST(groups_of_any_size),
        UNIT_TEST(depthwise),
        UNIT_TEST(filters_of_one_tap),
        UNIT_TEST(packed_filters),
        UNIT_TEST(transformed_filters),
        UNIT_TEST(a_huge_stride_costs_nothing),
        UNIT_TEST(large_images_span_boxes_and_threads),
    };
    return RUN_TESTS(tests, NULL, NULL);
}
