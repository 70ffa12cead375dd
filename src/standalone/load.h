/* An exported function's weights file, from which each instance takes its state. */
#ifndef RUSH_STANDALONE_LOAD_H
#define RUSH_STANDALONE_LOAD_H

#include "standalone/standalone.h"

/* The notes in its metadata. */
#define RUSH_VERSION_NOTE "rushlight.version"
#define RUSH_PROGRAM_NOTE "rushlight.program"
#define RUSH_FINGERPRINT_NOTE "rushlight.fingerprint"

#define RUSH_WEIGHTS_VERSION "1"

/* Whether the file has the field, and as what type. The data is that of a tensor or a number. */
bool rush_saved_form(rush_field *field, rush_array *form);

/* On failure `*instance` is NULL. A program that saves nothing needs no bytes, and no path. */
rush_standalone_status rush_standalone_load(const rush_interface *interface, const void *bytes,
                                            size_t size, rush_standalone **instance,
                                            rush_error *error);
rush_standalone_status rush_standalone_open(const rush_interface *interface, const char *path,
                                            rush_standalone **instance, rush_error *error);

#endif
