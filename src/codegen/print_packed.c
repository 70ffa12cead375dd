/* A kernel spends 32 bits of a vector on each element. If its inner loop only moves or combines
 * narrower ones, a loop in front of it takes them a whole register at a time. */
#include <stdio.h>

#include "codegen/printer.h"

enum { SHORTEST_PACKED = 32, WORTH_PACKING = 1024 }; /* elements of the loop, and of the kernel */

static const rush_statement *operand(const printer *print, const rush_statement *user, int k) {
    return &print->statements[user->args[k]];
}

static bool is_short_shift(const rush_statement *count) {
    return count->op == RUSH_OP_FILL && rush_is_constant(count->number) &&
           count->number->kind == RUSH_INT && (uint64_t)count->number->value.i < 8;
}

/* The operator of C that does the same to packed elements, or NULL. */
static const char *sign_of(const printer *print, const rush_statement *statement) {
    const bool shifts = statement->dtype == RUSH_U8 && statement->arg_count == 2 &&
                        is_short_shift(operand(print, statement, 1));
    switch (statement->op) {
    case RUSH_OP_AND: return "&";
    case RUSH_OP_OR: return "|";
    case RUSH_OP_XOR: return "^";
    case RUSH_OP_ADD: return "+";
    case RUSH_OP_SUB: return "-";
    case RUSH_OP_EQ: return "==";
    case RUSH_OP_NE: return "!=";
    case RUSH_OP_SHL: return shifts ? "<<" : NULL;
    case RUSH_OP_SHR: return shifts ? ">>" : NULL;
    default: return NULL;
    }
}

static bool can_be_packed(const printer *print, const rush_statement *statement, int64_t size) {
    if (rush_dtype_size(statement->dtype) != size) return false;
    if (statement->memory && !rush_is(statement->strides.at[print->kernel->vector_loop], 1))
        return false;
    switch (statement->op) {
    case RUSH_OP_LOAD: /* an index that varies has another size */
    case RUSH_OP_STORE:
    case RUSH_OP_BITCAST:
    case RUSH_OP_SELECT:
    case RUSH_OP_NOT: return true;
    default:
        if (statement->op != RUSH_OP_CAST && !sign_of(print, statement)) return false;
        return !rush_is_floating(statement->dtype) &&
               !rush_is_floating(operand(print, statement, 0)->dtype) &&
               rush_dtype_size(operand(print, statement, 0)->dtype) == size;
    }
}

/* The bits of each element, or 0 if the kernel cannot be packed. */
static int packed_bits(const printer *print) {
    const rush_kernel *kernel = print->kernel;
    if (kernel->reduced || kernel->vector_loop != kernel->extents.rank - 1 ||
        rush_typical(kernel->extents.at[kernel->vector_loop]) < SHORTEST_PACKED ||
        rush_typical_count(&kernel->extents) < WORTH_PACKING)
        return 0;
    int64_t size = 0;
    RUSH_EACH (statement, kernel->statements) {
        if (statement->op == RUSH_OP_CHECK && rush_varies_by_lane(print, statement)) return 0;
        if (statement->op != RUSH_OP_STORE && !rush_varies_by_lane(print, statement)) continue;
        if (!size) size = rush_dtype_size(statement->dtype);
        if (size > 2 || !can_be_packed(print, statement, size)) return 0;
    }
    return 8 * (int)size;
}

static token packed_operand(const printer *print, const rush_statement *user, int k, int bits) {
    token name;
    if (rush_varies_by_lane(print, operand(print, user, k)))
        (void)snprintf(name.text, sizeof name.text, "v%d", user->args[k]);
    else
        (void)snprintf(name.text, sizeof name.text, "v_repeat_%d(v%d)", bits, user->args[k]);
    return name;
}

static void print_packed_value(printer *print, const rush_statement *statement, int bits) {
    rush_writer *out = &print->out;
    token args[3] = {0};
    for (int k = 0; k < statement->arg_count; k++)
        args[k] = packed_operand(print, statement, k, bits);
    const char *first = args[0].text;
    const bool converts = statement->op == RUSH_OP_LOAD || statement->op == RUSH_OP_CAST;
    rush_put(out, "const v_packed_%d v%d = (v_packed_%d)(", bits,
             (int)(statement - print->statements), bits);
    if (statement->op == RUSH_OP_LOAD) {
        rush_put(out, "*(const v_packed_%d *)(", bits);
        rush_print_first_address(print, statement);
        rush_put(out, ")");
    } else if (statement->op == RUSH_OP_CAST) {
        const bool of_truth = operand(print, statement, 0)->dtype == RUSH_BOOL;
        rush_put(out, of_truth ? "(%s & 1)" : "%s", first);
    } else if (statement->op == RUSH_OP_NOT || statement->op == RUSH_OP_BITCAST) {
        rush_put(out, statement->op == RUSH_OP_NOT ? "~%s" : "%s", first);
    } else if (statement->op == RUSH_OP_SELECT) {
        rush_put(out, "(%s & %s) | (~%s & %s)", first, args[1].text, first, args[2].text);
    } else {
        if (statement->op == RUSH_OP_SHL || statement->op == RUSH_OP_SHR)
            args[1] = rush_c_literal(operand(print, statement, 1)->number->value.i);
        rush_put(out, "%s %s %s", first, sign_of(print, statement), args[1].text);
    }
    rush_put_line(out, converts && statement->dtype == RUSH_BOOL ? " != 0);" : ");");
}

static void print_packed_store(printer *print, const rush_statement *store, int bits) {
    rush_put(&print->out, "*(v_packed_%d *)(", bits);
    rush_print_first_address(print, store);
    rush_put_line(&print->out, ") = %s%s;", packed_operand(print, store, 0, bits).text,
                  store->dtype == RUSH_BOOL ? " & 1" : "");
}

bool rush_print_packed_loop(printer *print, token *begin, token end) {
    const int bits = packed_bits(print);
    if (!bits) return false;
    rush_writer *out = &print->out;
    rush_put_line(out, "const rush_i64 step = RUSH_VECTOR_BYTES / %d;", bits / 8);
    rush_put_line(out, "const rush_i64 rest = %s - ((%s - %s) & (step - 1));", end.text, end.text,
                  begin->text);
    const int loop = print->kernel->vector_loop;
    rush_put_line(out, "RUSH_PARTLY_UNROLLED");
    rush_open_block(out, "for (rush_i64 i%d = %s; i%d < rest; i%d += step)", loop, begin->text,
                    loop, loop);
    RUSH_EACH (statement, print->kernel->statements) {
        if (statement->op != RUSH_OP_STORE && rush_varies_by_lane(print, statement))
            print_packed_value(print, statement, bits);
    }
    RUSH_EACH (statement, print->kernel->statements) {
        if (statement->op == RUSH_OP_CHECK) rush_print_check(print, statement, "1");
        if (statement->op == RUSH_OP_STORE) print_packed_store(print, statement, bits);
    }
    rush_close_block(out);
    *begin = (token){"rest"};
    return true;
}
