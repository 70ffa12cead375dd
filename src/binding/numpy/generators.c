#include "binding/numpy/generators.h"

#include <dlfcn.h>

#include "binding/torch/api.h"
#include "ir/forms.h"
#include "kernels/routines.h"

#define AS_FUNCTION_NAME(name, function, sampling) function,
static const char *const FUNCTION_NAMES[] = {RUSH_NUMPY_SAMPLERS(AS_FUNCTION_NAME)};

static struct {
    void (*samplers[RUSH_COUNT_OF(FUNCTION_NAMES)])(void);
    PyObject *bit_generators; /* a tuple of the classes whose state lies in their objects */
    PyObject *RandomState;
    Py_ssize_t bits_at, words_at; /* in a bit generator */
    Py_ssize_t spare_at;          /* in a RandomState */
} numpy;

typedef struct {
    PyObject_HEAD rush_numpy_generator generator;
    PyObject *owner, *bit_generator;
} stream;

rush_numpy_generator *rush_numpy_generator_in(PyObject *object) {
    return Py_IS_TYPE(object, &rush_numpy_stream_type) ? &((stream *)object)->generator : NULL;
}

/* start_numpy_generators(library, bit_generators, RandomState, bits_at, words_at, spare_at):
 * whether the library has all the samplers. */
static PyObject *start(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *path;
    if (!PyArg_ParseTuple(arguments, "yO!Onnn", &path, &PyTuple_Type, &numpy.bit_generators,
                          &numpy.RandomState, &numpy.bits_at, &numpy.words_at, &numpy.spare_at))
        return NULL;
    Py_INCREF(arguments);
    void *library = dlopen(path, RTLD_NOW | RTLD_NOLOAD);
    for (int k = 0; k < RUSH_COUNT_OF(FUNCTION_NAMES); k++) {
        *(void **)&numpy.samplers[k] = library ? dlsym(library, FUNCTION_NAMES[k]) : NULL;
        if (!numpy.samplers[k]) Py_RETURN_FALSE;
    }
    Py_RETURN_TRUE;
}

/* stream_of(generator): None if its bit generator is not one of NumPy's own. */
static PyObject *stream_of(PyObject *Py_UNUSED(module), PyObject *owner) {
    PyObject *bits = PyObject_GetAttr(owner, RUSH_NAME("_bit_generator"));
    const int known =
        bits ? PySequence_Contains(numpy.bit_generators, (PyObject *)Py_TYPE(bits)) : -1;
    stream *made = known > 0 ? PyObject_New(stream, &rush_numpy_stream_type) : NULL;
    if (!made) {
        Py_XDECREF(bits);
        return known ? NULL : Py_NewRef(Py_None);
    }
    const bool is_legacy = Py_IS_TYPE(owner, (PyTypeObject *)numpy.RandomState);
    made->owner = Py_NewRef(owner);
    made->bit_generator = bits;
    made->generator = (rush_numpy_generator){
        .bits = (rush_bit_generator *)((char *)bits + numpy.bits_at),
        .samplers = numpy.samplers,
        .words = (char *)bits + numpy.words_at,
        .word_bytes = (size_t)(Py_TYPE(bits)->tp_basicsize - numpy.words_at),
        .spare = is_legacy ? (rush_spare_normal *)((char *)owner + numpy.spare_at) : NULL};
    return (PyObject *)made;
}

static rush_number number_of(PyObject *object) {
    return PyFloat_Check(object) ? (rush_number){.f = PyFloat_AS_DOUBLE(object)}
                                 : (rush_number){.i = PyLong_AsLongLong(object)};
}

/* draw(sampler, count, first, second): a new tensor. */
static PyObject *draw(stream *self, PyObject *arguments) {
    const char *name;
    long long count;
    PyObject *given[2];
    if (!PyArg_ParseTuple(arguments, "sLOO", &name, &count, &given[0], &given[1])) return NULL;
    int64_t attrs[2] = {0, 0};
    while (rush_numpy_samplers[attrs[1]] && strcmp(rush_numpy_samplers[attrs[1]], name) != 0)
        attrs[1]++;
    if (!rush_numpy_samplers[attrs[1]])
        return PyErr_Format(PyExc_ValueError, "no sampler %s", name);
    const rush_number numbers[] = {number_of(given[0]), number_of(given[1])};
    rush_array result = {
        .dtype = rush_dtype_of_sampler(attrs[1]), .rank = 1, .sizes = {count}, .strides = {1}};
    PyObject *tensor = PyErr_Occurred() ? NULL : rush_new_tensor(&result);
    if (tensor)
        rush_draw_numpy(&(rush_routine_call){
            .result = &result, .attrs = attrs, .numbers = numbers, .generator = &self->generator});
    return tensor;
}

static PyObject *get_state(stream *self, PyObject *Py_UNUSED(nothing)) {
    const rush_numpy_generator *generator = &self->generator;
    const rush_spare_normal spare = generator->spare ? *generator->spare : (rush_spare_normal){0};
    return Py_BuildValue("y#id", generator->words, (Py_ssize_t)generator->word_bytes, spare.present,
                         spare.value);
}

static PyObject *set_state(stream *self, PyObject *state) {
    const char *words;
    Py_ssize_t size;
    rush_spare_normal spare;
    if (!PyArg_ParseTuple(state, "y#id", &words, &size, &spare.present, &spare.value)) return NULL;
    memcpy(self->generator.words, words, RUSH_MIN((size_t)size, self->generator.word_bytes));
    if (self->generator.spare) *self->generator.spare = spare;
    Py_RETURN_NONE;
}

static void deallocate(stream *self) {
    Py_DECREF(self->owner);
    Py_DECREF(self->bit_generator);
    PyObject_Free(self);
}

static PyMethodDef methods[] = {{"draw", (PyCFunction)draw, METH_VARARGS, NULL},
                                {"get_state", (PyCFunction)get_state, METH_NOARGS, NULL},
                                {"set_state", (PyCFunction)set_state, METH_O, NULL},
                                {0}};

PyTypeObject rush_numpy_stream_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "rushlight._core.Stream",
    .tp_basicsize = sizeof(stream),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = (destructor)deallocate,
    .tp_methods = methods,
};

PyMethodDef rush_numpy_generator_functions[] = {
    {"start_numpy_generators", start, METH_VARARGS, NULL},
    {"stream_of", stream_of, METH_O, NULL},
    {0}};
