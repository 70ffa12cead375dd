/* One run of a band, for the steps that share a parallel region among several. */
#ifndef RUSH_RUNTIME_BAND_H
#define RUSH_RUNTIME_BAND_H

#include <stdatomic.h>

#include "kernels/generator.h"
#include "runtime/frame.h"

typedef struct {
    const rush_frame *frame;
    const rush_band *band;
    double bytes, nanoseconds;
    int64_t units, tile_units, tile_count;
    int64_t *partials; /* tile_count places for each partial reduction; NULL with one tile */
    const rush_torch_generator *start; /* for workers that draw from copies of it */
    atomic_int status;
} rush_band_run;

/* Begins a run that has one tile. */
void rush_band_measure(rush_band_run *run, const rush_frame *frame, const rush_band *band);

/* Whether every run of it is one tile on one thread, and needs no buffers. */
bool rush_band_is_small(const rush_band *band);

void rush_band_cut(rush_band_run *run, int workers);

/* Takes scratch memory for the totals of the tiles. False if there is none. */
bool rush_band_take_partials(rush_band_run *run);

/* A rush_task on a rush_band_run. */
void rush_band_share(void *context, int worker, int workers);

/* Once every share has run. */
rush_status rush_band_finish(const rush_band_run *run);

/* Runs a stretch of a band that neither draws nor has totals, on this thread. */
rush_status rush_band_stretch(const rush_frame *frame, const rush_band *band, int64_t begin,
                              int64_t end);

#endif
