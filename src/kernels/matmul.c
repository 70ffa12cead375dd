/* Matmul picks the cheapest way to take one product, and divides the batch among the threads.
 * The choice looks at sizes and strides alone, so the bits never depend on the thread count. */
#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "kernels/library.h"
#include "kernels/product.h"
#include "kernels/routines.h"
#include "support/dtype.h"
#include "support/memory.h"
#include "support/threads.h"

/* Costs are counted in vector multiply-adds. These are the costs of other work on one vector. */
enum {
    STORE_COST = 2,
    TRANSPOSE_COST = 5,
    REDUCE_COST = 4,
    SCALAR_COPY_COST = 2,
    SCRATCH_COST = 100
};
/* A tile only one vector wide needs a load for each multiply-add. */
static const double LOAD_BOUND = 1.5;
static const double NANOSECONDS_PER_COST = 0.15, NANOSECONDS_PER_BYTE = 0.02;

/* A large b that meets few rows of a is read in place, this many of its rows side by side. */
enum { FEW_ROWS = 16, STREAMED_RUN = 16, STREAMED_BYTES = 256 << 10 };

typedef struct {
    const rush_routine_call *call;
    const rush_product_kernels *kernels;
    rush_product_method *method;
    rush_product product; /* the first of the batch */
    bool transposed;      /* it is c^T = b^T a^T */
    double cost;
    int batch_rank;
    int64_t batch_count, item_size;
    atomic_bool failed;
} matmul_job;

static rush_matrix last_matrix(const rush_array *array) {
    int rows = array->rank - 2, columns = array->rank - 1;
    return (rush_matrix){array->data, array->strides[rows], array->strides[columns]};
}

/* The stride of a dimension of size one is free, and 1 is the one that every kernel likes. */
static void prefer_unit_strides(rush_product *p) {
    if (p->m == 1) p->a.down = p->c.down = 1;
    if (p->n == 1) p->b.across = p->c.across = 1;
    if (p->k == 1) p->a.across = p->b.down = 1;
}

/* Evenly spaced matrices that meet the same b are one taller matrix. */
static void fold_batch_into_rows(matmul_job *job) {
    const rush_array *a = &job->call->inputs[0], *b = &job->call->inputs[1];
    rush_product *p = &job->product;
    for (; job->batch_rank > 0; job->batch_rank--) {
        int d = job->batch_rank - 1;
        if (a->sizes[d] == 1) continue;
        if (b->strides[d] != 0 || (p->m > 1 && a->strides[d] != p->m * p->a.down)) return;
        if (p->m == 1) p->a.down = a->strides[d];
        p->m *= a->sizes[d];
    }
}

static double vectors_in(int64_t count, int lanes) {
    return (double)((count + lanes - 1) >> __builtin_ctz((unsigned)lanes));
}

static double packing_cost(rush_matrix source, int64_t rows, int64_t columns, int lanes) {
    if (source.across == 1) return 0;
    if (source.down != 1 || rows == 1) return (double)rows * (double)columns * SCALAR_COPY_COST;
    return vectors_in(rows, lanes) * vectors_in(columns, lanes) * lanes * TRANSPOSE_COST;
}

static double cost_by_rows(const rush_product *p, int lanes) {
    /* With fewer than eight sums in flight, each multiply-add waits for the one before it. */
    double sums = RUSH_MAX(8, (double)p->m * vectors_in(p->n, lanes));
    if (p->n <= lanes) sums *= LOAD_BOUND;
    return sums * (double)(p->k + STORE_COST) + packing_cost(p->b, p->k, p->n, lanes) +
           2 * packing_cost(p->c, p->m, p->n, lanes);
}

static double cost_by_dots(const rush_product *p, int lanes) {
    if (p->b.down != 1 || p->m > p->n || p->m > FEW_ROWS) return INFINITY;
    return (double)p->m * (double)p->n * (vectors_in(p->k, lanes) + REDUCE_COST) +
           packing_cost(p->a, p->m, p->k, lanes);
}

static double cost_by_groups(const rush_product *p, int lanes, int group) {
    if (p->b.down != 1 || p->m > p->n || p->m > 3 * FEW_ROWS) return INFINITY;
    double bands = vectors_in(p->m * group, lanes), steps = vectors_in(p->k, group);
    double packing = p->a.across == 1 ? steps : (double)p->k;
    if (bands == 1) bands = LOAD_BOUND;
    return bands * (double)rush_round_up(p->n, 8) * (steps + 2 * REDUCE_COST) +
           (double)p->m * packing * SCALAR_COPY_COST + SCRATCH_COST;
}

