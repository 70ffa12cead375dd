/* Reading and writing at indices that are held in tensors. */
#include <assert.h>

#include "lower/lowering.h"

/* The elements of a tensor that an indexing operator reads or writes. */
typedef struct {
    rush_map map;
    rush_node *indices[RUSH_MAX_RANK]; /* by the tensor's dimension */
    uint32_t trusted;                  /* the dimensions whose indices need no check */
} selection;

static void follow(lowering *ctx, selection *chosen, int dim, int axis) {
    chosen->map.axis[dim] = axis;
    chosen->map.step[dim] = integer(ctx, 1);
}

/* Each dimension without an index keeps its place. */
static selection in_place_of(lowering *ctx, const rush_dims *sizes, int rank,
                             rush_node *const *indices) {
    selection chosen = {.map = rush_blank_map(ctx, sizes, rank), .trusted = all_dims(rank)};
    for (int d = 0; d < rank; d++) {
        chosen.indices[d] = indices[d];
        if (!indices[d]) follow(ctx, &chosen, d, d);
    }
    return chosen;
}

/* The dimensions without an index keep their order, and those of the indices, which broadcast to
 * `block`, come after the first `leading` of them. */
static selection around_block(lowering *ctx, const rush_dims *base, rush_node *const *indices,
                              const rush_dims *block, int leading) {
    assert(block);
    selection chosen = {.map = rush_map_identity(ctx->pool, base)};
    for (int d = base->rank - 1; d >= 0; d--)
        if (indices[d]) rush_map_select(ctx->pool, &chosen.map, d, integer(ctx, 0));
    int trailing = chosen.map.sizes.rank - leading;
    if (chosen.map.sizes.rank + block->rank > RUSH_MAX_RANK) ctx->declined = true;
    for (int k = 0; k < block->rank && !ctx->declined; k++)
        rush_map_repeat(ctx->pool, &chosen.map, leading + k, block->at[k]);
    for (int d = 0; d < base->rank && !ctx->declined; d++) {
        rush_node *index = indices[d];
        for (int k = 0; index && k < trailing; k++)
            index = rush_insert_dim(ctx, index, index->sizes.rank, integer(ctx, 1));
        chosen.indices[d] = index;
    }
    return chosen;
}

rush_node *rush_in_range(lowering *ctx, rush_node *index, const rush_expr *size) {
    return and_of(ctx, le(ctx, zero_like(ctx, index), index),
                  lt(ctx, index, rush_fill(ctx->trace, index->dtype, size)));
}

static rush_node *counted_from_front(lowering *ctx, rush_node *index, const rush_expr *size) {
    return where(ctx, is_negative(ctx, index), add(ctx, index, index_of(ctx, size)), index);
}

/* Whether eager checks indices where there is nothing to move differs from operator to operator,
 * so those cases are left to it. */
static bool is_ordinary(lowering *ctx, const rush_node *x, const selection *chosen) {
    const rush_expr *zero = integer(ctx, 0);
    const rush_expr *is_empty = equals(ctx, element_count(ctx, &chosen->map.sizes), zero);
    for (int d = 0; d < x->sizes.rank && !ctx->declined; d++) {
        if (!chosen->indices[d]) continue;
        if (!decide(ctx, either(ctx, positive(ctx, x->sizes.at[d]), is_empty))) return false;
        const rush_expr *has_none =
            equals(ctx, element_count(ctx, &chosen->indices[d]->sizes), zero);
        if ((chosen->trusted >> d & 1) || has_none == is_empty) continue;
        if (!decide(ctx, either(ctx, has_none, untrue(ctx, is_empty)))) return false;
    }
    return !ctx->declined;
}

static rush_node *gathered(lowering *ctx, rush_node *x, const selection *chosen) {
    if (!is_ordinary(ctx, x, chosen)) return NULL;
    for (int d = 0; d < x->sizes.rank; d++)
        if (chosen->indices[d] && !(chosen->trusted >> d & 1))
            rush_check(ctx->trace, rush_in_range(ctx, chosen->indices[d], x->sizes.at[d]));
    return rush_gather(ctx->trace, x, &chosen->map, chosen->indices);
}

