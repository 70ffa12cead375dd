/* The builder and the instances of rushlight.h. */
#include <pthread.h>

#include "text_rig.h"

#define REFS(...) (rush_ref[]){__VA_ARGS__}, RUSH_COUNT_OF(((rush_ref[]){__VA_ARGS__}))
#define NODE(name, ...)                                                                            \
    rush_build_node(builder, &(rush_node_spec){name, REFS(__VA_ARGS__), .type = NULL})

static rush_array floats(float *data, int64_t count) {
    return (rush_array){(char *)data, RUSH_F32, 1, {count}, {1}};
}

static void a_built_graph_loops_and_branches(void **state) {
    (void)state;
    rush_builder *builder = rush_builder_new();
    rush_ref none = {0}, n = rush_build_number(builder, "n", "size"),
             limit = rush_build_number(builder, "a limit", "float");
    rush_ref zero = rush_build_int(builder, 0), one = rush_build_int(builder, 1),
             back = rush_build_int(builder, -1);
    rush_type vector = {RUSH_F32, 1, {n}};
    rush_ref x = rush_build_input(builder, "x", &vector), loop = rush_build_join(builder);
    rush_coordinate_spec reversed = {.start = rush_build_expr(builder, "sub", n, one),
                                     .steps = {back}};
    rush_ref flipped =
        rush_build_node(builder, &(rush_node_spec){"view", REFS(x), &vector, &reversed, 1, NULL});
    rush_build_jump(builder, loop, REFS(zero, flipped));

    rush_ref turns = rush_build_parameter(builder, loop, "int", NULL),
             value = rush_build_parameter(builder, loop, NULL, &vector);
    rush_build_enter(builder, loop);
    rush_ref total = NODE(
        "item",
        rush_build_node(builder, &(rush_node_spec){"sum", REFS(value), .settings = "dims=[0]"}));
    rush_ref is_small = rush_build_expr(builder, "lt", total, limit);
    rush_build_block(builder, loop, is_small);
    rush_ref doubled = NODE("mul", value, rush_build_real(builder, 2));
    rush_build_jump(builder, loop, REFS(rush_build_expr(builder, "add", turns, one), doubled));
    rush_build_block(builder, loop, none);
    NODE("store", x, value);
    rush_build_return(builder, REFS(turns));
    rush_module *module;
    assert_ok(rush_builder_finish(builder, &module, &last_error));

    rush_instance *instance = instance_of(module, true);
    float data[] = {1, 2, 3};
    bind_array(instance, "x", floats(data, 3));
    assert_ok(rush_instance_set(instance, "a limit", (rush_number){.f = 40}, &last_error));
    assert_ok(rush_instance_run(instance, &last_error));
    assert_array(rush_instance_result(instance, 0), "i64[] [3]");
    ASSERT_FLOATS(data, 24, 16, 8);
    rush_instance_free(instance);
}

static void a_builder_reports_its_first_mistake(void **state) {
    (void)state;
    rush_module *module;
    rush_builder *builder = rush_builder_new();
    NODE("sqrt", rush_build_input(builder, "x\nreturn", &(rush_type){.dtype = RUSH_I32}));
    assert_fails(rush_builder_finish(builder, &module, &last_error), RUSH_BAD_GRAPH,
                 "sqrt: it does not compute on that dtype (here i32[] to i32[]), in: %2 = sqrt "
                 "\"x\\x0areturn\"");
    builder = rush_builder_new();
    NODE("neg", (rush_ref){99});
    NODE("no such\nthing", rush_build_int(builder, 1));
    assert_fails(rush_builder_finish(builder, &module, &last_error), RUSH_BAD_CALL,
                 "a reference is none");
    assert_null(module);
}

static void a_call_that_does_not_fit_names_what_is_wrong(void **state) {
    (void)state;
    rush_instance *instance =
        instance_of(parsed("rush 1\nnumber n: size\nnumber skip: size\ninput a: f32[n]\n"
                           "input b: f32[n + 1]\nreturn skip"),
                    false);
    float data[4] = {0};
    rush_error *error = &last_error;
    assert_fails(rush_instance_run(instance, error), RUSH_BAD_CALL, "input 'a' has not been given");
    assert_fails(rush_instance_bind(instance, "c", &(rush_array){.data = (char *)data}, error),
                 RUSH_BAD_CALL, "no input or number called 'c'");
    assert_fails(rush_instance_bind(instance, "a", &(rush_array){.rank = 13}, error), RUSH_BAD_CALL,
                 "lacks a proper");
    assert_fails(rush_instance_seed(instance, "g", 0, error), RUSH_BAD_CALL,
                 "no generator called 'g'");
    assert_fails(rush_instance_set(instance, "skip", (rush_number){.i = -1}, error), RUSH_BAD_CALL,
                 "'skip' is a size, and cannot be -1");
    bind_array(instance, "a", floats(data, 2));
    bind_array(instance, "b", (rush_array){(char *)data, RUSH_I32, 1, {3}, {1}});
    assert_fails(rush_instance_run(instance, error), RUSH_BAD_CALL,
                 "input 'b' must be f32[any], not i32[3]");
    bind_array(instance, "b", floats(data, 4));
    assert_fails(rush_instance_run(instance, error), RUSH_BAD_CALL,
                 "number 'skip' has not been given");
    bind_array(instance, "skip", (rush_array){.data = (char *)&(int32_t){7}, .dtype = RUSH_I32});
    assert_fails(rush_instance_run(instance, error), RUSH_BAD_CALL,
                 "input 'b' must be f32[3], not f32[4]");
    bind_array(instance, "a", floats(NULL, 0));
    bind_array(instance, "b", floats(data, 1));
    assert_ok(rush_instance_run(instance, error));
    assert_array(rush_instance_result(instance, 0), "i64[] [7]");
    rush_instance_free(instance);
}

