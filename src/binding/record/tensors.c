/* Which of the trace's tensors each Python tensor is, and the inputs among them. */
#include "binding/record/tensors.h"

#include "binding/record/compose.h"
#include "binding/record/indexed_writes.h"
#include "binding/record/numbers.h"
#include "binding/record/reach.h"
#include "binding/run/devices.h"
#include "support/arrays.h"

#define ALL_DIMS ((1U << RUSH_MAX_RANK) - 1)

int rush_register_tensor(rush_recording *recording, PyObject *object, rush_tensor *tensor) {
    rush_known_tensor *known = rush_table_find(&recording->tensors, (uintptr_t)object, NULL, NULL);
    if (!known) {
        known = RUSH_NEW(&recording->arena, rush_known_tensor, 1);
        rush_table_add(&recording->arena, &recording->tensors, (uintptr_t)object, known);
    }
    *known = (rush_known_tensor){rush_keep(recording, PyWeakref_NewRef(object, NULL)), tensor};
    return known->reference ? 0 : -1;
}

rush_tensor *rush_tensor_of(const rush_recording *recording, PyObject *object) {
    const rush_known_tensor *known =
        rush_table_find(&recording->tensors, (uintptr_t)object, NULL, NULL);
    /* The address may since have gone to another tensor. */
    PyObject *referent = known && known->reference ? PyObject_CallNoArgs(known->reference) : NULL;
    Py_XDECREF(referent);
    return referent == object ? known->tensor : NULL;
}

PyObject *rush_real_tensor(PyObject *object) {
    if (!Py_IS_TYPE(object, (PyTypeObject *)rush_lent.SymbolicTensor)) return object;
    PyObject *real =
        rush_load(RUSH_AT_MEMBER, object, rush_type_lookup(Py_TYPE(object), RUSH_NAME("actual")));
    Py_XDECREF(real);
    return real ? real : object;
}

rush_dims rush_constant_dims(rush_exprs *pool, const int64_t *numbers, int rank) {
    rush_dims dims = {.rank = rank};
    for (int d = 0; d < rank; d++) dims.at[d] = rush_int(pool, numbers[d]);
    return dims;
}

/* Which sizes and strides have differed between the recordings that met a tensor at this place. */
typedef struct {
    rush_array last;
    uint32_t sizes, strides;
} variation;

static variation note_variation(rush_recording *recording, uint64_t source, const rush_array *now) {
    PyObject *key = rush_keep(recording, PyLong_FromUnsignedLongLong(source));
    PyObject *seen = key ? PyDict_GetItem(recording->profile, key) : NULL;
    variation known = {.last = *now};
    if (seen && PyBytes_Check(seen)) memcpy(&known, PyBytes_AS_STRING(seen), sizeof known);
    if (known.last.rank != now->rank) known = (variation){.last = *now};
    for (int d = 0; d < now->rank; d++) {
        known.sizes |= (uint32_t)(known.last.sizes[d] != now->sizes[d]) << d;
        known.strides |= (uint32_t)(known.last.strides[d] != now->strides[d]) << d;
    }
    known.last = *now;
    PyObject *note =
        rush_keep(recording, PyBytes_FromStringAndSize((const char *)&known, sizeof known));
    if (key && note) PyDict_SetItem(recording->profile, key, note);
    return known;
}

static uint32_t symbolic_sizes(rush_recording *recording, PyObject *tensor, const variation *seen) {
    uint32_t sizes = recording->dynamic ? seen->sizes : 0;
    bool weight = Py_IS_TYPE(tensor, (PyTypeObject *)rush_lent.Parameter);
    if (recording->dynamic > 0 && !weight) sizes = ALL_DIMS;
    PyObject *marks = rush_instance_dict(tensor);
    PyObject *marked =
        marks && PyDict_GET_SIZE(marks)
            ? rush_keep(recording, PyObject_CallFunction(rush_lent.marked_dims, "OI", marks, sizes))
            : NULL;
    if (marked) sizes = (uint32_t)PyLong_AsUnsignedLongMask(marked);
    return recording->variant->level == RUSH_LEVEL_SYMBOLIC ? sizes & ((1U << seen->last.rank) - 1)
                                                            : 0;
}

