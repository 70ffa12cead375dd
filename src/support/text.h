/* Indented text that grows in memory, and error messages. */
#ifndef RUSH_SUPPORT_TEXT_H
#define RUSH_SUPPORT_TEXT_H

#include "rushlight.h"

#define RUSH_FORMAT(place) __attribute__((format(printf, place, (place) + 1)))

/* A zeroed writer is empty. `text` is on the heap, and the caller frees it. */
typedef struct {
    char *text;
    size_t length, capacity;
    int depth;
} rush_writer;

/* Text that begins a line is indented. */
void rush_put(rush_writer *out, const char *format, ...) RUSH_FORMAT(2);
void rush_put_line(rush_writer *out, const char *format, ...) RUSH_FORMAT(2);
void rush_open_block(rush_writer *out, const char *format, ...) RUSH_FORMAT(2);
void rush_close_block(rush_writer *out);

/* Forgets the text and keeps its memory. */
void rush_writer_empty(rush_writer *out);

/* Writes a user's text with every character that could end a comment or a string replaced. */
void rush_put_harmless(rush_writer *out, const char *text);

/* Fills in `error` and returns `status`. */
rush_status rush_fail(rush_error *error, rush_status status, const char *format, ...)
    RUSH_FORMAT(3);

#endif
