#include "cuda/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "codegen/arguments.h"
#include "reference/scalar.h"

const char rush_cuda_prelude[] = {
#include "cuda_prelude.inc"
    0};

enum {
    WARP = 32,
    BUSY_THREADS = 1 << 18, /* enough to keep a GPU's memory busy, */
    BYTES_IN_FLIGHT = 32,   /* if each of them asks for so much before it waits */
    MOST_UNROLLED = 8,
    MOST_UNROLLED_STATEMENTS = 256,
    UNKNOWN_COUNT = 1 << 20,
    LEAST_PER_THREAD = 8, /* elements that are worth a second run */
    FEWEST_SPLITS = 4,
    MOST_SPLITS = 1024,
    LONG_ROW = 2048,
};

typedef struct {
    rush_arena *arena;
    const rush_kernel *kernel;
    const rush_statement *statements;
    int kept;           /* how many loops are not reduced */
    int first_unrolled; /* this loop and those inside it have a coordinate for each `u` */
    int lanes;          /* how many threads work on a row */
    rush_cuda_source source;
    rush_writer out;
} printer;

/* Constants are part of the code: many GPUs are slow to divide by an argument, or to round one. */
static token number(printer *print, const rush_expr *expr) {
    if (!rush_is_constant(expr))
        return rush_number_argument(print->arena, &print->source.numbers, expr);
    if (expr->kind != RUSH_REAL) return rush_c_literal(expr->value.i);
    token made;
    (void)snprintf(made.text, sizeof made.text, "bitcast<f64>(0x%016" PRIx64 "ULL)",
                   (uint64_t)expr->value.i);
    return made;
}

/* Statements ----------------------------------------------------------------------------------- */

static void print_strides(printer *print, const rush_statement *access) {
    for (int d = 0; d < access->strides.rank; d++)
        if (!rush_is(access->strides.at[d], 0))
            rush_put(&print->out, " + i%d%s * %s", d, d < print->first_unrolled ? "" : "[u]",
                     number(print, access->strides.at[d]).text);
}

/* Opens a load or a store. `index` is the place of the argument that moves it, if it has one. */
static void print_access(printer *print, const char *verb, const rush_statement *access,
                         int index) {
    rush_put(&print->out, "%s<%s>(p%d, ", verb, rush_dtype_name(access->dtype),
             rush_pointer_argument(print->arena, &print->source.pointers, access));
    if (index < access->arg_count)
        rush_put(&print->out, "v%d[u]", access->args[index]);
    else
        rush_put(&print->out, "0");
    print_strides(print, access);
}

static void print_operation(printer *print, const rush_statement *statement) {
    rush_writer *out = &print->out;
    rush_dtype operand = print->statements[statement->args[0]].dtype;
    const char *type = rush_dtype_name(statement->dtype);
    bool casts = statement->op == RUSH_OP_CAST;
    if (casts && rush_is_narrow(operand))
        rush_put(out, "widen_%s", rush_dtype_name(operand));
    else if (casts && rush_is_narrow(statement->dtype))
        rush_put(out, "narrow_%s", type);
    else if (casts || statement->op == RUSH_OP_BITCAST)
        rush_put(out, "%s<%s>", rush_ops[statement->op].name, type);
    else
        rush_put(out, "op_%s", rush_ops[statement->op].name);
    for (int k = 0; k < statement->arg_count; k++)
        rush_put(out, "%sv%d[u]", k ? ", " : "(", statement->args[k]);
}

static void print_value(printer *print, const rush_statement *statement) {
    rush_writer *out = &print->out;
    const char *type = rush_dtype_name(statement->dtype);
    rush_put(out, "LET(%s, v%d, ", type, (int)(statement - print->statements));
    if (statement->op == RUSH_OP_LOAD) {
        rush_put(out, "!live[u] ? %s() : ", type);
        print_access(print, "load", statement, 0);
    } else if (statement->op == RUSH_OP_FILL) {
        rush_put(out, "cast<%s>(%s", type, number(print, statement->number).text);
    } else if (statement->op == RUSH_OP_IOTA) {
        rush_put(out, "(%s", number(print, statement->offset).text);
        print_strides(print, statement);
    } else {
        print_operation(print, statement);
    }
    rush_put_line(out, "));");
}

