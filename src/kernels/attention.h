/* What attention's driver and its kernels share. */
#ifndef RUSH_KERNELS_ATTENTION_H
#define RUSH_KERNELS_ATTENTION_H

#include "kernels/product.h"

/* Some queries of one head, at most a panel of them. No size is zero. */
typedef struct {
    rush_matrix q, k, v, result;
    rush_matrix mask; /* its data is NULL when there is none */
    int64_t queries, keys, key_size, value_size;
    float scale;
    bool causal;
    bool gives_totals; /* each row of the result ends with the logsumexp of its scores */
    int64_t position;  /* of the first query, which a causal head lets see the keys up to there */
} rush_attention_block;

/* Returns false when there is no scratch memory. The caller gives back what it takes. */
typedef bool rush_attender(const rush_attention_block *block);

/* A query in each lane. */
RUSH_DECLARE_PER_ISA(rush_attender, rush_attend_many);
/* A key in each lane, for too few queries to fill a vector. */
RUSH_DECLARE_PER_ISA(rush_attender, rush_attend_few);

#endif
