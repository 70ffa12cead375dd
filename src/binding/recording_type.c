/* The life of a recording, as the Python layer drives it: begin, run, finish or abandon. */
#include <signal.h>

#include "binding/cpython/threads.h"
#include "binding/inspect/optimize.h"
#include "binding/merge/joins.h"
#include "binding/module.h"
#include "binding/record/dispatch.h"
#include "binding/record/ending.h"
#include "binding/record/exposure.h"
#include "binding/record/frames.h"
#include "binding/record/hook.h"
#include "binding/record/host_nodes.h"
#include "binding/record/numbers.h"
#include "binding/record/numpy_values.h"
#include "binding/record/observer.h"
#include "binding/record/reach.h"
#include "binding/record/state.h"
#include "binding/record/tensors.h"
#include "binding/run/devices.h"
#include "binding/run/resizing.h"
#include "binding/torch/recycle.h"
#include "codegen/loader.h"

static PyObject *refuse(rush_recording *recording, PyObject *reason) {
    rush_refuse(recording, "%S", reason);
    return NULL;
}

/* Recording(variant, profile, guesses, forced, dynamic, node_limit) */
static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    rush_variant *variant;
    PyObject *given[3];
    int numbers[2];
    if (!PyArg_ParseTuple(arguments, "O!O!O!O!ii", &rush_variant_type, &variant, &PyDict_Type,
                          &given[0], &PyDict_Type, &given[1], &PyDict_Type, &given[2], &numbers[0],
                          &numbers[1]))
        return NULL;
    rush_recording *recording = (rush_recording *)type->tp_alloc(type, 0);
    if (!recording) return NULL;
    recording->observer = &rush_idle_observer;
    recording->keep = PySequence_List(arguments);
    recording->undo = recording->keep ? rush_keep(recording, PyList_New(0)) : NULL;
    recording->versions = recording->undo ? rush_keep(recording, PyList_New(0)) : NULL;
    recording->signals = recording->versions ? rush_keep(recording, PyDict_New()) : NULL;
    recording->started = recording->signals ? rush_keep(recording, PyList_New(0)) : NULL;
    if (!recording->started) {
        Py_DECREF(recording);
        return NULL;
    }
    recording->journal.is_frugal = true;
    recording->profile = given[0];
    recording->guesses = given[1];
    recording->forced = given[2];
    recording->dynamic = numbers[0];
    recording->node_limit = numbers[1];
    recording->variant = variant;
    rush_graph *graph = &recording->variant->program.graph;
    recording->variant->closed = true;
    recording->before.probes = recording->variant->guards.probes.count;
    recording->before.joins = recording->variant->joins.count;
    recording->before.inputs = graph->inputs.count;
    recording->before.numbers = graph->numbers.count;
    recording->before.generators = graph->generators.count;
    recording->trace = rush_trace_new(graph);
    rush_int(recording->trace->pool, 0); /* so that id 0 exists */
    return (PyObject *)recording;
}

static PyObject *ask_for_python(rush_recording *recording, PyObject *reason) {
    rush_ask_for_python(recording, "%S", reason);
    return NULL;
}

static PyObject *refuse_older(rush_recording *recording, PyObject *reason) {
    rush_refuse_older(recording, "%S", reason);
    return NULL;
}

/* begin(values, committer, python_sites, resumes, patience): guards the function and its arguments,
 * and returns what to call instead. Other threads wait from now until the undo. */
