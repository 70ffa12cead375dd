#include "support/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

rush_path rush_path_of(const char *format, ...) {
    rush_path path;
    va_list arguments;
    va_start(arguments, format);
    if (vsnprintf(path.text, sizeof path.text, format, arguments) >= (int)sizeof path.text)
        path.text[0] = '\0';
    va_end(arguments);
    return path;
}

const char *rush_path_tail(const char *path) {
    enum { LONGEST_SHOWN = 200 };
    size_t length = strlen(path);
    return length > LONGEST_SHOWN ? path + length - LONGEST_SHOWN : path;
}

/* `expected` is a file's size, and 0 for a pipe. */
static char *read_to_end(FILE *file, size_t expected, size_t most, size_t *size) {
    char *contents = NULL;
    *size = 0;
    for (size_t room = expected + 1; expected <= most && *size <= most; room *= 2) {
        char *larger = realloc(contents, room);
        if (!larger) break;
        contents = larger;
        *size += fread(contents + *size, 1, room - *size, file);
        if (ferror(file)) break;
        if (*size == room || *size > most) continue;
        contents[*size] = '\0';
        return contents;
    }
    free(contents);
    if (expected > most || *size > most) errno = EFBIG;
    return NULL;
}

char *rush_read_file_up_to(const char *path, size_t most, size_t *size) {
    FILE *file = fopen(path, "rbe");
    if (!file) return NULL;
    struct stat about;
    char *contents =
        fstat(fileno(file), &about) ? NULL : read_to_end(file, (size_t)about.st_size, most, size);
    int cause = errno;
    (void)fclose(file);
    errno = cause;
    return contents;
}

char *rush_read_file(const char *path, size_t *size) {
    return rush_read_file_up_to(path, PTRDIFF_MAX, size);
}

bool rush_write_file(const char *path, const char *mode, const void *bytes, size_t size) {
    FILE *file = fopen(path, mode);
    if (!file) return false;
    bool whole = fwrite(bytes, 1, size, file) == size;
    return fclose(file) == 0 && whole;
}

int rush_open_nameless_file(void) {
    const char *folder = getenv("TMPDIR");
    rush_path path = rush_path_of("%s/rushlight-XXXXXX", folder && *folder ? folder : "/var/tmp");
    const int file = mkostemp(path.text, O_CLOEXEC);
    if (file >= 0) unlink(path.text);
    return file;
}
