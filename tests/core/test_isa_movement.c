/* rush_copy and rush_scatter against loops over single elements. */
#include <sys/mman.h>

#include "fake_pool.h"
#include "kernels/movement.h"
#include "sample_arrays.h"

static const rush_dtype EVERY_SIZE[] = {RUSH_BOOL, RUSH_BF16, RUSH_F32,
                                        RUSH_I32,  RUSH_F64,  RUSH_C128};

static int random_sizes(int64_t *sizes, int64_t most_elements) {
    static const int64_t choices[] = {1, 1, 2, 3, 4, 7, 8, 9, 16, 33, 70, 300};
    int rank = (int)random_below(5);
    for (int d = 0; d < rank; d++) {
        int64_t size = random_below(40) ? RANDOM_ITEM(choices) : 0;
        sizes[d] = RUSH_MIN(size, most_elements);
        most_elements /= RUSH_MAX(sizes[d], 1);
    }
    return rank;
}

static void broadcast_some(rush_array *array, int one_in) {
    for (int d = 0; d < array->rank; d++)
        if (random_below(one_in) == 0) array->strides[d] = 0;
}

/* Compares whole allocations, so a write into a gap fails too. */
static void check_copy(sample target, sample source) {
    sample expected = copy_sample(&target);
    for (int64_t i = 0, count = rush_array_count(&source.array); i < count; i++)
        memcpy(element_at(&expected.array, i), element_at(&source.array, i),
               (size_t)rush_dtype_size(source.array.dtype));
    rush_copy(&target.array, &source.array);
    assert_true(memcmp(target.memory, expected.memory, target.bytes) == 0);
    free(expected.memory);
    free(target.memory);
    free(source.memory);
}

static void copies_between_any_layouts(void **state) {
    (void)state;
    for (int trial = 0; trial < 3000; trial++) {
        int64_t sizes[RUSH_MAX_RANK];
        int rank = random_sizes(sizes, 5000);
        rush_dtype dtype = RANDOM_ITEM(EVERY_SIZE);
        sample source = new_sample(dtype, rank, sizes, (sample_layout)random_below(3));
        broadcast_some(&source.array, 8);
        check_copy(new_sample(dtype, rank, sizes, (sample_layout)random_below(3)), source);
    }
}

static void copies_at_the_greatest_rank(void **state) {
    (void)state;
    int64_t sizes[RUSH_MAX_RANK];
    for (int d = 0; d < RUSH_MAX_RANK; d++) sizes[d] = 2;
    check_copy(new_sample(RUSH_F32, RUSH_MAX_RANK, sizes, IRREGULAR),
               new_sample(RUSH_F32, RUSH_MAX_RANK, sizes, IRREGULAR));
}

static void threads_share_a_large_copy(void **state) {
    (void)state;
    static const int64_t shapes[][3] = {{1, 1, 250001}, {1, 501, 499}, {2, 5, 25013}, {63, 64, 65}};
    for (int trial = 0; trial < 24; trial++) {
        adopt_fake_pool(2 + trial / 12);
        int regions = fake_pool.regions;
        const int64_t *sizes = shapes[trial % 4];
        check_copy(new_sample(RUSH_F32, 3, sizes, ROW_MAJOR),
                   new_sample(RUSH_F32, 3, sizes, (sample_layout)(trial % 3)));
        assert_int_equal(fake_pool.regions, regions + 1);
    }
    adopt_fake_pool(1);
}

