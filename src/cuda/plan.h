/* What the files of this folder share about a program's plans. */
#ifndef RUSH_CUDA_PLAN_H
#define RUSH_CUDA_PLAN_H

#include "cuda/device.h"
#include "cuda/queue.h"

/* A plan's `device_plan` is one of these for each of its steps. */
typedef struct {
    const rush_kernel *kernel; /* NULL if the step launches nothing */
    rush_cuda_source source;
    CUfunction function;
    int *cells;              /* by pointer */
    rush_expr_list evaluate; /* besides what the step itself evaluates */
    bool skipped;            /* it saves for an undo that cannot come */
    bool irrevocable;        /* it writes an input that is not saved */
    rush_replay *replay;     /* of the launches that begin here, once there have been any */
} rush_cuda_step;

typedef struct {
    rush_link *link;
    size_t size;
} rush_cuda_constant;

typedef struct {
    rush_device services;
    rush_gpu *gpu;
    const rush_cuda_host *host;
    bool uses_graphs;
    rush_arena arena;
    RUSH_LIST(rush_replay *) replays;

    /* What waits for the next load. */
    RUSH_LIST(rush_cuda_step *) launches;
    RUSH_LIST(rush_cuda_constant) constants;
    const char *unsupported;
} rush_cuda_program;

rush_status rush_cuda_run(rush_device *device, rush_frame *frame, const rush_plan *plan);

#endif
