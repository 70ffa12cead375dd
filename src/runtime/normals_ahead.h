/* Serial normal draws, a vector at a time. Eager's come from libm, whose bits no vector code has.
 * But an f32 only needs a close estimate, unless that is next to a tie. So estimates are made from
 * words that the generator has not given out yet, and it catches up with those that were used. */
#ifndef RUSH_RUNTIME_NORMALS_AHEAD_H
#define RUSH_RUNTIME_NORMALS_AHEAD_H

#include "runtime/hot.h"

/* The next value, for rush_take_normal when it has no estimate that will do. It makes more. */
float rush_take_normal_slowly(rush_normals_ahead *ahead, rush_torch_generator *generator,
                              double mean, double deviation);

#endif
