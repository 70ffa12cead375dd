/* The safetensors format: the length of a JSON header, that header, and the tensors' bytes. */
#ifndef RUSH_WEIGHTS_SAFETENSORS_H
#define RUSH_WEIGHTS_SAFETENSORS_H

#include "rushlight.h"
#include "support/memory.h"

/* A file past these limits, or with a rank past RUSH_MAX_RANK, is refused. */
enum { RUSH_LONGEST_HEADER = 16 << 20, RUSH_MOST_TENSORS = 1 << 16, RUSH_MOST_NOTES = 1 << 12 };

typedef struct {
    const char *name;
    rush_array array;
} rush_named_array;

typedef struct {
    const char *key, *text;
} rush_note;

/* A zeroed set is empty. All text is UTF-8. rush_arena_free(&set.arena) frees a set. */
typedef struct {
    rush_arena arena;
    RUSH_LIST(rush_named_array) tensors;
    RUSH_LIST(rush_note) notes; /* the format's "__metadata__" */
} rush_safetensors;

/* Safe on any bytes. The arrays are row-major and point into `bytes`, where the format does not
 * promise them any alignment. On failure `*set` is empty, and `error` gives the cause. */
bool rush_safetensors_read(const void *bytes, size_t size, rush_safetensors *set,
                           rush_error *error);

/* In a set that was read, which is sorted by name. NULL if there is none. */
const rush_array *rush_safetensors_tensor(const rush_safetensors *set, const char *name);
const char *rush_safetensors_note(const rush_safetensors *set, const char *key);

/* The file's bytes on the heap, or NULL and the cause. The arrays may have any strides. */
char *rush_safetensors_write(const rush_safetensors *set, size_t *size, rush_error *error);

#endif
