/* Expressions: their normal form, and Python's arithmetic. */
#include <math.h>

#include "tiny_host.h"

static const rush_expr *size_named(test_rig *rig, int number) {
    return rush_variable(pool_of(rig), RUSH_EXPR_INPUT, number, RUSH_INT, true);
}

static void equal_polynomials_are_one_pointer(void **state) {
    test_rig *rig = *state;
    rush_exprs *pool = pool_of(rig);
    const rush_expr *a = size_named(rig, 0), *b = size_named(rig, 1);
    assert_ptr_equal(rush_add(pool, a, b), rush_add(pool, b, a));
    assert_ptr_equal(rush_add(pool, a, a), rush_mul(pool, whole(rig, 2), a));
    assert_ptr_equal(rush_sub(pool, rush_add(pool, a, b), b), a);
    assert_ptr_equal(rush_mul(pool, a, whole(rig, 0)), whole(rig, 0));
    assert_ptr_equal(rush_mul(pool, rush_add(pool, a, b), rush_sub(pool, a, b)),
                     rush_sub(pool, rush_mul(pool, a, a), rush_mul(pool, b, b)));
    assert_ptr_not_equal(rush_sub(pool, a, b), rush_sub(pool, b, a));
}

static void exact_quotients_cancel(void **state) {
    test_rig *rig = *state;
    rush_exprs *pool = pool_of(rig);
    const rush_expr *n = size_named(rig, 0), *three = whole(rig, 3);
    const rush_expr *sixfold = rush_mul(pool, n, whole(rig, 6));
    assert_ptr_equal(rush_expr2(pool, RUSH_EXPR_FLOORDIV, sixfold, three), rush_add(pool, n, n));
    assert_true(rush_is(rush_expr2(pool, RUSH_EXPR_MOD, sixfold, three), 0));
    assert_ptr_not_equal(rush_mul(pool, rush_expr2(pool, RUSH_EXPR_FLOORDIV, n, three), three), n);
}

static void ranges_settle_comparisons(void **state) {
    test_rig *rig = *state;
    rush_exprs *pool = pool_of(rig);
    const rush_expr *n = size_named(rig, 0), *zero = whole(rig, 0);
    const rush_expr *any = rush_variable(pool, RUSH_EXPR_INPUT, 1, RUSH_INT, false);
    const rush_expr *digit = rush_expr2(pool, RUSH_EXPR_MOD, any, whole(rig, 10));
    assert_true(rush_is(rush_expr2(pool, RUSH_EXPR_LE, zero, n), 1));
    assert_true(rush_is(rush_expr2(pool, RUSH_EXPR_LT, rush_add(pool, n, whole(rig, 1)), n), 0));
    assert_true(rush_is(rush_expr2(pool, RUSH_EXPR_LT, digit, whole(rig, 10)), 1));
    assert_ptr_equal(rush_expr2(pool, RUSH_EXPR_MAX, n, zero), n);
    assert_false(rush_is_constant(rush_expr2(pool, RUSH_EXPR_LT, zero, n)));
    assert_false(rush_is_constant(rush_expr2(pool, RUSH_EXPR_LE, zero, any)));
}

static void reals_are_not_rearranged(void **state) {
    rush_exprs *pool = pool_of(*state);
    const rush_expr *x = rush_variable(pool, RUSH_EXPR_INPUT, 0, RUSH_REAL, false);
    assert_false(rush_is_constant(rush_sub(pool, x, x)));
    assert_false(rush_is_constant(rush_expr2(pool, RUSH_EXPR_EQ, x, x)));
    assert_ptr_not_equal(rush_add(pool, x, rush_real(pool, 0)), x);
    assert_ptr_not_equal(rush_real(pool, 0.0), rush_real(pool, -0.0));
    assert_ptr_not_equal(rush_real(pool, 0), rush_int(pool, 0));
}

static void integers_follow_python(void **state) {
    static const struct {
        rush_expr_op op;
        int64_t a, b, expected;
    } cases[] = {{RUSH_EXPR_FLOORDIV, -7, 2, -4}, {RUSH_EXPR_FLOORDIV, 7, -2, -4},
                 {RUSH_EXPR_FLOORDIV, -7, -2, 3}, {RUSH_EXPR_MOD, -7, 2, 1},
                 {RUSH_EXPR_MOD, 7, -2, -1},      {RUSH_EXPR_MOD, -6, 2, 0},
                 {RUSH_EXPR_POW, -3, 3, -27},     {RUSH_EXPR_POW, 0, 0, 1},
                 {RUSH_EXPR_RSHIFT, -5, 1, -3},   {RUSH_EXPR_RSHIFT, -5, 200, -1},
                 {RUSH_EXPR_LSHIFT, -3, 4, -48},  {RUSH_EXPR_AND, -2, 7, 6}};
    test_rig *rig = *state;
    for (int k = 0; k < RUSH_COUNT_OF(cases); k++)
        assert_ptr_equal(
            rush_expr2(pool_of(rig), cases[k].op, whole(rig, cases[k].a), whole(rig, cases[k].b)),
            whole(rig, cases[k].expected));
}

