/* What Python can ask about a variant. */
#include "binding/variant.h"
#include "ir/print.h"

#define EACH_BLOCK(block, variant)                                                                 \
    for (const rush_block *block = rush_block_next(&(variant)->program.graph.root); block;         \
         block = rush_block_next(block))

static PyObject *text(rush_variant *variant, PyObject *Py_UNUSED(nothing)) {
    rush_writer out = {0};
    rush_print_graph(&out, &variant->program.graph);
    PyObject *printed = PyUnicode_FromString(out.text);
    free(out.text);
    return printed;
}

static int add_text(PyObject *list, const char *item) {
    PyObject *string = PyUnicode_FromString(item);
    int outcome = string ? PyList_Append(list, string) : -1;
    Py_XDECREF(string);
    return outcome;
}

static PyObject *kernels(rush_variant *variant, PyObject *Py_UNUSED(nothing)) {
    PyObject *bodies = PyList_New(0);
    EACH_BLOCK (block, variant) {
        for (int k = 0; bodies && block->plan && k < block->plan->sources.count; k++)
            if (add_text(bodies, block->plan->sources.items[k]->body)) Py_CLEAR(bodies);
    }
    return bodies;
}

static PyObject *host_operators(rush_variant *variant, PyObject *Py_UNUSED(nothing)) {
    PyObject *names = PyList_New(0);
    EACH_BLOCK (block, variant) {
        RUSH_EACH (node, block->nodes) {
            const rush_host_call *call = (*node)->host;
            if (names && call &&
                ((const rush_callee *)call->callee)->kind == RUSH_CALLEE_OPERATOR &&
                add_text(names, call->name))
                Py_CLEAR(names);
        }
    }
    return names;
}

/* Each probe as (place kind, owner, key, expectation, expected, number). */
static PyObject *guards(rush_variant *variant, PyObject *Py_UNUSED(nothing)) {
    PyObject *rows = PyList_New(variant->guards.probes.count);
    for (int slot = 0; rows && slot < variant->guards.probes.count; slot++) {
        const rush_probe *probe = &variant->guards.probes.items[slot];
        PyObject *row = Py_BuildValue("iiOiOi", probe->kind, probe->owner,
                                      probe->key ? probe->key : Py_None, probe->expects,
                                      probe->expected ? probe->expected : Py_None, probe->number);
        PyList_SET_ITEM(rows, slot, row);
        if (!row) Py_CLEAR(rows);
    }
    return rows;
}

PyMethodDef rush_variant_methods[] = {
    {"guards", (PyCFunction)guards, METH_NOARGS, "The probes, in the order of their slots."},
    {"text", (PyCFunction)text, METH_NOARGS, "The graph in its text form."},
    {"kernels", (PyCFunction)kernels, METH_NOARGS, "The C body of each kernel."},
    {"host_operators", (PyCFunction)host_operators, METH_NOARGS, "The name of each host call."},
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
