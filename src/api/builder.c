/* A builder writes the text form, so that built and parsed graphs obey one set of rules. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "api/module.h"
#include "ir/forms.h"
#include "ir/literals.h"
#include "support/arrays.h"

typedef struct {
    const char *text;
    const char *parameters; /* of a join, so far */
} entry;

struct rush_builder {
    rush_writer out;
    rush_writer piece;
    rush_arena arena;
    RUSH_LIST(entry) entries; /* entry k has the id k + 1 */
    const char *mistake;
};

rush_builder *rush_builder_new(void) {
    rush_builder *builder = rush_allocate(sizeof *builder);
    rush_put_line(&builder->out, "rush %d", RUSH_TEXT_VERSION);
    return builder;
}

static bool insist(rush_builder *builder, bool holds, const char *mistake) {
    if (!holds && !builder->mistake) builder->mistake = mistake;
    return holds;
}

static const char *take_piece(rush_builder *builder) {
    const char *text = rush_arena_text(&builder->arena, builder->piece.text);
    rush_writer_empty(&builder->piece);
    return text;
}

/* A reference to what has been written to `piece`. */
static rush_ref refer(rush_builder *builder) {
    RUSH_PUSH(&builder->arena, builder->entries, (entry){take_piece(builder), ""});
    return (rush_ref){builder->entries.count};
}

static rush_ref new_name(rush_builder *builder, const char *prefix) {
    rush_put(&builder->piece, "%s%d", prefix, builder->entries.count + 1);
    return refer(builder);
}

static const char *text_of(rush_builder *builder, rush_ref ref) {
    bool known = insist(builder, ref.id > 0 && ref.id <= builder->entries.count,
                        "a reference is none, or belongs to another builder");
    return known ? builder->entries.items[ref.id - 1].text : "";
}

/* Keeps a caller's text from reaching past its place. */
static const char *word(rush_builder *builder, const char *text) {
    bool plain = text && rush_begins_name(*text);
    for (const char *c = text; plain && *c; c++) plain = rush_continues_name(*c);
    return insist(builder, plain, "the name of a primitive, function or kind is not one word")
               ? text
               : "";
}

static void put_list(rush_builder *builder, rush_writer *out, const rush_ref *refs, int count) {
    for (int k = 0; k < count; k++) rush_put(out, "%s%s", k ? ", " : "", text_of(builder, refs[k]));
}

static bool is_proper(rush_builder *builder, rush_dtype dtype, int rank) {
    return insist(builder, (unsigned)dtype < RUSH_DTYPE_COUNT && (unsigned)rank <= RUSH_MAX_RANK,
                  "a type lacks a proper dtype or rank");
}

static void put_type(rush_builder *builder, rush_writer *out, const rush_type *type) {
    if (!insist(builder, type, "a type is missing") || !is_proper(builder, type->dtype, type->rank))
        return;
    rush_put(out, ": %s[", rush_dtype_name(type->dtype));
    put_list(builder, out, type->sizes, type->rank);
    rush_put(out, "]");
}

/* Numbers and declarations --------------------------------------------------------------------- */

rush_ref rush_build_int(rush_builder *builder, int64_t value) {
    rush_put(&builder->piece, "%" PRId64, value);
    return refer(builder);
}

rush_ref rush_build_real(rush_builder *builder, double value) {
    rush_print_real(&builder->piece, value);
    return refer(builder);
}

rush_ref rush_build_expr(rush_builder *builder, const char *function, rush_ref a, rush_ref b) {
    rush_ref made = new_name(builder, "e");
    rush_put(&builder->out, "let %s = %s(", text_of(builder, made), word(builder, function));
    put_list(builder, &builder->out, (rush_ref[]){a, b}, b.id ? 2 : 1);
    rush_put_line(&builder->out, ")");
    return made;
}

static rush_ref declare(rush_builder *builder, const char *sort, const char *name) {
    rush_print_declared(&builder->piece, insist(builder, name, "a name is missing") ? name : "");
    rush_ref made = refer(builder);
    rush_put(&builder->out, "%s %s", sort, text_of(builder, made));
    return made;
}

rush_ref rush_build_number(rush_builder *builder, const char *name, const char *kind) {
    rush_ref made = declare(builder, "number", name);
    rush_put_line(&builder->out, ": %s", word(builder, kind));
    return made;
}

rush_ref rush_build_input(rush_builder *builder, const char *name, const rush_type *type) {
    rush_ref made = declare(builder, "input", name);
    put_type(builder, &builder->out, type);
    rush_put(&builder->out, "\n");
    return made;
}

void rush_build_generator(rush_builder *builder, const char *name, const char *kind) {
    declare(builder, "generator", name);
    rush_put_line(&builder->out, ": %s", word(builder, kind));
}

/* Nodes ---------------------------------------------------------------------------------------- */

static void put_map(rush_builder *builder, const rush_coordinate_spec *map, int rank) {
    rush_writer *out = &builder->out;
    rush_put(out, "[");
    for (const rush_coordinate_spec *each = map; each < map + rank; each++) {
        rush_put(out, "%s%s", each > map ? ", " : "",
                 each->start.id ? text_of(builder, each->start) : "0");
        if (each->index.id) rush_put(out, " + %s", text_of(builder, each->index));
        for (int d = 0; d < RUSH_MAX_RANK; d++)
            if (each->steps[d].id)
                rush_put(out, " + i%d * %s", d, text_of(builder, each->steps[d]));
    }
    rush_put(out, "]");
}

