#include "kernels/python_seed.h"

#include <string.h>

/* MT19937's seeding by a list of words, which Python gives an integer's words from the low end. */
void rush_python_generator_seed(rush_python_generator *generator, uint64_t seed) {
    const uint32_t key[] = {(uint32_t)seed, (uint32_t)(seed >> 32)};
    rush_torch_generator plain;
    rush_torch_generator_seed(&plain, 19650218);
    uint32_t *words = memcpy(generator->words, plain.engine.words, sizeof generator->words);
    for (uint32_t turn = 0; turn < 2 * RUSH_MT_WORDS - 1; turn++) {
        uint32_t i = 1 + turn % (RUSH_MT_WORDS - 1), part = key[1] ? turn % 2 : 0;
        uint32_t mixed = words[i - 1] ^ words[i - 1] >> 30;
        words[i] = turn < RUSH_MT_WORDS ? (words[i] ^ mixed * 1664525U) + key[part] + part
                                        : (words[i] ^ mixed * 1566083941U) - i;
        if (i == RUSH_MT_WORDS - 1) words[0] = words[i];
    }
    words[0] = 0x80000000U;
    generator->index = RUSH_MT_WORDS;
}
