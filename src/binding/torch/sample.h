/* A copy of some of a frozen weight's memory. Many writes, such as a fused optimizer's, leave a
 * tensor's version as it is, and to compare all of a large one would cost what freezing saves. */
#ifndef RUSH_BINDING_TORCH_SAMPLE_H
#define RUSH_BINDING_TORCH_SAMPLE_H

#include "support/dtype.h"
#include "support/memory.h"

typedef struct {
    const char *address;
    size_t size;
    char bytes[]; /* all of a small array, or lines that are spread evenly over a large one */
} rush_sample;

/* The array must lie in the CPU's memory. */
rush_sample *rush_take_sample(rush_arena *arena, const rush_array *array);
bool rush_sample_matches(const rush_sample *sample, const rush_array *array);

#endif
