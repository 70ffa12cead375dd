/* Draws of one value at a time, by the methods of kernels/draw.c. */
#include <inttypes.h>

#include "hot/printer.h"
#include "kernels/stream.h"
#include "runtime/normals_ahead.h"

static const char *take_word(printer *print, const char *generator) {
    const char *name = rush_hot_name(print, 'v');
    rush_put_line(&print->out, "const uint64_t %s = rush_take_word(%s, %s);", name, generator,
                  rush_hot_refer(print, RUSH_REFERENCE_TO(rush_next_word)));
    return name;
}

/* From 0 up to 1, with as many bits as the dtype has. */
static const char *draw_unit(printer *print, const char *generator, rush_dtype dtype) {
    const char *first = take_word(print, generator);
    if (dtype == RUSH_F32)
        return rush_hot_text(print, "(float)(int32_t)(%s & 0xFFFFFF) * 0x1p-24f", first);
    return rush_hot_text(print, "(double)(int64_t)((%s & 0x1FFFFF) << 32 | %s) * 0x1p-53", first,
                         take_word(print, generator));
}

static bool is_real(const rush_expr *expr, double value) {
    return rush_is_constant(expr) && expr->value.i == (rush_number){.f = value}.i;
}

static const char *draw_integer(printer *print, const char *generator, const rush_node *node) {
    const uint64_t range = (uint64_t)node->exprs[1]->value.i;
    const char *bits = take_word(print, generator);
    if (rush_integer_takes_pair(node->attrs[1], range))
        bits = rush_hot_text(print, "(%s << 32 | %s)", bits, take_word(print, generator));
    return rush_hot_text(print, "(int64_t)((uint64_t)%s + %s %% 0x%" PRIx64 ")",
                         rush_hot_number(print, node->exprs[0]), bits, range);
}

/* A range of 0 stands for 2^64. */
bool rush_hot_can_draw(const rush_node *node) {
    return node->op != RUSH_OP_INTEGER ||
           (rush_is_constant(node->exprs[1]) && !rush_is(node->exprs[1], 0));
}

/* A call that has the generator as $1, the node's numbers as $2 and $3, and `unit` as $4. */
static const char *call(printer *print, const rush_node *node, rush_reference callee,
                        const char *pattern, const char *generator, const char *unit) {
    const char *words[] = {rush_hot_refer(print, callee), generator, NULL, NULL, unit};
    for (int k = 0; k < node->expr_count && k < 2; k++)
        words[k + 2] = rush_hot_number(print, node->exprs[k]);
    return rush_hot_fill_in(print, pattern, words);
}

const char *rush_hot_draw(printer *print, const rush_node *node) {
    const char *generator = rush_hot_text(print, "generators[%" PRId64 "].state", node->attrs[0]);
    const bool wide = node->dtype == RUSH_F64;
    switch (node->op) {
    case RUSH_OP_PY_RANDOM:
        return call(print, node, RUSH_REFERENCE_TO(rush_python_random),
                    "((double (*)(rush_python_generator *))$0.function)($1)", generator, NULL);
    case RUSH_OP_PY_BITS:
        return call(print, node, RUSH_REFERENCE_TO(rush_python_bits),
                    "((int64_t (*)(rush_python_generator *, int))$0.function)($1, (int)$2)",
                    generator, NULL);
    case RUSH_OP_PY_BELOW:
        return call(print, node, RUSH_REFERENCE_TO(rush_python_below),
                    "((int64_t (*)(rush_python_generator *, int64_t))$0.function)($1, $2)",
                    generator, NULL);
    case RUSH_OP_NORMAL:
        if (node->attrs[0] == print->normals_generator)
            return call(print, node, RUSH_REFERENCE_TO(rush_take_normal_slowly),
                        "rush_take_normal(state->normals, $1, $2, $3, $0)", generator, NULL);
        return call(print, node, RUSH_REFERENCE_TO(rush_next_normal),
                    "__builtin_fma(((double (*)(rush_torch_generator *))$0.function)($1), $3, $2)",
                    generator, NULL);
    case RUSH_OP_EXPONENTIAL: {
        const char *unit = draw_unit(print, generator, RUSH_F64);
        return wide ? call(print, node, RUSH_REFERENCE_TO(rush_exponential_f64_of),
                           "((double (*)(double, double))$0.function)($4, $2)", generator, unit)
                    : call(print, node, RUSH_REFERENCE_TO(rush_exponential_f32_of),
                           "((float (*)(double, double))$0.function)($4, $2)", generator, unit);
    }
    case RUSH_OP_INTEGER: return draw_integer(print, generator, node);
    case RUSH_OP_BERNOULLI:
        return rush_hot_text(print, "%s < %s", draw_unit(print, generator, RUSH_F64),
                             rush_hot_number(print, node->exprs[0]));
    default: {
        const char *unit = draw_unit(print, generator, node->dtype);
        if (is_real(node->exprs[0], 0) && is_real(node->exprs[1], 1)) return unit;
        return rush_hot_text(print, "rush_spread_%s(%s, %s, %s)", rush_hot_type(node->dtype), unit,
                             rush_hot_number(print, node->exprs[0]),
                             rush_hot_number(print, node->exprs[1]));
    }
    }
}
