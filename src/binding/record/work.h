/* A rough count of the arithmetic that eager does, for the budget. */
#ifndef RUSH_BINDING_RECORD_WORK_H
#define RUSH_BINDING_RECORD_WORK_H

#include "binding/record/recording.h"

/* For an operator that has just run. `operands` and `results` are lists. */
void rush_count_work(rush_recording *recording, const char *name, PyObject *operands,
                     PyObject *results);

#endif
