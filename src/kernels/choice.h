/* How one step departs from the fixed rules, once autotuning has timed the alternatives. */
#ifndef RUSH_KERNELS_CHOICE_H
#define RUSH_KERNELS_CHOICE_H

#include <stdint.h>

#include "support/threads.h"

/* A product may be taken as given, or turned into c^T = b^T a^T. */
typedef enum {
    RUSH_METHOD_BY_RULE,
    RUSH_BY_ROWS,
    RUSH_BY_ROWS_TURNED,
    RUSH_BY_DOTS,
    RUSH_BY_DOTS_TURNED,
    RUSH_BY_GROUPS,
    RUSH_BY_GROUPS_TURNED,
    RUSH_BY_PANELS,
    RUSH_BY_LIBRARY,
    RUSH_METHOD_COUNT
} rush_method;

typedef enum {
    RUSH_SPLIT_BY_RULE,
    RUSH_ONE_THREAD,
    RUSH_EVERY_THREAD,
    RUSH_SPLIT_ROWS, /* among every thread, as are the columns */
    RUSH_SPLIT_COLUMNS,
    RUSH_SPLIT_COUNT
} rush_split;

/* All zeros leave everything to the rules, as does a method that does not suit the operands. */
typedef struct {
    int8_t method, split;
    int8_t tile; /* tiles are 2 to this power times their usual size */
} rush_choice;

static inline int rush_chosen_workers(rush_choice choice, double nanoseconds) {
    if (choice.split == RUSH_ONE_THREAD) return 1;
    return rush_workers_for(choice.split ? __builtin_inf() : nanoseconds);
}

static inline int64_t rush_chosen_tile(rush_choice choice, int64_t usual) {
    return choice.tile < 0 ? usual >> -choice.tile : usual << choice.tile;
}

#endif
