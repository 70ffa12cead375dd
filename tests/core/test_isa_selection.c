/* rush_rank, rush_search, rush_scan and rush_nonzero against plain scalar models. */
#include "fake_pool.h"
#include "kernels/movement.h"
#include "kernels/routines.h"
#include "sample_arrays.h"

static const int64_t LENGTHS[] = {0, 1, 2, 3, 7, 8, 9, 16, 17, 33, 47, 48, 64, 65, 129, 600, 3001};
static const int64_t LEVELS[] = {1, 2, 20, 5000, INT64_C(1) << 30, INT64_C(1) << 52};
static const int SPECIAL_SHARES[] = {0, 0, 2, 50, 100};

/* The result has the first input's sizes, except for the last. */
static sample run(rush_routine *routine, const rush_array *inputs, int input_count, int64_t attr,
                  rush_dtype dtype, int64_t last_size) {
    rush_array shape = inputs[0];
    if (shape.rank > 0) shape.sizes[shape.rank - 1] = last_size;
    sample result = new_sample(dtype, shape.rank, shape.sizes, ROW_MAJOR);
    rush_routine_call call = {inputs, input_count, &result.array, .attrs = (int64_t[]){attr, 0, 0}};
    assert_int_equal(routine(&call), RUSH_OK);
    return result;
}

static int64_t length_of(const rush_array *rows) {
    return rows->rank ? rows->sizes[rows->rank - 1] : 1;
}

static sample random_rows(rush_dtype dtype, int rank, const int64_t *sizes) {
    sample rows = new_sample(dtype, rank, sizes, (sample_layout)random_below(3));
    if (dtype == RUSH_BOOL || random_below(6)) /* otherwise random bits, over the whole range */
        fill_levels(&rows.array, RANDOM_ITEM(LEVELS), RANDOM_ITEM(SPECIAL_SHARES));
    return rows;
}

static sample any_rows(rush_dtype dtype) {
    int64_t length = RANDOM_ITEM(LENGTHS);
    int64_t sizes[] = {1 + random_below(2), random_below(length < 20 ? 20 : 4), length};
    int rank = random_below(30) ? 1 + (int)random_below(3) : 0;
    return random_rows(dtype, rank, sizes + 3 - rank);
}

static int compare_elements(const rush_array *rows, int64_t i, int64_t j) {
    if (!rush_is_real(rows->dtype))
        return (integer_at(rows, i) > integer_at(rows, j)) -
               (integer_at(rows, i) < integer_at(rows, j));
    double a = real_at(rows, i), b = real_at(rows, j);
    return isnan(a) || isnan(b) ? !isnan(b) - !isnan(a) : (a > b) - (a < b);
}

static bool precedes(const rush_array *rows, bool descending, int64_t i, int64_t j) {
    int order = compare_elements(rows, i, j);
    return order == 0 ? i < j : descending == (order > 0);
}

/* The positions are in strict order, and no other element comes before the last of them. */
static void check_rank(const rush_array *rows, int64_t wanted, bool descending) {
    sample result = run(rush_rank, rows, 1, descending, RUSH_I64, wanted);
    int64_t length = length_of(rows), count = rush_array_count(&result.array);
    for (int64_t row = 0; row * wanted < count; row++) {
        const int64_t *positions = (const int64_t *)result.array.data + row * wanted;
        int64_t base = row * length, earlier = 0;
        for (int64_t i = 0; i < wanted; i++) {
            assert_in_range(positions[i], 0, length - 1);
            assert_true(!i ||
                        precedes(rows, descending, base + positions[i - 1], base + positions[i]));
        }
        for (int64_t i = 0; i < length; i++)
            earlier += precedes(rows, descending, base + i, base + positions[wanted - 1]);
        assert_int_equal(earlier, wanted - 1);
    }
    free(result.memory);
}

static void ranks_stably(void **state) {
    (void)state;
    for (int trial = 0; trial < 2500; trial++) {
        sample rows = any_rows(trial % 16 == 0  ? RUSH_BOOL
                               : trial % 3 == 0 ? RUSH_F32
                                                : RANDOM_ITEM(NUMERIC_DTYPES));
        int64_t length = length_of(&rows.array);
        int64_t wanted[] = {length,     RUSH_MIN(1, length),          RUSH_MIN(2, length),
                            length / 4, random_below(length / 8 + 1), random_below(length + 1)};
        check_rank(&rows.array, rows.array.rank ? RANDOM_ITEM(wanted) : 1, random_below(2));
        free(rows.memory);
    }
}

