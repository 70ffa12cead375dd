#include "codegen/print_c.h"

#include <math.h>
#include <stdlib.h>

#include "codegen/printer.h"
#include "reference/scalar.h"

enum {
    RUN = 16,      /* steps whose terms are added up in f32 before they join a total */
    COLUMNS = 512, /* of a block whose totals wait in memory while ROWS_AT_ONCE rows are read */
    ROWS_AT_ONCE = 8,
    WORTH_A_TAIL = 1024, /* elements that pay for compiling a loop's body twice */
    WORTH_UNROLLING = 4096,
    LONGEST_UNROLLED = 12, /* statements */
};

static bool lanes_are_reduced(const printer *print) {
    return print->kernel->reduced >> print->kernel->vector_loop & 1;
}

/* Eager sums products and exponentials in f32, and a few at a time may be here. Other terms may be
 * on their way to a norm's mean, which must be exact when they are all equal. */
static bool may_sum_narrow(const printer *print, const rush_statement *reduction) {
    if (reduction->op != RUSH_OP_SUM || reduction->dtype != RUSH_F32 || print->kernel->may_regroup)
        return false;
    const rush_statement *all = print->statements, *term = &all[reduction->args[0]];
    if (term->op != RUSH_OP_MUL) return term->op == RUSH_OP_EXP;
    RUSH_EACH (store, print->kernel->statements) {
        if (store->op == RUSH_OP_STORE && store->args[0] == reduction->args[0]) return false;
    }
    return all[term->args[0]].varies & all[term->args[1]].varies & print->kernel->reduced;
}

static bool reduces_few(const printer *print) {
    const rush_dims *extents = &print->kernel->extents;
    double terms = 1;
    for (int d = 0; d < extents->rank; d++) {
        if (!(print->kernel->reduced >> d & 1)) continue;
        if (!rush_is_constant(extents->at[d])) return false;
        terms *= (double)extents->at[d]->value.i;
    }
    return terms <= (lanes_are_reduced(print) ? 8 * RUN : RUN);
}

static bool sums_wide(const printer *print, const rush_statement *reduction) {
    return reduction->op == RUSH_OP_SUM && reduction->dtype == RUSH_F32 &&
           !(may_sum_narrow(print, reduction) && reduces_few(print));
}

static bool sums_in_runs(const printer *print, const rush_statement *reduction) {
    return may_sum_narrow(print, reduction) && !reduces_few(print);
}

static token identity(const rush_statement *reduction) {
    rush_number value = rush_reduction_identity(reduction->op, reduction->dtype);
    if (!rush_is_floating(reduction->dtype)) return rush_c_literal(value.i);
    if (!isinf(value.f)) return rush_c_literal((int64_t)value.f);
    return value.f < 0 ? (token){"-__builtin_inf()"} : (token){"__builtin_inf()"};
}

static const char *step_name(const rush_statement *reduction) {
    return rush_ops[rush_reduction_step(reduction->op, reduction->dtype)].name;
}

static const char *accumulator_type(const printer *print, const rush_statement *reduction) {
    return sums_wide(print, reduction) ? "total" : rush_dtype_name(reduction->dtype);
}

static void print_accumulator(printer *print, const rush_statement *reduction, int id) {
    const char *type = accumulator_type(print, reduction);
    rush_put(&print->out, "v_%s a%d = ", type, id);
    if (print->kernel->by_columns) rush_put(&print->out, "top ? t%d[column] : ", id);
    if (sums_wide(print, reduction))
        rush_put_line(&print->out, "v_total_zero();");
    else
        rush_put_line(&print->out, "v_splat_%s(%s);", type, identity(reduction).text);
}

static void print_accumulation(printer *print, const rush_statement *reduction, int id) {
    const char *type = rush_dtype_name(reduction->dtype);
    if (print->group) {
        rush_put_line(&print->out, "g%d[k] = v%d;", id, reduction->args[0]);
        return;
    }
    if (print->in_run && sums_in_runs(print, reduction))
        rush_put(&print->out, "r%d = v_add_f32(r%d, ", id, id);
    else if (sums_wide(print, reduction))
        rush_put(&print->out, "a%d = v_total_add(a%d, ", id, id);
    else
        rush_put(&print->out, "a%d = v_%s_%s(a%d, ", id, step_name(reduction), type, id);
    if (lanes_are_reduced(print))
        rush_put_line(&print->out, "v_live_%s(v%d, v_splat_%s(%s), n));", type, reduction->args[0],
                      type, identity(reduction).text);
    else
        rush_put_line(&print->out, "v%d);", reduction->args[0]);
}

