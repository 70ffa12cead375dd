/* Attribute access as guards and writes. Whatever a class does in Python, such as a property or a
 * __getattr__, is followed like any other code; this covers the part that CPython does in C. */
#include "binding/record/attributes.h"

#include "binding/record/exposure.h"
#include "binding/record/numbers.h"
#include "binding/record/numpy_values.h"
#include "binding/record/observer.h"
#include "binding/record/reach.h"
#include "binding/record/state.h"

/* The function inside is what the program gets, and no place leads to it. */
static int hold_wrapped(rush_recording *recording, PyObject *method) {
    if (!method || !(PyObject_TypeCheck(method, &PyStaticMethod_Type) ||
                     PyObject_TypeCheck(method, &PyClassMethod_Type)))
        return 0;
    PyObject *member = rush_type_lookup(rush_native_base(Py_TYPE(method)), RUSH_NAME("__func__"));
    PyObject *function = rush_keep(recording, rush_load(RUSH_AT_MEMBER, method, member));
    return !function || PyFunction_Check(function) || !rush_reached_of(recording, method)
               ? 0
               : rush_hold_object(recording, function);
}

static int read_from_class(rush_recording *recording, PyTypeObject *type, PyObject *name) {
    if (PyType_HasFeature(type, Py_TPFLAGS_IMMUTABLETYPE)) return 0;
    if (rush_guard_class(recording, type) ||
        rush_read_place(recording, RUSH_AT_CLASS, rush_reached_of(recording, (PyObject *)type),
                        name))
        return -1;
    return hold_wrapped(recording, rush_type_lookup(type, name));
}

static bool is_named(PyObject *name, const char *text) {
    return PyUnicode_CompareWithASCIIString(name, text) == 0;
}

static int read_of_class(rush_recording *recording, PyTypeObject *class, PyObject *name) {
    if ((is_named(name, "__name__") || is_named(name, "__qualname__")) &&
        !PyType_HasFeature(class, Py_TPFLAGS_IMMUTABLETYPE))
        return rush_read_place(recording, RUSH_AT_MEMBER,
                               rush_reached_of(recording, (PyObject *)class),
                               rush_type_lookup(&PyType_Type, name));
    if (!is_named(name, "__dict__") || PyType_HasFeature(class, Py_TPFLAGS_IMMUTABLETYPE))
        return read_from_class(recording, class, name);
    rush_reached *dict = rush_reach_constant(recording, class->tp_dict);
    return dict ? rush_read_whole(recording, dict) : -1;
}

static bool is_native_descriptor(PyObject *descriptor) {
    return Py_IS_TYPE(descriptor, &PyMemberDescr_Type) ||
           Py_IS_TYPE(descriptor, &PyGetSetDescr_Type);
}

static int read_member(rush_recording *recording, rush_reached *owner, PyObject *name,
                       PyObject *descriptor) {
    if (is_named(name, "__dict__")) return rush_read_place(recording, RUSH_AT_DICT, owner, NULL);
    /* The rest of a tensor's members follow from its guard, or are operators. */
    if (is_named(name, "__class__") ||
        (rush_is_tensor(owner->object) && PySet_Contains(rush_lent.tensor_members, name) != 1))
        return 0;
    return rush_read_place(recording, RUSH_AT_MEMBER, owner, descriptor);
}

int rush_read_descriptor(rush_recording *recording, PyObject *descriptor, PyObject *object) {
    rush_reached *owner = rush_reached_of(recording, object);
    if (!owner || !is_native_descriptor(descriptor) ||
        !PyObject_TypeCheck(object, PyDescr_TYPE(descriptor)))
        return 0;
    return read_member(recording, owner, PyDescr_NAME(descriptor), descriptor);
}

static bool has_c_accessor(PyObject *descriptor, rush_access access) {
    if (!descriptor || !PyObject_TypeCheck(descriptor, &PyProperty_Type)) return false;
    PyObject *names[] = {RUSH_NAME("fget"), RUSH_NAME("fset"), RUSH_NAME("fdel")};
    PyObject *accessor =
        rush_load(RUSH_AT_MEMBER, descriptor, rush_type_lookup(&PyProperty_Type, names[access]));
    Py_XDECREF(accessor);
    return accessor && accessor != Py_None && !PyFunction_Check(accessor);
}

