#include "support/threads.h"

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

static rush_thread_pool pool;
static _Thread_local bool inside_region;

typedef struct {
    rush_task *task;
    void *context;
} region;

/* A child has none of its parent's threads, and OpenMP would wait for them forever. */
static void forget_pool(void) { pool.parallel = NULL; }

void rush_threads_adopt(const rush_thread_pool *host_pool) {
    pool = *host_pool;
    pthread_atfork(NULL, NULL, forget_pool);
}

int rush_workers_for(double nanoseconds) {
    double useful = nanoseconds / RUSH_WORK_PER_WORKER;
    if (useful < 2 || !pool.parallel || inside_region) return 1;
    int limit = pool.thread_limit();
    return useful < limit ? (int)useful : limit;
}

static void run_member(void *argument) {
    const region *shared = argument;
    inside_region = true;
    shared->task(shared->context, pool.thread_number(), pool.team_size());
    inside_region = false;
}

void rush_parallel(int workers, rush_task *task, void *context) {
    if (workers <= 1 || !pool.parallel || inside_region) {
        task(context, 0, 1);
        return;
    }
    pool.parallel(run_member, &(region){task, context}, (unsigned)workers, 0);
}

void rush_barrier(int workers) {
    if (workers > 1) pool.barrier();
}
