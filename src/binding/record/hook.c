/* The instruction hook: it sees each instruction of the function just before it runs. */
#include "binding/record/hook.h"

#include "binding/cpython/threads.h"
#include "binding/limits.h"
#include "binding/record/attributes.h"
#include "binding/record/calls.h"
#include "binding/record/exposure.h"
#include "binding/record/frames.h"
#include "binding/record/identity.h"
#include "binding/record/numbers.h"
#include "binding/record/observer.h"
#include "binding/record/opaque.h"
#include "binding/record/reach.h"
#include "binding/record/state.h"

static rush_frame_policy attention_for(rush_recording *recording, PyFrameObject *frame) {
    PyObject *code = rush_code_of(frame);
    PyObject *verdict = rush_table_find(&recording->followed, (uintptr_t)code, NULL, NULL);
    if (!verdict) {
        verdict = rush_keep(recording, PyObject_CallOneArg(rush_lent.attention_for, code));
        if (verdict)
            rush_table_add(&recording->arena, &recording->followed,
                           (uintptr_t)rush_keep(recording, Py_NewRef(code)), verdict);
    }
    return verdict ? (rush_frame_policy)PyLong_AsLong(verdict) : RUSH_CODE_SKIPPED;
}

static int note_if_heavy(rush_recording *recording, PyFrameObject *frame,
                         const rush_frame_note *note) {
    const long long operators = recording->counts.working_operators - note->operators;
    if (!recording->heavy_calls || !note->plain || note->forks != recording->forks ||
        operators < RUSH_FEWEST_OPERATORS_APART)
        return 0;
    PyObject *call = rush_keep(recording, Py_BuildValue("OL", rush_code_of(frame), operators));
    return call ? PyList_Append(recording->heavy_calls, call) : -1;
}

static int leave_frame(rush_recording *recording, PyFrameObject *frame, PyObject *result) {
    rush_frame_note *note = rush_note_of_frame(recording, frame);
    if (!note->followed) return 0;
    recording->c_reads_results = note->returns_to_c;
    recording->exposed_symbol |= result && rush_is_standin(result);
    if (note_if_heavy(recording, frame, note)) return -1;
    rush_note_exit(recording, frame);
    return result && recording->c_reads_results ? rush_expose_result(recording, result) : 0;
}

