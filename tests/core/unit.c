#include "unit.h"

#include <setjmp.h>
#include <stdarg.h>

typedef enum { PASSED, FAILED, SKIPPED } outcome;

static jmp_buf ending;

void skip(void) { longjmp(ending, SKIPPED); }

void unit_fail(const char *file, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    printf("%s:%d: ", file, line);
    vprintf(format, arguments);
    printf("\n");
    va_end(arguments);
    longjmp(ending, FAILED);
}

void unit_compare_integers(const char *file, int line, intmax_t actual, intmax_t least,
                           intmax_t most) {
    if (actual < least || actual > most)
        unit_fail(file, line, "%jd is not in [%jd, %jd]", actual, least, most);
}

void unit_compare_for_equality(const char *file, int line, intmax_t actual, intmax_t expected) {
    if (actual != expected) unit_fail(file, line, "%jd is not %jd", actual, expected);
}

void unit_compare_texts(const char *file, int line, const char *actual, const char *expected) {
    if (strcmp(actual, expected) != 0)
        unit_fail(file, line, "\"%s\" is not \"%s\"", actual, expected);
}

/* Of a fixture or a test. Either may be NULL. */
static outcome attempt(unit_fixture *fixture, void (*test)(void **), void **state) {
    switch (setjmp(ending)) {
    case FAILED: return FAILED;
    case SKIPPED: return SKIPPED;
    default:
        if (test) test(state);
        return fixture && fixture(state) ? FAILED : PASSED;
    }
}

static outcome run_test(const unit_test *test, void *state) {
    outcome result = attempt(test->set_up, NULL, &state);
    if (result != PASSED) return result;
    result = attempt(NULL, test->run, &state);
    return attempt(test->tear_down, NULL, &state) == FAILED ? FAILED : result;
}

int unit_run(const unit_test *tests, size_t count, unit_fixture *set_up, unit_fixture *tear_down) {
    static const char *const WORDS[] = {"passed", "FAILED", "skipped"};
    void *state = NULL;
    bool failed = false;
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    if (attempt(set_up, NULL, &state) != PASSED) return 1;
    for (size_t k = 0; k < count; k++) {
        const outcome result = run_test(&tests[k], state);
        printf("%-8s%s\n", WORDS[result], tests[k].name);
        failed |= result == FAILED;
    }
    return attempt(tear_down, NULL, &state) == FAILED || failed;
}
