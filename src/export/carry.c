#include "export/carry.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "export/sources.h"
#include "export/spelling.h"
#include "support/table.h"

static const char PRELUDE[] = "kernels/vector/vector.h";

/* A source file, or a header that source files share. */
typedef struct unit {
    const char *path;
    bool is_header;
    bool is_simd; /* its names may be made by pasting, so it is carried whole or not at all */
    bool uses_prelude, wide;
    RUSH_LIST(struct piece *) pieces;
    RUSH_LIST(struct unit *) includes;
    rush_table own_names, renamed;
    bool used, visited;
} unit;

typedef struct piece {
    rush_c_item item;
    unit *unit;
    bool kept;
} piece;

typedef struct {
    rush_c_token name;
    RUSH_LIST(piece *) pieces; /* that declare it */
} symbol;

typedef struct {
    rush_arena arena;
    const rush_needs *needs;
    RUSH_LIST(unit *) units;
    rush_table shared_names;
    rush_table taken_names; /* in the output so far */
    rush_table system_headers;
    RUSH_LIST(piece *) pending;
    RUSH_LIST(unit *) ordered;
    rush_writer *out;
} linker;

static bool has_name(const void *item, const void *wanted) {
    const rush_c_token *a = &((const symbol *)item)->name, *b = wanted;
    return a->length == b->length && memcmp(a->text, b->text, (size_t)a->length) == 0;
}

static uint64_t hash_of(rush_c_token name) {
    return rush_hash_bytes(0, name.text, (size_t)name.length);
}

static symbol *find_symbol(const rush_table *table, rush_c_token name) {
    return rush_table_find(table, hash_of(name), has_name, &name);
}

static symbol *add_symbol(linker *link, rush_table *table, rush_c_token name) {
    symbol *found = find_symbol(table, name);
    if (found) return found;
    found = RUSH_NEW(&link->arena, symbol, 1);
    found->name = name;
    rush_table_add(&link->arena, table, hash_of(name), found);
    return found;
}

