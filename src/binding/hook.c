/* The instruction hook: it sees each instruction of the function just before it runs. */
#include "binding/joins.h"

/* In the order of Attention in python/rushlight/_treatment.py. */
typedef enum { FOLLOWED, SKIPPED, UNRECORDED } attention;

static attention attention_for(rush_recording *recording, PyFrameObject *frame) {
    PyObject *code = (PyObject *)PyFrame_GetCode(frame);
    PyObject *verdict = rush_table_find(&recording->followed, (uintptr_t)code, NULL, NULL);
    if (!verdict) {
        verdict = rush_keep(recording, PyObject_CallOneArg(rush_lent.attention_for, code));
        if (verdict)
            rush_table_add(&recording->arena, &recording->followed,
                           (uintptr_t)rush_keep(recording, Py_NewRef(code)), verdict);
    }
    Py_DECREF(code);
    return verdict ? (attention)PyLong_AsLong(verdict) : SKIPPED;
}

static int enter_frame(rush_recording *recording, PyFrameObject *frame) {
    attention given = attention_for(recording, frame);
    if (recording->joining) rush_note_frame(recording, frame);
    if (given == UNRECORDED) {
        recording->unrecorded = frame;
        recording->paused++;
    }
    if (given != FOLLOWED) return PyErr_Occurred() ? -1 : 0;
    if (recording->joining && !recording->joining->first_frame)
        recording->joining->first_frame = frame;
    if (rush_follow_frame(frame)) return -1;
    return recording->replays_only ? 0 : rush_enter_function(recording, rush_frame_function(frame));
}

static int access_global(rush_recording *recording, PyFrameObject *frame, PyObject *name,
                         bool writes) {
    rush_reached *globals = rush_reach_constant(recording, rush_frame_globals(frame));
    if (!globals) return -1;
    if (writes) return rush_write_place(recording, RUSH_AT_ITEM, globals, name);
    if (rush_read_place(recording, RUSH_AT_ITEM, globals, name)) return -1;
    if (PyDict_GetItem(globals->object, name)) return 0;
    rush_reached *builtins = rush_reach_constant(recording, rush_frame_builtins(frame));
    return builtins ? rush_read_place(recording, RUSH_AT_ITEM, builtins, name) : -1;
}

static int access_cell(rush_recording *recording, const PyObject *cell, bool writes) {
    rush_reached *reached = rush_reached_of(recording, cell);
    if (!reached) return 0;
    return (writes ? rush_write_place : rush_read_place)(recording, RUSH_AT_CELL, reached, NULL);
}

/* A class that sets attributes in Python says for itself what it writes. */
static int store_attribute(rush_recording *recording, PyObject *object, PyObject *name,
                           PyObject *method) {
    PyObject *custom = rush_type_lookup(Py_TYPE(object), method);
    if (custom && PyFunction_Check(custom)) return rush_guard_class(recording, Py_TYPE(object));
    return rush_write_attribute(recording, object, name);
}

/* `flag is True` must compare the truth value, not the symbol that stands for it. */
static int settle_truths(rush_recording *recording, PyObject **operands) {
    for (int k = 0; k < 2; k++) {
        if (!rush_is_symbol(operands[k]) || operands[1 - k] == Py_None) continue;
        const rush_expr *expr = rush_expr_of(recording, operands[k]);
        if (!expr) return -1;
        if (expr->kind == RUSH_TRUTH)
            Py_SETREF(operands[k], PyBool_FromLong(rush_decide(recording->trace, expr)));
    }
    return 0;
}

static int iterate(rush_recording *recording, PyObject *object) {
    if (rush_use_items(recording, object)) return -1;
    rush_reached *reached = rush_reached_of(recording, object);
    return reached && rush_is_container(object) ? rush_read_whole(recording, reached)
                                                : rush_vet(recording, object);
}

static int read_operands(rush_recording *recording, PyObject *const *operands, int count) {
    for (int k = 0; k < count; k++)
        if (rush_vet(recording, operands[k]) || rush_expose(recording, operands[k])) return -1;
    return 0;
}

/* CPython 3.11 does that under a lock of its own, which later versions and native runs leave out.
 */
