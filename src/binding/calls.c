/* Calls from the function to code that the hook cannot follow. The Python layer's allowed list
 * says how each callable is treated; this does what it says. */
#include "binding/recording.h"

/* In the order of Treatment in python/rushlight/_allowed.py. */
typedef enum {
    REFUSED,
    FOLLOWED, /* it is Python, or reads nothing that could change */
    READS,    /* it may read and change the containers among its arguments */
    CALLS_BACK,
    MEASURES,
    APPENDS,
    GETS_ITEM,
    SETS_ITEM,
    GETS_ATTRIBUTE,
    SETS_ATTRIBUTE,
    GETS_DICT,
    COUNTS,
} treatment_kind;

typedef struct {
    treatment_kind kind;
    PyObject *replacement; /* or NULL */
} treatment;

static const treatment *treatment_of(rush_recording *recording, PyObject *callable,
                                     const void *key) {
    treatment *known = rush_table_find(&recording->treatments, (uintptr_t)key, NULL, NULL);
    if (known) return known;
    rush_keep(recording, Py_NewRef(callable));
    PyObject *answer =
        rush_keep(recording, PyObject_CallFunction(rush_lent.treatment_of, "Oi", callable,
                                                   recording->replays_only));
    int kind;
    PyObject *replacement;
    if (!answer || !PyArg_ParseTuple(answer, "iO", &kind, &replacement)) return NULL;
    known = RUSH_NEW(&recording->arena, treatment, 1);
    *known = (treatment){(treatment_kind)kind, replacement == Py_None ? NULL : replacement};
    rush_table_add(&recording->arena, &recording->treatments, (uintptr_t)key, known);
    return known;
}

static int refuse_call(rush_recording *recording, PyObject *callable) {
    const void *key;
    bool function = PyCFunction_Check(callable) && !rush_bound_self(callable, &key);
    PyObject *name =
        rush_keep(recording, PyObject_GetAttr(callable, function ? RUSH_NAME("__name__")
                                                                 : RUSH_NAME("__qualname__")));
    PyErr_Clear();
    return rush_refuse(
        recording, "it calls %S, which no guard can see into; put that call under rushlight.wrap",
        name ? name : (PyObject *)Py_TYPE(callable));
}

/* C code will call these where the hook cannot see, so only the harmless ones will do. */
static int vet_callbacks(rush_recording *recording, PyObject *const *arguments, Py_ssize_t count) {
    recording->watches_returns = true;
    for (Py_ssize_t k = 0; k < count; k++) {
        PyObject *callback =
            PyMethod_Check(arguments[k]) ? PyMethod_GET_FUNCTION(arguments[k]) : arguments[k];
        if (!PyCallable_Check(callback)) continue;
        const void *key;
        PyObject *self = rush_bound_self(callback, &key);
        const treatment *how = treatment_of(recording, callback, key);
        if (!how || (self && rush_expose(recording, self))) return -1;
        bool harmless = how->kind == READS || how->kind == MEASURES || how->kind == GETS_ITEM ||
                        how->kind == COUNTS || how->kind == CALLS_BACK ||
                        (how->kind == FOLLOWED && !how->replacement);
        if (!harmless) return refuse_call(recording, callback);
    }
    return 0;
}

static int read_all(rush_recording *recording, PyObject *const *arguments, Py_ssize_t count) {
    for (Py_ssize_t k = 0; k < count; k++)
        if (rush_vet(recording, arguments[k]) || rush_expose(recording, arguments[k])) return -1;
    return 0;
}

static int apply(rush_recording *recording, treatment_kind kind, PyObject *const *arguments,
                 Py_ssize_t count) {
    if (kind == MEASURES && count) return rush_read_size(recording, arguments[0]);
    if (kind == GETS_DICT && count)
        return rush_read_attribute(recording, arguments[0], RUSH_NAME("__dict__"));
    if (kind == CALLS_BACK && vet_callbacks(recording, arguments, count)) return -1;
    if (kind == FOLLOWED || kind == COUNTS) return 0;
    switch (count >= 2 ? kind : READS) {
    case APPENDS: return rush_note_append(recording, arguments[0], arguments[1]);
    case GETS_ITEM: return rush_read_item(recording, arguments[0], arguments[1]);
    case SETS_ITEM: return rush_write_item(recording, arguments[0], arguments[1]);
    case GETS_ATTRIBUTE: return rush_read_attribute(recording, arguments[0], arguments[1]);
    case SETS_ATTRIBUTE:
        /* With no value it deletes, which fails if the attribute is missing. */
        if (count == 2 && rush_read_attribute(recording, arguments[0], arguments[1])) return -1;
        return rush_write_attribute(recording, arguments[0], arguments[1]);
    default: return read_all(recording, arguments, count);
    }
}

static int account_for(rush_recording *recording, const treatment *how, PyObject *callable,
                       PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    if (how->kind == REFUSED) return refuse_call(recording, callable);
    if (PyType_Check(callable) && rush_guard_class(recording, (PyTypeObject *)callable)) return -1;
    if (!self) return apply(recording, how->kind, arguments, count);
    /* A bound method that is older than the call is guarded by identity, and so is its object. */
    if (rush_reached_of(recording, callable) && !rush_is_one_of(self, rush_lent.value_types) &&
        rush_hold_object(recording, self))
        return -1;
    PyObject **all = (PyObject **)PyMem_Malloc(sizeof(void *) * (size_t)(count + 1));
    if (!all) return rush_refuse(recording, "there is no memory left");
    all[0] = self;
    memcpy((void *)(all + 1), (const void *)arguments, sizeof(void *) * (size_t)count);
    int outcome = apply(recording, how->kind, all, count + 1);
    PyMem_Free((void *)all);
    return outcome;
}

int rush_watch_call(rush_recording *recording, PyObject **place, PyObject *const *arguments,
                    Py_ssize_t count) {
    PyObject *callable = *place;
    const void *key;
    PyObject *self = rush_bound_self(callable, &key);
    if (PyMethod_Check(callable)) {
        self = PyMethod_GET_SELF(callable);
        key = callable = PyMethod_GET_FUNCTION(callable);
    }
    const treatment *how = treatment_of(recording, callable, key);
    if (!how) return -1;
    bool followed = PyFunction_Check(callable) && how->kind == FOLLOWED;
    if (!recording->replays_only && !followed &&
        account_for(recording, how, callable,
                    PyMethod_Check(*place) && how->kind == FOLLOWED ? NULL : self, arguments,
                    count))
        return -1;
    if (!how->replacement) return 0;
    /* The replacement was chosen for this very callable, which the guards must then find again. */
    const rush_reached *reached =
        recording->replays_only ? NULL : rush_reached_of(recording, callable);
    if (reached && PyFunction_Check(callable) && rush_pin_identity(recording, reached)) return -1;
    PyObject *replacement =
        self ? PyMethod_New(how->replacement, self) : Py_NewRef(how->replacement);
    if (!replacement) return -1;
    Py_SETREF(*place, replacement);
    return 0;
}
