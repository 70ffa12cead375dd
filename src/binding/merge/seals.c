/* What must hold for a copy to stand for an object: of a list buffer's item, or of a stage's
 * tensor. */
#include "binding/merge/joins.h"
#include "binding/record/tensors.h"

static rush_seal *seal_of(const rush_recording *recording, const rush_buffer *buffer) {
    RUSH_EACH (seal, recording->joining->seals) {
        if (seal->buffer == buffer) return seal;
    }
    return NULL;
}

rush_sealing rush_sealing_of(const rush_recording *recording, const rush_buffer *buffer) {
    const rush_seal *seal = seal_of(recording, buffer);
    return seal ? seal->sealing : RUSH_UNSEALED;
}

void rush_seal_buffer(rush_recording *recording, const rush_buffer *buffer, uint64_t site,
                      rush_sealing sealing) {
    rush_seal *seal = seal_of(recording, buffer);
    if (buffer->input >= 0)
        recording->joining->input_buffered_at = site;
    else if (seal && seal->sealing < sealing)
        seal->sealing = sealing;
    else if (!seal)
        RUSH_PUSH(&recording->arena, recording->joining->seals,
                  (rush_seal){buffer, buffer->value, site, sealing});
}

int rush_check_seals(rush_recording *recording) {
    const rush_joining *joining = recording->joining;
    if (joining->input_buffered_at && recording->variant->guards.any_written)
        return rush_blame(recording, joining->input_buffered_at);
    if (joining->stage_site && recording->variant->writes_saved_input)
        return rush_blame(recording, joining->stage_site);
    RUSH_EACH (seal, joining->seals) {
        if (seal->buffer->value != seal->value) return rush_blame(recording, seal->site);
    }
    return 0;
}

void rush_carry_seals(const rush_state_key *state_key) {
    rush_joining *joining = state_key->recording->joining;
    int kept = 0;
    RUSH_EACH (seal, joining->seals) {
        seal->value = seal->buffer->value;
        if (rush_count_holders(state_key, seal->buffer)) joining->seals.items[kept++] = *seal;
    }
    joining->seals.count = kept;
}

uint64_t rush_site_of_copy(const rush_recording *recording, PyObject *object) {
    const rush_table *copies = &recording->joining->copies;
    if (!copies->count) return 0;
    const rush_tensor *tensor = rush_is_tensor(object) ? rush_tensor_of(recording, object) : NULL;
    const rush_seal *seal = tensor ? seal_of(recording, tensor->buffer) : NULL;
    if (seal && seal->sealing == RUSH_SEALED_COPY) return seal->site;
    const uint64_t *site = rush_table_find(copies, (uintptr_t)object, NULL, NULL);
    return site ? *site : 0;
}

int rush_use_identity(rush_recording *recording, PyObject *object) {
    const uint64_t site = rush_site_of_copy(recording, object);
    return site ? rush_blame(recording, site) : 0;
}

/* seal(tensor, site, is_linked) */
PyObject *rush_method_seal(rush_recording *recording, PyObject *arguments) {
    PyObject *tensor;
    unsigned long long site;
    int is_linked;
    if (!PyArg_ParseTuple(arguments, "OKp", &tensor, &site, &is_linked)) return NULL;
    rush_seal_buffer(recording, rush_tensor_of(recording, tensor)->buffer, site,
                     is_linked ? RUSH_SEALED_LINKED : RUSH_SEALED_FOR_GOOD);
    Py_RETURN_NONE;
}

PyObject *rush_method_check_seals(rush_recording *recording, PyObject *Py_UNUSED(nothing)) {
    return rush_check_seals(recording) ? NULL : Py_NewRef(Py_None);
}

/* note_copy(object, site) */
PyObject *rush_method_note_copy(rush_recording *recording, PyObject *arguments) {
    PyObject *object;
    unsigned long long given;
    if (!PyArg_ParseTuple(arguments, "OK", &object, &given)) return NULL;
    const uint64_t site = given;
    const rush_tensor *tensor = rush_tensor_of(recording, object);
    if (tensor) rush_seal_buffer(recording, tensor->buffer, site, RUSH_SEALED_COPY);
    rush_table_add(&recording->arena, &recording->joining->copies,
                   (uintptr_t)rush_keep(recording, Py_NewRef(object)),
                   rush_arena_copy(&recording->arena, &site, sizeof site));
    Py_RETURN_NONE;
}