static rush_node *scattered(lowering *ctx, rush_node *x, const selection *chosen, rush_node *source,
                            rush_scatter_mode mode) {
    if (!is_ordinary(ctx, x, chosen) || source->sizes.rank > chosen->map.sizes.rank) return NULL;
    if (mode != RUSH_SCATTER_SET && x->dtype != math_dtype(x->dtype)) return NULL;
    return rush_scatter_into(ctx->trace, x, &chosen->map, chosen->indices, source, mode);
}

rush_node *rush_pick(lowering *ctx, rush_node *x, const rush_dims *sizes,
                     rush_node *const *indices) {
    selection chosen = in_place_of(ctx, sizes, x->sizes.rank, indices);
    rush_node *picked = gathered(ctx, x, &chosen);
    if (picked && picked != x && picked->op == RUSH_OP_GATHER && sizes->rank == x->sizes.rank)
        picked->strides = rush_gapless_like(ctx->trace, sizes, &x->strides);
    return picked;
}

rush_node *rush_unpick(lowering *ctx, rush_node *source, const rush_dims *sizes,
                       rush_node *const *indices) {
    selection chosen = in_place_of(ctx, &source->sizes, sizes->rank, indices);
    return scattered(ctx, zeros(ctx, source->dtype, sizes), &chosen, source, RUSH_SCATTER_ADD);
}

rush_node *rush_put_among_zeros(lowering *ctx, rush_node *source, const rush_dims *sizes,
                                rush_node *const *indices) {
    selection chosen = in_place_of(ctx, &source->sizes, sizes->rank, indices);
    return scattered(ctx, zeros(ctx, source->dtype, sizes), &chosen, source, RUSH_SCATTER_SET);
}

static rush_node *index_at(lowering *ctx, int position) {
    return cast(ctx, input(ctx, position), RUSH_I64);
}

/* Masks ---------------------------------------------------------------------------------------- */

static int64_t count_true(const rush_array *mask, int dim, const char *data) {
    if (dim == mask->rank) return *data != 0;
    int64_t count = 0;
    for (int64_t k = 0; k < mask->sizes[dim]; k++)
        count += count_true(mask, dim + 1, data + k * mask->strides[dim]);
    return count;
}

rush_node *rush_true_coordinates(lowering *ctx, rush_node *mask, int64_t example) {
    rush_table *known = &ctx->trace->compactions;
    rush_node *coordinates = rush_table_find(known, (uintptr_t)mask, NULL, NULL);
    if (coordinates) return coordinates;
    uint32_t dims = all_dims(mask->sizes.rank);
    rush_node *total = rush_drop_dims(ctx, sum_over(ctx, cast(ctx, mask, RUSH_I64), dims), dims);
    const rush_expr *count = rush_item(ctx->trace, total, true, (rush_number){.i = example});
    rush_node node = {.op = RUSH_OP_NONZERO,
                      .dtype = RUSH_I64,
                      .sizes = {2, {count, integer(ctx, mask->sizes.rank)}},
                      .inputs = &mask,
                      .input_count = 1};
    coordinates = rush_emit(ctx->trace, &node);
    rush_table_add(&ctx->trace->arena, known, (uintptr_t)mask, coordinates);
    return coordinates;
}

static void index_by_mask(lowering *ctx, rush_node *mask, int64_t example, rush_node **indices) {
    rush_node *coordinates = rush_true_coordinates(ctx, mask, example);
    for (int d = 0; d < mask->sizes.rank; d++) {
        rush_node *column = rush_narrow(ctx, coordinates, 1, integer(ctx, d), integer(ctx, 1));
        indices[d] = rush_drop_dims(ctx, column, 1U << 1);
    }
}

/* Eager stores the coordinates column by column, however many there are. */
static bool lower_nonzero(lowering *ctx) {
    rush_node *mask = cast(ctx, input(ctx, 0), RUSH_BOOL);
    if (mask->sizes.rank == 0) return false;
    rush_node *found = rush_true_coordinates(ctx, mask, ctx->call->results[0].example.sizes[0]);
    rush_dims strides = {2, {integer(ctx, 1), found->sizes.at[0]}};
    return give_tensor(ctx, rush_tensor_new(ctx->trace, found, &strides));
}

