#include "codegen/print_c.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "reference/scalar.h"
#include "support/text.h"

typedef struct {
    rush_arena *arena;
    const rush_kernel *kernel;
    const rush_statement *statements;
    rush_source source;
    rush_writer out;
} printer;

/* A short piece of C, returned by value so that it can be an argument of a line. */
typedef struct {
    char text[48];
} token;

static token literal(int64_t value) {
    token made;
    if (value == INT64_MIN) return (token){"(-0x7fffffffffffffff - 1)"};
    (void)snprintf(made.text, sizeof made.text, "%" PRId64, value);
    return made;
}

static token argument(printer *print, const rush_expr *number) {
    int place = 0;
    while (place < print->source.numbers.count && print->source.numbers.items[place] != number)
        place++;
    if (place == print->source.numbers.count)
        RUSH_PUSH(print->arena, print->source.numbers, number);
    token made;
    (void)snprintf(made.text, sizeof made.text, "s%d", place);
    return made;
}

/* A size or a stride. Constant ones are part of the code. */
static token size(printer *print, const rush_expr *expr) {
    return rush_is_constant(expr) ? literal(expr->value.i) : argument(print, expr);
}

static int pointer(printer *print, const rush_statement *access) {
    for (int k = 0; k < print->source.pointers.count; k++) {
        const rush_statement *known = print->source.pointers.items[k];
        if (known->memory == access->memory && known->offset == access->offset &&
            known->dtype == access->dtype)
            return k;
    }
    RUSH_PUSH(print->arena, print->source.pointers, access);
    return print->source.pointers.count - 1;
}

static void print_element_number(printer *print, const rush_statement *access, const char *start) {
    rush_put(&print->out, "%s", start);
    for (int d = 0; d < access->strides.rank; d++)
        if (!rush_is(access->strides.at[d], 0))
            rush_put(&print->out, " + i%d * %s", d, size(print, access->strides.at[d]).text);
}

static void print_address(printer *print, const rush_statement *access, const char *start) {
    rush_put(&print->out, "p%d + %" PRId64 " * (", pointer(print, access),
             rush_dtype_size(access->dtype));
    print_element_number(print, access, start);
    rush_put(&print->out, ")");
}

static token lane_stride(printer *print, const rush_statement *access) {
    return size(print, access->strides.at[print->kernel->vector_loop]);
}

static bool varies_by_lane(const printer *print, const rush_statement *statement) {
    return statement->varies >> print->kernel->vector_loop & 1;
}

static void print_load(printer *print, const rush_statement *load) {
    const char *type = rush_dtype_name(load->dtype);
    if (load->arg_count && varies_by_lane(print, &print->statements[load->args[0]])) {
        rush_put(&print->out, "v_gather_%s(", type);
        print_address(print, load, "0");
        rush_put(&print->out, ", v%d + v_iota(0, %s), n)", load->args[0],
                 lane_stride(print, load).text);
        return;
    }
    token start = {"0"};
    if (load->arg_count)
        (void)snprintf(start.text, sizeof start.text, "v_first_i64(v%d)", load->args[0]);
    rush_put(&print->out, "v_load_%s(", type);
    print_address(print, load, start.text);
    rush_put(&print->out, ", %s, %s)", lane_stride(print, load).text,
             varies_by_lane(print, load) ? "n" : "RUSH_LANES");
}

/* The C compiler turns these into multiplications and fixed shifts when it can see the number. */
static bool is_divisor(const printer *print, int value) {
    RUSH_EACH (user, print->kernel->statements) {
        bool divides = user->op == RUSH_OP_DIV || user->op == RUSH_OP_REM ||
                       user->op == RUSH_OP_SHL || user->op == RUSH_OP_SHR;
        if (divides && user->args[1] == value && !rush_is_floating(user->dtype)) return true;
    }
    return false;
}

static void print_fill(printer *print, const rush_statement *fill) {
    const rush_expr *number = fill->number;
    bool fixed = rush_is_constant(number) && number->kind != RUSH_REAL &&
                 is_divisor(print, (int)(fill - print->statements));
    rush_put(&print->out, "v_splat_%s(%s)", rush_dtype_name(fill->dtype),
             (fixed ? literal(number->value.i) : argument(print, number)).text);
}

