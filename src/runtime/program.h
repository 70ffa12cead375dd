/* A program is a graph with a plan for each block. It grows a path at a time. */
#ifndef RUSH_RUNTIME_PROGRAM_H
#define RUSH_RUNTIME_PROGRAM_H

#include "passes/prepare.h"
#include "runtime/device.h"
#include "runtime/hot.h"

/* A zeroed program is empty, and makes no kernels until `native` is set. */
typedef struct rush_program {
    rush_graph graph;
    bool native;
    bool keeps_bodies;   /* to print them; one with a device always does */
    rush_device *device; /* its own; NULL for the CPU */
    int compiler_runs;
    rush_frozen frozen;

    rush_table crossings; /* the values that pass between blocks, by node */
    rush_table needs;     /* what later blocks want of each block */
    rush_table saved;     /* the members of `saved_inputs` */
    int kept_count, most_cells;
    bool has_joins;
    RUSH_LIST(int) saved_inputs; /* those that some plan saves for undo */
    int revision;                /* changes whenever a frame must grow */
    rush_frame *spare;

    /* Until it is planned again. Without `heat`, the step interpreter runs all of it. */
    rush_heat *heat;                                              /* by block */
    void (*note_hot)(rush_frame *frame, const rush_block *block); /* once its runs are due */
    rush_arena hot_arena;
    _Atomic(int64_t) hot_work; /* nominal nanoseconds in hot functions, since the last was built */
    _Atomic(int64_t) work_beside; /* likewise, in the other programs of the same function */
    int forced_heat;              /* the runs that make a block hot, whatever that costs; or 0 */
    int hot_functions, hot_compiler_runs; /* so far */
} rush_program;

void rush_program_clear(rush_program *program);

/* Plans the blocks that are new, and again each earlier one that they need more from.
 * Nothing may be running. After a failure the program can only be cleared. */
rush_status rush_program_plan(rush_program *program, rush_error *error);

/* Running -------------------------------------------------------------------------------------- */

/* Taking and closing frames of one program must not overlap; running them may. */
rush_frame *rush_frame_take(rush_program *program, rush_host *host);

/* Follows the path that the values choose. On any status but RUSH_OK, everything that the run
 * wrote has been undone. Otherwise frame->block is the path's end. */
rush_status rush_run(rush_frame *frame);

/* Result tensor `number` of a finished run. Its handle lives until the frame is closed. */
void rush_frame_result(const rush_frame *frame, int number, rush_operand *result);

void rush_frame_close(rush_frame *frame);
void rush_frame_free(rush_frame *frame);

#endif
