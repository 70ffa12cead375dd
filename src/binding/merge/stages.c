/* Joins across autograd history: each live tensor that has any is replaced by one whose history
 * starts here. The Python layer does the cutting and the backward. */
#include "binding/merge/joins.h"
#include "binding/record/compose.h"
#include "binding/record/host_nodes.h"
#include "binding/record/numbers.h"
#include "binding/record/reach.h"
#include "binding/record/tensors.h"
#include "binding/run/stage_log.h"

static bool is_steady(const rush_dims *dims) {
    for (int d = 0; d < dims->rank; d++)
        if (dims->at[d]->newest_symbol >= 0) return false;
    return true;
}

/* steady_view(tensor): (an input's number, that input, sizes, strides, offset), if it is a view of
 * the input that is the same throughout a run. */
PyObject *rush_method_steady_view(rush_recording *recording, PyObject *object) {
    const rush_tensor *tensor = rush_tensor_of(recording, object);
    if (!tensor || tensor->buffer->input < 0) Py_RETURN_NONE;
    PyObject *input = recording->inputs.items[tensor->buffer->input].object;
    const rush_tensor *whole = rush_tensor_of(recording, input);
    if (tensor->dtype != whole->dtype || tensor->conjugated != whole->conjugated ||
        tensor->negated != whole->negated || !is_steady(&tensor->sizes) ||
        !is_steady(&tensor->strides) || tensor->offset->newest_symbol >= 0)
        Py_RETURN_NONE;
    return Py_BuildValue("iONNN", tensor->buffer->input, input,
                         rush_present_dims(recording, &tensor->sizes),
                         rush_present_dims(recording, &tensor->strides),
                         rush_present_number(recording, tensor->offset));
}

/* is_carried(tensor): whether it has come through the last join. */
PyObject *rush_method_is_carried(rush_recording *recording, PyObject *object) {
    const rush_tensor *tensor = rush_tensor_of(recording, object);
    return PyBool_FromLong(!tensor || tensor->buffer->input >= 0 ||
                           tensor->buffer->value->op == RUSH_OP_ARGUMENT);
}

/* are_alike(a, b): whether they are the same view of the same memory. */
PyObject *rush_method_are_alike(rush_recording *recording, PyObject *arguments) {
    PyObject *objects[2];
    if (!PyArg_ParseTuple(arguments, "OO", &objects[0], &objects[1])) return NULL;
    const rush_tensor *a = rush_tensor_of(recording, objects[0]);
    const rush_tensor *b = rush_tensor_of(recording, objects[1]);
    return PyBool_FromLong(a && b && a->buffer == b->buffer && a->dtype == b->dtype &&
                           a->offset == b->offset && a->conjugated == b->conjugated &&
                           a->negated == b->negated && rush_dims_equal(&a->sizes, &b->sizes) &&
                           rush_dims_equal(&a->strides, &b->strides));
}

static void forbid_changes(rush_recording *recording, PyObject *saved) {
    for (Py_ssize_t k = 0; k < PyList_GET_SIZE(saved); k++) {
        const rush_buffer *buffer = rush_tensor_of(recording, PyList_GET_ITEM(saved, k))->buffer;
        if (buffer->input >= 0)
            rush_note_input_use(recording->variant, buffer->input, RUSH_INPUT_SAVED);
        else
            rush_seal_buffer(recording, buffer, recording->joining->stage_site, RUSH_SEALED_SAVED);
    }
}

/* is_saved(tensor): whether an earlier stage has saved its memory. */
PyObject *rush_method_is_saved(rush_recording *recording, PyObject *object) {
    const rush_tensor *tensor = rush_tensor_of(recording, object);
    return PyBool_FromLong(tensor &&
                           rush_sealing_of(recording, tensor->buffer) == RUSH_SEALED_SAVED);
}

/* Each list's length, and then its numbers. */
static const int *flatten(rush_arena *arena, PyObject *lists) {
    RUSH_LIST(int) numbers = {0};
    for (Py_ssize_t k = 0; k < PyList_GET_SIZE(lists); k++) {
        PyObject *list = PyList_GET_ITEM(lists, k);
        RUSH_PUSH(arena, numbers, (int)PyList_GET_SIZE(list));
        for (Py_ssize_t at = 0; at < PyList_GET_SIZE(list); at++)
            RUSH_PUSH(arena, numbers, (int)PyLong_AsLong(PyList_GET_ITEM(list, at)));
    }
    return numbers.items;
}

/* log_stage(log, stage, sources, (copied tensors, symbols), call, saved tensors). The call is made
 * on the first pass of each run, and on every pass if it has new tensors of its own, which it may
 * keep. */
