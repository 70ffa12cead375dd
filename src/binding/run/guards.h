/* Guards: a flat list of probes, each of which loads one value into its slot and checks it.
 *
 * Objects are guarded by type and by what was read from them, not by identity, so a recording keeps
 * no model alive and serves every object of the same form. What identity does decide is checked
 * apart: slots that held one object must do so again, and the others must stay distinct. */
#ifndef RUSH_BINDING_RUN_GUARDS_H
#define RUSH_BINDING_RUN_GUARDS_H

#include "binding/run/guard_cache.h"
#include "binding/run/place.h"
#include "binding/torch/sample.h"
#include "runtime/program.h"

#define RUSH_NO_SLOT (-1)

typedef enum {
    RUSH_EXPECT_NOTHING,   /* the place is empty */
    RUSH_EXPECT_IDENTICAL, /* to `expected` */
    RUSH_EXPECT_EQUAL,     /* and of the same type; floats by their bits */
    RUSH_EXPECT_SLOT,      /* the object in slot `number` */
    RUSH_EXPECT_TYPE,
    RUSH_EXPECT_OPAQUE,    /* any value of that type: see binding/record/opaque.h */
    RUSH_EXPECT_SIZE,      /* a container of `number` items */
    RUSH_EXPECT_METHODS,   /* a class whose special methods are those in `expected` */
    RUSH_EXPECT_NUMBER,    /* any of that type: it is the graph's number `number` */
    RUSH_EXPECT_TENSOR,    /* the graph's input `number` */
    RUSH_EXPECT_GENERATOR, /* the graph's generator `number` */
} rush_expectation;

typedef struct {
    rush_place_kind kind : 8;
    rush_expectation expects : 8;
    bool distinct;              /* it must not be the object of another such probe */
    bool needed;                /* a recipe uses its value */
    bool moves, changes_inside; /* from call to call, so no guard cache relies on it */
    uint8_t surprises;
    int owner; /* a slot */
    int number;
    PyObject *key, *expected;
    uint64_t version;     /* of the class, when its methods were last compared */
    const PyObject *last; /* what it held when distinctness was last checked; never followed */
    uint64_t source;      /* names this place in every variant of the function */
} rush_probe;

typedef struct {
    int slot;
    uint64_t keys;
    int device; /* the keys tell its type, but not its index */
    bool requires_grad;
    const rush_array
        *example; /* as recorded; NULL if the strides follow from the sizes and `order` */
    int order[RUSH_MAX_RANK];
    const rush_sample *frozen; /* NULL unless plans rely on its contents */
    bool written;
    bool paired;             /* in may_overlap */
    const char *begin, *end; /* its memory when overlap was last checked */
} rush_tensor_guard;

typedef struct rush_guards {
    rush_arena arena;
    RUSH_LIST(rush_probe) probes;
    RUSH_LIST(rush_origin) origins; /* by slot: where a value that may vary was first read */
    rush_guard_cache cache;
    int checking; /* calls that are checking now, since a probe may run Python */
    RUSH_LIST(rush_tensor_guard) tensors; /* by input */
    rush_table may_overlap;               /* pairs of inputs whose writes are kept in step */
    bool any_written;
    int home;                          /* the device that the program's own code works on */
    const struct rush_gpu_traits *gpu; /* NULL if that is the CPU */
    int last_failure;                  /* the probe that failed last is likely to fail next */
} rush_guards;

/* The values of one call's probes. Both arrays have room for all of them. */
typedef struct {
    PyObject **values; /* by slot; certain to be alive only if `held`, or if a recipe needs it */
    PyObject **held;   /* references, which the caller releases */
    int held_count;
    int calls; /* among those probes */
} rush_slots;

/* Whether the guards hold. Fills the slots, and the frame with inputs. If `thorough`, every slot's
 * value is held, in order. */
bool rush_check_guards(rush_guards *guards, PyObject *const *arguments, rush_slots *slots,
                       rush_frame *frame, bool thorough);

/* Whether a check would fill the slots alike now, in the middle of a run. */
bool rush_guards_still_hold(rush_guards *guards, PyObject *const *arguments,
                            PyObject *const *slots);

/* A new reference; NULL if the place is empty, or a probe on the way to it fails. */
PyObject *rush_guards_load(rush_guards *guards, int slot, PyObject *const *arguments);

/* A quick look at the probe that failed last time. True if it fails again. */
bool rush_guards_fail_again(rush_guards *guards, PyObject *const *arguments);

/* The class's special methods, as a list that RUSH_EXPECT_METHODS compares. */
PyObject *rush_special_methods(PyTypeObject *type);

/* Eager lays out a result by how the operands' strides compare, those of size-1 dimensions too. So
 * that is guarded where a stride itself may vary, as that of `tokens[:, -1:]` does in each call. */
bool rush_strides_compare_alike(const rush_array *a, const rush_array *b);

/* Whether it has no gaps, and its dimensions lie in that order from the outermost on. */
bool rush_is_laid_out_in(const int *order, const rush_array *array);

bool rush_equal_values(PyObject *a, PyObject *b);
void rush_array_extent(const rush_array *array, const char **begin, const char **end);
uint64_t rush_pair_key(int a, int b);

/* Forgets the probes from number `count` on. */
void rush_guards_truncate(rush_guards *guards, int count);
void rush_guards_clear(rush_guards *guards);

#endif
