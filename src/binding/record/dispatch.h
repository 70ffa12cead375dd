/* Recording an ATen call. */
#ifndef RUSH_BINDING_RECORD_DISPATCH_H
#define RUSH_BINDING_RECORD_DISPATCH_H

#include "binding/record/recording.h"

/* What the Python layer has found out about an operator. */
typedef enum {
    RUSH_OPERATOR_ATEN = 1 << 0,
    RUSH_OPERATOR_RANDOM = 1 << 1,
    RUSH_OPERATOR_SIZES_FOLLOW_DATA = 1 << 2,
    RUSH_OPERATOR_CHANGES_LAYOUT = 1 << 3,
    RUSH_OPERATOR_RESIZES = 1 << 4,
    /* A result in an operand's memory depends on layouts and numbers alone. */
    RUSH_OPERATOR_MAY_VIEW = 1 << 5,
    RUSH_OPERATOR_GIVES_SYMINTS = 1 << 6,
} rush_operator_trait;

PyObject *rush_method_dispatch(rush_recording *recording, PyObject *arguments);

#endif
