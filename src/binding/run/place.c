#include "binding/run/place.h"

#include "support/memory.h"

static bool is_deque(PyObject *object) {
    return PyObject_TypeCheck(object, (PyTypeObject *)rush_lent.deque);
}

bool rush_is_container(PyObject *object) {
    return PyDict_Check(object) || PyList_Check(object) || PyTuple_Check(object) ||
           PyAnySet_Check(object) || is_deque(object);
}

Py_ssize_t rush_container_size(PyObject *container) {
    if (PyDict_Check(container)) return PyDict_GET_SIZE(container);
    return PyAnySet_Check(container) ? PySet_GET_SIZE(container) : Py_SIZE(container);
}

bool rush_is_one_of(PyObject *object, PyObject *types) {
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(types); k++)
        if (PyObject_TypeCheck(object, (PyTypeObject *)PyTuple_GET_ITEM(types, k))) return true;
    return false;
}

bool rush_has_native_base(PyObject *object, const char *name) {
    return strcmp(rush_native_base(Py_TYPE(object))->tp_name, name) == 0;
}

static PyTypeObject *base_of(PyObject *object) { return rush_native_base(Py_TYPE(object)); }

static PyObject *contents_of(PyObject *container) {
    PyObject *iterator = base_of(container)->tp_iter(container);
    PyObject *items = iterator ? PySequence_List(iterator) : NULL;
    Py_XDECREF(iterator);
    if (!items || !PyDict_Check(container)) return items;
    PyObject *pairs = PyList_New(0);
    PyObject *key;
    PyObject *value;
    Py_ssize_t position = 0;
    for (Py_ssize_t k = 0; pairs && k < PyList_GET_SIZE(items); k++) {
        /* Only a reordered OrderedDict needs a lookup, which could run a key's __hash__. */
        if (!PyDict_Next(container, &position, &key, &value) || key != PyList_GET_ITEM(items, k))
            value = PyDict_GetItemWithError(container, key = PyList_GET_ITEM(items, k));
        if (!value || PyList_Append(pairs, key) || PyList_Append(pairs, value)) Py_CLEAR(pairs);
    }
    Py_DECREF(items);
    return pairs;
}

static PyObject *call(PyObject *owner, PyObject *key) {
    Py_ssize_t count = PyTuple_GET_SIZE(key);
    PyObject *arguments[count];
    arguments[0] = owner;
    for (Py_ssize_t k = 1; k < count; k++) arguments[k] = PyTuple_GET_ITEM(key, k);
    return PyObject_Vectorcall(PyTuple_GET_ITEM(key, 0), arguments + !owner, (size_t)count - !owner,
                               NULL);
}

static PyObject *or_none(PyObject *value) { return Py_NewRef(value ? value : Py_None); }

/* A function's getters would run every audit hook. */
static PyObject *member_of(PyObject *owner, PyObject *descriptor) {
    if (PyFunction_Check(owner) && Py_IS_TYPE(descriptor, &PyGetSetDescr_Type)) {
        PyObject *name = PyDescr_NAME(descriptor);
        if (name == RUSH_NAME("__code__")) return Py_NewRef(PyFunction_GET_CODE(owner));
        if (name == RUSH_NAME("__defaults__")) return or_none(PyFunction_GET_DEFAULTS(owner));
        if (name == RUSH_NAME("__kwdefaults__")) return or_none(PyFunction_GET_KW_DEFAULTS(owner));
    }
    return Py_TYPE(descriptor)->tp_descr_get(descriptor, owner, (PyObject *)Py_TYPE(owner));
}

static PyObject *load(rush_place_kind kind, PyObject *owner, PyObject *key) {
    switch (kind) {
    case RUSH_AT_CONSTANT: return Py_NewRef(key);
    case RUSH_AT_ATTRIBUTE:
        owner = rush_instance_dict(owner);
        return owner ? Py_XNewRef(PyDict_GetItemWithError(owner, key)) : NULL;
    case RUSH_AT_ITEM: return Py_XNewRef(PyDict_GetItemWithError(owner, key));
    case RUSH_AT_INDEX: {
        Py_ssize_t index = PyLong_AsSsize_t(key);
        if (index < 0) index += Py_SIZE(owner);
        return index >= 0 && index < Py_SIZE(owner) ? Py_NewRef(PySequence_Fast_ITEMS(owner)[index])
                                                    : NULL;
    }
    case RUSH_AT_CELL: return Py_XNewRef(PyCell_GET(owner));
    case RUSH_AT_CLASS: return Py_XNewRef(rush_type_lookup((PyTypeObject *)owner, key));
    case RUSH_AT_MEMBER: return member_of(owner, key);
    case RUSH_AT_DICT: return PyObject_GenericGetDict(owner, NULL);
    case RUSH_AT_CONTENTS: return contents_of(owner);
    case RUSH_AT_CALL: return call(owner, key);
    default: return Py_NewRef(owner);
    }
}

