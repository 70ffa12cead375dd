/* The roots of a fingerprint: frames, writes to older objects, and the thread's state. */
#include "binding/fingerprint.h"

#include "binding/joins.h"

void rush_print_word(rush_fingerprint *print, uint64_t word) {
    rush_passage_add_word(&print->passage, word);
}

int rush_print_address(rush_fingerprint *print, PyObject *object) {
    rush_print_word(print, (uintptr_t)object);
    return PyList_Append(print->named, object);
}

PyObject *rush_print_borrow(rush_fingerprint *print, PyObject *new_reference) {
    if (!new_reference) return NULL;
    int failed = PyList_Append(print->borrowed, new_reference);
    Py_DECREF(new_reference);
    return failed ? NULL : new_reference;
}

int rush_obstruct(rush_fingerprint *print, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    Py_XSETREF(print->obstacle, PyUnicode_FromFormatV(format, arguments));
    va_end(arguments);
    return -1;
}

static uint64_t hash_words_from(const rush_fingerprint *print, int first) {
    return rush_hash_bytes(0, print->passage.words.items + first,
                           sizeof(uint64_t) * (size_t)(print->passage.words.count - first));
}

static int begin_part(rush_fingerprint *print, PyObject *label) {
    if (print->label)
        RUSH_PUSH(&print->passage.arena, print->parts,
                  (rush_part){hash_words_from(print, print->part_start), print->label});
    print->part_start = print->passage.words.count;
    print->label = rush_print_borrow(print, label);
    return print->label ? 0 : -1;
}

typedef struct {
    PyFrameObject *frame;
    PyCodeObject *code;
    PyObject *stack, *locals; /* slots, and pairs of a slot and a name */
} frame_state;

static int print_slot(rush_fingerprint *print, const frame_state *state, PyObject *number) {
    int slot = (int)PyLong_AsLong(number);
    uint64_t site = rush_hash_pointer((uint64_t)slot, state->code);
    return rush_print_object(print, rush_frame_slot_at(state->frame, slot),
                             (rush_holder){.frame = state->frame, .slot = slot, .site = site});
}

/* In `total += ...` the variable is dead, and its value waits on the stack. */
static PyObject *label_of_entry(const frame_state *state, const PyObject *entry) {
    PyObject *names = PyCode_GetVarnames(state->code);
    PyObject *name = RUSH_NAME("an unfinished expression");
    for (int slot = 0; names && entry && slot < PyTuple_GET_SIZE(names); slot++)
        if (rush_frame_slot_at(state->frame, slot) == entry) name = PyTuple_GET_ITEM(names, slot);
    PyObject *label =
        names ? PyUnicode_FromFormat("%U in %U", name, state->code->co_qualname) : NULL;
    Py_XDECREF(names);
    return label;
}

static int print_stack(rush_fingerprint *print, const frame_state *state, bool iterators,
                       bool as_parts) {
    for (Py_ssize_t k = 0; k < PyList_GET_SIZE(state->stack); k++) {
        PyObject *slot = PyList_GET_ITEM(state->stack, k);
        PyObject *entry = rush_frame_slot_at(state->frame, (int)PyLong_AsLong(slot));
        if ((entry && PyIter_Check(entry)) != iterators) continue;
        if (as_parts && begin_part(print, label_of_entry(state, entry))) return -1;
        rush_print_word(print, (uint64_t)k);
        if (print_slot(print, state, slot)) return -1;
    }
    rush_print_word(print, UINT64_MAX);
    return 0;
}

