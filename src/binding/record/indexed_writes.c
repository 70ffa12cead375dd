/* The arguments have not been checked yet. Whatever does not fit is left for the operator to
 * reject, which it may do after some of its writes. */
#include "binding/record/indexed_writes.h"

#include "binding/limits.h"
#include "binding/record/tensors.h"
#include "support/arrays.h"

static bool read_index(PyObject *object, rush_array *index) {
    if (!rush_is_tensor(object)) return false;
    object = rush_real_tensor(object);
    const uint64_t keys = rush_tensor_keys(object);
    return rush_keys_are_plain(keys) && !rush_keys_negated(keys) && !rush_tensor_device(object) &&
           rush_tensor_array(object, index);
}

/* Of element `position` in row-major order, in elements. */
static int64_t offset_at(const rush_array *shape, const int64_t *strides, int64_t position) {
    int64_t offset = 0;
    for (int d = shape->rank - 1; d > 0; position /= shape->sizes[d--])
        offset += position % shape->sizes[d] * strides[d];
    return shape->rank ? offset + position * strides[0] : 0;
}

static int64_t *new_offsets(rush_array *offsets, int64_t count) {
    offsets->dtype = RUSH_I64;
    offsets->data = count <= RUSH_MOST_SAVED_INDICES
                        ? rush_scratch_take(sizeof(int64_t) * (size_t)count)
                        : NULL;
    rush_lay_out_rows(offsets);
    return (int64_t *)offsets->data;
}

static bool offsets_of_integers(const rush_array *index, const rush_array *self, int dim,
                                rush_array *offsets) {
    if ((index->dtype != RUSH_I64 && index->dtype != RUSH_I32) || dim >= self->rank) return false;
    const int64_t count = rush_array_count(index), size = self->sizes[dim];
    *offsets = *index;
    int64_t *found = new_offsets(offsets, count);
    for (int64_t i = 0; found && i < count; i++) {
        const int64_t at = offset_at(index, index->strides, i);
        const int64_t value =
            index->dtype == RUSH_I64 ? ((int64_t *)index->data)[at] : ((int32_t *)index->data)[at];
        if (value < -size || value >= size) return false;
        found[i] = (value < 0 ? value + size : value) * self->strides[dim];
    }
    return found;
}

static bool offsets_of_mask(const rush_array *mask, const rush_array *self, int dim,
                            rush_array *offsets) {
    const int64_t count = rush_array_count(mask);
    if (!mask->rank || dim + mask->rank > self->rank || count > RUSH_MOST_SAVED_INDICES ||
        memcmp(mask->sizes, self->sizes + dim, sizeof(int64_t) * (size_t)mask->rank) != 0)
        return false;
    *offsets = (rush_array){.rank = 1};
    int64_t *found = new_offsets(offsets, count);
    for (int64_t i = 0; found && i < count; i++)
        if (mask->data[offset_at(mask, mask->strides, i)])
            found[offsets->sizes[0]++] = offset_at(mask, self->strides + dim, i);
    return found;
}

/* The order of a scatter's dimensions does not matter, so the indices' come first. */
static bool broadcast_indices(const rush_array *self, uint32_t indexed, rush_indexed_write *write) {
    rush_array *target = &write->spec.target;
    const int count = write->spec.index_count;
    int rank = 0;
    for (int k = 0; k < count; k++) rank = RUSH_MAX(rank, write->indices[k].rank);
    *target = (rush_array){self->data, self->dtype, .rank = rank};
    for (int d = 0; d < rank; d++) target->sizes[d] = 1;
    for (int d = 0; d < self->rank; d++) {
        if (indexed >> d & 1) continue;
        if (target->rank == RUSH_MAX_RANK) return false;
        target->sizes[target->rank] = self->sizes[d];
        target->strides[target->rank++] = self->strides[d];
    }
    for (rush_array *index = write->indices; index < write->indices + count; index++) {
        const rush_array given = *index;
        memset(index->strides, 0, sizeof index->strides);
        for (int d = 0, at = rank - given.rank; d < given.rank; d++, at++) {
            if (given.sizes[d] == 1) continue;
            if (target->sizes[at] != 1 && target->sizes[at] != given.sizes[d]) return false;
            target->sizes[at] = given.sizes[d];
            index->strides[at] = given.strides[d];
        }
    }
    return true;
}

