/* One ATen call of a recording: it is run for real, and then lowered or left to the host. */
#include "binding/record/dispatch.h"

#include "binding/record/compose.h"
#include "binding/record/devices.h"
#include "binding/record/host_nodes.h"
#include "binding/record/numbers.h"
#include "binding/record/reach.h"
#include "binding/record/tensors.h"
#include "binding/record/work.h"
#include "binding/run/host.h"
#include "reference/scalar.h"
#include "trace/build.h"

typedef struct {
    rush_recording *recording;
    rush_trace *trace;
    rush_arena arena;
    PyObject *operator, *about, *args, *kwargs;
    PyObject *kernel; /* for a host call; not the operator's own if it may warn */
    bool warns;
    long traits;
    bool writes_input;
    PyObject *device; /* NULL, or the torch.device besides the CPU that the call involves */
    rush_aten_call call;
    rush_host_spec spec;
    PyObject *operands; /* a list of every tensor among the arguments */
    PyObject *leaves;   /* a list of the real results, which become what the function gets */
    PyObject *composed; /* a list that holds a host call's operands, no longer than eager would */
} dispatch;

/* Borrowed: a field of an Operator or of a Parameter of the Python layer. */
static PyObject *field(PyObject *row, PyObject *name) {
    PyObject *value = PyObject_GetAttr(row, name);
    Py_DECREF(value);
    return value;
}

#define FIELD(row, name) field(row, RUSH_NAME(#name))
#define TEXT(row, name) PyUnicode_AsUTF8(FIELD(row, name))

static bool is_named(const dispatch *work, const char *name) {
    return work->traits & RUSH_OPERATOR_ATEN && strcmp(work->call.name, name) == 0;
}

static bool is_elsewhere(const dispatch *work, PyObject *tensor) {
    return rush_tensor_device(rush_real_tensor(tensor)) != work->recording->variant->guards.home;
}

/* Points `array` at a copy of the tensor in the CPU's memory, unless it lies there already. */
static bool bring_to_cpu(dispatch *work, PyObject *tensor, rush_array *array) {
    if (!rush_tensor_device(tensor)) return true;
    PyObject *copy = rush_ask_devices(work->recording, "copy_to_cpu", "(O)", tensor);
    return copy && rush_tensor_array(copy, array);
}

/* The host makes it again in each run, since the program's constants lie on its own device. */
static rush_tensor *literal_elsewhere(dispatch *work, PyObject *object) {
    rush_recording *recording = work->recording;
    rush_composer composer = rush_composer_for(recording, RUSH_CALLEE_UNDOABLE);
    rush_host_spec spec = {.name = "torch.tensor", .site = RUSH_NAME("torch.tensor")};
    PyObject *call = rush_ask_devices(recording, "literal_call", "(O)", object);
    PyObject *leaves = call ? rush_keep(recording, Py_BuildValue("[O]", object)) : NULL;
    if (!leaves || rush_compose_result(&composer, call) ||
        rush_emit_host_results(&composer, &spec, rush_emit_host_call(&composer, &spec), leaves))
        return NULL;
    return rush_tensor_of(recording, object);
}

/* A tensor that C++ made without dispatching, from numbers that the guards cover. */
static rush_tensor *literal_tensor(dispatch *work, PyObject *object) {
    rush_array array;
    if (!rush_keys_are_plain(rush_tensor_keys(object)) || !rush_tensor_array(object, &array) ||
        (array.rank && !is_named(work, "lift_fresh")))
        return NULL;
    if (is_elsewhere(work, object)) return literal_elsewhere(work, object);
    if (!bring_to_cpu(work, object, &array)) return NULL;
    rush_exprs *pool = work->trace->pool;
    rush_node node = {.op = RUSH_OP_CONSTANT,
                      .dtype = array.dtype,
                      .data = array.data ? array.data : "",
                      .data_size =
                          (size_t)(rush_array_count(&array) * rush_dtype_size(array.dtype)),
                      .sizes = rush_constant_dims(pool, array.sizes, array.rank),
                      .strides = rush_constant_dims(pool, array.strides, array.rank)};
    if (!rush_is_gapless(pool, &node.sizes, &node.strides)) return NULL;
    rush_node *value = NULL;
    rush_dtype_class class = rush_class_of(array.dtype);
    if (!array.rank && class != RUSH_CLASS_OPAQUE && class != RUSH_CLASS_NARROW_FLOAT) {
        rush_kind kind = class == RUSH_CLASS_FLOAT ? RUSH_REAL : RUSH_INT;
        value = rush_fill(work->trace, array.dtype,
                          rush_constant(pool, kind, rush_element_read(array.data, array.dtype)));
    }
    rush_tensor *tensor =
        rush_tensor_new(work->trace, value ? value : rush_emit(work->trace, &node), &node.strides);
    return rush_register_tensor(work->recording, object, tensor) ? NULL : tensor;
}

