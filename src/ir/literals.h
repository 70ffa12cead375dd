/* How the text form spells names, strings, reals and the elements of constants. */
#ifndef RUSH_IR_LITERALS_H
#define RUSH_IR_LITERALS_H

#include "ir/graph.h"
#include "support/text.h"

static inline bool rush_begins_name(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

static inline bool rush_is_digit(char c) { return c >= '0' && c <= '9'; }

static inline bool rush_continues_name(char c) {
    return rush_begins_name(c) || rush_is_digit(c) || c == '.';
}

/* The number after `letter` in a name such as i2, or -1. */
int rush_numbered_name(const char *name, size_t length, char letter);

/* Whether expressions give the word a meaning of their own, as they do `not` and `inf`. */
bool rush_is_reserved(const char *name, size_t length);

void rush_print_string(rush_writer *out, const char *text);

/* Bare if that reads back as this name and nothing else, and otherwise as a string. */
void rush_print_declared(rush_writer *out, const char *name);

/* Both use a decimal point whatever the program's locale. Printing takes the fewest digits that
 * read back alike. */
void rush_print_real(rush_writer *out, double value);
double rush_read_real(const char *text);

/* Element `number` of an array, counted in row-major order. */
char *rush_element_at(const rush_array *array, int64_t number);

/* Stores `value` as an element of a floating dtype. */
void rush_store_real(char *place, rush_dtype dtype, double value);

/* One list, in row-major order. An element that no number stands for is written as its bits. */
void rush_print_elements(rush_writer *out, const rush_array *array);

#endif
