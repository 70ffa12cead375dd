/* Branches, open exits, undo and calls to the host. */
#include "tiny_host.h"

/* x *= 2 and a draw: the effects that a run which stops must take back. */
static rush_node *trace_effects(test_rig *rig) {
    rush_tensor *x = rush_tensor_of_input(rig->trace, 0);
    rush_write(rig->trace, x, with(rig, RUSH_OP_MUL, rush_read(rig->trace, x), 2));
    uniform(rig, 700);
    return rush_read(rig->trace, x);
}

static void assert_stops_without_effects(test_rig *rig, int64_t flag, rush_status status) {
    float x[] = {1, 2, 3};
    rush_torch_generator before = rig->generator;
    assert_int_equal(RUN(rig, x, &flag), status);
    ASSERT_FLOATS(x, 1, 2, 3);
    assert_int_equal(rig->generator.engine.left, before.engine.left);
    assert_int_equal(rig->generator.engine.next, before.engine.next);
    assert_memory_equal(rig->generator.engine.words, before.engine.words,
                        sizeof before.engine.words);
}

static void assert_gives(test_rig *rig, int64_t flag, float first) {
    float x[] = {1, 2, 3};
    uint32_t position = rig->generator.engine.next;
    assert_int_equal(RUN(rig, x, &flag), RUSH_OK);
    ASSERT_FLOATS(x, 2, 4, 6);
    ASSERT_FLOATS(result(rig, 0).data, first);
    assert_int_not_equal(rig->generator.engine.next, position);
}

static test_rig *with_vector_and_flag(void **state) {
    test_rig *rig = *state;
    declare(rig, RUSH_F32, vector(rig, 3));
    declare(rig, RUSH_I64, vector(rig, 1));
    return rig;
}

/* Each side reads a value of the first block that the other does not. */
static rush_path_outcome record_branch(test_rig *rig, int64_t flag, int64_t shift) {
    begin(rig);
    rush_node *x = trace_effects(rig);
    rush_node *near = with(rig, RUSH_OP_ADD, x, shift), *far = with(rig, RUSH_OP_MUL, x, 100);
    rush_node *chosen = is_positive(rig, load(rig, 1), flag) ? near : far;
    return finish_path(rig, (rush_node *[]){with(rig, RUSH_OP_SUB, chosen, 1), NULL});
}

static void an_open_exit_is_undone_until_its_side_is_recorded(void **state) {
    test_rig *rig = with_vector_and_flag(state);
    assert_stops_without_effects(rig, 1, RUSH_OPEN_EXIT);
    assert_int_equal(record_branch(rig, 1, 10), RUSH_PATH_ADDED);
    assert_gives(rig, 5, 11);
    assert_stops_without_effects(rig, 0, RUSH_OPEN_EXIT);
    assert_int_equal(record_branch(rig, 0, 10), RUSH_PATH_ADDED);
    assert_gives(rig, -3, 199);
    assert_gives(rig, 1, 11);
    assert_int_equal(rig->program.graph.path_count, 2);
    assert_int_equal(rig->program.graph.block_count, 3);
}

static void known_and_inconsistent_paths_change_nothing(void **state) {
    test_rig *rig = with_vector_and_flag(state);
    assert_int_equal(record_branch(rig, 1, 10), RUSH_PATH_ADDED);
    assert_int_equal(record_branch(rig, 7, 10), RUSH_PATH_KNOWN);
    assert_int_equal(record_branch(rig, 0, 20), RUSH_PATH_INCONSISTENT);
    assert_int_equal(rig->program.graph.path_count, 1);
    assert_gives(rig, 1, 11);
    assert_stops_without_effects(rig, 0, RUSH_OPEN_EXIT);
}

static void a_failed_check_is_undone(void **state) {
    test_rig *rig = with_vector_and_flag(state);
    rush_trace *trace = begin(rig);
    rush_node *x = trace_effects(rig);
    rush_node *flag = rush_cast(trace, load(rig, 1), RUSH_F32);
    rush_check(trace, rush_binary(trace, RUSH_OP_LT, x, flag));
    FINISH(rig, x);
    assert_stops_without_effects(rig, 6, RUSH_CHECK_FAILED);
    assert_gives(rig, 7, 2);
}

