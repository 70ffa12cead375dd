/* Records calls that stay with the host: PyTorch's operators, and others that undo can take back.
 */
#include "binding/record/host_nodes.h"

#include "binding/record/compose.h"
#include "binding/record/numbers.h"
#include "binding/record/tensors.h"
#include "binding/run/host.h"

static bool is_among(PyObject *object, PyObject *list) {
    for (Py_ssize_t k = 0; list && k < PyList_GET_SIZE(list); k++)
        if (PyList_GET_ITEM(list, k) == object) return true;
    return false;
}

rush_node *rush_emit_host_call(rush_composer *composer, const rush_host_spec *spec) {
    rush_recording *recording = composer->recording;
    rush_trace *trace = recording->trace;
    int count = composer->tensors.count;
    rush_window *windows = RUSH_NEW(&recording->arena, rush_window, count);
    rush_node **inputs = RUSH_NEW(&recording->arena, rush_node *, count);
    bool *writes = RUSH_NEW(&recording->arena, bool, count);
    bool fences = spec->written && PyList_GET_SIZE(spec->written);
    /* Taking a window may end the block, and so must not come between two others. */
    RUSH_EACH (tensor, composer->tensors) {
        const rush_buffer *buffer = rush_tensor_of(recording, *tensor)->buffer;
        fences |= buffer->dirty && !rush_is_gapless(trace->pool, &buffer->sizes, &buffer->strides);
    }
    if (fences) rush_fence(trace);
    for (int k = 0; k < count; k++) {
        windows[k] =
            rush_tensor_window(trace, rush_tensor_of(recording, composer->tensors.items[k]));
        inputs[k] = windows[k].value;
        writes[k] = is_among(composer->tensors.items[k], spec->written);
    }
    recording->counts.host_calls++;
    composer->callee->site = Py_NewRef(spec->site);
    rush_host_call host = {rush_graph_text(trace->graph, spec->name), composer->callee, windows,
                           .writes = writes};
    rush_node *call = rush_emit(trace, &(rush_node){.op = RUSH_OP_HOST,
                                                    .host = &host,
                                                    .inputs = inputs,
                                                    .input_count = count,
                                                    .exprs = composer->numbers.items,
                                                    .expr_count = composer->numbers.count,
                                                    .attrs = spec->generators.items,
                                                    .attr_count = spec->generators.count});
    for (int k = 0; k < count; k++) {
        rush_buffer *buffer = rush_tensor_of(recording, composer->tensors.items[k])->buffer;
        if (!writes[k] || buffer->input >= 0 || buffer->value != inputs[k]) continue;
        buffer->value = rush_emit(trace, &(rush_node){.op = RUSH_OP_WRITTEN,
                                                      .dtype = buffer->dtype,
                                                      .sizes = buffer->sizes,
                                                      .strides = buffer->strides,
                                                      .inputs = (rush_node *[]){call, inputs[k]},
                                                      .input_count = 2});
    }
    return call;
}

static long wrong_guesses(rush_recording *recording, PyObject *site, int number) {
    PyObject *key = rush_keep(recording, Py_BuildValue("Oi", site, number));
    PyObject *wrong = key ? PyDict_GetItem(recording->guesses, key) : NULL;
    return wrong ? PyLong_AsLong(wrong) : 0;
}

/* A result's size is most likely that of an operand with the same example, at the same place from
 * the front if there is one. NULL if sizes vary and nothing suggests that this one does not. */
static const rush_expr *guess_size(rush_trace *trace, const rush_node *call, int dim,
                                   int64_t size) {
    const rush_expr *guess = NULL;
    bool symbolic = false;
    for (int k = 0; k < call->expr_count; k++) {
        if (call->exprs[k]->kind != RUSH_INT) continue;
        symbolic = true;
        if (call->exprs[k]->low >= 0 && rush_example(trace, call->exprs[k]).i == size)
            guess = call->exprs[k];
    }
    for (int k = 0; k < call->input_count; k++) {
        const rush_dims *sizes = &call->host->windows[k].sizes;
        symbolic |= !rush_dims_constant(sizes);
        for (int d = 0; d < sizes->rank; d++) {
            if (rush_example(trace, sizes->at[d]).i != size) continue;
            if (d == dim) return sizes->at[d];
            if (!guess) guess = sizes->at[d];
        }
    }
    return guess || (symbolic && size != 1) ? guess : rush_int(trace->pool, size);
}