static PyObject *begin(rush_recording *recording, PyObject *arguments) {
    PyObject *values;
    int resumes;
    long long patience;
    if (!PyArg_ParseTuple(arguments, "O!OO!pL", &PyTuple_Type, &values, &recording->committer,
                          &PyDict_Type, &recording->python_sites, &resumes, &patience) ||
        !rush_keep(recording, Py_NewRef(arguments)))
        return NULL;
    recording->resumes = resumes;
    recording->patience = patience;
    rush_drop_recycled(); /* the recording takes eager's memory, and can use none of ours */
    rush_pause_threads();
    PyObject **items = PySequence_Fast_ITEMS(values);
    PyObject *standins = rush_resume_guards(recording, items) ? NULL : PySequence_List(values);
    for (Py_ssize_t k = 0; standins && k < PyTuple_GET_SIZE(values); k++) {
        int slot = rush_probe_place(recording, RUSH_AT_ARGUMENT, RUSH_NO_SLOT,
                                    rush_keep(recording, PyLong_FromSsize_t(k)),
                                    Py_NewRef(items[k]), true);
        if (slot < 0)
            Py_CLEAR(standins);
        else if (recording->slots.items[slot].standin)
            PyList_SetItem(standins, k, Py_NewRef(recording->slots.items[slot].standin));
    }
    return standins;
}

/* run(function, *args): calls with the hook in place. */
static PyObject *run(rush_recording *recording, PyObject *const *arguments, Py_ssize_t count) {
    rush_recording *outer = rush_swap_recording(recording);
    /* The hook would take the finalizers of unrelated garbage for part of the function. */
    bool collects = PyGC_Disable();
    /* A refusal may cut short the very instructions that end a handler. */
    PyObject *handled = rush_swap_handled_exception(NULL);
    rush_swap_handled_exception(Py_XNewRef(handled));
    rush_tracer previous = rush_swap_tracer((rush_tracer){rush_hook, (PyObject *)recording});
    PyObject *result = PyErr_Occurred() ? NULL
                                        : PyObject_Vectorcall(arguments[0], arguments + 1,
                                                              (size_t)count - 1, NULL);
    PyObject *type;
    PyObject *value;
    PyObject *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    Py_XDECREF(rush_swap_tracer(previous).object);
    Py_XDECREF(previous.object);
    PyErr_Restore(type, value, traceback);
    Py_XDECREF(rush_swap_handled_exception(handled));
    if (collects) PyGC_Enable();
    recording->paused = 0;
    recording->importing = recording->unrecorded = recording->kernel = NULL;
    rush_swap_recording(outer);
    return result;
}

/* unrecorded(function, *args): calls with the hook and the modes standing by. */
static PyObject *unrecorded(rush_recording *recording, PyObject *const *arguments,
                            Py_ssize_t count) {
    recording->paused++;
    PyObject *result = PyObject_Vectorcall(arguments[0], arguments + 1, (size_t)count - 1, NULL);
    recording->paused--;
    return result;
}

/* unhooked(function, *args): calls with the hook alone standing by. */
static PyObject *unhooked(rush_recording *Py_UNUSED(recording), PyObject *const *arguments,
                          Py_ssize_t count) {
    PyThreadState_EnterTracing(PyThreadState_Get());
    PyObject *result = PyObject_Vectorcall(arguments[0], arguments + 1, (size_t)count - 1, NULL);
    PyThreadState_LeaveTracing(PyThreadState_Get());
    return result;
}

static PyObject *none_unless(int failed) { return failed ? NULL : Py_NewRef(Py_None); }

/* probe(owner, function, *args): guards and returns function(owner, *args); owner may be None. */
static PyObject *probe(rush_recording *recording, PyObject *arguments) {
    PyObject *object = PyTuple_GetItem(arguments, 0);
    PyObject *key =
        object ? rush_keep(recording, PyTuple_GetSlice(arguments, 1, PY_SSIZE_T_MAX)) : NULL;
    const rush_reached *owner =
        key && object != Py_None ? rush_reach_constant(recording, object) : NULL;
    if (!key || PyObject_Hash(key) == -1 || (object != Py_None && !owner)) return NULL;
    recording->paused++;
    PyObject *value = rush_load(RUSH_AT_CALL, owner ? object : NULL, key);
    int slot = value ? rush_probe_place(recording, RUSH_AT_CALL, owner ? owner->slot : RUSH_NO_SLOT,
                                        key, value, false)
                     : rush_ask_for_python(recording, "%R fails", PyTuple_GET_ITEM(key, 0));
    recording->paused--;
    return slot < 0 ? NULL : Py_NewRef(recording->slots.items[slot].value);
}

