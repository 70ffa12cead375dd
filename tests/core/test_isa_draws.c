/* The draws against published MT19937 outputs, values from PyTorch and CPython, and scalar models.
 */
#include <float.h>

#include "fake_pool.h"
#include "kernels/generator.h"
#include "kernels/routines.h"
#include "sample_arrays.h"
#include "support/narrow.h"

static const int64_t COUNTS[] = {0, 1, 1, 2, 3, 7, 15, 16, 17, 31, 32, 48, 100, 513, 624, 1301};
static const rush_dtype FLOAT_DTYPES[] = {RUSH_F32, RUSH_F64, RUSH_F16, RUSH_BF16};
enum { LARGE = 200003 };

/* `live` is drawn from by the routines, and `model` by this file, one word at a time. */
static rush_torch_generator live, model;

static void seed_both(uint64_t seed) {
    rush_torch_generator_seed(&live, seed);
    rush_torch_generator_seed(&model, seed);
}

static uint32_t model_word(void) {
    uint32_t *words = model.engine.words;
    if (--model.engine.left == 0) {
        for (int i = 0; i < 624; i++) {
            uint32_t joined = (words[i] & 0x80000000U) | (words[(i + 1) % 624] & 0x7FFFFFFFU);
            words[i] = words[(i + 397) % 624] ^ (joined >> 1) ^ (joined % 2 ? 0x9908B0DFU : 0);
        }
        model.engine.left = 624;
        model.engine.next = 0;
    }
    uint32_t word = words[model.engine.next++];
    word ^= word >> 11;
    word ^= (word << 7) & 0x9D2C5680U;
    word ^= (word << 15) & 0xEFC60000U;
    return word ^ (word >> 18);
}

static uint64_t model_pair(void) {
    uint64_t high = model_word();
    return high << 32 | model_word();
}

static double model_u24(void) { return ldexp(model_word() % (1 << 24), -24); }
static double model_u53(void) { return ldexp((double)(model_pair() % (UINT64_C(1) << 53)), -53); }

static void assert_same_state(const rush_torch_generator *a, const rush_torch_generator *b) {
    assert_int_equal(a->engine.left, b->engine.left);
    assert_int_equal(a->engine.next, b->engine.next);
    assert_memory_equal(a->engine.words, b->engine.words, sizeof a->engine.words);
    assert_int_equal(a->double_normal.present, b->double_normal.present);
    if (a->double_normal.present) assert_true(a->double_normal.value == b->double_normal.value);
}

typedef struct {
    rush_routine *routine;
    rush_dtype dtype;
    int64_t count;
    rush_number numbers[2];
    int64_t attr;
} request;

/* Also checks that the same draw without a result leaves the same state. */
static sample draw(request asked) {
    sample result = new_sample(asked.dtype, 1, &asked.count, ROW_MAJOR);
    rush_torch_generator skipping = live;
    rush_array nowhere = result.array;
    nowhere.data = NULL;
    const int64_t attrs[] = {0, asked.attr, false};
    rush_routine_call call = {NULL, 0, &result.array, attrs, asked.numbers, .generator = &live};
    assert_int_equal(asked.routine(&call), RUSH_OK);
    call.result = &nowhere;
    call.generator = &skipping;
    assert_int_equal(asked.routine(&call), RUSH_OK);
    assert_same_state(&live, &skipping);
    return result;
}

static void finish(sample result) {
    assert_same_state(&live, &model);
    free(result.memory);
}

static double rounded_to(rush_dtype dtype, double value) {
    if (dtype == RUSH_F64) return value;
    if (dtype == RUSH_F32) return (float)value;
    return rush_narrow_to_f32(dtype, rush_narrow_from_f32(dtype, (float)value));
}

static double value_at(const sample *result, int64_t i) {
    if (rush_is_real(result->array.dtype)) return real_at(&result->array, i);
    return rush_narrow_to_f32(result->array.dtype, ((const uint16_t *)result->memory)[i]);
}