static bool lower_masked_select(lowering *ctx) {
    rush_node *x = input(ctx, 0), *mask = input(ctx, 1), *indices[RUSH_MAX_RANK] = {0};
    rush_dims sizes = rush_broadcast_sizes(ctx->trace, &x->sizes, &mask->sizes);
    if (sizes.rank == 0) return false;
    x = expand(ctx, x, &sizes);
    mask = expand(ctx, mask, &sizes);
    /* Positions in one dimension need no division into coordinates. */
    const rush_dims dense = rush_dense_strides(ctx->pool, &sizes, NULL);
    if (rush_strides_agree(&sizes, &x->strides, &dense) &&
        rush_strides_agree(&sizes, &mask->strides, &dense)) {
        sizes = (rush_dims){1, {element_count(ctx, &sizes)}};
        x = rush_reshape(ctx->trace, x, &sizes);
        mask = rush_reshape(ctx->trace, mask, &sizes);
    }
    index_by_mask(ctx, mask, ctx->call->results[0].example.sizes[0], indices);
    selection chosen = around_block(ctx, &sizes, indices, &indices[0]->sizes, 0);
    chosen.trusted = all_dims(sizes.rank);
    return give(ctx, gathered(ctx, x, &chosen));
}

/* x[i, :, mask] -------------------------------------------------------------------------------- */

static bool mask_fits(lowering *ctx, const rush_tensor *mask, const rush_dims *sizes, int dim) {
    if (mask->sizes.rank == 0 || dim + mask->sizes.rank > sizes->rank) return false;
    for (int d = 0; d < mask->sizes.rank; d++)
        if (!decide_equal(ctx, mask->sizes.at[d], sizes->at[dim + d])) return false;
    return true;
}

/* Returns how many dimensions the entry covers, or 0 if it is left to the host. */
static int read_subscript(lowering *ctx, const rush_arg *entry, const rush_dims *sizes, int dim,
                          selection *found) {
    if (entry->kind == RUSH_ARG_NONE) return 1;
    const rush_tensor *tensor = entry->tensor;
    if (!tensor || tensor->dtype == RUSH_U8 || dim >= sizes->rank) return 0;
    if (tensor->dtype != RUSH_BOOL) {
        rush_node *index = rush_arg_as(ctx, entry, RUSH_I64);
        found->indices[dim] = counted_from_front(ctx, index, sizes->at[dim]);
        return 1;
    }
    /* The example shows the mask as the call has left it. */
    if (rush_arg_at(ctx, 0)->written && tensor_at(ctx, 0)->buffer == tensor->buffer) return 0;
    if (!mask_fits(ctx, tensor, sizes, dim)) return 0;
    int64_t count = count_true(entry->example, 0, entry->example->data);
    index_by_mask(ctx, rush_read(ctx->trace, tensor), count, &found->indices[dim]);
    found->trusted |= all_dims(tensor->sizes.rank) << dim;
    return tensor->sizes.rank;
}

/* As in NumPy, the indices' dimensions come first unless the indices are neighbours. */
static bool read_subscripts(lowering *ctx, const rush_dims *sizes, selection *chosen) {
    const rush_arg *list = rush_arg_at(ctx, 1);
    selection found = {0};
    for (int k = 0, dim = 0; k < list->count; k++) {
        int covered = read_subscript(ctx, &list->items[k], sizes, dim, &found);
        if (covered == 0) return false;
        dim += covered;
    }
    rush_dims block = {0};
    int first = -1, last = -1, count = 0;
    for (int d = 0; d < sizes->rank; d++) {
        if (!found.indices[d]) continue;
        block = rush_broadcast_sizes(ctx->trace, &block, &found.indices[d]->sizes);
        if (count++ == 0) first = d;
        last = d;
    }
    if (count == 0) return false;
    *chosen = around_block(ctx, sizes, found.indices, &block, last - first < count ? first : 0);
    chosen->trusted = found.trusted;
    return true;
}

static bool lower_index(lowering *ctx) {
    rush_node *x = input(ctx, 0);
    selection chosen;
    return read_subscripts(ctx, &x->sizes, &chosen) && give(ctx, gathered(ctx, x, &chosen));
}

