#include "hot/printer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *rush_hot_text(printer *print, const char *format, ...) {
    va_list arguments, again;
    va_start(arguments, format);
    va_copy(again, arguments);
    const size_t size = (size_t)vsnprintf(NULL, 0, format, again) + 1;
    va_end(again);
    char *text = rush_arena_take(print->arena, size);
    (void)vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

const char *rush_hot_name(printer *print, char letter) {
    return rush_hot_text(print, "%c%d", letter, print->name_count++);
}

const char *rush_hot_fill_in(printer *print, const char *pattern, const char *const *words) {
    rush_writer out = {0};
    for (const char *mark; (mark = strchr(pattern, '$')); pattern = mark + 2)
        rush_put(&out, "%.*s%s", (int)(mark - pattern), pattern, words[mark[1] - '0']);
    rush_put(&out, "%s", pattern);
    const char *text = rush_arena_text(print->arena, out.text);
    free(out.text);
    return text;
}

/* Kernels that share a prebuilt function here have their own texts in an export. */
static bool are_alike(const rush_reference *a, const rush_reference *b) {
    if (a->launch || b->launch)
        return a->launch && b->launch && a->launch->source.body == b->launch->source.body &&
               a->launch->source.wide == b->launch->source.wide;
    return a->address.bits == b->address.bits && a->is_real == b->is_real;
}

const char *rush_hot_refer(printer *print, rush_reference reference) {
    int place = 0;
    while (place < print->source.references.count &&
           !are_alike(&print->source.references.items[place], &reference))
        place++;
    if (place == print->source.references.count)
        RUSH_PUSH(print->arena, print->source.references, reference);
    return rush_hot_text(print, "addresses[%d]", place);
}

const char *rush_hot_fail(printer *print, bool lacks_number) {
    return rush_hot_text(print, "return %d;",
                         rush_hot_failure(print->block, print->step, lacks_number));
}

const char *rush_hot_type(rush_dtype dtype) {
    static const char *const types[RUSH_DTYPE_COUNT] = {
        [RUSH_BOOL] = "uint8_t", [RUSH_U8] = "uint8_t",  [RUSH_I8] = "int8_t",
        [RUSH_I16] = "int16_t",  [RUSH_I32] = "int32_t", [RUSH_I64] = "int64_t",
        [RUSH_F32] = "float",    [RUSH_F64] = "double"};
    return types[dtype];
}

const char *rush_hot_element(printer *print, const variable *base, rush_dtype dtype,
                             const char *offset, const char *index) {
    const char *type = rush_hot_type(dtype);
    if (offset)
        return rush_hot_text(print, "((%s *)((char *)%s + %s))[%s]", type, base->name, offset,
                             index);
    if (base->is_local && base->dtype == dtype)
        return rush_hot_text(print, "%s[%s]", base->name, index);
    return rush_hot_text(print, "((%s *)%s)[%s]", type, base->name, index);
}
