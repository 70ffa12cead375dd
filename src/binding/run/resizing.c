#include "binding/run/resizing.h"

bool rush_was_resized(PyObject *tensor, const rush_array *before) {
    rush_array now;
    return !rush_tensor_array(tensor, &now) || now.rank != before->rank ||
           memcmp(now.sizes, before->sizes, sizeof *now.sizes * (size_t)now.rank) != 0;
}

static void restore_layout(PyObject *tensor, const rush_array *layout) {
    PyObject *type;
    PyObject *value;
    PyObject *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    uint64_t keys = rush_tensor_keys(tensor);
    PyObject *view =
        rush_new_view(tensor, layout, 0, rush_keys_conjugated(keys), rush_keys_negated(keys), true);
    if (!view || PyObject_SetAttr(tensor, RUSH_NAME("data"), view)) PyErr_WriteUnraisable(tensor);
    Py_XDECREF(view);
    PyErr_Restore(type, value, traceback);
}

void rush_mend_input(PyObject *tensor, const rush_array *before, rush_journal *journal) {
    if (rush_was_resized(tensor, before)) restore_layout(tensor, before);
    rush_array now;
    if (!before->data || !rush_tensor_array(tensor, &now) || now.data == before->data) return;
    const char *begin;
    const char *end;
    rush_array_extent(before, &begin, &end);
    rush_journal_move(journal, begin, end, now.data);
}

void rush_mend_run(rush_frame *frame) {
    for (int k = 0; k < frame->program->graph.inputs.count; k++) {
        rush_array before = rush_frame_input(frame, k);
        rush_mend_input(frame->inputs[k].handle, &before, &frame->journal);
    }
}