static PyObject *hold(rush_recording *recording, PyObject *object) {
    return rush_hold_object(recording, object) ? NULL : Py_NewRef(object);
}

/* has_changed(container): for an older one that has been read whole. */
static PyObject *has_changed(rush_recording *recording, PyObject *container) {
    const rush_reached *reached = rush_reached_of(recording, container);
    if (PyTuple_Check(container)) Py_RETURN_FALSE;
    return PyBool_FromLong(!reached || !reached->expected ||
                           !rush_same_contents(container, reached->expected));
}

static PyObject *use_identity(rush_recording *recording, PyObject *object) {
    return recording->observer->use_identity(recording, object) ? NULL : Py_NewRef(Py_None);
}

static PyObject *pin_identity(rush_recording *recording, PyObject *object) {
    if (recording->observer->use_identity(recording, object)) return NULL;
    const rush_reached *reached = rush_reached_of(recording, object);
    return none_unless(reached && rush_pin_identity(recording, reached));
}

static PyObject *expose(rush_recording *recording, PyObject *object) {
    recording->paused++;
    int failed = rush_expose(recording, object);
    recording->paused--;
    return none_unless(failed);
}

static PyObject *read_whole(rush_recording *recording, PyObject *object) {
    rush_reached *reached = rush_is_container(object) ? rush_reached_of(recording, object) : NULL;
    recording->paused++;
    int failed = reached && rush_read_whole(recording, reached);
    recording->paused--;
    return none_unless(failed);
}

/* read_cell(cell, default) */
static PyObject *read_cell(rush_recording *recording, PyObject *arguments) {
    PyObject *cell;
    PyObject *empty;
    if (!PyArg_ParseTuple(arguments, "O!O", &PyCell_Type, &cell, &empty)) return NULL;
    rush_reached *reached = rush_reached_of(recording, cell);
    recording->paused++;
    int failed = reached && rush_read_place(recording, RUSH_AT_CELL, reached, NULL);
    recording->paused--;
    return failed ? NULL : Py_NewRef(PyCell_GET(cell) ? PyCell_GET(cell) : empty);
}

/* rebind(tensor, other): from now on the first is the second, as after `tensor.data = other`. */
static PyObject *rebind(rush_recording *recording, PyObject *arguments) {
    PyObject *objects[2];
    if (!PyArg_ParseTuple(arguments, "OO", &objects[0], &objects[1])) return NULL;
    rush_tensor *tensor = rush_tensor_of(recording, objects[1]);
    if (!tensor)
        return none_unless(
            rush_refuse(recording, "it assigns a tensor of unknown origin to .data"));
    rush_pin_layout(recording->trace, tensor);
    return none_unless(rush_register_tensor(recording, objects[0], tensor));
}

static PyObject *is_older(rush_recording *recording, PyObject *object) {
    return PyBool_FromLong(rush_reached_of(recording, object) != NULL);
}

static PyObject *is_symbolic_input(rush_recording *recording, PyObject *object) {
    const rush_tensor *tensor =
        rush_reached_of(recording, object) ? rush_tensor_of(recording, object) : NULL;
    return PyBool_FromLong(tensor && rush_has_symbolic_layout(tensor));
}

static PyObject *inputs(rush_recording *recording, PyObject *Py_UNUSED(nothing)) {
    PyObject *tensors = PyList_New(0);
    RUSH_EACH (input, recording->inputs) {
        if (tensors && input->object && PyList_Append(tensors, input->object)) Py_CLEAR(tensors);
    }
    return tensors;
}