static void assert_value(const sample *result, int64_t i, double expected) {
    double actual = value_at(result, i);
    expected = rounded_to(result->array.dtype, expected);
    if (actual != expected || !signbit(actual) != !signbit(expected))
        fail_msg("element %lld is %a, not %a", (long long)i, actual, expected);
}

static void gives_the_published_words(void **state) {
    (void)state;
    seed_both(5489);
    sample words = draw((request){rush_draw_integer, RUSH_I64, 10000, {{0}, {1LL << 32}}, 1});
    assert_int_equal(integer_at(&words.array, 0), 3499211612);
    assert_int_equal(integer_at(&words.array, 9999), 4123659995);
    free(words.memory);
}

static void check_uniform(rush_dtype dtype, int64_t count, double from, double to) {
    sample result = draw((request){rush_draw_uniform, dtype, count, {{.f = from}, {.f = to}}, 0});
    for (int64_t i = 0; i < count; i++) {
        double value = dtype == RUSH_F64
                           ? fma(model_u53(), to - from, from)
                           : fmaf((float)model_u24(), (float)to - (float)from, (float)from);
        assert_value(&result, i, rounded_to(dtype, value) == rounded_to(dtype, to) ? from : value);
    }
    finish(result);
}

static void draws_uniforms(void **state) {
    (void)state;
    static const double ranges[][2] = {
        {0, 1}, {-3.1, 2.7}, {-1e-7, 0}, {1e3, 1e3 + 1e-3}, {1e16, 1e16 + 4}};
    seed_both(1);
    for (int trial = 0; trial < 400; trial++)
        check_uniform(FLOAT_DTYPES[trial % 4], RANDOM_ITEM(COUNTS), ranges[trial % 5][0],
                      ranges[trial % 5][1]);
}

static void check_integers(int64_t count, int64_t base, uint64_t range, int words) {
    sample result =
        draw((request){rush_draw_integer, RUSH_I64, count, {{base}, {(int64_t)range}}, words});
    bool wide = words ? words == 2 : range == 0 || range >= 1 << 28;
    for (int64_t i = 0; i < count; i++) {
        uint64_t bits = wide ? model_pair() : model_word();
        assert_int_equal(integer_at(&result.array, i),
                         (uint64_t)base + (range ? bits % range : bits));
    }
    finish(result);
}

static void draws_integers(void **state) {
    (void)state;
    static const uint64_t ranges[] = {0,       1,          2,         3, 49, (1 << 28) - 1,
                                      1 << 28, UINT32_MAX, UINT64_MAX};
    seed_both(2);
    for (int trial = 0; trial < 600; trial++)
        check_integers(RANDOM_ITEM(COUNTS), (int64_t)random_bits(),
                       trial % 2 ? RANDOM_ITEM(ranges) : random_bits() >> random_below(64),
                       trial % 3);
}

static void check_bernoulli(int64_t count, double p) {
    sample result = draw((request){rush_draw_bernoulli, RUSH_BOOL, count, {{.f = p}}, 0});
    for (int64_t i = 0; i < count; i++) assert_int_equal(result.memory[i], model_u53() < p);
    finish(result);
}

static void draws_bernoulli(void **state) {
    (void)state;
    seed_both(3);
    for (int trial = 0; trial < 100; trial++)
        check_bernoulli(RANDOM_ITEM(COUNTS), trial % 11 / 10.0);
    double first_unit = (seed_both(3), model_u53());
    seed_both(3);
    check_bernoulli(1, first_unit);
    seed_both(3);
    check_bernoulli(1, nextafter(first_unit, 1));
}

static void check_exponential(rush_dtype dtype, int64_t count, double rate) {
    sample result = draw((request){rush_draw_exponential, dtype, count, {{.f = rate}}, 0});
    for (int64_t i = 0; i < count; i++) assert_value(&result, i, -1 / rate * log1p(-model_u53()));
    finish(result);
}

