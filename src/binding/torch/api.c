#include "binding/torch/api.h"

#include <dlfcn.h>

#include "binding/torch/settings.h"
#include "support/memory.h"
#include "support/threads.h"

rush_lent_objects rush_lent;
unsigned rush_quirks;

/* A handle is the address of an at::Tensor, which is one pointer and opens the Python object. */
typedef void *const *tensor_handle;

enum { SCALAR_TYPES = 64, INDEX_BITS = 8 };

/* A local dispatch key set holds its difference from PyTorch's default. */
typedef struct {
    uint64_t included, excluded;
} local_keys;

static struct {
    int (*get_data_ptr)(tensor_handle, void **);
    int (*get_dim)(tensor_handle, int64_t *);
    int (*get_sizes)(tensor_handle, int64_t **);
    int (*get_strides)(tensor_handle, int64_t **);
    int (*get_dtype)(tensor_handle, int32_t *);
    int (*get_storage_offset)(tensor_handle, int64_t *);
    int (*get_device_type)(tensor_handle, int32_t *);
    int (*get_device_index)(tensor_handle, int32_t *);
    int (*empty_strided)(int64_t, const int64_t *, const int64_t *, int32_t, int32_t, int32_t,
                         tensor_handle *);
    int (*reinterpret)(tensor_handle, int64_t, const int64_t *, const int64_t *, int64_t,
                       tensor_handle *);
    int (*as_strided)(tensor_handle, const int64_t *, const int64_t *, tensor_handle *);
    int (*delete_tensor)(tensor_handle);
    bool (*grad_enabled)(void);
    void (*set_grad_enabled)(bool);
    int (*get_num_threads)(uint32_t *);
    PyObject *(*wrap)(tensor_handle);
    void *library;

    uint64_t keys_at, storage_at, generator_at, generator_kind;
    uint64_t autograd_at, accumulator_at, owners_at, pre_hooks_at, post_hooks_at;
    uint64_t plain_keys, optional_keys, conjugate_keys, negative_keys, autograd_keys, autocast_keys;
    uint64_t backend_keys, cpu_keys, meta_keys;
    PyGetSetDef *requires_grad;
    int32_t scalar_type[RUSH_DTYPE_COUNT];
    int8_t dtype[SCALAR_TYPES];
} torch;

static const char LOCAL_KEYS[] = "_ZN3c104impl26raw_local_dispatch_key_setE";

static tensor_handle handle_of(PyObject *object) { return (tensor_handle)(object + 1); }

static uint64_t word_of(PyObject *object, uint64_t offset) {
    return *(const uint64_t *)((const char *)*handle_of(object) + offset);
}

uint64_t rush_tensor_keys(PyObject *tensor) { return word_of(tensor, torch.keys_at); }

const void *rush_tensor_storage(PyObject *tensor) {
    return *(const void *const *)((const char *)*handle_of(tensor) + torch.storage_at);
}

bool rush_keys_are_plain(uint64_t keys) {
    return (keys & ~(torch.optional_keys | torch.backend_keys)) == torch.plain_keys &&
           !(keys & torch.meta_keys);
}

int rush_tensor_device(PyObject *tensor) {
    if ((rush_tensor_keys(tensor) & torch.backend_keys) == torch.cpu_keys) return 0;
    int32_t type = 0;
    int32_t index = 0;
    torch.get_device_type(handle_of(tensor), &type);
    torch.get_device_index(handle_of(tensor), &index);
    return type << INDEX_BITS | (uint8_t)index;
}

bool rush_keys_are_meta(uint64_t keys) { return keys & torch.meta_keys; }

bool rush_keys_conjugated(uint64_t keys) { return keys & torch.conjugate_keys; }

bool rush_keys_negated(uint64_t keys) { return keys & torch.negative_keys; }

