/* Seeded arrays of awkward layouts, and the checks that every product-like routine must pass. */
#ifndef RUSH_TESTS_RANDOM_ARRAYS_H
#define RUSH_TESTS_RANDOM_ARRAYS_H

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "unit.h"

#include "fake_pool.h"
#include "kernels/routines.h"
#include "support/dtype.h"
#include "support/memory.h"

static uint64_t random_state = 1;

/* From `low` to `high`, both included. */
static inline int64_t pick(int64_t low, int64_t high) {
    random_state = random_state * 6364136223846793005U + 1442695040888963407U;
    return low + (int64_t)(random_state >> 33) % (high - low + 1);
}

/* Mostly small, so that edges are common, and now and then zero. */
static inline int64_t pick_size(int64_t most) { return pick(0, 40) ? pick(1, pick(1, most)) : 0; }

typedef enum {
    ROW_MAJOR,
    TRANSPOSED,    /* the last two dimensions change places */
    CHANNELS_LAST, /* dimension 1 goes last */
    PERMUTED,
    SCATTERED, /* permuted, with gaps, reversals and broadcasts */
} test_layout;

static inline test_layout pick_layout(test_layout last) {
    return (test_layout)pick(ROW_MAJOR, last);
}

/* The sanitizers do not see masked loads, so an array lies beside a page that cannot be touched. */
typedef struct {
    rush_array array;
    char *pages, *start;
    size_t mapped, bytes;
} test_array;

static inline void choose_strides(rush_array *array, test_layout layout) {
    int order[RUSH_MAX_RANK], rank = array->rank;
    for (int d = 0; d < rank; d++) order[d] = d;
    for (int d = 1; d < rank; d++) {
        bool moves = layout == CHANNELS_LAST ? d > 1 : layout == TRANSPOSED && d == rank - 1;
        int other = layout >= PERMUTED ? (int)pick(0, d) : d - moves;
        order[d] = order[other];
        order[other] = d;
    }
    int64_t stride = 1;
    for (int i = rank - 1; i >= 0; i--) {
        int64_t oddity = layout == SCATTERED ? pick(0, 7) : -1;
        stride += oddity == 0 || oddity == 1;
        array->strides[order[i]] = oddity == 2 ? -stride : oddity == 3 ? 0 : stride;
        stride *= RUSH_MAX(1, array->sizes[order[i]]);
    }
}

static inline void map_array(test_array *t, bool guard_the_end, int64_t shift) {
    int64_t item = rush_dtype_size(t->array.dtype), before = 0, count = 1;
    for (int d = 0; d < t->array.rank; d++) {
        int64_t reach = RUSH_MAX(0, t->array.sizes[d] - 1) * t->array.strides[d];
        before += RUSH_MAX(0, -reach);
        count += llabs(reach);
    }
    size_t page = (size_t)sysconf(_SC_PAGESIZE), gap = (size_t)(shift * item);
    t->bytes = (size_t)(count * item);
    t->mapped = ((t->bytes + gap) / page + 3) * page;
    t->pages = mmap(NULL, t->mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(t->pages != MAP_FAILED);
    assert_int_equal(mprotect(t->pages + page, t->mapped - 2 * page, PROT_READ | PROT_WRITE), 0);
    memset(t->pages + page, 0xFF, t->mapped - 2 * page); /* NaN, which a stray read spreads */
    t->start = guard_the_end ? t->pages + t->mapped - page - t->bytes - gap : t->pages + page + gap;
    t->array.data = t->start + before * item;
}

static inline void free_array(const test_array *t) { munmap(t->pages, t->mapped); }

/* Where element `index`, in row-major order, lies. */
static inline int64_t offset_of(const rush_array *array, int64_t index) {
    int64_t offset = 0;
    for (int d = array->rank - 1; d >= 0; index /= array->sizes[d--])
        offset += index % array->sizes[d] * array->strides[d];
    return offset;
}

static inline double read_at(const rush_array *array, int64_t offset) {
    return array->dtype == RUSH_F32 ? ((const float *)array->data)[offset]
                                    : ((const double *)array->data)[offset];
}

static inline void write_at(const rush_array *array, int64_t offset, double value) {
    if (array->dtype == RUSH_F32)
        ((float *)array->data)[offset] = (float)value;
    else
        ((double *)array->data)[offset] = value;
}

static inline double read_4d(const rush_array *array, int64_t i, int64_t j, int64_t y, int64_t x) {
    const int64_t *s = array->strides;
    return read_at(array, i * s[0] + j * s[1] + y * s[2] + x * s[3]);
}

/* Four dimensions of values from -1 to 1. */
static inline test_array random_array(rush_dtype dtype, const int64_t sizes[4],
                                      test_layout layout) {
    test_array t = {.array = {.dtype = dtype, .rank = 4}};
    memcpy(t.array.sizes, sizes, 4 * sizeof *sizes);
    choose_strides(&t.array, layout);
    map_array(&t, pick(0, 3) > 0, 0);
    for (int64_t i = 0, count = rush_array_count(&t.array); i < count; i++)
        write_at(&t.array, offset_of(&t.array, i), (double)pick(-999999, 999999) / 999999);
    return t;
}

static inline void plant(const rush_array *array, double value) {
    int64_t count = rush_array_count(array);
    if (count > 0) write_at(array, offset_of(array, pick(0, count - 1)), value);
}

/* The true result at a position. `scale` is what its rounding errors are proportional to. */
typedef struct {
    double value, scale;
} expectation;

typedef expectation oracle(const rush_routine_call *call, const int64_t position[4]);

/* A sum of products, whose rounding errors add up like a random walk. */
typedef struct {
    double sum, lost, squares;
} exact_sum;

static inline void add_term(exact_sum *total, double term) {
    double sum = total->sum + term, taken = sum - total->sum;
    total->lost += (total->sum - (sum - taken)) + (term - taken);
    total->sum = sum;
    total->squares += term * term;
}

static inline expectation expect_sum(exact_sum total) {
    double value = isfinite(total.sum) ? total.sum + total.lost : total.sum;
    return (expectation){value, sqrt(total.squares) + fabs(value)};
}

/* In units of epsilon times the scale: the most for one element, and for their root mean square. */
enum { WORST_ERROR = 24, TYPICAL_ERROR = 3, MOST_CHECKED = 1500 };

static inline void check_values(const rush_routine_call *call, oracle *expect) {
    const rush_array *result = call->result;
    double epsilon = result->dtype == RUSH_F32 ? 0x1p-23 : 0x1p-52, squares = 0;
    int64_t count = rush_array_count(result), checked = 0;
    /* A large result is sampled, back from its last element. */
    for (int64_t i = count - 1; i >= 0; i -= pick(1, 1 + count / MOST_CHECKED * 2)) {
        int64_t at[4], rest = i;
        for (int d = 3; d >= 0; rest /= result->sizes[d--]) at[d] = rest % result->sizes[d];
        expectation wanted = expect(call, at);
        double got = read_at(result, offset_of(result, i));
        if (got == wanted.value || (isnan(got) && isnan(wanted.value))) continue;
        double error = fabs(got - wanted.value) / (epsilon * wanted.scale);
        if (!(error <= WORST_ERROR))
            fail_msg("element %lld of %lld is %g, not %g", (long long)i, (long long)count, got,
                     wanted.value);
        squares += error * error;
        checked++;
    }
    if (checked >= 50) assert_true(sqrt(squares / (double)checked) <= TYPICAL_ERROR);
}

static inline void check_same_bits(const test_array *first, const test_array *second) {
    if (memcmp(first->start, second->start, first->bytes) == 0) return;
    for (int64_t i = 0; i < rush_array_count(&first->array); i++) {
        double a = read_at(&first->array, i), b = read_at(&second->array, i);
        assert_true(isnan(a) ? isnan(b) : a == b && signbit(a) == signbit(b));
    }
}

/* The bytes beside a result still hold their filling. */
static inline void check_margins(const test_array *t) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    const char *end = t->start + t->bytes;
    for (int i = 0; i < 64; i++) {
        if (t->start - i > t->pages + page) assert_true(t->start[-1 - i] == (char)0xFF);
        if (end + i < t->pages + t->mapped - page) assert_true(end[i] == (char)0xFF);
    }
}

