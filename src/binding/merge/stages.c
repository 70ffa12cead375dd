/* Joins across autograd history: each live tensor that has any is replaced by one whose history
 * starts here. The Python layer does the cutting and the backward. */
#include "binding/merge/joins.h"
#include "binding/record/compose.h"
#include "binding/record/host_nodes.h"
#include "binding/record/tensors.h"

/* log_stage(call, saved): adds a call that keeps the saved tensors, which must not change after. */
PyObject *rush_method_log_stage(rush_recording *recording, PyObject *arguments) {
    PyObject *call;
    rush_host_spec spec = {.name = "rushlight.stage", .site = RUSH_NAME("rushlight.stage")};
    rush_composer composer = rush_composer_for(recording, RUSH_CALLEE_UNDOABLE);
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyTuple_Type, &call, &PyList_Type, &spec.written) ||
        rush_check_seals(recording) || rush_compose_result(&composer, call))
        return NULL;
    PyObject *saved = spec.written;
    spec.written = rush_keep(recording, PyList_New(0));
    for (Py_ssize_t k = 0; spec.written && k < PyList_GET_SIZE(saved); k++) {
        const rush_buffer *buffer = rush_tensor_of(recording, PyList_GET_ITEM(saved, k))->buffer;
        if (buffer->input >= 0)
            rush_note_input_use(recording->variant, buffer->input, RUSH_INPUT_SAVED);
        if (buffer->input >= 0) continue;
        /* As if written, so that no plan reuses the memory. */
        if (PyList_Append(spec.written, PyList_GET_ITEM(saved, k))) return NULL;
        rush_seal_buffer(recording, buffer, recording->joining->stage_site, RUSH_SEALED_FOR_GOOD);
    }
    if (!spec.written) return NULL;
    ((rush_host_call *)rush_emit_host_call(&composer, &spec)->host)->has_spare_numbers = true;
    RUSH_EACH (seal, recording->joining->seals) seal->value = seal->buffer->value;
    Py_RETURN_NONE;
}

/* A copy must be able to take its place wherever it is held. */
static bool can_be_cut(const rush_state_key *state_key, PyObject *object) {
    rush_recording *recording = state_key->recording;
    const rush_tensor *tensor = rush_tensor_of(recording, object);
    rush_exprs *pool = recording->trace->pool;
    int holders = 0;
    int references = 0;
    RUSH_EACH (held, state_key->histories) {
        references += held->tensor == object;
        holders += held->tensor == object && rush_can_replace(&held->holder);
    }
    PyObject *attributes = rush_instance_dict(object);
    if (attributes && PyDict_GET_SIZE(attributes)) return false;
    /* After a backward pass it is replaced by an alias. */
    if (!recording->joining->stages) return holders == references;
    return tensor->buffer->input < 0 && holders == rush_count_holders(state_key, tensor->buffer) &&
           !tensor->conjugated && !tensor->negated &&
           rush_is_gapless(pool, &tensor->sizes, &tensor->strides) &&
           rush_dims_product(pool, &tensor->sizes) ==
               rush_dims_product(pool, &tensor->buffer->sizes);
}

static int replace_histories(rush_state_key *state_key, PyObject *replacements) {
    rush_recording *recording = state_key->recording;
    RUSH_EACH (held, state_key->histories) {
        PyObject *copy = rush_numbered_item(replacements, (intptr_t)held->tensor);
        if (recording->joining->stages &&
            rush_sealing_of(recording, rush_tensor_of(recording, held->tensor)->buffer))
            rush_seal_buffer(recording, rush_tensor_of(recording, copy)->buffer,
                             recording->joining->stage_site, RUSH_SEALED_FOR_GOOD);
        if (rush_replace_held(state_key, &held->holder, copy)) return -1;
    }
    return 0;
}

int rush_end_stage(rush_state_key *state_key) {
    rush_recording *recording = state_key->recording;
    rush_joining *joining = recording->joining;
    if (!joining->stages && !state_key->histories.count && !joining->has_cut) return 0;
    joining->has_cut = state_key->histories.count;
    PyObject *tensors = rush_key_borrow(state_key, PyList_New(0));
    RUSH_EACH (held, state_key->histories) {
        if (!can_be_cut(state_key, held->tensor))
            return rush_obstruct(state_key,
                                 "%U holds a tensor that needs gradients and shares its memory",
                                 held->label);
        if (!tensors || PyList_Append(tensors, held->tensor)) return -1;
    }
    const uint64_t site = rush_site_of(state_key->frames.items[0]);
    if (joining->stages) joining->stage_site = site;
    recording->paused--;
    PyObject *answer =
        tensors ? rush_key_borrow(state_key,
                                  PyObject_CallMethod(joining->joiner, "cut", "OK", tensors, site))
                : NULL;
    recording->paused++;
    if (!answer) return -1;
    if (PyDict_Check(answer)) return replace_histories(state_key, answer) ? -1 : 1;
    for (Py_ssize_t k = 0; k < PyList_GET_SIZE(answer); k++)
        rush_key_add_word(state_key, (uint64_t)PyLong_AsLong(PyList_GET_ITEM(answer, k)));
    return 0;
}
