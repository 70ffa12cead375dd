#include "support/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/memory.h"

enum { INDENT = 4 };

static char *extend(rush_writer *out, size_t count) {
    if (out->length + count >= out->capacity) {
        out->capacity = 2 * (out->length + count) + 256;
        char *larger = rush_allocate(out->capacity);
        if (out->text) memcpy(larger, out->text, out->length);
        free(out->text);
        out->text = larger;
    }
    out->length += count;
    return out->text + out->length - count;
}

static void write_list(rush_writer *out, const char *format, va_list arguments) {
    if (!out->length || out->text[out->length - 1] == '\n') {
        size_t width = (size_t)out->depth * INDENT;
        memset(extend(out, width), ' ', width);
    }
    va_list again;
    va_copy(again, arguments);
    size_t count = (size_t)vsnprintf(NULL, 0, format, again);
    va_end(again);
    (void)vsnprintf(extend(out, count), count + 1, format, arguments);
}

#define WRITE_ARGUMENTS(out, format)                                                               \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        write_list(out, format, arguments);                                                        \
        va_end(arguments);                                                                         \
    } while (0)

void rush_put(rush_writer *out, const char *format, ...) { WRITE_ARGUMENTS(out, format); }

void rush_put_line(rush_writer *out, const char *format, ...) {
    WRITE_ARGUMENTS(out, format);
    *extend(out, 1) = '\n';
}

void rush_open_block(rush_writer *out, const char *format, ...) {
    WRITE_ARGUMENTS(out, format);
    rush_put_line(out, " {");
    out->depth++;
}

void rush_close_block(rush_writer *out) {
    out->depth--;
    rush_put_line(out, "}");
}

void rush_writer_empty(rush_writer *out) {
    if (out->text) memset(out->text, 0, out->length);
    out->length = 0;
}

void rush_put_harmless(rush_writer *out, const char *text) {
    for (; *text; text++) {
        bool plain = *text >= ' ' && *text <= '~' && !strchr("*\\\"?", *text);
        rush_put(out, "%c", plain ? *text : '_');
    }
}

rush_status rush_fail(rush_error *error, rush_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    return status;
}
