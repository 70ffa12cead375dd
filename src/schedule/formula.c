/* Spells out one resident as statements over the residents that it reads. */
#include "reference/scalar.h"
#include "schedule/schedule.h"

typedef struct {
    int dim, statement;
    const rush_expr *factor;
} index_term;

/* Which element of a value each iteration reads: an affine part, plus computed indices. */
typedef struct position {
    rush_map map;
    int term_count;
    index_term terms[RUSH_MAX_RANK]; /* at most one for each dimension */
    rush_table values;               /* the statement that each node has here, plus one */
} position;

typedef struct {
    const rush_schedule *schedule;
    rush_exprs *pool;
    rush_arena *arena;
    rush_kernel kernel;
} speller;

static int add(speller *spell, const rush_statement *statement) {
    return rush_kernel_add(spell->arena, &spell->kernel, statement);
}

static int index_number(speller *spell, const rush_expr *number) {
    return add(spell, &(rush_statement){.op = RUSH_OP_FILL, .dtype = RUSH_I64, .number = number});
}

static int index_op(speller *spell, rush_op op, int a, int b) {
    return add(spell,
               &(rush_statement){.op = op, .dtype = RUSH_I64, .arg_count = 2, .args = {a, b}});
}

static int scaled(speller *spell, int statement, const rush_expr *factor) {
    if (rush_is(factor, 1)) return statement;
    return index_op(spell, RUSH_OP_MUL, statement, index_number(spell, factor));
}

/* An access to memory with these strides. Its argument, if it has one, sums the computed part. */
static rush_statement access(speller *spell, rush_op op, rush_dtype dtype, const rush_dims *strides,
                             const position *at) {
    rush_statement statement = {.op = op, .dtype = dtype};
    statement.offset = rush_map_address(spell->pool, &at->map, strides, &statement.strides);
    for (int k = 0; k < at->term_count; k++) {
        const rush_expr *factor =
            rush_mul(spell->pool, at->terms[k].factor, strides->at[at->terms[k].dim]);
        if (rush_is(factor, 0)) continue;
        int term = scaled(spell, at->terms[k].statement, factor);
        statement.args[0] =
            statement.arg_count ? index_op(spell, RUSH_OP_ADD, statement.args[0], term) : term;
        statement.arg_count = 1;
    }
    return statement;
}

/* The position's coordinate along one dimension, plus the statement `extra` unless that is -1. */
static int coordinate(speller *spell, const position *at, int dim, int extra) {
    rush_dims unit = {.rank = at->map.start.rank};
    for (int d = 0; d < unit.rank; d++) unit.at[d] = rush_int(spell->pool, d == dim);
    rush_statement iota = access(spell, RUSH_OP_IOTA, RUSH_I64, &unit, at);
    int sum = extra;
    if (iota.arg_count)
        sum = sum < 0 ? iota.args[0] : index_op(spell, RUSH_OP_ADD, sum, iota.args[0]);
    iota.arg_count = iota.args[0] = 0;
    bool zero = rush_is(iota.offset, 0);
    for (int d = 0; d < iota.strides.rank; d++) zero &= rush_is(iota.strides.at[d], 0);
    if (sum < 0) return add(spell, &iota);
    return zero ? sum : index_op(spell, RUSH_OP_ADD, sum, add(spell, &iota));
}

static void add_term(speller *spell, position *at, index_term term) {
    for (index_term *known = at->terms; known < at->terms + at->term_count; known++) {
        if (known->dim != term.dim) continue;
        int earlier = scaled(spell, known->statement, known->factor);
        known->statement =
            index_op(spell, RUSH_OP_ADD, earlier, scaled(spell, term.statement, term.factor));
        known->factor = rush_int(spell->pool, 1);
        return;
    }
    at->terms[at->term_count++] = term;
}

static position *look_through(speller *spell, const rush_map *map, const position *at) {
    position *base = RUSH_NEW(spell->arena, position, 1);
    base->map = rush_map_compose(spell->pool, map, &at->map);
    for (int k = 0; k < at->term_count; k++) {
        int dim = at->terms[k].dim;
        if (map->axis[dim] == RUSH_NO_AXIS) continue;
        add_term(spell, base,
                 (index_term){map->axis[dim], at->terms[k].statement,
                              rush_mul(spell->pool, at->terms[k].factor, map->step[dim])});
    }
    return base;
}

