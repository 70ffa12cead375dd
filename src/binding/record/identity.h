/* Tests of identity. */
#ifndef RUSH_BINDING_RECORD_IDENTITY_H
#define RUSH_BINDING_RECORD_IDENTITY_H

#include "binding/record/recording.h"

/* For `is` between two operands, which may be replaced. */
int rush_test_identity(rush_recording *recording, PyObject **operands);

#endif
