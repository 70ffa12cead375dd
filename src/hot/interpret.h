/* Runs a kernel's scalar code without a compiler, with the bits of its vector code. */
#ifndef RUSH_HOT_INTERPRET_H
#define RUSH_HOT_INTERPRET_H

#include "runtime/frame.h"

/* For a band whose kernels can all be inline in a hot function. */
rush_status rush_interpret_band(const rush_frame *frame, const rush_band *band);

#endif