static void print_operation(printer *print, const rush_statement *statement) {
    rush_dtype operand = print->statements[statement->args[statement->arg_count - 1]].dtype;
    rush_put(&print->out, "v_%s_%s", rush_ops[statement->op].name, rush_dtype_name(operand));
    if (statement->op == RUSH_OP_CAST || statement->op == RUSH_OP_BITCAST)
        rush_put(&print->out, "_%s", rush_dtype_name(statement->dtype));
    for (int k = 0; k < statement->arg_count; k++)
        rush_put(&print->out, "%sv%d", k ? ", " : "(", statement->args[k]);
    rush_put(&print->out, ")");
}

static void print_value(printer *print, const rush_statement *statement) {
    rush_put(&print->out, "const v_%s v%d = ", rush_dtype_name(statement->dtype),
             (int)(statement - print->statements));
    if (statement->op == RUSH_OP_LOAD) {
        print_load(print, statement);
    } else if (statement->op == RUSH_OP_FILL) {
        print_fill(print, statement);
    } else if (statement->op == RUSH_OP_IOTA) {
        rush_put(&print->out, "v_iota(");
        print_element_number(print, statement, argument(print, statement->offset).text);
        rush_put(&print->out, ", %s)", lane_stride(print, statement).text);
    } else {
        print_operation(print, statement);
    }
    rush_put_line(&print->out, ";");
}

static bool lanes_are_reduced(const printer *print) {
    return print->kernel->reduced >> print->kernel->vector_loop & 1;
}

static bool sums_wide(const rush_statement *reduction) {
    return reduction->op == RUSH_OP_SUM && reduction->dtype == RUSH_F32;
}

static token identity(const rush_statement *reduction) {
    rush_number value = rush_reduction_identity(reduction->op, reduction->dtype);
    if (!rush_is_floating(reduction->dtype)) return literal(value.i);
    if (!isinf(value.f)) return literal((int64_t)value.f);
    return value.f < 0 ? (token){"-__builtin_inf()"} : (token){"__builtin_inf()"};
}

static const char *step_name(const rush_statement *reduction) {
    return rush_ops[rush_reduction_step(reduction->op, reduction->dtype)].name;
}

static void print_accumulator(printer *print, const rush_statement *reduction, int id) {
    const char *type = rush_dtype_name(reduction->dtype);
    if (sums_wide(reduction))
        rush_put_line(&print->out, "v_total a%d = v_total_zero();", id);
    else
        rush_put_line(&print->out, "v_%s a%d = v_splat_%s(%s);", type, id, type,
                      identity(reduction).text);
}

static void print_accumulation(printer *print, const rush_statement *reduction, int id) {
    const char *type = rush_dtype_name(reduction->dtype);
    if (sums_wide(reduction))
        rush_put(&print->out, "a%d = v_total_add(a%d, ", id, id);
    else
        rush_put(&print->out, "a%d = v_%s_%s(a%d, ", id, step_name(reduction), type, id);
    if (lanes_are_reduced(print))
        rush_put_line(&print->out, "v_live_%s(v%d, v_splat_%s(%s), n));", type, reduction->args[0],
                      type, identity(reduction).text);
    else
        rush_put_line(&print->out, "v%d);", reduction->args[0]);
}

static void begin_store(printer *print, const rush_statement *store, bool one_lane) {
    rush_put(&print->out, "v_store_%s(", rush_dtype_name(store->dtype));
    print_address(print, store, "0");
    bool single = one_lane || rush_is(store->strides.at[print->kernel->vector_loop], 0);
    rush_put(&print->out, ", %s, %s, ", single ? "1" : lane_stride(print, store).text,
             single ? "1" : "n");
}

static void print_total(printer *print, const rush_statement *reduction, int id) {
    bool across = lanes_are_reduced(print);
    const char *type = rush_dtype_name(reduction->dtype);
    if (sums_wide(reduction))
        rush_put_line(&print->out, "const v_f32 v%d = v_total_%s(a%d);", id,
                      across ? "across" : "lanes", id);
    else if (across)
        rush_put_line(&print->out, "const v_%s v%d = v_across_%s_%s(a%d);", type, id,
                      step_name(reduction), type, id);
    else
        rush_put_line(&print->out, "const v_%s v%d = a%d;", type, id, id);
    begin_store(print, reduction, across);
    rush_put_line(&print->out, "v%d);", id);
}

