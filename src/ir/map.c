#include "ir/map.h"

#include "support/dtype.h"

rush_map rush_map_identity(rush_exprs *pool, const rush_dims *sizes) {
    rush_map map = {.sizes = *sizes, .start.rank = sizes->rank};
    for (int d = 0; d < sizes->rank; d++) {
        map.axis[d] = d;
        map.step[d] = rush_int(pool, 1);
        map.start.at[d] = rush_int(pool, 0);
    }
    return map;
}

bool rush_map_is_identity(const rush_map *map, const rush_dims *base_sizes) {
    if (!rush_dims_equal(&map->sizes, base_sizes)) return false;
    for (int d = 0; d < base_sizes->rank; d++) {
        bool follows = map->axis[d] == d && rush_is(map->step[d], 1);
        if (!rush_is(map->start.at[d], 0) || !(follows || rush_is(base_sizes->at[d], 1)))
            return false;
    }
    return true;
}

static void advance(rush_exprs *pool, rush_map *map, int axis, const rush_expr *step,
                    const rush_expr *count) {
    if (axis != RUSH_NO_AXIS && !rush_is(count, 0))
        map->start.at[axis] = rush_add(pool, map->start.at[axis], rush_mul(pool, step, count));
}

rush_map rush_map_compose(rush_exprs *pool, const rush_map *inner, const rush_map *outer) {
    rush_map map = {.sizes = outer->sizes, .start = inner->start};
    for (int d = 0; d < inner->sizes.rank; d++)
        advance(pool, &map, inner->axis[d], inner->step[d], outer->start.at[d]);
    for (int d = 0; d < outer->sizes.rank; d++) {
        int middle = outer->axis[d];
        map.axis[d] = middle == RUSH_NO_AXIS ? RUSH_NO_AXIS : inner->axis[middle];
        map.step[d] = map.axis[d] == RUSH_NO_AXIS
                          ? rush_int(pool, 0)
                          : rush_mul(pool, inner->step[middle], outer->step[d]);
    }
    return map;
}

static void move_dim(rush_map *target, int to, const rush_map *source, int from) {
    target->sizes.at[to] = source->sizes.at[from];
    target->axis[to] = source->axis[from];
    target->step[to] = source->step[from];
}

void rush_map_slice(rush_exprs *pool, rush_map *map, int dim, const rush_expr *first,
                    const rush_expr *count, const rush_expr *step) {
    advance(pool, map, map->axis[dim], map->step[dim], first);
    map->sizes.at[dim] = count;
    if (map->axis[dim] != RUSH_NO_AXIS) map->step[dim] = rush_mul(pool, map->step[dim], step);
}

void rush_map_select(rush_exprs *pool, rush_map *map, int dim, const rush_expr *index) {
    advance(pool, map, map->axis[dim], map->step[dim], index);
    map->sizes.rank--;
    for (int d = dim; d < map->sizes.rank; d++) move_dim(map, d, map, d + 1);
}

void rush_map_repeat(rush_exprs *pool, rush_map *map, int dim, const rush_expr *size) {
    for (int d = map->sizes.rank++; d > dim; d--) move_dim(map, d, map, d - 1);
    map->sizes.at[dim] = size;
    map->axis[dim] = RUSH_NO_AXIS;
    map->step[dim] = rush_int(pool, 0);
}

void rush_map_permute(rush_map *map, const int *order) {
    rush_map old = *map;
    for (int d = 0; d < map->sizes.rank; d++) move_dim(map, d, &old, order[d]);
}

const rush_expr *rush_map_address(rush_exprs *pool, const rush_map *map,
                                  const rush_dims *base_strides, rush_dims *strides) {
    const rush_expr *zero = rush_int(pool, 0);
    const rush_expr *offset = zero;
    for (int d = 0; d < map->start.rank; d++)
        if (map->start.at[d] != zero)
            offset = rush_add(pool, offset, rush_mul(pool, map->start.at[d], base_strides->at[d]));
    rush_dims result = {.rank = map->sizes.rank};
    for (int d = 0; d < result.rank; d++)
        result.at[d] = map->axis[d] == RUSH_NO_AXIS
                           ? zero
                           : rush_mul(pool, map->step[d], base_strides->at[map->axis[d]]);
    *strides = result;
    return offset;
}