static int convert_tensor(dispatch *work, PyObject *object, rush_arg *arg, bool writes) {
    arg->kind = RUSH_ARG_TENSOR;
    arg->tensor = rush_tensor_of(work->recording, object);
    if (!arg->tensor) arg->tensor = literal_tensor(work, object);
    if (!arg->tensor)
        return rush_ask_for_python(work->recording,
                                   "%s gets a tensor that is not a plain strided tensor, or whose "
                                   "origin was not recorded",
                                   work->spec.name);
    const char *name = work->traits & RUSH_OPERATOR_ATEN ? work->call.name : NULL;
    if (writes && (rush_prepare_write(work->recording, arg->tensor, object, name, work->args) ||
                   PyList_Append(work->spec.written, object)))
        return -1;
    if (arg->written && arg->tensor->buffer->input >= 0)
        work->writes_input = work->recording->inputs.items[arg->tensor->buffer->input].bumped =
            true;
    work->call.elsewhere |= is_elsewhere(work, object);
    arg->example = RUSH_NEW(&work->arena, rush_array, 1);
    return PyList_Append(work->operands, object);
}

static int convert(dispatch *work, PyObject *object, rush_arg *arg, bool writes) {
    if (object == Py_None) return 0;
    if (rush_is_tensor(object)) return convert_tensor(work, object, arg, writes);
    if (PyList_Check(object) || PyTuple_Check(object)) {
        rush_arg *items = RUSH_NEW(&work->arena, rush_arg, Py_SIZE(object));
        for (Py_ssize_t k = 0; k < Py_SIZE(object); k++) {
            items[k] = (rush_arg){.name = arg->name, .written = arg->written};
            if (convert(work, PySequence_Fast_ITEMS(object)[k], &items[k], writes)) return -1;
        }
        arg->kind = RUSH_ARG_LIST;
        arg->items = items;
        arg->count = (int)Py_SIZE(object);
    } else if ((arg->number = rush_expr_of(work->recording, object))) {
        arg->kind = RUSH_ARG_NUMBER;
    } else if (PyUnicode_Check(object)) {
        arg->kind = RUSH_ARG_TEXT;
        arg->text = PyUnicode_AsUTF8(object);
    } else if (rush_dtype_of(object) >= 0) {
        arg->kind = RUSH_ARG_DTYPE;
        arg->dtype = (rush_dtype)rush_dtype_of(object);
    } else {
        arg->kind =
            rush_is_one_of(object, rush_lent.placement_types) ? RUSH_ARG_PLACEMENT : RUSH_ARG_OTHER;
    }
    return PyErr_Occurred() ? -1 : 0;
}

static int convert_generator(dispatch *work, PyObject *object, rush_arg *arg) {
    arg->kind = RUSH_ARG_GENERATOR;
    PyObject *generator = object == Py_None ? rush_lent.default_generator : object;
    if (work->device)
        generator =
            rush_ask_devices(work->recording, "generator_for", "(OO)", work->device, object);
    arg->generator = generator ? rush_generator_number(work->recording, generator) : -1;
    if (arg->generator < 0) return -1;
    RUSH_PUSH(&work->arena, work->spec.generators, arg->generator);
    /* The mode gets another Python object for the generator than the one that the guards reached.
     */
    rush_guards *guards = &work->recording->variant->guards;
    for (int slot = 0; object != Py_None && slot < guards->probes.count; slot++)
        if (guards->probes.items[slot].expects == RUSH_EXPECT_GENERATOR &&
            guards->probes.items[slot].number == arg->generator)
            rush_alias_reached(work->recording, object, slot);
    return 0;
}

