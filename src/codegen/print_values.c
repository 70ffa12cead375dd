#include <inttypes.h>
#include <stdio.h>

#include "codegen/printer.h"

token rush_c_size(printer *print, const rush_expr *expr) {
    return rush_is_constant(expr)
               ? rush_c_literal(expr->value.i)
               : rush_number_argument(print->arena, &print->source.numbers, expr);
}

static void print_element_number(printer *print, const rush_statement *access, const char *start) {
    rush_put(&print->out, "%s", start);
    for (int d = 0; d < access->strides.rank; d++)
        if (!rush_is(access->strides.at[d], 0))
            rush_put(&print->out, " + i%d * %s", d, rush_c_size(print, access->strides.at[d]).text);
}

static void print_address(printer *print, const rush_statement *access, const char *start) {
    rush_put(&print->out, "p%d + %" PRId64 " * (",
             rush_pointer_argument(print->arena, &print->source.pointers, access),
             rush_dtype_size(access->dtype));
    print_element_number(print, access, start);
    rush_put(&print->out, ")");
}

static token lane_stride(printer *print, const rush_statement *access) {
    return rush_c_size(print, access->strides.at[print->kernel->vector_loop]);
}

/* The same kind of access to the same rows, `distance` elements further on; or NULL. */
static const rush_statement *access_beside(const printer *print, const rush_statement *access,
                                           int64_t distance) {
    RUSH_EACH (other, print->kernel->statements) {
        if (other->op == access->op && other->memory == access->memory &&
            other->dtype == access->dtype && other->arg_count == access->arg_count &&
            rush_is(other->offset, access->offset->value.i + distance) &&
            rush_dims_equal(&other->strides, &access->strides))
            return other;
    }
    return NULL;
}

typedef struct {
    int length, column;
} short_row;

/* Accesses that together cover rows of 2 to 4 words move whole vectors. The length is 0 if not. */
static short_row row_around(const printer *print, const rush_statement *access) {
    const rush_expr *length = access->strides.at[print->kernel->vector_loop];
    if (!rush_is_constant(length) || length->value.i < 2 || length->value.i > 4 ||
        !rush_is_constant(access->offset) || rush_dtype_size(access->dtype) != 4 ||
        (access->op == RUSH_OP_LOAD && access->arg_count))
        return (short_row){0};
    short_row found = {(int)length->value.i, 0};
    while (access_beside(print, access, -found.column - 1)) found.column++;
    found.column %= found.length;
    for (int k = 0; k < found.length; k++)
        if (!access_beside(print, access, k - found.column)) return (short_row){0};
    return found;
}

static token index_of(const printer *print, const rush_statement *load) {
    token start = {"0"};
    if (load->arg_count)
        (void)snprintf(start.text, sizeof start.text,
                       print->kernel->wide ? "v_first_i64(v%d)" : "v%d", load->args[0]);
    return start;
}

void rush_print_first_address(printer *print, const rush_statement *access) {
    print_address(print, access, access->op == RUSH_OP_LOAD ? index_of(print, access).text : "0");
}

