/* A host made of malloc, and shorthand for tracing, planning and running a program on it. */
#ifndef TESTS_CORE_TINY_HOST_H
#define TESTS_CORE_TINY_HOST_H

#include "unit.h"
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/generator.h"
#include "runtime/program.h"
#include "trace/build.h"

typedef struct {
    rush_host host; /* first, so that the callbacks can cast it back */
    int allocations, live_handles, host_calls;
    bool out_of_memory;
    rush_status host_status; /* what a host call answers */
    int64_t host_size;       /* of the vector of ones that it returns */

    rush_program program;
    rush_trace *trace; /* between begin and finish */
    rush_frame *frame; /* of the last run, whose results stay until the next */
    rush_torch_generator generator;
    int64_t numbers[2]; /* the values of the graph's numbers in the next run */
} test_rig;

static inline void *host_allocate(rush_host *host, rush_array *shape) {
    test_rig *rig = (test_rig *)host;
    if (rig->out_of_memory) return NULL;
    rig->allocations++;
    rig->live_handles++;
    /* No slack, so that ASan sees a kernel that runs past the end. */
    int64_t bytes = rush_array_count(shape) * rush_dtype_size(shape->dtype);
    shape->data = malloc((size_t)RUSH_MAX(bytes, 1));
    return shape->data;
}

static inline void host_release(rush_host *host, void *handle) {
    ((test_rig *)host)->live_handles--;
    free(handle);
}

static inline rush_status host_call(rush_host *host, const rush_node *node,
                                    const rush_operand *operands, const rush_number *numbers,
                                    rush_returned *results, int count) {
    (void)node, (void)operands, (void)numbers;
    test_rig *rig = (test_rig *)host;
    rig->host_calls++;
    for (int k = 0; rig->host_status == RUSH_OK && k < count; k++) {
        results[k] = (rush_returned){.array = {NULL, RUSH_F32, 1, {rig->host_size}, {1}}};
        float *ones = results[k].handle = host_allocate(host, &results[k].array);
        for (int64_t i = 0; ones && i < rig->host_size; i++) ones[i] = 1;
    }
    return rig->host_status;
}

static inline void host_step_aside(rush_host *host) { (void)host; }

static inline test_rig *new_rig(bool native) {
    test_rig *rig = rush_allocate(sizeof *rig);
    rig->host = (rush_host){.allocate = host_allocate,
                            .release = host_release,
                            .call = host_call,
                            .step_aside = host_step_aside};
    rig->program.native = native;
    rush_graph_add_generator(&rig->program.graph, RUSH_TORCH_GENERATOR);
    rush_torch_generator_seed(&rig->generator, 0);
    return rig;
}

static inline void close_run(test_rig *rig) {
    if (rig->frame) rush_frame_close(rig->frame);
    rig->frame = NULL;
    assert_int_equal(rig->live_handles, 0);
}

static inline void free_rig(test_rig *rig) {
    close_run(rig);
    if (rig->trace) rush_trace_free(rig->trace);
    rush_program_clear(&rig->program);
    free(rig);
}

/* Fixtures ------------------------------------------------------------------------------------- */

static inline int set_up_native(void **state) {
    *state = new_rig(true);
    return 0;
}

static inline int set_up_reference(void **state) {
    *state = new_rig(false);
    return 0;
}

static inline int tear_down(void **state) {
    free_rig(*state);
    return 0;
}

#define NATIVE_TEST(test) {#test " (native)", test, set_up_native, tear_down}
#define REFERENCE_TEST(test) UNIT_TEST_WITH(test, set_up_reference, tear_down)
#define TEST_BOTH(test) REFERENCE_TEST(test), NATIVE_TEST(test)

static inline int make_cache(void **state) {
    (void)state;
    char folder[] = P_tmpdir "/rushlight-test-XXXXXX";
    return !mkdtemp(folder) || setenv("RUSHLIGHT_CACHE_DIR", folder, 1);
}

static inline int remove_entry(const char *path, const struct stat *about, int kind,
                               struct FTW *place) {
    (void)about, (void)kind, (void)place;
    return remove(path);
}

