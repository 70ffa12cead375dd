/* Hot functions: blocks that run often, printed together as one C function by src/hot. One takes
 * over at a join or at the root, and hands back after any of its blocks. Both ways give the same
 * bits, so a run may change between them whenever it likes. */
#ifndef RUSH_RUNTIME_HOT_H
#define RUSH_RUNTIME_HOT_H

#include "kernels/generator.h"
#include "runtime/frame.h"
#include "runtime/prelude/state.h"

typedef struct {
    rush_hot_code *code;
    RUSH_LIST(const rush_block *) blocks;  /* with its joins, or the root, by the code's numbers */
    RUSH_LIST(const rush_block *) jumpers; /* by tally */
    const rush_address *addresses;
    int join_count, most_parameters, most_exports;
    int temporary_bytes, lasting_bytes;
    int enough_jumps;   /* that take a fraction of a millisecond */
    int work_of_a_jump; /* in nanoseconds, roughly */
} rush_hot_function;

typedef struct {
    const rush_hot_function *function;
    int block; /* the code's number for it */
} rush_hot_entry;

/* Of one block. Runs share it without a lock, since a count that is lost changes no result. */
typedef struct {
    _Atomic(const rush_hot_entry *) entry;
    _Atomic(int64_t) runs; /* by the step interpreter, since it was last printed */
    _Atomic(int64_t) due;  /* the runs at which to think of printing it */
    bool is_printed;
} rush_heat;

/* One call of a function, which knows only the `state`. */
typedef struct {
    rush_hot_state state;
    rush_frame *frame;
    const rush_hot_function *function;
    rush_status failure;
    rush_cell *held; /* the parameters that it began with */
    int held_count;
} rush_hot_run;

enum { RUSH_MOST_LOCAL_ELEMENTS = 8 }; /* of a value that the code keeps in variables */

/* The code's failures are negative. Step -1 is none of the block's. */
static inline int rush_hot_failure(int block, int step, bool lacks_number) {
    return ~((block * (RUSH_MOST_HOT_STEPS + 1) + step + 1) * 2 + lacks_number);
}

/* Runs hot functions from the frame's block, if any begins there, and leaves the frame as the step
 * interpreter would have. */
rush_status rush_run_hot(rush_frame *frame);

/* As take_step, for a matmul whose sizes and strides are constants. */
bool rush_hot_multiply(rush_hot_state *state, int block, int number, rush_product_memo *memo);

/* For the operations on numbers that the code does not spell out. */
bool rush_hot_apply(int op, bool on_reals, rush_number a, rush_number b, rush_number *out);

#endif
