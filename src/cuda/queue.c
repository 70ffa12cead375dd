#include "cuda/queue.h"

#include <stdlib.h>
#include <string.h>

enum { SHORTEST_GRAPH = 3 };

rush_number *rush_queue_add(rush_queue *queue, CUfunction function, unsigned blocks,
                            unsigned splits, int word_count) {
    queue->launches[queue->count++] =
        (rush_queued){function, blocks, splits, queue->word_count, word_count};
    queue->word_count += word_count;
    return &queue->words[queue->word_count - word_count];
}

/* `*parameter` is where the node finds its kernel's only parameter. */
static rush_cuda_node node_for(rush_queue *queue, int number, void **parameter) {
    const rush_queued *launch = &queue->launches[number];
    *parameter = &queue->words[launch->first_word];
    return (rush_cuda_node){.function = launch->function,
                            .grid = {launch->blocks, launch->splits, 1},
                            .block = {RUSH_CUDA_BLOCK, 1, 1},
                            .parameters = parameter};
}

static bool build(rush_replay *replay, rush_queue *queue, rush_error *error) {
    size_t count = (size_t)queue->count;
    replay->nodes = (CUgraphNode *)rush_allocate(sizeof(CUgraphNode) * count);
    replay->launches = rush_allocate(sizeof *replay->launches * count);
    replay->words = rush_allocate(sizeof *replay->words * (size_t)queue->word_count);
    if (!RUSH_CUDA_CALL(error, cuGraphCreate, &replay->graph, 0)) return false;
    for (int k = 0; k < queue->count; k++) {
        void *parameter;
        rush_cuda_node node = node_for(queue, k, &parameter);
        if (!RUSH_CUDA_CALL(error, cuGraphAddKernelNode, &replay->nodes[k], replay->graph,
                            k ? &replay->nodes[k - 1] : NULL, k > 0, (const void *)&node))
            return false;
        /* With no blocks noted, even the first run, which is the checked one, updates each node. */
        replay->launches[k].function = node.function;
    }
    if (!RUSH_CUDA_CALL(error, cuGraphInstantiate, &replay->executable, replay->graph, 0))
        return false;
    replay->count = queue->count;
    return true;
}

/* A kernel with nothing to do is left out, so the launches may differ from run to run. */
static bool fits(const rush_replay *replay, const rush_queue *queue) {
    for (int k = 0; replay->count == queue->count && k < queue->count; k++)
        if (replay->launches[k].function != queue->launches[k].function) return false;
    return replay->count == queue->count;
}

static bool update(rush_replay *replay, rush_queue *queue, int number, rush_error *error) {
    const rush_queued *launch = &queue->launches[number];
    rush_number *known = &replay->words[launch->first_word];
    size_t bytes = sizeof *known * (size_t)launch->word_count;
    void *parameter;
    rush_cuda_node node = node_for(queue, number, &parameter);
    if (replay->launches[number].blocks == launch->blocks && memcmp(known, parameter, bytes) == 0)
        return true;
    if (!RUSH_CUDA_CALL(error, cuGraphExecKernelNodeSetParams, replay->executable,
                        replay->nodes[number], (const void *)&node))
        return false;
    replay->launches[number] = *launch;
    memcpy(known, parameter, bytes);
    return true;
}

bool rush_queue_launch(rush_queue *queue, CUstream stream, rush_replay *replay, int *started,
                       rush_error *error) {
    *started = 0;
    CUstreamCaptureStatus capturing = 0;
    bool replays = replay && queue->count >= SHORTEST_GRAPH;
    if (replays && !RUSH_CUDA_CALL(error, cuStreamIsCapturing, stream, &capturing)) return false;
    replays &= !capturing;
    if (replays && !replay->nodes && !build(replay, queue, error)) return false;
    if (replays && fits(replay, queue)) {
        for (int k = 0; k < queue->count; k++)
            if (!update(replay, queue, k, error)) return false;
        if (!RUSH_CUDA_CALL(error, cuGraphLaunch, replay->executable, stream)) return false;
        *started = queue->count;
    }
    for (; *started < queue->count; ++*started) {
        void *parameter;
        rush_cuda_node node = node_for(queue, *started, &parameter);
        if (!RUSH_CUDA_CALL(error, cuLaunchKernel, node.function, node.grid[0], node.grid[1], 1,
                            RUSH_CUDA_BLOCK, 1, 1, 0, stream, node.parameters, NULL))
            return false;
    }
    return true;
}

void rush_replay_clear(rush_replay *replay) {
    if (replay->executable) rush_cuda.cuGraphExecDestroy(replay->executable);
    if (replay->graph) rush_cuda.cuGraphDestroy(replay->graph);
    free((void *)replay->nodes);
    free(replay->launches);
    free(replay->words);
    *replay = (rush_replay){0};
}
