/* What the runtime needs in order to run a program on a device other than the CPU.
 *
 * A program has one home, and its kernels touch no other memory. Tensors that lie elsewhere are
 * only viewed and handed to the host; their cells have a handle and no data. */
#ifndef RUSH_RUNTIME_DEVICE_H
#define RUSH_RUNTIME_DEVICE_H

#include "runtime/plan.h"

struct rush_frame;

typedef struct rush_device rush_device;
struct rush_device {
    /* Sets the plan's `device_plan`. The schedule has no bands, and every storage has a handle. */
    void (*adapt)(rush_device *device, rush_plan *plan, const rush_schedule *schedule,
                  const rush_block *block);
    /* Readies the plans that were adapted since the last call, and counts the compiler's runs. */
    rush_status (*load)(rush_device *device, int *runs, rush_error *error);
    /* Takes the plan's steps. The work may still be under way when it returns. */
    rush_status (*run)(rush_device *device, struct rush_frame *frame, const rush_plan *plan);
    void (*free)(rush_device *device);
};

#endif
