/* Launches wait in a queue until something needs their results, and then go to the GPU together:
 * one by one, or as a CUDA graph. */
#ifndef RUSH_CUDA_QUEUE_H
#define RUSH_CUDA_QUEUE_H

#include "cuda/gpu.h"
#include "cuda/print.h"

enum { RUSH_LONGEST_QUEUE = 128 };

typedef struct {
    CUfunction function;
    unsigned blocks, splits;
    int first_word, word_count;
} rush_queued;

/* A queue whose counts are zero is empty. */
typedef struct {
    int count, word_count;
    rush_queued launches[RUSH_LONGEST_QUEUE];
    rush_number words[8 * RUSH_CUDA_MOST_ARGUMENTS];
} rush_queue;

/* Whether `launches` more of any kernels fit. */
static inline bool rush_queue_has_room(const rush_queue *queue, int launches) {
    return queue->count + launches <= RUSH_LONGEST_QUEUE &&
           queue->word_count + launches * RUSH_CUDA_MOST_ARGUMENTS <= RUSH_COUNT_OF(queue->words);
}

/* Returns the room for the launch's arguments. */
rush_number *rush_queue_add(rush_queue *queue, CUfunction function, unsigned blocks,
                            unsigned splits, int word_count);

/* The graph for the launches that begin at one place in a plan. A zeroed one is not yet built. */
typedef struct {
    CUgraph graph;
    CUgraphExec executable;
    CUgraphNode *nodes;
    rush_queued *launches; /* as the executable has them */
    rush_number *words;
    int count;
} rush_replay;

/* Without `replay` no graph is used. `*started` counts the launches that the GPU may have got. */
bool rush_queue_launch(rush_queue *queue, CUstream stream, rush_replay *replay, int *started,
                       rush_error *error);

void rush_replay_clear(rush_replay *replay);

#endif
