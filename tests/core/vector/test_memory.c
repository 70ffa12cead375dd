/* Loads, stores and gathers, with the elements right against pages that fault. */
#include <sys/mman.h>
#include <unistd.h>

#include "harness.h"

static unsigned char *page, *expected;
static size_t page_bytes;

static int map_guarded_page(void **state) {
    (void)state;
    page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    unsigned char *pages =
        mmap(NULL, 3 * page_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    expected = malloc(page_bytes);
    if (pages == MAP_FAILED || !expected) return -1;
    page = pages + page_bytes;
    if (mprotect(page, page_bytes, PROT_READ | PROT_WRITE) != 0) return -1;
    for (size_t i = 0; i < page_bytes; i++)
        page[i] = random_bits() % 4 ? (unsigned char)random_bits() : 0;
    memcpy(expected, page, page_bytes);
    return 0;
}

static int unmap_guarded_page(void **state) {
    (void)state;
    free(expected);
    return munmap(page - page_bytes, 3 * page_bytes);
}

static lane read_element(rush_dtype dtype, const unsigned char *address) {
    uint64_t bits = 0;
    memcpy(&bits, address, (size_t)dtypes[dtype].bytes);
    return wrap(dtype, dtype == RUSH_BOOL ? bits != 0 : bits);
}

typedef struct {
    const variant *build;
    const access_pair *pair;
    rush_dtype dtype;
    int stride, n;
    bool literal_n;
    ptrdiff_t first; /* the first element's offset in the page */
} placement;

static ptrdiff_t offset_of(const placement *at, int i) {
    return at->first + (ptrdiff_t)i * at->stride * dtypes[at->dtype].bytes;
}

static void fail_at(const placement *at, const char *what) {
    fail_msg("%s: %s of %d %s at stride %d is wrong", at->build->name, what, at->n, at->pair->dtype,
             at->stride);
}

static void check_load(const placement *at) {
    vector loaded;
    lane lanes[MOST_LANES];
    at->pair->load(&loaded, page + at->first, at->stride, at->n, at->literal_n);
    lanes_of(at->build, at->dtype, &loaded, lanes);
    for (int i = 0; i < at->n; i++)
        if (lanes[i] != read_element(at->dtype, page + offset_of(at, i))) fail_at(at, "load");
}

static void check_store(const placement *at) {
    lane lanes[MOST_LANES];
    for (int i = 0; i < MOST_LANES; i++) lanes[i] = wrap(at->dtype, random_bits());
    for (int i = 0; i < at->n; i++) {
        lane bits = at->dtype == RUSH_BOOL ? -lanes[i] : lanes[i];
        memcpy(expected + offset_of(at, i), &bits, (size_t)dtypes[at->dtype].bytes);
    }
    vector stored = vector_of(at->build, at->dtype, lanes);
    at->pair->store(page + at->first, at->stride, at->n, at->literal_n, &stored);
    if (memcmp(page, expected, page_bytes) != 0) fail_at(at, "store");
}

static void for_each_count(placement at, void (*check)(const placement *)) {
    ptrdiff_t bytes = dtypes[at.dtype].bytes;
    for (at.n = 1; at.n <= at.build->lanes; at.n++) {
        ptrdiff_t reach = (at.n - 1) * bytes * abs(at.stride);
        for (int choice = 0; choice < 4; choice++) {
            ptrdiff_t lowest = choice & 1 ? (ptrdiff_t)page_bytes - bytes - reach : 0;
            at.first = at.stride < 0 ? lowest + reach : lowest;
            at.literal_n = choice & 2;
            check(&at);
        }
    }
}

static void for_each_placement(void (*check)(const placement *)) {
    EACH_VARIANT(build) {
        for (const access_pair *pair = build->accesses; pair->dtype; pair++) {
            placement at = {.build = build, .pair = pair, .dtype = dtype_named(pair->dtype)};
            for (at.stride = -4; at.stride <= 20; at.stride++)
                if (pair->stride == at.stride || pair->stride == RUN_TIME_STRIDE)
                    for_each_count(at, check);
        }
    }
}

static void loads_stay_within_their_span(void **state) {
    (void)state;
    for_each_placement(check_load);
}

static void stores_write_only_their_elements(void **state) {
    (void)state;
    for_each_placement(check_store);
}

/* The offsets of dead lanes point into a guard page. */
static void check_gather(const variant *build, rush_dtype dtype, int n) {
    const unsigned char *middle = page + page_bytes / 2;
    lane count = (lane)page_bytes / dtypes[dtype].bytes, offsets[MOST_LANES], lanes[MOST_LANES];
    for (int i = 0; i < MOST_LANES; i++)
        offsets[i] = i < n ? (lane)(random_bits() % (uint64_t)count) - count / 2 : count;
    vector indices = vector_of(build, RUSH_I64, offsets), gathered;
    find(build, "gather_%s", dtypes[dtype].name)->run(&gathered, &indices, middle, NULL, n);
    lanes_of(build, dtype, &gathered, lanes);
    for (int i = 0; i < n; i++)
        assert_int_equal(lanes[i], read_element(dtype, middle + offsets[i] * dtypes[dtype].bytes));
}

static void gathers_ignore_dead_lanes(void **state) {
    (void)state;
    EACH_VARIANT(build) {
        for (int dtype = 0; build->has_64 && dtype < VECTOR_DTYPES; dtype++)
            for (int n = 1; n <= build->lanes; n++) check_gather(build, dtype, n);
    }
}

int main(void) {
    const unit_test tests[] = {
        UNIT_TEST(loads_stay_within_their_span),
        UNIT_TEST(gathers_ignore_dead_lanes),
        UNIT_TEST(stores_write_only_their_elements),
    };
    return RUN_TESTS(tests, map_guarded_page, unmap_guarded_page);
}
