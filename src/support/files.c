#include "support/files.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

rush_path rush_path_of(const char *format, ...) {
    rush_path path;
    va_list arguments;
    va_start(arguments, format);
    if (vsnprintf(path.text, sizeof path.text, format, arguments) >= (int)sizeof path.text)
        path.text[0] = '\0';
    va_end(arguments);
    return path;
}

char *rush_read_file(const char *path, size_t *size) {
    FILE *file = fopen(path, "rbe");
    if (!file) return NULL;
    struct stat about;
    char *contents = fstat(fileno(file), &about) ? NULL : calloc((size_t)about.st_size + 1, 1);
    if (contents) *size = fread(contents, 1, (size_t)about.st_size, file);
    (void)fclose(file);
    return contents;
}

bool rush_write_file(const char *path, const char *mode, const void *bytes, size_t size) {
    FILE *file = fopen(path, mode);
    if (!file) return false;
    bool whole = fwrite(bytes, 1, size, file) == size;
    return fclose(file) == 0 && whole;
}
