/* The library links to no OpenMP runtime, so that a program which wants one thread needs none. */
#include "support/threads.h"

#include <dlfcn.h>

#include "support/text.h"

static int allowed_threads = 1;

static int thread_limit(void) { return allowed_threads; }

rush_status rush_use_threads(int count, rush_error *error) {
    static void *runtime;
    if (count < 1)
        return rush_fail(error, RUSH_BAD_CALL, "a run needs at least one thread, not %d", count);
    if (count > 1 && !runtime) {
        runtime = dlopen("libgomp.so.1", RTLD_NOW | RTLD_LOCAL);
        if (!runtime)
            return rush_fail(error, RUSH_UNSUPPORTED, "threads need OpenMP: %s", dlerror());
        rush_thread_pool pool = {.thread_limit = thread_limit};
        *(void **)&pool.parallel = dlsym(runtime, "GOMP_parallel");
        *(void **)&pool.barrier = dlsym(runtime, "GOMP_barrier");
        *(void **)&pool.thread_number = dlsym(runtime, "omp_get_thread_num");
        *(void **)&pool.team_size = dlsym(runtime, "omp_get_num_threads");
        rush_threads_adopt(&pool);
    }
    allowed_threads = count;
    return RUSH_OK;
}
