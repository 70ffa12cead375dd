/* A variant's inputs, blocks and nodes, as they were recorded. */
#include "binding/inspect/report.h"
#include "ir/open_sides.h"

static PyObject *expr_texts(const rush_expr *const *exprs, int count) {
    PyObject *texts = PyList_New(0);
    for (int k = 0; k < count; k++) {
        rush_writer out = {0};
        rush_print_expr(&out, exprs[k]);
        rush_add_row(&texts, rush_written_text(&out));
    }
    return texts;
}

static PyObject *name_of(const rush_node *node) {
    rush_writer out = {0};
    rush_print_name(&out, node);
    return rush_written_text(&out);
}

PyObject *rush_method_inputs(rush_variant *variant, PyObject *Py_UNUSED(nothing)) {
    PyObject *rows = PyList_New(0);
    for (int k = 0; k < variant->program.graph.inputs.count; k++) {
        const rush_input *input = &variant->program.graph.inputs.items[k];
        rush_add_row(
            &rows, Py_BuildValue("NONNN", rush_type_text(input->dtype, &input->sizes),
                                 PyTuple_GET_ITEM(rush_lent.dtypes, input->dtype),
                                 expr_texts(input->sizes.at, input->sizes.rank),
                                 expr_texts(input->strides.at, input->strides.rank),
                                 PyBool_FromLong(variant->guards.tensors.items[k].requires_grad)));
    }
    return rows;
}

static PyObject *node_row(const rush_node *node) {
    PyObject *inputs = PyList_New(0);
    for (int k = 0; k < node->input_count; k++) rush_add_row(&inputs, name_of(node->inputs[k]));
    PyObject *attrs = PyList_New(0);
    for (int k = 0; k < node->attr_count; k++)
        rush_add_row(&attrs, PyLong_FromLongLong(node->attrs[k]));
    rush_writer map = {0};
    if (node->map) rush_print_map(&map, node);
    const char *family = node->host                           ? "host"
                         : rush_op_is(node->op, RUSH_DRAWS)   ? "draw"
                         : rush_op_is(node->op, RUSH_REDUCES) ? "reduction"
                                                              : "primitive";
    return Py_BuildValue(
        "NssNNNNNN", name_of(node), family, node->host ? node->host->name : rush_ops[node->op].name,
        rush_op_is(node->op, RUSH_NO_TENSOR) ? Py_NewRef(Py_None)
                                             : rush_type_text(node->dtype, &node->sizes),
        inputs, expr_texts(node->exprs, node->expr_count), attrs, rush_written_text(&map),
        rush_origin_row(node->origin));
}

static PyObject *pinned_conditions(const rush_block *block) {
    PyObject *pins = PyList_New(0);
    RUSH_EACH (condition, block->conditions) {
        if ((*condition)->op != RUSH_EXPR_SAME && (*condition)->op != RUSH_EXPR_EQ) continue;
        const rush_expr *const *sides = (*condition)->operands;
        int value = rush_is_constant(sides[1]);
        if (rush_is_constant(sides[value]))
            rush_add_row(&pins, expr_texts((const rush_expr *[]){sides[!value], sides[value]}, 2));
    }
    return pins;
}

static PyObject *block_row(const rush_block *block) {
    PyObject *nodes = PyList_New(0);
    RUSH_EACH (node, block->nodes) rush_add_row(&nodes, node_row(*node));
    PyObject *successors = PyList_New(0);
    RUSH_EACH (next, block->successors) rush_add_row(&successors, PyLong_FromLong((*next)->id));
    PyObject *results = PyList_New(0);
    RUSH_EACH (result, block->results.tensors) rush_add_row(&results, name_of(result->value));
    bool open = rush_each_open_side(block, NULL, NULL);
    return Py_BuildValue("iiNNNNNNNNNi", block->id, block->parent ? block->parent->id : -1,
                         expr_texts(block->conditions.items, block->conditions.count),
                         pinned_conditions(block), rush_origin_row(block->origin), nodes,
                         successors, PyBool_FromLong(open), results,
                         expr_texts(block->results.numbers.items, block->results.numbers.count),
                         PyBool_FromLong(block->is_join), block->jump ? block->jump->id : 0);
}

PyObject *rush_method_known_side(rush_variant *variant, PyObject *Py_UNUSED(nothing)) {
    const rush_block *side = NULL;
    EACH_BLOCK (block, variant) {
        if (block->parent && block->parent->id == variant->open_block && !block->is_join)
            side = block;
    }
    if (!side) return PyErr_Format(PyExc_LookupError, "no run has left the known paths");
    return Py_BuildValue("NN", expr_texts(side->conditions.items, side->conditions.count),
                         rush_origin_row(side->origin));
}

PyObject *rush_method_blocks(rush_variant *variant, PyObject *Py_UNUSED(nothing)) {
    PyObject *rows = PyList_New(0);
    EACH_BLOCK (block, variant) rush_add_row(&rows, block_row(block));
    return rows;
}
