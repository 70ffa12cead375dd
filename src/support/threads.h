/* Parallel regions on the host's own OpenMP pool, since two spinning pools starve each other. */
#ifndef RUSH_SUPPORT_THREADS_H
#define RUSH_SUPPORT_THREADS_H

#include <stdint.h>

/* In nanoseconds. Waking a worker and moving its data between cores costs a few thousand. */
enum { RUSH_WORK_PER_WORKER = 8000 };

/* The entry points of an OpenMP runtime; GNU's and LLVM's both export them. */
typedef struct {
    void (*parallel)(void (*body)(void *), void *context, unsigned threads, unsigned flags);
    void (*barrier)(void);
    int (*thread_number)(void);
    int (*team_size)(void);
    int (*thread_limit)(void); /* what the user allows now */
} rush_thread_pool;

/* Until this is called, and in a forked child, every region runs on the calling thread. */
void rush_threads_adopt(const rush_thread_pool *pool);

/* How many workers pay for work that takes one thread about `nanoseconds`. One inside a region. */
int rush_workers_for(double nanoseconds);

typedef void rush_task(void *context, int worker, int workers);

/* Runs `task` once on each of at most `workers` threads, and waits for all of them.
 * Results must not depend on the number of workers. */
void rush_parallel(int workers, rush_task *task, void *context);

/* Inside a task: waits until all `workers` of the region have arrived. */
void rush_barrier(int workers);

/* Where a worker's share of `count` items begins; the next worker's begins where it ends. */
static inline int64_t rush_share(int64_t count, int worker, int workers) {
    return count / workers * worker + (worker < count % workers ? worker : count % workers);
}

#endif
