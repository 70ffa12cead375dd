#include "random_arrays.h"

enum { MOST_KEYS = 2200 };

/* One query's weights, which are kept since the checks go through the result row by row. */
static struct {
    int64_t at[3];
    double weights[MOST_KEYS], total, largest_score;
} row;

static void weigh_keys(const rush_routine_call *call, const int64_t at[4], int64_t shared,
                       int64_t keys) {
    const rush_array *q = &call->inputs[0], *k = &call->inputs[1];
    double peak = -INFINITY;
    memcpy(row.at, at, sizeof row.at);
    row.total = row.largest_score = 0;
    for (int64_t j = 0; j < keys; j++) {
        double score = 0;
        for (int64_t d = 0; d < q->sizes[3]; d++)
            score += read_4d(q, at[0], at[1], at[2], d) * read_4d(k, at[0], shared, j, d);
        score *= call->numbers[0].f;
        if (call->input_count > 3) score += read_4d(&call->inputs[3], at[0], at[1], at[2], j);
        if (isfinite(score)) row.largest_score = fmax(row.largest_score, fabs(score));
        peak = fmax(peak, score);
        row.weights[j] = score;
    }
    for (int64_t j = 0; j < keys; j++) {
        row.weights[j] = row.weights[j] == -INFINITY ? 0 : exp(row.weights[j] - peak);
        row.total += row.weights[j];
    }
}

static expectation expect_attention(const rush_routine_call *call, const int64_t at[4]) {
    const rush_array *v = &call->inputs[2];
    int64_t shared = at[1] / (call->inputs[0].sizes[1] / v->sizes[1]);
    int64_t keys = call->attrs[0] ? RUSH_MIN(at[2] + 1, v->sizes[2]) : v->sizes[2];
    if (memcmp(row.at, at, sizeof row.at) != 0) weigh_keys(call, at, shared, keys);
    exact_sum total = {0};
    for (int64_t j = 0; row.total != 0 && j < keys; j++)
        add_term(&total, row.weights[j] / row.total * read_4d(v, at[0], shared, j, at[3]));
    expectation wanted = expect_sum(total);
    /* A score's rounding error becomes a relative error of its weight. */
    wanted.scale *= fmax(1, row.largest_score);
    return wanted;
}

typedef enum { NO_MASK, HOLES, LATE_KEYS_ONLY, SAME_FOR_ALL_QUERIES } mask_kind;

typedef struct {
    int64_t batch, key_heads, sharing, queries, keys, key_size, value_size;
    bool causal;
    mask_kind mask;
    double sharpness;
    bool has_nan;
} attention_case;

/* Some queries see no key at all. */
static void hide_keys(rush_array *mask, mask_kind kind) {
    if (kind == SAME_FOR_ALL_QUERIES) mask->strides[2] = 0;
    int64_t keys = mask->sizes[3], first_seen = 0;
    for (int64_t i = 0, count = rush_array_count(mask); i < count; i++) {
        if (kind == SAME_FOR_ALL_QUERIES && i / keys % mask->sizes[2] > 0) continue;
        if (i % keys == 0) first_seen = pick(0, 9) == 0 ? keys : kind == HOLES ? 0 : pick(0, keys);
        if (i % keys < first_seen || pick(0, 4) == 0) write_at(mask, offset_of(mask, i), -INFINITY);
    }
}

static void check_attention(attention_case c, test_layout last) {
    int64_t heads = c.key_heads * c.sharing, attrs[] = {c.causal};
    test_array inputs[MOST_INPUTS] = {
        random_array(RUSH_F32, (int64_t[]){c.batch, heads, c.queries, c.key_size},
                     pick_layout(last)),
        random_array(RUSH_F32, (int64_t[]){c.batch, c.key_heads, c.keys, c.key_size},
                     pick_layout(last)),
        random_array(RUSH_F32, (int64_t[]){c.batch, c.key_heads, c.keys, c.value_size},
                     pick_layout(last))};
    if (c.mask != NO_MASK) {
        inputs[3] = random_array(RUSH_F32, (int64_t[]){c.batch, heads, c.queries, c.keys},
                                 pick_layout(last));
        hide_keys(&inputs[3].array, c.mask);
    }
    if (c.has_nan) plant(&inputs[pick(0, 1)].array, NAN);
    rush_number scale = {.f = (float)(c.sharpness / sqrt((double)RUSH_MAX(1, c.key_size)))};
    row.at[0] = -1;
    check_routine(rush_attention, expect_attention,
                  (rush_routine_call){
                      .input_count = c.mask == NO_MASK ? 3 : 4, .attrs = attrs, .numbers = &scale},
                  inputs, (int64_t[]){c.batch, heads, c.queries, c.value_size},
                  pick_layout(PERMUTED));
}

static attention_case pick_case(int64_t queries, int64_t keys) {
    return (attention_case){pick_size(2),
                            pick(1, 2),
                            pick(1, 3),
                            queries,
                            keys,
                            pick_size(40),
                            pick_size(70),
                            pick(0, 1),
                            (mask_kind)pick(NO_MASK, SAME_FOR_ALL_QUERIES),
                            3,
                            false};
}

static void small_heads_of_any_layout(void **state) {
    (void)state;
    for (int i = 0; i < 200; i++)
        check_attention(pick_case(pick_size(90), pick_size(130)), SCATTERED);
}

static void nan_reaches_only_the_queries_that_see_it(void **state) {
    (void)state;
    for (int i = 0; i < 50; i++) {
        attention_case c = pick_case(pick_size(40), pick_size(110));
        c.has_nan = true;
        check_attention(c, ROW_MAJOR);
    }
}

static void scores_beyond_the_range_of_exp(void **state) {
    (void)state;
    for (int i = 0; i < 20; i++) {
        attention_case c = pick_case(pick_size(30), pick(100, 300));
        c.sharpness = i % 2 ? 400 : -400;
        c.key_size = 8;
        check_attention(c, ROW_MAJOR);
    }
}

static void prefill_spans_blocks_and_threads(void **state) {
    (void)state;
    int regions = fake_pool.regions;
    for (int i = 0; i < 8; i++)
        check_attention((attention_case){1, 1, 2, pick(130, 200), pick(130, 260), 64, 64, i % 2,
                                         (mask_kind)(i / 2), 3, false},
                        ROW_MAJOR);
    assert_true(fake_pool.regions > regions);
}

static void decoding_reads_a_long_cache(void **state) {
    (void)state;
    static const int64_t sharing[] = {1, 4, 70};
    for (int i = 0; i < 12; i++)
        check_attention((attention_case){1, 2, sharing[i % 3], 1, pick(900, MOST_KEYS), 24, 40,
                                         false, (mask_kind)(i % 4), 3, false},
                        TRANSPOSED);
}

int main(void) {
    const unit_test tests[] = {
        UNIT_TEST(small_heads_of_any_layout),
        UNIT_TEST(nan_reaches_only_the_queries_that_see_it),
        UNIT_TEST(scores_beyond_the_range_of_exp),
        UNIT_TEST(prefill_spans_blocks_and_threads),
        UNIT_TEST(decoding_reads_a_long_cache),
    };
    return RUN_TESTS(tests, NULL, NULL);
}
