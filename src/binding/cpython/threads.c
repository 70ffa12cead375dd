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
    atomic_int waiting;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
} world = {.mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static void announce_change(void) {
    pthread_mutex_lock(&world.mutex);
    pthread_cond_broadcast(&world.changed);
    pthread_mutex_unlock(&world.mutex);
}

/* For at most a millisecond. Returns whether the condition still holds. */
static bool sleep_while(bool (*condition)(void)) {
    enum { MILLISECOND = 1000000, SECOND = 1000 * MILLISECOND };
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    time.tv_sec += (time.tv_nsec + MILLISECOND) / SECOND;
    time.tv_nsec = (time.tv_nsec + MILLISECOND) % SECOND;
    pthread_mutex_lock(&world.mutex);
    if (condition()) pthread_cond_timedwait(&world.changed, &world.mutex, &time);
    pthread_mutex_unlock(&world.mutex);
    return condition();
}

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

bool rush_threads_are_paused(void) { return world.owner; }

bool rush_threads_are_waiting(void) { return world.waiting; }

static bool some_have_to_wake(void) { return world.waiting && !world.owner; }

/* They get the GIL at once, or pause after pause would starve them. */
void rush_resume_threads(void) {
    if (world.owner != PyThreadState_Get()) return;
    world.owner = NULL;
    rush_stop_intercepting();
    if (!world.waiting) return;
    PyThreadState *thread = PyEval_SaveThread();
    announce_change();
    sleep_while(some_have_to_wake);
    PyEval_RestoreThread(thread);
}

/* An owner that does no work may need a lock that this thread holds, as for an import. */
bool rush_wait_while_paused(void) {
    while (world.owner && world.owner != PyThreadState_Get()) {
        const clockid_t clock = world.clock;
        int64_t work = work_done(clock);
        if (work == world.stuck_at) return false;
        world.waiting++;
        PyThreadState *thread = PyEval_SaveThread();
        int idle = 0;
        while (idle < RUSH_BLOCKED_MILLISECONDS && sleep_while(rush_threads_are_paused)) {
            const int64_t before = work;
            work = work_done(clock);
            idle = work == before ? idle + 1 : 0;
        }
        if (idle == RUSH_BLOCKED_MILLISECONDS) world.stuck_at = work;
        PyEval_RestoreThread(thread);
        if (!--world.waiting) announce_change();
    }
    return true;
}
