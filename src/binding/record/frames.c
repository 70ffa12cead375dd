#include "binding/record/frames.h"

rush_frame_note *rush_note_of_frame(rush_recording *recording, const PyFrameObject *frame) {
    rush_frame_note *note = rush_table_find(&recording->frames, (uintptr_t)frame, NULL, NULL);
    if (note) return note;
    note = RUSH_NEW(&recording->arena, rush_frame_note, 1);
    rush_table_add(&recording->arena, &recording->frames, (uintptr_t)frame, note);
    return note;
}

/* Only as it starts: later on it may be running because it is being freed. */
int rush_note_start(rush_recording *recording, PyFrameObject *frame) {
    PyCodeObject *code = PyFrame_GetCode(frame);
    Py_DECREF(code);
    if (!(code->co_flags & CO_GENERATOR) || !rush_frame_is_starting(frame)) return 0;
    PyObject *generator = PyFrame_GetGenerator(frame);
    PyObject *reference = PyWeakref_NewRef(generator, NULL);
    int outcome = reference ? PyList_Append(recording->started, reference) : -1;
    if (!outcome && recording->unclosed) outcome = PyList_Append(recording->unclosed, generator);
    Py_XDECREF(reference);
    Py_DECREF(generator);
    return outcome;
}

static uint64_t site_in(const rush_frame_note *note, const PyObject *callee) {
    return rush_hash_pointer(rush_hash(note->context, (uint64_t)note->offset), callee);
}

void rush_note_entry(rush_recording *recording, PyFrameObject *frame, bool followed) {
    PyObject *code = (PyObject *)PyFrame_GetCode(frame);
    if (followed && !recording->first_frame) recording->first_frame = frame;
    PyFrameObject *caller = followed ? PyFrame_GetBack(frame) : NULL;
    uint64_t context = caller ? site_in(rush_note_of_frame(recording, caller), code) : 0;
    Py_XDECREF(caller);
    *rush_note_of_frame(recording, frame) = (rush_frame_note){
        .context = context,
        .operators = recording->counts.working_operators,
        .numpy_calls = recording->counts.numpy_calls,
        .forks = recording->forks,
        .followed = followed,
        .plain = followed && (code == recording->expected_code || frame == recording->first_frame),
        .returns_to_c = recording->c_reads_results};
    recording->expected_code = NULL;
    Py_DECREF(code);
}

void rush_note_exit(rush_recording *recording, const PyFrameObject *frame) {
    *rush_note_of_frame(recording, frame) = (rush_frame_note){0};
    RUSH_EACH (mortal, recording->mortals) recording->let_go |= mortal->holder == frame;
}

bool rush_has_let_go(rush_recording *recording, PyFrameObject *frame) {
    RUSH_EACH (mortal, recording->mortals) {
        if (mortal->holder && mortal->holder != frame) continue;
        if (rush_frame_holds(frame, mortal->object))
            mortal->holder = frame;
        else
            recording->let_go |= mortal->holder == frame;
    }
    return recording->let_go && !recording->refusal && frame != recording->first_frame;
}

PyObject *rush_method_note_mortal(rush_recording *recording, PyObject *object) {
    RUSH_PUSH(&recording->arena, recording->mortals, (rush_mortal){.object = object});
    Py_RETURN_NONE;
}

static PyObject *code_behind(PyObject *callable) {
    if (PyMethod_Check(callable)) callable = PyMethod_GET_FUNCTION(callable);
    if (!PyFunction_Check(callable) && !PyType_Check(callable))
        callable = rush_type_lookup(Py_TYPE(callable), RUSH_NAME("__call__"));
    return callable && PyFunction_Check(callable) ? PyFunction_GET_CODE(callable) : NULL;
}

void rush_expect_frame(rush_recording *recording, const rush_instruction *next) {
    recording->expected_code = NULL;
    if (next->action == RUSH_CALLS || next->action == RUSH_CALLS_UNPACKED) {
        /* A call of a generator function only makes the generator, but C code may then run it. */
        PyObject *code = code_behind(next->operands[0]);
        if (code && !(((PyCodeObject *)code)->co_flags & CO_GENERATOR))
            recording->expected_code = code;
    }
    if (next->action == RUSH_ADVANCES && PyGen_CheckExact(next->operands[0])) {
        recording->expected_code = PyObject_GetAttr(next->operands[0], RUSH_NAME("gi_code"));
        Py_XDECREF(recording->expected_code);
    }
}

static PyObject *listed(const rush_recording *recording, uint64_t site) {
    PyObject *key = PyLong_FromUnsignedLongLong(site);
    PyObject *found = key ? PyDict_GetItem(recording->python_sites, key) : NULL;
    Py_XDECREF(key);
    return found;
}

PyObject *rush_listed_site(rush_recording *recording, PyFrameObject *frame,
                           const rush_instruction *next) {
    if (!PyDict_GET_SIZE(recording->python_sites)) return NULL;
    const rush_frame_note *note = rush_note_of_frame(recording, frame);
    rush_expect_frame(recording, next);
    PyObject *found = recording->expected_code
                          ? listed(recording, site_in(note, recording->expected_code))
                          : NULL;
    return found ? found : listed(recording, site_in(note, NULL));
}

/* site_of(frame[, callee's code]) */
PyObject *rush_method_site_of(rush_recording *recording, PyObject *arguments) {
    PyFrameObject *frame;
    PyObject *callee = NULL;
    if (!PyArg_ParseTuple(arguments, "O!|O", &PyFrame_Type, &frame, &callee)) return NULL;
    return PyLong_FromUnsignedLongLong(site_in(rush_note_of_frame(recording, frame), callee));
}

/* operators_in(frame): how many have run since it was entered. */
PyObject *rush_method_operators_in(rush_recording *recording, PyObject *frame) {
    return PyLong_FromLongLong(recording->counts.working_operators -
                               rush_note_of_frame(recording, (PyFrameObject *)frame)->operators);
}

PyObject *rush_method_numpy_calls_in(rush_recording *recording, PyObject *frame) {
    return PyLong_FromLongLong(recording->counts.numpy_calls -
                               rush_note_of_frame(recording, (PyFrameObject *)frame)->numpy_calls);
}

/* frames(): the function's frames from the outermost on, as far as each was called plainly; and
 * whether those are all that the hook follows. */
PyObject *rush_method_frames(rush_recording *recording, PyObject *Py_UNUSED(nothing)) {
    PyObject *frames = PyList_New(0);
    bool all = true;
    bool inside = false;
    PyFrameObject *frame = (PyFrameObject *)Py_XNewRef(PyEval_GetFrame());
    while (frames && frame) {
        const rush_frame_note *note = rush_note_of_frame(recording, frame);
        inside |= note->followed;
        all &= note->plain || !inside;
        if (note->plain ? PyList_Insert(frames, 0, (PyObject *)frame)
                        : PyList_SetSlice(frames, 0, PY_SSIZE_T_MAX, NULL))
            Py_CLEAR(frames);
        Py_SETREF(frame, frame == recording->first_frame ? NULL : PyFrame_GetBack(frame));
    }
    Py_XDECREF(frame);
    return Py_BuildValue("NN", frames, PyBool_FromLong(all));
}