static bool reduces(const rush_statement *statement) {
    return rush_op_is(statement->op, RUSH_REDUCES);
}

static const char *total_type(const rush_statement *reduction) {
    bool widens = reduction->op == RUSH_OP_SUM && reduction->dtype == RUSH_F32;
    return rush_dtype_name(widens ? RUSH_F64 : reduction->dtype);
}

static const char *step_name(const rush_statement *reduction) {
    return rush_ops[rush_reduction_step(reduction->op, reduction->dtype)].name;
}

static bool is_direct_load(const rush_statement *statement) {
    return statement->op == RUSH_OP_LOAD && !statement->arg_count;
}

static bool is_effect(const rush_statement *statement) {
    return rush_statement_writes(statement) || statement->op == RUSH_OP_CHECK;
}

static void print_effect(printer *print, const rush_statement *statement) {
    rush_writer *out = &print->out;
    int id = (int)(statement - print->statements);
    rush_put(out, "EACH if (live[u]) ");
    if (reduces(statement)) {
        rush_put(out, "a%d = op_%s(a%d, (%s)", id, step_name(statement), id, total_type(statement));
    } else if (statement->op == RUSH_OP_CHECK) {
        rush_put(out, "check(");
    } else {
        print_access(print, "store", statement, 1);
        rush_put(out, ", ");
    }
    rush_put_line(out, "v%d[u]);", statement->args[0]);
}

/* Loads come first, so that they are waited for together. A store may overwrite what the iteration
 * loads, so the effects come last. */
static void print_statements(printer *print) {
    RUSH_EACH (statement, print->kernel->statements) {
        if (is_direct_load(statement)) print_value(print, statement);
    }
    RUSH_EACH (statement, print->kernel->statements) {
        if (!is_direct_load(statement) && !is_effect(statement)) print_value(print, statement);
    }
    RUSH_EACH (statement, print->kernel->statements) {
        if (is_effect(statement)) print_effect(print, statement);
    }
}

/* Loops ---------------------------------------------------------------------------------------- */

/* The iterations of loops `first` to `end`, or `unknown` if that depends on the run. */
static int64_t iterations(const printer *print, int first, int end, int64_t unknown) {
    int64_t count = 1;
    for (int d = first; d < end; d++) {
        const rush_expr *extent = print->kernel->extents.at[d];
        if (!rush_is_constant(extent) || __builtin_mul_overflow(count, extent->value.i, &count))
            return unknown;
    }
    return count;
}

/* Declares how often loops `first` to `end` run, and returns the type to count that in. Dividing
 * takes a GPU far longer in 64 bits. */
static const char *declare_count(printer *print, const char *name, int first, int end) {
    const char *type = iterations(print, first, end, INT64_MAX) < 1 << 30 ? "u32" : "i64";
    rush_put(&print->out, "const %s %s = (i64)1", type, name);
    for (int d = first; d < end; d++)
        rush_put(&print->out, " * %s", number(print, print->kernel->extents.at[d]).text);
    rush_put_line(&print->out, ";");
    return type;
}

static void print_coordinates(printer *print, const char *counter, int first, int end) {
    for (int d = first; d < end; d++) {
        bool unrolled = d >= print->first_unrolled;
        rush_put(&print->out, unrolled ? "LET(i64, i%d, %s[u]" : "const i64 i%d = %s", d, counter);
        for (int inner = end - 1; inner > d; inner--)
            rush_put(&print->out, " / %s", number(print, print->kernel->extents.at[inner]).text);
        if (d > first)
            rush_put(&print->out, " %% %s", number(print, print->kernel->extents.at[d]).text);
        rush_put_line(&print->out, unrolled ? ");" : ";");
    }
}

/* How many iterations a thread takes at once, out of at most `most`. */
static int unrolling(const printer *print, int64_t most) {
    int last = print->kernel->extents.rank - 1, bytes = 0, count = 1;
    RUSH_EACH (statement, print->kernel->statements) {
        if (statement->op == RUSH_OP_LOAD &&
            (statement->arg_count || last < 0 || !rush_is(statement->strides.at[last], 0)))
            bytes += (int)rush_dtype_size(statement->dtype);
    }
    most = RUSH_MIN(most, MOST_UNROLLED_STATEMENTS / RUSH_MAX(print->kernel->statements.count, 1));
    while (2 * count <= RUSH_MIN(most, MOST_UNROLLED) && count * bytes < BYTES_IN_FLIGHT)
        count *= 2;
    return count;
}