bool rush_map_equal(const rush_map *a, const rush_map *b) {
    if (!rush_dims_equal(&a->sizes, &b->sizes) || !rush_dims_equal(&a->start, &b->start))
        return false;
    for (int d = 0; d < a->sizes.rank; d++) {
        if (rush_is(a->sizes.at[d], 1)) continue;
        if (a->axis[d] != b->axis[d] || (a->axis[d] != RUSH_NO_AXIS && a->step[d] != b->step[d]))
            return false;
    }
    return true;
}

uint64_t rush_map_hash(uint64_t hash, const rush_map *map) {
    for (int d = 0; d < map->start.rank; d++) hash = rush_hash_pointer(hash, map->start.at[d]);
    for (int d = 0; d < map->sizes.rank; d++)
        if (!rush_is(map->sizes.at[d], 1))
            hash = rush_hash_pointer(rush_hash(hash, (uint64_t)map->axis[d]), map->sizes.at[d]);
    return hash;
}

/* Dimensions of size 1 count here, since the text form shows how they are mapped. */
static bool same_map(const void *item, const void *wanted) {
    const rush_map *a = item, *b = wanted;
    if (!rush_map_equal(a, b)) return false;
    for (int d = 0; d < a->sizes.rank; d++)
        if (a->axis[d] != b->axis[d] || (a->axis[d] != RUSH_NO_AXIS && a->step[d] != b->step[d]))
            return false;
    return true;
}

const rush_map *rush_map_share(rush_arena *arena, rush_table *maps, const rush_map *map) {
    uint64_t hash = rush_map_hash(0, map);
    const rush_map *known = rush_table_find(maps, hash, same_map, map);
    if (known) return known;
    known = rush_arena_copy(arena, map, sizeof *map);
    rush_table_add(arena, maps, hash, known);
    return known;
}

/* Joins neighbouring dimensions that walk along one axis without a jump. */
static rush_map coalesce(rush_exprs *pool, const rush_map *map) {
    rush_map joined = {.start = map->start};
    for (int d = 0; d < map->sizes.rank; d++) {
        if (rush_is(map->sizes.at[d], 1)) continue;
        int last = joined.sizes.rank - 1;
        bool continues = last >= 0 && joined.axis[last] == map->axis[d] &&
                         (map->axis[d] == RUSH_NO_AXIS ||
                          joined.step[last] == rush_mul(pool, map->step[d], map->sizes.at[d]));
        const rush_expr *outer = continues ? joined.sizes.at[last] : rush_int(pool, 1);
        if (!continues) last = joined.sizes.rank++;
        move_dim(&joined, last, map, d);
        joined.sizes.at[last] = rush_mul(pool, outer, map->sizes.at[d]);
    }
    return joined;
}

bool rush_map_reshape(rush_exprs *pool, const rush_map *map, const rush_dims *sizes,
                      rush_map *out) {
    rush_map from = coalesce(pool, map);
    rush_map to = {.sizes = *sizes, .start = map->start};
    const rush_expr *one = rush_int(pool, 1);
    const rush_expr *covered = one;
    int source = from.sizes.rank - 1;
    for (int d = sizes->rank - 1; d >= 0; d--) {
        bool moves = source >= 0 && from.axis[source] != RUSH_NO_AXIS;
        to.axis[d] = moves ? from.axis[source] : RUSH_NO_AXIS;
        to.step[d] = moves ? rush_mul(pool, from.step[source], covered) : rush_int(pool, 0);
        covered = rush_mul(pool, covered, sizes->at[d]);
        /* The counts agree, so whatever is left over belongs to the outermost dimension. */
        if (source > 0 && covered == from.sizes.at[source]) {
            source--;
            covered = one;
        }
    }
    if (source <= 0) *out = to;
    return source <= 0;
}

