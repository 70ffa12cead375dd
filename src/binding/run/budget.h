/* What a function may still spend on recordings, and what each of its programs is worth.
 *
 * Amounts are nominal nanoseconds: counts of operators, nodes and probes at fixed prices. No clock
 * has a say, so a script makes the same decisions on every run. */
#ifndef RUSH_BINDING_RUN_BUDGET_H
#define RUSH_BINDING_RUN_BUDGET_H

#include "binding/cpython/cpython.h"

/* What programs have lately saved, less what they have wasted. */
typedef struct {
    double amount, most;
} rush_credit;

typedef struct {
    PyObject_HEAD double balance;
    double dearest; /* of its recordings, less the C compiler. The next may cost as much */
    double work;    /* all that eager would have done so far, by which programs age */
    double cost;    /* of all runs that have served */
    double recorded_work, undone_work; /* of the last recording, and of the last run in vain */
    rush_credit credit;
    bool unlimited;
    bool announced; /* the user knows that calls run as Python when it is spent */
} rush_budget;

extern PyTypeObject rush_budget_type;

/* Of one variant. */
typedef struct {
    double work, saving,
        cost; /* for each node: eager's, what a run surely saves, and a run's own */
    rush_credit credit;
    double served_at; /* by the budget's `work` */
    double cost_seen; /* the budget's, after its last run; 0 before its first */
} rush_worth;

/* What the function's other programs have taken since this one last served. */
double rush_cost_beside(const rush_budget *budget, const rush_worth *worth);

void rush_account_for_served(rush_budget *budget, rush_worth *worth, int64_t nodes, int probes);
void rush_account_for_vain(rush_budget *budget, rush_worth *worth, int64_t nodes, int probes);
void rush_account_for_python(rush_budget *budget);

/* What this thread's programs have saved so far, less what they have wasted. */
double rush_thread_savings(void);

bool rush_budget_is_spent(const rush_budget *budget);

#endif
