#include "kernels/generator.h"

#include <assert.h>

#include "kernels/stream.h"
#include "support/memory.h"

void rush_torch_generator_seed(rush_torch_generator *generator, uint64_t seed) {
    *generator = (rush_torch_generator){.engine = {.seed = seed, .left = 1, .seeded = true}};
    uint32_t *words = generator->engine.words;
    words[0] = (uint32_t)seed;
    for (uint32_t i = 1; i < RUSH_MT_WORDS; i++)
        words[i] = 1812433253U * (words[i - 1] ^ (words[i - 1] >> 30)) + i;
}

/* The load is atomic so that the compiler cannot repeat it after the range was checked. */
static uint32_t load_once(const void *field) {
    return __atomic_load_n((const uint32_t *)field, __ATOMIC_RELAXED);
}

static rush_stream stream_within(uint32_t *words, uint32_t next, uint32_t unread) {
    next = RUSH_MIN(next, RUSH_MT_WORDS);
    unread = RUSH_MIN(unread, RUSH_MT_WORDS - next);
    return (rush_stream){words, (int)next, (int)(next + unread)};
}

rush_stream rush_stream_open(rush_torch_generator *generator) {
    return stream_within(generator->engine.words, load_once(&generator->engine.next),
                         load_once(&generator->engine.left) - 1);
}

void rush_stream_close(const rush_stream *stream, rush_torch_generator *generator) {
    generator->engine.left = stream->end - stream->next + 1;
    generator->engine.next = (uint32_t)stream->next;
}

/* How many of the `wanted` words lie at stream->next: at least one. */
static int ready_words(rush_stream *stream, int64_t wanted) {
    if (stream->next == stream->end) {
        RUSH_FOR_THIS_CPU(rush_random)->twist(stream->words);
        stream->next = 0;
        stream->end = RUSH_MT_WORDS;
    }
    return (int)RUSH_MIN(wanted, stream->end - stream->next);
}

static uint32_t read_word(rush_stream *stream) {
    ready_words(stream, 1);
    uint32_t word = stream->words[stream->next++];
    RUSH_TEMPER(word);
    return word;
}

uint32_t rush_next_word(rush_torch_generator *generator) {
    rush_stream stream = rush_stream_open(generator);
    const uint32_t word = read_word(&stream);
    rush_stream_close(&stream, generator);
    return word;
}

void rush_stream_read(rush_stream *stream, uint32_t *tempered, int count) {
    enum { FEWEST_FOR_VECTORS = 8 };
    if (count < FEWEST_FOR_VECTORS) {
        for (int i = 0; i < count; i++) tempered[i] = read_word(stream);
        return;
    }
    const rush_random_kernels *kernels = RUSH_FOR_THIS_CPU(rush_random);
    while (count > 0) {
        int ready = ready_words(stream, count);
        kernels->temper(tempered, stream->words + stream->next, ready);
        stream->next += ready;
        tempered += ready;
        count -= ready;
    }
}

void rush_stream_skip(rush_stream *stream, int64_t count) {
    while (count > 0) {
        int ready = ready_words(stream, count);
        stream->next += ready;
        count -= ready;
    }
}

static uint32_t python_word(rush_python_generator *generator) {
    rush_stream stream =
        stream_within(generator->words, load_once(&generator->index), RUSH_MT_WORDS);
    uint32_t word = read_word(&stream);
    generator->index = stream.next;
    return word;
}

double rush_python_random(rush_python_generator *generator) {
    int64_t high = python_word(generator) >> 5;
    int64_t low = python_word(generator) >> 6;
    return (double)(high << 26 | low) * 0x1p-53;
}

int64_t rush_python_bits(rush_python_generator *generator, int bits) {
    assert(bits >= 0 && bits < 64);
    if (bits == 0) return 0;
    int64_t low = python_word(generator);
    if (bits <= 32) return low >> (32 - bits);
    return (int64_t)(python_word(generator) >> (64 - bits)) << 32 | low;
}

int64_t rush_python_below(rush_python_generator *generator, int64_t limit) {
    assert(limit > 0);
    int bits = 64 - __builtin_clzll((uint64_t)limit);
    for (;;) {
        int64_t value = rush_python_bits(generator, bits);
        if (value < limit) return value;
    }
}
