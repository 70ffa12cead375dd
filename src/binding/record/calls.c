/* Calls from the function to code that the hook cannot follow. The Python layer's allowed list
 * says how each callable is treated; this does what it says. */
#include "binding/record/calls.h"

#include "binding/record/attributes.h"
#include "binding/record/exposure.h"
#include "binding/record/numbers.h"
#include "binding/record/opaque.h"
#include "binding/record/reach.h"
#include "binding/record/state.h"

typedef struct {
    rush_treatment kind;
    PyObject *replacement; /* or NULL */
} treatment;

static const treatment *treatment_of(rush_recording *recording, PyObject *callable,
                                     const void *key) {
    treatment *known = rush_table_find(&recording->treatments, (uintptr_t)key, NULL, NULL);
    if (known) return known;
    rush_keep(recording, Py_NewRef(callable));
    PyObject *answer = rush_keep(recording, PyObject_CallOneArg(rush_lent.treatment_of, callable));
    int kind;
    PyObject *replacement;
    if (!answer || !PyArg_ParseTuple(answer, "iO", &kind, &replacement)) return NULL;
    known = RUSH_NEW(&recording->arena, treatment, 1);
    *known = (treatment){(rush_treatment)kind, replacement == Py_None ? NULL : replacement};
    rush_table_add(&recording->arena, &recording->treatments, (uintptr_t)key, known);
    return known;
}

static int refuse_call(rush_recording *recording, PyObject *callable) {
    PyObject *name =
        rush_keep(recording, PyObject_CallMethod(rush_lent.objects, "full_name", "(O)", callable));
    return name ? rush_ask_for_python(recording, "it calls %S, which no guard can see into", name)
                : -1;
}

static int read_all(rush_recording *recording, rush_treatment kind, PyObject *const *arguments,
                    Py_ssize_t count) {
    recording->c_reads_results = true;
    for (Py_ssize_t k = 0; k < count; k++)
        if (rush_vet(recording, arguments[k]) ||
            (kind == RUSH_CALL_COMPARES ? rush_expose_compared : rush_expose)(recording,
                                                                              arguments[k]))
            return -1;
    return 0;
}

/* Each recording and each run would make an instance of its own, and finalize it. */
static int vet_new_instance(rush_recording *recording, PyObject *class) {
    if (!PyType_Check(class)) return 0;
    PyTypeObject *type = (PyTypeObject *)class;
    if (!rush_type_lookup(type, RUSH_NAME("__del__"))) return rush_guard_class(recording, type);
    return rush_ask_for_python(recording, "it makes a %s, which has a __del__; make it outside",
                               type->tp_name);
}

static int watch_unseen_call(rush_recording *recording, PyObject *callable,
                             PyObject *const *arguments, Py_ssize_t count);

static int apply(rush_recording *recording, rush_treatment kind, PyObject *const *arguments,
                 Py_ssize_t count) {
    if (kind == RUSH_CALL_FOLLOWED || kind == RUSH_CALL_COUNTS || !count) return 0;
    switch (kind) {
    case RUSH_CALL_MEASURES: return rush_read_size(recording, arguments[0]);
    case RUSH_CALL_GETS_DICT:
        return rush_read_attribute(recording, arguments[0], RUSH_NAME("__dict__"));
    case RUSH_CALL_ALLOCATES:
        return vet_new_instance(recording, arguments[0])
                   ? -1
                   : read_all(recording, RUSH_CALL_READS, arguments + 1, count - 1);
    case RUSH_CALL_CONSTRUCTS:
        return watch_unseen_call(recording, arguments[0], arguments + 1, count - 1);
    default: break;
    }
    switch (count >= 2 ? kind : RUSH_CALL_READS) {
    case RUSH_CALL_APPENDS: return rush_note_append(recording, arguments[0], arguments[1]);
    case RUSH_CALL_GETS_ITEM: return rush_read_item(recording, arguments[0], arguments[1]);
    case RUSH_CALL_SETS_ITEM: return rush_write_item(recording, arguments[0], arguments[1]);
    case RUSH_CALL_GETS_MEMBER: return rush_read_descriptor(recording, arguments[0], arguments[1]);
    case RUSH_CALL_GETS_ATTRIBUTE:
        return rush_read_attribute(recording, arguments[0], arguments[1]);
    case RUSH_CALL_SETS_ATTRIBUTE:
        return rush_write_attribute(recording, arguments[0], arguments[1],
                                    count == 2 ? RUSH_DELETE : RUSH_SET);
    default: return read_all(recording, kind, arguments, count);
    }
}