static inline int remove_cache(void **state) {
    (void)state;
    const char *folder = getenv("RUSHLIGHT_CACHE_DIR");
    return !folder || nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

/* Tracing -------------------------------------------------------------------------------------- */

static inline rush_exprs *pool_of(test_rig *rig) { return &rig->program.graph.exprs; }

static inline const rush_expr *whole(test_rig *rig, int64_t value) {
    return rush_int(pool_of(rig), value);
}

static inline rush_dims vector(test_rig *rig, int64_t size) {
    return (rush_dims){1, {whole(rig, size)}};
}

static inline rush_dims matrix(test_rig *rig, int64_t rows, int64_t columns) {
    return (rush_dims){2, {whole(rig, rows), whole(rig, columns)}};
}

/* Adds a row-major input to the graph. */
static inline void declare(test_rig *rig, rush_dtype dtype, rush_dims sizes) {
    rush_input input = {dtype, sizes, rush_dense_strides(pool_of(rig), &sizes, NULL)};
    rush_graph_add_input(&rig->program.graph, &input);
}

static inline rush_trace *begin(test_rig *rig) {
    close_run(rig);
    rig->trace = rush_trace_new(&rig->program.graph);
    for (int k = 0; k < rig->program.graph.numbers.count; k++)
        rush_set_example(rig->trace, rig->program.graph.numbers.items[k],
                         (rush_number){.i = rig->numbers[k]});
    return rig->trace;
}

static inline rush_node *load(test_rig *rig, int input) {
    return rush_read(rig->trace, rush_tensor_of_input(rig->trace, input));
}

/* `op` on `x` and a constant of its dtype. */
static inline rush_node *with(test_rig *rig, rush_op op, rush_node *x, int64_t constant) {
    return rush_binary(rig->trace, op, x, rush_fill(rig->trace, x->dtype, whole(rig, constant)));
}

static inline rush_node *uniform(test_rig *rig, int64_t count) {
    const rush_expr *range[] = {rush_real(pool_of(rig), 0), rush_real(pool_of(rig), 1)};
    return rush_emit(rig->trace, &(rush_node){.op = RUSH_OP_UNIFORM,
                                              .dtype = RUSH_F32,
                                              .sizes = vector(rig, count),
                                              .exprs = range,
                                              .expr_count = 2,
                                              .attrs = (int64_t[]){0, 0},
                                              .attr_count = 2});
}

/* Branches on whether the only element of `x` is positive; in this run it is `example`. */
static inline bool is_positive(test_rig *rig, rush_node *x, int64_t example) {
    const rush_expr *number = rush_item(rig->trace, x, false, (rush_number){.i = example});
    return rush_decide(rig->trace, rush_expr2(pool_of(rig), RUSH_EXPR_LT, whole(rig, 0), number));
}

/* Ends the path with new row-major tensors for `results`, a list that ends in NULL, and plans it.
 */
static inline rush_path_outcome finish_path(test_rig *rig, rush_node *const *results) {
    rush_trace *trace = rig->trace;
    rush_handover handover = {0};
    for (; *results; results++) {
        rush_dims strides = rush_dense_strides(trace->pool, &(*results)->sizes, NULL);
        RUSH_PUSH(&trace->arena, handover.tensors,
                  rush_tensor_window(trace, rush_tensor_new(trace, *results, &strides)));
    }
    rush_path_outcome outcome = rush_trace_finish(trace, &handover, NULL);
    rush_trace_free(trace);
    rig->trace = NULL;
    rush_error error;
    if (outcome == RUSH_PATH_ADDED && rush_program_plan(&rig->program, &error) != RUSH_OK)
        fail_msg("%s", error.message);
    return outcome;
}

#define FINISH(rig, ...)                                                                           \
    assert_int_equal(finish_path(rig, (rush_node *[]){__VA_ARGS__, NULL}), RUSH_PATH_ADDED)

/* Running -------------------------------------------------------------------------------------- */

static inline rush_status run_on(test_rig *rig, void *const *inputs, int count) {
    close_run(rig);
    rig->allocations = 0;
    rush_frame *frame = rig->frame = rush_frame_take(&rig->program, &rig->host);
    for (int k = 0; k < count; k++) frame->inputs[k] = (rush_cell){inputs[k], inputs[k], false};
    for (int k = 0; k < rig->program.graph.numbers.count; k++)
        frame->values[rig->program.graph.numbers.items[k]->id].i = rig->numbers[k];
    frame->generators[0].state = &rig->generator;
    return rush_run(frame);
}

#define RUN(rig, ...) run_on(rig, (void *[]){__VA_ARGS__}, RUSH_COUNT_OF(((void *[]){__VA_ARGS__})))

static inline rush_array result(const test_rig *rig, int number) {
    rush_operand operand;
    rush_frame_result(rig->frame, number, &operand);
    return operand.array;
}

static inline void assert_floats(const void *actual, const float *expected, size_t bytes) {
    assert_memory_equal(actual, expected, bytes);
}

#define ASSERT_FLOATS(actual, ...)                                                                 \
    assert_floats(actual, (float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__}))

#endif
