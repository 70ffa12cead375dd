#include "binding/inspect/export.h"

#include "binding/inspect/report.h"
#include "binding/run/host.h"
#include "export/export.h"

/* What export asks about a variant ------------------------------------------------------------- */

static rush_variant *as_variant(PyObject *object) {
    if (Py_IS_TYPE(object, &rush_variant_type)) return (rush_variant *)object;
    PyErr_SetString(PyExc_TypeError, "expected a variant");
    return NULL;
}

static PyObject *message_of(const rush_error *error) {
    return PyUnicode_DecodeUTF8(error->message, (Py_ssize_t)strlen(error->message), "replace");
}

static PyObject *problem_or_none(rush_status status, const rush_error *error) {
    return status == RUSH_OK ? Py_NewRef(Py_None) : message_of(error);
}

static PyObject *make_standalone(PyObject *Py_UNUSED(module), PyObject *object) {
    rush_variant *variant = as_variant(object);
    if (variant) variant->program.graph.standalone = true;
    return variant ? Py_NewRef(object) : NULL;
}

static PyObject *why_not_standalone(PyObject *Py_UNUSED(module), PyObject *object) {
    const rush_variant *variant = as_variant(object);
    rush_error error;
    return variant ? problem_or_none(rush_check_standalone(&variant->program, &error), &error)
                   : NULL;
}

static PyObject *why_bad_name(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name;
    rush_error error;
    if (!PyArg_ParseTuple(arguments, "s", &name)) return NULL;
    return problem_or_none(rush_check_export_name(name, &error), &error);
}

static PyObject *probe_sources(PyObject *Py_UNUSED(module), PyObject *object) {
    const rush_variant *variant = as_variant(object);
    if (!variant) return NULL;
    PyObject *sources = PyList_New(0);
    RUSH_EACH (probe, variant->guards.probes)
        rush_add_row(&sources, PyLong_FromUnsignedLongLong(probe->source));
    return sources;
}

static PyObject *recipe_rows(const rush_recipe *recipe) {
    PyObject *rows = PyList_New(0);
    RUSH_EACH (step, recipe->steps) {
        PyObject *operands = PyList_New(0);
        for (int k = 0; k < step->count; k++)
            rush_add_row(&operands, PyLong_FromLong(step->operands[k]));
        rush_add_row(&rows, Py_BuildValue("iiiiON", step->making, step->number, step->detail,
                                          step->changes_state,
                                          step->object ? step->object : Py_None, operands));
    }
    return rows;
}

static PyObject *endings(PyObject *Py_UNUSED(module), PyObject *object) {
    const rush_variant *variant = as_variant(object);
    if (!variant) return NULL;
    PyObject *rows = PyList_New(0);
    EACH_BLOCK (block, variant) {
        if (!block->returns) continue;
        const rush_recipe *recipe = &((const rush_callee *)block->host_data)->recipe;
        rush_add_row(&rows, Py_BuildValue("iNi", block->id, recipe_rows(recipe), recipe->result));
    }
    return rows;
}

/* load_place(kind, owner, key, default). The owner must be of a type that has such places. */
static PyObject *load_place(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int kind;
    PyObject *owner, *key, *fallback;
    if (!PyArg_ParseTuple(arguments, "iOOO", &kind, &owner, &key, &fallback)) return NULL;
    PyObject *value = rush_load((rush_place_kind)kind, owner == Py_None ? NULL : owner, key);
    return value ? value : Py_NewRef(fallback);
}

/* store_place(kind, owner, key[, value]) */
static PyObject *store_place(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int kind;
    PyObject *owner, *key, *value = NULL;
    if (!PyArg_ParseTuple(arguments, "iOO|O", &kind, &owner, &key, &value)) return NULL;
    return rush_store((rush_place_kind)kind, owner, key, value) ? NULL : Py_NewRef(Py_None);
}

/* From Python's rows to an export. The Python layer names their columns. */

static int read_tensor(PyObject *tensor, rush_content *content) {
    uint64_t keys = rush_tensor_keys(tensor);
    content->holds = RUSH_HOLDS_TENSOR;
    if (rush_keys_are_plain(keys) && !rush_keys_conjugated(keys) && !rush_keys_negated(keys) &&
        rush_tensor_array(tensor, &content->array))
        return 1;
    PyErr_SetString(PyExc_ValueError, "one of its tensors is not plain memory on the CPU");
    return 0;
}