static PyObject *generators(rush_recording *recording, PyObject *Py_UNUSED(nothing)) {
    PyObject *found = PyList_New(0);
    for (int slot = 0; found && slot < recording->slots.count; slot++)
        if (recording->variant->guards.probes.items[slot].expects == RUSH_EXPECT_GENERATOR &&
            PyList_Append(found, recording->slots.items[slot].value))
            Py_CLEAR(found);
    return found;
}

/* note_made(code): functions with this code are the call's own. */
static PyObject *note_made(rush_recording *recording, PyObject *code) {
    if (!rush_table_find(&recording->made_code, (uintptr_t)code, NULL, NULL))
        rush_table_add(&recording->arena, &recording->made_code, (uintptr_t)code,
                       rush_keep(recording, Py_NewRef(code)));
    Py_RETURN_NONE;
}

/* defer_signal(number, frame): a handler that no hook sees. Ctrl-C ends the recording. */
static PyObject *defer_signal(rush_recording *recording, PyObject *arguments) {
    PyObject *number;
    PyObject *frame;
    if (!PyArg_ParseTuple(arguments, "O!O", &PyLong_Type, &number, &frame)) return NULL;
    recording->interrupted |= PyLong_AsLong(number) == SIGINT;
    return none_unless(PyDict_SetItem(recording->signals, number, Py_None));
}

/* undo(): puts back all that the run changed but the version counters, which it returns. */
static PyObject *undo(rush_recording *recording, PyObject *Py_UNUSED(nothing)) {
    RUSH_EACH (input, recording->inputs) {
        if (input->saved) rush_mend_input(input->object, &input->memory, &recording->journal);
    }
    rush_journal_undo(&recording->journal);
    rush_restore_saved(&recording->saved);
    rush_undo_writes(recording->undo);
    if (recording->trace && !recording->grafted) {
        rush_graph *graph = recording->trace->graph;
        rush_guards *guards = &recording->variant->guards;
        rush_guards_truncate(guards, recording->before.probes);
        guards->tensors.count = graph->inputs.count = recording->before.inputs;
        graph->numbers.count = recording->before.numbers;
        recording->variant->joins.count = recording->before.joins;
        graph->generators.count = recording->before.generators;
        recording->variant->closed = !graph->path_count;
    }
    if (recording->trace) {
        recording->counts.nodes = recording->trace->emitted;
        recording->counts.probes = recording->slots.count;
        rush_trace_free(recording->trace);
    }
    recording->trace = NULL;
    rush_resume_threads();
    return Py_NewRef(recording->versions);
}

/* plan(): compiles the new path, and returns (status, message, compiler runs). */
static PyObject *plan(rush_recording *recording, PyObject *Py_UNUSED(nothing)) {
    rush_program *program = &recording->variant->program;
    rush_error error = {""};
    static uint64_t serial;
    recording->variant->serial = ++serial;
    program->compiler_runs = 0;
    const long long known = rush_kernel_bytes();
    PyThreadState *thread = PyEval_SaveThread();
    rush_status status = rush_program_plan(program, &error);
    PyEval_RestoreThread(thread);
    recording->counts.kernel_bytes = rush_kernel_bytes() - known;
    recording->variant->closed = status != RUSH_OK;
    return Py_BuildValue("iNi", status, PyUnicode_DecodeFSDefault(error.message),
                         program->compiler_runs);
}

/* release(): lets go of everything that the run made. */
static PyObject *release(rush_recording *recording, PyObject *Py_UNUSED(nothing)) {
    if (recording->trace) rush_trace_free(recording->trace);
    recording->trace = NULL;
    RUSH_EACH (callee, recording->callees) {
        if (*callee) rush_callee_free(*callee);
    }
    recording->callees.count = 0;
    rush_journal_free(&recording->journal);
    recording->observer = &rush_idle_observer;
    recording->joining = NULL;
    rush_arena_free(&recording->arena);
    Py_CLEAR(recording->saved);
    Py_CLEAR(recording->apart);
    Py_CLEAR(recording->heavy_calls);
    Py_CLEAR(recording->keep);
    Py_CLEAR(recording->unclosed);
    recording->signals = recording->site = NULL;
    recording->callees.items = NULL;
    Py_RETURN_NONE;
}

