/* Writes recipes: how to make again, from a run's tensors and numbers, what the recording made. */
#include "binding/record/compose.h"

#include "binding/limits.h"
#include "binding/record/finalizers.h"
#include "binding/record/numbers.h"
#include "binding/record/numpy_values.h"
#include "binding/record/observer.h"
#include "binding/record/reach.h"
#include "binding/record/tensors.h"

rush_composer rush_composer_for(rush_recording *recording, rush_callee_kind kind) {
    rush_callee *callee = rush_allocate(sizeof *callee);
    callee->kind = kind;
    callee->gradients = rush_current_modes().gradients;
    RUSH_PUSH(&recording->arena, recording->callees, callee);
    return (rush_composer){.recording = recording, .callee = callee, .keep = recording->keep};
}

static PyObject *keep(const rush_composer *composer, PyObject *object) {
    return rush_keep_in(composer->keep, object);
}

static int add(rush_composer *composer, rush_recipe_step step) {
    rush_recipe *recipe = &composer->callee->recipe;
    for (int k = 0; k < step.count; k++)
        if (step.operands[k] < 0) return -1;
    step.operands =
        rush_arena_copy(&recipe->arena, step.operands, sizeof(int) * (size_t)step.count);
    Py_XINCREF(step.object);
    recipe->most_operands = RUSH_MAX(recipe->most_operands, step.count);
    RUSH_PUSH(&recipe->arena, recipe->steps, step);
    return recipe->steps.count - 1;
}

static int remember(rush_composer *composer, rush_table *table, PyObject *object, int step) {
    rush_arena *arena = &composer->recording->arena;
    keep(composer, Py_NewRef(object));
    if (step >= 0)
        rush_table_add(arena, table, (uintptr_t)object, rush_arena_copy(arena, &step, sizeof step));
    return step;
}

static int compose(rush_composer *composer, PyObject *object);

static int compose_from_items(rush_composer *composer, rush_making making, PyObject *maker,
                              PyObject *items) {
    int count = (int)Py_SIZE(items);
    int *operands = RUSH_NEW(&composer->recording->arena, int, count);
    for (int k = 0; k < count; k++)
        if ((operands[k] = compose(composer, PySequence_Fast_ITEMS(items)[k])) < 0) return -1;
    return add(composer,
               (rush_recipe_step){making, .object = maker, .count = count, .operands = operands});
}

static int compose_store(rush_composer *composer, rush_place_kind kind, int owner, PyObject *key,
                         PyObject *value, bool changes_state) {
    int operands[3] = {owner, compose(composer, key ? key : Py_None), 0};
    if (value && operands[1] >= 0)
        operands[2] =
            kind == RUSH_AT_CONTENTS
                ? compose_from_items(composer, RUSH_MAKE_TUPLE, (PyObject *)&PyTuple_Type, value)
                : compose(composer, value);
    return add(composer, (rush_recipe_step){RUSH_MAKE_STORE, .detail = (int)kind,
                                            .changes_state = changes_state, .count = value ? 3 : 2,
                                            .operands = operands});
}

static int compose_slots(rush_composer *composer, PyObject *object, int step) {
    PyObject *order = Py_TYPE(object)->tp_mro;
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(order); k++) {
        PyObject *members = rush_type_dict((PyTypeObject *)PyTuple_GET_ITEM(order, k));
        PyObject *member;
        for (Py_ssize_t position = 0; members && PyDict_Next(members, &position, NULL, &member);) {
            if (!Py_IS_TYPE(member, &PyMemberDescr_Type) ||
                ((PyMemberDescrObject *)member)->d_member->flags & READONLY)
                continue;
            PyObject *value = keep(composer, rush_load(RUSH_AT_MEMBER, object, member));
            if (value && compose_store(composer, RUSH_AT_MEMBER, step, member, value, false) < 0)
                return -1;
        }
    }
    return step;
}

