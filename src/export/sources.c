#include "export/sources.h"

#include <string.h>

static const char WORD_CHARACTERS[] =
    "_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";

const char *rush_carried_text(const char *path) {
    const rush_carried_file *file = rush_carried_files;
    while (file->path && strcmp(file->path, path) != 0) file++;
    return file->text;
}

/* Tokens --------------------------------------------------------------------------------------- */

static bool at(const char *text, const char *two) { return text[0] == two[0] && text[1] == two[1]; }

static int token_length(const char *text) {
    int length = (int)strspn(text, WORD_CHARACTERS);
    if (length || !*text) return length;
    if (*text != '"' && *text != '\'') return at(text, "->") || at(text, "##") ? 2 : 1;
    for (length = 1; text[length] != *text; length++) length += text[length] == '\\';
    return length + 1;
}

static rush_c_token token_from(const char *text, bool begins_line) {
    for (;;) {
        if (at(text, "/*"))
            text = strstr(text, "*/") + 2;
        else if (at(text, "//"))
            text += strcspn(text, "\n");
        else if (at(text, "\\\n"))
            text += 2;
        else if (*text == ' ' || *text == '\n')
            begins_line |= *text++ == '\n';
        else
            return (rush_c_token){text, token_length(text), begins_line || !*text};
    }
}

rush_c_token rush_first_c_token(const char *text) { return token_from(text, true); }

rush_c_token rush_next_c_token(rush_c_token token) {
    return token_from(token.text + token.length, false);
}

bool rush_c_token_begins(rush_c_token token, const char *prefix) {
    return strncmp(token.text, prefix, strlen(prefix)) == 0;
}

bool rush_c_token_is(rush_c_token token, const char *text) {
    return (size_t)token.length == strlen(text) && rush_c_token_begins(token, text);
}

bool rush_is_c_word(rush_c_token token) {
    return token.length && strchr(WORD_CHARACTERS, *token.text) && *token.text > '9';
}

static bool is_mark(rush_c_token token, const char *marks) {
    return token.length == 1 && strchr(marks, *token.text);
}

/* Items ---------------------------------------------------------------------------------------- */

static rush_c_token last_of_line(rush_c_token token) {
    while (!rush_next_c_token(token).begins_line) token = rush_next_c_token(token);
    return token;
}

/* The next token that is no part of a directive. */
static rush_c_token next_code(rush_c_token token) {
    token = rush_next_c_token(token);
    while (token.begins_line && is_mark(token, "#")) token = rush_next_c_token(last_of_line(token));
    return token;
}

/* For an opening bracket, the one that closes it. */
static rush_c_token closing(rush_c_token token) {
    for (int depth = 1; depth && token.length;) {
        token = next_code(token);
        depth += is_mark(token, "([{") - is_mark(token, ")]}");
    }
    return token;
}

/* The project spells its macros in capitals. */
static bool is_macro(rush_c_token token) {
    for (int k = 0; k < token.length; k++)
        if (token.text[k] >= 'a') return false;
    return rush_is_c_word(token);
}

/* Whether this word and the parentheses after it only qualify a declaration. */
static bool is_attribute(rush_c_token token) {
    return is_mark(next_code(token), "(") &&
           (is_macro(token) || *token.text == '_' || rush_c_token_is(token, "alignas") ||
            rush_c_token_is(token, "static_assert"));
}

static void add_enumerators(rush_arena *arena, rush_c_item *item, rush_c_token open) {
    const char *end = closing(open).text;
    for (rush_c_token token = open; token.text < end; token = next_code(token)) {
        rush_c_token next = next_code(token);
        if (is_mark(token, "{,") && rush_is_c_word(next) && !is_attribute(next))
            RUSH_PUSH(arena, item->names, next);
        if (is_mark(token, "(")) token = closing(token);
    }
}

/* Tags and enumerators belong to the file, even inside a struct. */
static void add_tags(rush_arena *arena, rush_c_item *item, const char *end) {
    for (rush_c_token token = item->first; token.text < end; token = next_code(token)) {
        bool is_enum = rush_c_token_is(token, "enum");
        if (!is_enum && !rush_c_token_is(token, "struct")) continue;
        rush_c_token tag = next_code(token);
        rush_c_token open = rush_is_c_word(tag) ? next_code(tag) : tag;
        if (!is_mark(open, "{")) continue;
        if (rush_is_c_word(tag)) RUSH_PUSH(arena, item->names, tag);
        if (is_enum) add_enumerators(arena, item, open);
    }
}

/* Returns the last token. A declarator's name is the last word before what follows a name. */
static rush_c_token read_declaration(rush_arena *arena, rush_c_item *item) {
    rush_c_token token = item->first, previous = {"", 0, false}, name = {0};
    bool named = false, initialised = false;
    for (; token.length; token = next_code(token)) {
        if (is_attribute(token)) {
            token = closing(next_code(token));
            continue;
        }
        if (rush_c_token_is(token, "static") || rush_c_token_is(token, "typedef") ||
            (is_macro(token) && token.text == item->first.text))
            item->external = false;
        if (rush_is_c_word(token))
            name = rush_c_token_is(previous, "struct") ? (rush_c_token){0} : token;
        previous = token;
        if (!named && is_mark(token, "(") && is_mark(next_code(token), "*"))
            name = next_code(next_code(token));
        if (!named && name.length && is_mark(token, "([=,;")) {
            RUSH_PUSH(arena, item->names, name);
            named = true;
        }
        if (is_mark(token, "{") && named && !initialised) return closing(token);
        if (is_mark(token, ";")) break;
        initialised |= is_mark(token, "=");
        if (is_mark(token, ",")) named = initialised = false;
        if (is_mark(token, "{")) name.length = 0;
        if (is_mark(token, "([{")) token = closing(token);
    }
    item->external &= item->names.count > 0;
    add_tags(arena, item, token.text);
    return token;
}

static rush_c_token read_directive(rush_arena *arena, rush_c_item *item) {
    rush_c_token directive = rush_next_c_token(item->first);
    if (rush_c_token_is(directive, "include")) item->kind = RUSH_C_INCLUDE;
    if (rush_c_token_is(directive, "define") || rush_c_token_is(directive, "undef"))
        item->kind = RUSH_C_MACRO;
    if (item->kind != RUSH_C_DIRECTIVE) RUSH_PUSH(arena, item->names, rush_next_c_token(directive));
    return last_of_line(item->first);
}

static const char *after_line(rush_c_token last) {
    const char *end = last.text + last.length;
    for (; *end && *end != '\n'; end++)
        if (at(end, "/*")) end = strstr(end, "*/") + 1;
    return *end ? end + 1 : end;
}

bool rush_read_c_item(rush_arena *arena, const char **next, rush_c_item *item) {
    rush_c_token first = rush_first_c_token(*next), last;
    if (!first.length) return false;
    *item = (rush_c_item){.kind = RUSH_C_DECLARATION, .begin = *next, .first = first};
    if (is_mark(first, "#")) {
        item->kind = RUSH_C_DIRECTIVE;
        last = read_directive(arena, item);
    } else if (is_macro(first) && is_attribute(first) &&
               rush_next_c_token(closing(next_code(first))).begins_line) {
        /* A macro that defines something takes its name first. */
        RUSH_PUSH(arena, item->names, next_code(next_code(first)));
        last = closing(next_code(first));
    } else {
        item->external = true;
        last = read_declaration(arena, item);
    }
    *next = item->end = after_line(last);
    return true;
}
