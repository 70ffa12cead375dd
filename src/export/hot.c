#include "export/hot.h"

#include <stdlib.h>
#include <string.h>

#include "standalone/interface.h"

enum {
    LEAST_GAIN = 250,        /* nanoseconds, of a function that has no loop */
    LONGEST_TEXT = 512 << 10 /* of a program's functions, after which it gets no more */
};

static bool is_any(const void *context, const rush_block *block) {
    (void)context, (void)block;
    return true;
}

static bool is_worth_its_text(const rush_hot_source *source) {
    double gain = 0;
    RUSH_EACH (block, source->blocks) gain += block->gain;
    return source->has_loop || gain >= LEAST_GAIN;
}

rush_hot_sources rush_choose_hot_functions(rush_arena *arena, const rush_program *program) {
    rush_hot_sources sources = {0};
    /* A join at which a function ends at once is left for another to begin at. */
    bool *is_served = RUSH_NEW(arena, bool, program->graph.block_count + 1);
    size_t length = 0;
    RUSH_EACH_BLOCK (start, program) {
        if ((start->parent && !start->is_join) || is_served[start->id] || length > LONGEST_TEXT)
            continue;
        const rush_hot_source source = rush_print_hot(arena, program, start, is_any, NULL);
        if (!is_worth_its_text(&source)) continue;
        RUSH_EACH (block, source.function.blocks) {
            if ((*block)->parent) is_served[(*block)->parent->id] = true;
        }
        length += strlen(source.definition);
        RUSH_PUSH(arena, sources, source);
    }
    return sources;
}

void rush_define_hot_code(rush_writer *out, int number, const rush_hot_source *source) {
    /* The printer spells each operation in full, even where its operands leave no choice. */
    static const char *const needless[] = {"unused-label",       "unused-but-set-variable",
                                           "uninitialized",      "tautological-compare",
                                           "type-limits",        "array-bounds",
                                           "overflow",           "div-by-zero",
                                           "bool-compare",       "constant-conversion",
                                           "literal-conversion", "constant-logical-operand"};
    rush_put_line(out,
                  "\n#pragma GCC diagnostic push\n#pragma GCC diagnostic ignored \"-Wpragmas\"");
    for (int k = 0; k < RUSH_COUNT_OF(needless); k++)
        rush_put_line(out, "#pragma GCC diagnostic ignored \"-W%s\"", needless[k]);
    rush_put_line(out, "static int hot_code_%d%s\n#pragma GCC diagnostic pop", number,
                  source->definition);
}

void rush_put_elementary_name(rush_writer *out, rush_op op, rush_dtype dtype) {
    rush_put(out, "%s_of_%s", rush_ops[op].name, rush_dtype_name(dtype));
}

void rush_define_elementary(rush_writer *out, rush_op op, rush_dtype dtype, rush_needs *needs) {
    const bool wide = dtype == RUSH_F64, is_binary = rush_ops[op].inputs == 2;
    const char *type = wide ? "double" : "float", *name = rush_dtype_name(dtype);
    needs->vectors[wide] = true;
    rush_put(out, "\nstatic %s ", type);
    rush_put_elementary_name(out, op, dtype);
    rush_put(out, "(%s a%s%s%s) {\n", type, is_binary ? ", " : "", is_binary ? type : "",
             is_binary ? " b" : "");
    rush_writer body = {.depth = 1};
    rush_put(&body, "return v_%s_%s(v_splat_%s(a)", rush_ops[op].name, name, name);
    if (is_binary) rush_put(&body, ", v_splat_%s(b)", name);
    rush_put_line(&body, ")[0];");
    rush_put_vector_code(out, body.text, wide);
    rush_put_line(out, "}");
    free(body.text);
}