static bool fills_cached_property(PyFrameObject *frame) {
    PyCodeObject *code = PyFrame_GetCode(frame);
    Py_DECREF(code);
    PyObject *module =
        PyUnicode_CompareWithASCIIString(code->co_qualname, "cached_property.__get__")
            ? NULL
            : PyDict_GetItem(rush_frame_globals(frame), RUSH_NAME("__name__"));
    return module && rush_equal_values(module, RUSH_NAME("functools"));
}

static int call_unpacked(rush_recording *recording, PyObject **operands, int count) {
    for (int k = 1; !recording->replays_only && k < count; k++)
        if (iterate(recording, operands[k])) return -1;
    bool listed = PyList_Check(operands[1]) || PyTuple_Check(operands[1]);
    /* What an iterator will give is not known yet, so it is exposed as it is yielded. */
    PyObject *arguments = listed ? PySequence_List(operands[1]) : PyList_New(0);
    PyObject *values =
        count > 2 && PyDict_Check(operands[2]) ? PyDict_Values(operands[2]) : PyList_New(0);
    int outcome = arguments && values
                      ? PyList_SetSlice(arguments, PY_SSIZE_T_MAX, PY_SSIZE_T_MAX, values)
                      : -1;
    if (!outcome)
        outcome = rush_watch_call(recording, operands, PySequence_Fast_ITEMS(arguments),
                                  Py_SIZE(arguments));
    Py_XDECREF(arguments);
    Py_XDECREF(values);
    return outcome;
}

/* If super() fails here, the instruction is about to raise the same error. */
static int load_through_super(rush_recording *recording, PyObject **operands, PyObject *name) {
    PyObject *proxy = PyObject_Vectorcall((PyObject *)&PySuper_Type, operands, 2, NULL);
    PyErr_Clear();
    int outcome = proxy ? rush_read_attribute(recording, proxy, name) : 0;
    Py_XDECREF(proxy);
    return outcome;
}

static int watch_action(rush_recording *recording, PyFrameObject *frame,
                        const rush_instruction *next) {
    PyObject **operands = next->operands;
    if (next->action == RUSH_CALLS) {
        int diverted = rush_divert_call(recording, frame, next);
        return diverted ? RUSH_MIN(diverted, 0)
                        : rush_watch_call(recording, operands, operands + 1, next->count - 1);
    }
    if (next->action == RUSH_CALLS_UNPACKED) return call_unpacked(recording, operands, next->count);
    if (recording->replays_only) return 0;
    switch (next->action) {
    case RUSH_LOADS_ATTRIBUTE: return rush_read_attribute(recording, operands[0], next->name);
    case RUSH_LOADS_THROUGH_SUPER: return load_through_super(recording, operands, next->name);
    case RUSH_STORES_ATTRIBUTE:
        return store_attribute(recording, operands[0], next->name, RUSH_NAME("__setattr__"));
    case RUSH_DELETES_ATTRIBUTE:
        if (rush_read_attribute(recording, operands[0], next->name)) return -1;
        return store_attribute(recording, operands[0], next->name, RUSH_NAME("__delattr__"));
    case RUSH_LOADS_GLOBAL:
    case RUSH_STORES_GLOBAL:
        return access_global(recording, frame, next->name, next->action == RUSH_STORES_GLOBAL);
    case RUSH_LOADS_CELL:
    case RUSH_STORES_CELL:
        return access_cell(recording, operands[0], next->action == RUSH_STORES_CELL);
    case RUSH_LOADS_ITEM: return rush_read_item(recording, operands[0], next->name);
    case RUSH_STORES_ITEM:
        /* A slice of a list is filled from the value's own items. */
        if (!PyDict_Check(operands[0]) &&
            read_operands(recording, operands - 1,
                          PySlice_Check(next->name) || rush_is_tensor(operands[0])))
            return -1;
        return rush_write_item(recording, operands[0], next->name);
    case RUSH_TESTS_MEMBERSHIP:
        if (PyDict_Check(operands[0])) return rush_read_item(recording, operands[0], next->name);
        return read_operands(recording, operands - 1, 2);
    case RUSH_TESTS_TRUTH: return rush_read_truth(recording, operands[0]);
    case RUSH_TESTS_IDENTITY: return settle_truths(recording, operands);
    case RUSH_ITERATES: return iterate(recording, operands[0]);
    case RUSH_BEGINS_LOOP:
        return iterate(recording, operands[0]) ? -1 : rush_roll_range(recording, frame, operands);
    case RUSH_ADVANCES: return rush_vet(recording, operands[0]);
    case RUSH_BUILDS_LIST: rush_note_growth(recording, operands[0]); return 0;
    case RUSH_COMPARES_FOR_TRUTH:
    case RUSH_READS_OPERANDS:
        return fills_cached_property(frame) ? 0 : read_operands(recording, operands, next->count);
    case RUSH_MAKES_FUNCTION:
        if (!rush_table_find(&recording->made_code, (uintptr_t)operands[0], NULL, NULL))
            rush_table_add(&recording->arena, &recording->made_code, (uintptr_t)operands[0],
                           rush_keep(recording, Py_NewRef(operands[0])));
        return 0;
    case RUSH_IMPORTS:
        recording->importing = frame;
        recording->paused++;
        return 0;
    case RUSH_IS_UNSUPPORTED:
        return rush_refuse(
            recording,
            "it defines a class, awaits, matches a class pattern or runs module-level code");
    default: return 0;
    }
}