static void combine_model(rush_scatter_mode mode, rush_dtype dtype, char *place, const char *term) {
    if (mode == RUSH_SCATTER_SET) {
        memcpy(place, term, (size_t)rush_dtype_size(dtype));
    } else if (rush_is_real(dtype)) {
        double a = rush_real_at(dtype, place, 0), b = rush_real_at(dtype, term, 0);
        bool unordered = isnan(a) || isnan(b);
        double results[] = {0, a + b, a * b, a < b ? b : a, b < a ? b : a};
        rush_set_real(dtype, place, 0, unordered ? NAN : results[mode]);
    } else {
        int64_t a = rush_integer_at(dtype, place, 0), b = rush_integer_at(dtype, term, 0);
        uint64_t results[] = {0, (uint64_t)a + (uint64_t)b, (uint64_t)a * (uint64_t)b,
                              (uint64_t)RUSH_MAX(a, b), (uint64_t)RUSH_MIN(a, b)};
        rush_set_integer(dtype, place, 0, results[mode]);
    }
}

static void unify_nans(const rush_array *array) {
    for (int64_t i = 0; rush_is_real(array->dtype) && i < rush_array_count(array); i++)
        if (isnan(real_at(array, i))) set_element(array, i, NAN);
}

enum { MOST_INDICES = 3 };

typedef struct {
    sample whole, source, indices[MOST_INDICES];
    rush_array index_arrays[MOST_INDICES];
    rush_scatter_spec spec;
} scatter_case;

/* The whole target has one leading dimension per index, and then the source's dimensions.
 * Some of those have size 1, so that elements meet. */
static void make_scatter(scatter_case *made, rush_dtype dtype) {
    int64_t whole_sizes[RUSH_MAX_RANK], sizes[RUSH_MAX_RANK];
    int rank = random_sizes(sizes, 700), index_count = (int)random_below(MOST_INDICES + 1);
    for (int k = 0; k < index_count; k++) whole_sizes[k] = 1 + random_below(3);
    for (int d = 0; d < rank; d++) whole_sizes[index_count + d] = random_below(2) ? sizes[d] : 1;
    made->whole = new_sample(dtype, index_count + rank, whole_sizes, 2 * random_below(2));
    made->source = new_sample(dtype, rank, sizes, 2 * random_below(2));
    if (rush_is_real(dtype)) {
        fill_levels(&made->whole.array, 9, 2);
        fill_levels(&made->source.array, 9, 1);
    }
    rush_scatter_spec *spec = &made->spec;
    *spec = (rush_scatter_spec){.target = made->source.array,
                                .source = &made->source.array,
                                .indices = made->index_arrays,
                                .index_count = index_count};
    spec->target.data = made->whole.array.data;
    for (int d = 0; d < rank; d++)
        spec->target.strides[d] =
            whole_sizes[index_count + d] == 1 ? 0 : made->whole.array.strides[index_count + d];
    for (int k = 0; k < index_count; k++) {
        made->indices[k] = new_sample(RUSH_I64, rank, sizes, 2 * random_below(2));
        rush_array *index = &made->index_arrays[k];
        *index = made->indices[k].array;
        broadcast_some(index, 2);
        for (int64_t i = 0; i < rush_array_count(index); i++)
            set_element(index, i, (double)random_below(whole_sizes[k]));
        spec->index_limits[k] = whole_sizes[k];
        spec->index_strides[k] = made->whole.array.strides[k];
    }
}

static void free_scatter(scatter_case *made) {
    free(made->whole.memory);
    free(made->source.memory);
    for (int k = 0; k < made->spec.index_count; k++) free(made->indices[k].memory);
}

static char *place_of(const rush_scatter_spec *spec, int64_t position) {
    int64_t offset = 0;
    for (int k = 0; k < spec->index_count; k++)
        offset += integer_at(&spec->indices[k], position) * spec->index_strides[k];
    return element_at(&spec->target, position) + offset * rush_dtype_size(spec->target.dtype);
}