/* Borrowed: the first device, or tensor on one, that is not the CPU. */
static PyObject *first_off_cpu(PyObject *object) {
    if (rush_is_tensor(object))
        return rush_tensor_device(rush_real_tensor(object)) ? rush_real_tensor(object) : NULL;
    if (PyObject_TypeCheck(object, (PyTypeObject *)PyTuple_GET_ITEM(rush_lent.placement_types, 0)))
        return rush_equal_values(object, rush_lent.cpu) ? NULL : object;
    PyObject *found = NULL;
    PyObject *value;
    for (Py_ssize_t position = 0;
         !found && PyDict_Check(object) && PyDict_Next(object, &position, NULL, &value);)
        found = first_off_cpu(value);
    for (Py_ssize_t k = 0;
         !found && (PyList_Check(object) || PyTuple_Check(object)) && k < Py_SIZE(object); k++)
        found = first_off_cpu(PySequence_Fast_ITEMS(object)[k]);
    return found;
}

static int meet_device(dispatch *work) {
    PyObject *found = first_off_cpu(work->kwargs);
    if (!found) found = first_off_cpu(work->args);
    if (!found) return 0;
    PyObject *device = rush_ask_devices(work->recording, "meet", "(O)", found);
    work->device = device == Py_None ? NULL : device;
    return device ? 0 : -1;
}

static int convert_arguments(dispatch *work) {
    PyObject *parameters = FIELD(work->about, parameters);
    int count = (int)PyTuple_GET_SIZE(parameters);
    rush_arg *args = RUSH_NEW(&work->arena, rush_arg, count + 1);
    for (int k = 0; k < count; k++) {
        PyObject *parameter = PyTuple_GET_ITEM(parameters, k);
        PyObject *object = k < PyTuple_GET_SIZE(work->args)
                               ? PyTuple_GET_ITEM(work->args, k)
                               : PyDict_GetItem(work->kwargs, FIELD(parameter, name));
        if (!object) object = FIELD(parameter, default);
        args[k] = (rush_arg){.name = TEXT(parameter, name),
                             .written = FIELD(parameter, written) == Py_True};
        bool writes = args[k].written || FIELD(parameter, written_undeclared) == Py_True;
        if (FIELD(parameter, is_generator) == Py_True ? convert_generator(work, object, &args[k])
                                                      : convert(work, object, &args[k], writes))
            return -1;
    }
    if (work->traits & RUSH_OPERATOR_RANDOM && !work->spec.generators.count) {
        args[count] = (rush_arg){.name = "generator"};
        if (convert_generator(work, Py_None, &args[count++])) return -1;
    }
    /* Some operators on a device take their seeds from the CPU's generator. */
    if (work->traits & RUSH_OPERATOR_RANDOM && work->device) {
        int number = rush_generator_number(work->recording, rush_lent.default_generator);
        if (number < 0) return -1;
        RUSH_PUSH(&work->arena, work->spec.generators, number);
    }
    work->call.args = args;
    work->call.arg_count = count;
    return 0;
}

/* A copy of nested lists and tuples with `change` applied to each leaf. */
static PyObject *map_leaves(dispatch *work, PyObject *object,
                            PyObject *(*change)(dispatch *, PyObject *)) {
    if (!PyList_Check(object) && !PyTuple_Check(object)) return change(work, object);
    PyObject *items = PySequence_List(object);
    for (Py_ssize_t k = 0; items && k < PyList_GET_SIZE(items); k++) {
        PyObject *item = map_leaves(work, PyList_GET_ITEM(items, k), change);
        if (!item || PyList_SetItem(items, k, item)) Py_CLEAR(items);
    }
    if (items && PyTuple_Check(object)) Py_SETREF(items, PyList_AsTuple(items));
    return items;
}

static PyObject *real_value(dispatch *work, PyObject *object) {
    if (!rush_is_symbol(object)) return Py_NewRef(rush_real_tensor(object));
    const rush_expr *expr = rush_expr_of(work->recording, object);
    return expr ? rush_example_of(work->recording, expr) : NULL;
}

