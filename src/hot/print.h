/* Prints blocks that run often as one C function, which runtime/hot.h runs. A loop such as
 *
 *     join b2(s0: int, %2.1: f32[1]):
 *     block b3 after b2 if s0 < 1000:
 *         %3.0: f32[1] = mul %2.1, %2.1
 *         jump b2(s0 + 1, %3.0)
 *
 * comes out much as
 *
 *     join_0:
 *         if (!(n0 < 1000)) goto leave_0;
 *         t2[0] = t1[0] * t1[0];
 *         n0 = n0 + 1, t1[0] = t2[0];
 *         goto join_0;
 *
 * Small values are C variables, and steps on them are scalar code. Other steps are calls. Wherever
 * a run takes a side that has not been printed, the function hands its values back and returns. */
#ifndef RUSH_HOT_PRINT_H
#define RUSH_HOT_PRINT_H

#include "runtime/program.h"

/* What one of the function's addresses stands for. An export needs its name. */
typedef struct {
    rush_address address;
    const char *name;          /* of a function of the runtime's or of libm's, or else one of: */
    const rush_launch *launch; /* its kernel */
    const rush_link *constant;
    rush_op op; /* from kernels/elementary.h, on `dtype` */
    rush_dtype dtype;
    bool is_real; /* it is no address but a number */
} rush_reference;

/* In nominal nanoseconds, for one of the function's blocks. */
typedef struct {
    double gain, work; /* of a run: over the step interpreter, and what is left */
    bool is_entry;
} rush_printed_block;

typedef struct {
    rush_hot_function function; /* without its code and its addresses */
    const char *definition;     /* all that follows the function's name */
    RUSH_LIST(rush_reference) references;
    RUSH_LIST(rush_printed_block) blocks;
    bool has_loop;
} rush_hot_source;

/* The nominal nanoseconds of a run, without the steps whose work cannot be told beforehand. */
double rush_known_work(const rush_block *block);

typedef bool rush_block_filter(const void *context, const rush_block *block);

/* Prints the wanted blocks that a run can reach from `start`, a join or the root, without passing
 * one that cannot be printed. All of the result lies in the arena. */
rush_hot_source rush_print_hot(rush_arena *arena, const rush_program *program,
                               const rush_block *start, rush_block_filter *is_wanted,
                               const void *context);

#endif
