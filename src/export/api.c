/* The parts of an export that its user reads: the header, the functions behind it, the example. */
#include <stdlib.h>
#include <string.h>

#include "export/export.h"
#include "export/spelling.h"
#include "export/tables.h"
#include "support/arrays.h"

enum { MOST_LISTED = 24 };

static const char *const C_TYPES[RUSH_DTYPE_COUNT] = {
    [RUSH_BOOL] = "bool",    [RUSH_I8] = "int8_t",    [RUSH_I16] = "int16_t",
    [RUSH_I32] = "int32_t",  [RUSH_I64] = "int64_t",  [RUSH_F32] = "float",
    [RUSH_F64] = "double",   [RUSH_U32] = "uint32_t", [RUSH_U64] = "uint64_t",
    [RUSH_C32] = "uint16_t", [RUSH_C64] = "float",    [RUSH_C128] = "double"};

/* An argument or a result. */
typedef struct {
    int number;
    const char *member;
    rush_holding holds;
    const rush_array *array;
    const char *type; /* of an element or a number, in C */
    const char *form; /* as the saved calls have it */
    bool written;
} port;

static port port_of(const rush_export *export, int number) {
    const rush_field *field = &export->interface.fields.items[number];
    rush_holding holds = field->start.holds;
    rush_dtype dtype =
        holds == RUSH_HOLDS_TENSOR ? field->start.array.dtype : rush_dtype_of_number(holds);
    const char *bits = rush_dtype_size(dtype) == 1 ? "uint8_t" : "uint16_t";
    return (port){number,
                  export->members[number],
                  holds,
                  &field->start.array,
                  C_TYPES[dtype] ? C_TYPES[dtype] : bits,
                  holds == RUSH_HOLDS_TEXT ? "text" : rush_dtype_name(dtype),
                  export->written[number]};
}

static rush_blank for_ports(const rush_export *export, const char *key, bool results,
                            void (*put)(rush_writer *, const port *)) {
    const rush_interface *interface = &export->interface;
    rush_blank blank = {key, {.depth = 1}};
    int end = results ? rush_first_state(interface) : interface->argument_count;
    for (int k = results ? interface->argument_count : 0; k < end; k++) {
        port each = port_of(export, k);
        put(&blank.text, &each);
    }
    return blank;
}

/* The header ----------------------------------------------------------------------------------- */

static void declare(rush_writer *out, const port *each) {
    if (each->holds != RUSH_HOLDS_TENSOR) {
        rush_put(out, each->holds == RUSH_HOLDS_TEXT ? "const char *" : "%s ", each->type);
        rush_put_line(out, "%s;", each->member);
        return;
    }
    rush_put(out, "struct { %s%s *data; ", each->written ? "" : "const ", each->type);
    if (each->array->rank) rush_put(out, "int64_t sizes[%d]; ", each->array->rank);
    rush_put(out, "} %s; /* ", each->member);
    rush_put_array_type(out, each->array);
    rush_put_line(out, "%s */", each->written ? ", which the call writes to" : "");
}

static rush_blank declarations(const rush_export *export, const char *key, bool results) {
    rush_blank blank = for_ports(export, key, results, declare);
    if (!blank.text.text) rush_put_line(&blank.text, "char none; /* C has no empty structs */");
    return blank;
}

static bool is_assigned(const rush_interface *interface, int field) {
    RUSH_EACH (variant, interface->variants) {
        for (int id = 0; id <= variant->program->graph.block_count; id++) {
            RUSH_EACH (assignment, variant->ends[id].assignments) {
                if (assignment->field == field) return true;
            }
        }
    }
    return false;
}

