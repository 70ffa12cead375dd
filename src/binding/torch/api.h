/* Everything that depends on PyTorch's binary interface. Nothing links to PyTorch: its stable C
 * functions are found at start-up, where the few layouts that are read directly are confirmed too.
 */
#ifndef RUSH_BINDING_TORCH_API_H
#define RUSH_BINDING_TORCH_API_H

#include "binding/cpython/cpython.h"
#include "support/dtype.h"

/* The objects that the Python layer lends to this one. */
/* clang-format off */
#define RUSH_LENT(X)                                                                              \
    X(Tensor) X(Parameter) X(Generator) X(Random) X(SymbolicTensor) X(Deferred) X(Abort)          \
    X(dtypes) X(default_generator) X(default_dtype) X(increment_version) X(strided_view)          \
    X(constant_types) X(value_types) X(placement_types) X(plain_types) X(array_types)             \
    X(symbol_types) X(attention_for) X(library_folders) X(deque) X(treatment_of) X(make_number)   \
    X(make_tensor) X(describe_operator) X(marked_dims) X(raise_error) X(vet_write) X(rebuilder_of) \
    X(tensor_members) X(devices) X(cpu) X(forward_ad) X(objects) X(lookups) X(Disguised) X(Opaque) \
    X(opaque_types) X(installed_folders) X(is_tensor_work) X(is_plumbing) X(Array) X(Scalar) X(numpy) \
    X(scalar_types)
/* clang-format on */

#define AS_FIELD(name) PyObject *name;
typedef struct {
    RUSH_LENT(AS_FIELD)
} rush_lent_objects;
#undef AS_FIELD

extern rush_lent_objects rush_lent;

/* An interned string that lives forever. */
#define RUSH_NAME(text)                                                                            \
    __extension__({                                                                                \
        static PyObject *interned;                                                                 \
        interned ? interned : (interned = PyUnicode_InternFromString(text));                       \
    })

/* `settings` has an attribute for each lent object, and the facts that rush_torch_start reads. */
int rush_torch_start(PyObject *settings);

/* Bits of rush_quirk that the start-up probes found. */
extern unsigned rush_quirks;

static inline bool rush_is_tensor(PyObject *object) {
    return PyObject_TypeCheck(object, (PyTypeObject *)rush_lent.Tensor);
}

/* The tensor's dispatch keys: its device, layout, lazy bits and so on. */
uint64_t rush_tensor_keys(PyObject *tensor);

/* Whether such a tensor is plain strided memory on some device, perhaps with lazy bits. */
bool rush_keys_are_plain(uint64_t keys);
bool rush_keys_are_meta(uint64_t keys);
bool rush_keys_conjugated(uint64_t keys);
bool rush_keys_negated(uint64_t keys);

/* False if it has more dimensions, or another dtype, than an array can. The keys must be plain. */
bool rush_tensor_array(PyObject *tensor, rush_array *array);
/* A number for the tensor's device and its index. The CPU is 0. */
int rush_tensor_device(PyObject *tensor);
const void *rush_tensor_storage(PyObject *tensor);
int64_t rush_tensor_storage_offset(PyObject *tensor);
bool rush_requires_grad(PyObject *tensor);

/* Whether a leaf has an AccumulateGrad node that somebody has put a hook on. */
bool rush_has_accumulator_hooks(PyObject *tensor);

/* New tensors; NULL with an exception on failure. The first two set `shape->data`. A view's offset
 * counts from `base`'s first element, and only one that is `lasting` shares its version counter. */
PyObject *rush_new_tensor(rush_array *shape); /* on the CPU */
PyObject *rush_new_tensor_on(rush_array *shape, int device);
PyObject *rush_new_view(PyObject *base, const rush_array *shape, int64_t offset, bool conjugated,
                        bool negated, bool lasting);

/* -1 if it is no dtype that an array can have. */
int rush_dtype_of(PyObject *dtype);

/* NULL unless it is a CPU generator. */
rush_torch_generator *rush_generator_state(PyObject *generator);
void *rush_generator_address(PyObject *generator); /* of the C++ object, on any device */

/* The thread's modes, which decide what an operator does. */
typedef struct {
    uint64_t included, excluded;
    bool gradients;
} rush_modes;

rush_modes rush_current_modes(void);
void rush_set_modes(rush_modes modes);

/* The modes in which an operator runs as a dispatch mode saw it: past autocast and autograd. */
rush_modes rush_kernel_modes(rush_modes modes);

static inline bool rush_same_modes(rush_modes a, rush_modes b) {
    return a.included == b.included && a.excluded == b.excluded && a.gradients == b.gradients;
}

#endif