/* The dimension where the only subscript begins, if that is a mask; otherwise -1. */
static int place_of_lone_mask(const rush_arg *list) {
    int place = -1;
    for (int k = 0; k < list->count; k++) {
        const rush_tensor *tensor = list->items[k].tensor;
        if (list->items[k].kind == RUSH_ARG_NONE) continue;
        if (place >= 0 || !tensor || tensor->dtype != RUSH_BOOL) return -1;
        place = k;
    }
    return place;
}

/* x[mask] = values is a select, if the values are the same for every element of the mask. */
static rush_node *put_under_mask(lowering *ctx, rush_node *x, rush_node *values, bool accumulates) {
    const rush_arg *list = rush_arg_at(ctx, 1);
    int dim = place_of_lone_mask(list);
    if (dim < 0 || !mask_fits(ctx, list->items[dim].tensor, &x->sizes, dim)) return NULL;
    rush_node *mask = rush_read(ctx->trace, list->items[dim].tensor);
    int covered = mask->sizes.rank, trailing = x->sizes.rank - dim - covered;
    int varying = values->sizes.rank - trailing - 1;
    if (varying > dim || (varying >= 0 && !rush_is(values->sizes.at[varying], 1))) return NULL;
    for (int k = 1; k < covered && varying >= 0; k++)
        values = rush_insert_dim(ctx, values, varying, integer(ctx, 1));
    for (int k = 0; k < trailing; k++) mask = rush_insert_dim(ctx, mask, covered, integer(ctx, 1));
    values = expand(ctx, values, &x->sizes);
    if (accumulates) values = cast(ctx, add(ctx, widen(ctx, x), widen(ctx, values)), x->dtype);
    return where(ctx, mask, values, x);
}

/* Of several values for one element the last stays. A scatter takes them in row-major order, and
 * eager in that of its operands' memory, which matters if the indices span several dimensions. */
static bool puts_in_row_major_order(lowering *ctx, const rush_node *values,
                                    const selection *chosen) {
    int spanned = 0;
    for (int d = 0; d < chosen->map.sizes.rank; d++)
        spanned += chosen->map.axis[d] == RUSH_NO_AXIS && !rush_is(chosen->map.sizes.at[d], 1);
    return spanned < 2 || rush_is(element_count(ctx, &values->sizes), 1) ||
           rush_all_row_major_ordered(ctx->trace, ctx->call->args, ctx->call->arg_count);
}

static bool lower_index_put(lowering *ctx) {
    rush_node *x = input(ctx, 0), *values = rush_arg_as(ctx, rush_arg_at(ctx, 2), ctx->dtype);
    bool accumulates = flag_at(ctx, 3);
    rush_node *masked = put_under_mask(ctx, x, values, accumulates);
    if (masked) return give(ctx, masked);
    selection chosen;
    rush_scatter_mode mode = accumulates ? RUSH_SCATTER_ADD : RUSH_SCATTER_SET;
    if (!read_subscripts(ctx, &x->sizes, &chosen)) return false;
    /* Eager rounds after each term here, unlike in its other scatters, so their order matters. */
    if (accumulates && x->dtype == RUSH_BF16 && !ctx->call->gpu)
        return is_ordinary(ctx, x, &chosen) && values->sizes.rank <= chosen.map.sizes.rank &&
               puts_in_row_major_order(ctx, values, &chosen) &&
               give(ctx,
                    rush_scatter_into(ctx->trace, x, &chosen.map, chosen.indices, values, mode));
    return (accumulates || puts_in_row_major_order(ctx, values, &chosen)) &&
           give(ctx, scattered(ctx, x, &chosen, values, mode));
}

/* Whole slices along one dimension ------------------------------------------------------------- */

static selection slices_at(lowering *ctx, const rush_dims *sizes, int dim, rush_node *index) {
    rush_node *indices[RUSH_MAX_RANK] = {0};
    indices[dim] = index;
    return around_block(ctx, sizes, indices, &index->sizes, dim);
}

enum { FROM_FRONT, FROM_EITHER_END };

/* For the arguments (self, dim, index, ...). */
static bool read_slices(lowering *ctx, int counting, selection *chosen) {
    const rush_dims *sizes = &tensor_at(ctx, 0)->sizes;
    if (sizes->rank == 0) return false;
    int dim = dim_at(ctx, 1, sizes->rank);
    rush_node *index = index_at(ctx, 2);
    if (index->sizes.rank == 0) index = rush_insert_dim(ctx, index, 0, integer(ctx, 1));
    if (counting == FROM_EITHER_END) index = counted_from_front(ctx, index, sizes->at[dim]);
    *chosen = slices_at(ctx, sizes, dim, index);
    return true;
}