/* Makes `statement` the whole coordinate along `dim`. */
static void set_coordinate(speller *spell, position *at, int dim, int statement) {
    at->map.start.at[dim] = rush_int(spell->pool, 0);
    for (int d = 0; d < at->map.sizes.rank; d++)
        if (at->map.axis[d] == dim) at->map.axis[d] = RUSH_NO_AXIS;
    int count = 0;
    for (int k = 0; k < at->term_count; k++)
        if (at->terms[k].dim != dim) at->terms[count++] = at->terms[k];
    at->terms[count] = (index_term){dim, statement, rush_int(spell->pool, 1)};
    at->term_count = count + 1;
}

static int value_at(speller *spell, rush_node *node, position *at);

static int gather(speller *spell, const rush_node *node, position *at) {
    rush_exprs *pool = spell->pool;
    position *base = look_through(spell, node->map, at);
    for (int k = 1; k < node->input_count; k++) {
        int dim = (int)node->attrs[k - 1];
        int index = coordinate(spell, base, dim, value_at(spell, node->inputs[k], at));
        const rush_expr *last = rush_sub(pool, node->inputs[0]->sizes.at[dim], rush_int(pool, 1));
        index = index_op(spell, RUSH_OP_MIN, index, index_number(spell, last));
        index = index_op(spell, RUSH_OP_MAX, index, index_number(spell, rush_int(pool, 0)));
        set_coordinate(spell, base, dim, index);
    }
    return value_at(spell, node->inputs[0], base);
}

/* Terms `first` up to `end` of a short reduction, in pairs so that equal ones add up exactly. */
static int reduce_terms(speller *spell, const rush_node *node, const position *at, int first,
                        int end) {
    if (end - first > 1) {
        int middle = (first + end + 1) / 2;
        int left = reduce_terms(spell, node, at, first, middle);
        int right = reduce_terms(spell, node, at, middle, end);
        return add(spell, &(rush_statement){.op = rush_reduction_step(node->op, node->dtype),
                                            .dtype = node->dtype,
                                            .arg_count = 2,
                                            .args = {left, right}});
    }
    rush_map term = rush_map_identity(spell->pool, &node->sizes);
    for (int d = node->sizes.rank - 1; d >= 0; d--) {
        if (!(node->attrs[0] >> d & 1)) continue;
        int size = (int)node->inputs[0]->sizes.at[d]->value.i;
        term.axis[d] = RUSH_NO_AXIS;
        term.start.at[d] = rush_int(spell->pool, first % size);
        first /= size;
    }
    return value_at(spell, node->inputs[0], look_through(spell, &term, at));
}

static int reduce_short(speller *spell, const rush_node *node, const position *at) {
    int total = reduce_terms(spell, node, at, 0, rush_spelled_terms(node));
    if (node->op != RUSH_OP_SUM || !rush_is_floating(node->dtype)) return total;
    /* A sum begins at zero, so it is never -0. */
    rush_statement zero = {
        .op = RUSH_OP_FILL, .dtype = node->dtype, .number = rush_int(spell->pool, 0)};
    return add(spell, &(rush_statement){.op = RUSH_OP_ADD,
                                        .dtype = node->dtype,
                                        .arg_count = 2,
                                        .args = {total, add(spell, &zero)}});
}

