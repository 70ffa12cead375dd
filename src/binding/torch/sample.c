#include "binding/torch/sample.h"

#include <string.h>

#include "binding/limits.h"
#include "support/arrays.h"

enum { LINE = 64 };

static size_t size_for(int64_t span) {
    return (size_t)(span <= RUSH_LARGEST_WHOLE_SAMPLE ? span : LINE * RUSH_SAMPLED_LINES);
}

/* From the first line to the last. */
static const char *line_at(const rush_array *array, int64_t span, int64_t line) {
    return array->data + (span - LINE) / LINE * line / (RUSH_SAMPLED_LINES - 1) * LINE;
}

rush_sample *rush_take_sample(rush_arena *arena, const rush_array *array) {
    const int64_t span = rush_array_span(array);
    const size_t size = size_for(span);
    rush_sample *sample = (rush_sample *)RUSH_NEW(arena, char, sizeof *sample + size);
    *sample = (rush_sample){array->data, size};
    if (span > RUSH_LARGEST_WHOLE_SAMPLE)
        for (int64_t k = 0; k < RUSH_SAMPLED_LINES; k++)
            memcpy(sample->bytes + k * LINE, line_at(array, span, k), LINE);
    else if (size)
        memcpy(sample->bytes, array->data, size);
    return sample;
}

bool rush_sample_matches(const rush_sample *sample, const rush_array *array) {
    const int64_t span = rush_array_span(array);
    if (array->data != sample->address || size_for(span) != sample->size) return false;
    if (span <= RUSH_LARGEST_WHOLE_SAMPLE)
        return !span || memcmp(sample->bytes, array->data, sample->size) == 0;
    bool differs = false;
    for (int64_t k = 0; k < RUSH_SAMPLED_LINES; k++)
        differs |= memcmp(sample->bytes + k * LINE, line_at(array, span, k), LINE) != 0;
    return !differs;
}
