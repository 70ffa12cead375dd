/* Sends a thread's calls, returns and instructions to its tracer. */
#include "binding/cpython/frame.h"

#include "binding/cpython/evaluator.h"
#include "binding/cpython/threads.h"
#include "support/memory.h"

/* CPython sends no events while it is handling one, as it is at a debugger's prompt. */
static int check_events_can_come(void) {
    if (!PyThreadState_Get()->tracing) return 0;
    PyErr_SetString(PyExc_RuntimeError, "nothing can be recorded from inside a trace function");
    return -1;
}

static PyThreadState *next_other_thread(PyThreadState *thread) {
    thread = thread ? PyThreadState_Next(thread)
                    : PyInterpreterState_ThreadHead(PyInterpreterState_Get());
    return thread == PyThreadState_Get() ? PyThreadState_Next(thread) : thread;
}

#if RUSH_PYTHON == 311

int rush_follow_frame(PyFrameObject *frame) {
    frame->f_trace_opcodes = 1;
    return 0;
}

rush_tracer rush_swap_tracer(rush_tracer tracer) {
    const PyThreadState *thread = PyThreadState_Get();
    rush_tracer previous = {thread->c_tracefunc, Py_XNewRef(thread->c_traceobj)};
    PyEval_SetTrace(tracer.function, tracer.object);
    if (tracer.function) check_events_can_come();
    return previous;
}

Py_tracefunc rush_tracer_function(void) { return PyThreadState_Get()->c_tracefunc; }

/* What a thread had before it was intercepted. */
enum { FUNCTION, OBJECT, FRAME, HAD_OPCODES };

/* Another thread's tracer, which puts back the thread's own once the pause is over. */
static int intercept(PyObject *before, PyFrameObject *frame, int event, PyObject *argument) {
    if (!rush_wait_while_paused()) return 0;
    PyObject *const *parts = PySequence_Fast_ITEMS(Py_NewRef(before));
    Py_tracefunc function = NULL;
    memcpy((void *)&function, PyBytes_AS_STRING(parts[FUNCTION]), sizeof function);
    if (parts[FRAME] != Py_None)
        ((PyFrameObject *)parts[FRAME])->f_trace_opcodes = (char)(parts[HAD_OPCODES] == Py_True);
    PyEval_SetTrace(function, function ? parts[OBJECT] : NULL);
    bool wanted = function && (event != PyTrace_OPCODE || frame->f_trace_opcodes);
    int outcome = wanted ? function(parts[OBJECT], frame, event, argument) : 0;
    Py_DECREF(before);
    return outcome;
}

void rush_intercept_threads(void) {
    bool collects = PyGC_Disable(); /* a finalizer could let a thread end */
    for (PyThreadState *thread = NULL; (thread = next_other_thread(thread));) {
        if (thread->c_tracefunc == intercept) continue;
        PyFrameObject *frame = PyThreadState_GetFrame(thread);
        PyObject *before = Py_BuildValue(
            "y#OON", (const char *)&thread->c_tracefunc, (Py_ssize_t)sizeof thread->c_tracefunc,
            thread->c_traceobj ? thread->c_traceobj : Py_None, frame ? (PyObject *)frame : Py_None,
            PyBool_FromLong(frame && frame->f_trace_opcodes));
        if (!before || _PyEval_SetTrace(thread, intercept, before)) rush_clear_error();
        if (frame) rush_follow_frame(frame);
        Py_XDECREF(before);
        Py_XDECREF(frame);
    }
    if (collects) PyGC_Enable();
}

void rush_stop_intercepting(void) {}

#else

/* Later versions still offer PyEval_SetTrace, but from 3.13 any untraced frame, even on another
 * thread, switches off the opcode events of all frames with its code. So Rushlight is a tool of
 * sys.monitoring, which listens while any thread has a tracer. */

static _Thread_local rush_tracer this_tracer;