enum { MOST_INPUTS = 4 };

/* Runs on `workers` threads, with every array moved by that many elements but for one worker. */
static inline test_array run_moved(rush_routine *routine, rush_routine_call call,
                                   const test_array *inputs, test_array result, int workers) {
    test_array moved[MOST_INPUTS];
    rush_array arrays[MOST_INPUTS];
    for (int i = 0; i < call.input_count; i++) {
        moved[i] = inputs[i];
        map_array(&moved[i], false, workers);
        memcpy(moved[i].start, inputs[i].array.data - (moved[i].array.data - moved[i].start),
               moved[i].bytes);
        arrays[i] = workers == 1 ? inputs[i].array : moved[i].array;
    }
    map_array(&result, true, workers - 1);
    call.inputs = arrays;
    call.result = &result.array;
    adopt_fake_pool(workers);
    assert_int_equal(routine(&call), RUSH_OK);
    check_margins(&result);
    for (int i = 0; i < call.input_count; i++) free_array(&moved[i]);
    return result;
}

/* Calls `routine` with its second input packed into `rows` by `columns`, as a third. */
static inline rush_status run_packed(rush_routine *routine, const rush_routine_call *call,
                                     int64_t form, int64_t rows, int64_t columns) {
    columns = (columns + RUSH_WIDEST_PANEL - 1) / RUSH_WIDEST_PANEL * RUSH_WIDEST_PANEL;
    test_array packed = {.array = {NULL, call->result->dtype, 2, {rows, columns}, {columns, 1}}};
    map_array(&packed, true, 0);
    const rush_array inputs[] = {call->inputs[0], call->inputs[1], packed.array};
    assert_int_equal(rush_pack(&(rush_routine_call){&inputs[1], 1, &inputs[2], .attrs = &form}),
                     RUSH_OK);
    rush_routine_call with_packed = *call;
    with_packed.inputs = inputs;
    with_packed.input_count = 3;
    rush_status status = routine(&with_packed);
    free_array(&packed);
    return status;
}

/* Checks the values, and that neither threads nor alignment change them. Frees the inputs. */
static inline void check_routine(rush_routine *routine, oracle *expect, rush_routine_call call,
                                 const test_array *inputs, const int64_t sizes[4],
                                 test_layout layout) {
    test_array shape = {.array = {.dtype = inputs[0].array.dtype, .rank = 4}};
    memcpy(shape.array.sizes, sizes, 4 * sizeof *sizes);
    choose_strides(&shape.array, layout);
    test_array first = run_moved(routine, call, inputs, shape, 1);
    for (int workers = 2; workers <= 3; workers++) {
        test_array again =
            run_moved(routine, call, inputs, shape, workers == 3 && pick(0, 3) == 0 ? 8 : workers);
        check_same_bits(&first, &again);
        free_array(&again);
    }
    rush_array arrays[MOST_INPUTS];
    for (int i = 0; i < call.input_count; i++) arrays[i] = inputs[i].array;
    call.inputs = arrays;
    call.result = &first.array;
    check_values(&call, expect);
    free_array(&first);
    for (int i = 0; i < call.input_count; i++) free_array(&inputs[i]);
}

#endif
