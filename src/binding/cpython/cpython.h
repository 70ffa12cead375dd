/* Everything that depends on CPython's version or internals: frames, bytecode and object layouts.
 */
#ifndef RUSH_BINDING_CPYTHON_CPYTHON_H
#define RUSH_BINDING_CPYTHON_CPYTHON_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <frameobject.h>
#include <structmember.h>

#include "kernels/generator.h"

#define RUSH_PYTHON (100 * PY_MAJOR_VERSION + PY_MINOR_VERSION)
#if RUSH_PYTHON < 311 || RUSH_PYTHON > 314 || defined(Py_GIL_DISABLED)
#error "Rushlight knows the frames and bytecode of CPython 3.11 to 3.14, with the GIL"
#endif

/* What an instruction is about to do with the state of the program. */
typedef enum {
    RUSH_DOES_NOTHING,        /* it moves references, or works on locals */
    RUSH_LOADS_ATTRIBUTE,     /* `name` of operand 0 */
    RUSH_LOADS_THROUGH_SUPER, /* `name` of super(operand 0, operand 1) */
    RUSH_STORES_ATTRIBUTE,
    RUSH_DELETES_ATTRIBUTE,
    RUSH_LOADS_GLOBAL,
    RUSH_STORES_GLOBAL,
    RUSH_LOADS_CELL, /* operand 0 */
    RUSH_STORES_CELL,
    RUSH_LOADS_ITEM,         /* `name`, which is any key, of operand 0 */
    RUSH_STORES_ITEM,        /* and the value is operand -1 */
    RUSH_TESTS_MEMBERSHIP,   /* of `name`, which is also operand -1, in operand 0 */
    RUSH_TESTS_TRUTH,        /* of operand 0 */
    RUSH_TESTS_IDENTITY,     /* of operands 0 and 1 */
    RUSH_ITERATES,           /* over operand 0, for bytecode alone to see */
    RUSH_BEGINS_LOOP,        /* likewise, and replaces it by its iterator */
    RUSH_ADVANCES,           /* the iterator in operand 0 */
    RUSH_BUILDS_LIST,        /* a comprehension appends operand 0 to `built` */
    RUSH_COMPARES_FOR_TRUTH, /* operands 0 and 1, and tests the truth of the result */
    RUSH_READS_OPERANDS,     /* hands them to C code that may look inside */
    RUSH_JOINS_TEXT,         /* of all operands */
    RUSH_HASHES_ITEMS,       /* all operands, for a new set or dict */
    RUSH_HASHES_KEYS,        /* every other operand */
    RUSH_CALLS,              /* operand 0 on the other operands */
    RUSH_CALLS_UNPACKED, /* operand 0 on the sequence in operand 1 and the mapping in 2, if any */
    RUSH_HANDLES,        /* the exception in operand 0 */
    RUSH_LEAVES_BLOCK,   /* calls operand 0, an __exit__, for an exception */
    RUSH_MAKES_FUNCTION, /* from the code in operand 0 */
    RUSH_IMPORTS,
    RUSH_IS_UNSUPPORTED,
} rush_action;

/* What the C code behind RUSH_READS_OPERANDS does with them. */
typedef enum {
    RUSH_TAKES_VALUE,
    RUSH_TAKES_ORDER,
    RUSH_TAKES_STR,
    RUSH_TAKES_REPR,
    RUSH_TAKES_REMAINDER
} rush_reading;

/* CPython compiles a call with more than 30 arguments as one that unpacks them. */
enum { RUSH_MOST_OPERANDS = 40 };

typedef struct {
    rush_action action;
    rush_reading reading;
    PyObject *name;
    PyObject *built;     /* borrowed: NULL, or the container that a display is filling */
    PyObject **operands; /* owned references, which may be replaced */
    int count;
    PyObject *held[1 + RUSH_MOST_OPERANDS];
    void *places[RUSH_MOST_OPERANDS]; /* where the frame keeps the operands */
} rush_instruction;