bool rush_tensor_array(PyObject *tensor, rush_array *array) {
    tensor_handle handle = handle_of(tensor);
    int64_t rank = 0;
    int32_t type = 0;
    int64_t *sizes;
    int64_t *strides;
    if (torch.get_dim(handle, &rank) || rank > RUSH_MAX_RANK || torch.get_dtype(handle, &type) ||
        type >= SCALAR_TYPES || torch.dtype[type] < 0 || torch.get_sizes(handle, &sizes) ||
        torch.get_strides(handle, &strides) || torch.get_data_ptr(handle, (void **)&array->data))
        return false;
    array->dtype = (rush_dtype)torch.dtype[type];
    array->rank = (int)rank;
    for (int d = 0; d < rank; d++) {
        array->sizes[d] = sizes[d];
        array->strides[d] = strides[d];
    }
    return true;
}

int64_t rush_tensor_storage_offset(PyObject *tensor) {
    int64_t offset = 0;
    torch.get_storage_offset(handle_of(tensor), &offset);
    return offset;
}

bool rush_requires_grad(PyObject *tensor) {
    PyObject *answer = torch.requires_grad->get(tensor, torch.requires_grad->closure);
    Py_XDECREF(answer);
    return answer == Py_True;
}

static const char *pointer_at(const char *object, uint64_t offset) {
    return *(const char *const *)(object + offset);
}

static bool vector_is_empty(const char *object, uint64_t offset) {
    return pointer_at(object, offset) == pointer_at(object, offset + sizeof(void *));
}

/* The tensor refers to its node weakly. A count of owners follows a table of virtual functions. */
bool rush_has_accumulator_hooks(PyObject *tensor) {
    const char *autograd = pointer_at(*handle_of(tensor), torch.autograd_at);
    const char *node = autograd ? pointer_at(autograd, torch.accumulator_at) : NULL;
    if (!node || !*(const uint32_t *)(pointer_at(autograd, torch.owners_at) + sizeof(void *)))
        return false;
    return !vector_is_empty(node, torch.pre_hooks_at) ||
           !vector_is_empty(node, torch.post_hooks_at);
}

static PyObject *adopt_handle(tensor_handle handle) {
    PyObject *tensor = torch.wrap(handle);
    torch.delete_tensor(handle);
    return tensor;
}

PyObject *rush_new_tensor(rush_array *shape) { return rush_new_tensor_on(shape, 0); }

PyObject *rush_new_tensor_on(rush_array *shape, int device) {
    tensor_handle handle;
    int32_t index = device ? device & ((1 << INDEX_BITS) - 1) : -1;
    if (torch.empty_strided(shape->rank, shape->sizes, shape->strides,
                            torch.scalar_type[shape->dtype], device >> INDEX_BITS, index, &handle))
        return PyErr_NoMemory();
    torch.get_data_ptr(handle, (void **)&shape->data);
    return adopt_handle(handle);
}

static PyObject *tuple_of(const int64_t *numbers, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int d = 0; tuple && d < count; d++)
        PyTuple_SET_ITEM(tuple, d, PyLong_FromLongLong(numbers[d]));
    return tuple;
}

/* The stable function is several times as quick, but keeps the rank and the offset. */
static PyObject *strided(PyObject *base, const rush_array *shape, int64_t offset) {
    int64_t rank = 0;
    tensor_handle handle;
    torch.get_dim(handle_of(base), &rank);
    if (!offset && rank == shape->rank &&
        !torch.as_strided(handle_of(base), shape->sizes, shape->strides, &handle))
        return adopt_handle(handle);
    return PyObject_CallMethod(base, "as_strided", "NNL", tuple_of(shape->sizes, shape->rank),
                               tuple_of(shape->strides, shape->rank),
                               (long long)rush_tensor_storage_offset(base) + offset);
}

