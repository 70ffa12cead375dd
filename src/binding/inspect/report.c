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

static PyObject *failed_guard(rush_variant *variant, PyObject *values) {
    rush_guards *all = &variant->guards;
    Py_ssize_t count = variant->positional + (variant->keywords ? Py_SIZE(variant->keywords) : 0);
    if (!PyTuple_Check(values) || PyTuple_GET_SIZE(values) != count + 1)
        return PyErr_Format(PyExc_TypeError, "expected a function and %zd arguments", count);
    PyObject *const *arguments = PySequence_Fast_ITEMS(values);
    rush_frame *frame = rush_frame_take(&variant->program, NULL);
    PyObject **held = (PyObject **)rush_allocate(sizeof(void *) * (size_t)all->probes.count);
    rush_slots slots = {held, .held = held};
    rush_check_guards(all, arguments, &slots, frame, true);
    int slot = all->last_failure;
    PyObject *failure =
        !slot ? Py_NewRef(Py_None)
        : held[slot]
            ? Py_BuildValue("iN(O)", slot, rush_origin_row(all->origins.items[slot]), held[slot])
            : Py_BuildValue("iN()", slot, rush_origin_row(all->origins.items[slot]));
    while (slots.held_count) Py_XDECREF(held[--slots.held_count]);
    free((void *)held);
    rush_frame_close(frame);
    return failure;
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
    {"known_side", (PyCFunction)rush_method_known_side, METH_NOARGS,
     "The conditions and the origin of a side that the last open exit has passed by."},
    {"blocks", (PyCFunction)rush_method_blocks, METH_NOARGS, "The blocks, depth first."},
    {"steps", (PyCFunction)rush_method_steps, METH_NOARGS, "The steps of every block's plan."},
    {"call_form", (PyCFunction)call_form, METH_NOARGS, "(positional, keywords, modes) it serves."},
    {"failed_guard", (PyCFunction)failed_guard, METH_O,
     "For a call's values: None, or (slot, origin, a tuple of what is there if anything is)."},
    {"time_steps", rush_method_time_steps, METH_O | METH_STATIC,
     "Calls a function, and gives its result and (step, seconds) for each step that it ran."},
    {0}};

#define COUNT(name, field) {name, T_INT, offsetof(rush_variant, field), READONLY, NULL}
#define WORTH(name, field) {name, T_DOUBLE, offsetof(rush_variant, worth.field), 0, NULL}
PyMemberDef rush_variant_members[] = {
    COUNT("paths", program.graph.path_count),
    COUNT("nodes", program.graph.node_count),
    COUNT("hot_functions", program.hot_functions),
    COUNT("hot_compiler_runs", program.hot_compiler_runs),
    COUNT("level", level),
    COUNT("running", running),
    COUNT("tries", tries),
    WORTH("work", work),
    WORTH("saving", saving),
    {"has_loops", T_BOOL, offsetof(rush_variant, has_loops), READONLY, NULL},
    WORTH("cost", cost),
    WORTH("credit", credit.amount),
    WORTH("most_credit", credit.most),
    WORTH("served_at", served_at),
    {0}};
