/* Steps that share one parallel region: chains and bundles. */
#ifndef RUSH_RUNTIME_GROUP_H
#define RUSH_RUNTIME_GROUP_H

#include <stdatomic.h>

#include "runtime/frame.h"

typedef struct {
    atomic_int status;
    atomic_llong nanoseconds; /* on all workers together, while a stopwatch runs */
} rush_member_outcome;

typedef struct {
    rush_frame *frame;
    const rush_step *head, *members;
    int count, workers;
    rush_member_outcome *outcomes;
    bool timed;
} rush_group_run;

static inline bool rush_heads_group(const rush_step *step) {
    return step->kind == RUSH_STEP_CHAIN || step->kind == RUSH_STEP_BUNDLE;
}

/* If it runs the members, it moves `*step` on to the last of them, or to one that has failed. */
rush_status rush_run_group(rush_frame *frame, const rush_step **step);

/* Each sets `workers` and runs the members. False if they had better run one by one. */
bool rush_run_chain(rush_group_run *group);
bool rush_run_bundle(rush_group_run *group);

/* A worker calls these around its work on a member. The second is false if that has failed. */
static inline double rush_member_begins(const rush_group_run *group) {
    return group->timed ? rush_seconds() : 0;
}

bool rush_member_ends(const rush_group_run *group, int member, double start, rush_status status);

#endif
