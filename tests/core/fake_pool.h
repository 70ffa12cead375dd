/* A thread pool for tests, with a fixed limit. Every region starts threads of its own. */
#ifndef RUSH_TESTS_FAKE_POOL_H
#define RUSH_TESTS_FAKE_POOL_H

#include <pthread.h>
#include <stdlib.h>

#include "support/threads.h"

enum { FAKE_POOL_MOST_THREADS = 16 };

static struct {
    int limit, team_size;
    int regions; /* how many have run, so that a test can tell that it used threads */
    void (*body)(void *);
    void *context;
    pthread_barrier_t barrier;
} fake_pool;

static _Thread_local int fake_pool_member;

static void *fake_pool_run_member(void *number) {
    fake_pool_member = *(const int *)number;
    fake_pool.body(fake_pool.context);
    return NULL;
}

static void fake_pool_parallel(void (*body)(void *), void *context, unsigned threads,
                               unsigned flags) {
    (void)flags;
    pthread_t members[FAKE_POOL_MOST_THREADS];
    int numbers[FAKE_POOL_MOST_THREADS];
    int size = (int)threads < fake_pool.limit ? (int)threads : fake_pool.limit;
    fake_pool.team_size = size;
    fake_pool.body = body;
    fake_pool.context = context;
    fake_pool.regions++;
    pthread_barrier_init(&fake_pool.barrier, NULL, (unsigned)size);
    for (int m = 1; m < size; m++) {
        numbers[m] = m;
        if (pthread_create(&members[m], NULL, fake_pool_run_member, &numbers[m]) != 0) abort();
    }
    body(context);
    for (int m = 1; m < size; m++) pthread_join(members[m], NULL);
    pthread_barrier_destroy(&fake_pool.barrier);
}

static void fake_pool_barrier(void) { pthread_barrier_wait(&fake_pool.barrier); }
static int fake_pool_thread_number(void) { return fake_pool_member; }
static int fake_pool_team_size(void) { return fake_pool.team_size; }
static int fake_pool_thread_limit(void) { return fake_pool.limit; }

/* From now on a region has at most `threads` workers. May be called again, between regions. */
static void adopt_fake_pool(int threads) {
    if (threads < 1 || threads > FAKE_POOL_MOST_THREADS) abort();
    if (fake_pool.limit == 0)
        rush_threads_adopt(&(rush_thread_pool){fake_pool_parallel, fake_pool_barrier,
                                               fake_pool_thread_number, fake_pool_team_size,
                                               fake_pool_thread_limit});
    fake_pool.limit = threads;
}

#endif
