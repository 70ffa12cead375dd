/* Sums that add in NumPy's order, and so give its bits. */
#include "kernels/routines.h"
#include "kernels/specialize.h"

enum { PARTIAL_SUMS = 8, LONGEST_STRETCH = 128 };

#define ORDERED_SUMS(type)                                                                         \
    RUSH_TEMPLATE type stretch_##type(const type *terms, int64_t count, int64_t step) {            \
        type total = (type) - 0.0;                                                                 \
        int64_t i = 0;                                                                             \
        if (count >= PARTIAL_SUMS) {                                                               \
            type sums[PARTIAL_SUMS];                                                               \
            for (int k = 0; k < PARTIAL_SUMS; k++) sums[k] = terms[k * step];                      \
            for (i = PARTIAL_SUMS; i + PARTIAL_SUMS <= count; i += PARTIAL_SUMS)                   \
                for (int k = 0; k < PARTIAL_SUMS; k++) sums[k] += terms[(i + k) * step];           \
            total = ((sums[0] + sums[1]) + (sums[2] + sums[3])) +                                  \
                    ((sums[4] + sums[5]) + (sums[6] + sums[7]));                                   \
        }                                                                                          \
        for (; i < count; i++) total += terms[i * step];                                           \
        return total;                                                                              \
    }                                                                                              \
                                                                                                   \
    static type pairwise_##type(const type *terms, int64_t count, int64_t step) {                  \
        if (count <= LONGEST_STRETCH)                                                              \
            return step == 1 ? stretch_##type(terms, count, 1)                                     \
                             : stretch_##type(terms, count, step);                                 \
        const int64_t half = count / 2 - count / 2 % PARTIAL_SUMS;                                 \
        return pairwise_##type(terms, half, step) +                                                \
               pairwise_##type(terms + half * step, count - half, step);                           \
    }                                                                                              \
                                                                                                   \
    static void sum_##type(const rush_array *input, int64_t order, type *restrict out) {           \
        const type *terms = (const type *)input->data;                                             \
        const int64_t rows = input->sizes[0], count = input->sizes[1];                             \
        const int64_t down = input->strides[0], step = input->strides[1];                          \
        for (int64_t r = 0; order != RUSH_SUM_RUNNING && r < rows; r++)                            \
            out[r] =                                                                               \
                order == RUSH_SUM_SERIAL ? 0 : 0 + pairwise_##type(terms + r * down, count, step); \
        for (int64_t i = 0; order == RUSH_SUM_SERIAL && i < count; i++)                            \
            for (int64_t r = 0; r < rows; r++) out[r] += terms[r * down + i * step];               \
        for (int64_t r = 0; order == RUSH_SUM_RUNNING && r < rows; r++) {                          \
            type total = (type) - 0.0;                                                             \
            for (int64_t i = 0; i < count; i++)                                                    \
                out[r * count + i] = total += terms[r * down + i * step];                          \
        }                                                                                          \
    }

ORDERED_SUMS(float)
ORDERED_SUMS(double)

rush_status rush_ordered_sum(const rush_routine_call *call) {
    if (call->result->dtype == RUSH_F32)
        sum_float(call->inputs, call->attrs[0], (float *)call->result->data);
    else
        sum_double(call->inputs, call->attrs[0], (double *)call->result->data);
    return RUSH_OK;
}
