/* Generators and devices other than the CPU, as a recording meets them. */
#ifndef RUSH_BINDING_RECORD_DEVICES_H
#define RUSH_BINDING_RECORD_DEVICES_H

#include "binding/record/compose.h"

/* Before a recording can draw from its generator `number`. */
int rush_visit_generator(rush_recording *recording, int number, PyObject *generator);

/* Calls a function of the lent `devices`, with Py_BuildValue's arguments in a tuple. The recording
 * keeps the result. */
PyObject *rush_ask_devices(rush_recording *recording, const char *function, const char *format,
                           ...);

/* Tells the Python layer what a recording hands on, before it is undone. */
int rush_note_ending(rush_composer *composer);

#endif