static int enter_frame(rush_recording *recording, PyFrameObject *frame) {
    rush_frame_policy given = attention_for(recording, frame);
    if (given == RUSH_CODE_KERNEL) {
        if (rush_code_of(frame) == recording->expected_code || !recording->first_frame)
            given = RUSH_CODE_FOLLOWED;
        else
            recording->kernel = frame;
    }
    rush_note_entry(recording, frame, given == RUSH_CODE_FOLLOWED);
    if (given == RUSH_CODE_UNRECORDED) {
        recording->unrecorded = frame;
        recording->paused++;
    }
    if (given != RUSH_CODE_FOLLOWED) return PyErr_Occurred() ? -1 : 0;
    return rush_follow_frame(frame) ? -1
                                    : rush_enter_function(recording, rush_frame_function(frame));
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

static int replace(PyObject **operand, const char *maker) {
    PyObject *replacement = PyObject_CallMethod(rush_lent.objects, maker, "(O)", *operand);
    if (!replacement) return -1;
    Py_SETREF(*operand, replacement);
    return 0;
}

static int access_attribute(rush_recording *recording, const rush_instruction *next,
                            rush_access access) {
    int outcome = rush_access_attribute(recording, next->operands[0], next->name, access);
    return outcome > 0 ? replace(next->operands, "Explicit") : outcome;
}

static int iterate(rush_recording *recording, PyObject *object) {
    recording->c_reads_results = true;
    if (recording->observer->use_items(recording, object)) return -1;
    rush_reached *reached = rush_reached_of(recording, object);
    if (!reached || !rush_is_container(object)) return rush_vet(recording, object);
    return rush_vet_length(recording, reached) ? -1 : rush_read_whole(recording, reached);
}

/* `{**a, **b}` matches the keys of one dict with the other's. */
static int unpack(rush_recording *recording, PyObject *object) {
    if (iterate(recording, object)) return -1;
    rush_reached *dict = PyDict_Check(object) ? rush_reached_of(recording, object) : NULL;
    return dict ? rush_expose_keys(recording, dict) : 0;
}

static int guard_text(rush_recording *recording, PyObject *const *operands, rush_reading reading) {
    PyObject *outcome;
    if (reading == RUSH_TAKES_REMAINDER) {
        if (!PyUnicode_Check(operands[0])) return 0;
        outcome = PyObject_CallMethod(rush_lent.objects, "guard_template", "OO", operands[0],
                                      operands[1]);
    } else {
        outcome = PyObject_CallMethod(rush_lent.objects, "guard_text", "Oi", operands[0],
                                      reading == RUSH_TAKES_REPR);
    }
    return rush_keep(recording, outcome) ? 0 : -1;
}

static int read_operands(rush_recording *recording, PyObject *const *operands, int count,
                         rush_reading reading) {
    recording->c_reads_results = true;
    for (int k = 0; k < count; k++)
        if (rush_vet(recording, operands[k]) ||
            (reading == RUSH_TAKES_ORDER ? rush_expose_compared : rush_expose)(recording,
                                                                               operands[k]))
            return -1;
    return reading >= RUSH_TAKES_STR ? guard_text(recording, operands, reading) : 0;
}

static int hash_operands(rush_recording *recording, const rush_instruction *next, int step) {
    for (int k = 0; k < next->count; k += step)
        if (rush_expose_key(recording, next->operands[k])) return -1;
    return 0;
}

/* Puts a stand-in for a container on the stack, if the Python layer has one that keeps a symbol. */
static int keep_symbol(rush_recording *recording, PyObject **container, PyObject *key,
                       const char *maker) {
    if (!(rush_is_symbol(key) || rush_is_scalar_standin(key)) || !rush_is_container(*container) ||
        recording->observer->list_buffer_in(recording, *container))
        return 0;
    PyObject *standin = PyObject_CallMethod(rush_lent.lookups, maker, "OO", *container, key);
    if (!standin) return -1;
    bool replaces = standin != *container;
    Py_SETREF(*container, standin);
    return replaces;
}

static int load_item(rush_recording *recording, PyObject **operands, PyObject *key) {
    if (rush_is_tensor(operands[0]) && rush_is_array_standin(key))
        return rush_index_by_array(operands);
    int replaced = rush_is_near_end(recording, operands[0], key)
                       ? 0
                       : recording->observer->read_items(recording, operands);
    if (!replaced) replaced = keep_symbol(recording, operands, key, "for_index");
    return replaced ? RUSH_MIN(replaced, 0) : rush_read_item(recording, operands[0], key);
}

static int test_membership(rush_recording *recording, PyObject **operands, PyObject *key) {
    int replaced = keep_symbol(recording, operands, key, "for_membership");
    if (replaced) return RUSH_MIN(replaced, 0);
    if (PyDict_Check(operands[0])) return rush_read_item(recording, operands[0], key);
    if (PyAnySet_Check(operands[0]) && rush_is_tensor(key)) /* which is only hashed */
        return read_operands(recording, operands, 1, RUSH_TAKES_ORDER);
    return read_operands(recording, operands - 1, 2, RUSH_TAKES_ORDER);
}

static int store_item(rush_recording *recording, PyObject *const *operands, PyObject *key) {
    /* A dict that sets items in Python says for itself what it writes. */
    if (PyDict_Check(operands[0]))
        return PyFunction_Check(rush_type_lookup(Py_TYPE(operands[0]), RUSH_NAME("__setitem__")))
                   ? 0
                   : rush_write_item(recording, operands[0], key);
    /* A slice of a list is filled from the value's own items. */
    if ((PySlice_Check(key) || rush_is_tensor(operands[0])) &&
        read_operands(recording, operands - 1, 1, RUSH_TAKES_VALUE))
        return -1;
    return rush_write_item(recording, operands[0], key);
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
    for (int k = 1; k < count; k++)
        if (iterate(recording, operands[k])) return -1;
    bool listed = PyList_Check(operands[1]) || PyTuple_Check(operands[1]);
    /* What an iterator will give is not known yet, so the hook sees the call again with a tuple. */
    PyObject *function =
        PyMethod_Check(operands[0]) ? PyMethod_GET_FUNCTION(operands[0]) : operands[0];
    if (!listed && !PyFunction_Check(function)) return replace(operands, "followed");
    recording->c_reads_results = !listed;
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

/* A display that a commit point has cut in two goes on with a container that is older. */
static int build(rush_recording *recording, const rush_instruction *next) {
    if (next->action == RUSH_BUILDS_LIST)
        return rush_note_append(recording, next->built, next->operands[0]);
    rush_reached *older = rush_reached_of(recording, next->built);
    if (!older) return 0;
    return next->action == RUSH_HASHES_KEYS
               ? rush_write_item(recording, next->built, next->operands[0])
               : rush_read_whole(recording, older);
}

/* One that this recording has put on the stack was vetted then. */
static int vet_exit(rush_recording *recording, PyObject *method) {
    PyObject *function = PyMethod_Check(method) ? PyMethod_GET_FUNCTION(method) : method;
    if (PyFunction_Check(function) || !rush_reached_of(recording, method)) return 0;
    return rush_refuse(recording, "an exception leaves a `with` block that C code manages");
}

/* C code may turn a symbol away where it would take the number, and no handler may act on that. */
static int vet_handled(rush_recording *recording, PyObject *error) {
    if (!recording->exposed_symbol || !PyErr_GivenExceptionMatches(error, PyExc_TypeError))
        return 0;
    recording->rejected_symbol = true;
    return rush_refuse(recording, "it handles a TypeError about a number that varies");
}

static int watch_action(rush_recording *recording, PyFrameObject *frame,
                        const rush_instruction *next) {
    PyObject **operands = next->operands;
    if (next->built && build(recording, next)) return -1;
    const bool calls = next->action == RUSH_CALLS || next->action == RUSH_CALLS_UNPACKED;
    const int diverted = calls ? recording->observer->divert_call(recording, frame, next) : 0;
    if (diverted) return RUSH_MIN(diverted, 0);
    if (next->action == RUSH_CALLS) {
        return rush_unwrap_arguments(recording, operands, next->count)
                   ? -1
                   : rush_watch_call(recording, operands, operands + 1, next->count - 1);
    }
    if (next->action == RUSH_CALLS_UNPACKED) return call_unpacked(recording, operands, next->count);
    switch (next->action) {
    case RUSH_LOADS_ATTRIBUTE: return access_attribute(recording, next, RUSH_GET);
    case RUSH_LOADS_THROUGH_SUPER: return load_through_super(recording, operands, next->name);
    case RUSH_STORES_ATTRIBUTE: return access_attribute(recording, next, RUSH_SET);
    case RUSH_DELETES_ATTRIBUTE: return access_attribute(recording, next, RUSH_DELETE);
    case RUSH_LOADS_GLOBAL:
    case RUSH_STORES_GLOBAL:
        return access_global(recording, frame, next->name, next->action == RUSH_STORES_GLOBAL);
    case RUSH_LOADS_CELL:
    case RUSH_STORES_CELL:
        return access_cell(recording, operands[0], next->action == RUSH_STORES_CELL);
    case RUSH_LOADS_ITEM: return load_item(recording, operands, next->name);
    case RUSH_STORES_ITEM: return store_item(recording, operands, next->name);
    case RUSH_HASHES_ITEMS: return hash_operands(recording, next, 1);
    case RUSH_HASHES_KEYS: return hash_operands(recording, next, 2);
    case RUSH_TESTS_MEMBERSHIP: return test_membership(recording, operands, next->name);
    case RUSH_JOINS_TEXT:
        for (int k = 0; k < next->count; k++)
            if (rush_vet(recording, operands[k])) return -1;
        return 0;
    case RUSH_TESTS_TRUTH: return rush_read_truth(recording, operands[0]);
    case RUSH_TESTS_IDENTITY: return rush_test_identity(recording, operands);
    case RUSH_ITERATES: return unpack(recording, operands[0]);
    case RUSH_BEGINS_LOOP:
        return rush_vet(recording, operands[0]) ||
                       recording->observer->begin_loop(recording, frame, operands)
                   ? -1
                   : iterate(recording, operands[0]);
    case RUSH_ADVANCES:
        recording->c_reads_results = !PyGen_CheckExact(operands[0]);
        return rush_vet(recording, operands[0]);
    case RUSH_HANDLES: return vet_handled(recording, operands[0]);
    case RUSH_LEAVES_BLOCK: return vet_exit(recording, operands[0]);
    case RUSH_COMPARES_FOR_TRUTH:
    case RUSH_READS_OPERANDS:
        if (next->count == 2 && next->reading != RUSH_TAKES_STR &&
            rush_match_operands(recording, operands))
            return -1;
        return fills_cached_property(frame)
                   ? 0
                   : read_operands(recording, operands, next->count, next->reading);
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
        return rush_ask_for_python(
            recording,
            "it defines a class, awaits, matches a class pattern or runs module-level code");
    default: return 0;
    }
}

/* A loop that does not close may be waiting for the very thread or handler that waits for it. */
static int begin_turn(rush_recording *recording) {
    if (recording->refusal) return rush_refuse(recording, "its clean-up goes on and on");
    if (--recording->patience < 0 &&
        (rush_threads_are_waiting() || PyDict_GET_SIZE(recording->signals)))
        recording->interrupted = true;
    return 0;
}

static int commit(rush_recording *recording, const char *method) {
    recording->paused--;
    PyObject *none = PyObject_CallMethod(recording->committer, method, NULL);
    recording->paused++;
    Py_XDECREF(none);
    return none ? 0 : -1;
}

/* A call only has its callable replaced. Any other instruction ends the recording here. */
static int leave_to_python(rush_recording *recording, PyFrameObject *frame,
                           const rush_instruction *next) {
    PyObject *site = rush_listed_site(recording, frame, next);
    if (!site) return 0;
    recording->site = rush_keep(recording, Py_NewRef(site));
    if (next->action == RUSH_CALLS) return replace(next->operands, "in_python");
    if (next->action == RUSH_CALLS_UNPACKED) { /* Python unpacks them too */
        PyObject *packed = PyTuple_Pack(1, next->operands[1]);
        if (packed) Py_SETREF(next->operands[1], packed);
        return packed ? replace(next->operands, "unpacked_in_python") : -1;
    }
    return commit(recording, "at_instruction");
}

static int watch_instruction(rush_recording *recording, PyFrameObject *frame) {
    rush_frame_note *note = rush_note_of_frame(recording, frame);
    if (!note->followed) return 0; /* another thread may have asked for its code's events */
    if (!note->offset && rush_note_start(recording, frame)) return -1;
    if (rush_is_at_prefix(frame)) return 0; /* or it would hide a jump back from a loop's head */
    recording->counts.instructions++;
    const bool turns = PyFrame_GetLasti(frame) <= note->offset;
    note->offset = PyFrame_GetLasti(frame);
    if (rush_check_memory(recording) || (turns && begin_turn(recording))) return -1;
    if (recording->interrupted && !recording->refusal)
        return rush_refuse(recording, "it was interrupted");
    if (rush_has_let_go(recording, frame) && commit(recording, "after_letting_go")) return -1;
    rush_instruction next;
    rush_decode(frame, &next);
    recording->symbolic_on_right = recording->c_reads_results = recording->exposed_numpy = false;
    recording->exposed_symbol &= next.action == RUSH_HANDLES;
    int outcome = leave_to_python(recording, frame, &next);
    if (!outcome) outcome = recording->observer->before_instruction(recording, frame, &next, turns);
    recording->symbolic_on_right =
        (next.action == RUSH_READS_OPERANDS || next.action == RUSH_COMPARES_FOR_TRUTH) &&
        next.count == 2 && Py_IS_TYPE(next.operands[1], (PyTypeObject *)rush_lent.SymbolicTensor) &&
        Py_IS_TYPE(next.operands[0], (PyTypeObject *)rush_lent.Tensor);
    if (!outcome) outcome = watch_action(recording, frame, &next);
    rush_expect_frame(recording, &next);
    rush_resume(&next);
    return outcome;
}

/* C code may turn a stand-in away where it would take NumPy's own object. */
static int vet_raised(rush_recording *recording, PyFrameObject *frame, PyObject *error) {
    if (!recording->exposed_numpy || !rush_note_of_frame(recording, frame)->followed ||
        !PyErr_GivenExceptionMatches(error, PyExc_TypeError))
        return 0;
    return rush_ask_for_python(recording, "it gives an array or a scalar of NumPy's to C code");
}

static int watch_event(rush_recording *recording, PyFrameObject *frame, int event,
                       PyObject *argument) {
    switch (event) {
    case PyTrace_OPCODE: return watch_instruction(recording, frame);
    case PyTrace_CALL: return enter_frame(recording, frame);
    case PyTrace_EXCEPTION: return vet_raised(recording, frame, PyTuple_GET_ITEM(argument, 0));
    case PyTrace_RETURN: return leave_frame(recording, frame, argument);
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
    if (recording->kernel) {
        if (frame == recording->kernel && event == PyTrace_RETURN) recording->kernel = NULL;
        return 0;
    }
    if (recording->paused) return 0;
    recording->paused++; /* what the hook itself asks of a tensor is not the function's doing */
    int outcome = watch_event(recording, frame, event, argument);
    recording->paused--;
    return outcome;
}