static void print_total(printer *print, const rush_statement *reduction, int id) {
    bool across = lanes_are_reduced(print);
    const char *type = rush_dtype_name(reduction->dtype);
    if (sums_wide(print, reduction))
        rush_put_line(&print->out, "const v_f32 v%d = v_total_%s(a%d);", id,
                      across ? "across" : "lanes", id);
    else if (across)
        rush_put_line(&print->out, "const v_%s v%d = v_across_%s_%s(a%d);", type, id,
                      step_name(reduction), type, id);
    else
        rush_put_line(&print->out, "const v_%s v%d = a%d;", type, id, id);
    rush_begin_store(print, reduction, across);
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
        if (statement->op == RUSH_OP_CHECK) rush_print_check(print, statement, "n");
        if (statement->op == RUSH_OP_STORE) rush_print_store(print, statement);
    }
}

/* Prints the values that need one of the loops from `outer` up to `depth`, and no deeper one. */
static void print_values(printer *print, int outer, int depth) {
    RUSH_EACH (statement, print->kernel->statements) {
        bool here = statement->varies >> depth == 0 && (depth == 0 || statement->varies >> outer);
        if (here && !rush_statement_writes(statement) && statement->op != RUSH_OP_CHECK)
            rush_print_value(print, statement);
    }
}

static void open_rows(printer *print) {
    rush_open_block(&print->out, "for (rush_i64 row = begin; row < end; row++)");
    rush_put_line(&print->out, "rush_i64 i0 = row;");
    for (int d = print->kernel->row_loops - 1; d > 0; d--) {
        token extent = rush_c_size(print, print->kernel->extents.at[d]);
        rush_put_line(&print->out, "const rush_i64 i%d = i0 %% %s;", d, extent.text);
        rush_put_line(&print->out, "i0 /= %s;", extent.text);
    }
}

static void print_nest(printer *print, int loop);

/* Ends a block that has been opened for the loops from `loop` up to `inner`. */
static void print_body(printer *print, int loop, int inner) {
    print_values(print, loop, inner);
    print_nest(print, inner);
    rush_close_block(&print->out);
}

static bool has_at_least(const rush_kernel *kernel, double elements) {
    return !rush_dims_constant(&kernel->extents) ||
           rush_typical_count(&kernel->extents) >= elements;
}

/* Where a loop goes from and to. If `whole`, that is a whole number of steps. */
typedef struct {
    token begin, end;
    const char *step;
    bool whole, is_short;
} stretch;

static void print_steps(printer *print, int loop, stretch range) {
    const rush_kernel *kernel = print->kernel;
    rush_writer *out = &print->out;
    const char *end = range.end.text;
    if (range.whole && !range.is_short && loop == kernel->extents.rank - 1 &&
        has_at_least(kernel, WORTH_UNROLLING) && kernel->statements.count <= LONGEST_UNROLLED &&
        !rush_kernel_is_costly(kernel))
        rush_put_line(out, "RUSH_PARTLY_UNROLLED");
    rush_open_block(out, "for (rush_i64 i%d = %s; i%d < %s; i%d += %s)", loop, range.begin.text,
                    loop, end, loop, range.step);
    if (loop == kernel->vector_loop && range.whole)
        rush_put_line(out, "const int n = RUSH_LANES;");
    else if (loop == kernel->vector_loop)
        rush_put_line(out, "const int n = %s - i%d < RUSH_LANES ? (int)(%s - i%d) : RUSH_LANES;",
                      end, loop, end, loop);
    print_body(print, loop, loop + 1);
}

static void begin_run(printer *print, const rush_statement *reduction, int id) {
    if (sums_in_runs(print, reduction)) rush_put_line(&print->out, "v_f32 r%d = {0};", id);
}

static void end_run(printer *print, const rush_statement *reduction, int id) {
    if (sums_in_runs(print, reduction))
        rush_put_line(&print->out, "a%d = v_total_add(a%d, r%d);", id, id, id);
}

/* How many successive vectors are added up before they join a total, in a kernel that has little
 * to do but widen the terms of its sums; or 0. */
