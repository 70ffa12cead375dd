/* The assertions can fail. This test does without them. */
#include "unit.h"

#define FAILING(name, assertion)                                                                   \
    static void name(void **state) {                                                               \
        (void)state;                                                                               \
        assertion;                                                                                 \
    }

static const char *volatile nothing;

FAILING(truth, assert_true(nothing))
FAILING(pointers, assert_non_null(nothing))
FAILING(integers, assert_int_equal(-1, 1))
FAILING(range, assert_in_range(4, 1, 3))
FAILING(texts, assert_string_equal("a", "ab"))
FAILING(bytes, assert_memory_equal("ab", "ac", 2))

static void skipping(void **state) {
    (void)state;
    skip();
}

static int refusing(void **state) {
    (void)state;
    return 1;
}

int main(void) {
    const unit_test failing[] = {UNIT_TEST(truth),
                                 UNIT_TEST(pointers),
                                 UNIT_TEST(integers),
                                 UNIT_TEST(range),
                                 UNIT_TEST(texts),
                                 UNIT_TEST(bytes),
                                 UNIT_TEST_WITH(skipping, refusing, NULL),
                                 UNIT_TEST_WITH(skipping, NULL, refusing)};
    for (size_t k = 0; k < sizeof failing / sizeof *failing; k++)
        if (unit_run(&failing[k], 1, NULL, NULL) == 0) return 1;
    const unit_test skipped[] = {UNIT_TEST(skipping)};
    return RUN_TESTS(skipped, NULL, NULL);
}
