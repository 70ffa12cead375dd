/* Objects that end during the call. */
#ifndef RUSH_BINDING_RECORD_FINALIZERS_H
#define RUSH_BINDING_RECORD_FINALIZERS_H

#include "binding/record/recording.h"

/* For the older objects that the call's writes let go of. */
int rush_guard_finalizers(rush_recording *recording);

#endif