/* As Cython makes them. One that can be called only binds, and it is the call that is vetted. */
static bool is_foreign_descriptor(PyObject *descriptor) {
    if (!descriptor || PyCallable_Check(descriptor) || is_native_descriptor(descriptor))
        return false;
    const PyTypeObject *base = rush_native_base(Py_TYPE(descriptor));
    return (base->tp_descr_get || base->tp_descr_set) && base != &PyProperty_Type &&
           base != &PyClassMethod_Type && !strstr(base->tp_name, "._tuplegetter");
}

static int vet_accessor(rush_recording *recording, PyObject *descriptor, PyObject *name,
                        rush_access access) {
    if (!has_c_accessor(descriptor, access) && !is_foreign_descriptor(descriptor)) return 0;
    return rush_ask_for_python(
        recording, "the property %U calls C code that no guard can see into; define it with def",
        name);
}

static int read_through_super(rush_recording *recording, PyObject *proxy, PyObject *name) {
    PyObject *class = rush_read_member(recording, proxy, "__self_class__");
    PyObject *object = class ? rush_read_member(recording, proxy, "__self__") : NULL;
    if (!object || !rush_read_member(recording, proxy, "__thisclass__")) return -1;
    PyObject *order = PyType_Check(class) ? ((PyTypeObject *)class)->tp_mro : NULL;
    for (Py_ssize_t k = 0; order && k < PyTuple_GET_SIZE(order); k++) {
        PyTypeObject *base = (PyTypeObject *)PyTuple_GET_ITEM(order, k);
        if (read_from_class(recording, base, name)) return -1;
        PyObject *descriptor = rush_type_lookup(base, name);
        if (descriptor && (vet_accessor(recording, descriptor, name, RUSH_GET) ||
                           rush_read_descriptor(recording, descriptor, object)))
            return -1;
    }
    return 0;
}

static bool has_dict(PyObject *object) {
    return Py_TYPE(object)->tp_dictoffset ||
           PyType_HasFeature(Py_TYPE(object), Py_TPFLAGS_MANAGED_DICT);
}

/* Each thread has its own dictionary there, which only the object's own lookup finds. */
static rush_reached *thread_dict(rush_recording *recording, const rush_reached *local) {
    PyObject *lookup =
        rush_type_lookup(rush_native_base(Py_TYPE(local->object)), RUSH_NAME("__getattribute__"));
    PyObject *key = rush_keep(recording, PyTuple_Pack(2, lookup, RUSH_NAME("__dict__")));
    int slot = key ? rush_probe_place(recording, RUSH_AT_CALL, local->slot, key,
                                      rush_load(RUSH_AT_CALL, local->object, key), false)
                   : -1;
    return slot < 0 ? NULL : rush_reached_of(recording, recording->slots.items[slot].value);
}

typedef int place_access(rush_recording *, rush_place_kind, rush_reached *, PyObject *);

static int access_own(rush_recording *recording, place_access *action, rush_reached *owner,
                      PyObject *name) {
    if (!rush_has_native_base(owner->object, "_thread._local"))
        return has_dict(owner->object) ? action(recording, RUSH_AT_ATTRIBUTE, owner, name) : 0;
    rush_reached *dict = thread_dict(recording, owner);
    return dict ? action(recording, RUSH_AT_ITEM, dict, name) : -1;
}

/* A new object may have been given an older dictionary. */
static int access_shared(rush_recording *recording, place_access *action, PyObject *object,
                         PyObject *name) {
    PyObject *dict = rush_instance_dict(object);
    rush_reached *reached = dict ? rush_reached_of(recording, dict) : NULL;
    return reached ? action(recording, RUSH_AT_ITEM, reached, name) : 0;
}

static int read_module_hook(rush_recording *recording, rush_reached *module) {
    if (rush_read_place(recording, RUSH_AT_ATTRIBUTE, module, RUSH_NAME("__getattr__"))) return -1;
    PyObject *hook = PyDict_GetItem(PyModule_GetDict(module->object), RUSH_NAME("__getattr__"));
    if (!hook || PyFunction_Check(hook)) return 0;
    return rush_ask_for_python(
        recording,
        "a module's __getattr__ is C code that no guard can see into; define it with def");
}

