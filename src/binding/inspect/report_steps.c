/* The work that a variant's plans do, and how long each step takes. */
#include "binding/inspect/report.h"

static void mark(rush_arena *arena, rush_table *set, const rush_node *node) {
    if (!rush_table_find(set, (uintptr_t)node, NULL, NULL))
        rush_table_add(arena, set, (uintptr_t)node, node);
}

/* The values that kernels read from memory or write to it. The others live in registers. */
static rush_table values_in_memory(rush_arena *arena, const rush_plan *plan) {
    rush_table values = {0};
    RUSH_EACH (source, plan->sources) {
        RUSH_EACH (access, (*source)->pointers) mark(arena, &values, (*access)->memory);
    }
    return values;
}

/* A kernel keeps one origin. The rest are found by walking back from what it writes. */
static PyObject *origins_of(const rush_kernel *kernel, const rush_table *in_memory) {
    rush_arena arena = {0};
    rush_table seen = {0};
    RUSH_LIST(const rush_node *) pending = {0};
    RUSH_EACH (statement, kernel->statements) {
        if (rush_statement_writes(statement)) RUSH_PUSH(&arena, pending, statement->memory);
    }
    PyObject *origins = PyList_New(0);
    rush_add_row(&origins, rush_origin_row(kernel->origin));
    while (pending.count) {
        const rush_node *node = pending.items[--pending.count];
        if (rush_op_is(node->op, RUSH_POINTWISE | RUSH_REDUCES))
            rush_add_row(&origins, rush_origin_row(node->origin));
        for (int k = node->op == RUSH_OP_UPDATE; k < node->input_count; k++) {
            const rush_node *input = node->inputs[k];
            if (rush_op_is(input->op, RUSH_ROUTINE | RUSH_NO_TENSOR) ||
                rush_table_find(in_memory, (uintptr_t)input, NULL, NULL) ||
                rush_table_find(&seen, (uintptr_t)input, NULL, NULL))
                continue;
            mark(&arena, &seen, input);
            RUSH_PUSH(&arena, pending, input);
        }
    }
    rush_arena_free(&arena);
    return origins;
}

static PyObject *kernel_row(const rush_launch *launch, const rush_table *in_memory) {
    const rush_kernel *kernel = launch->kernel;
    PyObject *operations = PyList_New(0);
    RUSH_EACH (statement, kernel->statements) {
        if (statement->op != RUSH_OP_LOAD && statement->op != RUSH_OP_STORE &&
            statement->op != RUSH_OP_FILL)
            rush_add_row(&operations, PyUnicode_FromString(rush_ops[statement->op].name));
    }
    rush_dtype dtype = kernel->statements.items[kernel->statements.count - 1].dtype;
    return Py_BuildValue("NNNs", operations, rush_type_text(dtype, &kernel->extents),
                         origins_of(kernel, in_memory), launch->source.body);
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

static PyObject *step_row(const rush_block *block, const rush_step *step,
                          const rush_table *in_memory) {
    PyObject *parts = PyList_New(0);
    if (step->kind == RUSH_STEP_NODE) rush_add_row(&parts, node_row(step->node));
    if (step->band && step->band->draw.node) rush_add_row(&parts, node_row(step->band->draw.node));
    for (int k = 0; step->band && k < step->band->launches.count; k++) {
        const rush_launch *launch = step->band->launches.items[k];
        if (launch->kernel->statements.count) rush_add_row(&parts, kernel_row(launch, in_memory));
    }
    return Py_BuildValue("NisN", PyLong_FromVoidPtr((void *)step), block->id, kind_of(step), parts);
}

PyObject *rush_method_steps(rush_variant *variant, PyObject *Py_UNUSED(nothing)) {
    PyObject *rows = PyList_New(0);
    EACH_BLOCK (block, variant) {
        if (!block->plan) continue;
        rush_arena arena = {0};
        rush_table in_memory = values_in_memory(&arena, block->plan);
        RUSH_EACH (step, block->plan->steps) rush_add_row(&rows, step_row(block, step, &in_memory));
        rush_arena_free(&arena);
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