static void draws_exponentials(void **state) {
    (void)state;
    static const double rates[] = {1, 0.37, 1e-38, 1e42, INFINITY};
    seed_both(4);
    for (int trial = 0; trial < 100; trial++)
        check_exponential(FLOAT_DTYPES[trial % 2], RANDOM_ITEM(COUNTS), rates[trial % 5]);
}

/* Each rate puts the first value on a tie between two f32 numbers, where only libm can decide. */
static void exponentials_round_as_libm_does_on_ties(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 200; seed++) {
        seed_both(seed);
        double rate = -log1p(-model_u53()) / (1 + (double)(2 * seed + 1) * 0x1p-24);
        seed_both(seed);
        check_exponential(RUSH_F32, 3, rate);
    }
}

static const double MEAN = 0.5, DEVIATION = 1.7;

static sample draw_normals(rush_dtype dtype, int64_t count, bool serial) {
    return draw((request){rush_draw_normal, dtype, count, {{.f = MEAN}, {.f = DEVIATION}}, serial});
}

static void check_serial_normals(rush_dtype dtype, int64_t count) {
    sample result = draw_normals(dtype, count, count >= 16);
    for (int64_t i = 0; i < count; i++) {
        double standard = model.double_normal.value;
        if (!model.double_normal.present) {
            double sine, cosine;
            sincos(2 * M_PI * model_u53(), &sine, &cosine);
            double radius = sqrt(-2 * log1p(-model_u53()));
            standard = radius * cosine;
            model.double_normal.value = radius * sine;
        }
        model.double_normal.present = !model.double_normal.present;
        assert_value(&result, i, fma(standard, DEVIATION, MEAN));
    }
    finish(result);
}

static void model_group(double *normals, bool wide) {
    for (int j = 0; j < 16; j++) normals[j] = wide ? model_u53() : model_u24();
    for (int j = 0; j < 8; j++) {
        double radius = sqrt(-2 * log(1 - normals[j])), sine, cosine;
        sincos(2 * M_PI * normals[j + 8], &sine, &cosine);
        normals[j] = fma(radius * cosine, DEVIATION, MEAN);
        normals[j + 8] = fma(radius * sine, DEVIATION, MEAN);
    }
}

/* The model works in f64, so it only bounds the narrower dtypes: an f32 angle is off by up to
 * 4 epsilon, at a scaled radius of up to 10. `gives_pytorchs_f32_normals` pins their bits. */
static void check_block_normals(rush_dtype dtype, int64_t count) {
    sample result = draw_normals(dtype, count, false);
    double *expected = malloc((size_t)count * sizeof *expected);
    assert_non_null(expected);
    for (int64_t i = 0; i + 16 <= count; i += 16) model_group(expected + i, dtype == RUSH_F64);
    for (int64_t i = 0; rush_is_real(dtype) && i < count % 16 * rush_dtype_size(dtype) / 4; i++)
        model_word();
    if (count % 16) model_group(expected + count - 16, dtype == RUSH_F64);
    double error = dtype == RUSH_F64 ? 0 : 48 * FLT_EPSILON;
    for (int64_t i = 0; i < count; i++) {
        assert_true(value_at(&result, i) >= rounded_to(dtype, expected[i] - error));
        assert_true(value_at(&result, i) <= rounded_to(dtype, expected[i] + error));
    }
    free(expected);
    finish(result);
}

/* The two methods alternate, so the cached half of a pair has to survive block draws. */
static void draws_normals(void **state) {
    (void)state;
    seed_both(5);
    for (int trial = 0; trial < 400; trial++) {
        int64_t count = RANDOM_ITEM(COUNTS);
        if (count < 16 || random_below(3) == 0)
            check_serial_normals(FLOAT_DTYPES[trial % 4], count);
        else
            check_block_normals(FLOAT_DTYPES[trial % 4], count);
    }
}