/* A module that no guard has reached comes from an import, which looks in sys.modules. */
static int guard_import(rush_recording *recording, PyObject *object) {
    PyObject *name = PyModule_Check(object)
                         ? PyDict_GetItem(PyModule_GetDict(object), RUSH_NAME("__name__"))
                         : NULL;
    if (!name || PyDict_GetItem(PyImport_GetModuleDict(), name) != object) return 0;
    rush_reached *modules = rush_reach_constant(recording, PyImport_GetModuleDict());
    return modules ? rush_read_place(recording, RUSH_AT_ITEM, modules, name) : -1;
}

/* Sets `*owner` if the object is older than the call. Classes and modules always are. */
static int find_owner(rush_recording *recording, PyObject *object, rush_reached **owner) {
    *owner = rush_reached_of(recording, object);
    bool older = rush_is_one_of(object, rush_lent.constant_types) ||
                 (PyFunction_Check(object) &&
                  !rush_table_find(&recording->made_code, (uintptr_t)PyFunction_GET_CODE(object),
                                   NULL, NULL));
    if (!*owner && older && (has_dict(object) || PyType_Check(object)) &&
        (guard_import(recording, object) || !(*owner = rush_reach_constant(recording, object))))
        return -1;
    return rush_vet(recording, object);
}

int rush_read_attribute(rush_recording *recording, PyObject *object, PyObject *name) {
    if (!PyUnicode_Check(name) || rush_is_symbol(object) || rush_is_numpy_standin(object)) return 0;
    if (PyObject_TypeCheck(object, &PySuper_Type))
        return read_through_super(recording, object, name);
    PyObject *descriptor = rush_type_lookup(Py_TYPE(object), name);
    /* It is the call of such a method that reads the object. */
    if (descriptor && Py_IS_TYPE(descriptor, &PyMethodDescr_Type) && !has_dict(object) &&
        PyType_HasFeature(Py_TYPE(object), Py_TPFLAGS_IMMUTABLETYPE))
        return 0;
    rush_reached *owner;
    if (find_owner(recording, object, &owner) || read_from_class(recording, Py_TYPE(object), name))
        return -1;
    descriptor = rush_type_lookup(Py_TYPE(object), name);
    if (vet_accessor(recording, descriptor, name, RUSH_GET)) return -1;
    if (PyType_Check(object)) return read_of_class(recording, (PyTypeObject *)object, name);
    if (!descriptor && PyMethod_Check(object))
        return rush_read_attribute(recording, PyMethod_GET_FUNCTION(object), name);
    if (!owner) return access_shared(recording, rush_read_place, object, name);
    if (descriptor && is_native_descriptor(descriptor))
        return read_member(recording, owner, name, descriptor);
    if (descriptor && Py_TYPE(descriptor)->tp_descr_set) return 0;
    if (!descriptor && PyModule_Check(object) && !PyDict_GetItem(PyModule_GetDict(object), name) &&
        read_module_hook(recording, owner))
        return -1;
    return access_own(recording, rush_read_place, owner, name);
}

static bool is_read_only(PyObject *object, PyObject *descriptor) {
    if (PyType_Check(object) && PyType_HasFeature((PyTypeObject *)object, Py_TPFLAGS_IMMUTABLETYPE))
        return true;
    return descriptor && Py_IS_TYPE(descriptor, &PyMemberDescr_Type) &&
           ((PyMemberDescrObject *)descriptor)->d_member->flags & READONLY;
}

