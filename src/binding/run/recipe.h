/* A recipe rebuilds Python objects, and repeats writes to Python state, from what a run produced.
 */
#ifndef RUSH_BINDING_RUN_RECIPE_H
#define RUSH_BINDING_RUN_RECIPE_H

#include "binding/run/guards.h"

/* Each instruction gives one value, and names earlier ones by their number. */
typedef enum {
    RUSH_MAKE_CONSTANT, /* `object` */
    RUSH_MAKE_SLOT,     /* guard slot `number` */
    RUSH_MAKE_TENSOR,   /* tensor `number` of the run */
    RUSH_MAKE_NUMBER,   /* number `number` of the run, of the kind `detail` */
    RUSH_MAKE_TUPLE,    /* of the type `object` */
    RUSH_MAKE_EMPTY,    /* an instance of `object`, without its __new__ or __init__ */
    RUSH_MAKE_CALL,     /* of `object` */
    RUSH_MAKE_STORE,  /* at the place kind `detail`: an owner, a key, and a value unless it deletes
                       */
    RUSH_MAKE_APPEND, /* a container and an item */
} rush_making;

typedef struct {
    rush_making making;
    int number, detail;
    bool changes_state; /* it writes to an object that was there before the call */
    PyObject *object;
    int count;
    const int *operands;
} rush_recipe_step;

typedef struct {
    rush_arena arena;
    RUSH_LIST(rush_recipe_step) steps;
    int result;
    int update_steps;  /* the first so many only store numbers in the place of others */
    int most_operands; /* of any step */
} rush_recipe;

typedef struct {
    PyObject *const *slots;
    PyObject *const *tensors;
    const rush_number *numbers;
} rush_ingredients;

/* Comes first, before anything could release the GIL. It needs no tensors. */
int rush_make_updates(const rush_recipe *recipe, const rush_ingredients *ingredients);

PyObject *rush_follow_recipe(const rush_recipe *recipe, const rush_ingredients *ingredients);

/* Adds to `undo` what a place holds now. */
int rush_note_place(PyObject *undo, rush_place_kind kind, PyObject *owner, PyObject *key);

/* A new list with notes of what the same places hold now. */
PyObject *rush_note_again(PyObject *undo);

/* A new list of the objects that the noted places held and now do not. */
PyObject *rush_displaced_objects(PyObject *undo);

/* Whether every noted place still holds what it did. */
bool rush_places_unchanged(PyObject *undo);

/* Puts back what the list has noted, newest first, and empties it. Keeps a pending exception. */
void rush_undo_writes(PyObject *undo);

void rush_recipe_clear(rush_recipe *recipe);

PyObject *rush_number_object(rush_kind kind, rush_number number);

#endif
