/* Generated kernels against the reference interpreter, on random graphs with symbolic sizes. */
#include "reference/scalar.h"
#include "tiny_host.h"

enum { GRAPHS_PER_DTYPE = 4, NODES_PER_GRAPH = 14, RESULTS = 3 };

static int below(unsigned *seed, int limit) { return rand_r(seed) % limit; }

static rush_node *flipped(test_rig *rig, rush_node *x, int dim) {
    rush_map map = rush_map_identity(pool_of(rig), &x->sizes);
    const rush_expr *size = x->sizes.at[dim];
    rush_map_slice(pool_of(rig), &map, dim, rush_sub(pool_of(rig), size, whole(rig, 1)), size,
                   whole(rig, -1));
    return rush_view(rig->trace, x, &map);
}

/* Values stay small whole numbers, so that a float sum is exact in any order. */
static rush_node *tamed(test_rig *rig, rush_node *x) { return with(rig, RUSH_OP_REM, x, 11); }

static rush_node *random_node(test_rig *rig, unsigned *seed, rush_node *a, rush_node *b) {
    static const rush_op binary[] = {RUSH_OP_ADD, RUSH_OP_SUB, RUSH_OP_MUL, RUSH_OP_MIN};
    static const rush_op reductions[] = {RUSH_OP_SUM, RUSH_OP_GREATEST, RUSH_OP_LEAST};
    rush_trace *trace = rig->trace;
    int dim = below(seed, 2);
    rush_map map = rush_map_identity(trace->pool, &a->sizes);
    switch (below(seed, 7)) {
    case 0: return flipped(rig, a, dim);
    case 1: {
        uint32_t dims = 1 + (uint32_t)below(seed, 3);
        rush_node *reduced = rush_reduce(trace, reductions[below(seed, 3)], a, dims);
        return tamed(rig, rush_binary(trace, RUSH_OP_ADD, b, reduced));
    }
    case 2: {
        rush_node *less = rush_binary(trace, RUSH_OP_LT, a, b);
        return rush_ternary(trace, RUSH_OP_SELECT, less, rush_unary(trace, RUSH_OP_NEG, a), b);
    }
    case 3: {
        rush_node *indices[2] = {0};
        indices[dim] = rush_cast(trace, b, RUSH_I64);
        return rush_gather(trace, a, &map, indices);
    }
    case 4: {
        const rush_expr *half =
            rush_expr2(trace->pool, RUSH_EXPR_FLOORDIV, a->sizes.at[dim], whole(rig, 2));
        rush_map odd = map;
        rush_map_slice(trace->pool, &map, dim, whole(rig, 0), half, whole(rig, 1));
        rush_map_slice(trace->pool, &odd, dim, whole(rig, 1), half, whole(rig, 2));
        return rush_update(trace, a, &odd, rush_view(trace, b, &map));
    }
    default: return tamed(rig, rush_binary(trace, binary[below(seed, 4)], a, b));
    }
}

/* The inputs are [rows, columns] and [columns, rows], and the first is overwritten. */
static test_rig *random_program(bool native, rush_dtype dtype, unsigned seed) {
    test_rig *rig = new_rig(native);
    const rush_expr *rows = rush_graph_add_number(&rig->program.graph, RUSH_INT, true);
    const rush_expr *columns = rush_graph_add_number(&rig->program.graph, RUSH_INT, true);
    rig->numbers[0] = 5;
    rig->numbers[1] = 7;
    declare(rig, dtype, (rush_dims){2, {rows, columns}});
    declare(rig, dtype, (rush_dims){2, {columns, rows}});
    rush_trace *trace = begin(rig);
    rush_tensor *first = rush_tensor_of_input(trace, 0);
    rush_node *second = load(rig, 1);
    rush_map transposed = rush_map_identity(trace->pool, &second->sizes);
    rush_map_permute(&transposed, (int[]){1, 0});
    rush_node *nodes[NODES_PER_GRAPH] = {rush_read(trace, first),
                                         rush_view(trace, second, &transposed)};
    for (int k = 2; k < NODES_PER_GRAPH; k++) {
        rush_node *recent = nodes[k - 1 - below(&seed, 2)], *any = nodes[below(&seed, k)];
        nodes[k] = random_node(rig, &seed, recent, any);
    }
    rush_node **last = &nodes[NODES_PER_GRAPH - 1];
    rush_write(trace, first, last[-1]);
    FINISH(rig, *last, rush_concat(trace, last - 3, 2, below(&seed, 2)),
           rush_reduce(trace, RUSH_OP_SUM, last[-2], 1));
    return rig;
}