/* The iterations `next`, `next + step` and so on of the unrolled loops, which `name` counts. */
static void print_unrolled(printer *print, const char *type, const char *name, const char *step) {
    rush_put_line(&print->out, "LET(%s, %s, next + u * %s);", type, name, step);
    rush_put_line(&print->out, "LET(bool, live, !u || %s[u] < %ss);", name, name);
    print_coordinates(print, name, print->first_unrolled, print->kernel->extents.rank);
    print_statements(print);
}

static void print_elementwise(printer *print) {
    int unroll = unrolling(print, iterations(print, 0, print->kept, UNKNOWN_COUNT) / BUSY_THREADS);
    print->source.rows_per_block = unroll * RUSH_CUDA_BLOCK;
    rush_put_line(&print->out, "enum { UNROLL = %d, ROWS = UNROLL * BLOCK };", unroll);
    const char *type = declare_count(print, "rows", 0, print->kept);
    rush_open_block(
        &print->out,
        "for (%s next = blockIdx.x * ROWS + threadIdx.x; next < rows; next += gridDim.x * ROWS)",
        type);
    print_unrolled(print, type, "row", "BLOCK");
    rush_close_block(&print->out);
}

/* Reductions ----------------------------------------------------------------------------------- */

static int splits_for(int64_t rows, int64_t columns, int lanes) {
    int64_t splits =
        RUSH_MIN(BUSY_THREADS / RUSH_MAX(rows * lanes, 1), columns / lanes / LEAST_PER_THREAD);
    /* The second run should take no longer than the first. */
    splits = RUSH_MIN(splits, (int64_t)sqrt(2.0 * (double)columns));
    return splits < FEWEST_SPLITS ? 1 : (int)RUSH_MIN(splits, MOST_SPLITS);
}

/* Neighbouring threads should read neighbouring elements. Gives how many each of them reads. */
static int64_t shape_reduction(printer *print) {
    int rank = print->kernel->extents.rank;
    int64_t rows = RUSH_MIN(iterations(print, 0, print->kept, UNKNOWN_COUNT), UNKNOWN_COUNT);
    int64_t columns =
        iterations(print, print->kept, rank, rows < WARP ? UNKNOWN_COUNT : LONG_ROW - 1);
    bool along_rows = rows < WARP;
    RUSH_EACH (statement, print->kernel->statements) {
        along_rows |= statement->op == RUSH_OP_LOAD && rush_is(statement->strides.at[rank - 1], 1);
        print->source.partials += reduces(statement);
    }
    int lanes = 1;
    while (along_rows && lanes < WARP && 2 * (int64_t)lanes < columns) lanes *= 2;
    if (along_rows && columns >= (rows < WARP ? RUSH_CUDA_BLOCK : LONG_ROW))
        lanes = RUSH_CUDA_BLOCK;
    print->lanes = lanes;
    print->source.rows_per_block = RUSH_CUDA_BLOCK / lanes;
    print->source.splits = splits_for(rows, columns, lanes);
    return columns / lanes / print->source.splits;
}

static token identity(const rush_statement *reduction) {
    rush_number value = rush_reduction_identity(reduction->op, reduction->dtype);
    if (!rush_is_floating(reduction->dtype)) return rush_c_literal(value.i);
    if (!isinf(value.f)) return rush_c_literal((int64_t)value.f);
    return value.f < 0 ? (token){"bitcast<f32>(0xFF800000)"} : (token){"bitcast<f32>(0x7F800000)"};
}

typedef void reduction_printer(printer *print, const rush_statement *reduction, int id, int place);

static void each_reduction(printer *print, reduction_printer *emit) {
    int place = 0;
    RUSH_EACH (statement, print->kernel->statements) {
        if (reduces(statement))
            emit(print, statement, (int)(statement - print->statements), place++);
    }
}

