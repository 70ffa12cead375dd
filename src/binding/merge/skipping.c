/* A recording that is to reach an exit on a late turn of a loop skips the turns before it. */
#include "binding/merge/joins.h"
#include "binding/record/tensors.h"
#include "binding/run/aside.h"
#include "binding/run/devices.h"
#include "binding/run/host.h"
#include "runtime/generator_state.h"

/* The parts of a checkpoint: see binding/run/exit_state.h. */
enum { JOIN, JUMPS, NUMBERS, TENSORS, INPUTS, GENERATORS };

static PyObject *noted(const rush_joining *joining, const char *name) {
    PyObject *notes = PyDict_GetItemString(joining->route, name);
    return notes ? rush_numbered_item(notes, joining->jumps) : NULL;
}

static PyObject *input_object(const rush_recording *recording, int input) {
    return recording->slots.items[recording->variant->guards.tensors.items[input].slot].value;
}

static bool restore_inputs(rush_recording *recording, PyObject *copies) {
    PyObject *input;
    PyObject *copy;
    for (Py_ssize_t position = 0; PyDict_Next(copies, &position, &input, &copy);) {
        rush_array array;
        rush_tensor_array(input_object(recording, (int)PyLong_AsLong(input)), &array);
        if (!rush_journal_save(&recording->journal, &array) || !rush_copy_back(&array, copy))
            return false;
    }
    return true;
}

static bool restore_generators(rush_recording *recording, PyObject *states) {
    for (int slot = 0; slot < recording->slots.count; slot++) {
        const rush_probe *probe = &recording->variant->guards.probes.items[slot];
        PyObject *bytes = probe->expects == RUSH_EXPECT_GENERATOR
                              ? rush_numbered_item(states, probe->number)
                              : NULL;
        if (!bytes) continue;
        PyObject *generator = recording->slots.items[slot].value;
        const rush_generator_kind kind = (rush_generator_kind)rush_generator_kind_of(generator);
        void *state = rush_generator_identity(generator);
        if (!rush_journal_save_generator(&recording->journal, kind, state)) return false;
        rush_set_generator_bytes(kind, state, bytes);
    }
    return true;
}

/* Sizes may differ from turn to turn, so each tensor is pointed at the checkpoint's memory. */
static int restore_tensor(rush_state_key *state_key, PyObject *object, PyObject *tensors) {
    rush_recording *recording = state_key->recording;
    const rush_tensor *tensor = rush_tensor_of(recording, object);
    const rush_buffer *buffer = tensor->buffer;
    if (buffer->input >= 0 && !rush_has_symbolic_layout(tensor) && rush_is_constant(tensor->offset))
        return 0;
    PyObject *base = buffer->input >= 0 ? input_object(recording, buffer->input)
                                        : rush_numbered_item(tensors, buffer->value->attrs[0]);
    rush_array array = {.dtype = tensor->dtype, .rank = tensor->sizes.rank};
    for (int d = 0; d < array.rank; d++) {
        array.sizes[d] = rush_example(recording->trace, tensor->sizes.at[d]).i;
        array.strides[d] = rush_example(recording->trace, tensor->strides.at[d]).i;
    }
    PyObject *view = rush_key_borrow(
        state_key, rush_new_view(base, &array, rush_example(recording->trace, tensor->offset).i,
                                 tensor->conjugated, tensor->negated, false));
    return view ? PyObject_SetAttr(rush_real_tensor(object), RUSH_NAME("data"), view) : -1;
}

static int restore(rush_state_key *state_key, PyObject *const *checkpoint) {
    rush_recording *recording = state_key->recording;
    recording->joining->jumps = PyLong_AsLongLong(checkpoint[JUMPS]);
    for (int k = 0; k < state_key->passage.parameters.count; k++) {
        rush_kind kind;
        rush_number number;
        rush_read_number(rush_numbered_item(checkpoint[NUMBERS], k), &kind, &number);
        rush_set_example(recording->trace, state_key->passage.parameters.items[k], number);
    }
    if (!restore_inputs(recording, checkpoint[INPUTS]) ||
        !restore_generators(recording, checkpoint[GENERATORS]))
        return rush_refuse(recording, "there is not enough memory to record it");
    RUSH_EACH (tensor, state_key->tensors) {
        if (restore_tensor(state_key, *tensor, checkpoint[TENSORS]))
            return rush_blame(recording, recording->joining->last->site);
    }
    return 0;
}

int rush_follow_route(rush_state_key *state_key, const rush_join *join) {
    rush_recording *recording = state_key->recording;
    rush_joining *joining = recording->joining;
    joining->jumps++;
    PyObject *checkpoint = noted(joining, "checkpoints");
    if (checkpoint && PyLong_AsLong(PyTuple_GET_ITEM(checkpoint, JOIN)) == join->number &&
        restore(state_key, PySequence_Fast_ITEMS(checkpoint)))
        return -1;
    PyObject *numbers = noted(joining, "numbers");
    recording->forced = numbers ? numbers : rush_keep(recording, PyDict_New());
    return recording->forced ? 0 : -1;
}