/* FNV-1a over the 32-bit words of torch.manual_seed(1); torch.empty(40000).normal_(0.5, 1.7). */
static void gives_pytorchs_f32_normals(void **state) {
    (void)state;
    seed_both(1);
    sample result = draw_normals(RUSH_F32, 40000, false);
    uint64_t hash = 14695981039346656037U;
    for (int i = 0; i < 40000; i++) hash = (hash ^ ((uint32_t *)result.memory)[i]) * 1099511628211U;
    assert_int_equal(hash, 0x7CCE79B76E7C012B);
    free(result.memory);
}

static void draws_permutations(void **state) {
    (void)state;
    seed_both(6);
    for (int c = 0; c < RUSH_COUNT_OF(COUNTS); c++) {
        int64_t count = COUNTS[c], items[1301];
        sample result = draw((request){rush_draw_permutation, RUSH_I64, count, {{0}}, 0});
        for (int64_t i = 0; i < count; i++) items[i] = i;
        for (int64_t i = 0; i < count; i++) {
            int64_t other = i + (i < count - 1 ? model_word() % (count - i) : 0);
            assert_int_equal(integer_at(&result.array, i), items[other]);
            items[other] = items[i];
        }
        finish(result);
    }
}

static rush_status draw_categories(const rush_array *weights, const rush_array *picks) {
    return rush_draw_categorical(&(rush_routine_call){weights, 1, picks, .generator = &live});
}

static int64_t model_category(const rush_array *weights, int64_t row) {
    int64_t length = weights->sizes[1], pick = 0;
    double unit = model_u53(), total = 0, sum = 0;
    for (int64_t i = 0; i < length; i++)
        total = rounded_to(weights->dtype, total + real_at(weights, row * length + i));
    for (; pick < length - 1; pick++) {
        sum = rounded_to(weights->dtype, sum + real_at(weights, row * length + pick));
        if (rounded_to(weights->dtype, sum / total) >= unit) break;
    }
    return pick;
}

static void draws_categories(void **state) {
    (void)state;
    seed_both(7);
    for (int trial = 0; trial < 40; trial++) {
        int64_t rows = random_below(4), length = 1 + random_below(70), count = random_below(300);
        sample weights =
            new_sample(FLOAT_DTYPES[trial % 2], 2, (int64_t[]){rows, length}, IRREGULAR);
        for (int64_t i = 0; i < rows * length; i++)
            set_element(&weights.array, i, 0.37 * (double)(random_below(3) + (i % length == 0)));
        sample picks = new_sample(RUSH_I64, 2, (int64_t[]){rows, count}, ROW_MAJOR);
        assert_int_equal(draw_categories(&weights.array, &picks.array), RUSH_OK);
        for (int64_t i = 0; i < rows * count; i++)
            assert_int_equal(integer_at(&picks.array, i),
                             model_category(&weights.array, i / count));
        free(weights.memory);
        finish(picks);
    }
}

static void rejects_bad_weights_after_the_rows_before_them(void **state) {
    (void)state;
    static const float bad_rows[][2] = {{-1, 2}, {NAN, 1}, {1, INFINITY}, {0, 0}};
    seed_both(8);
    for (int b = 0; b < RUSH_COUNT_OF(bad_rows); b++) {
        float weights[] = {1, 1, bad_rows[b][0], bad_rows[b][1]};
        sample picks = new_sample(RUSH_I64, 2, (int64_t[]){2, 3}, ROW_MAJOR);
        rush_array rows = {(char *)weights, RUSH_F32, 2, {2, 2}, {2, 1}};
        assert_int_equal(draw_categories(&rows, &picks.array), RUSH_CHECK_FAILED);
        for (int i = 0; i < 3; i++) model_pair();
        finish(picks);
    }
}

