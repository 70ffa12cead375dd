/* A kernel of a few elements as straight scalar code, which hot functions print inline. */
#ifndef RUSH_SCHEDULE_SCALARIZE_H
#define RUSH_SCHEDULE_SCALARIZE_H

#include "schedule/schedule.h"

/* One statement in one iteration. */
typedef struct {
    uint8_t op, dtype, arg_count;
    int16_t args[3];
    int16_t cell;            /* of a LOAD or a STORE */
    int32_t element;         /* counted from `number` */
    const rush_expr *number; /* a FILL's, an IOTA's first, or an access's offset in bytes */
} rush_scalar_statement;

typedef RUSH_LIST(rush_scalar_statement) rush_scalar_code;

enum { RUSH_MOST_HOT_STEPS = 510 }; /* of a block that may be printed */

/* The stores come last. Empty if the kernel is too large, or reduces, or has sizes that vary. */
rush_scalar_code rush_scalarize(const rush_schedule *schedule, const rush_kernel *kernel);

#endif
