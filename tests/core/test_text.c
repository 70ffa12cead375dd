/* The text form: what it reads, what it refuses, and what it leaves to be tested as a graph runs.
 */
#include "support/files.h"
#include "text_rig.h"

static rush_status parse_status(const char *text, size_t size) {
    rush_module *module;
    rush_status status = rush_module_parse(text, size, "test", &module, &last_error);
    assert_int_equal(status == RUSH_OK, module != NULL);
    rush_module_free(module);
    return status;
}

static char *reprinted(const char *text) {
    rush_module *module = parsed(text);
    char *printed = rush_module_text(module);
    rush_module_free(module);
    return printed;
}

static void assert_prints_as(const char *text, const char *wanted) {
    char *printed = reprinted(text);
    assert_string_equal(printed, wanted);
    free(printed);
}

static void assert_settles(const char *text) {
    char *printed = reprinted(text);
    assert_prints_as(printed, printed);
    free(printed);
}

static void each_mistake_gets_its_line_column_and_cause(void **state) {
    (void)state;
    size_t size;
    char *mistakes = rush_read_file(GRAPHS "/mistakes.txt", &size);
    assert_non_null(mistakes);
    int count = 0;
    for (char *at = mistakes, *arrow; (at = strstr(at, "\n\n")) && (arrow = strstr(at, "\n=> "));
         at = arrow, count++) {
        rush_writer text = {0}, cause = {0};
        rush_put(&text,
                 "rush 1\nnumber n: size\ninput x: f32[2, 3]\ninput v: f32[n]\ninput k: "
                 "i64[4]\ngenerator g%.*s",
                 (int)(arrow - at), at + 1);
        rush_put(&cause, "test:%.*s", (int)strcspn(arrow + 4, "\n"), arrow + 4);
        assert_fails(parse_status(text.text, text.length), RUSH_BAD_GRAPH, cause.text);
        free(text.text);
        free(cause.text);
    }
    assert_true(count > 0);
    free(mistakes);
}

static void other_files_and_later_versions_are_named_as_such(void **state) {
    (void)state;
    assert_fails(parse_status("", 0), RUSH_BAD_GRAPH, "1:1: expected `rush 1`");
    assert_fails(parse_status("rush 2\nnew things", 17), RUSH_BAD_GRAPH,
                 "1:6: this graph has version 2");
    assert_fails(parse_status("\xFF\xFEr\0u\0", 6), RUSH_BAD_GRAPH, "1:1: this is UTF-16");
    assert_fails(parse_status("rush 1\nreturn\0 1", 16), RUSH_BAD_GRAPH, "2:7: a NUL byte");
}

static void a_file_reads_alike_however_it_was_saved(void **state) {
    (void)state;
    static const char *const texts[] = {
        "rush 1\ninput x: f32[2]\n%y = exp x\nreturn %y",
        "\xEF\xBB\xBFrush 1\r\ninput x: f32[2]\r\n\r\n%y = exp x\r\nreturn %y\r\n",
        "rush 1\rinput x: f32[2] # two\r%y = exp x\rreturn %y\r",
        "\n# é\n\trush 1 \ninput x:f32[ # sizes\n 2,\n]\n\xC2\xA0%y=exp\tx\n  return %y\n\n# end"};
    for (int k = 0; k < RUSH_COUNT_OF(texts); k++)
        assert_prints_as(texts[k],
                         "rush 1\ninput x: f32[2]\n\nblock b1:\n    %1.0: f32[2] = load x\n"
                         "    %1.1: f32[2] = exp %1.0\n    return %1.1\n");
    assert_fails(parse_status("rush 1\r\n\r\n %y = exp z", 21), RUSH_BAD_GRAPH,
                 "3:11: 'z' is not defined");
}

/* `format` takes the number of the repeat. */
static rush_writer repeated(const char *head, const char *format, int count) {
    rush_writer text = {0};
    rush_put(&text, "rush 1\nnumber f: float\nnumber n: size\ninput x: f32[1]\n%s", head);
    for (int k = 0; k < count; k++) rush_put(&text, format, k);
    return text;
}

static void assert_too_much(const char *head, const char *format, int count, const char *tail,
                            const char *cause) {
    rush_writer text = repeated(head, format, count);
    rush_put(&text, "%s", tail);
    assert_fails(parse_status(text.text, text.length), RUSH_BAD_GRAPH, cause);
    free(text.text);
}