static void reals_follow_python(void **state) {
    static const struct {
        rush_expr_op op;
        double a, b, expected;
    } cases[] = {{RUSH_EXPR_FLOORDIV, 1, 0.1, 9}, {RUSH_EXPR_FLOORDIV, -0.0, 3, -0.0},
                 {RUSH_EXPR_MOD, -1.5, 1, 0.5},   {RUSH_EXPR_MOD, 4, -2, -0.0},
                 {RUSH_EXPR_MAX, NAN, 1, NAN},    {RUSH_EXPR_MAX, 1, NAN, 1},
                 {RUSH_EXPR_MIN, 0.0, -0.0, 0.0}, {RUSH_EXPR_POW, -2, 3, -8}};
    rush_exprs *pool = pool_of(*state);
    for (int k = 0; k < RUSH_COUNT_OF(cases); k++)
        assert_ptr_equal(
            rush_expr2(pool, cases[k].op, rush_real(pool, cases[k].a), rush_real(pool, cases[k].b)),
            rush_real(pool, cases[k].expected));
    assert_true(rush_is(rush_expr1(pool, RUSH_EXPR_ROUND, rush_real(pool, 2.5)), 2));
    assert_true(rush_is(rush_expr1(pool, RUSH_EXPR_TO_INT, rush_real(pool, -2.9)), -2));
    assert_ptr_equal(rush_add(pool, rush_truth(pool, true), rush_truth(pool, true)),
                     rush_int(pool, 2));
}

static void what_python_refuses_has_no_value(void **state) {
    test_rig *rig = *state;
    rush_exprs *pool = pool_of(rig);
    const rush_expr *one = whole(rig, 1), *zero = whole(rig, 0), *least = whole(rig, INT64_MIN);
    const rush_expr *failing[] = {
        rush_expr2(pool, RUSH_EXPR_FLOORDIV, one, zero), rush_expr2(pool, RUSH_EXPR_MOD, one, zero),
        rush_expr2(pool, RUSH_EXPR_TRUEDIV, one, zero),
        rush_expr2(pool, RUSH_EXPR_LSHIFT, one, whole(rig, -1)),
        rush_expr1(pool, RUSH_EXPR_LOG, zero), rush_expr1(pool, RUSH_EXPR_SQRT, whole(rig, -1)),
        rush_expr1(pool, RUSH_EXPR_EXP, whole(rig, 1000)),
        rush_expr1(pool, RUSH_EXPR_TO_INT, rush_real(pool, NAN)),
        /* Python has these, but not in 64 bits. */
        rush_add(pool, whole(rig, INT64_MAX), one), rush_expr1(pool, RUSH_EXPR_ABS, least),
        rush_expr2(pool, RUSH_EXPR_FLOORDIV, least, whole(rig, -1)),
        rush_expr2(pool, RUSH_EXPR_POW, whole(rig, 2), whole(rig, 63))};
    rush_trace *trace = begin(rig);
    rush_number value;
    for (int k = 0; k < RUSH_COUNT_OF(failing); k++)
        if (rush_try_example(trace, failing[k], &value)) fail_msg("case %d has a value", k);
}

typedef struct {
    const rush_expr *expr;
    int64_t value; /* worked out step by step, without the normal form */
} sample;

static sample random_sample(test_rig *rig, unsigned *seed, int depth) {
    rush_exprs *pool = pool_of(rig);
    int choice = rand_r(seed) % (depth ? 9 : 3);
    if (choice < 2) return (sample){rig->program.graph.numbers.items[choice], rig->numbers[choice]};
    int64_t small = rand_r(seed) % 9 - 4;
    if (choice == 2) return (sample){whole(rig, small), small};
    sample a = random_sample(rig, seed, depth - 1), b = random_sample(rig, seed, depth - 1);
    if (choice == 3) return (sample){rush_sub(pool, a.expr, b.expr), a.value - b.value};
    if (choice == 4) return (sample){rush_mul(pool, a.expr, b.expr), a.value * b.value};
    if (choice == 5)
        return (sample){rush_expr2(pool, RUSH_EXPR_MIN, a.expr, b.expr),
                        RUSH_MIN(a.value, b.value)};
    if (choice == 6 || !b.value) return (sample){rush_add(pool, a.expr, b.expr), a.value + b.value};
    int64_t quotient = (int64_t)floor((double)a.value / (double)b.value);
    if (choice == 7)
        return (sample){rush_expr2(pool, RUSH_EXPR_FLOORDIV, a.expr, b.expr), quotient};
    return (sample){rush_expr2(pool, RUSH_EXPR_MOD, a.expr, b.expr), a.value - quotient * b.value};
}

static void the_normal_form_keeps_values_and_ranges(void **state) {
    test_rig *rig = *state;
    rush_graph_add_number(&rig->program.graph, RUSH_INT, true);
    rush_graph_add_number(&rig->program.graph, RUSH_INT, false);
    unsigned seed = 1;
    for (int64_t round = 0; round < 49; round++) {
        rig->numbers[0] = round / 7;
        rig->numbers[1] = round % 7 - 3;
        if (rig->trace) rush_trace_free(rig->trace);
        rush_trace *trace = begin(rig);
        for (int k = 0; k < 200; k++) {
            sample drawn = random_sample(rig, &seed, 4);
            rush_number value;
            assert_true(rush_try_example(trace, drawn.expr, &value));
            assert_int_equal(value.i, drawn.value);
            assert_true(drawn.expr->low <= drawn.value && drawn.value <= drawn.expr->high);
        }
    }
}

int main(void) {
    const unit_test tests[] = {REFERENCE_TEST(equal_polynomials_are_one_pointer),
                               REFERENCE_TEST(exact_quotients_cancel),
                               REFERENCE_TEST(ranges_settle_comparisons),
                               REFERENCE_TEST(reals_are_not_rearranged),
                               REFERENCE_TEST(integers_follow_python),
                               REFERENCE_TEST(reals_follow_python),
                               REFERENCE_TEST(what_python_refuses_has_no_value),
                               REFERENCE_TEST(the_normal_form_keeps_values_and_ranges)};
    return RUN_TESTS(tests, NULL, NULL);
}
