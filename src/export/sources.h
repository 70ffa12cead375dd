/* The text of the runtime's own sources, and as much understanding of C as cutting them up takes.
 * It is only ever given this project's code, and what the export prints. */
#ifndef RUSH_EXPORT_SOURCES_H
#define RUSH_EXPORT_SOURCES_H

#include <stdbool.h>

#include "support/memory.h"

typedef struct {
    const char *path; /* as an #include spells it */
    const char *text;
} rush_carried_file;

/* From cmake/carry.cmake. The last row is zeroed. */
extern const rush_carried_file rush_carried_files[];

const char *rush_carried_text(const char *path); /* NULL if there is no such file */

/* A word, a number, a literal or a mark. At the end of the text its length is 0. */
typedef struct {
    const char *text;
    int length;
    bool begins_line;
} rush_c_token;

rush_c_token rush_first_c_token(const char *text);
rush_c_token rush_next_c_token(rush_c_token token);
bool rush_c_token_is(rush_c_token token, const char *text);
bool rush_c_token_begins(rush_c_token token, const char *prefix);
bool rush_is_c_word(rush_c_token token);

typedef enum {
    RUSH_C_INCLUDE,
    RUSH_C_MACRO,     /* #define or #undef */
    RUSH_C_DIRECTIVE, /* any other */
    RUSH_C_DECLARATION,
} rush_c_item_kind;

/* What stands at a file's top level, with the comments above it and the rest of its last line. */
typedef struct {
    rush_c_item_kind kind;
    const char *begin, *end;
    rush_c_token first;
    RUSH_LIST(rush_c_token)
    names;         /* that it declares; an #include's is its file, with the quotes */
    bool external; /* other files could link to it */
} rush_c_item;

/* Reads the item at `*next` and moves past it. False if only comments are left. */
bool rush_read_c_item(rush_arena *arena, const char **next, rush_c_item *item);

#endif
