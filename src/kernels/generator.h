/* MT19937 as PyTorch and CPython keep it in memory. Draws work on those live words in place. */
#ifndef RUSH_KERNELS_GENERATOR_H
#define RUSH_KERNELS_GENERATOR_H

#include "rushlight.h"

#define RUSH_MT_WORDS 624

/* The tail of PyTorch's CPU generator. The binding confirms this layout before it is used. */
typedef struct {
    struct {
        uint64_t seed;
        int32_t left;
        bool seeded;
        uint32_t next;
        uint32_t words[RUSH_MT_WORDS];
    } engine;
    struct {
        float value;
        bool present;
    } float_normal;
    struct {
        double value;
        bool present;
    } double_normal;
} rush_torch_generator;

/* The tail of a `random.Random` object. */
typedef struct {
    int index;
    uint32_t words[RUSH_MT_WORDS];
} rush_python_generator;

/* The state that torch.manual_seed(seed) gives. */
void rush_torch_generator_seed(rush_torch_generator *generator, uint64_t seed);

uint32_t rush_next_word(rush_torch_generator *generator);
double rush_next_normal(rush_torch_generator *generator); /* standard, by the serial method */

/* One exponential value, from one between 0 and 1. */
float rush_exponential_f32_of(double unit, double rate);
double rush_exponential_f64_of(double unit, double rate);

double rush_python_random(rush_python_generator *generator);
int64_t rush_python_bits(rush_python_generator *generator, int bits);       /* 0 to 63 bits */
int64_t rush_python_below(rush_python_generator *generator, int64_t limit); /* limit > 0 */

#endif
