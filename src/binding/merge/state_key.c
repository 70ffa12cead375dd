/* The roots of a state key: frames, writes to older objects, and the thread's state. */
#include "binding/merge/state_key.h"

#include "binding/merge/joins.h"
#include "binding/record/compose.h"
#include "binding/record/frames.h"

void rush_key_add_word(rush_state_key *state_key, uint64_t word) {
    rush_passage_add_word(&state_key->passage, word);
}

int rush_key_add_address(rush_state_key *state_key, PyObject *object) {
    rush_key_add_word(state_key, (uintptr_t)object);
    return PyList_Append(state_key->named, object);
}

PyObject *rush_key_borrow(rush_state_key *state_key, PyObject *new_reference) {
    return rush_keep_in(state_key->borrowed, new_reference);
}

int rush_obstruct(rush_state_key *state_key, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    Py_XSETREF(state_key->obstacle, PyUnicode_FromFormatV(format, arguments));
    va_end(arguments);
    return -1;
}

static uint64_t hash_words_from(const rush_state_key *state_key, int first) {
    return rush_hash_bytes(0, state_key->passage.words.items + first,
                           (size_t)(state_key->passage.words.count - first));
}

static int begin_part(rush_state_key *state_key, PyObject *label) {
    if (state_key->label)
        RUSH_PUSH(&state_key->passage.arena, state_key->parts,
                  (rush_part){hash_words_from(state_key, state_key->part_start), state_key->label});
    state_key->part_start = state_key->passage.words.count;
    state_key->label = rush_key_borrow(state_key, label);
    return state_key->label ? 0 : -1;
}

typedef struct {
    PyFrameObject *frame;
    PyCodeObject *code;
    PyObject *stack, *locals; /* slots, and pairs of a slot and a name */
} frame_state;