/* A join may replace what is on the stack, so the operands are then read again. */
static int join_before(rush_recording *recording, PyFrameObject *frame, rush_instruction *next) {
    bool tests = next->action == RUSH_TESTS_TRUTH || next->action == RUSH_COMPARES_FOR_TRUTH;
    if (!recording->joining || !(tests || next->action == RUSH_ADVANCES)) return 0;
    int outcome = tests ? rush_join_at_test(recording, frame, next)
                        : rush_join_at_loop(recording, frame, next->operands[0]);
    for (int k = 0; k < next->count; k++) Py_SETREF(next->operands[k], rush_operand_now(next, k));
    return outcome;
}

static int watch_instruction(rush_recording *recording, PyFrameObject *frame) {
    if (!recording->replays_only && rush_check_memory(recording)) return -1;
    rush_instruction next;
    rush_decode(frame, &next);
    recording->symbolic_on_right = false;
    int outcome = join_before(recording, frame, &next);
    recording->symbolic_on_right =
        (next.action == RUSH_READS_OPERANDS || next.action == RUSH_COMPARES_FOR_TRUTH) &&
        next.count == 2 && Py_IS_TYPE(next.operands[1], (PyTypeObject *)rush_lent.SymbolicTensor) &&
        Py_IS_TYPE(next.operands[0], (PyTypeObject *)rush_lent.Tensor);
    if (!outcome) outcome = watch_action(recording, frame, &next);
    if (recording->joining) rush_expect_frame(recording->joining, &next);
    rush_resume(&next);
    return outcome;
}

static bool is_generator(PyFrameObject *frame) {
    PyCodeObject *code = PyFrame_GetCode(frame);
    Py_DECREF(code);
    return code->co_flags & CO_GENERATOR;
}

static int watch_event(rush_recording *recording, PyFrameObject *frame, int event,
                       PyObject *argument) {
    switch (event) {
    case PyTrace_OPCODE: return watch_instruction(recording, frame);
    case PyTrace_CALL: return enter_frame(recording, frame);
    case PyTrace_RETURN:
        if (recording->replays_only || !argument || !rush_is_container(argument) ||
            !(recording->watches_returns || is_generator(frame)) ||
            attention_for(recording, frame) != FOLLOWED)
            return 0;
        return rush_expose(recording, argument);
    default: return 0;
    }
}

int rush_hook(PyObject *self, PyFrameObject *frame, int event, PyObject *argument) {
    rush_recording *recording = (rush_recording *)self;
    if (frame == recording->importing) {
        recording->importing = NULL;
        recording->paused--;
    }
    if (frame == recording->unrecorded && event == PyTrace_RETURN) {
        recording->unrecorded = NULL;
        recording->paused--;
        return 0;
    }
    if (recording->paused) return 0;
    recording->paused++; /* what the hook itself asks of a tensor is not the function's doing */
    int outcome = watch_event(recording, frame, event, argument);
    recording->paused--;
    return outcome;
}
