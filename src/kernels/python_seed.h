/* Seeding Python's generator, for programs that run without Python. */
#ifndef RUSH_KERNELS_PYTHON_SEED_H
#define RUSH_KERNELS_PYTHON_SEED_H

#include "kernels/generator.h"

/* The state that random.seed(seed) gives. */
void rush_python_generator_seed(rush_python_generator *generator, uint64_t seed);

#endif