/* The sizes of the first operand that has the result's shape, as a gradient's does; or NULL. */
static const rush_dims *operand_like(rush_trace *trace, const rush_node *call,
                                     const rush_array *result) {
    for (int k = 0; k < call->input_count; k++) {
        const rush_dims *sizes = &call->host->windows[k].sizes;
        bool same = sizes->rank == result->rank;
        for (int d = 0; same && d < sizes->rank; d++)
            same = rush_example(trace, sizes->at[d]).i == result->sizes[d];
        if (same) return sizes;
    }
    return NULL;
}

static rush_tensor *tensor_result(rush_composer *composer, const rush_host_spec *spec,
                                  rush_node *call, int number, PyObject *leaf, bool *pins) {
    rush_recording *recording = composer->recording;
    rush_trace *trace = recording->trace;
    rush_array array;
    uint64_t keys = rush_tensor_keys(leaf);
    if (!Py_IS_TYPE(leaf, (PyTypeObject *)rush_lent.Tensor) || !rush_keys_are_plain(keys) ||
        !rush_tensor_array(leaf, &array)) {
        rush_ask_for_python(recording, "%s gives a tensor that is not a plain strided tensor",
                            spec->name);
        return NULL;
    }
    long wrong = wrong_guesses(recording, spec->site, number);
    int64_t attrs[] = {number, 0, rush_tensor_device(leaf)};
    rush_node node = {.op = RUSH_OP_RESULT,
                      .dtype = array.dtype,
                      .inputs = &call,
                      .input_count = 1,
                      .attrs = attrs,
                      .attr_count = attrs[2] ? 3 : 2,
                      .sizes = rush_constant_dims(trace->pool, array.sizes, array.rank),
                      .strides = rush_constant_dims(trace->pool, array.strides, array.rank)};
    bool gapless = rush_is_gapless(trace->pool, &node.sizes, &node.strides);
    bool row_major = rush_is(rush_is_contiguous(trace->pool, &node.sizes, &node.strides), 1);
    int order[RUSH_MAX_RANK];
    rush_stride_order(trace, &node.strides, order);
    const rush_dims *like = operand_like(trace, call, &array);
    for (int d = 0; gapless && d < array.rank; d++) {
        const rush_expr *guess = like ? like->at[d] : guess_size(trace, call, d, array.sizes[d]);
        if (wrong >> d & 1 || (spec->sizes_follow_data && array.rank == 1)) guess = NULL;
        attrs[1] |= (int64_t)!guess << d;
        node.sizes.at[d] =
            guess ? guess
                  : rush_new_symbol(trace, RUSH_INT, true, (rush_number){.i = array.sizes[d]});
    }
    if (!rush_dims_constant(&node.sizes))
        node.strides = rush_dense_strides(trace->pool, &node.sizes, row_major ? NULL : order);
    rush_tensor *tensor = rush_tensor_adopt(trace, rush_emit(trace, &node));
    tensor->conjugated = rush_keys_conjugated(keys);
    tensor->negated = rush_keys_negated(keys);
    tensor->buffer->escaped = !gapless;
    if (attrs[2] != recording->variant->guards.home) tensor->buffer->abroad = (int)attrs[2] + 1;
    *pins |= wrong & RUSH_LAYOUT_VARIES || !gapless;
    return tensor;
}

