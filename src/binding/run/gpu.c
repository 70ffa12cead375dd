/* PyTorch as the host of a program on a GPU, and the functions that make a variant such a program.
 */
#include "binding/run/gpu.h"

#include "binding/run/host.h"
#include "cuda/device.h"
#include "lower/lower.h"

/* One for each GPU, kept for as long as the process lives. */
typedef struct {
    rush_gpu gpu;
    rush_gpu_traits traits; /* what a variant's guards point at */
    PyObject *current_stream;
    int device;
} opened_gpu;

static const char CAPSULE[] = "rushlight.gpu";

static const opened_gpu *gpu_of(const rush_python_host *host) {
    return (const opened_gpu *)((const char *)host->variant->guards.gpu -
                                offsetof(opened_gpu, traits));
}

/* Takes over `number`, which may be NULL after a failure. */
static bool read_bits(PyObject *number, int64_t *bits) {
    if (number) *bits = (int64_t)PyLong_AsUnsignedLongLongMask(number);
    Py_XDECREF(number);
    return number && !PyErr_Occurred();
}

static bool stream(rush_host *services, CUstream *current) {
    rush_python_host *host = (rush_python_host *)services;
    rush_host_return(host);
    PyObject *address = PyObject_CallNoArgs(gpu_of(host)->current_stream);
    if (address) *current = PyLong_AsVoidPtr(address);
    Py_XDECREF(address);
    return !PyErr_Occurred();
}

static bool seed(rush_host *services, void *generator, int64_t *bits) {
    rush_host_return((rush_python_host *)services);
    return read_bits(PyObject_CallMethodNoArgs(generator, RUSH_NAME("initial_seed")), bits);
}

PyObject *rush_generator_twin(PyObject *generator) {
    PyObject *twin = PyObject_CallMethodNoArgs(generator, RUSH_NAME("graphsafe_get_state"));
    if (twin || !PyErr_ExceptionMatches(PyExc_NotImplementedError)) return twin;
    PyErr_Clear();
    return Py_NewRef(generator);
}

static bool reserve(rush_host *services, void *generator, int64_t words, int64_t *offset) {
    rush_host_return((rush_python_host *)services);
    if (!read_bits(PyObject_CallMethodNoArgs(generator, RUSH_NAME("get_offset")), offset))
        return false;
    PyObject *next = PyLong_FromUnsignedLongLong((uint64_t)*offset + (uint64_t)words);
    PyObject *twin = next ? rush_generator_twin(generator) : NULL;
    PyObject *done = twin ? PyObject_CallMethodOneArg(twin, RUSH_NAME("set_offset"), next) : NULL;
    Py_XDECREF(twin);
    Py_XDECREF(next);
    Py_XDECREF(done);
    return done;
}

static void report(rush_host *services, const char *cause, bool spoiled) {
    rush_python_host *host = (rush_python_host *)services;
    rush_host_return(host);
    spoiled &= !host->attempt->validates;
    PyErr_Clear();
    PyObject *done = PyObject_CallMethod(rush_lent.devices, "run_failed", "zi", cause, spoiled);
    host->raises = !done;
    Py_XDECREF(done);
}

/* open_gpu(device, ordinal, nvrtc, current_stream, inverts_in_f64): (gpu, resident threads) */
static PyObject *open_gpu(PyObject *Py_UNUSED(module), PyObject *arguments) {
    opened_gpu opened = {0};
    int ordinal, inverts_in_f64;
    const char *nvrtc;
    if (!PyArg_ParseTuple(arguments, "iiyOp", &opened.device, &ordinal, &nvrtc,
                          &opened.current_stream, &inverts_in_f64))
        return NULL;
    rush_error error;
    if (!rush_gpu_open(&opened.gpu, ordinal, nvrtc, &error))
        return PyErr_Format(PyExc_OSError, "%s", error.message);
    Py_INCREF(opened.current_stream);
    opened.traits = (rush_gpu_traits){opened.gpu.resident_threads, inverts_in_f64};
    void *lasting = memcpy(rush_allocate(sizeof opened), &opened, sizeof opened);
    return Py_BuildValue("NL", PyCapsule_New(lasting, CAPSULE, NULL),
                         (long long)opened.gpu.resident_threads);
}

/* move_to_gpu(variant, gpu, uses_graphs), before its first recording. */
static PyObject *move_to_gpu(PyObject *Py_UNUSED(module), PyObject *arguments) {
    static const rush_cuda_host host = {stream, seed, reserve, report};
    rush_variant *variant;
    PyObject *capsule;
    int uses_graphs;
    if (!PyArg_ParseTuple(arguments, "O!Op", &rush_variant_type, &variant, &capsule, &uses_graphs))
        return NULL;
    opened_gpu *opened = PyCapsule_GetPointer(capsule, CAPSULE);
    if (!opened) return NULL;
    variant->guards.home = opened->device;
    variant->guards.gpu = &opened->traits;
    variant->program.device = rush_cuda_device(&opened->gpu, &host, uses_graphs);
    Py_RETURN_NONE;
}

static PyObject *device_of(PyObject *Py_UNUSED(module), PyObject *tensor) {
    if (!rush_is_tensor(tensor)) return PyErr_Format(PyExc_TypeError, "expected a tensor");
    return PyLong_FromLong(rush_tensor_device(tensor));
}

static PyObject *home_of(PyObject *Py_UNUSED(module), PyObject *variant) {
    if (!Py_IS_TYPE(variant, &rush_variant_type))
        return PyErr_Format(PyExc_TypeError, "expected a variant");
    return PyLong_FromLong(((rush_variant *)variant)->guards.home);
}

PyMethodDef rush_device_functions[] = {{"open_gpu", open_gpu, METH_VARARGS, NULL},
                                       {"move_to_gpu", move_to_gpu, METH_VARARGS, NULL},
                                       {"device_of", device_of, METH_O, NULL},
                                       {"home_of", home_of, METH_O, NULL},
                                       {0}};