/* self[:, ..., :, items[0], items[1], ...], where the first item is for `dim`. */
static bool subscript(PyObject *const *items, Py_ssize_t count, int dim, const rush_array *self,
                      rush_indexed_write *write) {
    uint32_t indexed = 0;
    for (Py_ssize_t k = 0; k < count; k++) {
        rush_array index;
        if (items[k] == Py_None) {
            dim++;
            continue;
        }
        if (dim >= self->rank || !read_index(items[k], &index)) return false;
        const bool is_mask = index.dtype == RUSH_BOOL;
        rush_array *offsets = &write->indices[write->spec.index_count++];
        if (!(is_mask ? offsets_of_mask : offsets_of_integers)(&index, self, dim, offsets))
            return false;
        for (int end = dim + (is_mask ? index.rank : 1); dim < end; dim++) indexed |= 1U << dim;
    }
    return broadcast_indices(self, indexed, write);
}

/* Each element of the index goes to its own place, but for its value along `dim`. */
static bool scatter_along(PyObject *item, int dim, const rush_array *self,
                          rush_indexed_write *write) {
    rush_array index;
    if (!read_index(item, &index) || index.rank != self->rank) return false;
    write->spec.index_count = 1;
    write->spec.target = *self;
    write->spec.target.strides[dim] = 0;
    for (int d = 0; d < self->rank; d++) {
        if (d != dim && index.sizes[d] > self->sizes[d]) return false;
        write->spec.target.sizes[d] = index.sizes[d];
    }
    return offsets_of_integers(&index, self, dim, write->indices);
}

static bool is_one_of(const char *name, const char *const *names) {
    while (*names && strcmp(name, *names) != 0) names++;
    return *names;
}

static bool read_call(const char *name, PyObject *args, const rush_array *self,
                      rush_indexed_write *write) {
    static const char *const by_subscript[] = {"index_put_", "_index_put_impl_", NULL};
    static const char *const by_slices[] = {"index_copy_", "index_add_", "index_fill_",
                                            "index_reduce_", NULL};
    static const char *const by_elements[] = {"scatter_", "scatter_add_", "scatter_reduce_", NULL};
    if (PyTuple_GET_SIZE(args) < 3) return false;
    PyObject *const *given = PySequence_Fast_ITEMS(args);
    if (is_one_of(name, by_subscript) && PyList_Check(given[1]))
        return subscript(PySequence_Fast_ITEMS(given[1]), Py_SIZE(given[1]), 0, self, write);
    int overflow = 1;
    long dim = PyLong_CheckExact(given[1]) ? PyLong_AsLongAndOverflow(given[1], &overflow) : 0;
    if (overflow || dim < -self->rank || dim >= self->rank) return false;
    if (dim < 0) dim += self->rank;
    if (is_one_of(name, by_slices)) return subscript(&given[2], 1, (int)dim, self, write);
    return is_one_of(name, by_elements) && scatter_along(given[2], (int)dim, self, write);
}

bool rush_find_indexed_write(const char *name, PyObject *args, const rush_array *self,
                             rush_indexed_write *write) {
    rush_scatter_spec *spec = &write->spec;
    *spec = (rush_scatter_spec){.indices = write->indices};
    if (!read_call(name, args, self, write)) return false;
    double count = 1;
    for (int d = 0; d < spec->target.rank; d++) count *= (double)spec->target.sizes[d];
    for (int k = 0; k < spec->index_count; k++) {
        write->indices[k].rank = spec->target.rank;
        memcpy(write->indices[k].sizes, spec->target.sizes, sizeof spec->target.sizes);
        spec->index_strides[k] = 1;
        spec->index_limits[k] = rush_array_span(self) / rush_dtype_size(self->dtype);
    }
    return count < (double)rush_array_count(self);
}
