/* Whole files and their paths. */
#ifndef RUSH_SUPPORT_FILES_H
#define RUSH_SUPPORT_FILES_H

#include <limits.h>

#include "support/text.h"

typedef struct {
    char text[PATH_MAX];
} rush_path;

/* A path that is too long becomes the empty one, which names no file. */
rush_path rush_path_of(const char *format, ...) RUSH_FORMAT(1);

/* Its last 200 bytes at most, which leave a message room for the cause. */
const char *rush_path_tail(const char *path);

/* The contents and a final NUL on the heap, or NULL. */
char *rush_read_file(const char *path, size_t *size);

/* The same, also from a pipe. On failure errno says why: EFBIG for more than `most` bytes. */
char *rush_read_file_up_to(const char *path, size_t most, size_t *size);

/* `mode` is fopen's. On failure errno says why. */
bool rush_write_file(const char *path, const char *mode, const void *bytes, size_t size);

/* A descriptor for a new file that goes away once it is closed, or -1. It lies in TMPDIR, or else
 * in /var/tmp, since /tmp is often in memory. */
int rush_open_nameless_file(void);

#endif