static const rush_expr *number_result(rush_recording *recording, const rush_host_spec *spec,
                                      rush_node *call, int number, PyObject *leaf) {
    rush_kind kind;
    rush_number value;
    if (!rush_read_number(leaf, &kind, &value)) {
        rush_ask_for_python(recording, "%s gives a %s", spec->name, Py_TYPE(leaf)->tp_name);
        return NULL;
    }
    const rush_expr *symbol = rush_new_symbol(recording->trace, kind, false, value);
    rush_emit(recording->trace, &(rush_node){.op = RUSH_OP_NUMBER,
                                             .inputs = &call,
                                             .input_count = 1,
                                             .binds = symbol,
                                             .attrs = (int64_t[]){number},
                                             .attr_count = 1});
    return symbol;
}

/* Presenting a result may decide something about it and so end the block, but all of a call's
 * results belong in the call's own block. So they are all added first. */
int rush_emit_host_results(rush_composer *composer, const rush_host_spec *spec, rush_node *call,
                           PyObject *leaves) {
    rush_recording *recording = composer->recording;
    int count = (int)PyList_GET_SIZE(leaves);
    rush_result *results = RUSH_NEW(&recording->arena, rush_result, count);
    bool pins = false;
    for (int k = 0; k < count; k++) {
        PyObject *leaf = PyList_GET_ITEM(leaves, k);
        if (rush_is_tensor(leaf)
                ? !(results[k].tensor = tensor_result(composer, spec, call, k, leaf, &pins))
                : !(results[k].number = number_result(recording, spec, call, k, leaf)))
            return -1;
    }
    /* Within a block, whatever reads an input's load may run before the call that writes to it. */
    for (int k = 0; k < composer->tensors.count; k++)
        if (call->host->writes[k] &&
            rush_tensor_of(recording, composer->tensors.items[k])->buffer->input >= 0)
            rush_fence(recording->trace);
    /* A run checks each layout, and one that depends on the operands' sizes needs a path for each.
     */
    for (int k = 0; pins && k < composer->tensors.count; k++)
        rush_pin_layout(recording->trace, rush_tensor_of(recording, composer->tensors.items[k]));
    for (int k = 0; k < count; k++) {
        PyObject *presented =
            results[k].tensor
                ? rush_present_tensor(recording, PyList_GET_ITEM(leaves, k), results[k].tensor)
                : rush_present_number(recording, results[k].number);
        if (!presented || PyList_SetItem(leaves, k, presented)) return -1;
    }
    return 0;
}

/* call_on_host(name, (callable, args, kwargs), generators, (callable, args)): returns the leaves of
 * the result. Each run makes the first call, and this one the second. They may advance the
 * generators. */
PyObject *rush_method_call_on_host(rush_recording *recording, PyObject *arguments) {
    PyObject *call;
    PyObject *generators;
    PyObject *plain[2];
    rush_host_spec spec = {0};
    if (!PyArg_ParseTuple(arguments, "UO!O!(OO!)", &spec.site, &PyTuple_Type, &call, &PyTuple_Type,
                          &generators, &plain[0], &PyTuple_Type, &plain[1]))
        return NULL;
    spec.name = PyUnicode_AsUTF8(spec.site);
    rush_locate(recording);
    rush_composer composer = rush_composer_for(recording, RUSH_CALLEE_UNDOABLE);
    if (!spec.name || rush_compose_result(&composer, call)) return NULL;
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(generators); k++) {
        int number = rush_generator_number(recording, PyTuple_GET_ITEM(generators, k));
        if (number < 0) return NULL;
        RUSH_PUSH(&recording->arena, spec.generators, number);
    }
    PyObject *result = rush_keep(recording, PyObject_Call(plain[0], plain[1], NULL));
    PyObject *leaves = result ? rush_keep(recording, PyList_New(0)) : NULL;
    bool itself = result && Py_IS_TYPE(result, (PyTypeObject *)rush_lent.Generator);
    if (!leaves || (!itself && rush_flatten_result(result, leaves)) ||
        rush_emit_host_results(&composer, &spec, rush_emit_host_call(&composer, &spec), leaves))
        return NULL;
    return Py_NewRef(leaves);
}