static void a_failed_number_is_undone(void **state) {
    test_rig *rig = with_vector_and_flag(state);
    rush_trace *trace = begin(rig);
    rush_node *x = trace_effects(rig);
    const rush_expr *flag = rush_item(trace, load(rig, 1), false, (rush_number){.i = 1});
    const rush_expr *inverse = rush_expr2(trace->pool, RUSH_EXPR_TRUEDIV, whole(rig, 1), flag);
    rush_require(trace, inverse);
    FINISH(rig, rush_binary(trace, RUSH_OP_MUL, x, rush_fill(trace, RUSH_F32, inverse)));
    assert_stops_without_effects(rig, 0, RUSH_CHECK_FAILED);
    assert_gives(rig, 4, 0.5F);
}

static void running_out_of_memory_is_undone(void **state) {
    test_rig *rig = with_vector_and_flag(state);
    record_branch(rig, 1, 10);
    rig->out_of_memory = true;
    assert_stops_without_effects(rig, 1, RUSH_NO_MEMORY);
    rig->out_of_memory = false;
    assert_gives(rig, 1, 11);
}

static void a_host_call_that_fails_or_surprises_is_undone(void **state) {
    test_rig *rig = with_vector_and_flag(state);
    rush_trace *trace = begin(rig);
    rush_node *x = trace_effects(rig);
    rush_host_call ones = {.name = rush_graph_text(trace->graph, "ones")};
    rush_node *call = rush_emit(trace, &(rush_node){.op = RUSH_OP_HOST, .host = &ones});
    rush_node *returned = rush_emit(trace, &(rush_node){.op = RUSH_OP_RESULT,
                                                        .dtype = RUSH_F32,
                                                        .sizes = x->sizes,
                                                        .inputs = &call,
                                                        .input_count = 1,
                                                        .attrs = (int64_t[]){0, 0},
                                                        .attr_count = 2});
    FINISH(rig, rush_binary(trace, RUSH_OP_ADD, x, returned));

    rig->host_size = 3;
    assert_gives(rig, 0, 3);
    rig->host_size = 2;
    assert_stops_without_effects(rig, 0, RUSH_WRONG_GUESS);
    assert_int_equal(rig->frame->wrong_sizes, 1);
    rig->host_status = RUSH_HOST_FAILED;
    assert_stops_without_effects(rig, 0, RUSH_HOST_FAILED);
    assert_int_equal(rig->host_calls, 3);
}

static void a_size_may_come_from_the_data(void **state) {
    test_rig *rig = with_vector_and_flag(state);
    rush_trace *trace = begin(rig);
    const rush_expr *size = rush_item(trace, load(rig, 1), true, (rush_number){.i = 3});
    FINISH(rig, with(rig, RUSH_OP_MUL, rush_iota(trace, size), 3));
    for (int64_t count = 0; count < 70; count++) {
        assert_int_equal(RUN(rig, NULL, &count), RUSH_OK);
        rush_array multiples = result(rig, 0);
        assert_int_equal(multiples.sizes[0], count);
        for (int64_t i = 0; i < count; i++) assert_int_equal(((int64_t *)multiples.data)[i], 3 * i);
    }
}

int main(void) {
    const unit_test tests[] = {TEST_BOTH(an_open_exit_is_undone_until_its_side_is_recorded),
                               REFERENCE_TEST(known_and_inconsistent_paths_change_nothing),
                               TEST_BOTH(a_failed_check_is_undone),
                               TEST_BOTH(a_failed_number_is_undone),
                               TEST_BOTH(running_out_of_memory_is_undone),
                               TEST_BOTH(a_host_call_that_fails_or_surprises_is_undone),
                               TEST_BOTH(a_size_may_come_from_the_data)};
    return RUN_TESTS(tests, make_cache, remove_cache);
}