static int group_size(const printer *print) {
    const rush_kernel *kernel = print->kernel;
    bool widens = false;
    RUSH_EACH (statement, kernel->statements) {
        if (!rush_op_is(statement->op, RUSH_REDUCES)) continue;
        if (statement->op != RUSH_OP_SUM || statement->dtype != RUSH_F32) return 0;
        widens |= !may_sum_narrow(print, statement);
    }
    const int last = kernel->extents.rank - 1;
    const bool in_lanes = last == kernel->vector_loop;
    const double length = rush_typical(kernel->extents.at[last]);
    if (!widens || (lanes_are_reduced(print) && !in_lanes) || kernel->may_regroup ||
        rush_kernel_is_costly(kernel) || kernel->statements.count > LONGEST_UNROLLED ||
        !has_at_least(kernel, WORTH_UNROLLING) || length < (in_lanes ? 4 * RUSH_MOST_LANES : 8))
        return 0;
    const bool is_long = kernel->by_columns || (in_lanes && length >= WORTH_UNROLLING);
    return is_long && 2 * kernel->statements.count <= LONGEST_UNROLLED ? 8 : 4;
}

static void begin_group(printer *print, const rush_statement *reduction, int id) {
    (void)reduction;
    rush_put_line(&print->out, "v_f32 g%d[%d];", id, print->group);
}

static void end_group(printer *print, const rush_statement *reduction, int id) {
    rush_put_line(&print->out, "a%d = %s(a%d, v_sum_in_pairs(g%d, %d));", id,
                  sums_wide(print, reduction) ? "v_total_add" : "v_add_f32", id, id, print->group);
}

/* Takes the range's whole groups, and leaves the rest of it. */
static void print_groups(printer *print, int loop, stretch *range) {
    rush_writer *out = &print->out;
    const int size = print->group = group_size(print);
    if (!size) return;
    rush_put_line(out, "rush_i64 group = %s;", range->begin.text);
    rush_open_block(out, "for (; group + %d * %s <= %s; group += %d * %s)", size, range->step,
                    range->end.text, size, range->step);
    each_reduction(print, begin_group);
    rush_open_block(out, "RUSH_UNROLLED for (int k = 0; k < %d; k++)", size);
    rush_put_line(out, "const rush_i64 i%d = group + k * %s;", loop, range->step);
    if (loop == print->kernel->vector_loop) rush_put_line(out, "const int n = RUSH_LANES;");
    print_body(print, loop, loop + 1);
    each_reduction(print, end_group);
    rush_close_block(out);
    print->group = 0;
    range->begin = (token){"group"};
    range->is_short = true;
}

static void print_stretch(printer *print, int loop, stretch range) {
    if (range.whole && loop == print->kernel->extents.rank - 1) print_groups(print, loop, &range);
    bool runs = false;
    RUSH_EACH (statement, print->kernel->statements) runs |= sums_in_runs(print, statement);
    if (!runs || !range.whole || loop < print->kernel->extents.rank - 1) {
        print_steps(print, loop, range);
        return;
    }
    const char *end = range.end.text;
    rush_open_block(&print->out, "for (rush_i64 run = %s; run < %s; run += %d * %s)",
                    range.begin.text, end, RUN, range.step);
    rush_put_line(&print->out, "const rush_i64 stop = %s - run < %d * %s ? %s : run + %d * %s;",
                  end, RUN, range.step, end, RUN, range.step);
    each_reduction(print, begin_run);
    print->in_run = true;
    print_steps(print, loop, (stretch){{"run"}, {"stop"}, range.step, true, false});
    print->in_run = false;
    each_reduction(print, end_run);
    rush_close_block(&print->out);
}

static void print_with_tail(printer *print, int loop, stretch range) {
    if (range.whole || !has_at_least(print->kernel, WORTH_A_TAIL)) {
        print_stretch(print, loop, range);
        return;
    }
    rush_put_line(&print->out, "const rush_i64 tail = %s - ((%s - %s) & (RUSH_LANES - 1));",
                  range.end.text, range.end.text, range.begin.text);
    print_stretch(print, loop, (stretch){range.begin, {"tail"}, range.step, true, false});
    rush_open_block(&print->out, "if (tail < %s)", range.end.text);
    rush_put_line(&print->out, "const rush_i64 i%d = tail;", loop);
    rush_put_line(&print->out, "const int n = (int)(%s - tail);", range.end.text);
    print_body(print, loop, loop + 1);
}

