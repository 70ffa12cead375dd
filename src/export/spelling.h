/* How the users' words, and the export's own templates, become C. */
#ifndef RUSH_EXPORT_SPELLING_H
#define RUSH_EXPORT_SPELLING_H

#include "ir/graph.h"
#include "support/text.h"

/* A string literal with exactly these bytes. */
void rush_put_c_string(rush_writer *out, const char *text);

/* An identifier that resembles `text`, is no keyword or macro of C or C++, and is none of `taken`.
 */
const char *rush_c_member_name(rush_arena *arena, const char *text, const char *const *taken,
                               int count);

/* Without its folder, which would tie the output to one machine. The origin has a file. */
const char *rush_file_name(rush_origin origin);

/* Such as env.py:12. It may stand in a comment. */
void rush_put_origin(rush_writer *out, rush_origin origin);

/* Its enumerator, such as RUSH_F32. */
const char *rush_dtype_enumerator(rush_dtype dtype);

/* A row of dashes that begins a part of a file. */
void rush_put_banner(rush_writer *out, const char *title);

typedef struct {
    const char *key;
    rush_writer text;
} rush_blank;

/* Writes a template of src/standalone with each @key@ filled in, and frees the blanks' texts.
 * Every template also has @name@, @NAME@ and @version@. */
void rush_put_template(rush_writer *out, const char *path, const char *name, rush_blank *blanks,
                       int count);

#endif
