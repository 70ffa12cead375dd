/* The verifier and the text form. */
#include "ir/print.h"
#include "ir/verify.h"
#include "tiny_host.h"

static void assert_rejected(const rush_node *node, const char *reason) {
    rush_error error;
    assert_int_equal(rush_verify_node(node, &error), RUSH_BAD_GRAPH);
    if (!strstr(error.message, reason)) fail_msg("'%s' lacks '%s'", error.message, reason);
}

/* Changes one field of a copy of a sound node. */
#define ASSERT_REJECTED(node, field, value, reason)                                                \
    do {                                                                                           \
        rush_error error;                                                                          \
        rush_node broken = *(node);                                                                \
        assert_int_equal(rush_verify_node(&broken, &error), RUSH_OK);                              \
        broken.field = value;                                                                      \
        assert_rejected(&broken, reason);                                                          \
    } while (0)

#define NODES(...) ((rush_node *[]){__VA_ARGS__})

static void malformed_pointwise_nodes_are_rejected(void **state) {
    test_rig *rig = *state;
    declare(rig, RUSH_F32, vector(rig, 4));
    declare(rig, RUSH_F32, vector(rig, 5));
    rush_trace *trace = begin(rig);
    rush_node *x = load(rig, 0), *longer = load(rig, 1), *wide = rush_cast(trace, x, RUSH_F64);
    rush_node *sum = rush_binary(trace, RUSH_OP_ADD, x, x);
    rush_node *later = rush_unary(trace, RUSH_OP_NEG, x);
    ASSERT_REJECTED(sum, input_count, 1, "wrong input count");
    ASSERT_REJECTED(sum, inputs, NODES(x, wide), "dtypes differ");
    ASSERT_REJECTED(sum, inputs, NODES(x, longer), "other sizes");
    ASSERT_REJECTED(sum, inputs, NODES(x, later), "defined after it");
    ASSERT_REJECTED(sum, dtype, RUSH_F64, "wrong dtype");
    ASSERT_REJECTED(sum, op, RUSH_OP_LT, "wrong dtype");
    ASSERT_REJECTED(sum, op, RUSH_OP_XOR, "does not compute on that dtype");
    ASSERT_REJECTED(sum, strides.rank, 0, "strides do not match");
    ASSERT_REJECTED(rush_cast(trace, wide, RUSH_I64), dtype, RUSH_BF16, "from and to f32 alone");
    ASSERT_REJECTED(rush_bitcast(trace, x, RUSH_I32), dtype, RUSH_I64, "widths differ");
}

static void malformed_shapes_are_rejected(void **state) {
    test_rig *rig = *state;
    declare(rig, RUSH_F32, matrix(rig, 2, 3));
    rush_trace *trace = begin(rig);
    rush_node *x = load(rig, 0), *rows = rush_reduce(trace, RUSH_OP_SUM, x, 2);
    ASSERT_REJECTED(rows, attrs, (int64_t[]){1}, "wrong sizes");
    ASSERT_REJECTED(rush_concat(trace, NODES(x, x), 2, 0), inputs, NODES(x, rows), "a part has");

    rush_map map = rush_map_identity(trace->pool, &x->sizes);
    rush_map_permute(&map, (int[]){1, 0});
    rush_node *view = rush_view(trace, x, &map);
    ASSERT_REJECTED(view, map, NULL, "needs a base and a map");
    ASSERT_REJECTED(view, sizes, x->sizes, "wrong dtype or sizes");
    ASSERT_REJECTED(rush_update(trace, x, &map, view), inputs, NODES(x, x), "the map's sizes");
    map.axis[0] = 2;
    ASSERT_REJECTED(view, map, &map, "a dimension that the base lacks");
}

static void a_malformed_path_is_not_planned(void **state) {
    test_rig *rig = *state;
    declare(rig, RUSH_I32, vector(rig, 4));
    rush_trace *trace = begin(rig);
    rush_unary(trace, RUSH_OP_SQRT, load(rig, 0));
    rush_error error;
    assert_int_equal(rush_trace_finish(trace, &(rush_handover){0}, NULL), RUSH_PATH_ADDED);
    assert_int_equal(rush_program_plan(&rig->program, &error), RUSH_BAD_GRAPH);
    assert_non_null(strstr(error.message, "sqrt of i32"));
}

static void a_graph_prints_with_its_branches_and_lines(void **state) {
    test_rig *rig = *state;
    rush_graph *graph = &rig->program.graph;
    const rush_expr *size = rush_graph_add_number(graph, RUSH_INT, true);
    rig->numbers[0] = 4;
    declare(rig, RUSH_I64, (rush_dims){1, {size}});
    rush_trace *trace = begin(rig);
    trace->origin = (rush_origin){rush_graph_text(graph, "model.py"), 7};
    rush_node *total = rush_reduce(trace, RUSH_OP_SUM, load(rig, 0), 1);
    is_positive(rig, total, 3);
    trace->origin.line = 8;
    FINISH(rig, rush_unary(trace, RUSH_OP_NEG, total));

    rush_writer out = {0};
    rush_names names = {{(const char *[]){"x"}, 1, 1},
                        {(const char *[]){"n"}, 1, 1},
                        {(const char *[]){"g"}, 1, 1}};
    rush_print_graph(&out, graph, &names);
    assert_string_equal(out.text, "rush 1\n"
                                  "number n: size\n"
                                  "input x: i64[n]\n"
                                  "generator g\n"
                                  "\n"
                                  "block b1:\n"
                                  "    %1.0: i64[n] = load x  @ \"model.py\":7\n"
                                  "    %1.1: i64[1] = sum %1.0\n"
                                  "    s0: int = item %1.1\n"
                                  "\n"
                                  "block b2 after b1 if s0 > 0:\n"
                                  "    %2.0: i64[1] = neg %1.1  @ 8\n"
                                  "    %2.1: i64[1] = copy %2.0\n"
                                  "    return %2.1\n");
    free(out.text);
}

static void reals_print_in_the_fewest_digits_that_keep_them(void **state) {
    static const double values[] = {0.1, 0.1 + 0.2, 2, -0.0, 1e300};
    rush_writer out = {0};
    for (int k = 0; k < RUSH_COUNT_OF(values); k++) {
        rush_print_expr(&out, rush_real(pool_of(*state), values[k]));
        rush_put(&out, " ");
    }
    assert_string_equal(out.text, "0.1 0.30000000000000004 2.0 -0.0 1e+300 ");
    free(out.text);
}

static void a_deep_expression_prints_in_bounded_space(void **state) {
    rush_exprs *pool = pool_of(*state);
    const rush_expr *x = rush_variable(pool, RUSH_EXPR_INPUT, 0, RUSH_REAL, false);
    for (int k = 0; k < 100; k++) x = rush_mul(pool, x, x);
    rush_writer out = {0};
    rush_print_expr(&out, x);
    assert_in_range(out.length, 1, 100000);
    free(out.text);
}

int main(void) {
    const unit_test tests[] = {REFERENCE_TEST(malformed_pointwise_nodes_are_rejected),
                               REFERENCE_TEST(malformed_shapes_are_rejected),
                               REFERENCE_TEST(a_malformed_path_is_not_planned),
                               REFERENCE_TEST(a_graph_prints_with_its_branches_and_lines),
                               REFERENCE_TEST(reals_print_in_the_fewest_digits_that_keep_them),
                               REFERENCE_TEST(a_deep_expression_prints_in_bounded_space)};
    return RUN_TESTS(tests, NULL, NULL);
}
