/* Printing structures and lists as C initializers, for tables.c and interface.c alone. */
#ifndef RUSH_EXPORT_INITIALIZERS_H
#define RUSH_EXPORT_INITIALIZERS_H

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "export/spelling.h"
#include "export/tables.h"

typedef struct {
    rush_arena arena;
    const rush_interface *interface;
    rush_needs *needs;
    rush_writer kernels, numbers, tables; /* in the order in which they are written out */
    rush_table known_kernels, known_integers, known_constants, known_elementaries;
    int constant_count, hot_count;
    /* Of the variant that is being printed: */
    const char *suffix; /* of its names */
    bool *used;         /* by expression */
} printer;

/* Writes `.member = (type[]){...},` with `put` on the address of each element. */
#define PUT_ELEMENTS(print, member, type, elements, count, put, put_break)                         \
    do {                                                                                           \
        if (!(count)) break;                                                                       \
        rush_put(&(print)->tables, ".%s = (%s[]){", member, type);                                 \
        (print)->tables.depth++;                                                                   \
        for (int k_ = 0; k_ < (count); k_++) {                                                     \
            put_break(print, k_);                                                                  \
            put(print, &(elements)[k_]);                                                           \
        }                                                                                          \
        (print)->tables.depth--;                                                                   \
        rush_put_line(&(print)->tables, "},");                                                     \
    } while (0)

/* The same for a RUSH_LIST. */
#define PUT_LIST(print, owner, member, type, put, put_break)                                       \
    do {                                                                                           \
        if ((owner)->member.count)                                                                 \
            rush_put(&(print)->tables, "." #member ".count = %d, ", (owner)->member.count);        \
        PUT_ELEMENTS(print, #member ".items", type, (owner)->member.items, (owner)->member.count,  \
                     put, put_break);                                                              \
    } while (0)

static inline void in_rows(printer *print, int k) {
    enum { ROW = 8 };
    if (k) rush_put(&print->tables, k % ROW ? ", " : ",\n");
}

static inline void on_lines(printer *print, int k) {
    rush_put_line(&print->tables, "%s", k ? "," : "");
}

#define PUT_NUMBER(print, owner, member) put_number(print, #member, (owner)->member)

static inline void put_number(printer *print, const char *member, int64_t value) {
    if (value) rush_put(&print->tables, ".%s = %" PRId64 ", ", member, value);
}

static inline void put_i64(printer *print, const int64_t *value) {
    if (*value == INT64_MIN)
        rush_put(&print->tables, "INT64_MIN");
    else
        rush_put(&print->tables, "%" PRId64, *value);
}

static inline void put_int(printer *print, const int *value) {
    rush_put(&print->tables, "%d", *value);
}

static inline void put_bool(printer *print, const bool *value) {
    rush_put(&print->tables, "%d", *value);
}

static inline void open_struct(printer *print) {
    rush_put(&print->tables, "{");
    print->tables.depth++;
}

static inline void close_struct(printer *print) {
    rush_writer *out = &print->tables;
    while (strchr(", \n", out->text[out->length - 1])) out->text[--out->length] = '\0';
    rush_put(out, out->text[out->length - 1] == '{' ? "0}" : "}");
    out->depth--;
}

static inline void end_line(printer *print) {
    rush_writer *out = &print->tables;
    if (out->text[out->length - 1] == ' ') out->text[out->length - 1] = '\n';
}

/* As bits, since printf writes a real in the user's locale, and a NaN without its payload. */
static inline void put_bits(rush_writer *out, rush_number number) {
    rush_put(out, "{.i = (int64_t)0x%" PRIx64 "}", (uint64_t)number.i);
}

static inline void put_real(printer *print, const char *member, double estimate) {
    rush_put(&print->tables, ".%s = %llde-6, ", member, llround(estimate * 1e6));
}

void rush_define_program(printer *print, const rush_program *program);

#endif