static double cost_by_panels(const matmul_job *job) {
    rush_product p = job->product;
    /* Short runs need subtotals from here on, and a lone row is quicker from wherever b lies. */
    if (job->call->input_count < 3 || p.m < 2 ||
        (RUSH_MIN(p.m, p.n) <= RUSH_THIN && p.k > RUSH_MOST_SHORT_TERMS))
        return INFINITY;
    p.b.across = 1;
    return cost_by_rows(&p, job->kernels->lanes) - 1;
}

static void choose_method(matmul_job *job) {
    const rush_product *p = &job->product;
    const rush_product turned = {rush_transposed(p->b),
                                 rush_transposed(p->a),
                                 rush_transposed(p->c),
                                 p->n,
                                 p->m,
                                 p->k,
                                 p->run};
    const rush_product_kernels *kernels = job->kernels;
    int lanes = kernels->lanes, group = job->item_size == 4 ? 4 : 2;
    const struct {
        rush_product_method *method;
        double cost;
    } ways[] = {
        [RUSH_METHOD_BY_RULE] = {NULL, INFINITY},
        [RUSH_BY_ROWS] = {kernels->by_rows, cost_by_rows(p, lanes)},
        [RUSH_BY_ROWS_TURNED] = {kernels->by_rows, cost_by_rows(&turned, lanes)},
        [RUSH_BY_DOTS] = {kernels->by_dots, cost_by_dots(p, lanes)},
        [RUSH_BY_DOTS_TURNED] = {kernels->by_dots, cost_by_dots(&turned, lanes)},
        [RUSH_BY_GROUPS] = {kernels->by_groups, cost_by_groups(p, lanes, group)},
        [RUSH_BY_GROUPS_TURNED] = {kernels->by_groups, cost_by_groups(&turned, lanes, group)},
        [RUSH_BY_PANELS] = {kernels->by_panels, cost_by_panels(job)},
    };
    rush_method best = RUSH_BY_ROWS, chosen = (rush_method)job->call->choice.method;
    for (rush_method way = best + 1; way <= RUSH_BY_PANELS; way++)
        if (ways[way].cost < ways[best].cost) best = way;
    job->cost = ways[best].cost;
    if (chosen == RUSH_BY_LIBRARY && job->item_size == 4 && rush_library_takes(p)) {
        job->method = rush_multiply_by_library;
        return;
    }
    if (chosen != RUSH_BY_LIBRARY && ways[chosen].cost < INFINITY) best = chosen;
    job->method = ways[best].method;

    job->transposed =
        best == RUSH_BY_ROWS_TURNED || best == RUSH_BY_DOTS_TURNED || best == RUSH_BY_GROUPS_TURNED;
    if (job->transposed) job->product = turned;
    if (best == RUSH_BY_PANELS)
        job->product.b =
            (rush_matrix){job->call->inputs[2].data, kernels->panel, p->k * kernels->panel};
    if (RUSH_MIN(p->m, p->n) <= RUSH_THIN) job->product.run = RUSH_SHORT_RUN;
    if (best != RUSH_BY_PANELS && p->m <= FEW_ROWS && p->b.across == 1 &&
        p->n > job->kernels->panel && p->k * p->n * job->item_size > STREAMED_BYTES)
        job->product.run = STREAMED_RUN;
}

static void advance(const matmul_job *job, rush_matrix *matrix, int64_t elements) {
    matrix->data = (char *)matrix->data + elements * job->item_size;
}

static rush_product product_in_batch(const matmul_job *job, int64_t index) {
    const rush_array *a = &job->call->inputs[job->transposed];
    const rush_array *b = &job->call->inputs[!job->transposed];
    rush_product p = job->product;
    advance(job, &p.c, index * p.m * p.n);
    for (int d = job->batch_rank - 1; index > 0; d--) {
        int64_t position = d ? index % a->sizes[d] : index;
        index = d ? index / a->sizes[d] : 0;
        advance(job, &p.a, position * a->strides[d]);
        advance(job, &p.b, position * b->strides[d]);
    }
    return p;
}

/* Cuts off a part of the product. Where rows are not cheaper, columns are cut first. */
static void keep_part(const matmul_job *job, rush_product *p, int part, int parts) {
    int64_t unit = job->kernels->panel, panels = rush_divide_up(p->n, unit);
    int across = parts;
    while (across > 1 && (parts % across || (panels < 4 * across && panels % across) ||
                          p->m * across > 8 * p->n * (parts / across)))
        across--;
    bool packed = job->method == job->kernels->by_panels;
    if (p->m <= FEW_ROWS && p->m < p->n) {
        across = parts;
        if (!packed) unit = p->n >= parts * job->kernels->lanes ? job->kernels->lanes : 1;
    }
    if (rush_is_cheaper_by_rows((double)p->m, (double)p->n, (double)p->k, parts)) across = 1;
    if (job->call->choice.split == RUSH_SPLIT_ROWS) across = 1;
    if (job->call->choice.split == RUSH_SPLIT_COLUMNS) across = parts;
    int64_t units = rush_divide_up(p->n, unit);
    int64_t column = RUSH_MIN(p->n, unit * rush_share(units, part % across, across));
    int64_t row = rush_share(p->m, part / across, parts / across);
    p->n = RUSH_MIN(p->n, unit * rush_share(units, part % across + 1, across)) - column;
    p->m = rush_share(p->m, part / across + 1, parts / across) - row;
    if (p->m == 0 || p->n == 0) return;
    advance(job, &p->a, row * p->a.down);
    advance(job, &p->b, (packed ? column / unit : column) * p->b.across);
    advance(job, &p->c, row * p->c.down + column * p->c.across);
}