static int account_for(rush_recording *recording, const treatment *how, PyObject *callable,
                       PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    if (how->kind == RUSH_CALL_REFUSED) return refuse_call(recording, callable);
    if (vet_new_instance(recording, callable)) return -1;
    if (PyType_Check(callable) && !strncmp(((PyTypeObject *)callable)->tp_name, "itertools.", 10) &&
        !rush_keep(recording,
                   PyObject_CallMethod(recording->committer, "note_maker", "O", callable)))
        return -1;
    if (!self) return apply(recording, how->kind, arguments, count);
    PyObject **all = (PyObject **)PyMem_Malloc(sizeof(void *) * (size_t)(count + 1));
    if (!all) return rush_refuse(recording, "there is no memory left");
    all[0] = self;
    for (Py_ssize_t k = 0; k < count; k++) all[k + 1] = arguments[k];
    int outcome = apply(recording, how->kind, all, count + 1);
    PyMem_Free((void *)all);
    return outcome;
}

/* A bound C method that is older than the call is guarded by identity, and so is its object. */
static int hold_binding(rush_recording *recording, PyObject *method, PyObject *self) {
    if (!self || !rush_reached_of(recording, method)) return 0;
    if (rush_hold_object(recording, method)) return -1;
    return rush_is_one_of(self, rush_lent.value_types) ? 0 : rush_hold_object(recording, self);
}

/* For a call that C code makes, in which nothing can be replaced. */
static int watch_unseen_call(rush_recording *recording, PyObject *callable,
                             PyObject *const *arguments, Py_ssize_t count) {
    if (PyFunction_Check(callable) ||
        (PyMethod_Check(callable) && PyFunction_Check(PyMethod_GET_FUNCTION(callable))))
        return 0;
    const void *key;
    PyObject *self = rush_bound_self(callable, &key);
    const treatment *how = treatment_of(recording, callable, key);
    if (!how || hold_binding(recording, callable, self)) return -1;
    /* With no arguments, int() and its like have no symbol to lose. */
    if (how->replacement && (count || !PyType_Check(callable)))
        return refuse_call(recording, callable);
    return account_for(recording, how, callable, self, arguments, count);
}

static int watch_partial_call(rush_recording *recording, PyObject *partial) {
    PyObject *function = rush_read_member(recording, partial, "func");
    PyObject *arguments = function ? rush_read_member(recording, partial, "args") : NULL;
    PyObject *keywords = arguments ? rush_read_member(recording, partial, "keywords") : NULL;
    if (!keywords || rush_expose(recording, keywords)) return -1;
    return watch_unseen_call(recording, function, PySequence_Fast_ITEMS(arguments),
                             Py_SIZE(arguments));
}

int rush_watch_factory(rush_recording *recording, PyObject *container) {
    if (!PyDict_Check(container) || !rush_has_native_base(container, "collections.defaultdict"))
        return 0;
    PyObject *factory = rush_read_member(recording, container, "default_factory");
    if (!factory || factory == Py_None) return factory ? 0 : -1;
    bool partial = strcmp(Py_TYPE(factory)->tp_name, "functools.partial") == 0;
    return partial ? watch_partial_call(recording, factory)
                   : watch_unseen_call(recording, factory, NULL, 0);
}