static rush_dims free_dims(rush_recording *recording, const int64_t *numbers, int rank,
                           uint32_t symbolic) {
    rush_dims dims = rush_constant_dims(recording->trace->pool, numbers, rank);
    for (int d = 0; d < rank; d++) {
        if (!(symbolic >> d & 1)) continue;
        dims.at[d] = rush_graph_add_number(recording->trace->graph, RUSH_INT, true);
        rush_set_example(recording->trace, dims.at[d], (rush_number){.i = numbers[d]});
    }
    return dims;
}

/* Finds an order of the dimensions in which the strides follow from the sizes, if there is one. */
static bool find_dense_order(const rush_array *array, int *order) {
    if (!rush_array_count(array) || rush_is_laid_out_in(order, array)) return true;
    rush_sort_by_stride(array, order);
    return rush_is_laid_out_in(order, array);
}

int rush_add_input(rush_recording *recording, int slot, PyObject *tensor) {
    rush_array array;
    rush_tensor_guard guard = {.slot = slot, .keys = rush_tensor_keys(tensor)};
    bool plain = Py_IS_TYPE(tensor, (PyTypeObject *)rush_lent.Tensor) ||
                 Py_IS_TYPE(tensor, (PyTypeObject *)rush_lent.Parameter);
    if (!plain || !rush_keys_are_plain(guard.keys) || !rush_tensor_array(tensor, &array)) return -1;
    guard.requires_grad = rush_requires_grad(tensor);
    guard.device = rush_tensor_device(tensor);
    rush_trace *trace = recording->trace;
    rush_guards *guards = &recording->variant->guards;
    variation seen = note_variation(recording, guards->probes.items[slot].source, &array);
    uint32_t symbolic = symbolic_sizes(recording, tensor, &seen);

    for (int d = 0; d < array.rank; d++) guard.order[d] = d;
    rush_input input = {.dtype = array.dtype,
                        .sizes = free_dims(recording, array.sizes, array.rank, symbolic)};
    if (symbolic && find_dense_order(&array, guard.order)) {
        input.strides = rush_dense_strides(trace->pool, &input.sizes, guard.order);
    } else {
        input.strides =
            free_dims(recording, array.strides, array.rank, symbolic ? seen.strides : 0);
        guard.example = rush_arena_copy(&guards->arena, &array, sizeof array);
    }
    RUSH_PUSH(&guards->arena, guards->tensors, guard);
    RUSH_PUSH(&recording->arena, recording->inputs, (rush_input_state){.object = NULL});
    return rush_graph_add_input(trace->graph, &input);
}

static rush_array memory_of(const rush_recording *recording, int number) {
    rush_array memory = recording->inputs.items[number].memory;
    int slot = recording->variant->guards.tensors.items[number].slot;
    if (!recording->inputs.items[number].object)
        rush_tensor_array(recording->slots.items[slot].value, &memory);
    return memory;
}

static bool overlaps_another(rush_recording *recording, int number) {
    rush_spans *spans = &recording->input_spans;
    const char *begin;
    const char *end;
    while (spans->added < recording->inputs.count) {
        rush_array memory = memory_of(recording, spans->added);
        rush_array_extent(&memory, &begin, &end);
        rush_spans_add(&recording->arena, spans, begin, end);
    }
    rush_array_extent(&recording->inputs.items[number].memory, &begin, &end);
    return rush_spans_overlap(spans, begin, end);
}

/* Inputs are kept in step once one that is written has been seen to overlap the other. */
static void share_with_others(rush_recording *recording, int number) {
    rush_guards *guards = &recording->variant->guards;
    if (!guards->tensors.items[number].paired && !overlaps_another(recording, number)) return;
    const rush_input_state *input = &recording->inputs.items[number];
    for (int k = 0; k < recording->inputs.count; k++) {
        const rush_input_state *other = &recording->inputs.items[k];
        if (k == number ||
            !(guards->tensors.items[k].written || guards->tensors.items[number].written))
            continue;
        bool shared = rush_table_find(&guards->may_overlap, rush_pair_key(k, number), NULL, NULL);
        rush_array memory = memory_of(recording, k);
        if (!shared && rush_arrays_overlap(&input->memory, &memory)) {
            rush_table_add(&guards->arena, &guards->may_overlap, rush_pair_key(k, number), guards);
            shared = guards->tensors.items[k].paired = guards->tensors.items[number].paired = true;
        }
        if (shared && other->tensor)
            rush_share_memory(recording->trace, input->tensor, other->tensor);
    }
}