static PyObject *run_for_real(dispatch *work) {
    PyObject *args = map_leaves(work, work->args, real_value);
    PyObject *kwargs = args ? PyDict_New() : NULL;
    PyObject *name;
    PyObject *value;
    for (Py_ssize_t position = 0; kwargs && PyDict_Next(work->kwargs, &position, &name, &value);) {
        value = map_leaves(work, value, real_value);
        if (!value || PyDict_SetItem(kwargs, name, value)) Py_CLEAR(kwargs);
        Py_XDECREF(value);
    }
    PyObject *ran =
        kwargs ? PyObject_CallMethodObjArgs(work->about, RUSH_NAME("run"), args, kwargs, NULL)
               : NULL;
    PyObject *result = ran ? Py_NewRef(PyTuple_GET_ITEM(ran, 0)) : NULL;
    work->kernel = ran ? Py_NewRef(PyTuple_GET_ITEM(ran, 1)) : NULL;
    work->warns = ran && PyTuple_GET_ITEM(ran, 2) == Py_True;
    Py_XDECREF(ran);
    work->recording->operator_failed |= !result;
    Py_XDECREF(args);
    Py_XDECREF(kwargs);
    return result;
}

static bool has_sizes(dispatch *work, const rush_tensor *tensor, const rush_array *array) {
    for (int d = 0; tensor->sizes.rank == array->rank && d < array->rank; d++)
        if (rush_example(work->trace, tensor->sizes.at[d]).i != array->sizes[d]) return false;
    return tensor->sizes.rank == array->rank;
}

/* An empty tensor that an operator resizes, such as its `out`, simply becomes a new one. */
static int follow_resize(dispatch *work, PyObject *object, rush_arg *arg) {
    rush_trace *trace = work->trace;
    const rush_array *now = arg->example;
    if (work->traits & RUSH_OPERATOR_CHANGES_LAYOUT || has_sizes(work, arg->tensor, now)) return 0;
    if (arg->tensor->buffer->input >= 0 || object != rush_real_tensor(object) ||
        work->traits & RUSH_OPERATOR_SIZES_FOLLOW_DATA ||
        !rush_is(rush_dims_product(trace->pool, &arg->tensor->buffer->sizes), 0))
        return rush_refuse(work->recording, "%s resizes a tensor in place", work->spec.name);
    for (Py_ssize_t k = 0; k < PyList_GET_SIZE(work->operands); k++)
        rush_pin_layout(trace, rush_tensor_of(work->recording, PyList_GET_ITEM(work->operands, k)));
    rush_dims sizes = rush_constant_dims(trace->pool, now->sizes, now->rank);
    rush_dims strides = rush_constant_dims(trace->pool, now->strides, now->rank);
    arg->tensor = rush_tensor_new(trace, rush_empty(trace, now->dtype, &sizes), &strides);
    return rush_register_tensor(work->recording, object, arg->tensor);
}

/* `*next` counts the operands, which were listed in this same order. */
static int read_examples(dispatch *work, rush_arg *args, int count, Py_ssize_t *next) {
    bool indexes = work->call.gpu && !work->call.elsewhere && strstr(work->call.name, "index");
    for (int k = 0; k < count; k++) {
        if (read_examples(work, (rush_arg *)args[k].items, args[k].count, next)) return -1;
        if (args[k].kind != RUSH_ARG_TENSOR) continue;
        PyObject *object = PyList_GET_ITEM(work->operands, (*next)++);
        rush_array *example = (rush_array *)args[k].example;
        rush_tensor_array(rush_real_tensor(object), example);
        if (work->device) example->data = NULL;
        if (indexes && example->dtype == RUSH_BOOL && strcmp(args[k].name, "indices") == 0 &&
            !bring_to_cpu(work, rush_real_tensor(object), example))
            return -1;
        if (follow_resize(work, object, &args[k])) return -1;
    }
    return 0;
}

static int list_all_leaves(PyObject *result, PyObject *leaves) {
    if (!PyList_Check(result) && !PyTuple_Check(result)) return PyList_Append(leaves, result);
    for (Py_ssize_t k = 0; k < Py_SIZE(result); k++)
        if (list_all_leaves(PySequence_Fast_ITEMS(result)[k], leaves)) return -1;
    return 0;
}

