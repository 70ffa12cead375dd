/* Moves or combines the runs of a scatter, one after another. */
#include "kernels/movers.h"
#include "kernels/simd/lanes.h"
#include "kernels/specialize.h"
#include "support/dtype.h"

RUSH_TEMPLATE void move_item(int64_t bytes, bool saves, char *target, char *source) {
    memcpy(saves ? source : target, saves ? target : source, (size_t)bytes);
}

RUSH_TEMPLATE void move_items(int64_t bytes, bool saves, rush_runs runs) {
    if (runs.run.size == 1) {
        for (int64_t i = 0; i < runs.count; i++)
            move_item(bytes, saves, runs.target + runs.offsets[i],
                      runs.source + i * runs.source_step);
        return;
    }
    for (int64_t i = 0; i < runs.count; i++) {
        char *target = runs.target + runs.offsets[i], *source = runs.source + i * runs.source_step;
        for (int64_t j = 0; j < runs.run.size; j++)
            move_item(bytes, saves, target + j * runs.run.target_step,
                      source + j * runs.run.source_step);
    }
}

/* A run that is dense on both sides moves as one item. */
RUSH_TEMPLATE void move(bool saves, rush_runs runs) {
    int64_t bytes = rush_dtype_size(runs.dtype);
    if (runs.run.target_step == bytes && runs.run.source_step == bytes) {
        bytes *= runs.run.size;
        runs.run.size = 1;
    }
    RUSH_FOR_SIZE(bytes, move_items, saves, runs);
}

/* `old` stays on a tie and when it is NaN, as in eager. */
#define COMBINED(mode, old, new)                                                                   \
    ((mode) == RUSH_SCATTER_ADD        ? (old) + (new)                                             \
     : (mode) == RUSH_SCATTER_MULTIPLY ? (old) * (new)                                             \
     : (new) != (new) || ((mode) == RUSH_SCATTER_MAX ? (new) > (old) : (new) < (old)) ? (new)      \
                                                                                      : (old))

RUSH_TEMPLATE void combine_element(rush_dtype dtype, int mode, void *target, const void *source) {
    if (dtype == RUSH_F32) {
        float old = *(float *)target, new = *(const float *)source;
        *(float *)target = COMBINED(mode, old, new);
    } else if (dtype == RUSH_F64) {
        double old = *(double *)target, new = *(const double *)source;
        *(double *)target = COMBINED(mode, old, new);
    } else {
        int64_t old = rush_integer_at(dtype, target, 0), new = rush_integer_at(dtype, source, 0);
        bool wraps = mode == RUSH_SCATTER_ADD || mode == RUSH_SCATTER_MULTIPLY;
        rush_set_integer(dtype, target, 0,
                         wraps ? COMBINED(mode, (uint64_t)old, (uint64_t)new)
                               : (uint64_t)COMBINED(mode, old, new));
    }
}

RUSH_TEMPLATE void combine_dense(rush_dtype dtype, int mode, char *restrict target,
                                 const char *restrict source, int64_t bytes) {
    int64_t done = 0;
    if (mode == RUSH_SCATTER_ADD && dtype == RUSH_F32)
        for (; done + VECTOR_BYTES <= bytes; done += VECTOR_BYTES)
            *(f32s *)(target + done) += *(const f32s *)(source + done);
    for (; done < bytes; done += rush_dtype_size(dtype))
        combine_element(dtype, mode, target + done, source + done);
}

RUSH_TEMPLATE void combine_runs(rush_dtype dtype, int mode, rush_runs runs) {
    int64_t bytes = rush_dtype_size(dtype);
    if (runs.run.size == 1) {
        for (int64_t i = 0; i < runs.count; i++)
            combine_element(dtype, mode, runs.target + runs.offsets[i],
                            runs.source + i * runs.source_step);
        return;
    }
    bool dense = runs.run.target_step == bytes && runs.run.source_step == bytes;
    for (int64_t i = 0; i < runs.count; i++) {
        char *target = runs.target + runs.offsets[i], *source = runs.source + i * runs.source_step;
        if (dense)
            combine_dense(dtype, mode, target, source, runs.run.size * bytes);
        else
            for (int64_t j = 0; j < runs.run.size; j++)
                combine_element(dtype, mode, target + j * runs.run.target_step,
                                source + j * runs.run.source_step);
    }
}

RUSH_TEMPLATE void combine(int mode, rush_runs runs) {
    RUSH_FOR_DTYPE(runs.dtype, combine_runs, mode, runs);
}

void RUSH_PER_ISA(rush_move_runs)(const rush_runs *runs, int mode) {
    switch (mode) {
    case RUSH_SCATTER_SET: move(false, *runs); break;
    case RUSH_SCATTER_SAVE: move(true, *runs); break;
    case RUSH_SCATTER_ADD: combine(RUSH_SCATTER_ADD, *runs); break;
    case RUSH_SCATTER_MULTIPLY: combine(RUSH_SCATTER_MULTIPLY, *runs); break;
    case RUSH_SCATTER_MAX: combine(RUSH_SCATTER_MAX, *runs); break;
    case RUSH_SCATTER_MIN: combine(RUSH_SCATTER_MIN, *runs); break;
    default: assert(!"unknown scatter mode");
    }
}
