#include "binding/torch/recycle.h"

#include "binding/limits.h"
#include "support/memory.h"
#include "support/pool.h"

/* How PyTorch's StorageImpl begins. `keep` confirms the two named fields. */
typedef struct {
    const void *virtual_functions;
    uint32_t owners, weak_owners;
    char *data;
    char description[40]; /* its deleter, device, size, and whether it may be resized */
} storage;

/* A tensor that nobody else sees, so its storage is free once it is that storage's only owner. */
typedef struct {
    PyObject *keeper;
    storage fresh;
    rush_dtype dtype;
    int64_t count;
} buffer;

static struct {
    buffer kept[RUSH_MOST_POOLED]; /* the oldest first */
    int count;
    int64_t bytes;
    bool unreadable; /* this PyTorch lays a storage out in some other way */
} pool;

static const storage *storage_of(PyObject *keeper) { return rush_tensor_storage(keeper); }

static uint32_t owners_of(PyObject *keeper) {
    return __atomic_load_n(&storage_of(keeper)->owners, __ATOMIC_ACQUIRE);
}

static void drop(int place) {
    buffer dropped = pool.kept[place];
    pool.bytes -= dropped.count * rush_dtype_size(dropped.dtype);
    for (pool.count--; place < pool.count; place++) pool.kept[place] = pool.kept[place + 1];
    Py_DECREF(dropped.keeper);
}

void rush_drop_recycled(void) {
    while (pool.count) drop(pool.count - 1);
    rush_pool_note_cache(0);
    rush_pool_empty();
}

/* Its last owner may have resized it, shared it, or fixed its size by lending it to NumPy. */
static bool fits(const buffer *kept, const rush_array *shape) {
    const storage *now = storage_of(kept->keeper);
    return kept->dtype == shape->dtype && kept->count == rush_array_count(shape) &&
           owners_of(kept->keeper) == 1 && now->data == kept->fresh.data &&
           !memcmp(now->description, kept->fresh.description, sizeof now->description);
}

/* Any buffer may be free by the next call, so all of them count against the budget. */
static bool make_room(int64_t bytes) {
    /* What is free now serves another size, and must not add to the peak. */
    for (int place = pool.count - 1; place >= 0; place--)
        if (place < pool.count && owners_of(pool.kept[place].keeper) == 1) drop(place);
    const int64_t room = (int64_t)rush_pool_room_for_cache((size_t)(pool.bytes + bytes));
    const bool has_room = bytes <= room;
    while (has_room && (pool.count == RUSH_MOST_POOLED || pool.bytes + bytes > room)) drop(0);
    rush_pool_note_cache((size_t)(pool.bytes + (has_room ? bytes : 0)));
    return has_room;
}

static PyObject *keep(rush_array *shape, int64_t bytes) {
    const bool has_room = make_room(bytes);
    PyObject *keeper = rush_new_tensor(shape);
    if (keeper) rush_advise_huge_pages(shape->data, (size_t)bytes);
    if (!keeper || !has_room) return keeper;
    const storage fresh = *storage_of(keeper);
    PyObject *result = rush_new_view(keeper, shape, 0, false, false, false);
    pool.unreadable =
        result && (fresh.data != shape->data || fresh.owners != 1 || owners_of(keeper) != 2);
    if (!result || pool.unreadable || pool.count == RUSH_MOST_POOLED) {
        Py_DECREF(keeper);
        return result;
    }
    pool.kept[pool.count++] = (buffer){keeper, fresh, shape->dtype, rush_array_count(shape)};
    pool.bytes += bytes;
    return result;
}

PyObject *rush_recycled_tensor(rush_array *shape) {
    double bytes = (double)rush_dtype_size(shape->dtype);
    for (int d = 0; d < shape->rank; d++) bytes *= (double)shape->sizes[d];
    if (bytes < RUSH_SMALLEST_POOLED || bytes > (double)(PTRDIFF_MAX / 2) || pool.unreadable)
        return rush_new_tensor(shape);
    for (const buffer *kept = pool.kept; kept < pool.kept + pool.count; kept++) {
        if (!fits(kept, shape)) continue;
        shape->data = kept->fresh.data;
        return rush_new_view(kept->keeper, shape, 0, false, false, false);
    }
    return keep(shape, (int64_t)bytes);
}
