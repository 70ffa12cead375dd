/* A fingerprint describes all that the rest of a call can depend on: its frames, the objects that
 * it has made, and what it has written to older ones. Older objects are named by their guards'
 * slots. Numbers are listed apart, since a join may turn them into parameters. */
#ifndef RUSH_BINDING_FINGERPRINT_H
#define RUSH_BINDING_FINGERPRINT_H

#include "binding/recording.h"
#include "trace/join.h"

typedef enum { RUSH_FRAME_RUNNING, RUSH_FRAME_CALLING, RUSH_FRAME_SUSPENDED } rush_frame_role;

/* Where an object is held. With no `address`, `frame` or `owner`, nothing else can be put there. */
typedef struct {
    PyObject **address;
    PyFrameObject *frame;
    int slot;
    rush_place_kind kind;
    PyObject *owner, *key;
    uint64_t site; /* names the variable in every recording */
    bool counts;   /* a number there is a parameter at once, since it is likely to differ */
} rush_holder;

typedef struct {
    rush_holder holder;
    const rush_expr *expr;
    PyObject *label;
} rush_held_number;

typedef struct {
    rush_holder holder;
    PyObject *tensor, *label;
} rush_held_history;

/* A variable with all that is reached from it first. */
typedef struct {
    uint64_t hash;
    PyObject *label;
} rush_part;

typedef struct {
    rush_recording *recording;
    rush_passage passage;
    RUSH_LIST(PyFrameObject *) frames; /* from the innermost out */
    RUSH_LIST(rush_held_number) numbers;
    RUSH_LIST(PyObject *) tensors, lists;   /* that the call has made */
    RUSH_LIST(rush_held_history) histories; /* each reference to a tensor that has one */
    RUSH_LIST(rush_part) parts;
    uint64_t position;  /* a hash of the frames' instructions and iterators alone */
    PyObject *named;    /* a list of the objects that words give by their address */
    PyObject *borrowed; /* a list of whatever else the pointers here point to */
    PyObject *obstacle; /* why there is no fingerprint */
    PyObject *label;
    rush_table seen, iterated, holders;
    int object_count, depth, part_start;
} rush_fingerprint;

/* Returns -1 with an exception or an obstacle. Release the fingerprint either way. */
int rush_take_fingerprint(rush_fingerprint *print, rush_recording *recording, PyFrameObject *frame);
void rush_release_fingerprint(rush_fingerprint *print);

/* Sets the obstacle. The format is PyUnicode_FromFormat's. Returns -1. */
int rush_obstruct(rush_fingerprint *print, const char *format, ...);

/* How many references to tensors in that buffer the fingerprint has met. */
int rush_count_holders(const rush_fingerprint *print, const rush_buffer *buffer);

static inline bool rush_can_replace(const rush_holder *holder) {
    return holder->address || holder->frame || holder->owner;
}

int rush_replace_held(const rush_fingerprint *print, const rush_holder *holder, PyObject *value);

/* For fingerprint.c and fingerprint_objects.c alone. */
void rush_print_word(rush_fingerprint *print, uint64_t word);
int rush_print_address(rush_fingerprint *print, PyObject *object);
PyObject *rush_print_borrow(rush_fingerprint *print, PyObject *new_reference);
int rush_print_object(rush_fingerprint *print, PyObject *object, rush_holder holder);
int rush_print_contents(rush_fingerprint *print, PyObject *container, uint64_t site);
int rush_print_generator(rush_fingerprint *print, PyObject *generator);

#endif
