/* The instruction hook. */
#ifndef RUSH_BINDING_RECORD_HOOK_H
#define RUSH_BINDING_RECORD_HOOK_H

#include "binding/record/recording.h"

/* How the hook treats a frame of Python code. */
typedef enum {
    RUSH_CODE_FOLLOWED,
    RUSH_CODE_SKIPPED,    /* but the functions that it calls are judged for themselves */
    RUSH_CODE_UNRECORDED, /* with all that it calls */
    /* Where C calls it, it is an operator's kernel: only the operators that it calls are seen. */
    RUSH_CODE_KERNEL,
} rush_frame_policy;

int rush_hook(PyObject *recording, PyFrameObject *frame, int event, PyObject *argument);

#endif
