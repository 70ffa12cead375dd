/* Attention by blocks of keys. The softmax keeps a running peak and total for each query, and
 * rescales what it has summed whenever the peak rises, so only one block of scores exists. */
#define RUSH_LANE_BYTES 4
#include "kernels/vector/vector.h" /* first, since it pastes `bool` into names */

#define REAL_BYTES 4
#include "kernels/attention.h"
#include "kernels/simd/product_lanes.h"
#include "support/scratch.h"

static const rush_product_kernels *const kernels = &RUSH_PER_ISA(rush_product_f32);
static const float HIDDEN = -__builtin_inff();

/* Keys per block: for many queries, for those of them that cross a causal edge, and for few. */
enum { MANY_KEYS = 96, EDGE_KEYS = 2 * LANES, FEW_KEYS = 1024 };

typedef struct {
    vec peak, total;
} softmax;

/* Passes over NaN, which reaches the total through its own exponential. */
TEMPLATE vec greater(vec candidate, vec peak) {
#ifdef X86
    return X86(max)(candidate, peak);
#else
    return v_select_f32(candidate > peak, candidate, peak);
#endif
}

/* What scores are measured from. While every key is hidden, their weights must be 0, not NaN. */
TEMPLATE vec origin_of(vec peak) { return v_select_f32(peak == HIDDEN, (vec){0}, peak); }

/* Returns the factor by which earlier sums shrink. */
TEMPLATE vec update(softmax *state, vec peak, vec block_total) {
    vec factor = v_exp_f32(state->peak - origin_of(peak));
    *state = (softmax){peak, multiply_add(state->total, factor, block_total)};
    return factor;
}

TEMPLATE vec normalised(vec sum, vec total) {
    return v_select_f32(total == 0, (vec){0}, sum / total);
}

/* Like eager's, it is 0 for a query that sees no key. */
TEMPLATE vec logsumexp_of(softmax state) {
    return v_select_f32(state.total == 0, (vec){0}, state.peak + v_log_f32(state.total));
}

/* Replaces `count` vectors of scores, `pitch` apart, by their weights, and adds those up. */
TEMPLATE vec exponentiate(float *scores, int64_t count, int64_t pitch, vec peak) {
    vec origin = origin_of(peak), total = {0};
    for (int64_t i = 0; i < count; i++) {
        vec weight = v_exp_f32(load(scores + i * pitch) - origin);
        store(scores + i * pitch, weight);
        total += weight;
    }
    return total;
}

/* Matrices of one pitch, in scratch memory. `terms` is one block's addition to `sums`. */
typedef struct {
    float *queries, *scores, *mask, *terms, *sums;
    int64_t pitch;
} workspace;

/* With many queries everything is transposed, a query to a column. Then the softmax never looks
 * across lanes, and the products read the keys and the values in place. */
static bool open_columns(workspace *w, const rush_attention_block *block) {
    const int64_t pitch = rush_round_up(block->queries, LANES);
    const int64_t mask_rows = block->mask.data ? MANY_KEYS : 0;
    const size_t row_bytes = sizeof(float) * (size_t)pitch;
    int64_t cleared = block->key_size + mask_rows + block->value_size;
    w->queries = rush_scratch_take(row_bytes * (size_t)(cleared + MANY_KEYS + block->value_size));
    if (!w->queries) return false;
    w->pitch = pitch;
    w->mask = w->queries + block->key_size * pitch;
    w->sums = w->mask + mask_rows * pitch;
    w->scores = w->sums + block->value_size * pitch;
    w->terms = w->scores + MANY_KEYS * pitch;
    if (pitch > block->queries) memset(w->queries, 0, row_bytes * (size_t)cleared);
    rush_matrix q = rush_transposed(block->q);
    kernels->copy(&(rush_matrix){w->queries, pitch, 1}, &q, block->key_size, block->queries);
    return true;
}