static int compute(speller *spell, const rush_node *node, position *at) {
    if (rush_spelled_terms(node)) return reduce_short(spell, node, at);
    rush_statement statement = {.op = node->op, .dtype = node->dtype};
    switch (node->op) {
    case RUSH_OP_VIEW: return value_at(spell, node->inputs[0], look_through(spell, node->map, at));
    case RUSH_OP_COPY: return value_at(spell, node->inputs[0], at);
    case RUSH_OP_GATHER: return gather(spell, node, at);
    case RUSH_OP_IOTA: return coordinate(spell, at, 0, -1);
    case RUSH_OP_FILL: statement.number = node->exprs[0]; break;
    default:
        statement.arg_count = node->input_count;
        for (int k = 0; k < node->input_count; k++)
            statement.args[k] = value_at(spell, node->inputs[k], at);
    }
    if (node->op == RUSH_OP_CAST && node->dtype == RUSH_I32) {
        assert(statement.arg_count == 1);
        const rush_statement *operand = &spell->kernel.statements.items[statement.args[0]];
        if (operand->op == RUSH_OP_IOTA) {
            statement = *operand;
            statement.dtype = RUSH_I32;
        }
    }
    return add(spell, &statement);
}

static int value_at(speller *spell, rush_node *node, position *at) {
    const int *known = rush_table_find(&at->values, (uintptr_t)node, NULL, NULL);
    if (known) return *known;
    int value;
    if (node->op == RUSH_OP_FLATTEN || rush_placement_of(spell->schedule, node)->in_memory) {
        rush_statement load = access(spell, RUSH_OP_LOAD, node->dtype, &node->strides, at);
        load.memory = rush_memory_of(node);
        value = add(spell, &load);
    } else {
        value = compute(spell, node, at);
    }
    rush_table_add(spell->arena, &at->values, (uintptr_t)node,
                   rush_arena_copy(spell->arena, &value, sizeof value));
    return value;
}

/* One loop for each dimension whose size is not 1. */
static position *open_loops(speller *spell, const rush_dims *sizes, uint32_t reduced) {
    position *at = RUSH_NEW(spell->arena, position, 1);
    at->map = rush_map_identity(spell->pool, sizes);
    for (int d = sizes->rank - 1; d >= 0; d--)
        if (rush_is(sizes->at[d], 1))
            rush_map_select(spell->pool, &at->map, d, rush_int(spell->pool, 0));
    spell->kernel.extents = at->map.sizes;
    for (int d = 0; d < at->map.sizes.rank; d++)
        spell->kernel.reduced |= (reduced >> at->map.axis[d] & 1) << d;
    return at;
}

/* Where the iterations' elements go in the node's own memory. */
static rush_map target_of(speller *spell, const rush_node *node, const rush_node *source,
                          const rush_expr *start) {
    if (node->op == RUSH_OP_UPDATE) return *node->map;
    rush_map map = rush_map_identity(spell->pool, &source->sizes);
    for (int d = 0; rush_op_is(node->op, RUSH_REDUCES) && d < map.sizes.rank; d++)
        if (node->attrs[0] >> d & 1) map.axis[d] = RUSH_NO_AXIS;
    if (node->op == RUSH_OP_CONCAT) map.start.at[node->attrs[0]] = start;
    return map;
}

rush_kernel rush_formula(const rush_schedule *schedule, rush_arena *arena, rush_node *node,
                         int piece, const rush_expr *start) {
    speller spell = {schedule, schedule->pool, arena, {.origin = node->origin}};
    bool reduces = rush_op_is(node->op, RUSH_REDUCES) && !rush_spelled_terms(node);
    rush_node *source = node;
    if (reduces || node->op == RUSH_OP_CHECK || node->op == RUSH_OP_CONCAT)
        source = node->inputs[piece];
    if (node->op == RUSH_OP_UPDATE) source = node->inputs[1];
    position *at = open_loops(&spell, &source->sizes, reduces ? (uint32_t)node->attrs[0] : 0);
    int value = source == node ? compute(&spell, node, at) : value_at(&spell, source, at);
    rush_statement last = {.op = RUSH_OP_CHECK, .dtype = RUSH_BOOL};
    if (node->op != RUSH_OP_CHECK) {
        rush_map target = target_of(&spell, node, source, start);
        last = access(&spell, reduces ? node->op : RUSH_OP_STORE, node->dtype, &node->strides,
                      look_through(&spell, &target, at));
        last.memory = node;
    }
    last.arg_count = 1;
    last.args[0] = value;
    RUSH_PUSH(arena, spell.kernel.statements, last);
    return spell.kernel;
}
