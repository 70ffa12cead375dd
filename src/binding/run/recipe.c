#include "binding/run/recipe.h"

PyObject *rush_number_object(rush_kind kind, rush_number number) {
    if (kind == RUSH_REAL) return PyFloat_FromDouble(number.f);
    return kind == RUSH_TRUTH ? PyBool_FromLong(number.i != 0) : PyLong_FromLongLong(number.i);
}

/* A note is (kind, owner, key), followed by the value unless the place is empty. */
int rush_note_place(PyObject *undo, rush_place_kind kind, PyObject *owner, PyObject *key) {
    PyObject *value = kind == RUSH_AT_CLASS
                          ? rush_load(RUSH_AT_ITEM, ((PyTypeObject *)owner)->tp_dict, key)
                          : rush_load(kind, owner, key);
    PyObject *note = Py_BuildValue(value ? "iOON" : "iOO", kind, owner, key ? key : Py_None, value);
    int outcome = note ? PyList_Append(undo, note) : -1;
    Py_XDECREF(note);
    return outcome;
}

typedef struct {
    rush_place_kind kind;
    PyObject *owner, *key, *value;
} noted_place;

static noted_place read_note(PyObject *note) {
    return (noted_place){(rush_place_kind)PyLong_AsLong(PyTuple_GET_ITEM(note, 0)),
                         PyTuple_GET_ITEM(note, 1), PyTuple_GET_ITEM(note, 2),
                         Py_SIZE(note) > 3 ? PyTuple_GET_ITEM(note, 3) : NULL};
}

static bool is_unchanged(noted_place place) {
    PyObject *now = place.kind == RUSH_AT_CLASS
                        ? rush_load(RUSH_AT_ITEM, ((PyTypeObject *)place.owner)->tp_dict, place.key)
                        : rush_load(place.kind, place.owner, place.key);
    bool same =
        place.kind == RUSH_AT_CONTENTS ? rush_same_contents(now, place.value) : now == place.value;
    Py_XDECREF(now);
    return same;
}

bool rush_places_unchanged(PyObject *undo) {
    for (Py_ssize_t k = 0; k < PyList_GET_SIZE(undo); k++)
        if (!is_unchanged(read_note(PyList_GET_ITEM(undo, k)))) return false;
    return true;
}

PyObject *rush_note_again(PyObject *undo) {
    PyObject *notes = PyList_New(0);
    for (Py_ssize_t k = 0; notes && k < PyList_GET_SIZE(undo); k++) {
        noted_place place = read_note(PyList_GET_ITEM(undo, k));
        if (rush_note_place(notes, place.kind, place.owner, place.key)) Py_CLEAR(notes);
    }
    return notes;
}

static int add_displaced(PyObject *objects, noted_place place) {
    if (place.kind != RUSH_AT_CONTENTS) return PyList_Append(objects, place.value);
    PyObject *now = rush_load(place.kind, place.owner, NULL);
    rush_arena arena = {0};
    rush_table kept = {0};
    for (Py_ssize_t k = 0; now && k < Py_SIZE(now); k++)
        if (!rush_table_find(&kept, (uintptr_t)PyList_GET_ITEM(now, k), NULL, NULL))
            rush_table_add(&arena, &kept, (uintptr_t)PyList_GET_ITEM(now, k), now);
    int outcome = 0;
    for (Py_ssize_t k = 0; !outcome && k < Py_SIZE(place.value); k++)
        if (!rush_table_find(&kept, (uintptr_t)PyList_GET_ITEM(place.value, k), NULL, NULL))
            outcome = PyList_Append(objects, PyList_GET_ITEM(place.value, k));
    rush_arena_free(&arena);
    Py_XDECREF(now);
    return outcome;
}

PyObject *rush_displaced_objects(PyObject *undo) {
    PyObject *objects = PyList_New(0);
    for (Py_ssize_t k = 0; objects && k < PyList_GET_SIZE(undo); k++) {
        noted_place place = read_note(PyList_GET_ITEM(undo, k));
        if (place.value && !is_unchanged(place) && add_displaced(objects, place)) Py_CLEAR(objects);
    }
    return objects;
}