rush_map rush_map_of_memory(const rush_dims *sizes, const rush_dims *strides,
                            const rush_expr *offset) {
    rush_map map = {.sizes = *sizes, .start = {1, {offset}}};
    for (int d = 0; d < sizes->rank; d++) {
        map.axis[d] = rush_is(strides->at[d], 0) ? RUSH_NO_AXIS : 0;
        map.step[d] = strides->at[d];
    }
    return map;
}

bool rush_dims_equal(const rush_dims *a, const rush_dims *b) {
    if (a->rank != b->rank) return false;
    for (int d = 0; d < a->rank; d++)
        if (a->at[d] != b->at[d]) return false;
    return true;
}

bool rush_strides_agree(const rush_dims *sizes, const rush_dims *a, const rush_dims *b) {
    for (int d = 0; d < sizes->rank; d++)
        if (a->at[d] != b->at[d] && !rush_is(sizes->at[d], 1)) return false;
    return true;
}

bool rush_dims_constant(const rush_dims *dims) {
    for (int d = 0; d < dims->rank; d++)
        if (!rush_is_constant(dims->at[d])) return false;
    return true;
}

const rush_expr *rush_dims_product(rush_exprs *pool, const rush_dims *dims) {
    const rush_expr *product = rush_int(pool, 1);
    for (int d = 0; d < dims->rank; d++) product = rush_mul(pool, product, dims->at[d]);
    return product;
}

rush_dims rush_dense_strides(rush_exprs *pool, const rush_dims *sizes, const int *order) {
    rush_dims strides = {.rank = sizes->rank};
    const rush_expr *stride = rush_int(pool, 1);
    for (int k = sizes->rank - 1; k >= 0; k--) {
        int d = order ? order[k] : k;
        strides.at[d] = stride;
        if (k && !rush_is(sizes->at[d], 0)) stride = rush_mul(pool, stride, sizes->at[d]);
    }
    return strides;
}

const rush_expr *rush_span(rush_exprs *pool, const rush_dims *sizes, const rush_dims *strides) {
    const rush_expr *one = rush_int(pool, 1);
    const rush_expr *zero = rush_int(pool, 0);
    const rush_expr *span = one;
    for (int d = 0; d < sizes->rank; d++)
        span =
            rush_add(pool, span, rush_mul(pool, rush_sub(pool, sizes->at[d], one), strides->at[d]));
    const rush_expr *count = rush_dims_product(pool, sizes);
    if (span == count) return count;
    return rush_expr_if(pool, rush_expr2(pool, RUSH_EXPR_EQ, count, zero), zero, span);
}

bool rush_is_gapless(rush_exprs *pool, const rush_dims *sizes, const rush_dims *strides) {
    const rush_expr *next = rush_int(pool, 1);
    uint32_t left = 0;
    for (int d = 0; d < sizes->rank; d++) {
        if (rush_is(sizes->at[d], 0)) return true;
        if (!rush_is(sizes->at[d], 1)) left |= 1U << d;
    }
    while (left) {
        int d = 0;
        while (d < sizes->rank && !(left >> d & 1 && strides->at[d] == next)) d++;
        if (d == sizes->rank) return false;
        left &= ~(1U << d);
        next = rush_mul(pool, next, sizes->at[d]);
    }
    return true;
}

double rush_typical_count(const rush_dims *sizes) {
    double count = 1;
    for (int d = 0; d < sizes->rank; d++) count *= rush_typical(sizes->at[d]);
    return count;
}

rush_array rush_map_array(const rush_map *map, const rush_array *base, const rush_number *values) {
    rush_array view = {.dtype = base->dtype, .rank = map->sizes.rank};
    int64_t offset = 0;
    for (int d = 0; d < base->rank; d++)
        offset += rush_value(map->start.at[d], values).i * base->strides[d];
    view.data = rush_advance(base->data, offset, base->dtype);
    rush_dims_evaluate(&map->sizes, values, view.sizes);
    for (int d = 0; d < view.rank; d++)
        if (map->axis[d] != RUSH_NO_AXIS)
            view.strides[d] = rush_value(map->step[d], values).i * base->strides[map->axis[d]];
    return view;
}