static void begin_total(printer *print, const rush_statement *reduction, int id, int place) {
    (void)place;
    rush_put_line(&print->out, "%s a%d = %s;", total_type(reduction), id, identity(reduction).text);
}

static void add_partial(printer *print, const rush_statement *reduction, int id, int place) {
    rush_put_line(&print->out, "a%d = op_%s(a%d, load<%s>(partials + 8 * (%d * part + %d), 0));",
                  id, step_name(reduction), id, total_type(reduction), print->source.partials,
                  place);
}

static void combine_lanes(printer *print, const rush_statement *reduction, int id, int place) {
    (void)place;
    const char *type = total_type(reduction);
    rush_put_line(&print->out, "a%d = across<LANES>(a%d, [](%s a, %s b) { return op_%s(a, b); });",
                  id, id, type, type, step_name(reduction));
}

static void store_partial(printer *print, const rush_statement *reduction, int id, int place) {
    rush_put_line(&print->out, "store<%s>(partials + 8 * (%d * part + %d), 0, a%d);",
                  total_type(reduction), print->source.partials, place, id);
}

static void store_total(printer *print, const rush_statement *reduction, int id, int place) {
    (void)place;
    print_access(print, "store", reduction, 1);
    rush_put_line(&print->out, ", a%d);", id);
}

static void print_reduction(printer *print) {
    rush_writer *out = &print->out;
    int rank = print->kernel->extents.rank;
    int unroll = unrolling(print, shape_reduction(print));
    print->first_unrolled = print->kept;
    bool split = print->source.splits > 1;
    rush_put_line(out, "enum { LANES = %d, SPLITS = %d, UNROLL = %d, ROWS = BLOCK / LANES };",
                  print->lanes, print->source.splits, unroll);
    const char *row_type = declare_count(print, "rows", 0, print->kept);
    const char *column_type = declare_count(print, "columns", print->kept, rank);
    rush_put_line(out, "const u32 lane = threadIdx.x %% LANES;");
    rush_open_block(out,
                    "for (%s first = blockIdx.x * ROWS; first < rows; first += gridDim.x * ROWS)",
                    row_type);
    rush_put_line(out, "const %s row = first + threadIdx.x / LANES;", row_type);
    print_coordinates(print, "row", 0, print->kept);
    each_reduction(print, begin_total);
    rush_open_block(out,
                    "for (%s next = blockIdx.y * UNROLL * LANES + lane; %srow < rows && "
                    "next < columns; next += SPLITS * UNROLL * LANES)",
                    column_type, split ? "!second && " : "");
    print_unrolled(print, column_type, "column", "LANES");
    rush_close_block(out);
    if (split) {
        rush_open_block(out, "if (second && row < rows) _Pragma(\"unroll 16\") "
                             "for (u32 split = lane; split < SPLITS; split += LANES)");
        rush_put_line(out, "const i64 part = (i64)split * rows + row;");
        each_reduction(print, add_partial);
        rush_close_block(out);
    }
    each_reduction(print, combine_lanes);
    rush_put_line(out, "if (lane || row >= rows) continue;");
    if (split) {
        rush_open_block(out, "if (!second)");
        rush_put_line(out, "const i64 part = (i64)blockIdx.y * rows + row;");
        each_reduction(print, store_partial);
        rush_put_line(out, "continue;");
        rush_close_block(out);
    }
    each_reduction(print, store_total);
    rush_close_block(out);
}

/* Compaction ----------------------------------------------------------------------------------- */

/* Each block takes one stretch of the mask. The first run only counts, so that in the second a
 * block knows how many true elements come before its own. */
