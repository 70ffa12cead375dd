/* An exported function's generators: how they are seeded, and how a weights file keeps them. */
#ifndef RUSH_STANDALONE_GENERATORS_H
#define RUSH_STANDALONE_GENERATORS_H

#include "kernels/generator.h"
#include "standalone/standalone.h"

/* A stored generator is this many i64: its words, and then its other members. */
enum { RUSH_STORED_GENERATOR = RUSH_MT_WORDS + 7 };

typedef struct {
    int64_t numbers[RUSH_STORED_GENERATOR];
} rush_stored_generator;

rush_stored_generator rush_store_generator(const rush_content *generator);
void rush_restore_generator(const rush_content *generator, const rush_stored_generator *stored);

/* As torch.manual_seed(seed) or random.seed(seed). A NULL name stands for every generator. */
rush_standalone_status rush_standalone_seed(rush_standalone *instance, const char *name,
                                            uint64_t seed, rush_error *error);

#endif