/* The instruction, and how far the loops around it have come. */
static int print_position(rush_fingerprint *print, PyFrameObject *frame, rush_frame_role role,
                          frame_state *state) {
    PyObject *code = rush_print_borrow(print, (PyObject *)PyFrame_GetCode(frame));
    *state = (frame_state){frame, (PyCodeObject *)code, NULL, NULL};
    PyObject *found = rush_print_borrow(
        print, PyObject_CallMethod(print->recording->joining->joiner, "frame_state", "Oii", code,
                                   PyFrame_GetLasti(frame), role));
    if (found == Py_None)
        return rush_obstruct(print, "%U is handling an exception", state->code->co_qualname);
    int instruction;
    if (!found || !PyArg_ParseTuple(found, "iOO", &instruction, &state->stack, &state->locals) ||
        !(state->stack = rush_print_borrow(print, PySequence_List(state->stack))) ||
        rush_print_address(print, code) || rush_print_address(print, rush_frame_globals(frame)))
        return -1;
    rush_print_word(print, (uint64_t)instruction);
    return print_stack(print, state, true, false);
}

static int print_values(rush_fingerprint *print, const frame_state *state, bool as_parts) {
    for (Py_ssize_t k = 0; k < PyList_GET_SIZE(state->locals); k++) {
        PyObject *const *pair = PySequence_Fast_ITEMS(PyList_GET_ITEM(state->locals, k));
        if ((as_parts && begin_part(print, PyUnicode_FromFormat("%U in %U", pair[1],
                                                                state->code->co_qualname))) ||
            print_slot(print, state, pair[0]))
            return -1;
    }
    return print_stack(print, state, false, as_parts);
}

int rush_print_generator(rush_fingerprint *print, PyObject *generator) {
    PyObject *frame = rush_print_borrow(print, PyObject_GetAttr(generator, RUSH_NAME("gi_frame")));
    if (!frame) return -1;
    int place = 0;
    while (place < print->frames.count && (PyObject *)print->frames.items[place] != frame) place++;
    rush_print_word(print, frame == Py_None ? UINT64_MAX : (uint64_t)place);
    if (frame == Py_None || place < print->frames.count) return 0;
    if (rush_print_borrow(print, PyObject_GetAttr(generator, RUSH_NAME("gi_running"))) != Py_False)
        return rush_obstruct(print, "%U holds a generator that is running", print->label);
    frame_state state;
    return print_position(print, (PyFrameObject *)frame, RUSH_FRAME_SUSPENDED, &state) ||
                   print_values(print, &state, false)
               ? -1
               : 0;
}

static int list_frames(rush_fingerprint *print, PyFrameObject *frame) {
    const rush_joining *joining = print->recording->joining;
    for (;;) {
        RUSH_PUSH(&print->passage.arena, print->frames, frame);
        if (frame == joining->first_frame) return 0;
        if (!rush_was_called_plainly(joining, frame)) {
            PyObject *code = rush_print_borrow(print, (PyObject *)PyFrame_GetCode(frame));
            return rush_obstruct(print, "%U is called by C code, whose state is hidden",
                                 ((PyCodeObject *)code)->co_qualname);
        }
        frame = (PyFrameObject *)rush_print_borrow(print, (PyObject *)PyFrame_GetBack(frame));
        if (!frame) return -1;
    }
}

static int print_frames(rush_fingerprint *print) {
    int count = print->frames.count;
    frame_state *states = RUSH_NEW(&print->passage.arena, frame_state, count);
    rush_print_word(print, (uint64_t)count);
    if (begin_part(print, PyUnicode_FromString("the iterator of a loop"))) return -1;
    for (int k = 0; k < count; k++)
        if (print_position(print, print->frames.items[k],
                           k ? RUSH_FRAME_CALLING : RUSH_FRAME_RUNNING, &states[k]))
            return -1;
    print->position = hash_words_from(print, 0);
    for (int k = 0; k < count; k++)
        if (print_values(print, &states[k], true)) return -1;
    return 0;
}

static uint64_t site_of(const rush_fingerprint *print, const rush_reached *owner) {
    return print->recording->variant->guards.probes.items[owner->slot].source;
}

