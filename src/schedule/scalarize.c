#include "schedule/scalarize.h"

#include <math.h>

enum { MOST_ELEMENTS = 16, LONGEST_STRIDE = 1 << 24 };

/* The statements up to which scalars beat a call and its vectors. */
static int most_statements(int elements) { return elements <= 4 ? 1024 : elements <= 8 ? 256 : 48; }

static bool has_fixed_shape(const rush_kernel *kernel) {
    if (kernel->reduced || !rush_dims_constant(&kernel->extents)) return false;
    RUSH_EACH (statement, kernel->statements) {
        if (!statement->offset) continue;
        if (!rush_dims_constant(&statement->strides)) return false;
        for (int d = 0; d < statement->strides.rank; d++)
            if (fabs(rush_typical(statement->strides.at[d])) > LONGEST_STRIDE) return false;
    }
    const double elements = rush_typical_count(&kernel->extents);
    return elements >= 1 && elements <= MOST_ELEMENTS;
}

/* The first iteration in which a statement that varies so has the value that it has in this one. */
static int first_alike(const rush_kernel *kernel, uint32_t varies, int iteration) {
    int first = 0;
    for (int d = kernel->extents.rank - 1, step = 1; d >= 0; d--) {
        const int extent = (int)kernel->extents.at[d]->value.i;
        if (varies >> d & 1) first += iteration / step % extent * step;
        step *= extent;
    }
    return first;
}

static int element_of(const rush_kernel *kernel, const rush_statement *access, int iteration) {
    int element = 0;
    for (int d = kernel->extents.rank - 1; d >= 0; d--) {
        const int extent = (int)kernel->extents.at[d]->value.i;
        element += iteration % extent * (int)access->strides.at[d]->value.i;
        iteration /= extent;
    }
    return element;
}

typedef struct {
    const rush_schedule *schedule;
    const rush_kernel *kernel;
    int elements;
    int16_t *places; /* in the code, by statement and iteration */
    rush_scalar_code code;
} scalarizer;

static rush_scalar_statement instance_of(const scalarizer *work, const rush_statement *statement,
                                         int iteration) {
    rush_exprs *pool = work->schedule->pool;
    rush_scalar_statement made = {(uint8_t)statement->op, (uint8_t)statement->dtype,
                                  (uint8_t)statement->arg_count, .number = statement->number};
    for (int k = 0; k < statement->arg_count; k++)
        made.args[k] = work->places[statement->args[k] * work->elements + iteration];
    if (!statement->offset) return made;
    made.element = element_of(work->kernel, statement, iteration);
    made.number = statement->offset;
    if (!statement->memory) return made;
    made.cell = (int16_t)rush_placement_of(work->schedule, statement->memory)->storage->cell;
    made.number = rush_mul(pool, made.number, rush_int(pool, rush_dtype_size(statement->dtype)));
    return made;
}

static void add_instances(scalarizer *work, const rush_statement *statement) {
    const rush_kernel *kernel = work->kernel;
    int16_t *places = &work->places[(statement - kernel->statements.items) * work->elements];
    for (int i = 0; i < work->elements; i++) {
        const int first = first_alike(kernel, statement->varies, i);
        places[i] = (int16_t)(first < i ? places[first] : work->code.count);
        if (first == i)
            RUSH_PUSH(work->schedule->arena, work->code, instance_of(work, statement, i));
    }
}

rush_scalar_code rush_scalarize(const rush_schedule *schedule, const rush_kernel *kernel) {
    scalarizer work = {.schedule = schedule, .kernel = kernel};
    if (schedule->steps.count > RUSH_MOST_HOT_STEPS || schedule->storages.count > INT16_MAX ||
        !has_fixed_shape(kernel))
        return work.code;
    work.elements = (int)rush_typical_count(&kernel->extents);
    int count = 0;
    RUSH_EACH (statement, kernel->statements) {
        for (int i = 0; i < work.elements; i++)
            count += first_alike(kernel, statement->varies, i) == i;
    }
    if (count > most_statements(work.elements)) return work.code;
    int16_t places[kernel->statements.count * work.elements + 1];
    work.places = places;
    RUSH_RESERVE(schedule->arena, work.code, count);
    for (int stores = 0; stores < 2; stores++) {
        RUSH_EACH (statement, kernel->statements) {
            if ((statement->op == RUSH_OP_STORE) == stores) add_instances(&work, statement);
        }
    }
    return work.code;
}