static struct {
    PyObject *module; /* sys.monitoring, once the tool has its number */
    int tool;
    long frame_events, instruction_events;
    int tracers;
    PyObject *followed; /* by address, since code objects compare by value */
    uint64_t switches;  /* when the other threads' frames were last followed, or 0 */
    bool uses_evaluator, has_traced;
} monitor;

static int stop_following(void);

static PyObject *forward(int event, PyObject *value) {
    rush_tracer tracer = this_tracer;
    if (!tracer.function) {
        rush_wait_while_paused();
        return stop_following() ? NULL : Py_NewRef(Py_None);
    }
    PyFrameObject *frame = PyEval_GetFrame();
    if (!frame) return PyErr_NoMemory();
    return tracer.function(tracer.object, frame, event, value) ? NULL : Py_NewRef(Py_None);
}

static PyObject *on_event(PyObject *event, PyObject *const *Py_UNUSED(arguments),
                          Py_ssize_t Py_UNUSED(count)) {
    return forward((int)PyLong_AsLong(event), NULL);
}

static PyObject *on_value(PyObject *event, PyObject *const *arguments, Py_ssize_t count) {
    return forward((int)PyLong_AsLong(event), count ? arguments[count - 1] : NULL);
}

static PyMethodDef without_value = {"on_event", _PyCFunction_CAST(on_event), METH_FASTCALL, NULL};
static PyMethodDef with_value = {"on_value", _PyCFunction_CAST(on_value), METH_FASTCALL, NULL};

static const struct {
    const char *name;
    int event;
    PyMethodDef *callback;
} SUBSCRIPTIONS[] = {
    {"PY_START", PyTrace_CALL, &without_value},      {"PY_RESUME", PyTrace_CALL, &without_value},
    {"PY_THROW", PyTrace_CALL, &without_value},      {"PY_RETURN", PyTrace_RETURN, &with_value},
    {"PY_YIELD", PyTrace_RETURN, &with_value},       {"PY_UNWIND", PyTrace_RETURN, &without_value},
    {"INSTRUCTION", PyTrace_OPCODE, &without_value},
};

static int outcome_of(PyObject *result) {
    Py_XDECREF(result);
    return result ? 0 : -1;
}

static int subscribe(PyObject *module, PyObject *events, int number) {
    PyObject *bit = PyObject_GetAttrString(events, SUBSCRIPTIONS[number].name);
    PyObject *event = bit ? PyLong_FromLong(SUBSCRIPTIONS[number].event) : NULL;
    PyObject *callback = event ? PyCFunction_New(SUBSCRIPTIONS[number].callback, event) : NULL;
    int outcome = callback ? outcome_of(PyObject_CallMethod(module, "register_callback", "iOO",
                                                            monitor.tool, bit, callback))
                           : -1;
    bool per_code = SUBSCRIPTIONS[number].event == PyTrace_OPCODE;
    if (!outcome)
        *(per_code ? &monitor.instruction_events : &monitor.frame_events) |= PyLong_AsLong(bit);
    Py_XDECREF(bit);
    Py_XDECREF(event);
    Py_XDECREF(callback);
    return outcome;
}

static int claim_tool_number(PyObject *module) {
    /* Debuggers, coverage and profilers expect to get 0, 1 and 2. */
    static const int CHOICES[] = {4, 3, 5};
    for (int k = 0; k < RUSH_COUNT_OF(CHOICES); k++) {
        PyErr_Clear();
        monitor.tool = CHOICES[k];
        if (!outcome_of(
                PyObject_CallMethod(module, "use_tool_id", "is", monitor.tool, "rushlight")))
            return 0;
    }
    return -1;
}

static int become_tool(void) {
    if (monitor.module) return 0;
    PyObject *module = PySys_GetObject("monitoring");
    if (!module) PyErr_SetString(PyExc_RuntimeError, "sys.monitoring is missing");
    PyObject *events = module ? PyObject_GetAttrString(module, "events") : NULL;
    int outcome = events ? claim_tool_number(module) : -1;
    for (int k = 0; !outcome && k < RUSH_COUNT_OF(SUBSCRIPTIONS); k++)
        outcome = subscribe(module, events, k);
    Py_XDECREF(events);
    if (outcome || !(monitor.followed = PyDict_New())) return -1;
    monitor.module = Py_NewRef(module);
    return 0;
}