/* A converter for PyArg_ParseTuple. A mark comes as a tuple of its description. */
static int read_content(PyObject *value, void *target) {
    rush_content *content = target;
    rush_kind kind;
    if (rush_is_tensor(value)) return read_tensor(value, content);
    if (PyTuple_Check(value)) return PyArg_ParseTuple(value, "s", &content->text);
    if (PyUnicode_Check(value)) {
        *content = (rush_content){RUSH_HOLDS_TEXT, .text = PyUnicode_AsUTF8(value)};
        return content->text != NULL;
    }
    if (rush_read_number(value, &kind, &content->number)) {
        content->holds = rush_holding_of(kind);
        return 1;
    }
    bool python = PyObject_TypeCheck(value, (PyTypeObject *)rush_lent.Random);
    content->holds = python ? RUSH_HOLDS_PYTHON_GENERATOR : RUSH_HOLDS_TORCH_GENERATOR;
    if (python) content->array.data = (char *)rush_random_state(value);
    if (Py_IS_TYPE(value, (PyTypeObject *)rush_lent.Generator))
        content->array.data = (char *)rush_generator_state(value);
    if (!content->array.data) PyErr_Format(PyExc_ValueError, "C cannot hold %R", value);
    return content->array.data != NULL;
}

/* Gives an array of `size` bytes for each item of the list, as `read` fills it in; or NULL. */
static void *read_list(rush_export *export, PyObject *list, size_t size,
                       int (*read)(PyObject *, void *), int *count) {
    if (!PyList_Check(list)) return PyErr_Format(PyExc_TypeError, "expected a list");
    *count = (int)PyList_GET_SIZE(list);
    char *items = rush_arena_take(&export->arena, size * (size_t)*count);
    for (int k = 0; k < *count; k++)
        if (!read(PyList_GET_ITEM(list, k), items + size * (size_t)k)) return NULL;
    return items;
}

#define READ_LIST(export, rows, list, read)                                                        \
    ((list).items = read_list(export, rows, sizeof *(list).items, read, &(list).count),            \
     (list).capacity = (list).count, (list).items)

static int read_field(PyObject *row, void *target) {
    rush_field *field = target;
    unsigned free_sizes;
    long long offset, bytes;
    if (!PyArg_ParseTuple(row, "sO&IiLLi", &field->name, read_content, &field->start, &free_sizes,
                          &field->owner, &offset, &bytes, &field->cleared_by))
        return 0;
    field->offset = offset;
    field->bytes = bytes;
    for (int d = 0; d < field->start.array.rank; d++)
        if (free_sizes >> d & 1) field->start.array.sizes[d] = RUSH_FREE_SIZE;
    return 1;
}

static int read_tie(PyObject *row, void *target) {
    rush_tie *tie = target;
    int kind;
    if (!PyArg_ParseTuple(row, "iii", &tie->field, &kind, &tie->number)) return 0;
    tie->kind = (rush_tie_kind)kind;
    return 1;
}

static int read_untaken(PyObject *row, void *target) {
    rush_untaken *side = target;
    return PyArg_ParseTuple(row, "sis", &side->origin.file, &side->origin.line, &side->text);
}

static void note_overlaps(rush_export *export, const rush_guards *guards,
                          rush_interface_variant *variant) {
    for (int a = 0; a < guards->tensors.count; a++) {
        for (int b = a + 1; guards->tensors.items[a].paired && b < guards->tensors.count; b++) {
            if (!rush_table_find(&guards->may_overlap, rush_pair_key(a, b), NULL, NULL)) continue;
            RUSH_PUSH(&export->arena, variant->may_overlap, a);
            RUSH_PUSH(&export->arena, variant->may_overlap, b);
        }
    }
}

static bool add_variant(rush_export *export, PyObject *row) {
    const rush_variant *recorded;
    PyObject *guards, *ends, *id, *assignments;
    if (!PyArg_ParseTuple(row, "O!OO!", &rush_variant_type, &recorded, &guards, &PyDict_Type,
                          &ends))
        return false;
    rush_interface_variant *variant = rush_export_add_variant(export, &recorded->program);
    note_overlaps(export, &recorded->guards, variant);
    for (Py_ssize_t position = 0; PyDict_Next(ends, &position, &id, &assignments);)
        if (!READ_LIST(export, assignments, variant->ends[PyLong_AsLong(id)].assignments, read_tie))
            return false;
    return READ_LIST(export, guards, variant->guards, read_tie);
}

