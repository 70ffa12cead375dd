/* Symbolic numbers as the Python layer sees them: each is the id of an expression. */
#include "binding/record/numbers.h"

#include "binding/record/observer.h"
#include "binding/record/tensors.h"
#include "binding/run/host.h"

bool rush_is_symbol(PyObject *object) { return rush_is_one_of(object, rush_lent.symbol_types); }

const rush_expr *rush_expr_with_id(rush_recording *recording, PyObject *id) {
    long number = PyLong_AsLong(id);
    if (recording->trace && number >= 0 && number < recording->trace->pool->all.count)
        return recording->trace->pool->all.items[number];
    if (PyErr_Occurred()) return NULL;
    if (!recording->trace || !recording->observer->note_lost_symbol(recording))
        PyErr_SetString(PyExc_RuntimeError, "a symbolic number has outlived its recording");
    return NULL;
}

const rush_expr *rush_expr_of(rush_recording *recording, PyObject *object) {
    rush_kind kind;
    rush_number number;
    if (rush_read_number(object, &kind, &number))
        return rush_constant(recording->trace->pool, kind, number);
    if (!rush_is_symbol(object)) return NULL;
    PyObject *node = PyObject_GetAttr(object, RUSH_NAME("node"));
    PyObject *id = node ? PyObject_GetAttr(node, RUSH_NAME("id")) : NULL;
    const rush_expr *expr = id ? rush_expr_with_id(recording, id) : NULL;
    Py_XDECREF(node);
    Py_XDECREF(id);
    return expr;
}

PyObject *rush_example_of(rush_recording *recording, const rush_expr *expr) {
    return rush_number_object(expr->kind, rush_example(recording->trace, expr));
}

PyObject *rush_present_number(rush_recording *recording, const rush_expr *expr) {
    if (rush_is_constant(expr) || recording->variant->level == RUSH_LEVEL_PLAIN_NUMBERS)
        return rush_number_object(expr->kind, rush_pin(recording->trace, expr));
    recording->made_proxies = true;
    return PyObject_CallFunction(rush_lent.make_number, "OiN", recording, expr->id,
                                 rush_example_of(recording, expr));
}

/* operate(name, *ids): the id of the result. */
PyObject *rush_method_operate(rush_recording *recording, PyObject *arguments) {
    const char *name;
    PyObject *ids[3] = {0};
    if (!PyArg_ParseTuple(arguments, "sO|OO", &name, &ids[0], &ids[1], &ids[2])) return NULL;
    const rush_expr *operands[3] = {0};
    int count = 0;
    for (; count < 3 && ids[count]; count++)
        if (!(operands[count] = rush_expr_with_id(recording, ids[count]))) return NULL;
    rush_exprs *pool = recording->trace->pool;
    for (rush_expr_op op = 0; op < RUSH_EXPR_OP_COUNT; op++) {
        if (rush_expr_ops[op].operands != count || strcmp(rush_expr_ops[op].name, name) != 0)
            continue;
        if (count == 1) return PyLong_FromLong(rush_expr1(pool, op, operands[0])->id);
        if (count == 2) return PyLong_FromLong(rush_expr2(pool, op, operands[0], operands[1])->id);
        return PyLong_FromLong(rush_expr_if(pool, operands[0], operands[1], operands[2])->id);
    }
    return PyErr_Format(PyExc_ValueError, "no operation %s takes %d numbers", name, count);
}