static void print_load(printer *print, const rush_statement *load) {
    const char *type = rush_dtype_name(load->dtype);
    if (load->arg_count && rush_varies_by_lane(print, &print->statements[load->args[0]])) {
        rush_put(&print->out, "v_gather_%s(", type);
        print_address(print, load, "0");
        rush_put(&print->out, ", v%d + v_iota_i64(0, %s), n)", load->args[0],
                 lane_stride(print, load).text);
        return;
    }
    const short_row whole = row_around(print, load);
    if (whole.length) {
        rush_put(&print->out, "(v_%s)v_load_column_of_%d(", type, whole.length);
        print_address(print, access_beside(print, load, -whole.column), "0");
        rush_put(&print->out, ", n, %d)", whole.column);
        return;
    }
    rush_put(&print->out, "v_load_%s(", type);
    print_address(print, load, index_of(print, load).text);
    rush_put(&print->out, ", %s, %s)", lane_stride(print, load).text,
             rush_varies_by_lane(print, load) ? "n" : "RUSH_LANES");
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

/* A choice between a value and zero is then a single AND. */
static bool is_chosen(const printer *print, int value) {
    RUSH_EACH (user, print->kernel->statements) {
        if (user->op == RUSH_OP_SELECT && (user->args[1] == value || user->args[2] == value))
            return true;
    }
    return false;
}

static void print_fill(printer *print, const rush_statement *fill) {
    const rush_expr *number = fill->number;
    const int id = (int)(fill - print->statements);
    bool fixed =
        rush_is_constant(number) && ((number->kind != RUSH_REAL && is_divisor(print, id)) ||
                                     (number->value.i == 0 && is_chosen(print, id)));
    rush_put(&print->out, "v_splat_%s(%s)", rush_dtype_name(fill->dtype),
             (fixed ? rush_c_literal(number->value.i)
                    : rush_number_argument(print->arena, &print->source.numbers, number))
                 .text);
}

static const char *comparison_sign(rush_op op) {
    return op == RUSH_OP_EQ ? "==" : op == RUSH_OP_NE ? "!=" : op == RUSH_OP_LT ? "<" : "<=";
}

/* Whether the truth comes from comparing 64-bit values, by at most `depth` steps of logic. */
static bool has_wide_mask(const printer *print, const rush_statement *truth, int depth) {
    const rush_statement *all = print->statements;
    if (rush_op_is(truth->op, RUSH_COMPARES))
        return rush_dtype_size(all[truth->args[0]].dtype) == 8;
    const bool is_logic =
        truth->op == RUSH_OP_AND || truth->op == RUSH_OP_OR || truth->op == RUSH_OP_XOR;
    return is_logic && depth > 0 && has_wide_mask(print, &all[truth->args[0]], depth - 1) &&
           has_wide_mask(print, &all[truth->args[1]], depth - 1);
}

static void print_wide_mask(printer *print, const rush_statement *truth) {
    if (rush_op_is(truth->op, RUSH_COMPARES)) {
        rush_put(&print->out, "(v_i64)(v%d %s v%d)", truth->args[0], comparison_sign(truth->op),
                 truth->args[1]);
        return;
    }
    rush_put(&print->out, "v_%s_i64(", rush_ops[truth->op].name);
    for (int k = 0; k < 2; k++) {
        print_wide_mask(print, &print->statements[truth->args[k]]);
        rush_put(&print->out, k ? ")" : ", ");
    }
}

static bool is_half(rush_dtype dtype) { return dtype == RUSH_F16 || dtype == RUSH_BF16; }

static bool load_casts(const printer *print, const rush_statement *cast) {
    const rush_statement *load = &print->statements[cast->args[0]];
    return cast->op == RUSH_OP_CAST && load->op == RUSH_OP_LOAD && is_half(load->dtype) &&
           !load->arg_count && rush_is(load->strides.at[print->kernel->vector_loop], 1);
}

static void print_operation(printer *print, const rush_statement *statement) {
    const rush_statement *last = &print->statements[statement->args[statement->arg_count - 1]];
    rush_dtype operand = last->dtype;
    if (load_casts(print, statement)) {
        rush_put(&print->out, "v_load_from_%s(", rush_dtype_name(operand));
        print_address(print, last, "0");
        rush_put(&print->out, ", n)");
        return;
    }
    if (statement->op == RUSH_OP_CAST && last->op == RUSH_OP_CAST && rush_is_narrow(operand)) {
        rush_put(&print->out, "v_round_as_%s(v%d)", rush_dtype_name(operand), last->args[0]);
        return;
    }
    const rush_statement *first = &print->statements[statement->args[0]];
    const bool selects = statement->op == RUSH_OP_SELECT && rush_dtype_size(operand) == 8;
    const bool counts =
        statement->op == RUSH_OP_CAST && operand == RUSH_BOOL && statement->dtype == RUSH_I64;
    if ((selects || counts) && has_wide_mask(print, first, 2)) {
        /* Truths have 32 bits, so the comparison's own mask saves narrowing and widening it. */
        if (selects)
            rush_put(&print->out, "v_select_where_%s(", rush_dtype_name(operand));
        else
            rush_put(&print->out, "v_neg_i64(");
        print_wide_mask(print, first);
        for (int k = 1; k < statement->arg_count; k++)
            rush_put(&print->out, ", v%d", statement->args[k]);
        rush_put(&print->out, ")");
        return;
    }
    rush_put(&print->out, "v_%s_%s", rush_ops[statement->op].name, rush_dtype_name(operand));
    if (statement->op == RUSH_OP_CAST || statement->op == RUSH_OP_BITCAST)
        rush_put(&print->out, "_%s", rush_dtype_name(statement->dtype));
    for (int k = 0; k < statement->arg_count; k++)
        rush_put(&print->out, "%sv%d", k ? ", " : "(", statement->args[k]);
    rush_put(&print->out, ")");
}

static void print_prefetch(printer *print, const rush_statement *load) {
    rush_put(&print->out, "v_prefetch(");
    print_address(print, load, "0");
    rush_put_line(&print->out, ", (end - begin) * %s * %" PRId64 ");",
                  rush_c_size(print, load->strides.at[print->kernel->row_loops - 1]).text,
                  rush_dtype_size(load->dtype));
}

static void print_scalar(printer *print, const rush_statement *statement) {
    rush_put(&print->out, "const rush_i64 v%d = ", (int)(statement - print->statements));
    if (statement->op == RUSH_OP_LOAD) {
        rush_put(&print->out, "*(const rush_i64 *)(");
        print_address(print, statement, index_of(print, statement).text);
    } else if (statement->op == RUSH_OP_FILL) {
        rush_put(
            &print->out, "(%s",
            rush_number_argument(print->arena, &print->source.numbers, statement->number).text);
    } else if (statement->op == RUSH_OP_IOTA) {
        rush_put(&print->out, "(");
        print_element_number(
            print, statement,
            rush_number_argument(print->arena, &print->source.numbers, statement->offset).text);
    } else {
        rush_put(&print->out, "rush_index_%s", rush_ops[statement->op].name);
        for (int k = 0; k < statement->arg_count; k++)
            rush_put(&print->out, "%sv%d", k ? ", " : "(", statement->args[k]);
    }
    rush_put_line(&print->out, ");");
}

void rush_print_value(printer *print, const rush_statement *statement) {
    if (!print->kernel->wide && rush_is_index(print->kernel, statement)) {
        if (!rush_widens_for_store(print->kernel, statement)) print_scalar(print, statement);
        return;
    }
    if (statement->prefetches) print_prefetch(print, statement);
    rush_put(&print->out, "const v_%s v%d = ", rush_dtype_name(statement->dtype),
             (int)(statement - print->statements));
    if (statement->op == RUSH_OP_LOAD) {
        print_load(print, statement);
    } else if (statement->op == RUSH_OP_FILL) {
        print_fill(print, statement);
    } else if (statement->op == RUSH_OP_IOTA) {
        rush_put(&print->out, "v_iota_%s(", rush_dtype_name(statement->dtype));
        print_element_number(
            print, statement,
            rush_number_argument(print->arena, &print->source.numbers, statement->offset).text);
        rush_put(&print->out, ", %s)", lane_stride(print, statement).text);
    } else {
        print_operation(print, statement);
    }
    rush_put_line(&print->out, ";");
}

void rush_print_check(printer *print, const rush_statement *check, const char *lanes) {
    const rush_statement *truth = &print->statements[check->args[0]];
    if (has_wide_mask(print, truth, 2)) {
        rush_put(&print->out, "ok &= v_all_where(");
        print_wide_mask(print, truth);
    } else {
        rush_put(&print->out, "ok &= v_all(v%d", check->args[0]);
    }
    rush_put_line(&print->out, ", %s);", lanes);
}

void rush_begin_store(printer *print, const rush_statement *store, bool one_lane) {
    rush_put(&print->out, "v_store_%s(", rush_dtype_name(store->dtype));
    print_address(print, store, "0");
    bool single = one_lane || rush_is(store->strides.at[print->kernel->vector_loop], 0);
    rush_put(&print->out, ", %s, %s, ", single ? "1" : lane_stride(print, store).text,
             single ? "1" : "n");
}

static bool store_casts(const printer *print, const rush_statement *store) {
    const rush_statement *cast = &print->statements[store->args[0]];
    if (!print->kernel->wide && rush_widens_for_store(print->kernel, cast)) return true;
    return cast->op == RUSH_OP_CAST && is_half(cast->dtype) &&
           rush_is(store->strides.at[print->kernel->vector_loop], 1);
}

void rush_print_store(printer *print, const rush_statement *store) {
    const short_row whole = row_around(print, store);
    if (store_casts(print, store)) {
        rush_put(&print->out, "v_store_as_%s(", rush_dtype_name(store->dtype));
        print_address(print, store, "0");
        rush_put_line(&print->out, ", n, v%d);", print->statements[store->args[0]].args[0]);
    } else if (store->bypasses) {
        rush_put(&print->out, "v_bypass_f32(");
        print_address(print, store, "0");
        rush_put_line(&print->out, ", n, v%d);", store->args[0]);
    } else if (!whole.length) {
        rush_begin_store(print, store, false);
        rush_put_line(&print->out, "v%d);", store->args[0]);
    } else if (whole.column == 0) {
        rush_put(&print->out, "v_store_rows_of_%d(", whole.length);
        print_address(print, store, "0");
        rush_put(&print->out, ", n");
        for (int k = 0; k < whole.length; k++)
            rush_put(&print->out, ", (v_i32)v%d", access_beside(print, store, k)->args[0]);
        rush_put_line(&print->out, ");");
    }
}