/* Whether an opcode event is only for a prefix, whose instruction gets one of its own. */
bool rush_is_at_prefix(PyFrameObject *frame);

/* For a frame that is stopped at an opcode event. Before it goes on, rush_resume must give it the
 * operands that were replaced and release the rest. */
void rush_decode(PyFrameObject *frame, rush_instruction *next);
void rush_resume(rush_instruction *next);
void rush_write_operands(const rush_instruction *next);               /* sooner than that */
PyObject *rush_operand_now(const rush_instruction *next, int number); /* a new reference */

/* Asks for opcode events from a frame that has just been entered. */
int rush_follow_frame(PyFrameObject *frame);

/* A frame's slots are its variables and then its stack. An empty one gives NULL. */
PyObject *rush_frame_slot_at(PyFrameObject *frame, int slot); /* borrowed */
bool rush_frame_is_starting(PyFrameObject *frame);            /* at its first opcode event of all */
bool rush_frame_holds(PyFrameObject *frame, const PyObject *object); /* at an opcode event */
void rush_set_frame_slot(PyFrameObject *frame, int slot, PyObject *object);

/* This thread's innermost frame, which has an object only once somebody has asked for that. */
struct _PyInterpreterFrame *rush_running_frame(void);
PyFrameObject *rush_object_of_frame(const struct _PyInterpreterFrame *frame); /* borrowed */
PyObject **rush_locals_of_frame(struct _PyInterpreterFrame *frame); /* always NULL from 3.13 on */
void rush_set_variable(struct _PyInterpreterFrame *frame, int slot, PyObject *object);
/* The callee sees no frame inside `caller`, which must be on this thread's stack. */
PyObject *rush_call_from(PyFrameObject *caller, PyObject *function, PyObject *arguments,
                         PyObject *keywords);

/* Borrowed references. */
PyObject *rush_frame_function(PyFrameObject *frame);
PyObject *rush_frame_globals(PyFrameObject *frame);
PyObject *rush_frame_builtins(PyFrameObject *frame);
PyObject *rush_type_lookup(PyTypeObject *type, PyObject *name); /* along the MRO, or NULL */
PyObject *rush_type_dict(PyTypeObject *type);
PyObject *rush_instance_dict(PyObject *object); /* NULL if it has none yet */

/* Sets what sys.exception() gives, and returns what it was. Either may be NULL, and is owned. */
PyObject *rush_swap_handled_exception(PyObject *exception);

/* The pending exception with its traceback, which is then pending no more; or NULL. */
PyObject *rush_take_exception(void);
/* Clears the error of a call that may have run Python code, if only an audit hook. A Ctrl-C or an
 * exit that a signal's handler has raised there is raised again by the next Python code. */
void rush_clear_error(void);

typedef struct {
    Py_tracefunc function;
    PyObject *object;
} rush_tracer;

/* Installs this thread's trace function, and returns the previous one with its reference. Sets an
 * exception if the new one would get no events. */
rush_tracer rush_swap_tracer(rush_tracer tracer);
Py_tracefunc rush_tracer_function(void); /* NULL if the thread has none */

/* Not 0, and changes whenever the class does; or 0 if it has none now. */
uint64_t rush_type_version(PyTypeObject *type);

bool rush_has_weak_references(PyObject *object); /* for anything but a class */

/* The nearest base that is written in C. */
PyTypeObject *rush_native_base(PyTypeObject *type);

/* If `callable` is a C method bound to an object, that object and a key for the method that is the
 * same for every binding. Otherwise NULL, and the callable is its own key. */
PyObject *rush_bound_self(PyObject *callable, const void **key);

/* For functools.lru_cache. The first takes a value of its dict, and gives a borrowed reference; the
 * second gives NULL unless the dict is that function's. */
PyObject *rush_result_in_cache(PyObject *entry);
Py_ssize_t *rush_hits_of_cache(PyObject *function, const PyObject *cache);

/* `random` is an instance of _random.Random. */
rush_python_generator *rush_random_state(PyObject *random);

#endif