static bool begins(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Reading -------------------------------------------------------------------------------------- */

static bool is_unused_row(const linker *link, const char *line) {
#define AS_ROW(id, name, inputs, traits) "    [RUSH_OP_" #id "] = rush_",
    static const char *const rows[] = {RUSH_OPS(AS_ROW)};
#undef AS_ROW
    for (int op = 0; begins(line, "    [") && op < RUSH_OP_COUNT; op++)
        if (begins(line, rows[op])) return !link->needs->ops[op];
    return false;
}

/* The headers beside a vector kernel are templates, which each of its users expands for itself. */
static void expand(linker *link, unit *into, const char *path, rush_table *seen,
                   rush_writer *text) {
    const char *line = rush_carried_text(path);
    if (rush_table_find(seen, (uintptr_t)line, NULL, NULL)) return;
    rush_table_add(&link->arena, seen, (uintptr_t)line, line);
    for (int length; *line; line += length + 1) {
        length = (int)strcspn(line, "\n");
        char included[128] = "";
        if (begins(line, "#include \""))
            (void)snprintf(included, sizeof included, "%.*s", (int)strcspn(line + 10, "\""),
                           line + 10);
        if (strcmp(included, PRELUDE) == 0)
            into->uses_prelude = true;
        else if (begins(included, "kernels/simd/") || begins(included, "kernels/vector/"))
            expand(link, into, included, seen, text);
        else if (begins(line, "#define RUSH_LANE_BYTES "))
            into->wide = line[length - 1] == '8';
        else if (!is_unused_row(link, line))
            rush_put_line(text, "%.*s", length, line);
    }
}

static const char *expanded_text(linker *link, unit *file) {
    rush_writer text = {0};
    expand(link, file, file->path, &(rush_table){0}, &text);
    const char *copy = rush_arena_text(&link->arena, text.text);
    free(text.text);
    return copy;
}

static void read_unit(linker *link, unit *file) {
    rush_c_item item;
    for (const char *next = expanded_text(link, file);
         rush_read_c_item(&link->arena, &next, &item);) {
        piece *added = rush_arena_copy(&link->arena, &(piece){item, file, false}, sizeof *added);
        RUSH_PUSH(&link->arena, file->pieces, added);
        if (item.kind == RUSH_C_INCLUDE) {
            rush_c_token path = item.names.items[0];
            RUSH_EACH (other, link->units) {
                if (begins(path.text + 1, (*other)->path))
                    RUSH_PUSH(&link->arena, file->includes, *other);
            }
            continue;
        }
        RUSH_EACH (name, item.names) {
            bool shared = file->is_header || item.external;
            symbol *named =
                add_symbol(link, shared ? &link->shared_names : &file->own_names, *name);
            RUSH_PUSH(&link->arena, named->pieces, added);
        }
    }
}

static void read_units(linker *link) {
    for (const rush_carried_file *file = rush_carried_files; file->path; file++) {
        const char *extension = strrchr(file->path, '.');
        unit made = {.path = file->path,
                     .is_header = strcmp(extension, ".h") == 0,
                     .is_simd = begins(file->path, "kernels/simd/")};
        bool is_template = made.is_simd || begins(file->path, "kernels/vector/");
        if (made.is_header ? !is_template : strcmp(extension, ".c") == 0)
            RUSH_PUSH(&link->arena, link->units, rush_arena_copy(&link->arena, &made, sizeof made));
    }
    RUSH_EACH (file, link->units) read_unit(link, *file);
}

/* Choosing ------------------------------------------------------------------------------------- */

static void keep(linker *link, piece *wanted) {
    if (wanted->kept) return;
    wanted->kept = true;
    RUSH_PUSH(&link->arena, link->pending, wanted);
    if (wanted->unit->used) return;
    wanted->unit->used = true;
    RUSH_EACH (other, wanted->unit->pieces) {
        if (wanted->unit->is_simd || !(*other)->item.names.count) keep(link, *other);
    }
}

static bool names_a_member(rush_c_token previous) {
    return rush_c_token_is(previous, ".") || rush_c_token_is(previous, "->");
}

static void keep_what_is_named(linker *link, const unit *file, const char *begin, const char *end) {
    rush_c_token previous = {"", 0, false};
    for (rush_c_token token = rush_first_c_token(begin); token.text < end;
         previous = token, token = rush_next_c_token(token)) {
        if (!rush_is_c_word(token) || names_a_member(previous)) continue;
        if (!file) add_symbol(link, &link->taken_names, token);
        const symbol *named = file ? find_symbol(&file->own_names, token) : NULL;
        if (!named) named = find_symbol(&link->shared_names, token);
        /* Without its definition this table is a zeroed one, which the program never reaches. */
        bool declared_only =
            rush_c_token_is(token, "rush_product_f64") && !link->needs->multiplies_f64;
        for (int k = 0; named && k < named->pieces.count; k++)
            if (!declared_only || named->pieces.items[k]->unit->is_header)
                keep(link, named->pieces.items[k]);
    }
}

static void choose_pieces(linker *link, const char *code) {
    keep_what_is_named(link, NULL, code, code + strlen(code));
    while (link->pending.count) {
        const piece *next = link->pending.items[--link->pending.count];
        keep_what_is_named(link, next->unit, next->item.first.text, next->item.end);
    }
}

static void order_after_includes(linker *link, unit *file) {
    if (file->visited) return;
    file->visited = true;
    RUSH_EACH (included, file->includes) order_after_includes(link, *included);
    RUSH_PUSH(&link->arena, link->ordered, file);
}

/* Writing -------------------------------------------------------------------------------------- */

/* Where in a piece a token stands. A member of a struct keeps its name, whatever else has it. */
typedef struct {
    rush_c_token previous[2];
    uint64_t structs; /* a bit for each open bracket, the innermost lowest */
} position;

static void move_past(position *here, rush_c_token token) {
    if (token.length == 1 && strchr("({", *token.text)) {
        bool members = false;
        for (int k = 0; *token.text == '{' && k < 2; k++)
            members |= rush_c_token_is(here->previous[k], "struct") ||
                       rush_c_token_is(here->previous[k], "union");
        here->structs = here->structs << 1 | members;
    }
    if (token.length == 1 && strchr(")}", *token.text)) here->structs >>= 1;
    here->previous[1] = here->previous[0];
    here->previous[0] = token;
}

static bool is_member(const position *here, rush_c_token token) {
    if (names_a_member(here->previous[0])) return true;
    if (here->structs & 1) return strchr(";,[:", *rush_next_c_token(token).text);
    return here->structs & 2 && rush_c_token_is(here->previous[1], "(") &&
           rush_c_token_is(here->previous[0], "*");
}

/* Writes the wide prelude's spelling of the token's prefix, and returns that prefix's length. */
static int put_wide_prefix(rush_writer *out, rush_c_token token) {
    static const char *const prefixes[][2] = {
        {"v_", "w_"}, {"rush_", "rush_wide_"}, {"RUSH_", "RUSH_WIDE_"}};
    for (int k = 0; k < RUSH_COUNT_OF(prefixes); k++) {
        if (!rush_c_token_begins(token, prefixes[k][0])) continue;
        rush_put(out, "%s", prefixes[k][1]);
        return (int)strlen(prefixes[k][0]);
    }
    return 0;
}

static void put_code(rush_writer *out, const rush_table *shared_names, const unit *file,
                     const char *begin, const char *end) {
    position here = {{{"", 0, false}, {"", 0, false}}, 0};
    for (rush_c_token token = rush_first_c_token(begin); token.text < end;
         move_past(&here, token), token = rush_next_c_token(token)) {
        bool renamed = find_symbol(&file->renamed, token) && !is_member(&here, token);
        if (!renamed && !(file->wide && rush_is_c_word(token) && !find_symbol(shared_names, token)))
            continue;
        rush_put(out, "%.*s", (int)(token.text - begin), begin);
        begin = token.text + (renamed ? 0 : put_wide_prefix(out, token));
        const char *stem = strrchr(file->path, '/') + 1;
        if (renamed)
            rush_put(out, "%.*s_%s", (int)strcspn(stem, "."), stem, file->is_simd ? "simd_" : "");
    }
    rush_put(out, "%.*s", (int)(end - begin), begin);
}

void rush_put_vector_code(rush_writer *out, const char *code, bool wide) {
    put_code(out, &(rush_table){0}, &(unit){.path = PRELUDE, .wide = wide}, code,
             code + strlen(code));
}

static void put_piece(const linker *link, const piece *kept) {
    const rush_c_item *item = &kept->item;
    const char *code = item->first.text;
    /* The project's headers are all above, and so are the system's but for those of one target. */
    if (item->kind == RUSH_C_INCLUDE && *item->names.items[0].text == '"') return;
    rush_put(link->out, "%.*s%s", (int)(code - item->begin), item->begin,
             item->external ? "static " : "");
    if (rush_c_token_is(item->first, "extern")) code = rush_next_c_token(item->first).text;
    put_code(link->out, &link->shared_names, kept->unit, code, item->end);
}

static void choose_names(linker *link, unit *file) {
    rush_table claimed = {0};
    RUSH_EACH (each, file->pieces) {
        const rush_c_item *item = &(*each)->item;
        if (!(*each)->kept || item->kind != RUSH_C_DECLARATION || item->external) continue;
        RUSH_EACH (name, item->names) {
            if (find_symbol(&claimed, *name)) continue;
            add_symbol(link, &claimed, *name);
            bool clashes = find_symbol(&link->taken_names, *name);
            add_symbol(link, clashes ? &file->renamed : &link->taken_names, *name);
        }
    }
}

static void end_macros(linker *link, const unit *file) {
    rush_table ended = {0};
    RUSH_EACH (each, file->pieces) {
        if (!(*each)->kept || (*each)->item.kind != RUSH_C_MACRO) continue;
        rush_c_token name = (*each)->item.names.items[0];
        if (*name.text == '_' || find_symbol(&ended, name)) continue;
        add_symbol(link, &ended, name);
        rush_put(link->out, "#undef ");
        put_code(link->out, &link->shared_names, file, name.text, name.text + name.length);
        rush_put(link->out, "\n");
    }
}

static void put_unit(linker *link, unit *file) {
    rush_put_banner(link->out, file->path);
    if (!file->is_header) choose_names(link, file);
    RUSH_EACH (each, file->pieces) {
        if ((*each)->kept) put_piece(link, *each);
    }
    if (!file->is_header) end_macros(link, file);
}

/* An #include inside an #if stays where it is. */
static void put_system_headers(linker *link, const unit *file) {
    int depth = 0;
    RUSH_EACH (each, file->pieces) {
        const rush_c_item *item = &(*each)->item;
        rush_c_token word = rush_next_c_token(item->first);
        if (item->kind == RUSH_C_DIRECTIVE)
            depth += rush_c_token_begins(word, "if") - rush_c_token_is(word, "endif");
        if (item->kind != RUSH_C_INCLUDE || *item->names.items[0].text != '<') continue;
        rush_c_token name = item->names.items[0];
        name.length = (int)strcspn(name.text, ">") + 1;
        (*each)->kept = depth > 0;
        if (depth || find_symbol(&link->system_headers, name)) continue;
        add_symbol(link, &link->system_headers, name);
        rush_put_line(link->out, "#include %.*s", name.length, name.text);
    }
}

static void put_vector_units(linker *link, bool wide) {
    bool needed = link->needs->vectors[wide];
    RUSH_EACH (file, link->ordered) needed |= (*file)->uses_prelude && (*file)->wide == wide;
    if (!needed) return;
    rush_put_banner(link->out, wide ? "kernels/vector, with lanes of 8 bytes" : "kernels/vector");
    rush_put_line(link->out, "%s", RUSH_HIDE_BOOL);
    /* It is written to stand alone, so a name that it shares with the runtime is another thing. */
    unit prelude = {.path = PRELUDE, .renamed = wide ? (rush_table){0} : link->shared_names};
    const char *text = expanded_text(link, &prelude);
    rush_put_line(link->out, "#define RUSH_%s", wide ? "WIDE_LANE_BYTES 8" : "LANE_BYTES 4");
    prelude.wide = wide;
    put_code(link->out, &(rush_table){0}, &prelude, text, text + strlen(text));
    rush_put_line(link->out, "%s", RUSH_SHOW_BOOL);
    RUSH_EACH (file, link->ordered) {
        if ((*file)->uses_prelude && (*file)->wide == wide) put_unit(link, *file);
    }
}

void rush_carry(rush_writer *out, const char *code, const rush_needs *needs) {
    linker link = {.needs = needs, .out = out};
    read_units(&link);
    choose_pieces(&link, code);
    RUSH_EACH (file, link.units) {
        if ((*file)->used) order_after_includes(&link, *file);
    }
    RUSH_EACH (file, link.ordered) put_system_headers(&link, *file);
    RUSH_EACH (file, link.ordered) {
        if ((*file)->used && (*file)->is_header) put_unit(&link, *file);
    }
    RUSH_EACH (file, link.ordered) {
        if ((*file)->used && !(*file)->is_header && !(*file)->uses_prelude) put_unit(&link, *file);
    }
    put_vector_units(&link, false);
    put_vector_units(&link, true);
    rush_arena_free(&link.arena);
}
