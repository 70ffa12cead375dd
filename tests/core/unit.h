/* Runs a program's tests. An assertion that fails ends its test, and the others go on. */
#ifndef RUSH_TESTS_UNIT_H
#define RUSH_TESTS_UNIT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

typedef int unit_fixture(void **state); /* gives 0 on success */

typedef struct {
    const char *name;
    void (*run)(void **state);
    unit_fixture *set_up, *tear_down; /* either may be NULL */
} unit_test;

#define UNIT_TEST_WITH(test, set_up, tear_down) {#test, test, set_up, tear_down}
#define UNIT_TEST(test) UNIT_TEST_WITH(test, NULL, NULL)

/* Gives the program's exit status. The fixtures are for all of its tests together. */
int unit_run(const unit_test *tests, size_t count, unit_fixture *set_up, unit_fixture *tear_down);
#define RUN_TESTS(tests, set_up, tear_down)                                                        \
    unit_run(tests, sizeof(tests) / sizeof *(tests), set_up, tear_down)

_Noreturn void skip(void);
_Noreturn void unit_fail(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
#define fail_msg(...) unit_fail(__FILE__, __LINE__, __VA_ARGS__)

void unit_compare_integers(const char *file, int line, intmax_t actual, intmax_t least,
                           intmax_t most);
void unit_compare_texts(const char *file, int line, const char *actual, const char *expected);
void unit_compare_for_equality(const char *file, int line, intmax_t actual, intmax_t expected);

static inline bool unit_have_same_bytes(const void *a, const void *b, size_t size) {
    return memcmp(a, b, size) == 0;
}

#define assert_true(condition) ((condition) ? (void)0 : fail_msg("%s is false", #condition))
#define assert_false(condition) assert_true(!(condition))
#define assert_null(pointer) assert_true((pointer) == NULL)
#define assert_non_null(pointer) assert_true((pointer) != NULL)
#define assert_ptr_equal(a, b) assert_true((const void *)(a) == (const void *)(b))
#define assert_ptr_not_equal(a, b) assert_true((const void *)(a) != (const void *)(b))
#define assert_int_not_equal(a, b) assert_true((intmax_t)(a) != (intmax_t)(b))
#define assert_memory_equal(a, b, size) assert_true(unit_have_same_bytes(a, b, size))
#define assert_string_equal(a, b) unit_compare_texts(__FILE__, __LINE__, a, b)
#define assert_int_equal(a, b)                                                                     \
    unit_compare_for_equality(__FILE__, __LINE__, (intmax_t)(a), (intmax_t)(b))
#define assert_in_range(value, least, most)                                                        \
    unit_compare_integers(__FILE__, __LINE__, (intmax_t)(value), (intmax_t)(least),                \
                          (intmax_t)(most))

#endif