static int compose_attributes(rush_composer *composer, PyObject *object, int step) {
    PyObject *attributes = step < 0 ? NULL : rush_instance_dict(object);
    /* A dictionary that something else holds, such as the object itself, keeps its identity. */
    if (attributes && Py_REFCNT(attributes) > 1)
        return compose_store(composer, RUSH_AT_DICT, step, NULL, attributes, false) < 0 ? -1 : step;
    PyObject *name;
    PyObject *value;
    for (Py_ssize_t position = 0; attributes && PyDict_Next(attributes, &position, &name, &value);)
        if (compose_store(composer, RUSH_AT_ATTRIBUTE, step, name, value, false) < 0) return -1;
    return step;
}

/* Gives a new object its contents and attributes. It is remembered first, since they may refer to
 * it. */
static int fill(rush_composer *composer, PyObject *object, int step) {
    if (remember(composer, &composer->made, object, step) < 0) return -1;
    bool mutable =
        rush_is_container(object) && !PyTuple_Check(object) && !PyFrozenSet_Check(object);
    rush_place_kind kind = mutable ? RUSH_AT_CONTENTS : RUSH_AT_CELL;
    PyObject *contents =
        mutable || PyCell_Check(object) ? keep(composer, rush_load(kind, object, NULL)) : NULL;
    if (contents && compose_store(composer, kind, step, NULL, contents, false) < 0) return -1;
    if (compose_attributes(composer, object, step) < 0) return -1;
    return rush_is_tensor(object) || PyTuple_Check(object) ? step
                                                           : compose_slots(composer, object, step);
}

static int compose_deferred(rush_composer *composer, PyObject *deferred, bool raw) {
    bool outer = composer->raw;
    composer->raw = raw;
    int step = compose_from_items(composer, RUSH_MAKE_CALL, PyTuple_GET_ITEM(deferred, 0),
                                  PyTuple_GET_ITEM(deferred, 1));
    composer->raw = outer;
    return step;
}

static int compose_tensor(rush_composer *composer, PyObject *object) {
    if (!rush_tensor_of(composer->recording, object))
        return rush_refuse(composer->recording,
                           "it hands on a tensor whose origin was not recorded");
    RUSH_PUSH(&composer->recording->arena, composer->tensors, object);
    return add(composer,
               (rush_recipe_step){RUSH_MAKE_TENSOR, .number = composer->tensors.count - 1});
}

static int compose_number(rush_composer *composer, PyObject *object) {
    const rush_expr *expr = rush_expr_of(composer->recording, object);
    if (!expr) return -1;
    RUSH_PUSH(&composer->recording->arena, composer->numbers, expr);
    return add(composer, (rush_recipe_step){RUSH_MAKE_NUMBER, .number = composer->numbers.count - 1,
                                            .detail = (int)expr->kind});
}

bool rush_is_lasting(const rush_recording *recording, PyObject *object) {
    const void *key;
    if (PyFunction_Check(object))
        return !rush_table_find(&recording->made_code, (uintptr_t)PyFunction_GET_CODE(object), NULL,
                                NULL);
    return !rush_bound_self(object, &key) && rush_is_one_of(object, rush_lent.constant_types);
}

/* A call of one of the joiner's functions, which turn a list buffer's rows into items again. */
static int compose_unwinding(rush_composer *composer, PyObject *list_buffer, const char *name,
                             PyObject *arguments) {
    rush_recording *recording = composer->recording;
    keep(composer, arguments);
    PyObject *function =
        arguments ? recording->observer->unwinder_of(recording, list_buffer, name) : NULL;
    return !function ? -1 : compose_from_items(composer, RUSH_MAKE_CALL, function, arguments);
}