/* constant(number): its id, or None if it does not fit 64 bits. */
PyObject *rush_method_constant(rush_recording *recording, PyObject *number) {
    if (!rush_expr_with_id(recording, Py_False)) return NULL;
    const rush_expr *expr = rush_expr_of(recording, number);
    if (expr) return PyLong_FromLong(expr->id);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

/* example(id): its value in this run, or None if computing it fails. */
PyObject *rush_method_example(rush_recording *recording, PyObject *id) {
    const rush_expr *expr = rush_expr_with_id(recording, id);
    rush_number value;
    if (!expr) return NULL;
    return rush_try_example(recording->trace, expr, &value) ? rush_number_object(expr->kind, value)
                                                            : Py_NewRef(Py_None);
}

PyObject *rush_method_is_constant(rush_recording *recording, PyObject *id) {
    const rush_expr *expr = rush_expr_with_id(recording, id);
    return expr ? PyBool_FromLong(rush_is_constant(expr)) : NULL;
}

/* pin(id): its value, which the path then requires. For a truth value that is a decision. */
PyObject *rush_method_pin(rush_recording *recording, PyObject *id) {
    const rush_expr *expr = rush_expr_with_id(recording, id);
    if (!expr) return NULL;
    rush_locate(recording);
    if (expr->kind == RUSH_TRUTH) return PyBool_FromLong(rush_decide(recording->trace, expr));
    return rush_number_object(expr->kind, rush_pin(recording->trace, expr));
}

PyObject *rush_method_require(rush_recording *recording, PyObject *id) {
    const rush_expr *expr = rush_expr_with_id(recording, id);
    if (!expr) return NULL;
    rush_require(recording->trace, expr);
    Py_RETURN_NONE;
}

static bool read_dims(rush_recording *recording, PyObject *ids, rush_dims *dims) {
    dims->rank = (int)RUSH_MIN(PyList_GET_SIZE(ids), RUSH_MAX_RANK);
    for (int d = 0; d < dims->rank; d++)
        if (!(dims->at[d] = rush_expr_with_id(recording, PyList_GET_ITEM(ids, d)))) return false;
    return true;
}

/* contiguous(sizes, strides): the id of a truth value. */
PyObject *rush_method_contiguous(rush_recording *recording, PyObject *arguments) {
    PyObject *size_ids;
    PyObject *stride_ids;
    rush_dims sizes;
    rush_dims strides;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyList_Type, &size_ids, &PyList_Type, &stride_ids) ||
        !rush_expr_with_id(recording, Py_False) || !read_dims(recording, size_ids, &sizes) ||
        !read_dims(recording, stride_ids, &strides))
        return NULL;
    return PyLong_FromLong(rush_is_contiguous(recording->trace->pool, &sizes, &strides)->id);
}

/* draw(name, generator[, bound]): makes one of Python's draws, and returns it as a symbol. */
PyObject *rush_method_draw(rush_recording *recording, PyObject *arguments) {
    const char *name;
    PyObject *generator;
    PyObject *given = NULL;
    if (!PyArg_ParseTuple(arguments, "sO!|O", &name, rush_lent.Random, &generator, &given) ||
        !rush_expr_with_id(recording, Py_False))
        return NULL;
    int64_t number = rush_generator_number(recording, generator);
    const rush_expr *bound = given && number >= 0 ? rush_expr_of(recording, given) : NULL;
    if (number < 0 || (given && !bound))
        return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_ValueError, "bad bound");
    rush_trace *trace = recording->trace;
    rush_python_generator *state = rush_random_state(generator);
    rush_node node = {.op = RUSH_OP_PY_RANDOM,
                      .attrs = &number,
                      .attr_count = 1,
                      .exprs = &bound,
                      .expr_count = given != NULL};
    rush_number value;
    if (!bound) {
        value.f = rush_python_random(state);
    } else {
        node.op =
            strcmp(name, rush_ops[RUSH_OP_PY_BITS].name) == 0 ? RUSH_OP_PY_BITS : RUSH_OP_PY_BELOW;
        int64_t limit = rush_example(trace, bound).i;
        value.i = node.op == RUSH_OP_PY_BITS ? rush_python_bits(state, (int)limit)
                                             : rush_python_below(state, limit);
    }
    node.binds = rush_new_symbol(trace, bound ? RUSH_INT : RUSH_REAL, bound != NULL, value);
    rush_locate(recording);
    rush_emit(trace, &node);
    return rush_present_number(recording, node.binds);
}
