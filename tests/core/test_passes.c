/* Folding, common subexpressions and dead code, as seen in the body that gets scheduled. */
#include "tiny_host.h"

static int count_of(const test_rig *rig, rush_op op) {
    const rush_block *body = rig->program.graph.root.successors.items[0]->plan->body.block;
    int count = 0;
    RUSH_EACH (node, body->nodes) count += (*node)->op == op;
    return count;
}

static void small_constant_work_is_folded(void **state) {
    test_rig *rig = *state;
    rush_trace *trace = begin(rig);
    rush_node *numbers = rush_cast(trace, rush_iota(trace, whole(rig, 5)), RUSH_F32);
    rush_node *squares = rush_binary(trace, RUSH_OP_MUL, numbers, numbers);
    FINISH(rig, rush_unary(trace, RUSH_OP_SQRT, squares),
           rush_reduce(trace, RUSH_OP_SUM, squares, 1));
    assert_int_equal(count_of(rig, RUSH_OP_SQRT) + count_of(rig, RUSH_OP_SUM), 0);

    /* The caller owns each result, so writing to one must not reach the constant. */
    for (int call = 0; call < 2; call++) {
        assert_int_equal(run_on(rig, NULL, 0), RUSH_OK);
        ASSERT_FLOATS(result(rig, 0).data, 0, 1, 2, 3, 4);
        ASSERT_FLOATS(result(rig, 1).data, 30);
        memset(result(rig, 0).data, 0xff, 5 * sizeof(float));
    }
}

static void large_or_symbolic_work_is_not_folded(void **state) {
    test_rig *rig = *state;
    const rush_expr *size = rush_graph_add_number(&rig->program.graph, RUSH_INT, true);
    rig->numbers[0] = 5;
    rush_trace *trace = begin(rig);
    FINISH(rig, rush_reduce(trace, RUSH_OP_SUM, rush_iota(trace, whole(rig, 1 << 20)), 1),
           rush_reduce(trace, RUSH_OP_SUM, rush_iota(trace, size), 1));
    assert_int_equal(count_of(rig, RUSH_OP_SUM), 2);
}

static void equal_work_is_done_once_for_separate_results(void **state) {
    test_rig *rig = *state;
    declare(rig, RUSH_F32, vector(rig, 3));
    rush_trace *trace = begin(rig);
    rush_node *x = load(rig, 0);
    FINISH(rig, rush_unary(trace, RUSH_OP_SQRT, x), rush_unary(trace, RUSH_OP_SQRT, x));
    assert_int_equal(count_of(rig, RUSH_OP_SQRT), 1);
    float squares[] = {1, 4, 9};
    assert_int_equal(RUN(rig, squares), RUSH_OK);
    assert_ptr_not_equal(result(rig, 0).data, result(rig, 1).data);
    ASSERT_FLOATS(result(rig, 0).data, 1, 2, 3);
    ASSERT_FLOATS(result(rig, 1).data, 1, 2, 3);
}

static void work_that_differs_only_in_a_detail_is_kept_apart(void **state) {
    test_rig *rig = *state;
    declare(rig, RUSH_F32, matrix(rig, 2, 2));
    rush_trace *trace = begin(rig);
    rush_node *x = load(rig, 0);
    rush_node *zero = rush_fill(trace, RUSH_F32, rush_real(trace->pool, 0.0));
    rush_node *negative_zero = rush_fill(trace, RUSH_F32, rush_real(trace->pool, -0.0));
    FINISH(rig, rush_binary(trace, RUSH_OP_COPYSIGN, x, zero),
           rush_binary(trace, RUSH_OP_COPYSIGN, x, negative_zero),
           rush_reduce(trace, RUSH_OP_SUM, x, 1), rush_reduce(trace, RUSH_OP_SUM, x, 2));
    assert_int_equal(count_of(rig, RUSH_OP_COPYSIGN), 2);
    assert_int_equal(count_of(rig, RUSH_OP_SUM), 2);
}

static void dead_work_is_dropped_but_its_checks_are_not(void **state) {
    test_rig *rig = *state;
    declare(rig, RUSH_F32, vector(rig, 2));
    rush_trace *trace = begin(rig);
    rush_node *x = load(rig, 0);
    rush_reduce(trace, RUSH_OP_SUM, rush_unary(trace, RUSH_OP_EXP, x), 1);
    rush_check(trace, with(rig, RUSH_OP_LT, x, 5));
    FINISH(rig, x);
    assert_int_equal(count_of(rig, RUSH_OP_EXP) + count_of(rig, RUSH_OP_SUM), 0);
    float too_large[] = {1, 5};
    assert_int_equal(RUN(rig, too_large), RUSH_CHECK_FAILED);
}

static void draws_are_never_merged_or_dropped(void **state) {
    test_rig *rig = *state;
    begin(rig);
    uniform(rig, 1);
    rush_node *second = uniform(rig, 1), *third = uniform(rig, 1);
    FINISH(rig, third, second);
    assert_int_equal(count_of(rig, RUSH_OP_UNIFORM), 3);
    assert_int_equal(run_on(rig, NULL, 0), RUSH_OK);
    /* torch.manual_seed(0); torch.rand(3) */
    ASSERT_FLOATS(result(rig, 1).data, 0.7682217955589294F);
    ASSERT_FLOATS(result(rig, 0).data, 0.08847743272781372F);
}

static void a_huge_empty_is_never_filled_or_merged(void **state) {
    test_rig *rig = *state;
    rush_trace *trace = begin(rig);
    rush_dims sizes = matrix(rig, 1 << 20, 1 << 20);
    FINISH(rig, rush_empty(trace, RUSH_E4M3FN, &sizes), rush_empty(trace, RUSH_E4M3FN, &sizes));
    const rush_plan *plan = rig->program.graph.root.successors.items[0]->plan;
    assert_int_equal(plan->steps.count, 2);
    RUSH_EACH (step, plan->steps) assert_int_equal(step->kind, RUSH_STEP_ALLOCATE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_BOTH(small_constant_work_is_folded),
        REFERENCE_TEST(large_or_symbolic_work_is_not_folded),
        TEST_BOTH(equal_work_is_done_once_for_separate_results),
        REFERENCE_TEST(work_that_differs_only_in_a_detail_is_kept_apart),
        TEST_BOTH(dead_work_is_dropped_but_its_checks_are_not),
        TEST_BOTH(draws_are_never_merged_or_dropped),
        NATIVE_TEST(a_huge_empty_is_never_filled_or_merged)};
    return cmocka_run_group_tests(tests, make_cache, remove_cache);
}