static int compose_new(rush_composer *composer, PyObject *object) {
    PyObject *list_buffer =
        composer->recording->observer->list_buffer_in(composer->recording, object);
    if (list_buffer)
        return remember(composer, &composer->made, object,
                        compose_unwinding(composer, list_buffer, "unwind",
                                          Py_BuildValue("(N)", PyList_AsTuple(object))));
    PyObject *type = (PyObject *)Py_TYPE(object);
    if (PyTuple_Check(object))
        return fill(composer, object, compose_from_items(composer, RUSH_MAKE_TUPLE, type, object));
    PyObject *way = keep(composer, PyObject_CallFunction(rush_lent.rebuilder_of, "OO", object,
                                                         rush_native_base(Py_TYPE(object))));
    if (!way) return -1;
    if (way == Py_None)
        return rush_ask_for_python(composer->recording,
                                   "it hands on a new %s, which cannot be made again",
                                   Py_TYPE(object)->tp_name);
    if (way == Py_True)
        return fill(composer, object,
                    add(composer, (rush_recipe_step){RUSH_MAKE_EMPTY, .object = type}));
    int step = compose_deferred(composer, way, composer->raw);
    return PyIter_Check(object) || PyObject_TypeCheck(object, (PyTypeObject *)rush_lent.Disguised)
               ? remember(composer, &composer->made, object, step)
               : fill(composer, object, step);
}

static int compose_once(rush_composer *composer, PyObject *object) {
    rush_recording *recording = composer->recording;
    const rush_reached *reached = rush_reached_of(recording, object);
    bool operand = composer->callee->kind == RUSH_CALLEE_UNDOABLE && rush_is_tensor(object) &&
                   rush_tensor_of(recording, object);
    if (composer->callee->kind == RUSH_CALLEE_ENDING &&
        recording->observer->use_identity(recording, object))
        return -1;
    int step;
    if (rush_is_symbol(object))
        step = compose_number(composer, object);
    else if (Py_IS_TYPE(object, (PyTypeObject *)rush_lent.Deferred))
        step = compose_deferred(composer, object, true);
    else if (reached && !operand)
        step = add(composer, (rush_recipe_step){RUSH_MAKE_SLOT, .number = reached->slot});
    else if (rush_is_tensor(object))
        step = compose_tensor(composer, object);
    else if (rush_is_lasting(recording, object) || rush_is_one_of(object, rush_lent.value_types))
        step = add(composer, (rush_recipe_step){RUSH_MAKE_CONSTANT, .object = object});
    else
        return compose_new(composer, object);
    bool new_result =
        !reached && rush_is_tensor(object) && composer->callee->kind == RUSH_CALLEE_ENDING;
    return new_result && !composer->raw ? fill(composer, object, step)
                                        : remember(composer, &composer->made, object, step);
}

static int compose(rush_composer *composer, PyObject *object) {
    PyObject *id =
        composer->substitutes && !composer->raw ? keep(composer, PyLong_FromVoidPtr(object)) : NULL;
    PyObject *substitute = id ? PyDict_GetItem(composer->substitutes, id) : NULL;
    /* A substitute may have been made already, as a part of another, without the attributes. */
    if (substitute && rush_is_tensor(object) && rush_instance_dict(object)) {
        const int *filled = rush_table_find(&composer->filled, (uintptr_t)object, NULL, NULL);
        if (filled) return *filled;
        int step = remember(composer, &composer->filled, object, compose(composer, substitute));
        return compose_attributes(composer, object, step);
    }
    const int *known =
        rush_table_find(&composer->made, (uintptr_t)(substitute ? substitute : object), NULL, NULL);
    if (known) return *known;
    if (composer->depth == RUSH_DEEPEST_OBJECT)
        return rush_refuse(composer->recording, "it hands on objects nested more than %d deep",
                           RUSH_DEEPEST_OBJECT);
    composer->depth++;
    int step = compose_once(composer, substitute ? substitute : object);
    composer->depth--;
    return step;
}

int rush_compose_result(rush_composer *composer, PyObject *object) {
    composer->callee->recipe.result = compose(composer, object);
    return composer->callee->recipe.result < 0 || PyErr_Occurred() ? -1 : 0;
}

static bool has_same_keys(PyObject *now, PyObject *before) {
    if (Py_SIZE(now) < Py_SIZE(before)) return false;
    for (Py_ssize_t k = 0; k < Py_SIZE(before); k += 2)
        if (PyList_GET_ITEM(now, k) != PyList_GET_ITEM(before, k)) return false;
    return true;
}