static int set_frame_events(long events) {
    return outcome_of(
        PyObject_CallMethod(monitor.module, "set_events", "il", monitor.tool, events));
}

static int set_code_events(PyObject *code, long events) {
    return outcome_of(
        PyObject_CallMethod(monitor.module, "set_local_events", "iOl", monitor.tool, code, events));
}

/* A paused thread must not start a frame either. Events would stop it, but switching them
 * instruments all running code anew, which is too slow for a native run. A tracer has them on
 * anyway. */
static void update_evaluator(void) {
    bool wanted = rush_threads_are_paused() && !monitor.tracers;
    rush_add_evaluator_users(wanted - monitor.uses_evaluator);
    monitor.uses_evaluator = wanted;
}

static int set_followed_events(long events) {
    int outcome = 0;
    PyObject *code;
    for (Py_ssize_t position = 0;
         !outcome && PyDict_Next(monitor.followed, &position, NULL, &code);)
        outcome = set_code_events(code, events);
    return outcome;
}

/* Afterwards every function runs at its full speed again. After a run's pause this waits for an
 * event that nobody needs, so the frame of a sleeping thread is followed only once. */
static int stop_following(void) {
    if (monitor.tracers || rush_threads_are_paused() || !monitor.module) return 0;
    int outcome = set_followed_events(0);
    PyDict_Clear(monitor.followed);
    monitor.switches = 0;
    monitor.has_traced = false;
    return outcome;
}

/* CPython loses a code's instruction events when a second tool, such as a profiler, begins on it.
 */
static int start_tracing(void) {
    monitor.has_traced = true;
    return become_tool() || set_followed_events(0) || set_frame_events(monitor.frame_events) ||
                   set_followed_events(monitor.instruction_events)
               ? -1
               : 0;
}

int rush_follow_frame(PyFrameObject *frame) {
    PyObject *code = (PyObject *)rush_frame_code(frame);
    PyObject *address = PyLong_FromVoidPtr(code);
    if (!address) return -1;
    bool failed = !PyDict_GetItem(monitor.followed, address) &&
                  (set_code_events(code, monitor.instruction_events) ||
                   PyDict_SetItem(monitor.followed, address, code));
    Py_DECREF(address);
    return failed ? -1 : 0;
}

rush_tracer rush_swap_tracer(rush_tracer tracer) {
    rush_tracer previous = this_tracer;
    this_tracer = (rush_tracer){tracer.function, Py_XNewRef(tracer.object)};
    monitor.tracers += (tracer.function != NULL) - (previous.function != NULL);
    if (tracer.function && !check_events_can_come()) start_tracing();
    if (previous.function && !monitor.tracers && monitor.module &&
        (set_frame_events(0) || stop_following()))
        PyErr_WriteUnraisable(NULL);
    update_evaluator();
    return previous;
}

Py_tracefunc rush_tracer_function(void) { return this_tracer.function; }

void rush_intercept_threads(void) {
    update_evaluator();
    if (monitor.switches == rush_thread_switches()) return;
    bool follows = !become_tool();
    monitor.switches = rush_thread_switches();
    for (PyThreadState *thread = NULL; follows && (thread = next_other_thread(thread));) {
        PyFrameObject *frame = PyThreadState_GetFrame(thread);
        follows = !frame || !rush_follow_frame(frame);
        Py_XDECREF(frame);
    }
    rush_clear_error(); /* rush_swap_tracer meets the same error */
}

void rush_stop_intercepting(void) {
    update_evaluator();
    if (monitor.has_traced && stop_following()) PyErr_WriteUnraisable(NULL);
}

#endif