static bool add_example(rush_export *export, PyObject *row) {
    PyObject *given, *wanted;
    int count;
    if (!PyArg_ParseTuple(row, "OO", &given, &wanted)) return false;
    rush_example_call call = {read_list(export, given, sizeof(rush_content), read_content, &count),
                              NULL};
    if (call.given)
        call.wanted = read_list(export, wanted, sizeof(rush_content), read_content, &count);
    RUSH_PUSH(&export->arena, export->examples, call);
    return call.wanted;
}

static bool read_export(rush_export *export, PyObject *arguments) {
    rush_interface *interface = &export->interface;
    PyObject *fields, *constants, *variants, *examples, *untaken;
    bool read =
        PyArg_ParseTuple(arguments, "siiOOO!O!O", &interface->name, &interface->argument_count,
                         &interface->result_count, &fields, &constants, &PyList_Type, &variants,
                         &PyList_Type, &examples, &untaken) &&
        READ_LIST(export, fields, interface->fields, read_field) &&
        READ_LIST(export, constants, interface->constants, read_content) &&
        READ_LIST(export, untaken, export->untaken, read_untaken);
    for (Py_ssize_t k = 0; read && k < PyList_GET_SIZE(variants); k++)
        read = add_variant(export, PyList_GET_ITEM(variants, k));
    for (Py_ssize_t k = 0; read && k < PyList_GET_SIZE(examples); k++)
        read = add_example(export, PyList_GET_ITEM(examples, k));
    return read;
}

/* The files ------------------------------------------------------------------------------------ */

static PyObject *refuse(const rush_error *error) {
    PyObject *message = message_of(error);
    if (message) PyErr_SetObject(PyExc_ValueError, message);
    Py_XDECREF(message);
    return NULL;
}

static void add_file(PyObject **files, char *bytes, size_t size) {
    rush_add_row(files, PyBytes_FromStringAndSize(bytes, (Py_ssize_t)size));
    free(bytes);
}

static void add_tensor_file(PyObject **files, const rush_export *export,
                            char *(*write)(const rush_export *, size_t *, rush_error *)) {
    size_t size;
    rush_error error;
    char *bytes = write(export, &size, &error);
    if (bytes)
        add_file(files, bytes, size);
    else
        rush_add_row(files, refuse(&error));
}

static PyObject *files_of(const rush_export *export) {
    PyObject *files = PyList_New(0);
    rush_writer texts[3] = {{0}};
    rush_export_source(export, false, &texts[0]);
    rush_export_header(export, &texts[1]);
    rush_export_example(export, &texts[2]);
    for (int k = 0; k < RUSH_COUNT_OF(texts); k++) add_file(&files, texts[k].text, texts[k].length);
    add_tensor_file(&files, export, rush_export_weights);
    add_tensor_file(&files, export, rush_export_saved_calls);
    rush_error error;
    PyObject *weights = files ? PyList_GET_ITEM(files, RUSH_COUNT_OF(texts)) : NULL;
    if (weights && rush_export_rehearse(export, PyBytes_AS_STRING(weights),
                                        (size_t)PyBytes_GET_SIZE(weights), &error) != RUSH_OK)
        rush_add_row(&files, refuse(&error));
    PyObject *sides = files ? PyList_New(0) : NULL;
    RUSH_EACH (side, export->untaken) {
        const char *file = side->origin.file ? side->origin.file : "";
        if (sides) rush_add_row(&sides, Py_BuildValue("sis", file, side->origin.line, side->text));
    }
    return Py_BuildValue("NN", files, sides);
}

/* export_files(name, argument_count, result_count, fields, constants, variants, examples, untaken):
 * (the files' bytes, the untaken sides). Raises ValueError with the cause of a refusal. */
static PyObject *export_files(PyObject *Py_UNUSED(module), PyObject *arguments) {
    rush_export export = {0};
    rush_error error;
    PyObject *result = NULL;
    if (read_export(&export, arguments))
        result =
            rush_export_complete(&export, &error) == RUSH_OK ? files_of(&export) : refuse(&error);
    rush_arena_free(&export.arena);
    return result;
}

PyMethodDef rush_export_functions[] = {{"make_standalone", make_standalone, METH_O, NULL},
                                       {"why_not_standalone", why_not_standalone, METH_O, NULL},
                                       {"why_bad_name", why_bad_name, METH_VARARGS, NULL},
                                       {"probe_sources", probe_sources, METH_O, NULL},
                                       {"endings", endings, METH_O, NULL},
                                       {"load_place", load_place, METH_VARARGS, NULL},
                                       {"store_place", store_place, METH_VARARGS, NULL},
                                       {"export_files", export_files, METH_VARARGS, NULL},
                                       {0}};