/* False if some result is of a kind that no lowering gives. */
static bool describe_results(dispatch *work) {
    work->call.result_count = (int)PyList_GET_SIZE(work->leaves);
    work->call.results = RUSH_NEW(&work->arena, rush_result, work->call.result_count);
    for (int k = 0; k < work->call.result_count; k++) {
        PyObject *leaf = PyList_GET_ITEM(work->leaves, k);
        rush_result *result = &work->call.results[k];
        if (leaf == Py_None) continue;
        result->kind = rush_is_tensor(leaf) ? RUSH_ARG_TENSOR : RUSH_ARG_NUMBER;
        if (result->kind == RUSH_ARG_NUMBER
                ? !rush_read_number(leaf, &result->number_kind, &result->example_number)
                : !rush_keys_are_plain(rush_tensor_keys(leaf)) ||
                      !rush_tensor_array(leaf, &result->example))
            return false;
        work->call.elsewhere |= result->kind == RUSH_ARG_TENSOR && is_elsewhere(work, leaf);
    }
    return true;
}

/* The operand that is this very tensor, or else one in the same storage; or NULL. */
static PyObject *operand_behind(const dispatch *work, PyObject *leaf) {
    PyObject *found = NULL;
    for (Py_ssize_t k = 0; rush_is_tensor(leaf) && k < PyList_GET_SIZE(work->operands); k++) {
        PyObject *operand = PyList_GET_ITEM(work->operands, k);
        if (rush_real_tensor(operand) == leaf) return operand;
        if (!found && rush_tensor_storage(rush_real_tensor(operand)) == rush_tensor_storage(leaf))
            found = operand;
    }
    return found;
}

static void pin_arguments(dispatch *work, const rush_arg *args, int count) {
    for (int k = 0; k < count; k++) {
        pin_arguments(work, args[k].items, args[k].count);
        if (args[k].kind == RUSH_ARG_NUMBER) rush_pin(work->trace, args[k].number);
        if (args[k].kind == RUSH_ARG_TENSOR) rush_pin_layout(work->trace, args[k].tensor);
    }
}

/* A view that no lowering knows is taken from the example, for these sizes alone. `first` is where
 * the operand's first element lay in its storage before the call, in bytes. */
static rush_tensor *view_like(dispatch *work, const rush_tensor *base, int64_t first,
                              PyObject *leaf) {
    rush_trace *trace = work->trace;
    const rush_buffer *buffer = base->buffer;
    rush_array view;
    if (!rush_keys_are_plain(rush_tensor_keys(leaf)) || !rush_tensor_array(leaf, &view))
        return NULL;
    pin_arguments(work, work->call.args, work->call.arg_count);
    int64_t size = rush_dtype_size(view.dtype);
    int64_t bytes = rush_tensor_storage_offset(leaf) * size - first +
                    rush_pin(trace, base->offset).i * rush_dtype_size(base->dtype);
    rush_dims sizes = rush_constant_dims(trace->pool, view.sizes, view.rank);
    rush_dims strides = rush_constant_dims(trace->pool, view.strides, view.rank);
    int64_t room = rush_pin(trace, rush_span(trace->pool, &buffer->sizes, &buffer->strides)).i *
                   rush_dtype_size(buffer->dtype);
    bool inside = bytes >= 0 && bytes % size == 0 &&
                  bytes + rush_span(trace->pool, &sizes, &strides)->value.i * size <= room;
    if (rush_array_count(&view) && !inside) return NULL;
    if (is_named(work, "as_strided") && buffer->input >= 0) {
        /* It counts from the start of the storage, and may reach the gaps of an input. */
        if (!rush_is_gapless(trace->pool, &buffer->sizes, &buffer->strides) ||
            rush_guard_storage_offset(work->recording, buffer->input))
            return NULL;
    }
    rush_tensor *tensor = rush_tensor_strided(trace, base, view.dtype, &sizes, &strides,
                                              rush_int(trace->pool, bytes / size));
    tensor->conjugated = rush_keys_conjugated(rush_tensor_keys(leaf));
    tensor->negated = rush_keys_negated(rush_tensor_keys(leaf));
    return tensor;
}