static void deallocate(rush_recording *recording) {
    release(recording, NULL);
    Py_DECREF(Py_None);
    Py_XDECREF(recording->refusal);
    Py_TYPE(recording)->tp_free(recording);
}

#define METHOD(name, function, flags) {name, (PyCFunction)(void (*)(void))(function), flags, NULL}

static PyMethodDef methods[] = {METHOD("begin", begin, METH_VARARGS),
                                METHOD("run", run, METH_FASTCALL),
                                METHOD("unrecorded", unrecorded, METH_FASTCALL),
                                METHOD("unhooked", unhooked, METH_FASTCALL),
                                METHOD("frames", rush_method_frames, METH_NOARGS),
                                METHOD("note_mortal", rush_method_note_mortal, METH_O),
                                METHOD("note_made", note_made, METH_O),
                                METHOD("defer_signal", defer_signal, METH_VARARGS),
                                METHOD("ask_for_python", ask_for_python, METH_O),
                                METHOD("site_of", rush_method_site_of, METH_VARARGS),
                                METHOD("operators_in", rush_method_operators_in, METH_O),
                                METHOD("numpy_calls_in", rush_method_numpy_calls_in, METH_O),
                                METHOD("as_numpy", rush_method_as_numpy, METH_FASTCALL),
                                METHOD("number_in", rush_method_number_in, METH_O),
                                METHOD("refuse_older", refuse_older, METH_O),
                                METHOD("refuse", refuse, METH_O),
                                METHOD("origin", rush_method_origin, METH_NOARGS),
                                METHOD("probe", probe, METH_VARARGS),
                                METHOD("hold", hold, METH_O),
                                METHOD("pin_identity", pin_identity, METH_O),
                                METHOD("expose", expose, METH_O),
                                METHOD("read_cell", read_cell, METH_VARARGS),
                                METHOD("read_whole", read_whole, METH_O),
                                METHOD("length_of", rush_length_of, METH_O),
                                METHOD("rebind", rebind, METH_VARARGS),
                                METHOD("is_older", is_older, METH_O),
                                METHOD("is_symbolic_input", is_symbolic_input, METH_O),
                                METHOD("inputs", inputs, METH_NOARGS),
                                METHOD("generators", generators, METH_NOARGS),
                                METHOD("outputs", rush_method_outputs, METH_VARARGS),
                                METHOD("end", rush_method_end, METH_O),
                                METHOD("graft", rush_method_graft, METH_NOARGS),
                                METHOD("allow_joins", rush_method_allow_joins, METH_VARARGS),
                                METHOD("steady_view", rush_method_steady_view, METH_O),
                                METHOD("is_carried", rush_method_is_carried, METH_O),
                                METHOD("are_alike", rush_method_are_alike, METH_VARARGS),
                                METHOD("is_saved", rush_method_is_saved, METH_O),
                                METHOD("log_stage", rush_method_log_stage, METH_VARARGS),
                                METHOD("is_forbidden", rush_method_is_forbidden, METH_O),
                                METHOD("blame", rush_method_blame, METH_O),
                                METHOD("guess_behind", rush_method_guess_behind, METH_O),
                                METHOD("can_be_row", rush_method_can_be_row, METH_O),
                                METHOD("is_alone", rush_method_is_alone, METH_VARARGS),
                                METHOD("seal", rush_method_seal, METH_VARARGS),
                                METHOD("check_seals", rush_method_check_seals, METH_NOARGS),
                                METHOD("note_copy", rush_method_note_copy, METH_VARARGS),
                                METHOD("use_identity", use_identity, METH_O),
                                METHOD("has_changed", has_changed, METH_O),
                                METHOD("undo", undo, METH_NOARGS),
                                METHOD("plan", plan, METH_NOARGS),
                                METHOD("weights", rush_method_weights, METH_NOARGS),
                                METHOD("freeze", rush_method_freeze, METH_O),
                                METHOD("tune", rush_method_tune, METH_O),
                                METHOD("release", release, METH_NOARGS),
                                METHOD("dispatch", rush_method_dispatch, METH_VARARGS),
                                METHOD("call_on_host", rush_method_call_on_host, METH_VARARGS),
                                METHOD("operate", rush_method_operate, METH_VARARGS),
                                METHOD("constant", rush_method_constant, METH_O),
                                METHOD("example", rush_method_example, METH_O),
                                METHOD("is_constant", rush_method_is_constant, METH_O),
                                METHOD("pin", rush_method_pin, METH_O),
                                METHOD("require", rush_method_require, METH_O),
                                METHOD("contiguous", rush_method_contiguous, METH_VARARGS),
                                METHOD("draw", rush_method_draw, METH_VARARGS),
                                {0}};

