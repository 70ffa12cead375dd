/* What a run keeps of the stages that it passes, for their backward: see _autograd/_stages.py. */
#ifndef RUSH_BINDING_RUN_STAGE_LOG_H
#define RUSH_BINDING_RUN_STAGE_LOG_H

#include "binding/run/variant.h"

extern PyTypeObject rush_stage_log_type;

/* Adds an entry of 8-byte words: the copied operands in row-major order, the numbers, and the
 * stage's own number. It needs no GIL. `*is_first` says that the log has no other of this stage. */
bool rush_log_stage(PyObject *log, const rush_logging *logging, int input_count,
                    const rush_operand *operands, const rush_number *numbers, bool *is_first);

#endif