static int64_t first_byte(const dispatch *work, PyObject *operand) {
    return rush_tensor_storage_offset(rush_real_tensor(operand)) *
           rush_dtype_size(rush_tensor_of(work->recording, operand)->dtype);
}

static int replace_leaf(dispatch *work, int k, PyObject *object) {
    return object ? PyList_SetItem(work->leaves, k, object) : -1;
}

static int present_results(dispatch *work) {
    for (int k = 0; k < work->call.result_count; k++) {
        const rush_result *result = &work->call.results[k];
        PyObject *leaf = PyList_GET_ITEM(work->leaves, k);
        PyObject *operand = operand_behind(work, leaf);
        if (result->kind == RUSH_ARG_NONE) continue;
        if (result->kind == RUSH_ARG_NUMBER)
            leaf = rush_number_object(
                result->number->kind,
                result->number->kind == RUSH_TRUTH
                    ? (rush_number){.i = rush_decide(work->trace, result->number)}
                    : rush_pin(work->trace, result->number));
        else if (operand && rush_real_tensor(operand) == leaf)
            leaf = Py_NewRef(operand);
        else
            leaf = rush_present_tensor(work->recording, leaf, result->tensor);
        if (replace_leaf(work, k, leaf)) return -1;
    }
    return 0;
}

static int record_views(dispatch *work) {
    for (int k = 0; k < work->call.result_count; k++) {
        PyObject *leaf = PyList_GET_ITEM(work->leaves, k);
        PyObject *operand = operand_behind(work, leaf);
        rush_tensor *base = operand ? rush_tensor_of(work->recording, operand) : NULL;
        work->call.results[k].tensor = !base || rush_real_tensor(operand) == leaf
                                           ? base
                                           : view_like(work, base, first_byte(work, operand), leaf);
        if (!work->call.results[k].tensor)
            return PyErr_Occurred()
                       ? -1
                       : rush_refuse(work->recording, "%s gives a view that cannot be followed",
                                     work->spec.name);
    }
    return present_results(work);
}

static int record_host_call(dispatch *work) {
    rush_recording *recording = work->recording;
    rush_composer composer = rush_composer_for(recording, RUSH_CALLEE_UNDOABLE);
    composer.keep = work->composed;
    PyObject *call =
        rush_keep_in(composer.keep, PyTuple_Pack(3, work->kernel, work->args, work->kwargs));
    if (!call || rush_compose_result(&composer, call)) return -1;
    rush_node *node = rush_emit_host_call(&composer, &work->spec);
    PyObject *fresh = rush_keep(recording, PyList_New(0));
    int *places = RUSH_NEW(&work->arena, int, PyList_GET_SIZE(work->leaves));
    for (int k = 0; fresh && k < PyList_GET_SIZE(work->leaves); k++) {
        PyObject *leaf = PyList_GET_ITEM(work->leaves, k);
        if (leaf == Py_None) continue;
        PyObject *operand = operand_behind(work, leaf);
        bool shared =
            operand && (rush_real_tensor(operand) != leaf || !PyList_GET_SIZE(work->spec.written));
        for (int j = 0; !operand && rush_is_tensor(leaf) && j < k; j++) {
            PyObject *earlier = rush_real_tensor(PyList_GET_ITEM(work->leaves, j));
            shared |= rush_is_tensor(earlier) &&
                      rush_tensor_storage(earlier) == rush_tensor_storage(leaf);
        }
        if (shared)
            return rush_refuse(recording, "a result of %s shares memory with another tensor",
                               work->spec.name);
        places[PyList_GET_SIZE(fresh)] = k;
        if (operand ? replace_leaf(work, k, Py_NewRef(operand)) : PyList_Append(fresh, leaf))
            return -1;
    }
    if (!fresh || rush_emit_host_results(&composer, &work->spec, node, fresh)) return -1;
    for (int k = 0; k < PyList_GET_SIZE(fresh); k++) {
        PyObject *leaf = PyList_GET_ITEM(fresh, k);
        /* C++ most often wants plain numbers back. */
        bool pins = rush_is_symbol(leaf) && !(work->traits & RUSH_OPERATOR_GIVES_SYMINTS) &&
                    !is_named(work, "_local_scalar_dense");
        const rush_expr *expr = pins ? rush_expr_of(recording, leaf) : NULL;
        leaf = expr ? rush_number_object(expr->kind, rush_pin(work->trace, expr)) : Py_NewRef(leaf);
        if (replace_leaf(work, places[k], leaf)) return -1;
    }
    return PyList_SetSlice(fresh, 0, PY_SSIZE_T_MAX, NULL);
}

