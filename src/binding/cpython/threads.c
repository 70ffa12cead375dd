/* Tells when other threads and signal handlers want their turn, and makes threads wait for it. */
#define Py_BUILD_CORE_MODULE
#include "binding/cpython/threads.h"

#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

#include <internal/pycore_ceval.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>

#include "binding/limits.h"

bool rush_python_is_wanted(void) {
    PyThreadState *thread = PyThreadState_Get();
#if RUSH_PYTHON <= 312
    return _Py_atomic_load_relaxed(&thread->interp->ceval.gil_drop_request) ||
           _Py_atomic_load_relaxed(&_PyRuntime.ceval.signals_pending);
#else
    return _Py_eval_breaker_bit_is_set(thread, _PY_GIL_DROP_REQUEST_BIT | _PY_SIGNALS_PENDING_BIT);
#endif
}

bool rush_has_other_threads(void) {
    const PyThreadState *thread = PyThreadState_Get();
    return thread->next || thread->prev;
}

static const struct _gil_runtime_state *gil(void) {
#if RUSH_PYTHON == 311
    return &_PyRuntime.ceval.gil;
#else
    return PyInterpreterState_Main()->ceval.gil;
#endif
}

uint64_t rush_thread_switches(void) { return gil()->switch_number; }

int64_t rush_switch_interval(void) { return (int64_t)gil()->interval; }

static struct {
    _Atomic(PyThreadState *) owner;
    clockid_t clock;  /* of the owner's work */
    int64_t stuck_at; /* what that showed when the owner was last found blocked */
    int waiting;
} world;

static int64_t work_done(clockid_t clock) {
    struct timespec time;
    return clock_gettime(clock, &time) ? -1 : time.tv_sec * 1000000000 + time.tv_nsec;
}

void rush_pause_threads(void) {
    pthread_getcpuclockid(pthread_self(), &world.clock);
    world.stuck_at = -1;
    world.owner = PyThreadState_Get();
    rush_intercept_threads();
}

void rush_resume_threads(void) {
    if (world.owner != PyThreadState_Get()) return;
    world.owner = NULL;
    rush_stop_intercepting();
}

bool rush_threads_are_waiting(void) { return world.waiting; }

/* An owner that does no work may need a lock that this thread holds, as for an import. */
bool rush_wait_while_paused(void) {
    while (world.owner && world.owner != PyThreadState_Get()) {
        const clockid_t clock = world.clock;
        int64_t work = work_done(clock);
        if (work == world.stuck_at) return false;
        world.waiting++;
        PyThreadState *thread = PyEval_SaveThread();
        int idle = 0;
        while (world.owner && idle < RUSH_BLOCKED_MILLISECONDS) {
            nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
            const int64_t before = work;
            work = work_done(clock);
            idle = work == before ? idle + 1 : 0;
        }
        if (idle == RUSH_BLOCKED_MILLISECONDS) world.stuck_at = work;
        PyEval_RestoreThread(thread);
        world.waiting--;
    }
    return true;
}
