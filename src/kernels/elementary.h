/* The elementary functions of kernels/vector on one number, for code that has no vectors. */
#ifndef RUSH_KERNELS_ELEMENTARY_H
#define RUSH_KERNELS_ELEMENTARY_H

#include "ir/ops.h"
#include "support/isa.h"

/* By op, on f32 and on f64. Each takes the op's inputs. Both are NULL for an op that has none. */
typedef struct {
    void (*functions[RUSH_OP_COUNT][2])(void);
} rush_elementary_functions;

RUSH_DECLARE_PER_ISA(const rush_elementary_functions, rush_elementary);

#endif
