/* What Python can ask about a variant. */
#include "binding/inspect/report.h"

PyObject *rush_written_text(rush_writer *out) {
    PyObject *text = PyUnicode_DecodeUTF8(out->text, (Py_ssize_t)out->length, "replace");
    free(out->text);
    return text;
}

PyObject *rush_origin_row(rush_origin origin) {
    return origin.file ? Py_BuildValue("si", origin.file, origin.line) : Py_NewRef(Py_None);
}

PyObject *rush_type_text(rush_dtype dtype, const rush_dims *sizes) {
    rush_writer out = {0};
    rush_print_type(&out, dtype, sizes);
    return rush_written_text(&out);
}

/* Takes each name from the dictionary `given`, by place, or else numbers it after `letter`. */
static bool list_names(rush_arena *arena, rush_name_list *names, int count, char letter,
                       PyObject *given) {
    for (int k = 0; k < count; k++) {
        PyObject *place = PyLong_FromLong(k);
        PyObject *name = place && given ? PyDict_GetItem(given, place) : NULL;
        Py_XDECREF(place);
        char usual[16];
        (void)snprintf(usual, sizeof usual, "%c%d", letter, k);
        const char *chosen = name ? PyUnicode_AsUTF8(name) : usual;
        if (!place || !chosen) return false;
        RUSH_PUSH(arena, *names, rush_arena_text(arena, chosen));
    }
    return true;
}

static PyObject *text(rush_variant *variant, PyObject *arguments) {
    PyObject *inputs = NULL, *numbers = NULL, *generators = NULL;
    if (!PyArg_ParseTuple(arguments, "|O!O!O!", &PyDict_Type, &inputs, &PyDict_Type, &numbers,
                          &PyDict_Type, &generators))
        return NULL;
    rush_graph *graph = &variant->program.graph;
    rush_arena arena = {0};
    rush_names names = {0};
    rush_writer out = {0};
    bool named = list_names(&arena, &names.inputs, graph->inputs.count, 'x', inputs) &&
                 list_names(&arena, &names.numbers, graph->numbers.count, 'n', numbers) &&
                 list_names(&arena, &names.generators, graph->generators.count, 'g', generators);
    if (named) rush_print_graph(&out, graph, &names);
    rush_arena_free(&arena);
    return named ? rush_written_text(&out) : NULL;
}

static PyObject *kernels(rush_variant *variant, PyObject *Py_UNUSED(nothing)) {
    PyObject *bodies = PyList_New(0);
    EACH_BLOCK (block, variant) {
        for (int k = 0; block->plan && k < block->plan->sources.count; k++)
            rush_add_row(&bodies, PyUnicode_FromString(block->plan->sources.items[k]->body));
    }
    return bodies;
}

static PyObject *host_operators(rush_variant *variant, PyObject *Py_UNUSED(nothing)) {
    PyObject *names = PyList_New(0);
    EACH_BLOCK (block, variant) {
        RUSH_EACH (node, block->nodes) {
            const rush_host_call *call = (*node)->host;
            if (call) rush_add_row(&names, PyUnicode_FromString(call->name));
        }
    }
    return names;
}

static PyObject *guards(rush_variant *variant, PyObject *Py_UNUSED(nothing)) {
    PyObject *rows = PyList_New(0);
    RUSH_EACH (probe, variant->guards.probes) {
        rush_add_row(&rows,
                     Py_BuildValue("iiOiOi", probe->kind, probe->owner,
                                   probe->key ? probe->key : Py_None, probe->expects,
                                   probe->expected ? probe->expected : Py_None, probe->number));
    }
    return rows;
}

/* A new reference, or NULL if the place is empty. */
static PyObject *load_slot(const rush_guards *all, int slot, PyObject *values) {
    const rush_probe *probe = &all->probes.items[slot];
    if (probe->kind == RUSH_AT_CONSTANT) return Py_NewRef(probe->key);
    if (probe->kind == RUSH_AT_ARGUMENT)
        return Py_XNewRef(PyTuple_GetItem(values, PyLong_AsSsize_t(probe->key)));
    if (probe->owner == RUSH_NO_SLOT) return rush_load(probe->kind, NULL, probe->key);
    PyObject *owner = load_slot(all, probe->owner, values);
    if (!owner || probe->kind == RUSH_AT_OWNER) return owner;
    PyObject *value = rush_load(probe->kind, owner, probe->key);
    Py_DECREF(owner);
    return value;
}

/* Only the failed probe may be read: its owners have been found to be of the right types. */
static PyObject *failed_value(rush_variant *variant, PyObject *values) {
    if (!variant->guards.last_failure) return PyErr_Format(PyExc_ValueError, "no guard has failed");
    PyObject *value = load_slot(&variant->guards, variant->guards.last_failure, values);
    if (value) return Py_BuildValue("(N)", value);
    return PyErr_Occurred() ? NULL : PyTuple_New(0);
}

static PyObject *call_form(rush_variant *variant, PyObject *Py_UNUSED(nothing)) {
    return Py_BuildValue("nO(KKN)", variant->positional,
                         variant->keywords ? variant->keywords : Py_None, variant->modes.included,
                         variant->modes.excluded, PyBool_FromLong(variant->modes.gradients));
}

PyMethodDef rush_variant_methods[] = {
    {"guards", (PyCFunction)guards, METH_NOARGS, "The probes, in the order of their slots."},
    {"text", (PyCFunction)text, METH_VARARGS,
     "The graph as text, with names for its inputs, numbers and generators by place."},
    {"kernels", (PyCFunction)kernels, METH_NOARGS, "The C body of each kernel."},
    {"host_operators", (PyCFunction)host_operators, METH_NOARGS, "The name of each host call."},
    {"inputs", (PyCFunction)rush_method_inputs, METH_NOARGS, "The layout of each input tensor."},
    {"blocks", (PyCFunction)rush_method_blocks, METH_NOARGS, "The blocks, depth first."},
    {"steps", (PyCFunction)rush_method_steps, METH_NOARGS, "The steps of every block's plan."},
    {"call_form", (PyCFunction)call_form, METH_NOARGS, "(positional, keywords, modes) it serves."},
    {"failed_value", (PyCFunction)failed_value, METH_O,
     "What the guard that just failed for a call's values finds: (value,), or () for nothing."},
    {"time_steps", rush_method_time_steps, METH_O | METH_STATIC,
     "Calls a function, and gives its result and (step, seconds) for each step that it ran."},
    {0}};

static PyObject *get_int(PyObject *variant, void *offset) {
    return PyLong_FromLong(*(const int *)((const char *)variant + (size_t)offset));
}

/* NOLINTBEGIN(performance-no-int-to-ptr): a closure is the only room for the field's offset. */
#define INT_FIELD(name, field) {name, get_int, NULL, NULL, (void *)offsetof(rush_variant, field)}
PyGetSetDef rush_variant_properties[] = {INT_FIELD("paths", program.graph.path_count),
                                         INT_FIELD("nodes", program.graph.node_count),
                                         INT_FIELD("last_failure", guards.last_failure),
                                         INT_FIELD("level", level),
                                         INT_FIELD("running", running),
                                         {0}};
/* NOLINTEND(performance-no-int-to-ptr) */
