/* All that a recording tells, and asks of, whatever joins its paths. Functions that return int give
 * -1 with an exception set. Those about lists accept any object, and NULL. */
#ifndef RUSH_BINDING_RECORD_OBSERVER_H
#define RUSH_BINDING_RECORD_OBSERVER_H

#include "binding/record/recording.h"

typedef struct rush_observer {
    /* May replace the operands. `turns` says that the frame has just jumped back. */
    int (*before_instruction)(rush_recording *recording, PyFrameObject *frame,
                              rush_instruction *next, bool turns);
    /* May replace what a `for` is about to iterate over. */
    int (*begin_loop)(rush_recording *recording, PyFrameObject *frame, PyObject **operand);
    /* Returns 1 if it has replaced the callable by one that needs no watching. */
    int (*divert_call)(rush_recording *recording, PyFrameObject *frame,
                       const rush_instruction *next);

    /* Before a place in an older object is read or written. RUSH_AT_CONTENTS stands for all. */
    int (*use_place)(rush_recording *recording, rush_place_kind kind, const rush_reached *owner,
                     PyObject *key, bool writes);
    void (*note_growth)(rush_recording *recording, PyObject *list);
    /* For any use of a list but appending, measuring, stacking, handing on and reading its last
     * item. */
    int (*use_items)(rush_recording *recording, PyObject *list);
    /* For a use of an object in which a copy would not do: changing it, or telling it from others.
     */
    int (*use_identity)(rush_recording *recording, PyObject *object);
    /* May replace a list that is about to be indexed, and then returns 1. */
    int (*read_items)(rush_recording *recording, PyObject **operand);
    /* Borrowed: the item of the list that stands for several, or NULL. */
    PyObject *(*list_buffer_in)(const rush_recording *recording, PyObject *list);
    /* Borrowed: the function of that name, which makes items of such a one again. */
    PyObject *(*unwinder_of)(rush_recording *recording, PyObject *list_buffer, const char *name);

    /* A number that was read from Python's state has been pinned. */
    void (*note_pin)(rush_recording *recording);
    /* A symbol is unknown to the trace. Ends the capture if a join may have lost it. */
    int (*note_lost_symbol)(rush_recording *recording);
    /* Before a whole path is added to the variant. */
    int (*end_path)(rush_recording *recording);
} rush_observer;

/* Of a recording that makes no joins. */
extern const rush_observer rush_idle_observer;

#endif