static void input_past_a_limit_is_refused(void **state) {
    (void)state;
    assert_too_much("return ", "(", 100000, "", "at most 200 levels of nesting");
    assert_too_much("return ", "-", 100000, "", "at most 200 levels of nesting");
    assert_too_much("return ", "a", 5000, "", "at most 4096 bytes in a name");
    assert_too_much("%x = load x\n%y = concat %x", ", %%x", RUSH_MOST_OPERANDS, "",
                    "takes at most 16384 tensors");
    assert_too_much("", "block b%d:\nreturn\n", RUSH_MOST_SUCCESSORS + 1, "",
                    "at most 4096 blocks after one");
    assert_too_much("", "let n = n * n\n", 100, "%y: f32[n] = empty",
                    "more than 1024 terms and factors");
    assert_fails(parse_status("", (size_t)RUSH_LONGEST_TEXT + 1), RUSH_BAD_GRAPH,
                 "at most 256 MiB");
}

static void long_and_shared_expressions_keep_their_size(void **state) {
    (void)state;
    rush_writer text = repeated("", "let f = f * f + %d\n", 20000);
    rush_put(&text, "block b if f > 0:\nreturn f * 2");
    char *printed = reprinted(text.text);
    assert_in_range(strlen(printed), 1, 50 * text.length);
    assert_prints_as(printed, printed);
    free(printed);
    free(text.text);
}

static void expressions_print_in_one_order_with_the_brackets_they_need(void **state) {
    (void)state;
    static const char *const pairs[][2] = {
        {"(m + 1) * (n - 2)", "n * m + n - m * 2 - 2"},
        {"m // 3 + n // 2 == n // 2 + m // 3", "true"},
        {"0 - (n + m) // 2", "-((n + m) // 2)"},
        {"not m == n", "n != m"},
        {"f - (f - 1) / (2 * f)", "f - (f - 1.0) / (2.0 * f)"},
        {"(3 < n or m < 2) and not f <= 0", "(n > 3 or m < 2) and not f <= 0.0"},
        {"(n if f > 0 else m) * 2 + and(n, 1)", "and(n, 1) + (n if f > 0.0 else m) * 2"},
        {"-9223372036854775808, -nan, 1e23, .5", "-9223372036854775808, -nan, 1e+23, 0.5"}};
    for (int k = 0; k < RUSH_COUNT_OF(pairs); k++) {
        char texts[2][256];
        for (int side = 0; side < 2; side++)
            (void)snprintf(texts[side], sizeof texts[side],
                           "rush 1\nnumber n: size\nnumber m: size\nnumber f: float\n\nblock b1:\n "
                           "   return %s\n",
                           pairs[k][side]);
        assert_prints_as(texts[0], texts[1]);
        assert_prints_as(texts[1], texts[1]);
    }
}

static void constants_keep_every_bit(void **state) {
    (void)state;
    for (rush_dtype dtype = 0; dtype < RUSH_DTYPE_COUNT; dtype++) {
        uint64_t words[512];
        for (int k = 0; k < RUSH_COUNT_OF(words); k++)
            words[k] = k < 2 ? -(uint64_t)k : rush_hash(dtype, (uint64_t)k);
        rush_builder *builder = rush_builder_new();
        int64_t count = (int64_t)sizeof words / rush_dtype_size(dtype);
        rush_build_constant(builder, dtype, 1, &count, words);
        rush_build_return(builder, NULL, 0);
        rush_module *module;
        assert_ok(rush_builder_finish(builder, &module, &last_error));
        assert_memory_equal(module->graph.root.successors.items[0]->nodes.items[0]->data, words,
                            sizeof words);
        rush_module_free(module);
    }
}

/* Assumptions ---------------------------------------------------------------------------------- */

static void what_depends_on_a_run_s_numbers_is_tested_by_that_run(void **state) {
    (void)state;
    static const struct {
        const char *lines, *cause;
        int64_t good, bad;
    } cases[] = {
        {"%y: f32[2] = view x[i0 + n]",
         "5:14: view: with this run's numbers, a coordinate lies outside", 2, 3},
        {"%y: f32[2] = view x[3 + i0 * n]", "5:14: view", -3, -4},
        {"%y: f32[n] = normal", "5:14: normal: with this run's numbers, a size is negative", 3, -1},
        {"%y: f32[n, n, n] = fill 1", "5:20: view: with this run's numbers, it has more elements",
         1, 1 << 20},
        {"%n = fill n\ns = item %n\n%y: f32[] = view x[s]", "7:13: view", 3, 4},
        {"%n = fill n\ns: size = item %n\nblock b after start:\n%y: i64[s] = iota", "6:11: item", 0,
         -1},
        {"%y: i64[n] = rank x", "5:14: rank", 4, 5},
        {"jump j(n, x)\njoin j(m: size, %y: f32[m]):", "5:6: jump", 4, 5},
        {"require 6 // n > 0\n%y = neg x", "test:5: a number has no value", 1, 0}};
    float x[] = {1, 2, 3, 4};
    for (int k = 0; k < 2 * RUSH_COUNT_OF(cases); k++) {
        char text[256];
        (void)snprintf(text, sizeof text,
                       "rush 1\nnumber n: int\ninput x: f32[4]\ngenerator g\n%s\nreturn %%y",
                       cases[k / 2].lines);
        rush_instance *instance = instance_of(parsed(text), k % 2);
        bind_array(instance, "x", (rush_array){(char *)x, RUSH_F32, 1, {4}, {1}});
        set_integer(instance, "n", cases[k / 2].bad);
        assert_fails(rush_instance_run(instance, &last_error), RUSH_CHECK_FAILED,
                     cases[k / 2].cause);
        set_integer(instance, "n", cases[k / 2].good);
        assert_ok(rush_instance_run(instance, &last_error));
        rush_instance_free(instance);
    }
}