static char *random_elements(rush_dtype dtype, int64_t count, unsigned seed) {
    char *data = rush_allocate((size_t)(count * rush_dtype_size(dtype)));
    for (int64_t i = 0; i < count; i++) {
        rush_number value = {.i = below(&seed, 21) - 10};
        rush_element_write(rush_advance(data, i, dtype), dtype,
                           rush_element_cast(value, RUSH_I64, dtype));
    }
    return data;
}

/* By value, since which zero a reduction keeps depends on its order. */
static bool same_elements(char *actual, char *expected, rush_dtype dtype, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        rush_number a = rush_element_read(rush_advance(actual, i, dtype), dtype);
        rush_number b = rush_element_read(rush_advance(expected, i, dtype), dtype);
        if (rush_is_floating(dtype) ? a.f != b.f : a.i != b.i) return false;
    }
    return true;
}

static bool runs_agree(test_rig *const rigs[2], rush_dtype dtype, const int64_t sizes[2]) {
    int64_t count = sizes[0] * sizes[1];
    char *written[2], *read = random_elements(dtype, count, 1);
    for (int k = 0; k < 2; k++) {
        written[k] = random_elements(dtype, count, 2);
        memcpy(rigs[k]->numbers, sizes, sizeof rigs[k]->numbers);
        assert_int_equal(RUN(rigs[k], written[k], read), RUSH_OK);
    }
    bool agree = same_elements(written[0], written[1], dtype, count);
    for (int k = 0; k < RESULTS; k++) {
        rush_array actual = result(rigs[0], k), expected = result(rigs[1], k);
        agree &= same_elements(actual.data, expected.data, dtype, rush_array_count(&expected));
    }
    free(written[0]), free(written[1]), free(read);
    return agree;
}

static void kernels_agree_with_the_interpreter(void **state) {
    (void)state;
    static const rush_dtype dtypes[] = {RUSH_F32, RUSH_F64, RUSH_I8, RUSH_I32, RUSH_I64};
    /* Around the vector widths, so that every loop meets a masked tail. */
    static const int64_t sizes[][2] = {{2, 2}, {3, 15}, {16, 16}, {17, 33}, {65, 3}, {70, 131}};
    for (unsigned seed = 0; seed < GRAPHS_PER_DTYPE * RUSH_COUNT_OF(dtypes); seed++) {
        rush_dtype dtype = dtypes[seed / GRAPHS_PER_DTYPE];
        test_rig *rigs[] = {random_program(true, dtype, seed), random_program(false, dtype, seed)};
        assert_true(rigs[0]->program.compiler_runs > 0);
        for (int k = 0; k < RUSH_COUNT_OF(sizes); k++)
            if (!runs_agree(rigs, dtype, sizes[k]))
                fail_msg("graph %u differs at size %d", seed, k);
        free_rig(rigs[0]);
        free_rig(rigs[1]);
    }
}

static int compiler_runs_to_scale(int64_t factor) {
    test_rig *rig = new_rig(true);
    declare(rig, RUSH_F32, vector(rig, 1));
    begin(rig);
    FINISH(rig, with(rig, RUSH_OP_MUL, load(rig, 0), factor));
    float x = 2;
    assert_int_equal(RUN(rig, &x), RUSH_OK);
    ASSERT_FLOATS(result(rig, 0).data, 2 * (float)factor);
    int runs = rig->program.compiler_runs;
    free_rig(rig);
    return runs;
}

static void programs_that_differ_in_a_number_share_their_kernel(void **state) {
    (void)state;
    assert_int_equal(compiler_runs_to_scale(3), 1);
    assert_int_equal(compiler_runs_to_scale(5), 0);
}

int main(void) {
    const unit_test tests[] = {UNIT_TEST(kernels_agree_with_the_interpreter),
                               UNIT_TEST(programs_that_differ_in_a_number_share_their_kernel)};
    return RUN_TESTS(tests, make_cache, remove_cache);
}
