#include "export/spelling.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "export/sources.h"

enum { LONGEST_MEMBER = 48 };

/* The lower-case words that C, C++, their libraries or their compilers give a meaning. */
static const char RESERVED[] =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t"
    " char32_t class co_await co_return co_yield compl complex concept const const_cast consteval"
    " constexpr constinit continue decltype default delete do double dynamic_cast else enum errno"
    " explicit export extern false float for friend goto i386 if imaginary inline int linux long"
    " math_errhandling mutable namespace new noexcept noreturn not not_eq nullptr operator or or_eq"
    " private protected public register reinterpret_cast requires restrict return sched_priority"
    " short signed sizeof st_atime st_ctime st_mtime static static_assert static_cast stderr stdin"
    " stdout struct switch template this thread_local throw true try typedef typeid typename typeof"
    " typeof_unqual union unix unsigned using virtual void volatile while xor xor_eq ";

void rush_put_c_string(rush_writer *out, const char *text) {
    rush_put(out, "\"");
    for (; *text; text++) {
        bool plain = *text >= ' ' && *text <= '~' && !strchr("\\\"?", *text);
        rush_put(out, plain ? "%c" : "\\%03o", (uint8_t)*text);
    }
    rush_put(out, "\"");
}

static bool is_reserved(const char *word) {
    char spaced[LONGEST_MEMBER + 3];
    (void)snprintf(spaced, sizeof spaced, " %s ", word);
    size_t length = strlen(word);
    return strstr(RESERVED, spaced) || (length > 2 && strcmp(word + length - 2, "_t") == 0 &&
                                        (strstr(word, "int") || strstr(word, "size")));
}

/* Macros are mostly in capitals, and so are left behind by lower case. */
static void keep_word_characters(const char *text, char *word) {
    int length = 0;
    for (; *text && length < LONGEST_MEMBER; text++) {
        char letter = (char)(*text >= 'A' && *text <= 'Z' ? *text - 'A' + 'a' : *text);
        if ((letter >= 'a' && letter <= 'z') || (letter >= '0' && letter <= '9'))
            word[length++] = letter;
        else if (length && word[length - 1] != '_')
            word[length++] = '_';
    }
    word[length - (length && word[length - 1] == '_')] = '\0';
}

const char *rush_c_member_name(rush_arena *arena, const char *text, const char *const *taken,
                               int count) {
    char word[LONGEST_MEMBER + 1], name[2 * LONGEST_MEMBER];
    keep_word_characters(text, word);
    /* The vector preludes have macros with these prefixes. */
    bool is_vector = (word[0] == 'v' || word[0] == 'w') && word[1] == '_' && strchr(word + 2, '_');
    bool closed = is_reserved(word) || is_vector || strncmp(word, "rush_", 5) == 0;
    const char *prefix = !*word ? "item" : *word <= '9' ? "item_" : "";
    int length = snprintf(name, sizeof name, "%s%s%s", prefix, word, closed ? "_" : "");
    for (int k = 0, copy = 2; k < count; k++) {
        if (strcmp(taken[k], name) != 0) continue;
        (void)snprintf(name + length, sizeof name - (size_t)length, "%s%d", closed ? "" : "_",
                       copy++);
        k = -1;
    }
    return rush_arena_text(arena, name);
}

const char *rush_file_name(rush_origin origin) {
    const char *slash = strrchr(origin.file, '/');
    return slash ? slash + 1 : origin.file;
}

void rush_put_origin(rush_writer *out, rush_origin origin) {
    if (!origin.file) {
        rush_put(out, "an unknown line");
        return;
    }
    rush_put_harmless(out, rush_file_name(origin));
    rush_put(out, ":%d", origin.line);
}

const char *rush_dtype_enumerator(rush_dtype dtype) {
#define AS_NAME(id, name, bytes, class, torch_name) "RUSH_" #id,
    static const char *const names[] = {RUSH_DTYPES(AS_NAME)};
#undef AS_NAME
    return names[dtype];
}

void rush_put_banner(rush_writer *out, const char *title) {
    static const char rule[] = "------------------------------------------------------------------"
                               "---------------------------";
    rush_put_line(out, "\n/* %s %s */", title, rule + strlen(title));
}

static void put_blank(rush_writer *out, rush_c_token key, const char *name,
                      const rush_blank *blanks, int count) {
    if (rush_c_token_is(key, "name")) rush_put(out, "%s", name);
    if (rush_c_token_is(key, "version")) rush_put(out, "%s", RUSH_VERSION);
    for (; rush_c_token_is(key, "NAME") && *name; name++)
        rush_put(out, "%c", *name >= 'a' ? *name - 'a' + 'A' : *name);
    for (int k = 0; k < count; k++)
        if (rush_c_token_is(key, blanks[k].key) && blanks[k].text.text)
            rush_put(out, "%s", blanks[k].text.text);
}

void rush_put_template(rush_writer *out, const char *path, const char *name, rush_blank *blanks,
                       int count) {
    const char *text = rush_carried_text(path);
    for (const char *mark; (mark = strchr(text, '@'));) {
        rush_put(out, "%.*s", (int)(mark - text), text);
        rush_c_token key = rush_first_c_token(mark + 1);
        put_blank(out, key, name, blanks, count);
        text = key.text + key.length + 1;
    }
    rush_put(out, "%s", text);
    for (int k = 0; k < count; k++) free(blanks[k].text.text);
}
