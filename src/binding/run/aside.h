/* Copies of inputs that a checkpoint holds for the next recording. Large ones wait in a file. */
#ifndef RUSH_BINDING_RUN_ASIDE_H
#define RUSH_BINDING_RUN_ASIDE_H

#include "binding/torch/api.h"

/* A new reference. Copies that are given the same `*file` share it; it begins as NULL, and the
 * caller releases it. */
PyObject *rush_put_aside(const rush_array *array, PyObject **file);

/* Into an array with the layout of the original. False if the file cannot be read. */
bool rush_copy_back(const rush_array *array, PyObject *copy);

#endif
