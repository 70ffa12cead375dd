#include "runtime/group.h"

#include <string.h>

bool rush_member_ends(const rush_group_run *group, int member, double start, rush_status status) {
    rush_member_outcome *outcome = &group->outcomes[member];
    if (group->timed) outcome->nanoseconds += (long long)(1e9 * (rush_seconds() - start));
    if (status != RUSH_OK) outcome->status = status;
    return status == RUSH_OK;
}

rush_status rush_run_group(rush_frame *frame, const rush_step **step) {
    const rush_step *head = *step;
    rush_stopwatch *watch = rush_thread_stopwatch;
    rush_member_outcome outcomes[head->number];
    memset(outcomes, 0, sizeof outcomes);
    rush_group_run group = {frame, head, head + 1, head->number, 1, outcomes, watch};
    if (!(head->chain ? rush_run_chain(&group) : rush_run_bundle(&group))) return RUSH_OK;
    for (int k = 0; k < group.count; k++) {
        *step = &group.members[k];
        if (watch)
            rush_add_lap(watch, *step, 1e-9 * (double)outcomes[k].nanoseconds / group.workers);
        if (outcomes[k].status != RUSH_OK) return (rush_status)outcomes[k].status;
    }
    return RUSH_OK;
}