/* Scales and masks one vector's column of scores, and returns the new peak. */
TEMPLATE vec finish_column(const rush_attention_block *block, const workspace *w, int64_t key,
                           int64_t keys, int64_t query, vec peak, bool plain) {
    const int64_t pitch = w->pitch;
    const float scale = block->scale, *mask = w->mask + query;
    const bool masked = block->mask.data != NULL, one_mask = block->mask.down == 0;
    /* Key i of the block is hidden from the lanes below i - lead. */
    const int64_t lead = block->causal ? block->position + query - key : keys;
    float *scores = w->scores + query;
    for (int64_t i = 0; i < keys; i++) {
        vec score = load(scores + i * pitch) * scale;
        if (!plain && masked)
            score += one_mask ? splat(*element(&block->mask, 0, key + i)) : load(mask + i * pitch);
        if (!plain && i > lead)
            score = v_select_f32(LANE_NUMBERS < (int)(i - lead), splat(HIDDEN), score);
        store(scores + i * pitch, score);
        peak = greater(score, peak);
    }
    return peak;
}

/* Takes in `keys` keys from `key` on, for the queries from `first` on. */
static bool attend_columns(const rush_attention_block *block, const workspace *w, softmax *states,
                           int64_t key, int64_t keys, int64_t first) {
    const int64_t pitch = w->pitch, width = pitch - first, value_size = block->value_size;
    const rush_matrix scores = {w->scores + first, pitch, 1};
    if (!kernels->by_rows(&(rush_product){corner(&block->k, key, 0),
                                          {w->queries + first, pitch, 1},
                                          scores,
                                          keys,
                                          width,
                                          block->key_size,
                                          RUSH_LONGEST_RUN}))
        return false;
    if (block->mask.data && block->mask.down != 0) {
        rush_matrix mask = rush_transposed(corner(&block->mask, first, key));
        kernels->copy(&(rush_matrix){w->mask + first, pitch, 1}, &mask, keys,
                      block->queries - first);
    }
    vec factors[PANEL_VECTORS];
    for (int64_t query = first; query < pitch; query += LANES) {
        softmax *state = &states[query / LANES];
        bool plain =
            !block->mask.data && (!block->causal || key + keys <= block->position + query + 1);
        vec peak = plain ? finish_column(block, w, key, keys, query, state->peak, true)
                         : finish_column(block, w, key, keys, query, state->peak, false);
        factors[query / LANES] =
            update(state, peak, exponentiate(w->scores + query, keys, pitch, peak));
    }
    float *sums = w->sums, *terms = key == 0 ? sums : w->terms;
    if (!kernels->by_rows(&(rush_product){rush_transposed(corner(&block->v, key, 0)),
                                          scores,
                                          {terms + first, pitch, 1},
                                          value_size,
                                          width,
                                          keys,
                                          RUSH_LONGEST_RUN}))
        return false;
    for (int64_t query = first; key > 0 && query < pitch; query += LANES) {
        vec factor = factors[query / LANES];
        for (int64_t i = query; i < value_size * pitch; i += pitch)
            store(sums + i, multiply_add(load(sums + i), factor, load(terms + i)));
    }
    return true;
}

bool RUSH_PER_ISA(rush_attend_many)(const rush_attention_block *block) {
    workspace w;
    if (!open_columns(&w, block)) return false;
    softmax states[PANEL_VECTORS];
    for (int i = 0; i < PANEL_VECTORS; i++) states[i] = (softmax){splat(HIDDEN), {0}};
    /* Every query sees the keys before the edge. Beyond it, the first queries drop out. */
    int64_t edge = block->causal ? RUSH_MIN(block->keys, block->position) : block->keys;
    for (int64_t key = 0, keys; key < block->keys; key += keys) {
        keys =
            key < edge ? RUSH_MIN(MANY_KEYS, edge - key) : RUSH_MIN(EDGE_KEYS, block->keys - key);
        if (!attend_columns(block, &w, states, key, keys, RUSH_MAX(0, key - edge))) return false;
    }
    for (int64_t query = 0; query < w.pitch; query += LANES) {
        vec total = states[query / LANES].total;
        for (int64_t i = query; i < block->value_size * w.pitch; i += w.pitch)
            store(w.sums + i, normalised(load(w.sums + i), total));
        if (!block->gives_totals) continue;
        const vec totals = logsumexp_of(states[query / LANES]);
        for (int64_t i = query; i < RUSH_MIN(block->queries, query + LANES); i++)
            *element(&block->result, i, block->value_size) = totals[i - query];
    }
    kernels->copy(&block->result, &(rush_matrix){w.sums, 1, w.pitch}, block->queries,
                  block->value_size);
    return true;
}

