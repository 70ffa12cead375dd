/* Moves or combines the runs of a scatter, one after another. */
#include "kernels/movers.h"
#include "kernels/simd/lanes.h"
#include "kernels/specialize.h"
#include "support/dtype.h"

/* `old` stays on a tie and when it is NaN, as in eager. */
#define COMBINED(mode, old, new)                                                                   \
    ((mode) == RUSH_SCATTER_ADD        ? (old) + (new)                                             \
     : (mode) == RUSH_SCATTER_MULTIPLY ? (old) * (new)                                             \
     : (new) != (new) || ((mode) == RUSH_SCATTER_MAX ? (new) > (old) : (new) < (old)) ? (new)      \
                                                                                      : (old))

typedef union {
    uint32_t bits;
    float value;
} word;

/* Rounds to nearest, and ties to even. */
static inline uint16_t add_bf16(uint16_t a, uint16_t b) {
    const word sum = {.value = (word){(uint32_t)a << 16}.value + (word){(uint32_t)b << 16}.value};
    if (__builtin_isnan(sum.value)) return 0x7FC0;
    return (uint16_t)((sum.bits + 0x7FFF + (sum.bits >> 16 & 1)) >> 16);
}

RUSH_TEMPLATE void combine_element(rush_dtype dtype, int mode, void *target, const void *source) {
    if (dtype == RUSH_BF16) {
        *(uint16_t *)target = add_bf16(*(uint16_t *)target, *(const uint16_t *)source);
    } else if (dtype == RUSH_F32) {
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

RUSH_TEMPLATE void fill_dense(int64_t bytes, char *restrict target, const char *restrict source,
                              int64_t count) {
    for (int64_t i = 0; i < count; i++) memcpy(target + i * bytes, source, (size_t)bytes);
}

/* The operands of one call. They are passed by value, since a store could alias anything else. */
typedef struct {
    rush_runs runs;
    char *target, *source;
    const int64_t *indices;
    bool *failed;
} operands;

/* SET and SAVE move `bytes` whatever the dtype. */
RUSH_TEMPLATE void apply(rush_dtype dtype, int64_t bytes, int mode, char *target, char *source) {
    if (mode == RUSH_SCATTER_SET)
        memcpy(target, source, (size_t)bytes);
    else if (mode == RUSH_SCATTER_SAVE)
        memcpy(source, target, (size_t)bytes);
    else
        combine_element(dtype, mode, target, source);
}

/* Returns false for an index out of range. */
RUSH_TEMPLATE bool find_run(operands in, int64_t i, char **target) {
    const int64_t index = in.indices[i * in.runs.index_stride];
    if (__builtin_expect((uint64_t)index > in.runs.last_index, 0)) return false;
    *target = in.target + i * in.runs.line.target_step + index * in.runs.index_step;
    return true;
}

RUSH_TEMPLATE bool is_dense(rush_axis run, int64_t bytes) {
    return run.target_step == bytes && run.source_step == bytes;
}

RUSH_TEMPLATE bool apply_to_singles(rush_dtype dtype, int64_t bytes, int mode, operands in) {
    /* Where loads wait for the address of every earlier store, these are worth having early. */
    enum { AHEAD = 4 };
    const rush_axis line = in.runs.line;
    int64_t i = 0;
    for (; i + AHEAD <= line.size; i += AHEAD) {
        char *targets[AHEAD];
#pragma GCC unroll 4
        for (int k = 0; k < AHEAD; k++)
            if (!find_run(in, i + k, &targets[k])) return false;
#pragma GCC unroll 4
        for (int k = 0; k < AHEAD; k++)
            apply(dtype, bytes, mode, targets[k], in.source + (i + k) * line.source_step);
    }
    for (char *target; i < line.size; i++) {
        if (!find_run(in, i, &target)) return false;
        apply(dtype, bytes, mode, target, in.source + i * line.source_step);
    }
    return true;
}

RUSH_TEMPLATE bool apply_to_line(rush_dtype dtype, int64_t bytes, int mode, operands in) {
    rush_axis line = in.runs.line, run = in.runs.run;
    bool combines = mode != RUSH_SCATTER_SET && mode != RUSH_SCATTER_SAVE;
    for (int64_t i = 0; i < line.size; i++) {
        char *target, *source = in.source + i * line.source_step;
        if (!find_run(in, i, &target)) return false;
        if (combines && is_dense(run, bytes))
            combine_dense(dtype, mode, target, source, run.size * bytes);
        else if (mode == RUSH_SCATTER_SET && run.source_step == 0 && run.target_step == bytes)
            fill_dense(bytes, target, source, run.size);
        else
            for (int64_t j = 0; j < run.size; j++)
                apply(dtype, bytes, mode, target + j * run.target_step,
                      source + j * run.source_step);
    }
    return true;
}

RUSH_TEMPLATE void apply_to_sheet(rush_dtype dtype, int64_t bytes, int mode, operands in,
                                  bool singles) {
    for (int64_t i = 0; i < in.runs.sheet.size; i++) {
        operands line = in;
        line.target += i * in.runs.sheet.target_step;
        line.source += i * in.runs.sheet.source_step;
        line.indices += i * in.runs.sheet_index_stride;
        if (!(singles ? apply_to_singles(dtype, bytes, mode, line)
                      : apply_to_line(dtype, bytes, mode, line)))
            *in.failed = true;
    }
}

RUSH_TEMPLATE void apply_to_runs(rush_dtype dtype, int64_t bytes, int mode, operands in) {
    const rush_runs *runs = &in.runs;
    if (runs->run.size > 1) {
        apply_to_sheet(dtype, bytes, mode, in, false);
    } else if (runs->line.target_step == 0 && runs->line.source_step == bytes &&
               runs->index_stride == 1 && runs->index_step == bytes) {
        /* Along the rows of dense tensors. As constants, the steps need no registers. */
        in.runs.line = (rush_axis){runs->line.size, 0, bytes};
        in.runs.index_stride = 1;
        in.runs.index_step = bytes;
        apply_to_sheet(dtype, bytes, mode, in, true);
    } else {
        apply_to_sheet(dtype, bytes, mode, in, true);
    }
}

RUSH_TEMPLATE void move_items(int64_t bytes, int mode, operands in) {
    apply_to_runs(in.runs.dtype, bytes, mode, in);
}

/* A run that is dense on both sides moves as one item. */
RUSH_TEMPLATE void move(int mode, operands in) {
    int64_t bytes = rush_dtype_size(in.runs.dtype);
    if (is_dense(in.runs.run, bytes)) {
        bytes *= in.runs.run.size;
        in.runs.run.size = 1;
    }
    RUSH_FOR_SIZE(bytes, move_items, mode, in);
}

RUSH_TEMPLATE void combine_elements(rush_dtype dtype, int mode, operands in) {
    apply_to_runs(dtype, rush_dtype_size(dtype), mode, in);
}

RUSH_TEMPLATE void combine(int mode, operands in) {
    if (mode == RUSH_SCATTER_ADD && in.runs.dtype == RUSH_BF16) {
        combine_elements(RUSH_BF16, mode, in);
        return;
    }
    RUSH_FOR_DTYPE(in.runs.dtype, combine_elements, mode, in);
}

bool RUSH_PER_ISA(rush_move_runs)(const rush_runs *runs, char *target, char *source,
                                  const int64_t *indices) {
    bool failed = false;
    operands in = {*runs, target, source, indices, &failed};
    switch (runs->mode) {
    case RUSH_SCATTER_SET: move(RUSH_SCATTER_SET, in); break;
    case RUSH_SCATTER_SAVE: move(RUSH_SCATTER_SAVE, in); break;
    case RUSH_SCATTER_ADD: combine(RUSH_SCATTER_ADD, in); break;
    case RUSH_SCATTER_MULTIPLY: combine(RUSH_SCATTER_MULTIPLY, in); break;
    case RUSH_SCATTER_MAX: combine(RUSH_SCATTER_MAX, in); break;
    case RUSH_SCATTER_MIN: combine(RUSH_SCATTER_MIN, in); break;
    default: assert(!"unknown scatter mode");
    }
    return !failed;
}

/* With no branch, so that it is vectorised: an index outside has the sign in one of two terms. */
bool RUSH_PER_ISA(rush_indices_are_below)(const int64_t *indices, int64_t count, int64_t limit) {
    uint64_t signs = 0;
    for (int64_t i = 0; i < count; i++)
        signs |= (uint64_t)indices[i] | ((uint64_t)limit - 1 - (uint64_t)indices[i]);
    return signs >> 63 == 0;
}
