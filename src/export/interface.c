/* The tables of an exported program's arguments, state and variants. */
#include <stdlib.h>

#include "export/initializers.h"
#include "ir/print.h"
#include "support/files.h"

static void put_text(printer *print, const char *member, const char *text) {
    if (!text) return;
    rush_put(&print->tables, ".%s = ", member);
    rush_put_c_string(&print->tables, text);
    rush_put(&print->tables, ", ");
}

static void put_integers(printer *print, const int64_t *numbers, int count) {
    for (int k = 0; k < count; k++) {
        rush_put(&print->tables, k ? ", " : ", {");
        put_i64(print, &numbers[k]);
    }
    if (count) rush_put(&print->tables, "}");
}

static void put_form(printer *print, const rush_content *content) {
#define AS_NAME(id) "RUSH_HOLDS_" #id,
    static const char *const holdings[] = {RUSH_HOLDINGS(AS_NAME)};
#undef AS_NAME
    rush_put(&print->tables, ".holds = %s, ", holdings[content->holds]);
    put_text(print, "text", content->text);
    if (content->holds != RUSH_HOLDS_TENSOR) return;
    const rush_array *array = &content->array;
    rush_put(&print->tables, ".array = {NULL, %s, %d", rush_dtype_enumerator(array->dtype),
             array->rank);
    put_integers(print, array->sizes, array->rank);
    put_integers(print, array->strides, array->rank);
    rush_put(&print->tables, "}");
}

static void put_constant(printer *print, const rush_content *constant) {
    open_struct(print);
    put_form(print, constant);
    if (rush_holds_number(constant->holds)) {
        rush_put(&print->tables, ".number = ");
        put_bits(&print->tables, constant->number);
    }
    close_struct(print);
}

static void put_field(printer *print, const rush_field *field) {
    open_struct(print);
    put_text(print, "name", field->name);
    PUT_NUMBER(print, field, owner);
    PUT_NUMBER(print, field, offset);
    PUT_NUMBER(print, field, bytes);
    PUT_NUMBER(print, field, unsaved);
    PUT_NUMBER(print, field, cleared_by);
    end_line(print);
    rush_put(&print->tables, ".start = ");
    open_struct(print);
    put_form(print, &field->start);
    close_struct(print);
    close_struct(print);
}

static void put_tie(printer *print, const rush_tie *tie) {
#define AS_NAME(id) "RUSH_TIE_" #id,
    static const char *const kinds[] = {RUSH_TIE_KINDS(AS_NAME)};
#undef AS_NAME
    rush_put(&print->tables, "{%d, %s, %d}", tie->field, kinds[tie->kind], tie->number);
}

static void put_end(printer *print, const rush_block_end *end) {
    open_struct(print);
    put_text(print, "untaken", end->untaken);
    PUT_LIST(print, end, assignments, "rush_tie", put_tie, on_lines);
    close_struct(print);
}

static const char *suffix_of(printer *print, ptrdiff_t variant) {
    return variant ? rush_arena_text(&print->arena, rush_path_of("_%td", variant + 1).text) : "";
}

static void put_variant(printer *print, const rush_interface_variant *variant) {
    const rush_graph *graph = &variant->program->graph;
    open_struct(print);
    rush_put_line(&print->tables, ".program = &program%s,",
                  suffix_of(print, variant - print->interface->variants.items));
    PUT_LIST(print, variant, guards, "rush_tie", put_tie, on_lines);
    PUT_ELEMENTS(print, "written", "bool", variant->written, graph->inputs.count, put_bool,
                 in_rows);
    PUT_LIST(print, variant, may_overlap, "int", put_int, in_rows);
    PUT_ELEMENTS(print, "ends", "rush_block_end", variant->ends, graph->block_count + 1, put_end,
                 on_lines);
    close_struct(print);
}

static void define_interface(printer *print, const rush_interface *interface) {
    rush_put(&print->tables, "\nstatic rush_interface exported = ");
    open_struct(print);
    put_text(print, "name", interface->name);
    put_text(print, "fingerprint", interface->fingerprint);
    PUT_NUMBER(print, interface, argument_count);
    PUT_NUMBER(print, interface, result_count);
    end_line(print);
    PUT_LIST(print, interface, fields, "rush_field", put_field, on_lines);
    PUT_LIST(print, interface, constants, "rush_content", put_constant, on_lines);
    PUT_LIST(print, interface, variants, "rush_interface_variant", put_variant, on_lines);
    close_struct(print);
    rush_put_line(&print->tables, ";");
}

static void put_part(rush_writer *out, const char *title, rush_writer *part) {
    if (!part->text) return;
    rush_put_banner(out, title);
    rush_put(out, "%s", part->text);
    free(part->text);
}

void rush_put_tables(rush_writer *out, const rush_interface *interface, rush_needs *needs) {
    printer print = {.interface = interface, .needs = needs};
    rush_put_line(&print.kernels, "%s", RUSH_HIDE_BOOL);
    RUSH_EACH (variant, interface->variants) {
        print.suffix = suffix_of(&print, variant - interface->variants.items);
        rush_define_program(&print, variant->program);
    }
    rush_put_line(&print.kernels, "%s", RUSH_SHOW_BOOL);
    define_interface(&print, interface);
    put_part(out, "The kernels", &print.kernels);
    put_part(out, "The sizes, numbers and constants", &print.numbers);
    put_part(out, "The blocks, and the steps of each", &print.tables);
    rush_arena_free(&print.arena);
}
