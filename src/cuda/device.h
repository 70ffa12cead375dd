/* A program's side of a GPU: the runtime's device for CUDA. */
#ifndef RUSH_CUDA_DEVICE_H
#define RUSH_CUDA_DEVICE_H

#include "cuda/gpu.h"
#include "runtime/program.h"
#include "support/text.h"

/* What a run on a GPU needs from its host, beyond rush_host. Each returns false if the host fails.
 */
typedef struct {
    /* The stream that the host's own work goes to. Runs of one program launch in turn, from the
     * return of this call to their next use of the host. */
    bool (*stream)(rush_host *host, CUstream *stream);
    bool (*seed)(rush_host *host, void *generator, int64_t *seed);
    /* Gives the generator's offset, and adds `words` to it. */
    bool (*reserve)(rush_host *host, void *generator, int64_t words, int64_t *offset);
    /* The run has failed: through the driver's fault if there is a `cause`, and with an input
     * written beyond undoing if `spoiled`. */
    void (*report)(rush_host *host, const char *cause, bool spoiled);
} rush_cuda_host;

/* For rush_program's `device`. Without a GPU, the program can be planned and printed only. */
rush_device *rush_cuda_device(rush_gpu *gpu, const rush_cuda_host *host, bool uses_graphs);

/* Plans a program that has no plans yet, and prints all its kernels, ready for nvcc. */
rush_status rush_emit_cuda(rush_program *program, rush_writer *out, rush_error *error);

#endif