PyObject *rush_new_view(PyObject *base, const rush_array *shape, int64_t offset, bool conjugated,
                        bool negated, bool lasting) {
    int32_t type = 0;
    torch.get_dtype(handle_of(base), &type);
    uint64_t keys = rush_tensor_keys(base);
    bool alike = type == torch.scalar_type[shape->dtype] &&
                 conjugated == rush_keys_conjugated(keys) && negated == rush_keys_negated(keys);
    tensor_handle handle;
    if (alike && !lasting &&
        !torch.reinterpret(handle_of(base), shape->rank, shape->sizes, shape->strides, offset,
                           &handle))
        return adopt_handle(handle);
    if (!alike)
        return PyObject_CallFunction(
            rush_lent.strided_view, "OONNLii", base,
            PyTuple_GET_ITEM(rush_lent.dtypes, shape->dtype), tuple_of(shape->sizes, shape->rank),
            tuple_of(shape->strides, shape->rank), (long long)offset, conjugated, negated);
    base = rush_requires_grad(base) ? PyObject_CallMethodNoArgs(base, RUSH_NAME("detach"))
                                    : Py_NewRef(base);
    PyObject *view = base ? strided(base, shape, offset) : NULL;
    Py_XDECREF(base);
    return view;
}

int rush_dtype_of(PyObject *dtype) {
    for (int k = 0; k < RUSH_DTYPE_COUNT; k++)
        if (PyTuple_GET_ITEM(rush_lent.dtypes, k) == dtype) return k;
    return -1;
}

/* A generator's first word is its table of virtual functions, which tells its kind. */
rush_torch_generator *rush_generator_state(PyObject *generator) {
    if (word_of(generator, 0) != torch.generator_kind) return NULL;
    return (rush_torch_generator *)((char *)*handle_of(generator) + torch.generator_at);
}

void *rush_generator_address(PyObject *generator) { return *handle_of(generator); }

static local_keys *thread_keys(void) {
    static _Thread_local local_keys *keys;
    if (!keys) keys = dlsym(torch.library, LOCAL_KEYS);
    return keys;
}

rush_modes rush_current_modes(void) {
    const local_keys *keys = thread_keys();
    return (rush_modes){keys->included, keys->excluded, torch.grad_enabled()};
}

void rush_set_modes(rush_modes modes) {
    *thread_keys() = (local_keys){modes.included, modes.excluded};
    torch.set_grad_enabled(modes.gradients);
}

rush_modes rush_kernel_modes(rush_modes modes) {
    modes.excluded &= ~torch.autocast_keys; /* excluded by default */
    modes.excluded |= torch.autograd_keys;
    return modes;
}

static int thread_limit(void) {
    uint32_t count = 1;
    torch.get_num_threads(&count);
    return (int)count;
}

static void adopt_threads(void) {
    rush_thread_pool pool = {.thread_limit = thread_limit};
    *(void **)&pool.parallel = dlsym(torch.library, "GOMP_parallel");
    *(void **)&pool.barrier = dlsym(torch.library, "GOMP_barrier");
    *(void **)&pool.thread_number = dlsym(torch.library, "omp_get_thread_num");
    *(void **)&pool.team_size = dlsym(torch.library, "omp_get_num_threads");
    if (pool.parallel && pool.barrier && pool.thread_number && pool.team_size)
        rush_threads_adopt(&pool);
}

static int find_functions(const char *extension) {
    void *unused;
    const struct {
        const char *name;
        void *place;
    } functions[] = {{"aoti_torch_get_data_ptr", (void *)&torch.get_data_ptr},
                     {"aoti_torch_get_dim", (void *)&torch.get_dim},
                     {"aoti_torch_get_sizes", (void *)&torch.get_sizes},
                     {"aoti_torch_get_strides", (void *)&torch.get_strides},
                     {"aoti_torch_get_dtype", (void *)&torch.get_dtype},
                     {"aoti_torch_get_storage_offset", (void *)&torch.get_storage_offset},
                     {"aoti_torch_get_device_type", (void *)&torch.get_device_type},
                     {"aoti_torch_get_device_index", (void *)&torch.get_device_index},
                     {"aoti_torch_empty_strided", (void *)&torch.empty_strided},
                     {"aoti_torch__reinterpret_tensor", (void *)&torch.reinterpret},
                     {"aoti_torch_as_strided", (void *)&torch.as_strided},
                     {"aoti_torch_delete_tensor_object", (void *)&torch.delete_tensor},
                     {"aoti_torch_grad_mode_is_enabled", (void *)&torch.grad_enabled},
                     {"aoti_torch_grad_mode_set_enabled", (void *)&torch.set_grad_enabled},
                     {"torch_get_num_threads", (void *)&torch.get_num_threads},
                     {"_Z16THPVariable_WrapRKN2at10TensorBaseE", (void *)&torch.wrap},
                     {LOCAL_KEYS, (void *)&unused}};
    torch.library = dlopen(extension, RTLD_NOW | RTLD_NOLOAD);
    for (int k = 0; k < RUSH_COUNT_OF(functions); k++) {
        void *function = torch.library ? dlsym(torch.library, functions[k].name) : NULL;
        *(void **)functions[k].place = function;
        if (function) continue;
        PyErr_Format(PyExc_RuntimeError, "this build of PyTorch lacks %s", functions[k].name);
        return -1;
    }
    return 0;
}