/* Which containers a path has only read does not matter, since all paths share the guards. */
static int print_container(rush_fingerprint *print, const rush_reached *container) {
    PyObject *object = container->object;
    if (container->expected
            ? rush_same_contents(
                  rush_print_borrow(print, rush_load(RUSH_AT_CONTENTS, object, NULL)),
                  container->expected)
            : !container->appended)
        return 0;
    if (begin_part(print, PyUnicode_FromFormat("a %s that it changes", Py_TYPE(object)->tp_name)))
        return -1;
    rush_print_word(print, (uint64_t)container->slot << 1 | !container->expected);
    uint64_t site = site_of(print, container);
    return container->expected
               ? rush_print_contents(print, object, site)
               : rush_print_object(print, container->appended, (rush_holder){.site = site});
}

static int print_write(rush_fingerprint *print, const rush_write_note *write) {
    if (write->kind == RUSH_AT_ITEM && write->owner->expected) return 0;
    if (begin_part(print, write->key ? PyUnicode_FromFormat("what it assigns to %R", write->key)
                                     : PyUnicode_FromString("a nonlocal variable")))
        return -1;
    rush_print_word(print, (uint64_t)write->owner->slot << 8 | write->kind);
    uint64_t site = site_of(print, write->owner);
    rush_holder holder = {.kind = write->kind,
                          .owner = write->owner->object,
                          .key = write->key,
                          .counts = true,
                          .site = write->key ? rush_hash(site, (uint64_t)PyObject_Hash(write->key))
                                             : site};
    return rush_print_object(print, write->key, (rush_holder){0}) ||
                   rush_print_object(print, rush_print_borrow(print, rush_written_value(write)),
                                     holder)
               ? -1
               : 0;
}

static int print_older_objects(rush_fingerprint *print) {
    RUSH_EACH (container, print->recording->containers) {
        if (print_container(print, *container)) return -1;
    }
    rush_print_word(print, UINT64_MAX);
    RUSH_EACH (write, print->recording->writes) {
        if (print_write(print, write)) return -1;
    }
    rush_print_word(print, UINT64_MAX);
    return 0;
}

static int print_thread(rush_fingerprint *print) {
    PyObject *state = rush_print_borrow(
        print, PyObject_CallMethod(print->recording->joining->joiner, "thread_state", NULL));
    if (state && PyUnicode_Check(state)) return rush_obstruct(print, "%U", state);
    return !state || begin_part(print, PyUnicode_FromString("a mode or a context variable")) ||
                   rush_print_object(print, state, (rush_holder){0}) ||
                   begin_part(print, Py_NewRef(Py_None))
               ? -1
               : 0;
}

int rush_take_fingerprint(rush_fingerprint *print, rush_recording *recording,
                          PyFrameObject *frame) {
    *print = (rush_fingerprint){recording, .named = PyList_New(0), .borrowed = PyList_New(0)};
    return !print->named || !print->borrowed || list_frames(print, frame) || print_frames(print) ||
                   print_older_objects(print) || print_thread(print)
               ? -1
               : 0;
}

void rush_release_fingerprint(rush_fingerprint *print) {
    Py_XDECREF(print->named);
    Py_XDECREF(print->borrowed);
    Py_XDECREF(print->obstacle);
    rush_arena_free(&print->passage.arena);
}

/* A frame may have lent the old value to its stack, so the recording keeps that alive. */
int rush_replace_held(const rush_fingerprint *print, const rush_holder *holder, PyObject *value) {
    if (holder->owner) return rush_store(holder->kind, holder->owner, holder->key, value);
    if (holder->address) {
        Py_SETREF(*holder->address, Py_NewRef(value));
        return 0;
    }
    if (RUSH_PYTHON >= 314 &&
        !rush_keep(print->recording, Py_NewRef(rush_frame_slot_at(holder->frame, holder->slot))))
        return -1;
    rush_set_frame_slot(holder->frame, holder->slot, value);
    return 0;
}
