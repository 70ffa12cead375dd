#include "binding/cpython/dict_versions.h"

#if RUSH_PYTHON == 311
bool rush_watch_dict(PyObject *Py_UNUSED(dict)) { return true; }
#else
uint32_t rush_dict_changes[RUSH_DICT_COUNTERS];

/* The end of a dict counts too, since the next one may get its address. */
static int count_change(PyDict_WatchEvent Py_UNUSED(event), PyObject *dict,
                        PyObject *Py_UNUSED(key), PyObject *Py_UNUSED(value)) {
    ++*rush_changes_of(dict);
    return 0;
}

bool rush_watch_dict(PyObject *dict) {
    static int watcher = -1;
    if (watcher < 0) watcher = PyDict_AddWatcher(count_change); /* of which there are only six */
    if (watcher >= 0 && PyDict_Watch(watcher, dict) == 0) return true;
    PyErr_Clear();
    return false;
}
#endif