static rush_blank list_state(const rush_export *export, const char *key, const char *heading,
                             bool generators) {
    const rush_interface *interface = &export->interface;
    rush_blank blank = {key, {0}};
    int count = 0;
    for (int k = rush_first_state(interface); count <= MOST_LISTED && k < interface->fields.count;
         k++) {
        rush_field *field = &interface->fields.items[k];
        bool holds_data = field->start.holds > RUSH_HOLDS_TEXT;
        if (generators ? !rush_holds_generator(field->start.holds)
                       : !holds_data || !(export->written[k] || is_assigned(interface, k)))
            continue;
        if (!count) rush_put(&blank.text, " * %s:", heading);
        rush_put(&blank.text, "\n *     ");
        rush_put_harmless(&blank.text, ++count > MOST_LISTED ? "and others" : field->name);
    }
    if (!count) rush_put(&blank.text, " * %s: none.", heading);
    return blank;
}

static rush_blank list_untaken(const rush_export *export) {
    rush_blank blank = {"untaken", {0}};
    if (!export->untaken.count) return blank;
    rush_put(&blank.text, "\n/* No example took these sides:");
    RUSH_EACH (side, export->untaken) {
        rush_put(&blank.text, "\n *     ");
        rush_put_origin(&blank.text, side->origin);
        rush_put(&blank.text, ": ");
        /* A product keeps its sign, since no slash stands beside it. */
        for (const char *text = side->text; *text; text++) {
            bool is_product = text > side->text && strncmp(text - 1, " * ", 3) == 0;
            if (is_product)
                rush_put(&blank.text, "*");
            else
                rush_put_harmless(&blank.text, (char[]){*text, 0});
        }
    }
    rush_put_line(&blank.text, " */");
    return blank;
}

void rush_export_header(const rush_export *export, rush_writer *out) {
    rush_blank blanks[] = {{"rank", {0}},
                           declarations(export, "arguments", false),
                           declarations(export, "results", true),
                           list_state(export, "generators", "Generators", true),
                           list_state(export, "state", "Updated by calls", false),
                           list_untaken(export)};
    rush_put(&blanks[0].text, "%d", RUSH_MAX_RANK);
    rush_put_template(out, "standalone/header.in", export->interface.name, blanks,
                      RUSH_COUNT_OF(blanks));
}

/* The source ----------------------------------------------------------------------------------- */

static void take_argument(rush_writer *out, const port *each) {
    if (each->holds != RUSH_HOLDS_TENSOR) {
        rush_put_line(out, "fields[%d].%s = arguments->%s;", each->number,
                      each->holds == RUSH_HOLDS_TEXT   ? "text"
                      : each->holds == RUSH_HOLDS_REAL ? "number.f"
                                                       : "number.i",
                      each->member);
        return;
    }
    rush_put_line(out, "fields[%d].array.data = (char *)arguments->%s.data;", each->number,
                  each->member);
    for (int d = 0; d < each->array->rank; d++)
        rush_put_line(out, "fields[%d].array.sizes[%d] = arguments->%s.sizes[%d];", each->number, d,
                      each->member, d);
}

static void give_result(rush_writer *out, const port *each) {
    if (rush_holds_number(each->holds)) {
        rush_put_line(out, "results->%s = rush_content_%s(&fields[%d]);", each->member,
                      each->holds == RUSH_HOLDS_REAL ? "real" : "integer", each->number);
        return;
    }
    rush_open_block(out, "if (fields[%d].holds != RUSH_HOLDS_MARK)", each->number);
    if (each->holds == RUSH_HOLDS_TEXT)
        rush_put_line(out, "results->%s = fields[%d].text;", each->member, each->number);
    else
        rush_put_line(out, "results->%s.data = (const %s *)fields[%d].array.data;", each->member,
                      each->type, each->number);
    for (int d = 0; d < each->array->rank; d++)
        rush_put_line(out, "results->%s.sizes[%d] = fields[%d].array.sizes[%d];", each->member, d,
                      each->number, d);
    rush_close_block(out);
}

static void put_opening(rush_writer *out, const char *name, const char *kind,
                        const char *contents) {
    rush_blank blanks[] = {{"title", {0}}, {"contents", {0}}};
    rush_put(&blanks[0].text, "%s%s", kind, name);
    rush_put(&blanks[1].text, "%s", contents);
    rush_put_template(out, "standalone/opening.in", name, blanks, RUSH_COUNT_OF(blanks));
}

