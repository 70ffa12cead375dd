#include "binding/numpy/arrays.h"

#include "binding/torch/api.h"
#include "support/memory.h"

typedef struct {
    PyObject_HEAD PyObject *scalar_type;
    char kind, letter, byte_order;
} numpy_dtype;

typedef struct {
    PyObject_HEAD char *data;
    int rank;
    Py_ssize_t *sizes, *strides;
    PyObject *base;
    numpy_dtype *dtype;
    int flags;
    PyObject *weak_references;
    void *buffer_info;
    PyObject *allocator;
} numpy_array;

enum { OWNS_DATA = 0x4, ALIGNED = 0x100, WRITEABLE = 0x400 };
enum { ARRAY_TYPE_AT = 2, NEW_ARRAY_AT = 94, SET_BASE_AT = 282 }; /* in the table of its capsule */

static struct {
    PyTypeObject *array_type;
    PyObject *(*new_array)(PyTypeObject *, PyObject *dtype, int rank, const Py_ssize_t *sizes,
                           const Py_ssize_t *strides, void *data, int flags, PyObject *parent);
    int (*set_base)(PyObject *array, PyObject *base);
    PyObject *dtypes; /* a tuple by rush_dtype, with None where NumPy has none */
    PyObject *from_numpy;
} numpy;

/* start_numpy_arrays(capsule, dtypes, from_numpy) */
static PyObject *start(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule;
    if (!PyArg_ParseTuple(arguments, "OO!O", &capsule, &PyTuple_Type, &numpy.dtypes,
                          &numpy.from_numpy))
        return NULL;
    void **table = (void **)PyCapsule_GetPointer(capsule, NULL);
    if (!table) return NULL;
    Py_INCREF(arguments);
    numpy.array_type = table[ARRAY_TYPE_AT];
    *(void **)&numpy.new_array = table[NEW_ARRAY_AT];
    *(void **)&numpy.set_base = table[SET_BASE_AT];
    Py_RETURN_NONE;
}

static bool can_be_tensor(const numpy_array *array) {
    int dtype = 0;
    while (dtype < RUSH_DTYPE_COUNT &&
           (PyTuple_GET_ITEM(numpy.dtypes, dtype) == Py_None ||
            ((numpy_dtype *)PyTuple_GET_ITEM(numpy.dtypes, dtype))->scalar_type !=
                array->dtype->scalar_type))
        dtype++;
    bool fits = dtype < RUSH_DTYPE_COUNT && array->dtype->byte_order != '>' &&
                array->rank <= RUSH_MAX_RANK && array->flags & ALIGNED && array->flags & WRITEABLE;
    for (int d = 0; fits && d < array->rank; d++)
        fits =
            array->strides[d] >= 0 && array->strides[d] % rush_dtype_size((rush_dtype)dtype) == 0;
    return fits;
}

/* tensor_of_array(array): None if no tensor can stand for it. */
static PyObject *tensor_of_array(PyObject *Py_UNUSED(module), PyObject *array) {
    if (!Py_IS_TYPE(array, numpy.array_type) || !can_be_tensor((numpy_array *)array))
        Py_RETURN_NONE;
    return PyObject_CallOneArg(numpy.from_numpy, array);
}

/* NumPy's PyDataMem_Handler for one array, which so owns a tensor's memory as it would its own. */
typedef struct {
    char name[127];
    uint8_t version;
    void *context;
    void *(*allocate)(void *context, size_t size);
    void *(*allocate_zeros)(void *context, size_t count, size_t size);
    void *(*reallocate)(void *context, void *old, size_t size);
    void (*release)(void *context, void *memory, size_t size);

    PyObject *tensor;
    void *data;
    size_t size;
} allocator;

static const char ALLOCATOR_CAPSULE[] = "mem_handler";

static void *allocate(void *Py_UNUSED(context), size_t size) { return malloc(size); }

static void *allocate_zeros(void *Py_UNUSED(context), size_t count, size_t size) {
    return calloc(count, size);
}

static void *reallocate(void *context, void *old, size_t size) {
    const allocator *own = context;
    if (old != own->data) return realloc(old, size);
    void *moved = malloc(size);
    return moved ? memcpy(moved, old, RUSH_MIN(size, own->size)) : NULL;
}

static void release(void *context, void *memory, size_t Py_UNUSED(size)) {
    if (memory != ((allocator *)context)->data) free(memory);
}

static void delete_allocator(PyObject *capsule) {
    allocator *own = PyCapsule_GetPointer(capsule, ALLOCATOR_CAPSULE);
    Py_DECREF(own->tensor);
    PyMem_Free(own);
}

static int give_memory(numpy_array *array, PyObject *tensor, size_t size) {
    allocator *own = PyMem_Malloc(sizeof *own);
    array->allocator =
        own ? PyCapsule_New(own, ALLOCATOR_CAPSULE, delete_allocator) : PyErr_NoMemory();
    if (!array->allocator) {
        PyMem_Free(own);
        return -1;
    }
    *own = (allocator){"rushlight",    1,          own,     allocate,
                       allocate_zeros, reallocate, release, Py_NewRef(tensor),
                       array->data,    size};
    array->flags |= OWNS_DATA;
    return 0;
}

/* new_array(tensor, base): in the tensor's memory, which `base` keeps alive unless it is None. */
static PyObject *new_array(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                           Py_ssize_t count) {
    rush_array memory;
    if (count != 2 || !rush_is_tensor(arguments[0]) || !rush_tensor_array(arguments[0], &memory) ||
        PyTuple_GET_ITEM(numpy.dtypes, memory.dtype) == Py_None)
        return PyErr_Format(PyExc_TypeError,
                            "expected a tensor that an array can show, and a base");
    Py_ssize_t sizes[RUSH_MAX_RANK], strides[RUSH_MAX_RANK];
    for (int d = 0; d < memory.rank; d++) {
        sizes[d] = memory.sizes[d];
        strides[d] = memory.strides[d] * rush_dtype_size(memory.dtype);
    }
    const size_t size = (size_t)(rush_array_count(&memory) * rush_dtype_size(memory.dtype));
    PyObject *array = numpy.new_array(
        numpy.array_type, Py_NewRef(PyTuple_GET_ITEM(numpy.dtypes, memory.dtype)), memory.rank,
        sizes, size ? strides : NULL, size ? memory.data : NULL, size ? WRITEABLE : 0, NULL);
    if (array && size &&
        (arguments[1] == Py_None ? give_memory((numpy_array *)array, arguments[0], size)
                                 : numpy.set_base(array, Py_NewRef(arguments[1]))))
        Py_CLEAR(array);
    return array;
}

PyMethodDef rush_numpy_array_functions[] = {
    {"start_numpy_arrays", start, METH_VARARGS, NULL},
    {"tensor_of_array", tensor_of_array, METH_O, NULL},
    {"new_array", (PyCFunction)(void (*)(void))new_array, METH_FASTCALL, NULL},
    {0}};
