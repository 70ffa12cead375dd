/* Convolution as the loops of its definition. */
#include "kernels/routines.h"
#include "support/dtype.h"

static float *at(const rush_array *array, int64_t i, int64_t j, int64_t y, int64_t x) {
    const int64_t *s = array->strides;
    return (float *)array->data + (i * s[0] + j * s[1] + y * s[2] + x * s[3]);
}

static float convolve_at(const rush_routine_call *call, int64_t n, int64_t k, int64_t y,
                         int64_t x) {
    const rush_array *input = &call->inputs[0], *weights = &call->inputs[1];
    const int64_t *attrs = call->attrs;
    int64_t first = k / (weights->sizes[0] / attrs[6]) * weights->sizes[1];
    double sum = 0;
    for (int64_t r = 0; r < weights->sizes[2]; r++)
        for (int64_t s = 0; s < weights->sizes[3]; s++) {
            int64_t h = y * attrs[0] - attrs[2] + r * attrs[4],
                    w = x * attrs[1] - attrs[3] + s * attrs[5];
            if (h < 0 || h >= input->sizes[2] || w < 0 || w >= input->sizes[3]) continue;
            for (int64_t c = 0; c < weights->sizes[1]; c++)
                sum += (double)*at(input, n, first + c, h, w) * *at(weights, k, c, r, s);
        }
    return (float)sum;
}

rush_status rush_convolution(const rush_routine_call *call) {
    const int64_t *sizes = call->result->sizes;
    for (int64_t n = 0; n < sizes[0]; n++)
        for (int64_t k = 0; k < sizes[1]; k++)
            for (int64_t y = 0; y < sizes[2]; y++)
                for (int64_t x = 0; x < sizes[3]; x++)
                    *at(call->result, n, k, y, x) = convolve_at(call, n, k, y, x);
    return RUSH_OK;
}
