/* Types, windows, maps and the elements of constants. */
#include <inttypes.h>
#include <stdlib.h>

#include "ir/literals.h"
#include "reference/scalar.h"
#include "text/parser.h"

/* `bound` is NULL where no size may be written ?name. */
static rush_dims parse_dims(rush_parser *parser, uint32_t *bound) {
    rush_dims dims = {0};
    rush_expect(parser, "[");
    for (; rush_more(parser, dims.rank, "]"); dims.rank++) {
        rush_limit(parser, dims.rank + 1, RUSH_MAX_RANK, "dimensions");
        if (bound && rush_accept(parser, "?")) {
            *bound |= 1U << dims.rank;
            dims.at[dims.rank] = rush_variable(parser->pool, RUSH_EXPR_SYMBOL,
                                               parser->stretch->symbol_count, RUSH_INT, true);
            rush_bind_symbol(parser, rush_take(parser), dims.at[dims.rank]);
        } else {
            dims.at[dims.rank] = rush_parse_whole(parser, RUSH_BINDS_IF);
        }
    }
    return dims;
}

static rush_written_type parse_type(rush_parser *parser, bool may_bind) {
#define AS_NAME(id, name, bytes, class, torch_name) name,
    static const char *const names[] = {RUSH_DTYPES(AS_NAME) NULL};
#undef AS_NAME
    rush_written_type type = {.has_dtype = true,
                              .dtype = (rush_dtype)rush_parse_choice(parser, names)};
    type.has_sizes = rush_spells(parser->token, "[");
    if (type.has_sizes) type.sizes = parse_dims(parser, may_bind ? &type.bound : NULL);
    rush_token at = parser->token;
    type.has_strides = type.has_sizes && rush_accept(parser, "strides");
    if (type.has_strides) type.strides = parse_dims(parser, NULL);
    if (type.has_strides && type.strides.rank != type.sizes.rank)
        rush_reject(parser, at, "there must be one stride for each size");
    return type;
}

rush_written_type rush_parse_type(rush_parser *parser) { return parse_type(parser, true); }

rush_input rush_parse_layout(rush_parser *parser) {
    rush_written_type type = parse_type(parser, false);
    if (!type.has_sizes) rush_unexpected(parser, "sizes in brackets");
    if (!type.has_strides) type.strides = rush_dense_strides(parser->pool, &type.sizes, NULL);
    return (rush_input){.dtype = type.dtype, .sizes = type.sizes, .strides = type.strides};
}

rush_window rush_parse_window(rush_parser *parser) {
    rush_token at = parser->token;
    rush_window whole =
        rush_whole_window(parser->pool, rush_with_memory(parser, at, rush_parse_tensor(parser)));
    if (!rush_accept(parser, "as")) return whole;
    rush_input layout = rush_parse_layout(parser);
    rush_window window = whole;
    window.dtype = layout.dtype;
    window.sizes = layout.sizes;
    window.strides = layout.strides;
    if (rush_accept(parser, "offset")) window.offset = rush_parse_whole(parser, RUSH_BINDS_IF);
    window.conjugated = rush_accept(parser, "conjugated");
    window.negated = rush_accept(parser, "negated");
    window.whole = rush_windows_alike(&window, &whole);
    return window;
}

/* Maps ----------------------------------------------------------------------------------------- */

static int position_in(rush_token token) {
    return token.kind == RUSH_TOKEN_NAME ? rush_numbered_name(token.text, (size_t)token.length, 'i')
                                         : -1;
}

/* A product, of which one factor may be a position such as i0. Returns that dimension, or -1. */
static int parse_term(rush_parser *parser, const rush_expr **product) {
    int dim = -1;
    *product = NULL;
    do {
        if (dim < 0 && position_in(parser->token) >= 0) {
            rush_limit(parser, position_in(parser->token) + 1, RUSH_MAX_RANK, "dimensions");
            dim = position_in(rush_take(parser));
        } else {
            const rush_expr *factor = rush_parse_whole(parser, RUSH_BINDS_SIGN);
            *product = *product ? rush_mul(parser->pool, *product, factor) : factor;
        }
    } while (rush_accept(parser, "*"));
    if (!*product) *product = rush_int(parser->pool, 1);
    if (dim < 0) *product = rush_parse_expr_after(parser, *product, RUSH_BINDS_PRODUCT);
    return dim;
}

static void parse_coordinate(rush_parser *parser, rush_map *map, int axis, rush_node **index) {
    const rush_expr *start = NULL;
    bool minus = position_in(parser->next) >= 0 && rush_accept(parser, "-");
    do {
        rush_token at = parser->token;
        if (rush_at_tensor(parser)) {
            if (*index || minus)
                rush_reject(parser, at, "a coordinate may add one tensor, and subtract none");
            *index = rush_parse_tensor(parser);
        } else {
            const rush_expr *term;
            int dim = parse_term(parser, &term);
            if (term->kind != RUSH_INT) rush_reject(parser, at, "a coordinate is an integer");
            if (minus) term = rush_expr1(parser->pool, RUSH_EXPR_NEG, term);
            if (dim < 0) {
                start = start ? rush_add(parser->pool, start, term) : term;
            } else {
                if (map->axis[dim] != RUSH_NO_AXIS)
                    rush_reject(parser, at, "i%d may stand only once in a map", dim);
                map->axis[dim] = axis;
                map->step[dim] = term;
            }
        }
        minus = rush_accept(parser, "-");
    } while (minus || rush_accept(parser, "+"));
    map->start.at[axis] = start ? start : rush_int(parser->pool, 0);
}

