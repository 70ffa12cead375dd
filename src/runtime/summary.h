/* What reports say about a kernel, which outlasts its statements. */
#ifndef RUSH_RUNTIME_SUMMARY_H
#define RUSH_RUNTIME_SUMMARY_H

#include "schedule/schedule.h"

typedef struct {
    RUSH_LIST(rush_op) operations;  /* without loads, stores and fills */
    RUSH_LIST(rush_origin) origins; /* distinct; empty only for a kernel that does nothing */
    rush_dtype dtype;
} rush_summary;

rush_summary rush_summarize(const rush_schedule *schedule, const rush_kernel *kernel);

#endif