/* Rows that a threshold from a sample of groups suits badly, and keys that differ in few bits. */
static void ranks_regular_patterns(void **state) {
    (void)state;
    enum { LENGTH = 4100 };
    for (int trial = 0; trial < 30; trial++) {
        rush_dtype dtype = (rush_dtype[]){RUSH_F32, RUSH_F64, RUSH_I64}[trial % 3];
        sample row = new_sample(dtype, 1, (int64_t[]){LENGTH}, ROW_MAJOR);
        for (int i = 0; i < LENGTH; i++) {
            double patterns[] = {i, i % 32 ? 0 : i, 0x1p40 + i % 97, ldexp(1, i % 62), i > 4090};
            set_element(&row.array, i, patterns[trial % 5]);
        }
        check_rank(&row.array, 16, trial % 2);
        check_rank(&row.array, LENGTH, trial % 2);
        free(row.memory);
    }
}

static int64_t search_model(const rush_array *inputs, int64_t position, bool right) {
    int64_t length = length_of(&inputs[0]), base = position / length_of(&inputs[1]) * length;
    int64_t start = 0, end = length;
    while (start < end) {
        int64_t middle = start + (end - start) / 2;
        bool above, equal;
        if (rush_is_real(inputs[0].dtype)) {
            above = real_at(&inputs[0], base + middle) > real_at(&inputs[1], position);
            equal = real_at(&inputs[0], base + middle) == real_at(&inputs[1], position);
        } else {
            above = integer_at(&inputs[0], base + middle) > integer_at(&inputs[1], position);
            equal = integer_at(&inputs[0], base + middle) == integer_at(&inputs[1], position);
        }
        if (above || (equal && !right))
            end = middle;
        else
            start = middle + 1;
    }
    return start;
}

/* On rows that are not sorted, the answers agree only if every probe does. */
static void check_search(const rush_array *sorted, const rush_array *values, bool right) {
    rush_array inputs[] = {*sorted, *values};
    sample result = run(rush_search, inputs, 2, right, RUSH_I64, length_of(values));
    for (int64_t i = 0; i < rush_array_count(values); i++)
        assert_int_equal(integer_at(&result.array, i), search_model(inputs, i, right));
    free(result.memory);
}

static void sort_rows(const rush_array *rows) {
    int64_t length = length_of(rows);
    size_t bytes = (size_t)rush_dtype_size(rows->dtype);
    sample unsorted = new_sample(rows->dtype, rows->rank, rows->sizes, ROW_MAJOR);
    rush_copy(&unsorted.array, rows);
    sample order = run(rush_rank, rows, 1, false, RUSH_I64, length);
    for (int64_t i = 0; i < rush_array_count(rows); i++)
        memcpy(element_at(rows, i),
               element_at(&unsorted.array, i - i % length + integer_at(&order.array, i)), bytes);
    free(unsorted.memory);
    free(order.memory);
}

static void searches_by_bisection(void **state) {
    (void)state;
    for (int trial = 0; trial < 600; trial++) {
        rush_dtype dtype = RANDOM_ITEM(NUMERIC_DTYPES);
        int64_t rows = random_below(4);
        sample sorted = random_rows(dtype, 2, (int64_t[]){rows, RANDOM_ITEM(LENGTHS)});
        sample values = random_rows(dtype, 2, (int64_t[]){rows, random_below(70)});
        if (trial % 3) sort_rows(&sorted.array);
        if (trial % 5 == 0) sorted.array.strides[0] = 0;
        check_search(&sorted.array, &values.array, trial % 2);
        free(sorted.memory);
        free(values.memory);
    }
}

static void search_sides_and_nan(void **state) {
    (void)state;
    float sorted[] = {1, 2, 2, 3}, values[] = {0, 2, 4, NAN};
    rush_array inputs[] = {{(char *)sorted, RUSH_F32, 1, {4}, {1}},
                           {(char *)values, RUSH_F32, 1, {4}, {1}}};
    static const int64_t expected[2][4] = {{0, 1, 4, 4}, {0, 3, 4, 4}};
    for (int right = 0; right < 2; right++) {
        sample result = run(rush_search, inputs, 2, right, RUSH_I64, 4);
        assert_memory_equal(result.memory, expected[right], sizeof expected[right]);
        free(result.memory);
    }
}

