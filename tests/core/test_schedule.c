/* How many kernels a block takes, and how much memory. */
#include "tiny_host.h"

static const rush_plan *first_plan(const test_rig *rig) {
    return rig->program.graph.root.successors.items[0]->plan;
}

static int count_steps(const test_rig *rig, rush_step_kind kind) {
    int count = 0;
    RUSH_EACH (step, first_plan(rig)->steps) count += step->kind == kind;
    return count;
}

static int count_launches(const test_rig *rig) {
    int count = 0;
    RUSH_EACH (step, first_plan(rig)->steps) count += step->band ? step->band->launches.count : 0;
    return count;
}

static void a_chain_with_views_and_broadcasts_is_one_kernel(void **state) {
    test_rig *rig = *state;
    declare(rig, RUSH_F32, matrix(rig, 40, 30));
    declare(rig, RUSH_F32, vector(rig, 30));
    rush_trace *trace = begin(rig);
    rush_node *x = with(rig, RUSH_OP_MUL, load(rig, 0), 3);
    rush_map lower_half = rush_map_identity(trace->pool, &x->sizes);
    rush_map_slice(trace->pool, &lower_half, 0, whole(rig, 20), whole(rig, 20), whole(rig, 1));
    x = rush_binary(trace, RUSH_OP_ADD, rush_view(trace, x, &lower_half), load(rig, 1));
    FINISH(rig, rush_unary(trace, RUSH_OP_TANH, x));
    assert_int_equal(count_launches(rig), 1);
    assert_int_equal(first_plan(rig)->slots.count, 0);
}

static void costly_work_is_not_repeated_by_a_broadcast(void **state) {
    test_rig *rig = *state;
    declare(rig, RUSH_F32, matrix(rig, 40, 30));
    declare(rig, RUSH_F32, vector(rig, 30));
    rush_trace *trace = begin(rig);
    rush_node *row = rush_unary(trace, RUSH_OP_EXP, load(rig, 1));
    FINISH(rig, rush_binary(trace, RUSH_OP_MUL, load(rig, 0), row));
    assert_int_equal(count_launches(rig), 2);
}

static void siblings_share_a_kernel(void **state) {
    test_rig *rig = *state;
    declare(rig, RUSH_F32, vector(rig, 1000));
    rush_trace *trace = begin(rig);
    rush_node *shared = rush_unary(trace, RUSH_OP_EXP, load(rig, 0));
    FINISH(rig, with(rig, RUSH_OP_ADD, shared, 1), with(rig, RUSH_OP_MUL, shared, 2));
    assert_int_equal(count_launches(rig), 1);
}

static void a_reduction_takes_in_its_producer(void **state) {
    test_rig *rig = *state;
    declare(rig, RUSH_F32, matrix(rig, 40, 300));
    rush_trace *trace = begin(rig);
    rush_node *x = load(rig, 0);
    FINISH(rig, rush_reduce(trace, RUSH_OP_SUM, rush_binary(trace, RUSH_OP_MUL, x, x), 2));
    assert_int_equal(count_launches(rig), 1);
    assert_int_equal(first_plan(rig)->slots.count, 0);
}

static void softmax_passes_over_its_rows_once(void **state) {
    test_rig *rig = *state;
    declare(rig, RUSH_F32, matrix(rig, 400, 300));
    rush_trace *trace = begin(rig);
    rush_node *x = load(rig, 0);
    x = rush_binary(trace, RUSH_OP_SUB, x, rush_reduce(trace, RUSH_OP_GREATEST, x, 2));
    x = rush_unary(trace, RUSH_OP_EXP, x);
    FINISH(rig, rush_binary(trace, RUSH_OP_DIV, x, rush_reduce(trace, RUSH_OP_SUM, x, 2)));
    assert_int_equal(count_steps(rig, RUSH_STEP_BAND), 1);
}