void rush_export_source(const rush_export *export, bool with_header, rush_writer *out) {
    const char *name = export->interface.name;
    rush_needs needs = {0};
    rush_writer program = {0};
    rush_put_tables(&program, &export->interface, &needs);
    rush_put_banner(&program, "The functions of the header");
    rush_blank blanks[] = {for_ports(export, "take_arguments", false, take_argument),
                           for_ports(export, "give_results", true, give_result)};
    rush_put_template(&program, "standalone/api.in", name, blanks, RUSH_COUNT_OF(blanks));

    put_opening(out, name, "",
                "First comes as much of Rushlight's runtime as this program uses, file by file.\n"
                " * The program itself begins at \"The kernels\".");
    if (with_header)
        rush_export_header(export, out);
    else
        rush_put_line(out, "#include \"%s.h\"", name);
    rush_put(out, "\n");
    rush_carry(out, program.text, &needs);
    rush_put(out, "%s", program.text);
    free(program.text);
}

/* The example ---------------------------------------------------------------------------------- */

/* The arguments that rush_replay's functions share. */
static void put_saved(rush_writer *out, const port *each, const char *side, const char *owner) {
    rush_put(out, "saved, call, \"%s/%s\"", side, each->member);
    rush_put(out, ", \"%s\", %d, ", each->form, each->array->rank);
    if (each->array->rank)
        rush_put(out, "%s%s.sizes", owner, each->member);
    else
        rush_put(out, "NULL");
}

static void read_argument(rush_writer *out, const port *each) {
    rush_put(out, "arguments.%s%s = ", each->member,
             each->holds == RUSH_HOLDS_TENSOR ? ".data" : "");
    if (rush_holds_number(each->holds)) rush_put(out, "*(%s *)", each->type);
    rush_put(out, "rush_replay_argument(");
    put_saved(out, each, "given", "arguments.");
    rush_put_line(out, ");");
}

static void compare(rush_writer *out, const port *each, const char *side, const char *owner) {
    rush_put(out, "same &= rush_replay_agrees(");
    put_saved(out, each, side, owner);
    rush_put_line(out, ", %s%s%s%s);", rush_holds_number(each->holds) ? "&" : "", owner,
                  each->member, each->holds == RUSH_HOLDS_TENSOR ? ".data" : "");
}

static void compare_argument(rush_writer *out, const port *each) {
    if (each->written) compare(out, each, "left", "arguments->");
}

static void compare_result(rush_writer *out, const port *each) {
    compare(out, each, "wanted", "results->");
}

static rush_blank list_saved_state(const rush_export *export) {
    const rush_interface *interface = &export->interface;
    rush_blank blank = {"state", {0}};
    for (int k = rush_first_state(interface); k < interface->fields.count; k++) {
        bool saved = false;
        RUSH_EACH (call, export->examples) saved |= call->wanted[k].holds != RUSH_HOLDS_MARK;
        if (!saved) continue;
        rush_put_c_string(&blank.text, interface->fields.items[k].name);
        rush_put(&blank.text, ",\n        ");
    }
    return blank;
}

void rush_export_example(const rush_export *export, rush_writer *out) {
    const char *name = export->interface.name;
    rush_blank blanks[] = {{"calls", {0}},
                           list_saved_state(export),
                           for_ports(export, "read_arguments", false, read_argument),
                           for_ports(export, "compare_arguments", false, compare_argument),
                           for_ports(export, "compare_results", true, compare_result)};
    rush_put(&blanks[0].text, "%d", export->examples.count);
    rush_writer example = {0};
    rush_put_template(&example, "standalone/example.in", name, blanks, RUSH_COUNT_OF(blanks));
    put_opening(out, name, "An example of ",
                "Run in this folder, it repeats the example calls and compares them with eager's\n"
                " * saved results. It exits with 1 if they differ.");
    rush_put(out, "%s", example.text);
    rush_carry(out, example.text, &(rush_needs){0});
    free(example.text);
}
