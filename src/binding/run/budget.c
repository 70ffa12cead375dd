#include "binding/run/budget.h"

#include "binding/limits.h"
#include "support/memory.h"

static void add(rush_budget *budget, double amount) {
    const double most = RUSH_MAX(budget->balance, budget->dearest + RUSH_MOST_SAVINGS);
    budget->balance = RUSH_MIN(budget->balance + amount, most);
}

static _Thread_local double savings;

double rush_thread_savings(void) { return savings; }

static void settle(rush_budget *budget, rush_worth *worth, double gain, int probes) {
    gain -= RUSH_MAX(probes - RUSH_FREE_PROBES, 0) * RUSH_PROBE_PRICE;
    add(budget, gain);
    savings += gain;
    if (budget->unlimited) return;
    worth->credit.amount = RUSH_MIN(worth->credit.amount + gain, worth->credit.most);
    budget->credit.amount = RUSH_MIN(budget->credit.amount + gain, budget->credit.most);
}

double rush_cost_beside(const rush_budget *budget, const rush_worth *worth) {
    return worth->cost_seen > 0 ? budget->cost - worth->cost_seen : 0;
}

void rush_account_for_served(rush_budget *budget, rush_worth *worth, int64_t nodes, int probes) {
    worth->cost_seen = budget->cost += (double)nodes * worth->cost;
    worth->served_at = budget->work += (double)nodes * worth->work;
    settle(budget, worth, (double)nodes * worth->saving, probes);
}

void rush_account_for_vain(rush_budget *budget, rush_worth *worth, int64_t nodes, int probes) {
    if (nodes) budget->undone_work = (double)nodes * worth->work;
    settle(budget, worth, -(double)nodes * worth->cost, probes);
}

static double work_of_call(const rush_budget *budget) {
    return RUSH_MAX(budget->recorded_work, budget->undone_work);
}

void rush_account_for_python(rush_budget *budget) {
    budget->work += work_of_call(budget);
    add(budget, work_of_call(budget) / RUSH_PYTHON_WORK_PER_SAVING);
}

/* A call that has got far into a loop would take Python long, and may borrow against that. */
bool rush_budget_is_spent(const rush_budget *budget) {
    return budget->balance + budget->undone_work / 4 < budget->dearest;
}

static PyObject *is_spent(rush_budget *budget, PyObject *Py_UNUSED(nothing)) {
    return PyBool_FromLong(rush_budget_is_spent(budget));
}

static PyMethodDef methods[] = {{"is_spent", (PyCFunction)is_spent, METH_NOARGS, NULL}, {0}};

#define AMOUNT(name, field) {name, T_DOUBLE, offsetof(rush_budget, field), 0, NULL}
static PyMemberDef members[] = {AMOUNT("balance", balance),
                                AMOUNT("dearest", dearest),
                                AMOUNT("work", work),
                                AMOUNT("recorded_work", recorded_work),
                                AMOUNT("credit", credit.amount),
                                AMOUNT("most_credit", credit.most),
                                {"unlimited", T_BOOL, offsetof(rush_budget, unlimited), 0, NULL},
                                {"announced", T_BOOL, offsetof(rush_budget, announced), 0, NULL},
                                {0}};

PyTypeObject rush_budget_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "rushlight._core.Budget",
    .tp_basicsize = sizeof(rush_budget),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_methods = methods,
    .tp_members = members,
};
