/* Attention cuts each head into blocks of queries, and divides the blocks among the threads. */
#include <stdatomic.h>
#include <string.h>

#include "kernels/attention.h"
#include "kernels/routines.h"
#include "support/dtype.h"
#include "support/memory.h"
#include "support/scratch.h"
#include "support/threads.h"

enum { BATCH, HEAD, ROW, COLUMN };
static const double NANOSECONDS_PER_VECTOR_TERM = 0.2, NANOSECONDS_PER_BYTE = 0.02;

typedef struct {
    const rush_array *q, *k, *v, *mask, *result;
    const rush_product_kernels *kernels;
    rush_attention_block head; /* all but the matrices */
    int64_t heads, blocks;     /* per batch entry, and per head */
    int64_t folded;            /* how many heads act as the queries of one */
    atomic_bool failed;
} attention_job;

static rush_matrix rows_from(const rush_array *array, int64_t entry, int64_t head, int along,
                             int64_t row) {
    const int64_t *strides = array->strides;
    int64_t offset = entry * strides[BATCH] + head * strides[HEAD] + row * strides[along];
    return (rush_matrix){(float *)array->data + offset, strides[along], strides[COLUMN]};
}

static rush_attention_block block_at(const attention_job *job, int64_t index) {
    int64_t turn = index % job->blocks, head = index / job->blocks % job->heads * job->folded;
    int64_t entry = index / job->blocks / job->heads;
    int64_t shared = head / (job->q->sizes[HEAD] / job->k->sizes[HEAD]);
    int along = job->folded > 1 ? HEAD : ROW;
    rush_attention_block block = job->head;
    /* Early and late blocks alternate, since a causal head's later blocks see more keys. */
    block.position = job->kernels->panel * (turn % 2 ? job->blocks - 1 - turn / 2 : turn / 2);
    block.queries = RUSH_MIN(job->kernels->panel, block.queries - block.position);
    if (block.causal) block.keys = RUSH_MIN(block.keys, block.position + block.queries);
    block.v = rows_from(job->v, entry, shared, ROW, 0);
    block.result = rows_from(job->result, entry, head, along, block.position);
    if (job->mask) block.mask = rows_from(job->mask, entry, head, along, block.position);
    if (block.key_size > 0) {
        block.q = rows_from(job->q, entry, head, along, block.position);
        block.k = rows_from(job->k, entry, shared, ROW, 0);
    } else {
        static const float zero = 0;
        block.q = block.k = (rush_matrix){(void *)&zero, 0, 0};
        block.key_size = 1;
    }
    return block;
}

static void attend_share(void *context, int worker, int workers) {
    attention_job *job = context;
    int64_t count = job->q->sizes[BATCH] * job->heads * job->blocks;
    int64_t end = rush_share(count, worker + 1, workers);
    rush_scratch_mark mark = rush_scratch_save();
    for (int64_t index = rush_share(count, worker, workers); index < end; index++) {
        rush_attention_block block = block_at(job, index);
        rush_attender *attend = 2 * block.queries <= job->kernels->lanes
                                    ? RUSH_FOR_THIS_CPU(rush_attend_few)
                                    : RUSH_FOR_THIS_CPU(rush_attend_many);
        if (!attend(&block)) job->failed = true;
        rush_scratch_restore(mark);
    }
}

static double nanoseconds_of(const attention_job *job) {
    const rush_attention_block *head = &job->head;
    double per_element = NANOSECONDS_PER_BYTE * sizeof(float) +
                         NANOSECONDS_PER_VECTOR_TERM * (double)head->queries / job->kernels->lanes;
    return per_element * (double)(job->q->sizes[BATCH] * job->heads) *
           (double)(head->keys * (head->key_size + head->value_size));
}

rush_status rush_attention(const rush_routine_call *call) {
    const rush_array *q = &call->inputs[0], *k = &call->inputs[1], *result = call->result;
    if (rush_array_count(result) == 0) return RUSH_OK;
    if (k->sizes[ROW] == 0) {
        memset(result->data, 0, sizeof(float) * (size_t)rush_array_count(result));
        return RUSH_OK;
    }
    bool causal = call->attrs[0];
    /* In decoding, the heads that share their keys and values read them once, together. */
    int64_t folded = q->sizes[ROW] == 1 && !causal ? q->sizes[HEAD] / k->sizes[HEAD] : 1;
    attention_job job = {.q = q,
                         .k = k,
                         .v = &call->inputs[2],
                         .mask = call->input_count > 3 ? &call->inputs[3] : NULL,
                         .result = result,
                         .kernels = RUSH_FOR_THIS_CPU(rush_product_f32),
                         .head = {.queries = q->sizes[ROW] * folded,
                                  .keys = k->sizes[ROW],
                                  .key_size = k->sizes[COLUMN],
                                  .value_size = call->inputs[2].sizes[COLUMN],
                                  .scale = (float)call->numbers[0].f,
                                  .causal = causal},
                         .heads = q->sizes[HEAD] / folded,
                         .folded = folded};
    job.head.gives_totals = result->sizes[COLUMN] > job.head.value_size;
    job.blocks = rush_divide_up(job.head.queries, job.kernels->panel);
    rush_parallel(rush_chosen_workers(call->choice, nanoseconds_of(&job)), attend_share, &job);
    return job.failed ? RUSH_NO_MEMORY : RUSH_OK;
}