int rush_write_attribute(rush_recording *recording, PyObject *object, PyObject *name,
                         rush_access access) {
    rush_reached *owner;
    if (!PyUnicode_Check(name)) return 0;
    if (rush_is_numpy_standin(object))
        return rush_ask_for_python(recording, "it sets %U of an array", name);
    if (recording->observer->use_identity(recording, object) ||
        find_owner(recording, object, &owner) || read_from_class(recording, Py_TYPE(object), name))
        return -1;
    PyObject *descriptor = rush_type_lookup(Py_TYPE(object), name);
    if (vet_accessor(recording, descriptor, name, access)) return -1;
    bool intercepted = descriptor && Py_TYPE(descriptor)->tp_descr_set;
    /* Deleting fails if the attribute is missing. */
    if (access == RUSH_DELETE && (!intercepted || is_native_descriptor(descriptor)) &&
        rush_read_attribute(recording, object, name))
        return -1;
    if (!owner) return intercepted ? 0 : access_shared(recording, rush_write_place, object, name);
    if (is_read_only(object, descriptor)) return 0; /* the instruction is about to raise */
    if (descriptor && is_native_descriptor(descriptor)) {
        bool gradient =
            rush_is_tensor(object) && (is_named(name, "grad") || is_named(name, "_grad"));
        if (gradient) descriptor = rush_type_lookup(Py_TYPE(object), RUSH_NAME("grad"));
        if (gradient || Py_IS_TYPE(descriptor, &PyMemberDescr_Type))
            return rush_write_place(recording, RUSH_AT_MEMBER, owner, descriptor);
        /* The function mode sees a tensor's other setters. */
        return rush_is_tensor(object) ? 0
                                      : rush_ask_for_python(recording, "it sets %U of a %s", name,
                                                            Py_TYPE(object)->tp_name);
    }
    if (intercepted) return 0;
    if (PyType_Check(object)) return rush_write_place(recording, RUSH_AT_CLASS, owner, name);
    return access_own(recording, rush_write_place, owner, name);
}

/* Neither a Python function nor a C class's own method of that name. */
static bool is_foreign_hook(PyTypeObject *type, PyObject *name) {
    PyObject *hook = rush_type_lookup(type, name);
    if (!hook || PyFunction_Check(hook)) return false;
    return !Py_IS_TYPE(hook, &PyWrapperDescr_Type) || !rush_equal_values(PyDescr_NAME(hook), name);
}

int rush_access_attribute(rush_recording *recording, PyObject *object, PyObject *name,
                          rush_access access) {
    if (!PyUnicode_Check(name) || rush_is_symbol(object) ||
        (access == RUSH_GET && rush_is_numpy_standin(object)))
        return 0;
    PyTypeObject *type = Py_TYPE(object);
    PyObject *hooks[] = {RUSH_NAME("__getattribute__"), RUSH_NAME("__setattr__"),
                         RUSH_NAME("__delattr__")};
    bool in_python = PyFunction_Check(rush_type_lookup(type, hooks[access]));
    if (is_foreign_hook(type, hooks[access]) ||
        (access == RUSH_GET && is_foreign_hook(type, RUSH_NAME("__getattr__"))) ||
        (!in_python && has_c_accessor(rush_type_lookup(type, name), access)))
        return rush_vet(recording, object) || read_from_class(recording, type, name) ? -1 : 1;
    if (access == RUSH_GET) return rush_read_attribute(recording, object, name);
    /* A class that sets attributes in Python says for itself what it writes. */
    return in_python ? rush_guard_class(recording, type)
                     : rush_write_attribute(recording, object, name, access);
}

int rush_enter_function(rush_recording *recording, PyObject *function) {
    rush_reached *reached;
    if (find_owner(recording, function, &reached)) return -1;
    if (!reached || reached->entered) return 0;
    reached->entered = true;
    const PyCodeObject *code = (PyCodeObject *)PyFunction_GET_CODE(function);
    PyObject *members[] = {RUSH_NAME("__code__"), RUSH_NAME("__globals__"),
                           code->co_argcount ? RUSH_NAME("__defaults__") : NULL,
                           code->co_kwonlyargcount ? RUSH_NAME("__kwdefaults__") : NULL,
                           code->co_nfreevars ? RUSH_NAME("__closure__") : NULL};
    for (int k = 0; k < RUSH_COUNT_OF(members); k++)
        if (members[k] && rush_read_place(recording, RUSH_AT_MEMBER, reached,
                                          rush_type_lookup(&PyFunction_Type, members[k])))
            return -1;
    /* The call has bound its defaults already, so they cannot be given stand-ins. */
    PyObject *defaults = code->co_kwonlyargcount ? PyFunction_GET_KW_DEFAULTS(function) : NULL;
    PyObject *name;
    PyObject *value;
    for (Py_ssize_t position = 0; defaults && PyDict_Next(defaults, &position, &name, &value);)
        if (rush_probe_place(recording, RUSH_AT_ITEM, rush_reached_of(recording, defaults)->slot,
                             name, Py_NewRef(value), false) < 0)
            return -1;
    return 0;
}
