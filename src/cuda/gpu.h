/* One GPU, with the kernels and constants that this process has put on it. Neither is ever taken
 * off again. Calls that change it must not overlap. */
#ifndef RUSH_CUDA_GPU_H
#define RUSH_CUDA_GPU_H

#include "cuda/api.h"
#include "support/table.h"

typedef struct {
    CUcontext context; /* the primary one, which PyTorch uses too */
    int architecture;  /* 90 for sm_90 */
    int64_t resident_threads;
    uint64_t toolchain;
    rush_arena arena;
    rush_table kernels, constants;
} rush_gpu;

/* Loads the driver and NVRTC, whose name for dlopen is given. `*gpu` starts out zeroed. */
bool rush_gpu_open(rush_gpu *gpu, int ordinal, const char *nvrtc, rush_error *error);

/* Make its context this thread's current one, and put the earlier one back. What follows needs it.
 */
bool rush_gpu_enter(const rush_gpu *gpu, rush_error *error);
void rush_gpu_leave(void);

/* Finds the function for each printed kernel: in this process, in the cache, or by compiling. */
bool rush_gpu_load(rush_gpu *gpu, const char *const *texts, CUfunction *functions, int count,
                   int *runs, rush_error *error);

/* Replaces `*bytes` by the address of a copy on the GPU. */
bool rush_gpu_upload(rush_gpu *gpu, const void **bytes, size_t size, rush_error *error);

#endif
