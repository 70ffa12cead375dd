/* Puts every graph under tests/graphs through the fuzzer's target; keep what it finds there. */
#include "../fuzz/graph_target.h"
#include "support/files.h"
#include "text_rig.h"

static void try_file(const char *path) {
    size_t size;
    char *text = rush_read_file(path, &size);
    assert_non_null(text);
    try_graph((const uint8_t *)text, size);
    free(text);
}

static void no_graph_breaks_a_rule(void **state) {
    (void)state;
    each_file(GRAPHS "/*.rush", try_file);
    each_file(GRAPHS "/*/*.rush", try_file);
}

int main(void) {
    const unit_test tests[] = {UNIT_TEST(no_graph_breaks_a_rule)};
    return RUN_TESTS(tests, NULL, NULL);
}
