/* Sums that add in NumPy's order, and so give its bits. */
#include "kernels/routines.h"
#include "kernels/specialize.h"

enum { PARTIAL_SUMS = 8, LONGEST_STRETCH = 128 };

#define RETURN_SUM_OF_STRETCH(type)                                                                \
    const type *terms = (const type *)start;                                                       \
    type total = (type) - 0.0;                                                                     \
    int64_t i = 0;                                                                                 \
    if (count >= PARTIAL_SUMS) {                                                                   \
        type sums[PARTIAL_SUMS];                                                                   \
        for (int k = 0; k < PARTIAL_SUMS; k++) sums[k] = terms[k * step];                          \
        for (i = PARTIAL_SUMS; i + PARTIAL_SUMS <= count; i += PARTIAL_SUMS)                       \
            for (int k = 0; k < PARTIAL_SUMS; k++) sums[k] += terms[(i + k) * step];               \
        total = ((sums[0] + sums[1]) + (sums[2] + sums[3])) +                                      \
                ((sums[4] + sums[5]) + (sums[6] + sums[7]));                                       \
    }                                                                                              \
    for (; i < count; i++) total += terms[i * step];                                               \
    return total

RUSH_TEMPLATE double stretch_f32(const char *start, int64_t count, int64_t step) {
    RETURN_SUM_OF_STRETCH(float);
}

RUSH_TEMPLATE double stretch_f64(const char *start, int64_t count, int64_t step) {
    RETURN_SUM_OF_STRETCH(double);
}

/* `size` is that of an element. The sum of two floats rounds alike by way of a double. */
static double pairwise(const char *start, int64_t size, int64_t count, int64_t step) {
    const bool is_narrow = size == sizeof(float);
    if (count <= LONGEST_STRETCH && step == 1)
        return is_narrow ? stretch_f32(start, count, 1) : stretch_f64(start, count, 1);
    if (count <= LONGEST_STRETCH)
        return is_narrow ? stretch_f32(start, count, step) : stretch_f64(start, count, step);
    const int64_t half = count / 2 - count / 2 % PARTIAL_SUMS;
    const double total = pairwise(start, size, half, step) +
                         pairwise(start + half * step * size, size, count - half, step);
    return is_narrow ? (float)total : total;
}

#define SUM_ROWS(type)                                                                             \
    const type *terms = (const type *)input->data;                                                 \
    const int64_t rows = input->sizes[0], count = input->sizes[1];                                 \
    const int64_t down = input->strides[0], step = input->strides[1];                              \
    for (int64_t r = 0; order != RUSH_SUM_RUNNING && r < rows; r++)                                \
        out[r] = order == RUSH_SUM_SERIAL ? 0                                                      \
                                          : 0 + (type)pairwise((const char *)(terms + r * down),   \
                                                               sizeof *terms, count, step);        \
    for (int64_t i = 0; order == RUSH_SUM_SERIAL && i < count; i++)                                \
        for (int64_t r = 0; r < rows; r++) out[r] += terms[r * down + i * step];                   \
    for (int64_t r = 0; order == RUSH_SUM_RUNNING && r < rows; r++) {                              \
        type total = (type) - 0.0;                                                                 \
        for (int64_t i = 0; i < count; i++)                                                        \
            out[r * count + i] = total += terms[r * down + i * step];                              \
    }

static void sum_f32(const rush_array *input, int64_t order, float *restrict out) { SUM_ROWS(float) }

static void sum_f64(const rush_array *input, int64_t order, double *restrict out){SUM_ROWS(double)}

rush_status rush_ordered_sum(const rush_routine_call *call) {
    if (call->result->dtype == RUSH_F32)
        sum_f32(call->inputs, call->attrs[0], (float *)call->result->data);
    else
        sum_f64(call->inputs, call->attrs[0], (double *)call->result->data);
    return RUSH_OK;
}