PyObject *rush_method_log_stage(rush_recording *recording, PyObject *arguments) {
    PyObject *log, *sources, *entry, *call, *saved;
    long long stage;
    if (!PyArg_ParseTuple(arguments, "O!LO!O!O!O!", &rush_stage_log_type, &log, &stage,
                          &PyList_Type, &sources, &PyTuple_Type, &entry, &PyTuple_Type, &call,
                          &PyList_Type, &saved))
        return NULL;
    rush_composer composer = rush_composer_for(recording, RUSH_CALLEE_STAGE);
    if (rush_check_seals(recording) || rush_compose_result(&composer, entry)) return NULL;
    const int copies = composer.tensors.count;
    composer.callee->logging = (rush_logging){rush_reached_of(recording, log)->slot,
                                              copies,
                                              composer.numbers.count,
                                              stage,
                                              flatten(&composer.callee->recipe.arena, sources),
                                              (int)PyList_GET_SIZE(sources)};
    rush_host_spec spec = {.name = "rushlight.stage",
                           .site = RUSH_NAME("rushlight.stage"),
                           .written = rush_keep(recording, PyList_New(0))};
    if (!spec.written || rush_compose_result(&composer, call)) return NULL;
    /* As if written, so that no plan reuses the memory. */
    for (int k = copies; k < composer.tensors.count; k++)
        if (rush_tensor_of(recording, composer.tensors.items[k])->buffer->input < 0 &&
            PyList_Append(spec.written, composer.tensors.items[k]))
            return NULL;
    forbid_changes(recording, saved);
    rush_host_call *host = (rush_host_call *)rush_emit_host_call(&composer, &spec)->host;
    host->has_spare_numbers = true;
    host->borrows = composer.tensors.count == copies;
    recording->counts.host_calls -= host->borrows;
    RUSH_EACH (seal, recording->joining->seals) seal->value = seal->buffer->value;
    Py_RETURN_NONE;
}

static int count_references(const rush_state_key *state_key, const PyObject *object) {
    int count = 0;
    RUSH_EACH (held, state_key->histories) count += held->tensor == object;
    return count;
}

/* An alias is to take its place. */
static bool can_be_cut(const rush_state_key *state_key, const rush_held_tensor *held) {
    const rush_tensor *tensor = rush_tensor_of(state_key->recording, held->tensor);
    PyObject *attributes = rush_instance_dict(held->tensor);
    return rush_can_replace(&held->holder) && !(attributes && PyDict_GET_SIZE(attributes)) &&
           !(state_key->recording->joining->stages && (tensor->conjugated || tensor->negated));
}

static int replace_histories(rush_state_key *state_key, PyObject *replacements) {
    rush_recording *recording = state_key->recording;
    RUSH_EACH (held, state_key->histories) {
        PyObject *replacement = rush_numbered_item(replacements, (intptr_t)held->tensor);
        if (!replacement) continue;
        if (!rush_can_replace(&held->holder))
            return rush_blame(recording, rush_site_of(state_key->frames.items[0]));
        /* A write to one alias would no longer reach the history of the others. */
        const rush_buffer *buffer = rush_tensor_of(recording, held->tensor)->buffer;
        if (recording->joining->stages && buffer->input < 0 &&
            rush_count_holders(state_key, buffer) > count_references(state_key, held->tensor))
            rush_seal_buffer(recording, buffer, recording->joining->stage_site,
                             RUSH_SEALED_FOR_GOOD);
        if (rush_replace_held(state_key, &held->holder, replacement)) return -1;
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
        const bool is_live = held - state_key->histories.items < state_key->live_histories;
        if ((is_live || joining->stages) && !can_be_cut(state_key, held))
            return rush_obstruct(state_key,
                                 "%U holds a tensor that needs gradients and cannot be replaced",
                                 held->label);
        if (!tensors || PyList_Append(tensors, held->tensor)) return -1;
    }
    const uint64_t site = rush_site_of(state_key->frames.items[0]);
    if (joining->stages) joining->stage_site = site;
    recording->paused--;
    PyObject *answer =
        tensors
            ? rush_key_borrow(state_key, PyObject_CallMethod(joining->joiner, "cut", "OiK", tensors,
                                                             state_key->live_histories, site))
            : NULL;
    recording->paused++;
    if (!answer) return -1;
    if (PyDict_Check(answer)) return replace_histories(state_key, answer) ? -1 : 1;
    if (answer == Py_None)
        return rush_obstruct(state_key, "a graph of autograd cannot be compared");
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(answer); k++)
        if (rush_key_add_object(state_key, PyTuple_GET_ITEM(answer, k),
                                (rush_holder){.site = rush_hash(site, (uint64_t)k)}))
            return -1;
    return 0;
}