PyObject *rush_load(rush_place_kind kind, PyObject *owner, PyObject *key) {
    PyObject *value = load(kind, owner, key);
    if (!value) rush_clear_error();
    return value;
}

static int call_native(PyObject *container, PyObject *name, PyObject *argument) {
    PyObject *method = rush_type_lookup(base_of(container), name);
    PyObject *result = PyObject_CallFunctionObjArgs(method, container, argument, NULL);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

int rush_append(PyObject *container, PyObject *item) {
    if (PyList_Check(container)) return PyList_Append(container, item);
    if (PyAnySet_Check(container)) return PySet_Add(container, item);
    return call_native(container, RUSH_NAME("append"), item);
}

static int store_item(PyObject *dict, PyObject *key, PyObject *value) {
    if (value && PyDict_CheckExact(dict)) return PyDict_SetItem(dict, key, value);
    if (!value && PyDict_Contains(dict, key) == 0) return 0;
    return base_of(dict)->tp_as_mapping->mp_ass_subscript(dict, key, value);
}

static int refill(PyObject *container, PyObject *contents) {
    if (rush_container_size(container) && call_native(container, RUSH_NAME("clear"), NULL))
        return -1;
    PyObject **items = PySequence_Fast_ITEMS(contents);
    bool pairs = PyDict_Check(container);
    for (Py_ssize_t k = 0; k < Py_SIZE(contents); k += 1 + pairs)
        if (pairs ? store_item(container, items[k], items[k + 1])
                  : rush_append(container, items[k]))
            return -1;
    return 0;
}

/* Deleting what is not there leaves the place as it should be. */
static int unless_absent(int outcome, const PyObject *value) {
    if (!outcome || value || !PyErr_ExceptionMatches(PyExc_AttributeError)) return outcome;
    PyErr_Clear();
    return 0;
}

int rush_store(rush_place_kind kind, PyObject *owner, PyObject *key, PyObject *value) {
    switch (kind) {
    case RUSH_AT_ATTRIBUTE: {
        PyObject *dict = PyObject_GenericGetDict(owner, NULL);
        int outcome = dict ? store_item(dict, key, value) : -1;
        Py_XDECREF(dict);
        return outcome;
    }
    case RUSH_AT_ITEM: return store_item(owner, key, value);
    case RUSH_AT_CELL: return PyCell_Set(owner, value);
    case RUSH_AT_CLASS: return unless_absent(PyType_Type.tp_setattro(owner, key, value), value);
    case RUSH_AT_MEMBER: return unless_absent(Py_TYPE(key)->tp_descr_set(key, owner, value), value);
    case RUSH_AT_DICT: return PyObject_GenericSetDict(owner, value, NULL);
    case RUSH_AT_CONTENTS: return refill(owner, value);
    case RUSH_AT_INDEX:
        if (PyList_Check(owner) && value) {
            Py_ssize_t index = PyLong_AsSsize_t(key);
            return PyList_SetItem(owner, index < 0 ? index + Py_SIZE(owner) : index,
                                  Py_NewRef(value));
        }
        return 0;
    default: return 0;
    }
}

PyObject *rush_numbered_item(PyObject *dict, int64_t number) {
    PyObject *key = PyLong_FromLongLong(number);
    PyObject *item = key ? PyDict_GetItem(dict, key) : NULL;
    Py_XDECREF(key);
    return item;
}

bool rush_same_contents(PyObject *a, PyObject *b) {
    if (!a || !b || Py_SIZE(a) != Py_SIZE(b)) return false;
    for (Py_ssize_t k = 0; k < Py_SIZE(a); k++)
        if (PyList_GET_ITEM(a, k) != PyList_GET_ITEM(b, k)) return false;
    return true;
}

PyObject *rush_tuple_of_type(PyTypeObject *type, PyObject *const *items, Py_ssize_t count) {
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t k = 0; tuple && k < count; k++) PyTuple_SET_ITEM(tuple, k, Py_NewRef(items[k]));
    if (!tuple || type == &PyTuple_Type) return tuple;
    PyObject *arguments = Py_BuildValue("(N)", tuple);
    PyObject *made = arguments ? rush_native_base(type)->tp_new(type, arguments, NULL) : NULL;
    Py_XDECREF(arguments);
    return made;
}

void rush_add_row(PyObject **list, PyObject *item) {
    if (*list && (!item || PyList_Append(*list, item))) Py_CLEAR(*list);
    Py_XDECREF(item);
}

PyObject *rush_keep_in(PyObject *list, PyObject *object) {
    if (!object) return NULL;
    int failed = PyList_Append(list, object);
    Py_DECREF(object);
    return failed ? NULL : object;
}