/* Lanes that each need an index of their own are loaded one by one, after a pass of checks. */
static bool picks_slowly(lowering *ctx, const selection *chosen, double longest_row) {
    enum { MOST_PICKED = 1 << 15 };
    const rush_dims *sizes = &chosen->map.sizes;
    return sizes->rank > 1 && chosen->indices[sizes->rank - 1] &&
           rush_typical(sizes->at[sizes->rank - 1]) <= longest_row &&
           rush_host_is_quicker(ctx, element_count(ctx, sizes), MOST_PICKED);
}

static bool lower_index_select(lowering *ctx) {
    selection chosen;
    return read_slices(ctx, FROM_FRONT, &chosen) && !picks_slowly(ctx, &chosen, __builtin_inf()) &&
           give(ctx, gathered(ctx, input(ctx, 0), &chosen));
}

/* The variant is the mode. */
static bool lower_index_write(lowering *ctx) {
    selection chosen;
    rush_node *source = input(ctx, 3);
    if (!read_slices(ctx, FROM_FRONT, &chosen)) return false;
    if (!rush_decide_same_sizes(ctx, &source->sizes, &chosen.map.sizes)) return false;
    if (has(ctx, 4) && !is_always(number_at(ctx, 4), 1)) {
        if (ctx->dtype != ctx->math) return false;
        source = mul(ctx, source, scalar_at(ctx, 4));
    }
    return give(ctx, scattered(ctx, input(ctx, 0), &chosen, source, ctx->variant));
}

static bool lower_index_fill(lowering *ctx) {
    selection chosen;
    if (tensor_at(ctx, 3) && tensor_at(ctx, 3)->dtype != ctx->dtype) return false;
    return read_slices(ctx, FROM_EITHER_END, &chosen) &&
           give(ctx, scattered(ctx, input(ctx, 0), &chosen, scalar_at(ctx, 3), RUSH_SCATTER_SET));
}

static bool lower_embedding(lowering *ctx) {
    rush_node *table = input(ctx, 0);
    selection chosen = slices_at(ctx, &table->sizes, 0, index_at(ctx, 1));
    return give(ctx, gathered(ctx, table, &chosen));
}

static bool lower_embedding_backward(lowering *ctx) {
    rush_node *gradient = input(ctx, 0), *index = index_at(ctx, 1);
    int last = gradient->sizes.rank - 1;
    if (flag_at(ctx, 4) || last < 0 || !decide(ctx, positive(ctx, number_at(ctx, 2)))) return false;
    rush_dims sizes = {2, {number_at(ctx, 2), gradient->sizes.at[last]}};
    selection chosen = slices_at(ctx, &sizes, 0, index);
    if (!rush_decide_same_sizes(ctx, &gradient->sizes, &chosen.map.sizes)) return false;
    if (!rush_is(number_at(ctx, 3), -1)) {
        rush_node *is_padding = eq(ctx, chosen.indices[0], index_of(ctx, number_at(ctx, 3)));
        gradient = zero_where(ctx, is_padding, gradient);
    }
    return give(
        ctx, scattered(ctx, zeros(ctx, ctx->dtype, &sizes), &chosen, gradient, RUSH_SCATTER_ADD));
}

static bool lower_take(lowering *ctx) {
    rush_node *x = input(ctx, 0);
    rush_dims flat = {1, {element_count(ctx, &x->sizes)}};
    selection chosen =
        slices_at(ctx, &flat, 0, counted_from_front(ctx, index_at(ctx, 1), flat.at[0]));
    return give(ctx, gathered(ctx, rush_reshape(ctx->trace, x, &flat), &chosen));
}

/* Single elements along one dimension ---------------------------------------------------------- */

