/* Presents bf16 operands to matmul as f32 ones half as deep, each element a pair of terms. */
#include <string.h>

#include "kernels/product.h"
#include "kernels/routines.h"
#include "support/dtype.h"
#include "support/scratch.h"

static bool lies_in_pairs(const rush_array *x, int depth) {
    for (int d = 0; d < x->rank; d++)
        if (d != depth && x->sizes[d] > 1 && x->strides[d] % 2) return false;
    return x->strides[depth] == 1 && x->sizes[depth] % 2 == 0 && (uintptr_t)x->data % 4 == 0;
}

/* Copies the dimensions from `d` on, with `depth` innermost. A zero completes an odd last pair. */
static void copy_terms(uint16_t *to, const rush_array *pairs, const uint16_t *from,
                       const rush_array *x, int depth, int d) {
    if (d == x->rank) {
        const int64_t count = x->sizes[depth], stride = x->strides[depth];
        if (stride == 1)
            memcpy(to, from, sizeof *to * (size_t)count);
        else
            for (int64_t i = 0; i < count; i++) to[i] = from[i * stride];
        if (count % 2) to[count] = 0;
        return;
    }
    for (int64_t i = 0; i < (d != depth && pairs->strides[d] ? x->sizes[d] : 1); i++)
        copy_terms(to + 2 * i * pairs->strides[d], pairs, from + i * x->strides[d], x, depth,
                   d + 1);
}

/* Its `data` is NULL if a copy was needed, and there was no scratch memory. */
static rush_array as_pairs(const rush_array *x, int depth) {
    const bool in_place = lies_in_pairs(x, depth);
    rush_array pairs = *x;
    pairs.dtype = RUSH_F32;
    int64_t count = pairs.sizes[depth] = rush_divide_up(x->sizes[depth], 2);
    for (int d = x->rank - 1; d >= 0; d--) {
        if (d == depth || x->strides[d] == 0) continue;
        pairs.strides[d] = in_place ? x->strides[d] / 2 : count;
        count *= x->sizes[d];
    }
    pairs.strides[depth] = 1;
    if (in_place) return pairs;
    pairs.data = rush_scratch_take(sizeof(float) * (size_t)count);
    if (pairs.data) copy_terms((void *)pairs.data, &pairs, (void *)x->data, x, depth, 0);
    return pairs;
}

rush_status rush_matmul_bf16(const rush_routine_call *call) {
    const rush_array *a = &call->inputs[0], *b = &call->inputs[1];
    if (!rush_array_count(a) || !rush_array_count(b)) return rush_matmul(call);
    rush_scratch_mark mark = rush_scratch_save();
    const rush_array pairs[] = {as_pairs(a, a->rank - 1), as_pairs(b, b->rank - 2)};
    rush_routine_call paired = *call;
    paired.inputs = pairs;
    rush_status status = pairs[0].data && pairs[1].data
                             ? rush_matmul_by(RUSH_FOR_THIS_CPU(rush_product_bf16), &paired)
                             : RUSH_NO_MEMORY;
    rush_scratch_restore(mark);
    return status;
}