static void workers_give_equal_bits(void **state) {
    (void)state;
    seed_both(9);
    sample alone = draw_normals(RUSH_F32, LARGE, false);
    for (int workers = 2; workers <= 3; workers++) {
        adopt_fake_pool(workers);
        int regions = fake_pool.regions;
        seed_both(9);
        sample shared = draw_normals(RUSH_F32, LARGE, false);
        assert_true(memcmp(shared.memory, alone.memory, alone.bytes) == 0);
        free(shared.memory);
        seed_both(10);
        check_serial_normals(RUSH_F32, 1);
        check_serial_normals(RUSH_F64, 5000);
        check_block_normals(RUSH_F64, 5001);
        check_uniform(RUSH_BF16, LARGE, -1, 2);
        check_integers(LARGE, -3, 1000, 0);
        check_bernoulli(LARGE, 0.3);
        check_exponential(RUSH_F32, LARGE, 2);
        assert_int_equal(fake_pool.regions - regions, 7);
    }
    adopt_fake_pool(1);
    free(alone.memory);
}

/* A race between threads can leave any pair of `left` and `next`. */
static void torn_positions_stay_in_bounds(void **state) {
    (void)state;
    static const int32_t positions[] = {INT32_MIN, -1, 0, 1, 300, 624, 625, INT32_MAX};
    for (int trial = 0; trial < 64; trial++) {
        seed_both(11);
        live.engine.left = positions[trial / 8];
        live.engine.next = (uint32_t)positions[trial % 8];
        free(draw_normals(RUSH_F32, 800, false).memory);
        assert_in_range(live.engine.next, 1, RUSH_MT_WORDS);
        assert_int_equal(live.engine.left, 625 - live.engine.next);
        rush_python_generator python = {.index = positions[trial % 8]};
        rush_python_random(&python);
        assert_in_range(python.index, 1, RUSH_MT_WORDS);
    }
}

/* The expected values come from a random.Random that was given these words. */
static void gives_cpythons_values(void **state) {
    (void)state;
    seed_both(7);
    rush_python_generator python = {.index = RUSH_MT_WORDS};
    memcpy(python.words, live.engine.words, sizeof python.words);
    assert_true(rush_python_random(&python) == 0x1.388f0a7465c98p-4);
    static const int64_t bits[][2] = {{0, 0},           {1, 1},
                                      {31, 684987643},  {32, 1882953283},
                                      {33, 8496402643}, {63, 9020361158206502503}};
    for (int i = 0; i < RUSH_COUNT_OF(bits); i++)
        assert_int_equal(rush_python_bits(&python, (int)bits[i][0]), bits[i][1]);
    static const int64_t below[][2] = {
        {1, 0}, {6, 4}, {8, 4}, {1000000000000, 96641576520}, {INT64_MAX, 3868025921926721902}};
    for (int i = 0; i < RUSH_COUNT_OF(below); i++)
        assert_int_equal(rush_python_below(&python, below[i][0]), below[i][1]);
    assert_int_equal(python.index, 16);
}

int main(void) {
    const unit_test tests[] = {
        UNIT_TEST(gives_the_published_words),
        UNIT_TEST(draws_uniforms),
        UNIT_TEST(draws_integers),
        UNIT_TEST(draws_bernoulli),
        UNIT_TEST(draws_exponentials),
        UNIT_TEST(exponentials_round_as_libm_does_on_ties),
        UNIT_TEST(draws_normals),
        UNIT_TEST(gives_pytorchs_f32_normals),
        UNIT_TEST(draws_permutations),
        UNIT_TEST(draws_categories),
        UNIT_TEST(rejects_bad_weights_after_the_rows_before_them),
        UNIT_TEST(workers_give_equal_bits),
        UNIT_TEST(torn_positions_stay_in_bounds),
        UNIT_TEST(gives_cpythons_values),
    };
    return RUN_TESTS(tests, NULL, NULL);
}