static void an_input_in_another_layout_is_read_and_written_all_the_same(void **state) {
    (void)state;
    rush_instance *instance = instance_of(
        parsed("rush 1\ninput x: f32[2, 2] strides [1, 2]\ninput row: f32[2, 2] strides [0, 1]\n"
               "%y = add x, row\nstore x, %y\nreturn"),
        false);
    float x[] = {1, 2, 3, 4}, rows[] = {10, 20, 10, 20};
    bind_array(instance, "x", (rush_array){(char *)&x[2], RUSH_F32, 2, {2, 2}, {-2, 1}});
    bind_array(instance, "row", (rush_array){(char *)rows, RUSH_F32, 2, {2, 2}, {2, 1}});
    assert_ok(rush_instance_run(instance, &last_error));
    ASSERT_FLOATS(x, 11, 22, 13, 24);
    rows[3] = 21;
    assert_fails(rush_instance_run(instance, &last_error), RUSH_BAD_CALL,
                 "'row' has different elements");
    rush_instance_free(instance);
}

static void results_feed_the_next_run_and_outlast_one_that_fails(void **state) {
    (void)state;
    rush_instance *instance =
        instance_of(parsed("rush 1\nnumber ok: bool\ninput a: f32[1]\ninput b: f32[1]\n"
                           "%sum = add a, b\nrequire ok\nreturn b, %sum"),
                    false);
    bind_array(instance, "a", floats((float[]){1}, 1));
    bind_array(instance, "b", floats((float[]){1}, 1));
    for (int turn = 0; turn < 8; turn++) {
        set_integer(instance, "ok", false);
        assert_fails(rush_instance_run(instance, &last_error), RUSH_CHECK_FAILED,
                     "test:6: require failed");
        set_integer(instance, "ok", true);
        assert_ok(rush_instance_run(instance, &last_error));
        bind_array(instance, "a", *rush_instance_result(instance, 0));
        bind_array(instance, "b", *rush_instance_result(instance, 1));
    }
    assert_array(rush_instance_result(instance, 1), "f32[1] [55.0]");
    rush_instance_free(instance);
}

static void the_options_bound_what_a_run_may_take(void **state) {
    (void)state;
    rush_module *module =
        parsed("rush 1\nnumber n: size\n%x: i64[n] = iota\njump spin()\njoin spin():\njump spin()");
    rush_instance *instance;
    assert_ok(rush_instance_new(module, &(rush_options){true, .most_elements = 10, .most_jumps = 5},
                                &instance, &last_error));
    set_integer(instance, "n", 11);
    assert_fails(rush_instance_run(instance, &last_error), RUSH_CHECK_FAILED,
                 "more elements than the limit");
    set_integer(instance, "n", 10);
    assert_fails(rush_instance_run(instance, &last_error), RUSH_CHECK_FAILED,
                 "jumped more than 5 times");
    rush_instance_free(instance);
    rush_module_free(module);
}

typedef struct {
    const rush_module *module;
    rush_status status;
    float last;
} errand;

static void *draw_on_own_instance(void *argument) {
    errand *work = argument;
    rush_instance *instance;
    rush_error error;
    work->status = rush_instance_new(work->module, NULL, &instance, &error);
    for (int call = 0; work->status == RUSH_OK && call < 100; call++)
        work->status = rush_instance_run(instance, &error);
    if (work->status == RUSH_OK)
        work->last = *(const float *)rush_instance_result(instance, 0)->data;
    rush_instance_free(instance);
    return NULL;
}

static void instances_on_other_threads_are_independent(void **state) {
    (void)state;
    rush_module *module =
        parsed("rush 1\ngenerator g\n%u: f32[999] = uniform\n%s = sum %u\nreturn %s");
    errand errands[3] = {{.module = module}, {.module = module}, {.module = module}};
    pthread_t threads[2];
    for (int k = 0; k < 2; k++)
        assert_int_equal(pthread_create(&threads[k], NULL, draw_on_own_instance, &errands[k]), 0);
    for (int k = 0; k < 2; k++) pthread_join(threads[k], NULL);
    draw_on_own_instance(&errands[2]);
    for (int k = 0; k < 3; k++) {
        assert_int_equal(errands[k].status, RUSH_OK);
        assert_true(errands[k].last > 400 && errands[k].last == errands[2].last);
    }
    rush_module_free(module);
}

int main(void) {
    const unit_test tests[] = {
        UNIT_TEST(a_built_graph_loops_and_branches),
        UNIT_TEST(a_builder_reports_its_first_mistake),
        UNIT_TEST(a_call_that_does_not_fit_names_what_is_wrong),
        UNIT_TEST(an_input_in_another_layout_is_read_and_written_all_the_same),
        UNIT_TEST(results_feed_the_next_run_and_outlast_one_that_fails),
        UNIT_TEST(the_options_bound_what_a_run_may_take),
        UNIT_TEST(instances_on_other_threads_are_independent)};
    return RUN_TESTS(tests, make_cache, remove_cache);
}
