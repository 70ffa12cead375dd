/* The work that a variant's plans do, and how long each step takes. */
#include "binding/inspect/report.h"

static PyObject *kernel_row(const rush_launch *launch) {
    const rush_summary *summary = &launch->summary;
    PyObject *operations = PyList_New(0);
    RUSH_EACH (op, summary->operations)
        rush_add_row(&operations, PyUnicode_FromString(rush_ops[*op].name));
    PyObject *origins = PyList_New(0);
    RUSH_EACH (origin, summary->origins) rush_add_row(&origins, rush_origin_row(*origin));
    return Py_BuildValue("NNNs", operations,
                         rush_type_text(summary->dtype, &launch->kernel->extents), origins,
                         launch->source.body);
}

static PyObject *outcome_text(const rush_node *node) {
    if (!rush_op_is(node->op, RUSH_NO_TENSOR)) return rush_type_text(node->dtype, &node->sizes);
    rush_writer out = {0};
    if (node->binds) {
        rush_put(&out, "as ");
        rush_print_expr(&out, node->binds);
    }
    return rush_written_text(&out);
}

static PyObject *node_row(const rush_node *node) {
    return Py_BuildValue("[s]N[N]O", node->host ? node->host->name : rush_ops[node->op].name,
                         outcome_text(node), rush_origin_row(node->origin), Py_None);
}

static const char *kind_of(const rush_step *step) {
    if (step->kind == RUSH_STEP_BAND) return "kernel";
    if (step->kind != RUSH_STEP_NODE) return "memory";
    if (step->node->host) return "host";
    return rush_op_is(step->node->op, RUSH_DRAWS) ? "draw" : "routine";
}

static PyObject *step_row(const rush_block *block, const rush_step *step) {
    PyObject *parts = PyList_New(0);
    if (step->kind == RUSH_STEP_NODE) rush_add_row(&parts, node_row(step->node));
    if (step->band && step->band->draw.node) rush_add_row(&parts, node_row(step->band->draw.node));
    for (int k = 0; step->band && k < step->band->launches.count; k++) {
        const rush_launch *launch = step->band->launches.items[k];
        if (launch->summary.origins.count) rush_add_row(&parts, kernel_row(launch));
    }
    return Py_BuildValue("NisN", PyLong_FromVoidPtr((void *)step), block->id, kind_of(step), parts);
}

PyObject *rush_method_steps(rush_variant *variant, PyObject *Py_UNUSED(nothing)) {
    PyObject *rows = PyList_New(0);
    EACH_BLOCK (block, variant) {
        if (!block->plan) continue;
        RUSH_EACH (step, block->plan->steps) rush_add_row(&rows, step_row(block, step));
    }
    return rows;
}

PyObject *rush_method_time_steps(PyObject *Py_UNUSED(unused), PyObject *callable) {
    rush_stopwatch watch = {0};
    rush_stopwatch *outer = rush_thread_stopwatch;
    rush_thread_stopwatch = &watch;
    PyObject *result = PyObject_CallNoArgs(callable);
    rush_thread_stopwatch = outer;
    PyObject *laps = result ? PyList_New(0) : NULL;
    for (int k = 0; laps && k < watch.laps.count; k++)
        rush_add_row(&laps,
                     Py_BuildValue("Nd", PyLong_FromVoidPtr((void *)watch.laps.items[k].step),
                                   watch.laps.items[k].seconds));
    rush_arena_free(&watch.arena);
    return result ? Py_BuildValue("NN", result, laps) : NULL;
}