static int record_item(dispatch *work) {
    if (work->call.elsewhere) return record_host_call(work);
    const rush_tensor *tensor = work->call.args[0].tensor;
    if (rush_class_of(tensor->dtype) == RUSH_CLASS_OPAQUE || tensor->negated)
        return rush_refuse(work->recording, "it reads a number of type %s",
                           rush_dtype_name(tensor->dtype));
    rush_number example = work->call.results[0].example_number;
    PyObject *symbol =
        rush_keep(work->recording, PyLong_FromLong(rush_trace_symbol_count(work->trace)));
    /* A run on a GPU is checked against its recording, which so takes nothing on its word. */
    PyObject *forced =
        symbol && !work->call.gpu ? PyDict_GetItem(work->recording->forced, symbol) : NULL;
    rush_kind kind;
    rush_number number;
    if (forced && rush_read_number(forced, &kind, &number) &&
        kind == work->call.results[0].number_kind)
        example = number;
    const rush_expr *expr = rush_item(work->trace, rush_read(work->trace, tensor), false, example);
    return replace_leaf(work, 0, rush_present_number(work->recording, expr));
}

/* The lowering of the operator's functional form, or the example, gives the tensor's new layout. */
static int record_layout_change(dispatch *work, int64_t first) {
    PyObject *object = PyList_GET_ITEM(work->operands, 0);
    const rush_tensor *old = work->call.args[0].tensor;
    rush_tensor *tensor = rush_lower(work->trace, &work->call) == RUSH_LOWERED
                              ? work->call.results[0].tensor
                              : view_like(work, old, first, rush_real_tensor(object));
    if (!tensor)
        return rush_refuse(work->recording, "%s gives a view that cannot be followed",
                           work->spec.name);
    if (object != rush_real_tensor(object)) {
        PyErr_SetString(PyExc_RuntimeError, "a symbolic tensor cannot change its layout in place");
        return -1;
    }
    rush_pin_layout(work->trace, tensor);
    return rush_register_tensor(work->recording, object, tensor);
}

static int record(dispatch *work, int64_t first) {
    Py_ssize_t next = 0;
    if (read_examples(work, (rush_arg *)work->call.args, work->call.arg_count, &next)) return -1;
    bool describable = describe_results(work);
    bool blank =
        describable && work->traits & RUSH_OPERATOR_ATEN && strstr(work->call.name, "empty");
    if (blank && work->call.gpu &&
        !rush_ask_devices(work->recording, "mark_blank", "(O)", PyList_GET_ITEM(work->leaves, 0)))
        return -1;
    if (work->traits & RUSH_OPERATOR_RESIZES) return present_results(work);
    if (work->traits & RUSH_OPERATOR_CHANGES_LAYOUT) return record_layout_change(work, first);
    if (is_named(work, "_local_scalar_dense")) return record_item(work);
    rush_lowering_outcome outcome = describable && work->traits & RUSH_OPERATOR_ATEN && !work->warns
                                        ? rush_lower(work->trace, &work->call)
                                        : RUSH_DECLINED;
    if (outcome == RUSH_LOWERED) return present_results(work);
    if (outcome == RUSH_MISLOWERED)
        return rush_refuse(work->recording,
                           "the lowering of %s disagrees with eager, which is a bug in Rushlight",
                           work->spec.name);
    bool views = describable && work->traits & RUSH_OPERATOR_MAY_VIEW && work->call.result_count &&
                 !PyList_GET_SIZE(work->spec.written);
    for (int k = 0; views && k < work->call.result_count; k++)
        views = operand_behind(work, PyList_GET_ITEM(work->leaves, k));
    return views ? record_views(work) : record_host_call(work);
}

static PyObject *next_leaf(dispatch *work, PyObject *Py_UNUSED(leaf)) {
    return Py_NewRef(PyList_GET_ITEM(work->leaves, work->call.result_count++));
}