/* Each worker takes as many whole products as the others, and a part of each one left over. */
static void multiply_share(void *context, int worker, int workers) {
    matmul_job *job = context;
    int64_t each = job->batch_count / workers;
    for (int64_t index = worker * each; index < (worker + 1) * each; index++) {
        rush_product p = product_in_batch(job, index);
        if (!job->method(&p)) job->failed = true;
    }
    int left = (int)(job->batch_count - each * workers);
    if (left == 0) return;
    int which = worker % left, parts = (workers - which + left - 1) / left;
    rush_product p = product_in_batch(job, each * workers + which);
    keep_part(job, &p, worker / left, parts);
    if (p.m > 0 && p.n > 0 && !job->method(&p)) job->failed = true;
}

/* The method was chosen for the whole product, so these rows get the bits that they have in it. */
static rush_status multiply_rows(const matmul_job *job, int64_t first, int64_t end) {
    const int64_t m = job->transposed ? job->product.n : job->product.m;
    for (int64_t count; first < end; first += count) {
        rush_product p = product_in_batch(job, first / m);
        const int64_t row = first % m;
        count = RUSH_MIN(m - row, end - first);
        if (job->transposed) {
            p.n = count;
            advance(job, &p.b, row * p.b.across);
            advance(job, &p.c, row * p.c.across);
        } else {
            p.m = count;
            advance(job, &p.a, row * p.a.down);
            advance(job, &p.c, row * p.c.down);
        }
        if (!job->method(&p)) return RUSH_NO_MEMORY;
    }
    return RUSH_OK;
}

static int workers_for(const matmul_job *job) {
    const rush_product *p = &job->product;
    double bytes = (double)((p->m + p->n) * job->item_size) * (double)p->k;
    if (job->method == rush_multiply_by_library) return 1; /* it starts threads of its own */
    return rush_chosen_workers(
        job->call->choice, (double)job->batch_count *
                               (job->cost * NANOSECONDS_PER_COST + bytes * NANOSECONDS_PER_BYTE));
}

rush_status rush_matmul_by(const rush_product_kernels *kernels, const rush_routine_call *call) {
    const rush_array *a = &call->inputs[0], *b = &call->inputs[1], *c = call->result;
    int rank = c->rank;
    int64_t m = c->sizes[rank - 2], n = c->sizes[rank - 1], k = a->sizes[rank - 1];
    int64_t count = rush_array_count(c);
    if (count == 0) return RUSH_OK;
    if (k == 0) {
        memset(c->data, 0, (size_t)(count * rush_dtype_size(c->dtype)));
        return RUSH_OK;
    }
    matmul_job job;
    job.call = call;
    job.kernels = kernels;
    job.product =
        (rush_product){last_matrix(a), last_matrix(b), {c->data, n, 1}, m, n, k, RUSH_LONGEST_RUN};
    job.item_size = rush_dtype_size(c->dtype);
    job.batch_rank = rank - 2;
    fold_batch_into_rows(&job);
    job.batch_count = 1;
    for (int d = 0; d < job.batch_rank; d++) job.batch_count *= c->sizes[d];
    prefer_unit_strides(&job.product);
    choose_method(&job);
    if (call->end_row) return multiply_rows(&job, call->first_row, call->end_row);
    int workers = workers_for(&job);
    if (workers == 1 && job.batch_count == 1) {
        const int right = job.method == kernels->by_panels ? 2 : !job.transposed;
        if (call->chosen)
            *call->chosen = (rush_chosen_product){job.method, job.product, job.transposed, right};
        return job.method(&job.product) ? RUSH_OK : RUSH_NO_MEMORY;
    }
    atomic_init(&job.failed, false);
    rush_parallel(workers, multiply_share, &job);
    return job.failed ? RUSH_NO_MEMORY : RUSH_OK;
}

rush_status rush_matmul(const rush_routine_call *call) {
    return rush_matmul_by(call->result->dtype == RUSH_F32 ? RUSH_FOR_THIS_CPU(rush_product_f32)
                                                          : RUSH_FOR_THIS_CPU(rush_product_f64),
                          call);
}
