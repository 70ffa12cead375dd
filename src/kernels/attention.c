/* Attention as the loops of its definition, one query at a time. */
#include <math.h>

#include "kernels/routines.h"
#include "support/memory.h"
#include "support/scratch.h"

static float *at(const rush_array *array, int64_t b, int64_t h, int64_t i, int64_t j) {
    const int64_t *s = array->strides;
    return (float *)array->data + (b * s[0] + h * s[1] + i * s[2] + j * s[3]);
}

static void attend(const rush_routine_call *call, double *scores, int64_t b, int64_t h, int64_t i) {
    const rush_array *q = &call->inputs[0], *k = &call->inputs[1], *v = &call->inputs[2];
    int64_t shared = h / (q->sizes[1] / k->sizes[1]);
    int64_t keys = call->attrs[0] ? RUSH_MIN(i + 1, k->sizes[2]) : k->sizes[2];
    double peak = -INFINITY, total = 0;
    for (int64_t j = 0; j < keys; j++) {
        double dot = 0;
        for (int64_t d = 0; d < q->sizes[3]; d++)
            dot += (double)*at(q, b, h, i, d) * *at(k, b, shared, j, d);
        scores[j] = dot * call->numbers[0].f +
                    (call->input_count > 3 ? *at(&call->inputs[3], b, h, i, j) : 0);
        peak = fmax(peak, scores[j]);
    }
    for (int64_t j = 0; j < keys; j++)
        total += scores[j] = exp(scores[j] - (peak == -INFINITY ? 0 : peak));
    for (int64_t e = 0; e < v->sizes[3]; e++) {
        double sum = 0;
        for (int64_t j = 0; j < keys; j++) sum += scores[j] * *at(v, b, shared, j, e);
        *at(call->result, b, h, i, e) = total == 0 ? 0 : (float)(sum / total);
    }
}

rush_status rush_attention(const rush_routine_call *call) {
    const int64_t *sizes = call->result->sizes;
    rush_scratch_mark mark = rush_scratch_save();
    double *scores = rush_scratch_take(sizeof(double) * (size_t)call->inputs[1].sizes[2]);
    if (!scores) return RUSH_NO_MEMORY;
    for (int64_t b = 0; b < sizes[0]; b++)
        for (int64_t h = 0; h < sizes[1]; h++)
            for (int64_t i = 0; i < sizes[2]; i++) attend(call, scores, b, h, i);
    rush_scratch_restore(mark);
    return RUSH_OK;
}