static void a_check_rides_in_its_kernel(void **state) {
    test_rig *rig = *state;
    declare(rig, RUSH_F32, vector(rig, 1000));
    rush_trace *trace = begin(rig);
    rush_node *x = load(rig, 0);
    rush_check(trace, with(rig, RUSH_OP_NE, x, 0));
    FINISH(rig, with(rig, RUSH_OP_MUL, x, 2));
    assert_int_equal(count_launches(rig), 1);
}

static void an_update_works_in_the_inputs_memory(void **state) {
    test_rig *rig = *state;
    declare(rig, RUSH_F32, vector(rig, 4));
    rush_trace *trace = begin(rig);
    rush_tensor *x = rush_tensor_of_input(trace, 0);
    rush_write(trace, x, with(rig, RUSH_OP_MUL, rush_read(trace, x), 2));
    rush_map middle = rush_map_identity(trace->pool, &x->sizes);
    rush_map_slice(trace->pool, &middle, 0, whole(rig, 1), whole(rig, 2), whole(rig, 1));
    rush_tensor *part = rush_tensor_view(trace, x, &middle);
    rush_write(trace, part, with(rig, RUSH_OP_ADD, rush_read(trace, part), 1));
    FINISH(rig, NULL);
    assert_int_equal(count_steps(rig, RUSH_STEP_COPY), 0);

    float values[] = {1, 2, 3, 4};
    assert_int_equal(RUN(rig, values), RUSH_OK);
    ASSERT_FLOATS(values, 2, 5, 7, 8);
    assert_int_equal(rig->allocations, 0);
}

static void an_update_that_reads_its_neighbours_sees_the_old_values(void **state) {
    enum { SIZE = 100 };
    test_rig *rig = *state;
    declare(rig, RUSH_F32, vector(rig, SIZE));
    rush_trace *trace = begin(rig);
    rush_tensor *x = rush_tensor_of_input(trace, 0);
    rush_map reversed = rush_map_identity(trace->pool, &x->sizes);
    rush_map_slice(trace->pool, &reversed, 0, whole(rig, SIZE - 1), whole(rig, SIZE),
                   whole(rig, -1));
    rush_write(trace, x, rush_view(trace, rush_read(trace, x), &reversed));
    FINISH(rig, NULL);

    float values[SIZE];
    for (int i = 0; i < SIZE; i++) values[i] = (float)i;
    assert_int_equal(RUN(rig, values), RUSH_OK);
    for (int i = 0; i < SIZE; i++) assert_int_equal((int)values[i], SIZE - 1 - i);
}

static void repeated_layers_share_their_memory(void **state) {
    test_rig *rig = *state;
    declare(rig, RUSH_F32, matrix(rig, 64, 64));
    rush_trace *trace = begin(rig);
    rush_node *weights = load(rig, 0), *x = weights;
    for (int layer = 0; layer < 20; layer++) {
        x = rush_emit(trace, &(rush_node){.op = RUSH_OP_MATMUL,
                                          .dtype = RUSH_F32,
                                          .sizes = x->sizes,
                                          .inputs = (rush_node *[]){x, weights},
                                          .input_count = 2});
        x = with(rig, RUSH_OP_MAX, x, 0);
    }
    FINISH(rig, x);
    assert_in_range(first_plan(rig)->slots.count, 1, 3);
}

int main(void) {
    const unit_test tests[] = {NATIVE_TEST(a_chain_with_views_and_broadcasts_is_one_kernel),
                               NATIVE_TEST(costly_work_is_not_repeated_by_a_broadcast),
                               NATIVE_TEST(siblings_share_a_kernel),
                               NATIVE_TEST(a_reduction_takes_in_its_producer),
                               NATIVE_TEST(softmax_passes_over_its_rows_once),
                               NATIVE_TEST(a_check_rides_in_its_kernel),
                               NATIVE_TEST(an_update_works_in_the_inputs_memory),
                               TEST_BOTH(an_update_that_reads_its_neighbours_sees_the_old_values),
                               TEST_BOTH(repeated_layers_share_their_memory)};
    return RUN_TESTS(tests, make_cache, remove_cache);
}