static int add_slot(rush_state_key *state_key, const frame_state *state, PyObject *number) {
    int slot = (int)PyLong_AsLong(number);
    uint64_t site = rush_hash_pointer((uint64_t)slot, state->code);
    return rush_key_add_object(state_key, rush_frame_slot_at(state->frame, slot),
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

static int add_stack(rush_state_key *state_key, const frame_state *state, bool iterators,
                     bool as_parts) {
    for (Py_ssize_t k = 0; k < PyList_GET_SIZE(state->stack); k++) {
        PyObject *slot = PyList_GET_ITEM(state->stack, k);
        PyObject *entry = rush_frame_slot_at(state->frame, (int)PyLong_AsLong(slot));
        if ((entry && PyIter_Check(entry)) != iterators) continue;
        if (as_parts && begin_part(state_key, label_of_entry(state, entry))) return -1;
        rush_key_add_word(state_key, (uint64_t)k);
        if (add_slot(state_key, state, slot)) return -1;
    }
    rush_key_add_word(state_key, UINT64_MAX);
    return 0;
}

/* The instruction, and how far the loops around it have come. */
static int add_position(rush_state_key *state_key, PyFrameObject *frame, rush_frame_role role,
                        frame_state *state) {
    PyObject *code = rush_key_borrow(state_key, (PyObject *)PyFrame_GetCode(frame));
    *state = (frame_state){frame, (PyCodeObject *)code, NULL, NULL};
    PyObject *found = rush_key_borrow(
        state_key, PyObject_CallMethod(state_key->recording->joining->joiner, "frame_state", "Oii",
                                       code, PyFrame_GetLasti(frame), role));
    if (found == Py_None)
        return rush_obstruct(state_key, "%U is handling an exception", state->code->co_qualname);
    int instruction;
    if (!found || !PyArg_ParseTuple(found, "iOO", &instruction, &state->stack, &state->locals) ||
        !(state->stack = rush_key_borrow(state_key, PySequence_List(state->stack))) ||
        rush_key_add_address(state_key, code) ||
        rush_key_add_address(state_key, rush_frame_globals(frame)))
        return -1;
    rush_key_add_word(state_key, (uint64_t)instruction);
    return add_stack(state_key, state, true, false);
}

static int add_values(rush_state_key *state_key, const frame_state *state, bool as_parts) {
    for (Py_ssize_t k = 0; k < PyList_GET_SIZE(state->locals); k++) {
        PyObject *const *pair = PySequence_Fast_ITEMS(PyList_GET_ITEM(state->locals, k));
        if ((as_parts && begin_part(state_key, PyUnicode_FromFormat("%U in %U", pair[1],
                                                                    state->code->co_qualname))) ||
            add_slot(state_key, state, pair[0]))
            return -1;
    }
    return add_stack(state_key, state, false, as_parts);
}

int rush_key_add_generator(rush_state_key *state_key, PyObject *generator) {
    PyObject *frame =
        rush_key_borrow(state_key, PyObject_GetAttr(generator, RUSH_NAME("gi_frame")));
    if (!frame) return -1;
    int place = 0;
    while (place < state_key->frames.count && (PyObject *)state_key->frames.items[place] != frame)
        place++;
    rush_key_add_word(state_key, frame == Py_None ? UINT64_MAX : (uint64_t)place);
    if (frame == Py_None || place < state_key->frames.count) return 0;
    if (rush_key_borrow(state_key, PyObject_GetAttr(generator, RUSH_NAME("gi_running"))) !=
        Py_False)
        return rush_obstruct(state_key, "%U holds a generator that is running", state_key->label);
    RUSH_PUSH(&state_key->passage.arena, state_key->suspended, (PyFrameObject *)frame);
    frame_state state;
    return add_position(state_key, (PyFrameObject *)frame, RUSH_FRAME_SUSPENDED, &state) ||
                   add_values(state_key, &state, false)
               ? -1
               : 0;
}

static int list_frames(rush_state_key *state_key, PyFrameObject *frame) {
    for (;;) {
        RUSH_PUSH(&state_key->passage.arena, state_key->frames, frame);
        if (frame == state_key->recording->first_frame) return 0;
        if (!rush_note_of_frame(state_key->recording, frame)->plain) {
            PyObject *code = rush_key_borrow(state_key, (PyObject *)PyFrame_GetCode(frame));
            return rush_obstruct(state_key, "%U is called by C code, whose state is hidden",
                                 ((PyCodeObject *)code)->co_qualname);
        }
        frame = (PyFrameObject *)rush_key_borrow(state_key, (PyObject *)PyFrame_GetBack(frame));
        if (!frame) return -1;
    }
}

static int add_frames(rush_state_key *state_key) {
    int count = state_key->frames.count;
    frame_state *states = RUSH_NEW(&state_key->passage.arena, frame_state, count);
    rush_key_add_word(state_key, (uint64_t)count);
    if (begin_part(state_key, PyUnicode_FromString("the iterator of a loop"))) return -1;
    for (int k = 0; k < count; k++)
        if (add_position(state_key, state_key->frames.items[k],
                         k ? RUSH_FRAME_CALLING : RUSH_FRAME_RUNNING, &states[k]))
            return -1;
    state_key->position = hash_words_from(state_key, 0);
    for (int k = 0; k < count; k++)
        if (add_values(state_key, &states[k], true)) return -1;
    state_key->frame_parts = state_key->parts.count + 1; /* the last is still open */
    return 0;
}

static uint64_t site_of(const rush_state_key *state_key, const rush_reached *owner) {
    return state_key->recording->variant->guards.probes.items[owner->slot].source;
}

/* Which containers a path has only read does not matter, since all paths share the guards. */
static int add_container(rush_state_key *state_key, const rush_reached *container) {
    PyObject *object = container->object;
    if (container->expected
            ? rush_same_contents(
                  rush_key_borrow(state_key, rush_load(RUSH_AT_CONTENTS, object, NULL)),
                  container->expected)
            : !container->appended)
        return 0;
    state_key->has_writes = true;
    if (begin_part(state_key,
                   PyUnicode_FromFormat("a %s that it changes", Py_TYPE(object)->tp_name)))
        return -1;
    rush_key_add_word(state_key, (uint64_t)container->slot << 1 | !container->expected);
    uint64_t site = site_of(state_key, container);
    return container->expected
               ? rush_key_add_contents(state_key, object, site)
               : rush_key_add_object(state_key, container->appended, (rush_holder){.site = site});
}

static int add_write(rush_state_key *state_key, const rush_write_note *write) {
    if (write->kind == RUSH_AT_ITEM && write->owner->expected) return 0;
    state_key->has_writes = true;
    if (begin_part(state_key, write->key ? PyUnicode_FromFormat("what it assigns to %R", write->key)
                                         : PyUnicode_FromString("a nonlocal variable")))
        return -1;
    rush_key_add_word(state_key, (uint64_t)write->owner->slot << 8 | write->kind);
    uint64_t site = site_of(state_key, write->owner);
    rush_holder holder = {.kind = write->kind,
                          .owner = write->owner->object,
                          .key = write->key,
                          .counts = true,
                          .site = write->key ? rush_hash(site, (uint64_t)PyObject_Hash(write->key))
                                             : site};
    return rush_key_add_object(state_key, write->key, (rush_holder){0}) ||
                   rush_key_add_object(
                       state_key, rush_key_borrow(state_key, rush_written_value(write)), holder)
               ? -1
               : 0;
}

static int compare_containers(const void *a, const void *b) {
    return (*(rush_reached *const *)a)->slot - (*(rush_reached *const *)b)->slot;
}

/* The order of writes shows only in one dict, among keys that it may not have had. */
static int compare_writes(const void *first, const void *second) {
    const rush_write_note *a = *(const rush_write_note *const *)first;
    const rush_write_note *b = *(const rush_write_note *const *)second;
    if (a->owner->slot != b->owner->slot) return a->owner->slot - b->owner->slot;
    if (a->tag_site != b->tag_site) return a->tag_site < b->tag_site ? -1 : 1;
    return (a > b) - (a < b);
}

static int add_older_objects(rush_state_key *state_key) {
    const rush_recording *recording = state_key->recording;
    rush_arena *arena = &state_key->passage.arena;
    const size_t container_count = (size_t)recording->containers.count;
    const size_t write_count = (size_t)recording->writes.count;
    const rush_reached **containers = RUSH_NEW(arena, const rush_reached *, container_count);
    const rush_write_note **writes = RUSH_NEW(arena, const rush_write_note *, write_count);
    for (size_t k = 0; k < container_count; k++) containers[k] = recording->containers.items[k];
    for (size_t k = 0; k < write_count; k++) writes[k] = &recording->writes.items[k];
    qsort((void *)containers, container_count, sizeof *containers, compare_containers);
    qsort((void *)writes, write_count, sizeof *writes, compare_writes);
    for (size_t k = 0; k < container_count; k++)
        if (add_container(state_key, containers[k])) return -1;
    rush_key_add_word(state_key, UINT64_MAX);
    for (size_t k = 0; k < write_count; k++)
        if (add_write(state_key, writes[k])) return -1;
    rush_key_add_word(state_key, UINT64_MAX);
    return 0;
}

static int add_thread(rush_state_key *state_key) {
    PyObject *state =
        rush_key_borrow(state_key, PyObject_CallMethod(state_key->recording->joining->joiner,
                                                       "thread_state", NULL));
    if (state && PyUnicode_Check(state)) return rush_obstruct(state_key, "%U", state);
    return !state || begin_part(state_key, PyUnicode_FromString("a mode or a context variable")) ||
                   rush_key_add_object(state_key, state, (rush_holder){0})
               ? -1
               : 0;
}

int rush_take_state_key(rush_state_key *state_key, rush_recording *recording,
                        PyFrameObject *frame) {
    *state_key = (rush_state_key){recording, .named = PyList_New(0), .borrowed = PyList_New(0)};
    return !state_key->named || !state_key->borrowed || list_frames(state_key, frame) ||
                   add_frames(state_key) || add_older_objects(state_key) || add_thread(state_key)
               ? -1
               : 0;
}

static int add_dead_variables_of(rush_state_key *state_key, PyFrameObject *frame) {
    PyCodeObject *code = (PyCodeObject *)rush_code_of(frame);
    PyObject *dead = rush_key_borrow(
        state_key, PyObject_CallMethod(state_key->recording->joining->keeper, "dead_variables",
                                       "Oi", code, PyFrame_GetLasti(frame)));
    for (Py_ssize_t k = 0; dead && k < PyList_GET_SIZE(dead); k++) {
        PyObject *const *pair = PySequence_Fast_ITEMS(PyList_GET_ITEM(dead, k));
        const int slot = (int)PyLong_AsLong(pair[0]);
        const rush_holder holder = {
            .frame = frame, .slot = slot, .site = rush_hash_pointer(~(uint64_t)slot, code)};
        if (begin_part(state_key, PyUnicode_FromFormat("%U in %U", pair[1], code->co_qualname)) ||
            rush_key_add_object(state_key, rush_frame_slot_at(frame, slot), holder))
            return -1;
    }
    return dead ? 0 : -1;
}

int rush_key_add_dead_variables(rush_state_key *state_key) {
    state_key->is_at_dead = true;
    state_key->live_hash = hash_words_from(state_key, 0);
    state_key->live_numbers = state_key->numbers.count;
    state_key->live_histories = state_key->histories.count;
    /* The frames of more generators may turn up on the way. */
    for (int k = 0; k < state_key->frames.count + state_key->suspended.count; k++) {
        const int other = k - state_key->frames.count;
        if (add_dead_variables_of(state_key, other < 0 ? state_key->frames.items[k]
                                                       : state_key->suspended.items[other]))
            return -1;
    }
    return begin_part(state_key, Py_NewRef(Py_None));
}

void rush_release_state_key(rush_state_key *state_key) {
    if (state_key->recording) state_key->recording->counts.objects += state_key->object_count;
    Py_XDECREF(state_key->named);
    Py_XDECREF(state_key->borrowed);
    Py_XDECREF(state_key->obstacle);
    rush_arena_free(&state_key->passage.arena);
}

/* A frame may have lent the old value to its stack, so the recording keeps that alive. */
int rush_replace_held(const rush_state_key *state_key, const rush_holder *holder, PyObject *value) {
    if (holder->owner) return rush_store(holder->kind, holder->owner, holder->key, value);
    if (holder->address) {
        Py_SETREF(*holder->address, Py_NewRef(value));
        return 0;
    }
    if (RUSH_PYTHON >= 314 && !rush_keep(state_key->recording, Py_NewRef(rush_frame_slot_at(
                                                                   holder->frame, holder->slot))))
        return -1;
    rush_set_frame_slot(holder->frame, holder->slot, value);
    return 0;
}