static void declare_column_totals(printer *print, const rush_statement *reduction, int id) {
    rush_put_line(&print->out, "v_%s t%d[%d / RUSH_LANES];", accumulator_type(print, reduction), id,
                  COLUMNS);
}

static void keep_column_total(printer *print, const rush_statement *reduction, int id) {
    (void)reduction;
    rush_put_line(&print->out, "t%d[column] = a%d;", id, id);
}

/* Many more streams would evict each other from the first cache. */
static int rows_at_once(const printer *print) {
    int streams = 0;
    RUSH_EACH (load, print->kernel->statements)
        streams += load->op == RUSH_OP_LOAD && load->varies & print->kernel->reduced &&
                   rush_varies_by_lane(print, load);
    return streams >= 4 && !group_size(print) ? ROWS_AT_ONCE / 4 : ROWS_AT_ONCE;
}

/* Going down one vector's column at a time would use a part of each cache line and of each page. */
static void print_column_blocks(printer *print, int loop, stretch range) {
    rush_writer *out = &print->out;
    const char *end = range.end.text;
    const int height = rows_at_once(print);
    const token rows = rush_c_size(print, print->kernel->extents.at[loop + 1]);
    rush_open_block(out, "for (rush_i64 left = %s; left < %s; left += %d)", range.begin.text, end,
                    COLUMNS);
    rush_put_line(out, "const rush_i64 right = %s - left < %d ? %s : left + %d;", end, COLUMNS, end,
                  COLUMNS);
    each_reduction(print, declare_column_totals);
    rush_open_block(out, "for (rush_i64 top = 0; !top || top < %s; top += %d)", rows.text, height);
    rush_put_line(out, "const rush_i64 bottom = %s - top < %d ? %s : top + %d;", rows.text, height,
                  rows.text, height);
    print_with_tail(print, loop, (stretch){{"left"}, {"right"}, range.step, range.whole, false});
    rush_close_block(out);
    rush_close_block(out);
}

static void print_column(printer *print, int loop) {
    rush_put_line(&print->out, "const rush_i64 column = (i%d - left) / RUSH_LANES;", loop - 1);
    each_reduction(print, print_accumulator);
    print_stretch(print, loop, (stretch){{"top"}, {"bottom"}, "1", true, false});
    each_reduction(print, keep_column_total);
    rush_open_block(&print->out, "if (bottom == %s)",
                    rush_c_size(print, print->kernel->extents.at[loop]).text);
    each_reduction(print, print_total);
    rush_close_block(&print->out);
}

static void print_loop(printer *print, int loop) {
    const rush_kernel *kernel = print->kernel;
    const rush_expr *extent = kernel->extents.at[loop];
    stretch range = {{"begin"}, {"end"}, "1", true, false};
    if (loop) range = (stretch){{"0"}, rush_c_size(print, extent), "1", true, false};
    if (loop == kernel->vector_loop) {
        range.step = "RUSH_LANES";
        range.is_short = rush_print_packed_loop(print, &range.begin, range.end);
        range.whole = loop ? rush_is_whole_vectors(extent) : kernel->whole_vectors;
    }
    if (loop == kernel->vector_loop && kernel->by_columns)
        print_column_blocks(print, loop, range);
    else
        print_with_tail(print, loop, range);
}

static void print_nest(printer *print, int loop) {
    const rush_kernel *kernel = print->kernel;
    if (loop == kernel->extents.rank) {
        print_effects(print);
        return;
    }
    bool begins_reduction = (kernel->reduced & -kernel->reduced) == 1U << loop;
    if (begins_reduction && kernel->by_columns) {
        print_column(print, loop);
        return;
    }
    if (begins_reduction) each_reduction(print, print_accumulator);
    if (!loop && kernel->row_loops > 1) {
        open_rows(print);
        print_body(print, 0, kernel->row_loops);
    } else {
        print_loop(print, loop);
    }
    if (begins_reduction) each_reduction(print, print_total);
}

rush_source rush_print_c(rush_arena *arena, const rush_kernel *kernel) {
    printer print = {arena, kernel, kernel->statements.items, {.wide = kernel->wide}, {.depth = 1},
                     false, 0};
    print_values(&print, 0, 0);
    print_nest(&print, 0);
    bool bypasses = false;
    RUSH_EACH (statement, kernel->statements) bypasses |= statement->bypasses;
    if (bypasses) rush_put_line(&print.out, "v_end_bypass();");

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