rush_map rush_parse_map(rush_parser *parser, rush_node **indices) {
    rush_map map = {0};
    for (int d = 0; d < RUSH_MAX_RANK; d++) {
        map.axis[d] = RUSH_NO_AXIS;
        map.step[d] = rush_int(parser->pool, 0);
    }
    if (!rush_accept(parser, "["))
        rush_unexpected(parser, "the base's coordinates, as in %x[i1, i0]");
    for (int *rank = &map.start.rank; rush_more(parser, *rank, "]"); ++*rank) {
        rush_limit(parser, *rank + 1, RUSH_MAX_RANK, "dimensions");
        parse_coordinate(parser, &map, *rank, &indices[*rank]);
    }
    return map;
}

/* Constants ------------------------------------------------------------------------------------ */

static void parse_bits(rush_parser *parser, char *place, rush_dtype dtype) {
    rush_token bits = parser->token;
    int64_t size = rush_dtype_size(dtype);
    if (bits.kind != RUSH_TOKEN_HEXADECIMAL || bits.length != 2 + 2 * size)
        rush_reject(parser, bits, "the bits of one %s are 0x and %" PRId64 " hexadecimal digits",
                    rush_dtype_name(dtype), 2 * size);
    for (int64_t k = 0; k < size; k++) {
        const char *pair = bits.text + 2 * (size - k);
        place[k] = (char)strtol((char[]){pair[0], pair[1], 0}, NULL, 16);
    }
    rush_take(parser);
}

static double parse_real(rush_parser *parser) {
    bool negative = rush_accept(parser, "-");
    rush_token token = parser->token;
    if (token.kind != RUSH_TOKEN_INTEGER && token.kind != RUSH_TOKEN_REAL &&
        !rush_spells(token, "inf") && !rush_spells(token, "nan"))
        rush_unexpected(parser, "a plain number");
    double value = rush_read_real(rush_take(parser).text);
    return negative ? -value : value;
}

static void parse_element(rush_parser *parser, char *place, rush_dtype dtype) {
    if (parser->token.kind == RUSH_TOKEN_HEXADECIMAL || rush_class_of(dtype) == RUSH_CLASS_OPAQUE) {
        parse_bits(parser, place, dtype);
    } else if (rush_is_floating(dtype)) {
        rush_store_real(place, dtype, parse_real(parser));
    } else if (dtype == RUSH_BOOL) {
        *place = (char)rush_parse_choice(parser, (const char *const[]){"false", "true", NULL});
    } else {
        int64_t least = rush_reduction_identity(RUSH_OP_GREATEST, dtype).i;
        int64_t most = rush_reduction_identity(RUSH_OP_LEAST, dtype).i;
        rush_element_write(place, dtype,
                           (rush_number){.i = rush_parse_integer(parser, least, most)});
    }
}

/* The elements of dimensions `dim` and up: one list, or a list for each row. */
static void parse_rows(rush_parser *parser, const rush_array *array, int dim, int64_t *done) {
    rush_token opening = parser->token;
    rush_expect(parser, "[");
    bool nested = dim + 1 < array->rank && rush_spells(parser->token, "[");
    int64_t wanted = 1;
    for (int d = dim; d < (nested ? dim + 1 : array->rank); d++) wanted *= array->sizes[d];
    int count = 0;
    for (; rush_more(parser, count, "]"); count++) {
        if (count == wanted)
            rush_reject(parser, parser->token, "the sizes leave room for only %" PRId64 " here",
                        wanted);
        if (nested)
            parse_rows(parser, array, dim + 1, done);
        else
            parse_element(parser, rush_element_at(array, (*done)++), array->dtype);
    }
    if (count < wanted)
        rush_reject(parser, opening, "the sizes ask for %" PRId64 " here, and there are %d", wanted,
                    count);
}

void rush_parse_elements(rush_parser *parser, rush_node *node) {
    rush_token at = parser->token;
    if (!rush_dims_constant(&node->sizes) || !rush_dims_constant(&node->strides))
        rush_reject(parser, at, "a constant's sizes cannot vary");
    rush_audit_input(
        &parser->audit,
        &(rush_input){.dtype = node->dtype, .sizes = node->sizes, .strides = node->strides});
    rush_insist(&parser->audit, rush_is_gapless(parser->pool, &node->sizes, &node->strides),
                "its strides leave gaps or repeat an element");
    rush_settle(parser, at, "constant", parser->stretch->block, node);
    rush_array array = {NULL, node->dtype, node->sizes.rank, {0}, {0}};
    rush_dims_evaluate(&node->sizes, NULL, array.sizes);
    rush_dims_evaluate(&node->strides, NULL, array.strides);
    int64_t count = rush_array_count(&array);
    if (count > (parser->tokens.end - at.text) / 2)
        rush_reject(parser, at, "the text is too short to hold %" PRId64 " elements", count);
    node->data_size = (size_t)(count * rush_dtype_size(node->dtype));
    node->data = array.data = rush_arena_take(&parser->line_arena, node->data_size);
    parse_rows(parser, &array, 0, &(int64_t){0});
}
