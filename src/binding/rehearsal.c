/* A new plan for a GPU is rehearsed before it serves a call: it is run from the state that its
 * recording began in, compared with what that ended with, and undone. */
#include "binding/devices.h"
#include "binding/host.h"

static void append(PyObject **list, PyObject *item) {
    if (*list && (!item || PyList_Append(*list, item))) Py_CLEAR(*list);
    Py_XDECREF(item);
}

int rush_note_ending(rush_composer *composer) {
    rush_recording *recording = composer->recording;
    PyObject *values = PyList_New(0);
    PyObject *written = PyList_New(0);
    for (int k = 0; recording->variant->guards.gpu && k < composer->tensors.count; k++) {
        PyObject *tensor = composer->tensors.items[k];
        const rush_node *value = rush_tensor_of(recording, tensor)->buffer->value;
        bool blank = value && value->op == RUSH_OP_EMPTY;
        append(&values, Py_NewRef(blank ? Py_None : rush_real_tensor(tensor)));
    }
    for (int k = 0; recording->variant->guards.gpu && k < composer->numbers.count; k++)
        append(&values, rush_example_of(recording, composer->numbers.items[k]));
    RUSH_EACH (input, recording->inputs) {
        if (input->saved) append(&written, Py_NewRef(input->object));
    }
    return rush_ask_devices(recording, "note_ending", "(NN)", values, written) ? 0 : -1;
}

PyObject *rush_rehearsal_result(const rush_frame *frame, PyObject *generators) {
    const rush_handover *results = &frame->block->results;
    PyObject *values = PyList_New(0);
    for (int k = 0; values && k < results->tensors.count; k++) {
        rush_operand operand;
        rush_frame_result(frame, k, &operand);
        append(&values, rush_operand_tensor(&operand, true));
    }
    RUSH_EACH (number, results->numbers)
        append(&values, rush_number_object((*number)->kind, rush_value(*number, frame->values)));
    return Py_BuildValue("NN", values, generators);
}

static bool save_state(PyObject **saved, PyObject *state) {
    for (Py_ssize_t k = 0; k < PyList_GET_SIZE(state); k++) {
        PyObject *part = PyList_GET_ITEM(state, k);
        if (!(rush_is_tensor(part) ? rush_save_tensor : rush_save_generator)(saved, part))
            return false;
    }
    return true;
}

/* rehearse(variant, values, keywords, log, state, judge): calls judge(outcome, detail), where a
 * finished run's detail is (values, generators), and then puts back the tensors and generators in
 * `state`. No Python state is written. */
PyObject *rush_rehearse(PyObject *Py_UNUSED(module), PyObject *arguments) {
    rush_variant *variant;
    PyObject *values, *state, *judge;
    rush_attempt attempt = {.rehearses = true};
    if (!PyArg_ParseTuple(arguments, "O!O!OO!O!O", &rush_variant_type, &variant, &PyTuple_Type,
                          &values, &attempt.keywords, &PyList_Type, &attempt.log, &PyList_Type,
                          &state, &judge))
        return NULL;
    if (!PyTuple_Check(attempt.keywords)) attempt.keywords = NULL;
    attempt.arguments = PySequence_Fast_ITEMS(values);
    attempt.positional = variant->positional;
    PyObject *saved = NULL;
    PyObject *verdict = NULL;
    if (save_state(&saved, state)) {
        PyObject *detail;
        rush_call_outcome outcome = rush_variant_call(variant, &attempt, &detail);
        if (!PyErr_Occurred())
            verdict = PyObject_CallFunction(judge, "iO", outcome, detail ? detail : Py_None);
        Py_XDECREF(detail);
    }
    rush_restore_saved(&saved);
    return verdict;
}
