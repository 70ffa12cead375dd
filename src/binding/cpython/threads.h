/* Other threads and signal handlers. All of these need the GIL. */
#ifndef RUSH_BINDING_CPYTHON_THREADS_H
#define RUSH_BINDING_CPYTHON_THREADS_H

#include "binding/cpython/cpython.h"

/* Whether a signal is pending, or another thread has asked for the GIL. */
bool rush_python_is_wanted(void);

bool rush_has_other_threads(void);

/* Changes whenever another thread has had the GIL. */
uint64_t rush_thread_switches(void);

/* sys.getswitchinterval() in microseconds. This one needs no GIL. */
int64_t rush_switch_interval(void);

/* In between, every other thread waits before its next instruction of Python. */
void rush_pause_threads(void);
void rush_resume_threads(void);
bool rush_threads_are_paused(void);
bool rush_threads_are_waiting(void);

/* For C code that is about to touch Python's state. False if the pause goes on, but its owner is
 * blocked. */
bool rush_wait_while_paused(void);

/* For threads.c: makes other threads call that. */
void rush_intercept_threads(void);
void rush_stop_intercepting(void);

#endif