/* The name for what the primitive gives, if anything. */
static rush_ref name_result(rush_builder *builder, const char *primitive) {
    for (rush_op op = 0; op < RUSH_OP_COUNT; op++)
        if (rush_op_is(op, RUSH_NO_TENSOR) && strcmp(rush_ops[op].name, primitive) == 0)
            return rush_op_binds(op) ? new_name(builder, "s") : (rush_ref){0};
    return new_name(builder, "%");
}

rush_ref rush_build_node(rush_builder *builder, const rush_node_spec *spec) {
    rush_writer *out = &builder->out;
    const char *primitive = word(builder, spec->op);
    rush_ref made = name_result(builder, primitive);
    if (made.id) rush_put(out, "%s", text_of(builder, made));
    if (spec->type) put_type(builder, out, spec->type);
    rush_put(out, "%s%s", made.id ? " = " : "", primitive);
    for (int k = 0; k < spec->operand_count; k++) {
        rush_put(out, "%s %s", k ? "," : "", text_of(builder, spec->operands[k]));
        if (k == 0 && spec->map) put_map(builder, spec->map, spec->map_rank);
    }
    if (spec->settings &&
        insist(builder, !strpbrk(spec->settings, "\r\n"), "settings hold a line break"))
        rush_put(out, "%s %s", spec->operand_count ? "," : "", spec->settings);
    rush_put(out, "\n");
    return made;
}

rush_ref rush_build_constant(rush_builder *builder, rush_dtype dtype, int rank,
                             const int64_t *sizes, const void *data) {
    rush_ref made = new_name(builder, "%");
    rush_array array = {.data = (char *)data, .dtype = dtype, .rank = rank};
    if (!is_proper(builder, dtype, rank)) return made;
    for (int d = 0; d < rank; d++) array.sizes[d] = sizes[d];
    if (!insist(builder, (uint64_t)rush_lay_out_rows(&array) <= RUSH_LONGEST_TEXT,
                "a constant has a negative size or is too large; make a large one an input"))
        return made;
    rush_put(&builder->out, "%s: ", text_of(builder, made));
    rush_put_array_type(&builder->out, &array);
    rush_put(&builder->out, " = constant ");
    rush_print_elements(&builder->out, &array);
    rush_put(&builder->out, "\n");
    return made;
}

/* Blocks --------------------------------------------------------------------------------------- */

rush_ref rush_build_block(rush_builder *builder, rush_ref after, rush_ref condition) {
    rush_ref made = new_name(builder, "block");
    rush_put(&builder->out, "block %s", text_of(builder, made));
    if (after.id) rush_put(&builder->out, " after %s", text_of(builder, after));
    if (condition.id) rush_put(&builder->out, " if %s", text_of(builder, condition));
    rush_put_line(&builder->out, ":");
    return made;
}

void rush_build_return(rush_builder *builder, const rush_ref *results, int count) {
    rush_put(&builder->out, "return ");
    put_list(builder, &builder->out, results, count);
    rush_put(&builder->out, "\n");
}

rush_ref rush_build_join(rush_builder *builder) { return new_name(builder, "join"); }

rush_ref rush_build_parameter(rush_builder *builder, rush_ref join, const char *kind,
                              const rush_type *type) {
    rush_ref made = new_name(builder, kind ? "s" : "%");
    if (!*text_of(builder, join)) return made;
    entry *heading = &builder->entries.items[join.id - 1];
    rush_put(&builder->piece, "%s%s", heading->parameters, text_of(builder, made));
    if (kind)
        rush_put(&builder->piece, ": %s", word(builder, kind));
    else
        put_type(builder, &builder->piece, type);
    rush_put(&builder->piece, ", ");
    heading->parameters = take_piece(builder);
    return made;
}

void rush_build_enter(rush_builder *builder, rush_ref join) {
    if (*text_of(builder, join))
        rush_put_line(&builder->out, "join %s(%s):", text_of(builder, join),
                      builder->entries.items[join.id - 1].parameters);
}

void rush_build_jump(rush_builder *builder, rush_ref join, const rush_ref *arguments, int count) {
    rush_put(&builder->out, "jump %s(", text_of(builder, join));
    put_list(builder, &builder->out, arguments, count);
    rush_put_line(&builder->out, ")");
}

/* The caller has never seen the text, so an error quotes the line that it names. */
static void quote_line(const char *text, const char *name, rush_error *error) {
    rush_error cause = *error;
    long line = strtol(cause.message + strlen(name) + 1, NULL, 10);
    for (; line > 1 && strchr(text, '\n'); line--) text = strchr(text, '\n') + 1;
    if (line && *text)
        rush_fail(error, RUSH_BAD_GRAPH, "%s, in: %.*s", cause.message, (int)strcspn(text, "\n"),
                  text);
}

rush_status rush_builder_finish(rush_builder *builder, rush_module **out, rush_error *error) {
    static const char NAME[] = "builder";
    *out = NULL;
    rush_status status =
        builder->mistake
            ? rush_fail(error, RUSH_BAD_CALL, "%s: %s", NAME, builder->mistake)
            : rush_module_parse(builder->out.text, builder->out.length, NAME, out, error);
    if (status == RUSH_BAD_GRAPH) quote_line(builder->out.text, NAME, error);
    free(builder->out.text);
    free(builder->piece.text);
    rush_arena_free(&builder->arena);
    free(builder);
    return status;
}
