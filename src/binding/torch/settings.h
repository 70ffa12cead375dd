/* The settings of the process and the thread that decide what a recording sees. docs/capture.md
 * lists all of PyTorch's, and how the others are dealt with. */
#ifndef RUSH_BINDING_TORCH_SETTINGS_H
#define RUSH_BINDING_TORCH_SETTINGS_H

#include "binding/torch/api.h"

/* Finds PyTorch's getters in `library`. */
int rush_settings_start(void *library);

/* A number that differs if any of the settings does. */
uint64_t rush_current_settings(void);

#endif
