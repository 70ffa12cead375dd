/* The memory that draws change, for whoever has to put a generator back. */
#ifndef RUSH_RUNTIME_GENERATOR_STATE_H
#define RUSH_RUNTIME_GENERATOR_STATE_H

#include "ir/graph.h"
#include "kernels/generator.h"
#include "kernels/numpy_draw.h"
#include "runtime/journal.h"

enum { RUSH_GENERATOR_PARTS = 2 };

typedef struct {
    void *starts[RUSH_GENERATOR_PARTS];
    size_t sizes[RUSH_GENERATOR_PARTS]; /* which may be 0 */
} rush_generator_parts;

/* For any kind but a device's. */
static inline rush_generator_parts rush_parts_of_generator(rush_generator_kind kind, void *state) {
    if (kind == RUSH_TORCH_GENERATOR)
        return (rush_generator_parts){{state}, {sizeof(rush_torch_generator)}};
    if (kind == RUSH_PYTHON_GENERATOR)
        return (rush_generator_parts){{state}, {sizeof(rush_python_generator)}};
    const rush_numpy_generator *numpy = state;
    return (rush_generator_parts){{numpy->words, numpy->spare},
                                  {numpy->word_bytes, numpy->spare ? sizeof *numpy->spare : 0}};
}

static inline bool rush_journal_save_generator(rush_journal *journal, rush_generator_kind kind,
                                               void *state) {
    const rush_generator_parts parts = rush_parts_of_generator(kind, state);
    return rush_journal_save_bytes(journal, parts.starts[0], parts.sizes[0]) &&
           (!parts.sizes[1] || rush_journal_save_bytes(journal, parts.starts[1], parts.sizes[1]));
}

#endif