static void scatters_in_row_major_order(void **state) {
    (void)state;
    for (int trial = 0; trial < 5000; trial++) {
        rush_scatter_mode mode = (rush_scatter_mode)(trial % 5);
        rush_dtype dtype =
            mode == RUSH_SCATTER_SET ? RANDOM_ITEM(EVERY_SIZE) : RANDOM_ITEM(NUMERIC_DTYPES);
        scatter_case made;
        make_scatter(&made, dtype);
        sample expected = copy_sample(&made.whole);
        rush_scatter_spec model = made.spec;
        model.target.data = expected.array.data;
        for (int64_t i = 0; i < rush_array_count(model.source); i++)
            combine_model(mode, dtype, place_of(&model, i), element_at(model.source, i));
        assert_true(rush_scatter(&made.spec, mode));
        unify_nans(&expected.array);
        unify_nans(&made.whole.array);
        assert_true(memcmp(made.whole.memory, expected.memory, expected.bytes) == 0);
        free(expected.memory);
        free_scatter(&made);
    }
}

static void saves_what_a_scatter_would_overwrite(void **state) {
    (void)state;
    for (int trial = 0; trial < 1000; trial++) {
        scatter_case made;
        rush_dtype dtype = RANDOM_ITEM(EVERY_SIZE);
        make_scatter(&made, dtype);
        sample expected = copy_sample(&made.source);
        for (int64_t i = 0; i < rush_array_count(&expected.array); i++)
            combine_model(RUSH_SCATTER_SET, dtype, element_at(&expected.array, i),
                          place_of(&made.spec, i));
        rush_scatter_save(&made.spec);
        assert_true(memcmp(made.source.memory, expected.memory, expected.bytes) == 0);
        free(expected.memory);
        free_scatter(&made);
    }
}

static void finds_a_single_bad_index(void **state) {
    (void)state;
    for (int trial = 0; trial < 1000; trial++) {
        scatter_case made;
        make_scatter(&made, RUSH_U8);
        assert_true(rush_scatter_in_range(&made.spec));
        int64_t count = rush_array_count(made.spec.source);
        if (count > 0 && made.spec.index_count > 0) {
            int64_t k = random_below(made.spec.index_count);
            double bad[] = {-1, (double)made.spec.index_limits[k], 0x1p32, -0x1p63};
            set_element(&made.index_arrays[k], random_below(count), RANDOM_ITEM(bad));
            assert_false(rush_scatter_in_range(&made.spec));
            assert_false(rush_scatter(&made.spec, RUSH_SCATTER_SET));
        }
        free_scatter(&made);
    }
}

/* Only a few pages of the mapping are ever touched. */
static void offsets_reach_beyond_32_bits(void **state) {
    (void)state;
    const int64_t far = (INT64_C(1) << 32) + 5;
    char *vast = mmap(NULL, (size_t)far + 1, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (vast == MAP_FAILED) skip();
    char pair[] = {3, 4};
    rush_array source = {pair, RUSH_U8, 1, {2}, {1}};
    rush_copy(&(rush_array){vast, RUSH_U8, 1, {2}, {far}}, &source);
    int64_t places[] = {far, far};
    rush_array index = {(char *)places, RUSH_I64, 1, {2}, {1}};
    rush_scatter_spec spec = {{vast, RUSH_U8, 1, {2}, {0}}, &source, &index, 1, {1}, {far + 1}};
    assert_true(rush_scatter_in_range(&spec));
    rush_scatter(&spec, RUSH_SCATTER_ADD);
    /* NOLINTNEXTLINE(clang-analyzer-optin.core.FixedAddressDereference): the mapping succeeded. */
    assert_int_equal(vast[0], 3);
    assert_int_equal(vast[far], 11);
    munmap(vast, (size_t)far + 1);
}

int main(void) {
    const unit_test tests[] = {
        UNIT_TEST(copies_between_any_layouts),           UNIT_TEST(copies_at_the_greatest_rank),
        UNIT_TEST(threads_share_a_large_copy),           UNIT_TEST(scatters_in_row_major_order),
        UNIT_TEST(saves_what_a_scatter_would_overwrite), UNIT_TEST(finds_a_single_bad_index),
        UNIT_TEST(offsets_reach_beyond_32_bits),
    };
    return RUN_TESTS(tests, NULL, NULL);
}