void rush_undo_writes(PyObject *undo) {
    PyObject *type;
    PyObject *value;
    PyObject *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    for (Py_ssize_t k = PyList_GET_SIZE(undo) - 1; k >= 0; k--) {
        noted_place place = read_note(PyList_GET_ITEM(undo, k));
        if (!is_unchanged(place) && rush_store(place.kind, place.owner, place.key, place.value))
            PyErr_WriteUnraisable(place.owner);
    }
    PyList_SetSlice(undo, 0, PY_SSIZE_T_MAX, NULL);
    PyErr_Restore(type, value, traceback);
}

static PyObject *write_state(const rush_recipe_step *step, PyObject *const *operands) {
    int failed = step->making == RUSH_MAKE_APPEND
                     ? rush_append(operands[0], operands[1])
                     : rush_store((rush_place_kind)step->detail, operands[0], operands[1],
                                  step->count > 2 ? operands[2] : NULL);
    return failed ? NULL : Py_NewRef(Py_None);
}

static PyObject *make(const rush_recipe_step *step, PyObject *const *operands,
                      const rush_ingredients *ingredients) {
    PyTypeObject *type = (PyTypeObject *)step->object;
    switch (step->making) {
    case RUSH_MAKE_CONSTANT: return Py_NewRef(step->object);
    case RUSH_MAKE_SLOT: return Py_NewRef(ingredients->slots[step->number]);
    case RUSH_MAKE_TENSOR: return Py_NewRef(ingredients->tensors[step->number]);
    case RUSH_MAKE_NUMBER:
        return rush_number_object((rush_kind)step->detail, ingredients->numbers[step->number]);
    case RUSH_MAKE_TUPLE: return rush_tuple_of_type(type, operands, step->count);
    case RUSH_MAKE_CALL:
        return PyObject_Vectorcall(step->object, operands, (size_t)step->count, NULL);
    case RUSH_MAKE_EMPTY: {
        PyObject *nothing = PyTuple_New(0);
        PyObject *made = rush_native_base(type)->tp_new(type, nothing, NULL);
        Py_DECREF(nothing);
        return made;
    }
    default: return write_state(step, operands);
    }
}

/* Takes the steps up to `end`, but no store before `first_store`. */
static PyObject *follow(const rush_recipe *recipe, const rush_ingredients *ingredients,
                        int first_store, int end, int result) {
    rush_scratch_mark mark = rush_scratch_save();
    PyObject **values =
        (PyObject **)rush_scratch_take(sizeof(void *) * (size_t)(end + recipe->most_operands));
    if (!values) return PyErr_NoMemory();
    PyObject **operands = values + end;
    int made = 0;
    for (; made < end; made++) {
        const rush_recipe_step *step = &recipe->steps.items[made];
        for (int k = 0; k < step->count; k++) operands[k] = values[step->operands[k]];
        bool done = made < first_store && step->making == RUSH_MAKE_STORE;
        values[made] = done ? Py_NewRef(Py_None) : make(step, operands, ingredients);
        if (!values[made]) break;
    }
    PyObject *value = made == end ? Py_NewRef(values[result]) : NULL;
    for (int k = 0; k < made; k++) Py_DECREF(values[k]);
    rush_scratch_restore(mark);
    return value;
}

int rush_make_updates(const rush_recipe *recipe, const rush_ingredients *ingredients) {
    if (!recipe->update_steps) return 0;
    PyObject *done = follow(recipe, ingredients, 0, recipe->update_steps, 0);
    Py_XDECREF(done);
    return done ? 0 : -1;
}

PyObject *rush_follow_recipe(const rush_recipe *recipe, const rush_ingredients *ingredients) {
    return follow(recipe, ingredients, recipe->update_steps, recipe->steps.count, recipe->result);
}

void rush_recipe_clear(rush_recipe *recipe) {
    RUSH_EACH (step, recipe->steps) Py_XDECREF(step->object);
    rush_arena_free(&recipe->arena);
    *recipe = (rush_recipe){0};
}
