/* A state key describes all that the rest of a call can depend on: its frames, the objects that
 * it has made, and what it has written to older ones. Older objects are named by their guards'
 * slots. Numbers are listed apart, since a join may turn them into parameters. */
#ifndef RUSH_BINDING_MERGE_STATE_KEY_H
#define RUSH_BINDING_MERGE_STATE_KEY_H

#include "binding/record/recording.h"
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
} rush_held_tensor;

typedef struct {
    uint64_t site;
    int64_t example;
} rush_size;

typedef struct {
    rush_recording *recording;
    rush_passage passage;
    RUSH_LIST(PyFrameObject *) frames;    /* from the innermost out */
    RUSH_LIST(PyFrameObject *) suspended; /* of generators */
    RUSH_LIST(rush_held_number) numbers;
    RUSH_LIST(PyObject *) tensors, lists;  /* that the call has made */
    RUSH_LIST(rush_held_tensor) histories; /* each reference to a tensor that has one */
    RUSH_LIST(rush_held_tensor) widened;   /* and to one whose sizes become parameters */
    RUSH_LIST(uint64_t) widened_sites;     /* of those parameters */
    RUSH_LIST(rush_size) sizes;            /* of all its tensors' buffers */
    RUSH_LIST(rush_part) parts;
    int frame_parts;    /* which come first */
    uint64_t position;  /* a hash of the frames' instructions and iterators alone */
    PyObject *named;    /* a list of the objects that words give by their address */
    PyObject *borrowed; /* a list of whatever else the pointers here point to */
    PyObject *obstacle; /* why there is no state key */
    PyObject *label;
    rush_table seen, iterated, holders;
    bool has_writes; /* to older objects */
    /* Dead variables come last. */
    bool is_at_dead;
    uint64_t live_hash; /* of the words before */
    int live_histories, live_numbers;
    int object_count, depth, part_start;
} rush_state_key;

/* Returns -1 with an exception or an obstacle. Release the state key either way. */
int rush_take_state_key(rush_state_key *state_key, rush_recording *recording, PyFrameObject *frame);
int rush_key_add_dead_variables(rush_state_key *state_key); /* likewise */
void rush_release_state_key(rush_state_key *state_key);

/* Sets the obstacle. The format is PyUnicode_FromFormat's. Returns -1. */
int rush_obstruct(rush_state_key *state_key, const char *format, ...);

/* How many references to a new object, or to tensors in a buffer, the state key has met. */
int rush_count_holders(const rush_state_key *state_key, const void *held);

static inline bool rush_can_replace(const rush_holder *holder) {
    return holder->address || holder->frame || holder->owner;
}

int rush_replace_held(const rush_state_key *state_key, const rush_holder *holder, PyObject *value);

/* For state_key.c and state_key_objects.c alone. */
void rush_key_add_word(rush_state_key *state_key, uint64_t word);
int rush_key_add_address(rush_state_key *state_key, PyObject *object);
PyObject *rush_key_borrow(rush_state_key *state_key, PyObject *new_reference);
int rush_key_add_object(rush_state_key *state_key, PyObject *object, rush_holder holder);
int rush_key_add_contents(rush_state_key *state_key, PyObject *container, uint64_t site);
int rush_key_add_generator(rush_state_key *state_key, PyObject *generator);

#endif