int rush_visit_input(rush_recording *recording, int input, PyObject *tensor) {
    rush_input_state *state = &recording->inputs.items[input];
    state->object = tensor;
    state->tensor = rush_tensor_of_input(recording->trace, input);
    state->tensor->conjugated = rush_keys_conjugated(rush_tensor_keys(tensor));
    state->tensor->negated = rush_keys_negated(rush_tensor_keys(tensor));
    rush_tensor_array(tensor, &state->memory);
    if (recording->variant->guards.any_written) share_with_others(recording, input);
    return rush_register_tensor(recording, tensor, state->tensor);
}

/* Only what is written, since the rest may be large, and another process may be writing to it. */
static int save_part(rush_recording *recording, rush_input_state *input, PyObject *object,
                     const char *name, PyObject *args) {
    if (input->saved_count == INT64_MAX) return 0;
    rush_array part;
    rush_tensor_array(rush_real_tensor(object), &part);
    const rush_scratch_mark mark = rush_scratch_save();
    rush_indexed_write write;
    bool indexed = name && PyTuple_GET_SIZE(args) && PyTuple_GET_ITEM(args, 0) == object &&
                   rush_find_indexed_write(name, args, &part, &write);
    input->saved_count += rush_array_count(indexed ? &write.spec.target : &part);
    if (input->saved_count >= rush_array_count(&input->memory)) {
        input->saved_count = INT64_MAX;
        part = input->memory;
        indexed = false;
    }
    const bool saved = indexed ? rush_journal_save_scatter(&recording->journal, &write.spec)
                               : rush_journal_save(&recording->journal, &part);
    rush_scratch_restore(mark);
    if (!saved) PyErr_NoMemory();
    return saved ? 0 : -1;
}

int rush_prepare_write(rush_recording *recording, const rush_tensor *tensor, PyObject *object,
                       const char *name, PyObject *args) {
    if (tensor->buffer->escaped)
        return rush_refuse(recording, "it writes to a result that has gaps; write to a clone");
    int number = tensor->buffer->input;
    if (number < 0) return 0;
    rush_input_state *input = &recording->inputs.items[number];
    const bool on_cpu = !recording->variant->guards.tensors.items[number].device;
    if (on_cpu && !input->saved &&
        !rush_keep(recording, PyObject_CallOneArg(rush_lent.vet_write, input->object)))
        return -1;
    if (on_cpu && save_part(recording, input, object, name, args)) return -1;
    if (input->saved) return 0;
    rush_guards *guards = &recording->variant->guards;
    input->saved = true;
    PyObject *version = rush_load(RUSH_AT_MEMBER, input->object,
                                  rush_type_lookup(Py_TYPE(input->object), RUSH_NAME("_version")));
    PyObject *note =
        version ? rush_keep(recording, Py_BuildValue("ON", input->object, version)) : NULL;
    if (note && PyList_Append(recording->versions, note)) return -1;
    guards->any_written = guards->tensors.items[number].written = true;
    /* The next check then takes it for moved, and compares it with the others. */
    guards->tensors.items[number].begin = guards->tensors.items[number].end = NULL;
    share_with_others(recording, number);
    recording->paused++;
    bool saved = on_cpu || rush_save_tensor(&recording->saved, input->object);
    recording->paused--;
    return saved ? 0 : -1;
}

int rush_guard_storage_offset(rush_recording *recording, int input) {
    PyObject *tensor = recording->inputs.items[input].object;
    PyObject *key = rush_keep(
        recording, PyTuple_Pack(1, rush_type_lookup(Py_TYPE(tensor), RUSH_NAME("storage_offset"))));
    if (!key) return -1;
    int owner = recording->variant->guards.tensors.items[input].slot;
    return rush_probe_place(recording, RUSH_AT_CALL, owner, key,
                            PyLong_FromLongLong(rush_tensor_storage_offset(tensor)), false) < 0
               ? -1
               : 0;
}