static void each_reduction(printer *print, void (*emit)(printer *, const rush_statement *, int)) {
    RUSH_EACH (statement, print->kernel->statements) {
        if (rush_op_is(statement->op, RUSH_REDUCES))
            emit(print, statement, (int)(statement - print->statements));
    }
}

static void print_effects(printer *print) {
    each_reduction(print, print_accumulation);
    RUSH_EACH (statement, print->kernel->statements) {
        if (statement->op == RUSH_OP_CHECK)
            rush_put_line(&print->out, "ok &= v_all(v%d, n);", statement->args[0]);
        if (statement->op != RUSH_OP_STORE) continue;
        begin_store(print, statement, false);
        rush_put_line(&print->out, "v%d);", statement->args[0]);
    }
}

/* Prints the values that need one of the loops from `outer` up to `depth`, and no deeper one. */
static void print_values(printer *print, int outer, int depth) {
    RUSH_EACH (statement, print->kernel->statements) {
        bool here = statement->varies >> depth == 0 && (depth == 0 || statement->varies >> outer);
        if (here && !rush_statement_writes(statement) && statement->op != RUSH_OP_CHECK)
            print_value(print, statement);
    }
}

static void open_loop(printer *print, int loop) {
    rush_writer *out = &print->out;
    bool vector = loop == print->kernel->vector_loop;
    token end = loop ? size(print, print->kernel->extents.at[loop]) : (token){"end"};
    rush_open_block(out, "for (rush_i64 i%d = %s; i%d < %s; i%d += %s)", loop, loop ? "0" : "begin",
                    loop, end.text, loop, vector ? "RUSH_LANES" : "1");
    if (!vector) return;
    rush_put(out, "const int n = ");
    if (loop && rush_is_constant(print->kernel->extents.at[loop]))
        rush_put(out, "%s %% RUSH_LANES && ", end.text);
    rush_put_line(out, "%s - i%d < RUSH_LANES ? (int)(%s - i%d) : RUSH_LANES;", end.text, loop,
                  end.text, loop);
}

static void open_rows(printer *print) {
    rush_open_block(&print->out, "for (rush_i64 row = begin; row < end; row++)");
    rush_put_line(&print->out, "rush_i64 i0 = row;");
    for (int d = print->kernel->row_loops - 1; d > 0; d--) {
        token extent = size(print, print->kernel->extents.at[d]);
        rush_put_line(&print->out, "const rush_i64 i%d = i0 %% %s;", d, extent.text);
        rush_put_line(&print->out, "i0 /= %s;", extent.text);
    }
}

static void print_nest(printer *print, int loop) {
    const rush_kernel *kernel = print->kernel;
    if (loop == kernel->extents.rank) {
        print_effects(print);
        return;
    }
    bool begins_reduction = (kernel->reduced & -kernel->reduced) == 1U << loop;
    if (begins_reduction) each_reduction(print, print_accumulator);
    int inner = loop ? loop + 1 : kernel->row_loops;
    if (inner > loop + 1)
        open_rows(print);
    else
        open_loop(print, loop);
    print_values(print, loop, inner);
    print_nest(print, inner);
    rush_close_block(&print->out);
    if (begins_reduction) each_reduction(print, print_total);
}

rush_source rush_print_c(rush_arena *arena, const rush_kernel *kernel) {
    printer print = {arena, kernel, kernel->statements.items, {.wide = kernel->wide}, {.depth = 1}};
    print_values(&print, 0, 0);
    print_nest(&print, 0);

    rush_writer out = {.depth = 1};
    for (int k = 0; k < print.source.pointers.count; k++)
        rush_put_line(&out, "char *const p%d = pointers[%d];", k, k);
    for (int k = 0; k < print.source.numbers.count; k++) {
        bool real = print.source.numbers.items[k]->kind == RUSH_REAL;
        rush_put_line(&out, "const %s s%d = numbers[%d].%c;", real ? "double" : "rush_i64", k, k,
                      real ? 'f' : 'i');
    }
    rush_put_line(&out, "int ok = 1;\n%s    return ok;", print.out.text);
    print.source.body = rush_arena_text(arena, out.text);
    free(out.text);
    free(print.out.text);
    return print.source;
}