/* Version 1 ------------------------------------------------------------------------------------ */

static rush_module *read_sample(const char *path) {
    rush_module *module;
    assert_ok(rush_module_read(path, &module, &last_error));
    assert_settles(module->source.text);
    return module;
}

/* The draws are those of torch.manual_seed(7) and random.seed(7). */
static void check_version_1(bool native) {
    static const char *const results[] = {"f32[2, 2] [2.0, 2.5, 5.0, 5.5]",
                                          "f32[1, 3] [6.0, 5.0, 4.0]",
                                          "f32[2] [2.0, 2.0]",
                                          "i64[3] [3, 2, 4]",
                                          "i64[4] [1, 0, 1, 0]",
                                          "bf16[4] [5.0, 2.0, 5.0, 3.0]",
                                          "f32[1, 1, 1, 2] [-4.0, -4.0]",
                                          "f32[1, 1, 2, 3] [1.0, 2.0, 3.0, 2.5, 3.5, 4.5]",
                                          "f32[2] [0.53492254, 0.19880319]",
                                          "i64[2] [2, 3]",
                                          "i64[3, 1] [0, 2, 3]",
                                          "i32[1] [1065353216]",
                                          "i64[] [2]",
                                          "f64[] [1.5]"};
    rush_instance *instance = instance_of(read_sample(GRAPHS "/version1.rush"), native);
    float x[] = {1, 2, 3, 4, 5, 6}, weight[] = {1, 0, 0, 1, 1, 1};
    int64_t counts[] = {10, 20, 30, 40};
    bind_array(instance, "x", (rush_array){(char *)x, RUSH_F32, 2, {2, 3}, {3, 1}});
    bind_array(instance, "layers[0].weight",
               (rush_array){(char *)weight, RUSH_F32, 2, {3, 2}, {2, 1}});
    bind_array(instance, "counts", (rush_array){(char *)counts, RUSH_I64, 1, {4}, {1}});
    assert_ok(rush_instance_set(instance, "self.scale", (rush_number){.f = 0.5}, &last_error));
    set_integer(instance, "shift", 1);
    set_integer(instance, "wanted", true);
    assert_ok(rush_instance_seed(instance, NULL, 7, &last_error));
    assert_ok(rush_instance_run(instance, &last_error));
    for (int k = 0; k < RUSH_COUNT_OF(results); k++)
        assert_array(rush_instance_result(instance, k), results[k]);
    set_integer(instance, "shift", 4);
    set_integer(instance, "wanted", false);
    assert_ok(rush_instance_run(instance, &last_error));
    assert_array(rush_instance_result(instance, 0), "i64[4] [21, 31, 40, 52]");
    rush_instance_free(instance);
}

static void version_1_still_computes_the_same(void **state) {
    (void)state;
    check_version_1(false);
    check_version_1(true);
}

static void version_1_with_host_calls_is_read_but_not_run(void **state) {
    (void)state;
    rush_module *module = read_sample(GRAPHS "/version1_host.rush");
    rush_instance *instance;
    assert_fails(rush_instance_new(module, NULL, &instance, &last_error), RUSH_UNSUPPORTED,
                 "version1_host.rush:12: the graph calls aten.unique_dim.default");
    assert_null(instance);
    rush_module_free(module);
}

int main(void) {
    const unit_test tests[] = {
        UNIT_TEST(each_mistake_gets_its_line_column_and_cause),
        UNIT_TEST(other_files_and_later_versions_are_named_as_such),
        UNIT_TEST(a_file_reads_alike_however_it_was_saved),
        UNIT_TEST(input_past_a_limit_is_refused),
        UNIT_TEST(long_and_shared_expressions_keep_their_size),
        UNIT_TEST(expressions_print_in_one_order_with_the_brackets_they_need),
        UNIT_TEST(constants_keep_every_bit),
        UNIT_TEST(what_depends_on_a_run_s_numbers_is_tested_by_that_run),
        UNIT_TEST(version_1_still_computes_the_same),
        UNIT_TEST(version_1_with_host_calls_is_read_but_not_run)};
    return RUN_TESTS(tests, make_cache, remove_cache);
}