bool rush_has_symbolic_layout(const rush_tensor *tensor) {
    return !rush_dims_constant(&tensor->sizes) || !rush_dims_constant(&tensor->strides);
}

void rush_pin_layout(rush_trace *trace, const rush_tensor *tensor) {
    for (int d = 0; d < tensor->sizes.rank; d++) {
        rush_pin(trace, tensor->sizes.at[d]);
        rush_pin(trace, tensor->strides.at[d]);
    }
}

PyObject *rush_present_dims(rush_recording *recording, const rush_dims *dims) {
    PyObject *numbers = PyTuple_New(dims->rank);
    for (int d = 0; numbers && d < dims->rank; d++) {
        PyObject *number = rush_present_number(recording, dims->at[d]);
        PyTuple_SET_ITEM(numbers, d, number);
        if (!number) Py_CLEAR(numbers);
    }
    return numbers;
}

PyObject *rush_present_tensor(rush_recording *recording, PyObject *real, rush_tensor *tensor) {
    bool symbolic = rush_has_symbolic_layout(tensor);
    if (symbolic && (recording->variant->level != RUSH_LEVEL_SYMBOLIC || tensor->conjugated ||
                     tensor->negated)) {
        rush_pin_layout(recording->trace, tensor);
        symbolic = false;
    }
    PyObject *object = symbolic
                           ? PyObject_CallFunction(rush_lent.make_tensor, "ONN", real,
                                                   rush_present_dims(recording, &tensor->sizes),
                                                   rush_present_dims(recording, &tensor->strides))
                           : Py_NewRef(real);
    if (object && rush_register_tensor(recording, object, tensor)) Py_CLEAR(object);
    return object;
}

int rush_generator_number(rush_recording *recording, PyObject *generator) {
    const void *state = rush_generator_identity(generator);
    if (state == rush_generator_state(rush_lent.default_generator) &&
        rush_hold_object(recording, rush_lent.default_generator))
        return -1;
    for (int k = 0; state && k < recording->generators.count; k++)
        if (recording->generators.items[k] == state) return k;
    return rush_refuse(recording, "it draws from a generator that it has made itself; "
                                  "make the generator once, outside, and seed it inside");
}

/* Eager does not move the counter for a write through `.data`, or for one that is undeclared. */
static rush_table inputs_with_new_versions(rush_recording *recording) {
    rush_table moved = {0};
    for (Py_ssize_t k = 0; k < PyList_GET_SIZE(recording->versions); k++) {
        PyObject *note = PyList_GET_ITEM(recording->versions, k);
        PyObject *tensor = PyTuple_GET_ITEM(note, 0);
        PyObject *now = rush_load(RUSH_AT_MEMBER, tensor,
                                  rush_type_lookup(Py_TYPE(tensor), RUSH_NAME("_version")));
        if (now && !rush_equal_values(now, PyTuple_GET_ITEM(note, 1)))
            rush_table_add(&recording->arena, &moved, (uintptr_t)tensor, tensor);
        Py_XDECREF(now);
    }
    return moved;
}

rush_callee *rush_note_written_inputs(rush_recording *recording, rush_callee *callee) {
    if (!callee) callee = rush_composer_for(recording, RUSH_CALLEE_ENDING).callee;
    RUSH_LIST(int) written = {0};
    const rush_table moved = inputs_with_new_versions(recording);
    for (int k = 0; k < recording->inputs.count; k++) {
        rush_input_state *input = &recording->inputs.items[k];
        if (!input->bumped) continue;
        input->bumped = false;
        if (!rush_table_find(&moved, (uintptr_t)input->object, NULL, NULL)) continue;
        RUSH_PUSH(&callee->recipe.arena, written, k);
        rush_note_input_use(recording->variant, k, RUSH_INPUT_BUMPED);
    }
    callee->written = written.items;
    callee->written_count = written.count;
    return callee;
}
