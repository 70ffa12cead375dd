#include "binding/run/aside.h"

#include <unistd.h>

#include "binding/limits.h"
#include "binding/run/snapshot.h"
#include "support/arrays.h"
#include "support/files.h"

static int descriptor_of(PyObject *file) { return *(int *)PyCapsule_GetPointer(file, NULL); }

static void close_file(PyObject *file) {
    close(descriptor_of(file));
    free(PyCapsule_GetPointer(file, NULL));
}

static PyObject *open_file(void) {
    int *descriptor = rush_allocate(sizeof *descriptor);
    *descriptor = rush_open_nameless_file();
    PyObject *file = *descriptor < 0 ? NULL : PyCapsule_New(descriptor, NULL, close_file);
    if (file) return file;
    PyErr_Clear();
    if (*descriptor >= 0) close(*descriptor);
    free(descriptor);
    return NULL;
}

static bool transfer(PyObject *file, off_t offset, const rush_array *array, bool writes) {
    const int64_t bytes = rush_array_span(array);
    for (int64_t done = 0, moved; done < bytes; done += moved) {
        const size_t rest = (size_t)(bytes - done);
        moved = writes ? pwrite(descriptor_of(file), array->data + done, rest, offset + done)
                       : pread(descriptor_of(file), array->data + done, rest, offset + done);
        if (moved <= 0) return false;
    }
    return true;
}

/* A copy is a tensor, or (file, offset). */
PyObject *rush_put_aside(const rush_array *array, PyObject **file) {
    const int64_t bytes = rush_array_count(array) * rush_dtype_size(array->dtype);
    const bool suits = bytes >= RUSH_SMALLEST_FILED && bytes == rush_array_span(array);
    if (suits && !*file) *file = open_file();
    const off_t offset = suits && *file ? lseek(descriptor_of(*file), 0, SEEK_END) : -1;
    if (offset < 0 || !transfer(*file, offset, array, true)) return rush_copy_to_tensor(array);
    return Py_BuildValue("OL", *file, (long long)offset);
}

bool rush_copy_back(const rush_array *array, PyObject *copy) {
    if (PyTuple_Check(copy))
        return transfer(PyTuple_GET_ITEM(copy, 0), PyLong_AsLongLong(PyTuple_GET_ITEM(copy, 1)),
                        array, false);
    rush_array source;
    rush_tensor_array(copy, &source);
    rush_copy(array, &source);
    return true;
}
