/* What a native run keeps track of across its jumps. */
#ifndef RUSH_BINDING_RUN_EXIT_STATE_H
#define RUSH_BINDING_RUN_EXIT_STATE_H

#include "binding/run/host.h"

/* A run that ends at an open exit gives the next recording a route. That is a dict of the numbers
 * which the run read before its first jump, by symbol; the recording takes them for its own, and so
 * departs exactly where the run stopped, even if eager rounds the other way. With jumps there is
 * more: "jumps"     how many "arrivals"  bytes: for each join, the last jump that entered it
 * Running again with those adds, by the count of jumps so far:
 *   "numbers"      such a dict for the stretch that follows
 *   "checkpoints"  the state at the last arrival at the join just entered, where that is far ahead:
 *                  (join, jumps, numbers, tensors, {input: copy}, {generator:
 * bytes})
 */
typedef struct {
    rush_python_host host;
    int64_t jumps, nodes;
    int64_t *arrivals; /* by join */
    bool *written;     /* by input: an earlier stretch has written it */
    int64_t next_poll;
    bool interrupted; /* a signal handler has raised */
    PyObject *commit; /* with which the run has left a loop: see binding/run/snapshot.h */

    const int64_t *last_arrivals; /* of the run before, if this one is for the route */
    PyObject *numbers, *checkpoints;
    int64_t skips_from, skips_to;
} rush_exit_state;

/* Once the guards hold. False if there is no memory. */
bool rush_exit_state_begin(rush_exit_state *exit_state);

/* Since the last jump. The end of the stretch counts as one. */
int64_t rush_nodes_run(const rush_frame *frame);

/* After an open exit. */
PyObject *rush_exit_state_route(const rush_exit_state *exit_state, const rush_frame *frame);

#endif