static int compose_changes(rush_composer *composer, const rush_reached *container) {
    PyObject *now = keep(composer, rush_load(RUSH_AT_CONTENTS, container->object, NULL));
    PyObject *before = container->expected;
    if (!now || rush_same_contents(now, before)) return 0;
    composer->callee->updates_state = true;
    int owner = compose(composer, container->object);
    if (!PyDict_Check(container->object) || !has_same_keys(now, before))
        return compose_store(composer, RUSH_AT_CONTENTS, owner, NULL, now, true) < 0 ? -1 : 0;
    for (Py_ssize_t k = 1; k < Py_SIZE(now); k += 2)
        if ((k >= Py_SIZE(before) || PyList_GET_ITEM(now, k) != PyList_GET_ITEM(before, k)) &&
            compose_store(composer, RUSH_AT_ITEM, owner, PyList_GET_ITEM(now, k - 1),
                          PyList_GET_ITEM(now, k), true) < 0)
            return -1;
    return 0;
}

static int compose_appends(rush_composer *composer, const rush_reached *container) {
    PyObject *list_buffer =
        composer->recording->observer->list_buffer_in(composer->recording, container->appended);
    for (Py_ssize_t k = 0; container->appended && k < Py_SIZE(container->appended); k++) {
        if (PyList_GET_ITEM(container->appended, k) == list_buffer) {
            if (compose_unwinding(composer, list_buffer, "extend",
                                  PyTuple_Pack(2, container->object, list_buffer)) < 0)
                return -1;
            continue;
        }
        int operands[] = {compose(composer, container->object),
                          compose(composer, PyList_GET_ITEM(container->appended, k))};
        if (add(composer, (rush_recipe_step){RUSH_MAKE_APPEND, .changes_state = true, .count = 2,
                                             .operands = operands}) < 0)
            return -1;
    }
    return 0;
}

PyObject *rush_written_value(const rush_write_note *write) {
    PyObject *owner = write->owner->object;
    if (write->tagged) return Py_NewRef(write->tagged);
    return write->kind == RUSH_AT_CLASS
               ? rush_load(RUSH_AT_ITEM, ((PyTypeObject *)owner)->tp_dict, write->key)
               : rush_load(write->kind, owner, write->key);
}

static bool is_number(PyObject *value) {
    return value &&
           (PyLong_CheckExact(value) || PyFloat_CheckExact(value) || rush_is_symbol(value));
}

static bool is_update(const rush_composer *composer, const rush_write_note *write) {
    return is_number(rush_value_read_before(composer->recording, write)) &&
           is_number(keep(composer, rush_written_value(write)));
}

static int compose_places(rush_composer *composer, bool updates) {
    const rush_recording *recording = composer->recording;
    for (int k = 0; k < recording->writes.count; k++) {
        const rush_write_note write = recording->writes.items[k];
        if ((write.kind == RUSH_AT_ITEM && write.owner->expected) ||
            (composer->has_updates && is_update(composer, &write)) != updates)
            continue;
        PyObject *value =
            keep(composer, write.tagged ? PyObject_CallMethod(write.tagged, "deferred", "OO",
                                                              write.owner->object, write.key)
                                        : rush_written_value(&write));
        int slot = add(composer, (rush_recipe_step){RUSH_MAKE_SLOT, .number = write.owner->slot});
        if (compose_store(composer, write.kind, slot, write.key, value, true) < 0) return -1;
    }
    return PyErr_Occurred() ? -1 : 0;
}

int rush_compose_updates(rush_composer *composer) {
    rush_callee *callee = composer->callee;
    composer->has_updates = true;
    if (compose_places(composer, true)) return -1;
    callee->recipe.update_steps = callee->recipe.steps.count;
    callee->updates_state |= callee->recipe.update_steps > 0;
    return 0;
}

int rush_compose_writes(rush_composer *composer) {
    rush_recording *recording = composer->recording;
    if (rush_guard_finalizers(recording)) return -1;
    for (int k = 0; k < recording->containers.count; k++) {
        const rush_reached *container = recording->containers.items[k];
        if ((container->expected ? compose_changes : compose_appends)(composer, container))
            return -1;
    }
    return compose_places(composer, false);
}