static int read_settings(PyObject *settings) {
#define BORROW(name)                                                                               \
    if (!(rush_lent.name = PyObject_GetAttrString(settings, #name))) return -1;
    RUSH_LENT(BORROW)
#undef BORROW
    const struct {
        const char *name;
        uint64_t *place;
    } facts[] = {{"keys_at", &torch.keys_at},
                 {"storage_at", &torch.storage_at},
                 {"generator_at", &torch.generator_at},
                 {"autograd_at", &torch.autograd_at},
                 {"accumulator_at", &torch.accumulator_at},
                 {"owners_at", &torch.owners_at},
                 {"pre_hooks_at", &torch.pre_hooks_at},
                 {"post_hooks_at", &torch.post_hooks_at},
                 {"plain_keys", &torch.plain_keys},
                 {"backend_keys", &torch.backend_keys},
                 {"cpu_keys", &torch.cpu_keys},
                 {"meta_keys", &torch.meta_keys},
                 {"optional_keys", &torch.optional_keys},
                 {"conjugate_keys", &torch.conjugate_keys},
                 {"negative_keys", &torch.negative_keys},
                 {"autograd_keys", &torch.autograd_keys},
                 {"autocast_keys", &torch.autocast_keys}};
    for (int k = 0; k < RUSH_COUNT_OF(facts); k++) {
        PyObject *value = PyObject_GetAttrString(settings, facts[k].name);
        if (!value) return -1;
        *facts[k].place = PyLong_AsUnsignedLongLong(value);
        Py_DECREF(value);
    }
    return PyErr_Occurred() ? -1 : 0;
}

static int learn_dtypes(PyObject *samples) {
    memset(torch.dtype, -1, sizeof torch.dtype);
    for (int k = 0; k < RUSH_DTYPE_COUNT; k++) {
        PyObject *sample = PyTuple_GetItem(samples, k);
        if (!sample) return -1;
        torch.get_dtype(handle_of(sample), &torch.scalar_type[k]);
        torch.dtype[torch.scalar_type[k] % SCALAR_TYPES] = (int8_t)k;
    }
    return 0;
}

int rush_torch_start(PyObject *settings) {
    PyObject *extension = PyObject_GetAttrString(settings, "extension");
    PyObject *samples = extension ? PyObject_GetAttrString(settings, "samples") : NULL;
    bool ready = samples && read_settings(settings) == 0 &&
                 find_functions(PyBytes_AsString(extension)) == 0 && learn_dtypes(samples) == 0 &&
                 rush_settings_start(torch.library) == 0;
    Py_XDECREF(extension);
    Py_XDECREF(samples);
    if (!ready) return -1;
    PyTypeObject *base = ((PyTypeObject *)rush_lent.Tensor)->tp_base;
    torch.requires_grad =
        ((PyGetSetDescrObject *)rush_type_lookup(base, RUSH_NAME("requires_grad")))->d_getset;
    torch.generator_kind = word_of(rush_lent.default_generator, 0);
    adopt_threads();
    return 0;
}