/* Turns one query's row of scores into weights, and returns the factor for its earlier sums. */
static vec weigh_row(const rush_attention_block *block, float *scores, softmax *state,
                     int64_t query, int64_t key, int64_t keys) {
    int64_t seen = block->causal ? RUSH_MIN(keys, block->position + query + 1 - key) : keys;
    vec peak = state->peak;
    for (int64_t i = 0; i < keys; i += LANES) {
        vec score = splat(HIDDEN);
        if (i < seen) {
            int count = (int)RUSH_MIN(LANES, seen - i);
            score = load_some(scores + i, count) * block->scale;
            if (block->mask.data)
                score +=
                    v_load_f32(element(&block->mask, query, key + i), block->mask.across, count);
            score = v_live_f32(score, splat(HIDDEN), count);
        }
        store(scores + i, score);
        peak = greater(score, peak);
    }
    peak = v_across_max_f32(peak);
    vec total = exponentiate(scores, rush_divide_up(keys, LANES), LANES, peak);
    return update(state, peak, v_across_add_f32(total));
}

bool RUSH_PER_ISA(rush_attend_few)(const rush_attention_block *block) {
    const int64_t queries = block->queries, pitch = rush_round_up(block->value_size, LANES);
    const size_t sum_bytes = sizeof(float) * (size_t)(queries * pitch);
    float *sums = rush_scratch_take(2 * sum_bytes + sizeof(float) * FEW_KEYS * (size_t)queries);
    if (!sums) return false;
    float *terms = sums + queries * pitch, *scores = terms + queries * pitch;
    memset(sums, 0, 2 * sum_bytes);
    softmax states[LANES];
    vec factors[LANES];
    for (int64_t i = 0; i < queries; i++) states[i] = (softmax){splat(HIDDEN), {0}};
    rush_product_method *score = block->k.across == 1 ? kernels->by_dots : kernels->by_rows;
    for (int64_t key = 0; key < block->keys; key += FEW_KEYS) {
        int64_t keys = RUSH_MIN(FEW_KEYS, block->keys - key);
        const rush_matrix weights = {scores, FEW_KEYS, 1};
        if (!score(&(rush_product){block->q, rush_transposed(corner(&block->k, key, 0)), weights,
                                   queries, keys, block->key_size, RUSH_LONGEST_RUN}))
            return false;
        for (int64_t i = 0; i < queries; i++)
            factors[i] = weigh_row(block, scores + i * FEW_KEYS, &states[i], i, key, keys);
        if (!kernels->by_rows(&(rush_product){weights,
                                              corner(&block->v, key, 0),
                                              {terms, pitch, 1},
                                              queries,
                                              block->value_size,
                                              keys,
                                              RUSH_SHORT_RUN}))
            return false;
        bool last = key + keys == block->keys;
        for (int64_t i = 0; i < queries; i++) {
            for (int64_t j = i * pitch; j < (i + 1) * pitch; j += LANES) {
                vec sum = multiply_add(load(sums + j), factors[i], load(terms + j));
                store(sums + j, last ? normalised(sum, states[i].total) : sum);
            }
        }
    }
    kernels->copy(&block->result, &(rush_matrix){sums, pitch, 1}, queries, block->value_size);
    for (int64_t i = 0; block->gives_totals && i < queries; i++)
        *element(&block->result, i, block->value_size) = logsumexp_of(states[i])[0];
    return true;
}
