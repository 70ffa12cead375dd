#include "schedule/slabs.h"

bool rush_is_exact_multiple(rush_exprs *pool, const rush_expr *a, const rush_expr *b) {
    return a == b || (!rush_is(b, 0) && rush_is(rush_expr2(pool, RUSH_EXPR_MOD, a, b), 0));
}

const rush_expr *rush_common_units(rush_exprs *pool, const rush_expr *a, const rush_expr *b) {
    if (rush_is_exact_multiple(pool, b, a)) return a;
    return rush_is_exact_multiple(pool, a, b) ? b : NULL;
}

/* All of the access is in bounds, so if the rows span the memory, each stays within its slab. */
bool rush_goes_by_slabs(rush_exprs *pool, const rush_kernel *kernel, const rush_statement *access) {
    if (access->op == RUSH_OP_LOAD && access->arg_count) return false;
    const rush_expr *extent = rush_dims_product(pool, &access->memory->sizes);
    if (access->dtype != access->memory->dtype ||
        !rush_is_gapless(pool, &access->memory->sizes, &access->memory->strides))
        return false;
    for (int d = 0; d < kernel->extents.rank; d++) {
        if (access->strides.at[d]->low < 0) return false;
        if (d >= kernel->row_loops) continue;
        if (rush_mul(pool, access->strides.at[d], kernel->extents.at[d]) != extent) return false;
        extent = access->strides.at[d];
    }
    return true;
}

bool rush_can_follow(const rush_schedule *schedule, const rush_kernel *earlier,
                     const rush_kernel *kernel, bool *shares) {
    RUSH_EACH (access, kernel->statements) {
        const rush_storage *storage = rush_storage_of(schedule, access);
        if (!storage) continue;
        RUSH_EACH (other, earlier->statements) {
            if (rush_storage_of(schedule, other) != storage) continue;
            *shares = true;
            if ((rush_statement_writes(access) || rush_statement_writes(other)) &&
                !(rush_goes_by_slabs(schedule->pool, kernel, access) &&
                  rush_goes_by_slabs(schedule->pool, earlier, other)))
                return false;
        }
    }
    return true;
}

bool rush_keeps_to_slabs(const rush_schedule *schedule, const rush_scheduled *step,
                         const rush_kernel *kernel, const rush_storage *storage) {
    RUSH_EACH (node, step->made) {
        const rush_placement *placement = rush_placement_of(schedule, *node);
        if (placement->copies_base && placement->storage == storage) return false;
    }
    RUSH_EACH (access, kernel->statements) {
        if (rush_storage_of(schedule, access) == storage &&
            !rush_goes_by_slabs(schedule->pool, kernel, access))
            return false;
    }
    return true;
}

bool rush_needs_preparation(const rush_schedule *schedule, const rush_scheduled *step) {
    RUSH_EACH (node, step->made) {
        const rush_placement *placement = rush_placement_of(schedule, *node);
        if (placement->copies_base || ((*node)->op == RUSH_OP_UPDATE && placement->storage &&
                                       placement->storage->overwritten))
            return true;
    }
    return false;
}

bool rush_is_worth_tiling(const rush_dims *extents) {
    return !rush_dims_constant(extents) || rush_typical_count(extents) >= RUSH_SMALL_COUNT;
}
