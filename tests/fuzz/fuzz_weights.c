/* Any bytes as a safetensors file are refused with a cause, or else read as tensors that lie inside
 * them and survive being written and read again. */
#include <stdlib.h>
#include <string.h>

#include "support/arrays.h"
#include "weights/safetensors.h"

static void demand(bool holds) {
    if (!holds) abort();
}

static void compare(const rush_safetensors *set, const rush_safetensors *again) {
    demand(set->tensors.count == again->tensors.count && set->notes.count == again->notes.count);
    RUSH_EACH (tensor, set->tensors) {
        const rush_array *a = &tensor->array, *b = rush_safetensors_tensor(again, tensor->name);
        demand(b && a->dtype == b->dtype && a->rank == b->rank &&
               memcmp(a->sizes, b->sizes, sizeof *a->sizes * (size_t)a->rank) == 0);
        demand(memcmp(a->data, b->data, (size_t)rush_array_span(a)) == 0);
    }
    RUSH_EACH (note, set->notes) {
        const char *text = rush_safetensors_note(again, note->key);
        demand(text && strcmp(text, note->text) == 0);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    rush_safetensors set, again;
    rush_error error = {""};
    if (!rush_safetensors_read(bytes, size, &set, &error)) {
        demand(*error.message);
        return 0;
    }
    char *written = rush_safetensors_write(&set, &size, &error);
    demand(written && rush_safetensors_read(written, size, &again, &error));
    compare(&set, &again);
    rush_arena_free(&again.arena);
    rush_arena_free(&set.arena);
    free(written);
    return 0;
}

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t most);

/* A header whose stated length is wrong is refused unread, so most changes keep that length right.
 */
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t most, unsigned seed) {
    uint64_t length = UINT64_MAX;
    if (size > sizeof length) memcpy(&length, bytes, sizeof length);
    size_t changed = LLVMFuzzerMutate(bytes, size, most);
    if (seed % 4 && length <= size && changed > sizeof length) {
        length += changed - size;
        memcpy(bytes, &length, sizeof length);
    }
    return changed;
}
