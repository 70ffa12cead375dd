/* How one step departs from the fixed rules, once autotuning has timed the alternatives. */
#ifndef RUSH_KERNELS_CHOICE_H
#define RUSH_KERNELS_CHOICE_H

#include <stdbool.h>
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

/* Cut by rows, each part of a product goes through all of b. Cut by columns, the rows of a and c
 * pass between cores, because the kernels before and after a product share out rows. */
static inline bool rush_is_cheaper_by_rows(double m, double n, double k, int parts) {
    enum { FEWEST_ROWS = 17, CROSSING_COST = 4 }; /* over that of packing an element of b */
    return m >= FEWEST_ROWS && CROSSING_COST * m * (k + n) > parts * k * n;
}

static inline int64_t rush_chosen_tile(rush_choice choice, int64_t usual) {
    return choice.tile < 0 ? usual >> -choice.tile : usual << choice.tile;
}

#endif
