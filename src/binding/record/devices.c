#include "binding/record/devices.h"

#include "binding/record/compose.h"
#include "binding/record/numbers.h"
#include "binding/record/tensors.h"
#include "binding/run/devices.h"
#include "runtime/generator_state.h"

int rush_visit_generator(rush_recording *recording, int number, PyObject *generator) {
    int kind = rush_generator_kind_of(generator);
    void *state = recording->generators.items[number] = rush_generator_identity(generator);
    if (kind == RUSH_DEVICE_GENERATOR) {
        recording->paused++;
        bool saved = rush_save_generator(&recording->saved, generator);
        recording->paused--;
        return saved ? 0 : -1;
    }
    if (rush_journal_save_generator(&recording->journal, (rush_generator_kind)kind, state))
        return 0;
    PyErr_NoMemory();
    return -1;
}

PyObject *rush_ask_devices(rush_recording *recording, const char *function, const char *format,
                           ...) {
    va_list given;
    va_start(given, format);
    PyObject *arguments = Py_VaBuildValue(format, given);
    va_end(given);
    PyObject *callable = arguments ? PyObject_GetAttrString(rush_lent.devices, function) : NULL;
    PyObject *result = callable ? PyObject_CallObject(callable, arguments) : NULL;
    Py_XDECREF(arguments);
    Py_XDECREF(callable);
    return rush_keep(recording, result);
}

int rush_note_ending(rush_composer *composer) {
    rush_recording *recording = composer->recording;
    PyObject *values = PyList_New(0);
    PyObject *written = PyList_New(0);
    for (int k = 0; recording->variant->guards.gpu && k < composer->tensors.count; k++) {
        PyObject *tensor = composer->tensors.items[k];
        const rush_node *value = rush_tensor_of(recording, tensor)->buffer->value;
        bool blank = value && value->op == RUSH_OP_EMPTY;
        rush_add_row(&values, Py_NewRef(blank ? Py_None : rush_real_tensor(tensor)));
    }
    for (int k = 0; recording->variant->guards.gpu && k < composer->numbers.count; k++)
        rush_add_row(&values, rush_example_of(recording, composer->numbers.items[k]));
    RUSH_EACH (input, recording->inputs) {
        if (input->saved) rush_add_row(&written, Py_NewRef(input->object));
    }
    return rush_ask_devices(recording, "note_ending", "(NN)", values, written) ? 0 : -1;
}