#define COUNT(name) {#name, T_LONGLONG, offsetof(rush_recording, counts.name), READONLY, NULL}

static PyMemberDef members[] = {
    COUNT(instructions),
    COUNT(operators),
    COUNT(host_calls),
    COUNT(numpy_calls),
    COUNT(numpy_operators),
    COUNT(working_operators),
    COUNT(elements),
    COUNT(products),
    COUNT(nodes),
    COUNT(probes),
    COUNT(kernel_bytes),
    COUNT(objects),
    {"refusal", T_OBJECT, offsetof(rush_recording, refusal), READONLY, NULL},
    {"stopped", T_BOOL, offsetof(rush_recording, stopped), READONLY, NULL},
    {"blamed", T_ULONGLONG, offsetof(rush_recording, blamed), READONLY, NULL},
    {"forks", T_INT, offsetof(rush_recording, forks), READONLY, NULL},
    {"paused", T_INT, offsetof(rush_recording, paused), READONLY, NULL},
    {"follows_miss", T_BOOL, offsetof(rush_recording, follows_miss), READONLY, NULL},
    {"resumes", T_BOOL, offsetof(rush_recording, resumes), READONLY, NULL},
    {"ended", T_BOOL, offsetof(rush_recording, ended), READONLY, NULL},
    {"interrupted", T_BOOL, offsetof(rush_recording, interrupted), READONLY, NULL},
    {"unclosed", T_OBJECT, offsetof(rush_recording, unclosed), READONLY, NULL},
    {"signals", T_OBJECT, offsetof(rush_recording, signals), READONLY, NULL},
    {"symbolic_on_right", T_BOOL, offsetof(rush_recording, symbolic_on_right), READONLY, NULL},
    {"made_proxies", T_BOOL, offsetof(rush_recording, made_proxies), READONLY, NULL},
    {"rejected_symbol", T_BOOL, offsetof(rush_recording, rejected_symbol), READONLY, NULL},
    {"has_opaque_values", T_BOOL, offsetof(rush_recording, has_opaque_values), READONLY, NULL},
    {"apart", T_OBJECT, offsetof(rush_recording, apart), 0, NULL},
    {"heavy_calls", T_OBJECT, offsetof(rush_recording, heavy_calls), 0, NULL},
    {"avoids_python", T_BOOL, offsetof(rush_recording, avoids_python), 0, NULL},
    {"is_dear", T_BOOL, offsetof(rush_recording, is_dear), 0, NULL},
    {"handovers", T_LONGLONG, offsetof(rush_recording, counts.handovers), 0, NULL},
    {"site", T_OBJECT, offsetof(rush_recording, site), READONLY, NULL},
    {"operator_failed", T_BOOL, offsetof(rush_recording, operator_failed), 0, NULL},
    {0}};

PyTypeObject rush_recording_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "rushlight._core.Recording",
    .tp_basicsize = sizeof(rush_recording),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = create,
    .tp_dealloc = (destructor)deallocate,
    .tp_methods = methods,
    .tp_members = members,
};