/* For the arguments (self, dim, index, ...), where the index has an entry for each element. */
static bool read_elements(lowering *ctx, selection *chosen) {
    const rush_dims *sizes = &tensor_at(ctx, 0)->sizes;
    rush_node *index = index_at(ctx, 2), *indices[RUSH_MAX_RANK] = {0};
    if (sizes->rank == 0 || sizes->rank != index->sizes.rank) return false;
    int dim = dim_at(ctx, 1, sizes->rank);
    for (int d = 0; d < sizes->rank; d++)
        if (d != dim && !decide(ctx, at_most(ctx, index->sizes.at[d], sizes->at[d]))) return false;
    indices[dim] = index;
    *chosen = in_place_of(ctx, &index->sizes, sizes->rank, indices);
    chosen->trusted = 0;
    return true;
}

static bool lower_gather(lowering *ctx) {
    enum { SHORT_ROW = 15 };
    selection chosen;
    return read_elements(ctx, &chosen) && !picks_slowly(ctx, &chosen, SHORT_ROW) &&
           give(ctx, gathered(ctx, input(ctx, 0), &chosen));
}

/* A source may be larger than the index; the rest of it is ignored. */
static rush_node *scatter_source(lowering *ctx, const rush_dims *sizes) {
    if (!tensor_at(ctx, 3)) return scalar_at(ctx, 3);
    rush_node *source = input(ctx, 3);
    if (source->sizes.rank != sizes->rank) return NULL;
    for (int d = 0; d < sizes->rank; d++) {
        if (!decide(ctx, at_most(ctx, sizes->at[d], source->sizes.at[d]))) return NULL;
        source = rush_narrow(ctx, source, d, integer(ctx, 0), sizes->at[d]);
    }
    return source;
}

/* The variant is the mode, unless an argument names another. */
static bool lower_scatter(lowering *ctx) {
    const rush_arg *how = rush_arg_named(ctx, "reduce");
    rush_scatter_mode mode = ctx->variant;
    if (says(how, "add") || says(how, "sum")) mode = RUSH_SCATTER_ADD;
    if (says(how, "multiply") || says(how, "prod")) mode = RUSH_SCATTER_MULTIPLY;
    if (says(how, "amax")) mode = RUSH_SCATTER_MAX;
    if (says(how, "amin")) mode = RUSH_SCATTER_MIN;
    if (how->kind == RUSH_ARG_TEXT && mode == RUSH_SCATTER_SET) return false;

    selection chosen;
    if (!read_elements(ctx, &chosen)) return false;
    rush_node *x = input(ctx, 0), *source = scatter_source(ctx, &chosen.map.sizes);
    if (!source) return false;
    const rush_arg *includes_self = rush_arg_named(ctx, "include_self");
    if (includes_self->kind == RUSH_ARG_NUMBER && !is_set(ctx, includes_self)) {
        /* Any one of the values that meet is a neutral start for their maximum or minimum. */
        bool is_extreme = mode == RUSH_SCATTER_MAX || mode == RUSH_SCATTER_MIN;
        rush_node *start =
            is_extreme ? source : constant_of(ctx, ctx->dtype, mode != RUSH_SCATTER_ADD);
        x = scattered(ctx, x, &chosen, start, RUSH_SCATTER_SET);
    }
    return x && give(ctx, scattered(ctx, x, &chosen, source, mode));
}

const lowering_row rush_indexing_lowerings[] = {
    {"nonzero", lower_nonzero, 0, 0},
    {"masked_select", lower_masked_select, 0, 0},
    {"index", lower_index, MOVES, 0},
    {"_unsafe_index", lower_index, MOVES, 0},
    {"index_put", lower_index_put, MOVES, 0},
    {"_index_put_impl", lower_index_put, MOVES, 0},
    {"_unsafe_index_put", lower_index_put, MOVES, 0},
    {"index_select", lower_index_select, MOVES, 0},
    {"index_add", lower_index_write, 0, RUSH_SCATTER_ADD},
    {"index_copy", lower_index_write, MOVES, RUSH_SCATTER_SET},
    {"index_fill", lower_index_fill, 0, 0},
    {"embedding", lower_embedding, MOVES, 0},
    {"embedding_dense_backward", lower_embedding_backward, FLOATS_ONLY, 0},
    {"take", lower_take, 0, 0},
    {"gather", lower_gather, MOVES, 0},
    {"scatter", lower_scatter, 0, RUSH_SCATTER_SET},
    {"scatter_add", lower_scatter, 0, RUSH_SCATTER_ADD},
    {"scatter_reduce", lower_scatter, 0, RUSH_SCATTER_SET},
    {0},
};