/* Autograd would give the older tensor a new history, which undo cannot take back. */
static int vet_history(dispatch *work) {
    bool tracked = false;
    for (Py_ssize_t k = 0; work->writes_input && k < PyList_GET_SIZE(work->operands); k++)
        tracked |= rush_requires_grad(PyList_GET_ITEM(work->operands, k));
    if (!tracked || !rush_current_modes().gradients) return 0;
    return rush_ask_for_python(work->recording,
                               "%s writes, with gradients, to a tensor that is older than the call",
                               work->spec.name);
}

static PyObject *run_and_record(dispatch *work) {
    if (meet_device(work) || convert_arguments(work) || vet_history(work)) return NULL;
    int64_t first = 0;
    if (work->traits & (RUSH_OPERATOR_CHANGES_LAYOUT | RUSH_OPERATOR_RESIZES)) {
        PyObject *object = PyList_GET_ITEM(work->operands, 0);
        if (rush_reached_of(work->recording, object)) {
            rush_refuse_older(work->recording,
                              "%s changes the layout of a tensor that is older than the call",
                              work->spec.name);
            return NULL;
        }
        first = first_byte(work, object);
    }
    PyObject *result = run_for_real(work);
    bool recorded = result && (result == Py_None || list_all_leaves(result, work->leaves) == 0);
    if (recorded) rush_count_work(work->recording, work->call.name, work->operands, work->leaves);
    recorded = recorded && record(work, first) == 0 && rush_check_memory(work->recording) == 0;
    if (recorded && rush_trace_node_count(work->trace) > work->recording->node_limit)
        recorded = rush_refuse(work->recording,
                               "it needs more nodes than rushlight.limits.nodes allows") == 0;
    work->call.result_count = 0;
    if (!recorded)
        Py_CLEAR(result);
    else if (result != Py_None)
        Py_SETREF(result, map_leaves(work, result, next_leaf));
    return result;
}

/* dispatch(operator, args, kwargs): what __torch_dispatch__ returns. */
PyObject *rush_method_dispatch(rush_recording *recording, PyObject *arguments) {
    dispatch work = {.recording = recording, .trace = recording->trace};
    if (!PyArg_ParseTuple(arguments, "OO!O!", &work.operator, &PyTuple_Type, &work.args,
                          &PyDict_Type, &work.kwargs))
        return NULL;
    rush_locate(recording);
    PyThreadState_EnterTracing(PyThreadState_Get());
    recording->paused++;
    work.about =
        PyObject_CallFunctionObjArgs(rush_lent.describe_operator, work.operator, work.args, NULL);
    work.operands = PyList_New(0);
    work.leaves = PyList_New(0);
    work.composed = PyList_New(0);
    work.spec.written = PyList_New(0);
    PyObject *default_dtype = work.about ? PyObject_CallNoArgs(rush_lent.default_dtype) : NULL;
    PyObject *result = NULL;
    if (default_dtype && work.operands && work.leaves && work.composed && work.spec.written) {
        const rush_guards *guards = &recording->variant->guards;
        work.traits = PyLong_AsLong(FIELD(work.about, traits));
        work.call = (rush_aten_call){.name = TEXT(work.about, name),
                                     .overload = TEXT(work.about, overload),
                                     .default_dtype = (rush_dtype)rush_dtype_of(default_dtype),
                                     .quirks = guards->gpu ? rush_quirks & RUSH_QUIRK_FP8_OVERFLOW
                                                           : rush_quirks,
                                     .gpu = guards->gpu,
                                     .views_only = recording->variant->host_only};
        work.spec.site = FIELD(work.about, label);
        work.spec.name = TEXT(work.about, label);
        work.spec.sizes_follow_data = work.traits & RUSH_OPERATOR_SIZES_FOLLOW_DATA;
        result = run_and_record(&work);
    }
    Py_XDECREF(default_dtype);
    Py_XDECREF(work.about);
    Py_XDECREF(work.kernel);
    Py_XDECREF(work.operands);
    Py_XDECREF(work.leaves);
    Py_XDECREF(work.composed);
    Py_XDECREF(work.spec.written);
    rush_arena_free(&work.arena);
    recording->paused--;
    PyThreadState_LeaveTracing(PyThreadState_Get());
    return result;
}
