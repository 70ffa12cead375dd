/* Joins across autograd history: each live tensor that has any is replaced by one whose history
 * starts here. python/rushlight/_stages.py does the cutting and the backward. */
#include "binding/joins.h"

enum { SAVED = 1, BUMPED = 2 };

/* A stage's log takes a tensor's version only as the call ends, which would hide such a write. */
static void note_use(rush_variant *variant, int input, int use) {
    int *uses = rush_table_find(&variant->input_uses, (uint64_t)input, NULL, NULL);
    if (!uses) {
        uses = RUSH_NEW(&variant->guards.arena, int, 1);
        rush_table_add(&variant->guards.arena, &variant->input_uses, (uint64_t)input, uses);
    }
    *uses |= use;
    variant->writes_saved_input |= *uses == (SAVED | BUMPED);
}

void rush_note_bumped_input(rush_variant *variant, int input) { note_use(variant, input, BUMPED); }

/* log_stage(call, saved): adds a call that keeps the saved tensors, which must not change after. */
PyObject *rush_method_log_stage(rush_recording *recording, PyObject *arguments) {
    PyObject *call;
    rush_host_spec spec = {.name = "rushlight.stage", .site = RUSH_NAME("rushlight.stage")};
    rush_composer composer = rush_composer_for(recording, RUSH_CALLEE_OPERATOR);
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyTuple_Type, &call, &PyList_Type, &spec.written) ||
        rush_check_seals(recording) || rush_compose_result(&composer, call))
        return NULL;
    PyObject *saved = spec.written;
    spec.written = rush_keep(recording, PyList_New(0));
    for (Py_ssize_t k = 0; spec.written && k < PyList_GET_SIZE(saved); k++) {
        const rush_buffer *buffer = rush_tensor_of(recording, PyList_GET_ITEM(saved, k))->buffer;
        if (buffer->input >= 0) note_use(recording->variant, buffer->input, SAVED);
        if (buffer->input >= 0) continue;
        /* As if written, so that no plan reuses the memory. */
        if (PyList_Append(spec.written, PyList_GET_ITEM(saved, k))) return NULL;
        rush_seal_buffer(recording, buffer, recording->joining->stage_site);
    }
    if (!spec.written) return NULL;
    ((rush_host_call *)rush_emit_host_call(&composer, &spec)->host)->has_spare_numbers = true;
    RUSH_EACH (seal, recording->joining->seals) seal->value = seal->buffer->value;
    Py_RETURN_NONE;
}

/* A copy must be able to take its place wherever it is held. */
static bool can_be_cut(const rush_fingerprint *print, PyObject *object) {
    rush_recording *recording = print->recording;
    const rush_tensor *tensor = rush_tensor_of(recording, object);
    rush_exprs *pool = recording->trace->pool;
    int holders = 0;
    RUSH_EACH (held, print->histories)
        holders += held->tensor == object && rush_can_replace(&held->holder);
    PyObject *attributes = rush_instance_dict(object);
    return tensor->buffer->input < 0 && holders == rush_count_holders(print, tensor->buffer) &&
           !(attributes && PyDict_GET_SIZE(attributes)) && !tensor->conjugated &&
           !tensor->negated && rush_is_gapless(pool, &tensor->sizes, &tensor->strides) &&
           rush_dims_product(pool, &tensor->sizes) ==
               rush_dims_product(pool, &tensor->buffer->sizes);
}

static int replace_histories(rush_fingerprint *print, PyObject *replacements) {
    rush_recording *recording = print->recording;
    RUSH_EACH (held, print->histories) {
        PyObject *copy = rush_numbered_item(replacements, (intptr_t)held->tensor);
        if (rush_is_sealed(recording, rush_tensor_of(recording, held->tensor)->buffer))
            rush_seal_buffer(recording, rush_tensor_of(recording, copy)->buffer,
                             recording->joining->stage_site);
        if (rush_replace_held(print, &held->holder, copy)) return -1;
    }
    return 0;
}

int rush_end_stage(rush_fingerprint *print) {
    rush_recording *recording = print->recording;
    rush_joining *joining = recording->joining;
    if (!joining->stages) return 0;
    PyObject *tensors = rush_print_borrow(print, PyList_New(0));
    RUSH_EACH (held, print->histories) {
        if (!can_be_cut(print, held->tensor))
            return rush_obstruct(
                print, "%U holds a tensor that needs gradients and shares its memory", held->label);
        if (!tensors || PyList_Append(tensors, held->tensor)) return -1;
    }
    joining->stage_site = rush_site_of(print->frames.items[0]);
    recording->paused--;
    PyObject *answer =
        tensors ? rush_print_borrow(print,
                                    PyObject_CallMethod(joining->joiner, "end_stage", "O", tensors))
                : NULL;
    recording->paused++;
    if (!answer) return -1;
    if (PyDict_Check(answer)) return replace_histories(print, answer) ? -1 : 1;
    for (Py_ssize_t k = 0; k < PyList_GET_SIZE(answer); k++)
        rush_print_word(print, (uint64_t)PyLong_AsLong(PyList_GET_ITEM(answer, k)));
    return 0;
}