static void print_compaction(printer *print) {
    rush_writer *out = &print->out;
    const rush_statement *found = &print->statements[1];
    int rank = print->kernel->extents.rank;
    print->first_unrolled = rank;
    print->source.rows_per_block = 1;
    print->source.splits = print->source.second_splits =
        splits_for(1, iterations(print, 0, rank, UNKNOWN_COUNT), RUSH_CUDA_BLOCK);
    print->source.partials = 1;
    bool split = print->source.splits > 1;
    const char *type = declare_count(print, "elements", 0, rank);
    rush_put_line(out, "const %s length = elements / gridDim.y + 1;", type);
    rush_put_line(out, "const %s end = op_min<i64>((blockIdx.y + 1) * length, elements);", type);
    rush_put_line(out, "i64 count = 0;");
    if (split) {
        rush_put_line(out, "for (u32 k = threadIdx.x; second && k < blockIdx.y; k += BLOCK) "
                           "count += load<i64>(partials, k);");
        rush_put_line(out, "count = across<BLOCK>(count, [](i64 a, i64 b) { return a + b; });");
    }
    rush_open_block(out, "for (%s first = blockIdx.y * length; first < end; first += BLOCK)", type);
    rush_put_line(out, "const %s element = first + threadIdx.x;", type);
    print_coordinates(print, "element", 0, rank);
    rush_put(out, "const bool flag = element < end && ");
    print_access(print, "load", print->statements, 0);
    rush_put_line(out, ");");
    rush_put_line(out, "const i64 place = take_place(flag, count);");
    rush_put_line(out, "if (!flag%s) continue;", split ? " || !second" : "");
    for (int d = 0; d < rank; d++) {
        rush_put(out, "store<i64>(p%d, place * %s",
                 rush_pointer_argument(print->arena, &print->source.pointers, found),
                 number(print, found->strides.at[0]).text);
        rush_put_line(out, " + %d * %s, i%d);", d, number(print, found->strides.at[1]).text, d);
    }
    rush_close_block(out);
    if (split)
        rush_put_line(out, "if (!second && !threadIdx.x) store<i64>(partials, blockIdx.y, count);");
}

/* The whole kernel ----------------------------------------------------------------------------- */

static bool is_printable(const rush_kernel *kernel) {
    RUSH_EACH (statement, kernel->statements) {
        rush_op op = statement->op;
        if (!rush_op_is(op, RUSH_POINTWISE) && !rush_statement_writes(statement) &&
            op != RUSH_OP_LOAD && op != RUSH_OP_FILL && op != RUSH_OP_IOTA && op != RUSH_OP_CHECK &&
            op != RUSH_OP_NONZERO)
            return false;
    }
    return true;
}

static const char *with_arguments(const printer *print) {
    const rush_cuda_source *source = &print->source;
    rush_writer out = {0};
    int place = 0;
    rush_open_block(&out, "(const arguments<%d> given)",
                    RUSH_MAX(rush_cuda_argument_count(source), 1));
    for (int k = 0; k < source->pointers.count; k++)
        rush_put_line(&out, "char *const p%d = given.at[%d].p;", k, place++);
    for (int k = 0; k < source->numbers.count; k++) {
        char field = source->numbers.items[k]->kind == RUSH_REAL ? 'f' : 'i';
        rush_put_line(&out, "const %c64 s%d = given.at[%d].%c;", field, k, place++, field);
    }
    if (source->splits > 1) {
        rush_put_line(&out, "char *const partials = given.at[%d].p;", place);
        rush_put_line(&out, "const bool second = given.at[%d].i;", place + 1);
    }
    out.depth = 0;
    rush_put_line(&out, "%s}", print->out.text);
    const char *text = rush_arena_text(print->arena, out.text);
    free(out.text);
    return text;
}

rush_cuda_source rush_print_cuda(rush_arena *arena, const rush_kernel *kernel) {
    printer print = {.arena = arena,
                     .kernel = kernel,
                     .statements = kernel->statements.items,
                     .source = {.splits = 1, .second_splits = 1},
                     .out = {.depth = 1}};
    if (!is_printable(kernel)) return print.source;
    int count = kernel->statements.count;
    if (count && print.statements[count - 1].op == RUSH_OP_NONZERO) {
        print_compaction(&print);
    } else {
        print.kept = kernel->extents.rank - __builtin_popcount(kernel->reduced);
        (kernel->reduced ? print_reduction : print_elementwise)(&print);
    }
    print.source.rows = kernel->extents;
    print.source.rows.rank = print.kept;
    if (rush_cuda_argument_count(&print.source) <= RUSH_CUDA_MOST_ARGUMENTS)
        print.source.text = with_arguments(&print);
    free(print.out.text);
    return print.source;
}

void rush_cuda_define(rush_writer *out, const char *name, const char *text) {
    rush_put(out, "KERNEL %s%s", name, text);
}
