/* What a program on a GPU shares with the rest of the binding. */
#ifndef RUSH_BINDING_RUN_GPU_H
#define RUSH_BINDING_RUN_GPU_H

#include "binding/torch/api.h"

/* A new reference to a generator with the very same state. Setting a CUDA generator's offset or
 * state also makes cuDNN reseed its RNN dropout, which a draw does not; setting the twin's does not
 * either. A device that has no twins gives the generator itself. */
PyObject *rush_generator_twin(PyObject *generator);

/* For the extension's module. */
extern PyMethodDef rush_device_functions[];

#endif
