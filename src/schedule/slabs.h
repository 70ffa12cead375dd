/* Steps may run a few rows at a time when everything that they write is touched slab by slab: the
 * same fraction of each step's rows touches the same stretch of that memory, and no other. */
#ifndef RUSH_SCHEDULE_SLABS_H
#define RUSH_SCHEDULE_SLABS_H

#include "schedule/schedule.h"

bool rush_is_exact_multiple(rush_exprs *pool, const rush_expr *a, const rush_expr *b);

/* Whichever of the two divides the other, or NULL. */
const rush_expr *rush_common_units(rush_exprs *pool, const rush_expr *a, const rush_expr *b);

/* NULL for a statement that touches no memory. */
static inline rush_storage *rush_storage_of(const rush_schedule *schedule,
                                            const rush_statement *statement) {
    return statement->memory ? rush_placement_of(schedule, statement->memory)->storage : NULL;
}

bool rush_goes_by_slabs(rush_exprs *pool, const rush_kernel *kernel, const rush_statement *access);

/* Whether `kernel` may follow `earlier` slab by slab; notes if the two share memory. */
bool rush_can_follow(const rush_schedule *schedule, const rush_kernel *earlier,
                     const rush_kernel *kernel, bool *shares);

/* Whether the step, whose accesses `kernel` has, touches the storage by slabs alone. */
bool rush_keeps_to_slabs(const rush_schedule *schedule, const rush_scheduled *step,
                         const rush_kernel *kernel, const rush_storage *storage);

/* Whether the copy of a base, or the saving of an input, must come just before the step. */
bool rush_needs_preparation(const rush_schedule *schedule, const rush_scheduled *step);

/* Whether that many elements are too many to stay in cache without help, or may be. */
bool rush_is_worth_tiling(const rush_dims *extents);

#endif
