/* Fitting a caller's arrays to a graph's inputs. `values` is a frame's. */
#ifndef RUSH_RUNTIME_INPUTS_H
#define RUSH_RUNTIME_INPUTS_H

#include "ir/graph.h"

/* Gives the input's free sizes and strides their values. False for another dtype or rank. */
bool rush_bind_input(const rush_input *input, const rush_array *array, rush_number *values);

/* Once every input and number is bound: whether the array has the input's layout. */
bool rush_input_fits(const rush_input *input, const rush_array *array, rush_number *values);

/* Evaluates a size or a stride with all its operands, and compares it. */
bool rush_evaluates_to(const rush_expr *expr, int64_t value, rush_number *values);

#endif
