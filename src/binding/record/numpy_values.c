#include "binding/record/numpy_values.h"

#include "binding/record/numbers.h"
#include "binding/record/reach.h"
#include "binding/record/state.h"

bool rush_is_numpy_scalar(PyObject *value) {
    return PySet_Contains(rush_lent.scalar_types, (PyObject *)Py_TYPE(value)) == 1;
}

bool rush_is_numpy_value(PyObject *value) {
    return rush_is_numpy_scalar(value) ||
           Py_IS_TYPE(value, (PyTypeObject *)PyTuple_GET_ITEM(rush_lent.array_types, 0));
}

int rush_visit_numpy_value(rush_recording *recording, int slot) {
    recording->paused++;
    PyObject *standin =
        rush_keep(recording, PyObject_CallMethod(rush_lent.numpy, "stand_in_for", "(O)",
                                                 recording->slots.items[slot].value));
    recording->paused--;
    if (!standin) return -1;
    recording->made_proxies = true;
    recording->slots.items[slot].standin = standin;
    rush_alias_reached(recording, standin, slot);
    return 0;
}

static int replace(PyObject **operand, const char *function) {
    PyObject *replacement = PyObject_CallMethod(rush_lent.numpy, function, "(O)", *operand);
    if (replacement) Py_SETREF(*operand, replacement);
    return replacement ? 0 : -1;
}

static bool is_number(PyObject *value) {
    return rush_is_symbol(value) || rush_is_numpy_scalar(value) || PyLong_CheckExact(value) ||
           PyFloat_CheckExact(value) || PyBool_Check(value);
}

int rush_match_operands(rush_recording *recording, PyObject **operands) {
    for (int k = 0; k < 2; k++) {
        if (rush_is_numpy_scalar(operands[k]) && is_number(operands[!k]))
            return replace(&operands[k], "constant_scalar");
        if (rush_is_scalar_standin(operands[k]) && rush_is_tensor(operands[!k])) {
            recording->exposed_symbol = true;
            return replace(&operands[k], "number_for_torch");
        }
    }
    return 0;
}

int rush_index_by_array(PyObject **tensor) { return replace(tensor, "IndexedByArray"); }

int rush_unwrap_arguments(rush_recording *recording, PyObject **operands, int count) {
    bool any = false;
    for (int k = 1; k < count; k++) any |= rush_is_scalar_standin(operands[k]);
    if (!any) return 0;
    recording->exposed_symbol = true;
    PyObject *takes = rush_keep(
        recording, PyObject_CallMethod(rush_lent.lookups, "takes_numbers", "(O)", operands[0]));
    for (int k = 1; takes == Py_True && k < count; k++)
        if (rush_is_scalar_standin(operands[k]) && replace(&operands[k], "number_for_torch"))
            return -1;
    return takes ? 0 : -1;
}

int rush_reveal_operands(rush_recording *recording, PyObject **operands) {
    for (int k = 0; k < 2 && operands[0] != operands[1]; k++) {
        if (rush_is_scalar_standin(operands[k]) &&
            (rush_is_scalar_standin(operands[!k]) || rush_is_numpy_scalar(operands[!k])))
            return rush_ask_for_python(recording, "it tests two scalars of NumPy's with `is`");
        const rush_reached *reached =
            rush_is_array_standin(operands[k]) ? rush_reached_of(recording, operands[k]) : NULL;
        if (reached) Py_SETREF(operands[k], Py_NewRef(recording->slots.items[reached->slot].value));
    }
    return 0;
}

/* number_in(standin): the symbol for the value of an older scalar. */
PyObject *rush_method_number_in(rush_recording *recording, PyObject *standin) {
    int slot = rush_reached_of(recording, standin)->slot;
    PyObject *value = recording->slots.items[slot].value;
    PyTypeObject *kind = PyIndex_Check(value)                                      ? &PyLong_Type
                         : strncmp(Py_TYPE(value)->tp_name, "numpy.bool", 10) == 0 ? &PyBool_Type
                                                                                   : &PyFloat_Type;
    return Py_XNewRef(rush_read_varying(recording, slot, PyTuple_Pack(1, kind)));
}

/* as_numpy(function, *args): calls past the hook, autograd and autocast, of which NumPy knows none.
 * Its operators are recorded, but are no tensor work. */
PyObject *rush_method_as_numpy(rush_recording *recording, PyObject *const *arguments,
                               Py_ssize_t count) {
    const rush_modes modes = rush_current_modes();
    const long long working = recording->counts.working_operators;
    const long long operators = recording->counts.operators - recording->counts.numpy_operators;
    recording->counts.numpy_calls++;
    rush_set_modes(rush_kernel_modes(modes));
    PyThreadState_EnterTracing(PyThreadState_Get());
    PyObject *result = PyObject_Vectorcall(arguments[0], arguments + 1, (size_t)count - 1, NULL);
    PyThreadState_LeaveTracing(PyThreadState_Get());
    rush_set_modes(modes);
    recording->counts.working_operators = working;
    recording->counts.numpy_operators = recording->counts.operators - operators;
    return result;
}