/* getattr() and its kin go through the class's hooks, and need their replacement only if one of
 * those is C code. Returns 1 then. */
static int watch_builtin_access(rush_recording *recording, rush_treatment kind,
                                PyObject *const *arguments, Py_ssize_t count) {
    rush_access access = kind == RUSH_CALL_GETS_ATTRIBUTE ? RUSH_GET
                         : count == 2                     ? RUSH_DELETE
                                                          : RUSH_SET;
    if (count < 2) return 0;
    return rush_vet(recording, arguments[1])
               ? -1
               : rush_access_attribute(recording, arguments[0], arguments[1], access);
}

static int decide_flags(rush_recording *recording, PyObject **place, PyObject *const *arguments,
                        Py_ssize_t count) {
    bool any = false;
    for (Py_ssize_t k = 0; k < count && recording->exposed_symbol; k++) {
        const rush_expr *number =
            rush_is_symbol(arguments[k]) ? rush_expr_of(recording, arguments[k]) : NULL;
        any |= number && number->kind == RUSH_TRUTH;
    }
    PyObject *function =
        any ? PyObject_CallMethod(rush_lent.lookups, "with_plain_flags", "(O)", *place) : NULL;
    if (function) Py_SETREF(*place, function);
    return PyErr_Occurred() ? -1 : 0;
}

static int call_apart(rush_recording *recording, PyObject **place, PyObject *compiled) {
    if (rush_hold_object(recording, compiled)) return -1;
    PyObject *call = PyObject_CallMethod(rush_lent.objects, "in_python", "(O)", compiled);
    if (call) Py_SETREF(call, PyMethod_New(call, *place));
    if (call) Py_SETREF(*place, call);
    return call ? 0 : -1;
}

int rush_watch_call(rush_recording *recording, PyObject **place, PyObject *const *arguments,
                    Py_ssize_t count) {
    PyObject *callable = *place;
    if (rush_is_opaque_value(callable)) return rush_vet(recording, callable);
    const void *key;
    PyObject *self = rush_bound_self(callable, &key);
    if (PyMethod_Check(callable)) {
        self = PyMethod_GET_SELF(callable);
        key = callable = PyMethod_GET_FUNCTION(callable);
    }
    PyObject *compiled = recording->apart && PyFunction_Check(callable) &&
                                 PyEval_GetFrame() != recording->first_frame
                             ? PyDict_GetItem(recording->apart, PyFunction_GET_CODE(callable))
                             : NULL;
    if (compiled) return call_apart(recording, place, compiled);
    const treatment *how = treatment_of(recording, callable, key);
    /* A generator may be handed on before the hook has seen it start. */
    bool generates = PyFunction_Check(callable) &&
                     ((PyCodeObject *)PyFunction_GET_CODE(callable))->co_flags & CO_GENERATOR;
    if (!how || (generates && rush_enter_function(recording, callable))) return -1;
    if (how->replacement &&
        (how->kind == RUSH_CALL_GETS_ATTRIBUTE || how->kind == RUSH_CALL_SETS_ATTRIBUTE)) {
        if (self) return refuse_call(recording, callable);
        int outcome = watch_builtin_access(recording, how->kind, arguments, count);
        if (outcome <= 0) return outcome;
    } else if (hold_binding(recording, *place, PyMethod_Check(*place) ? NULL : self) ||
               account_for(recording, how, callable, self, arguments, count)) {
        return -1;
    }
    if (!how->replacement) return decide_flags(recording, place, arguments, count);
    /* The replacement was chosen for this very callable, which the guards must then find again. */
    const rush_reached *reached = rush_reached_of(recording, callable);
    if (reached && PyFunction_Check(callable) && rush_pin_identity(recording, reached)) return -1;
    PyObject *replacement =
        self ? PyMethod_New(how->replacement, self) : Py_NewRef(how->replacement);
    if (!replacement) return -1;
    Py_SETREF(*place, replacement);
    return 0;
}