static void check_scan(const rush_array *rows, bool product) {
    sample result = run(rush_scan, rows, 1, product ? RUSH_SCAN_PRODUCT : RUSH_SCAN_SUM,
                        rows->dtype, length_of(rows));
    double real = 0;
    uint64_t integer = 0;
    for (int64_t i = 0; i < rush_array_count(rows); i++) {
        if (i % length_of(rows) == 0) real = (double)(integer = product);
        if (rows->dtype == RUSH_I64) {
            uint64_t term = (uint64_t)integer_at(rows, i);
            integer = product ? integer * term : integer + term;
            assert_int_equal(integer_at(&result.array, i), integer);
        } else {
            real = product ? real * real_at(rows, i) : real + real_at(rows, i);
            double rounded = rows->dtype == RUSH_F32 ? (float)real : real;
            assert_true(isnan(real) ? isnan(real_at(&result.array, i))
                                    : real_at(&result.array, i) == rounded);
        }
    }
    free(result.memory);
}

static void scans_from_the_left(void **state) {
    (void)state;
    for (int trial = 0; trial < 400; trial++) {
        sample rows = any_rows((rush_dtype[]){RUSH_F32, RUSH_F64, RUSH_I64}[trial % 3]);
        check_scan(&rows.array, trial % 2);
        free(rows.memory);
    }
}

static void check_nonzero(const rush_array *mask) {
    int64_t count = 0;
    for (int64_t i = 0; i < rush_array_count(mask); i++) count += *element_at(mask, i) != 0;
    sample result = new_sample(RUSH_I64, 2, (int64_t[]){count, mask->rank}, ROW_MAJOR);
    rush_routine_call call = {.inputs = mask, .input_count = 1, .result = &result.array};
    assert_int_equal(rush_nonzero(&call), RUSH_OK);
    const int64_t *coordinates = (const int64_t *)result.array.data;
    for (int64_t i = 0; i < rush_array_count(mask); i++) {
        if (!*element_at(mask, i)) continue;
        int64_t rest = i;
        for (int d = mask->rank - 1; d >= 0; rest /= mask->sizes[d--])
            assert_int_equal(coordinates[d], rest % mask->sizes[d]);
        coordinates += mask->rank;
    }
    free(result.memory);
}

static void lists_true_elements(void **state) {
    (void)state;
    static const int per_thousand[] = {0, 5, 100, 500, 900, 1000};
    for (int trial = 0; trial < 600; trial++) {
        sample mask = any_rows(RUSH_BOOL);
        for (int64_t i = 0; i < rush_array_count(&mask.array); i++) /* a view may hold any byte */
            *element_at(&mask.array, i) =
                (char)((random_below(1000) < per_thousand[trial % 6]) << random_below(8));
        check_nonzero(&mask.array);
        free(mask.memory);
    }
}

/* Each model allows exactly one answer, so every worker count gives the same bits. */
static void workers_agree_with_the_models(void **state) {
    (void)state;
    sample rows = new_sample(RUSH_F32, 2, (int64_t[]){7, 32000}, ROW_MAJOR);
    fill_levels(&rows.array, 100000, 0);
    rush_array shorter = rows.array;
    shorter.sizes[1] = 1001;
    rush_array single = {rows.array.data, RUSH_F32, 1, {20000}, {1}};
    for (int workers = 1; workers <= 3; workers++) {
        adopt_fake_pool(workers);
        int regions = fake_pool.regions;
        check_rank(&rows.array, 50, true);
        check_rank(&shorter, 1001, false);
        check_search(&rows.array, &shorter, false);
        check_scan(&rows.array, false);
        assert_int_equal(fake_pool.regions - regions, workers > 1 ? 4 : 0);
        check_rank(&single, 20000, true);
        assert_true(workers == 1 || fake_pool.regions - regions > 4);
    }
    adopt_fake_pool(1);
    free(rows.memory);
}

int main(void) {
    const unit_test tests[] = {
        UNIT_TEST(ranks_stably),
        UNIT_TEST(ranks_regular_patterns),
        UNIT_TEST(searches_by_bisection),
        UNIT_TEST(search_sides_and_nan),
        UNIT_TEST(scans_from_the_left),
        UNIT_TEST(lists_true_elements),
        UNIT_TEST(workers_agree_with_the_models),
    };
    return RUN_TESTS(tests, NULL, NULL);
}
