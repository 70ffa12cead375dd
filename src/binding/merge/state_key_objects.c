/* How each kind of object enters a state key. One whose whole state cannot be seen is an
 * obstacle. */
#include "binding/limits.h"
#include "binding/merge/joins.h"
#include "binding/record/compose.h"
#include "binding/record/numbers.h"
#include "binding/record/reach.h"
#include "binding/record/tensors.h"
#include "binding/run/host.h"

/* Each object's words begin with one of these. */
typedef enum { ABSENT, NUMBER, NAMED, VALUE, OLDER, SEEN, NEW, COPY, HISTORY } object_mark;

static rush_holder fixed_in(uint64_t site) { return (rush_holder){.site = site}; }

/* Takes over the reference. */
static int add_fixed(rush_state_key *state_key, PyObject *object, uint64_t site) {
    return rush_key_borrow(state_key, object)
               ? rush_key_add_object(state_key, object, fixed_in(site))
               : -1;
}

static int check_room(rush_state_key *state_key, Py_ssize_t more) {
    bool fits =
        state_key->object_count + state_key->numbers.count + more <= RUSH_MOST_LIVE_OBJECTS &&
        state_key->depth < RUSH_DEEPEST_HOLDER;
    return fits ? 0 : rush_obstruct(state_key, "%U holds too many objects", state_key->label);
}

static bool is_one_named(PyObject *object, const char *const *names) {
    const char *name = rush_native_base(Py_TYPE(object))->tp_name;
    while (*names && strcmp(*names, name) != 0) names++;
    return *names;
}

static const char *const PLAIN_BASES[] = {"object", "types.SimpleNamespace", "method", "slice",
                                          "super",  "functools.partial",     NULL};
static const char *const CONTAINER_BASES[] = {"list",
                                              "dict",
                                              "set",
                                              "frozenset",
                                              "collections.OrderedDict",
                                              "collections.defaultdict",
                                              "collections.deque",
                                              NULL};
static const char *const ITERATORS[] = {"list_iterator",
                                        "list_reverseiterator",
                                        "tuple_iterator",
                                        "range_iterator",
                                        "iterator",
                                        "reversed",
                                        "enumerate",
                                        "zip",
                                        "str_iterator",
                                        "str_ascii_iterator",
                                        NULL};
static const char *const DICT_ITERATORS[] = {"dict_keyiterator",
                                             "dict_valueiterator",
                                             "dict_itemiterator",
                                             "dict_reversekeyiterator",
                                             "dict_reversevalueiterator",
                                             "dict_reverseitemiterator",
                                             "odict_iterator",
                                             NULL};
static const char *const DICT_VIEWS[] = {"dict_keys",    "dict_values", "dict_items", "odict_keys",
                                         "odict_values", "odict_items", NULL};

static int add_value(rush_state_key *state_key, PyObject *value) {
    PyObject *text = rush_key_borrow(state_key, PyObject_Repr(value));
    Py_ssize_t length;
    const char *bytes = text ? PyUnicode_AsUTF8AndSize(text, &length) : NULL;
    if (!bytes) return -1;
    rush_key_add_word(state_key, (uint64_t)length << 8 | VALUE);
    for (Py_ssize_t at = 0; at < length; at += (Py_ssize_t)sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, bytes + at, RUSH_MIN(sizeof word, (size_t)(length - at)));
        rush_key_add_word(state_key, word);
    }
    return rush_key_add_address(state_key, (PyObject *)Py_TYPE(value));
}

/* A tuple with neither in it may be a constant of the code, which must not change. */
static bool holds_tensor_or_symbol(PyObject *tuple) {
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(tuple); k++)
        if (rush_is_tensor(PyTuple_GET_ITEM(tuple, k)) ||
            rush_is_symbol(PyTuple_GET_ITEM(tuple, k)))
            return true;
    return false;
}

int rush_key_add_contents(rush_state_key *state_key, PyObject *container, uint64_t site) {
    if (check_room(state_key, rush_container_size(container))) return -1;
    bool in_place = PyList_Check(container) || PyTuple_Check(container);
    bool writable =
        PyList_Check(container) || (PyTuple_Check(container) && holds_tensor_or_symbol(container));
    PyObject *items =
        in_place ? container
                 : rush_key_borrow(state_key, rush_load(RUSH_AT_CONTENTS, container, NULL));
    if (!items) return rush_obstruct(state_key, "%U cannot be listed", state_key->label);
    PyObject **item = PySequence_Fast_ITEMS(items);
    rush_key_add_word(state_key, (uint64_t)Py_SIZE(items));
    for (Py_ssize_t k = 0; k < Py_SIZE(items); k++) {
        rush_holder holder = {.address = writable ? &item[k] : NULL, .site = site};
        if (PyDict_Check(container) && k % 2)
            holder = (rush_holder){.kind = RUSH_AT_ITEM,
                                   .owner = container,
                                   .key = item[k - 1],
                                   .site = rush_hash(site, (uint64_t)k)};
        if (rush_key_add_object(state_key, item[k], holder)) return -1;
    }
    return 0;
}

static int add_dict_of(rush_state_key *state_key, PyObject *object, uint64_t site) {
    PyObject *dict = rush_instance_dict(object);
    bool absent = dict && !PyDict_GET_SIZE(dict) && Py_REFCNT(dict) == 1;
    return rush_key_add_object(state_key, absent ? NULL : dict, fixed_in(site));
}

static int add_members(rush_state_key *state_key, PyObject *object, uint64_t site) {
    PyObject *classes = Py_TYPE(object)->tp_mro;
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(classes); k++) {
        PyObject *class = PyTuple_GET_ITEM(classes, k);
        bool counter = class == state_key->recording->joining->Counter;
        for (const PyMemberDef *member = ((PyTypeObject *)class)->tp_members;
             member && member->name; member++) {
            if (member->type != T_OBJECT && member->type != T_OBJECT_EX) continue;
            if (counter && strcmp(member->name, "position") != 0) continue;
            PyObject **address = (PyObject **)((char *)object + member->offset);
            rush_holder holder = {.address = member->flags & READONLY ? NULL : address,
                                  .site = counter ? rush_counter_site(object)
                                                  : rush_hash(site, (uint64_t)member->offset),
                                  .counts =
                                      counter || class == state_key->recording->joining->Tagged};
            if (rush_key_add_object(state_key, *address, holder)) return -1;
        }
    }
    return 0;
}

static int add_attributes(rush_state_key *state_key, PyObject *object, uint64_t site,
                          const char *const *names) {
    for (; *names; names++)
        if (add_fixed(state_key, PyObject_GetAttrString(object, *names), site)) return -1;
    return 0;
}

static int add_function(rush_state_key *state_key, PyObject *function, uint64_t site) {
    static const char *const PARTS[] = {"__code__",     "__qualname__",   "__name__",    "__doc__",
                                        "__defaults__", "__kwdefaults__", "__closure__", NULL};
    return rush_key_add_address(state_key, PyFunction_GET_GLOBALS(function)) ||
                   add_attributes(state_key, function, site, PARTS) ||
                   add_dict_of(state_key, function, site)
               ? -1
               : 0;
}

/* What an iterator would be pickled as is all of its state. */
static int add_iterator(rush_state_key *state_key, PyObject *iterator, uint64_t site) {
    PyObject *state = rush_key_borrow(state_key, PyObject_CallMethod(iterator, "__reduce__", NULL));
    if (!state) return -1;
    PyObject *source = PyTuple_GetItem(PyTuple_GET_ITEM(state, 1), 0);
    PyErr_Clear();
    if (source)
        rush_table_add(&state_key->passage.arena, &state_key->iterated, (uintptr_t)source, source);
    rush_key_add_word(state_key, (uint64_t)PyTuple_GET_SIZE(state));
    for (Py_ssize_t k = 1; k < PyTuple_GET_SIZE(state); k++)
        if (rush_key_add_object(state_key, PyTuple_GET_ITEM(state, k), fixed_in(site))) return -1;
    return 0;
}

static int find_dict(PyObject *object, void *found) {
    if (PyDict_Check(object) && !*(PyObject **)found) *(PyObject **)found = object;
    return 0;
}

static int add_dict_behind(rush_state_key *state_key, PyObject *object, uint64_t site) {
    PyObject *dict = NULL;
    Py_TYPE(object)->tp_traverse(object, find_dict, (void *)&dict);
    return rush_key_add_object(state_key, dict, fixed_in(site));
}

/* It is pickled as a list of the items to come, the first of which tells keys from values. */
static int add_dict_iterator(rush_state_key *state_key, PyObject *iterator, uint64_t site) {
    if (add_dict_behind(state_key, iterator, site)) return -1;
    PyObject *state = rush_key_borrow(state_key, PyObject_CallMethod(iterator, "__reduce__", NULL));
    if (!state) {
        PyErr_Clear();
        return rush_obstruct(state_key, "%U iterates over a dict that has changed",
                             state_key->label);
    }
    PyObject *rest = PyTuple_GET_ITEM(PyTuple_GET_ITEM(state, 1), 0);
    rush_key_add_word(state_key, (uint64_t)PyList_GET_SIZE(rest));
    bool ordered = is_one_named(iterator, (const char *[]){"odict_iterator", NULL});
    PyObject *next = ordered && PyList_GET_SIZE(rest) ? PyList_GET_ITEM(rest, 0) : NULL;
    return rush_key_add_object(state_key, next, fixed_in(site));
}

int rush_count_holders(const rush_state_key *state_key, const void *held) {
    const int *count = rush_table_find(&state_key->holders, (uintptr_t)held, NULL, NULL);
    return count ? *count : 0;
}

static void add_holder(rush_state_key *state_key, PyObject *object) {
    const rush_tensor *tensor =
        rush_is_tensor(object) ? rush_tensor_of(state_key->recording, object) : NULL;
    const uintptr_t held = tensor ? (uintptr_t)tensor->buffer : (uintptr_t)object;
    int *count = rush_table_find(&state_key->holders, held, NULL, NULL);
    if (!count) {
        count = RUSH_NEW(&state_key->passage.arena, int, 1);
        rush_table_add(&state_key->passage.arena, &state_key->holders, held, count);
    }
    ++*count;
}

static PyObject *ask_tensor(rush_state_key *state_key, PyObject *tensor, PyObject *name) {
    return rush_key_borrow(
        state_key, rush_load(RUSH_AT_MEMBER, tensor, rush_type_lookup(Py_TYPE(tensor), name)));
}

static bool has_history(rush_state_key *state_key, PyObject *tensor) {
    return rush_requires_grad(tensor) &&
           ask_tensor(state_key, tensor, RUSH_NAME("grad_fn")) != Py_None;
}

/* Whether the joiner will describe a tensor's part in the graph, whatever that is. */
static bool is_described(const rush_state_key *state_key) {
    return state_key->is_at_dead && !state_key->recording->joining->stages;
}

static bool has_part_in_graph(rush_state_key *state_key, PyObject *tensor) {
    return rush_requires_grad(tensor) ||
           ask_tensor(state_key, tensor, RUSH_NAME("grad")) != Py_None;
}

/* A view of a weight that was made without gradients still says that it requires them. */
static bool involves_autograd(rush_state_key *state_key, PyObject *object,
                              const rush_tensor *tensor) {
    if (is_described(state_key)) return false;
    if (has_history(state_key, object))
        return rush_key_borrow(state_key, PyObject_CallMethod(state_key->recording->joining->joiner,
                                                              "can_cut", NULL)) != Py_True;
    if (rush_requires_grad(object) &&
        (tensor->buffer->input < 0 || ask_tensor(state_key, object, RUSH_NAME("_base")) == Py_None))
        return true;
    return ask_tensor(state_key, object, RUSH_NAME("grad")) != Py_None;
}

static int add_tensor(rush_state_key *state_key, PyObject *object, uint64_t site) {
    rush_recording *recording = state_key->recording;
    rush_tensor *tensor = rush_tensor_of(recording, object);
    if (!tensor)
        return rush_obstruct(state_key, "%U holds a tensor of unknown origin", state_key->label);
    if (involves_autograd(state_key, object, tensor))
        return rush_obstruct(state_key, "%U holds a tensor that needs gradients", state_key->label);
    if (rush_has_symbolic_layout(tensor) && object == rush_real_tensor(object))
        return rush_obstruct(state_key, "%U holds a tensor whose sizes are pinned",
                             state_key->label);
    if (!rush_requires_grad(object)) rush_key_add_sizes(state_key, tensor, site);
    if (!rush_passage_add_tensor(recording->trace, &state_key->passage, tensor))
        return rush_obstruct(state_key, "%U holds a tensor that Python code may hold too",
                             state_key->label);
    rush_key_add_word(state_key, rush_tensor_keys(rush_real_tensor(object)));
    rush_key_add_word(state_key, (uint64_t)rush_sealing_of(recording, tensor->buffer) << 1 |
                                     rush_requires_grad(object));
    RUSH_PUSH(&state_key->passage.arena, state_key->tensors, object);
    return add_dict_of(state_key, object, site);
}

static int add_container(rush_state_key *state_key, PyObject *object, uint64_t site) {
    if (rush_growing_list(state_key->recording, object)) {
        rush_key_add_word(state_key, UINT64_MAX);
        RUSH_PUSH(&state_key->passage.arena, state_key->lists, object);
    }
    if (PyObject_TypeCheck(object, (PyTypeObject *)rush_lent.deque) &&
        add_attributes(state_key, object, site, (const char *[]){"maxlen", NULL}))
        return -1;
    return rush_key_add_contents(state_key, object, site) || add_dict_of(state_key, object, site) ||
                   (!PyTuple_Check(object) && add_members(state_key, object, site))
               ? -1
               : 0;
}

static int add_new(rush_state_key *state_key, PyObject *object, uint64_t site) {
    const void *method;
    PyObject *self = rush_bound_self(object, &method);
    rush_key_add_word(state_key, rush_site_of_copy(state_key->recording, object) ? COPY : NEW);
    if (rush_key_add_address(state_key, (PyObject *)Py_TYPE(object))) return -1;
    if (self) {
        rush_key_add_word(state_key, (uintptr_t)method);
        return rush_key_add_object(state_key, self, fixed_in(site));
    }
    if (rush_is_tensor(object)) return add_tensor(state_key, object, site);
    if (PyTuple_Check(object) || is_one_named(object, CONTAINER_BASES))
        return add_container(state_key, object, site);
    if (PyCell_Check(object))
        return rush_key_add_object(
            state_key, PyCell_GET(object),
            (rush_holder){.kind = RUSH_AT_CELL, .owner = object, .site = site});
    if (PyFunction_Check(object)) return add_function(state_key, object, site);
    if (PyGen_CheckExact(object)) return rush_key_add_generator(state_key, object);
    if (PyContextToken_CheckExact(object))
        return add_attributes(state_key, object, site, (const char *[]){"var", "old_value", NULL});
    if (is_one_named(object, PLAIN_BASES))
        return add_members(state_key, object, site) ? -1 : add_dict_of(state_key, object, site);
    if (rush_native_base(Py_TYPE(object)) == Py_TYPE(object)) {
        /* One that calls a function can only be carried, and not advanced. */
        if (is_one_named(object, ITERATORS) ||
            (state_key->is_at_dead &&
             is_one_named(object, (const char *[]){"map", "filter", NULL})))
            return add_iterator(state_key, object, site);
        if (is_one_named(object, DICT_ITERATORS)) return add_dict_iterator(state_key, object, site);
        if (is_one_named(object, DICT_VIEWS)) return add_dict_behind(state_key, object, site);
        if (is_one_named(object, (const char *[]){"Token.MISSING", NULL})) return 0;
    }
    PyObject *noted =
        rush_key_borrow(state_key, PyObject_CallMethod(state_key->recording->joining->joiner,
                                                       "noted_state", "(O)", object));
    if (noted != Py_None) return noted ? add_value(state_key, noted) : -1;
    return rush_obstruct(state_key, "%U holds a %s, whose state is hidden", state_key->label,
                         Py_TYPE(object)->tp_name);
}

static int add_once(rush_state_key *state_key, PyObject *object, uint64_t site) {
    const int *number = rush_table_find(&state_key->seen, (uintptr_t)object, NULL, NULL);
    add_holder(state_key, object);
    if (number) {
        rush_key_add_word(state_key, (uint64_t)*number << 8 | SEEN);
        return 0;
    }
    if (check_room(state_key, 1)) return -1;
    rush_table_add(
        &state_key->passage.arena, &state_key->seen, (uintptr_t)object,
        rush_arena_copy(&state_key->passage.arena, &state_key->object_count, sizeof *number));
    state_key->object_count++;
    state_key->depth++;
    int outcome = add_new(state_key, object, site);
    state_key->depth--;
    return outcome;
}

/* Python gets another object for it, whose sizes are the join's symbols. */
static int note_if_widened(rush_state_key *state_key, PyObject *object, rush_holder holder) {
    const rush_tensor *tensor =
        rush_is_tensor(object) ? rush_tensor_of(state_key->recording, object) : NULL;
    if (!tensor || !rush_passage_has_widened(&state_key->passage, tensor->buffer)) return 0;
    PyObject *is_plain =
        rush_key_borrow(state_key, PyObject_CallMethod(state_key->recording->joining->joiner,
                                                       "can_wrap", "O", object));
    if (is_plain != Py_True || !rush_can_replace(&holder))
        return rush_obstruct(state_key, "%U holds a tensor that grows and cannot be replaced",
                             state_key->label);
    RUSH_PUSH(&state_key->passage.arena, state_key->widened,
              (rush_held_tensor){holder, rush_key_borrow(state_key, Py_NewRef(object)),
                                 state_key->label});
    return 0;
}

static bool is_number(PyObject *object) {
    rush_kind kind;
    rush_number number;
    return rush_is_symbol(object) || ((PyLong_CheckExact(object) || PyFloat_CheckExact(object)) &&
                                      rush_read_number(object, &kind, &number));
}

/* Such values are equal if they print alike. */
static bool is_value(PyObject *object) {
    if (PyTuple_CheckExact(object)) return !PyTuple_GET_SIZE(object);
    return rush_native_base(Py_TYPE(object)) == Py_TYPE(object) &&
           (rush_is_one_of(object, rush_lent.value_types) ||
            is_one_named(object, (const char *[]){"torch.finfo", "torch.iinfo", NULL}));
}

/* Whether it is the same object in every call. Some paths reach such a one and others do not. */
static bool is_named_by_address(const rush_recording *recording, PyObject *object,
                                const rush_reached *reached) {
    if (reached && !rush_is_one_of(object, rush_lent.constant_types))
        return recording->variant->guards.probes.items[reached->slot].kind == RUSH_AT_CONSTANT;
    return reached || rush_is_lasting(recording, object);
}

int rush_key_add_object(rush_state_key *state_key, PyObject *object, rush_holder holder) {
    rush_recording *recording = state_key->recording;
    if (!object) {
        rush_key_add_word(state_key, ABSENT);
        return 0;
    }
    if (is_number(object)) {
        const rush_expr *expr = rush_expr_of(recording, object);
        if (!expr) return -1;
        rush_key_add_word(state_key, (uint64_t)expr->kind << 8 | NUMBER);
        holder.counts |= state_key->is_at_dead; /* no path gains from its value */
        RUSH_PUSH(&state_key->passage.arena, state_key->numbers,
                  (rush_held_number){holder, expr, state_key->label});
        return 0;
    }
    if (is_value(object)) return add_value(state_key, object);
    const rush_reached *reached = rush_reached_of(recording, object);
    if (is_named_by_address(recording, object, reached)) {
        rush_key_add_word(state_key, NAMED);
        return rush_key_add_address(state_key, object);
    }
    if (!reached && rush_is_tensor(object) &&
        (is_described(state_key) ? has_part_in_graph : has_history)(state_key, object)) {
        rush_key_add_word(state_key, HISTORY);
        RUSH_PUSH(&state_key->passage.arena, state_key->histories,
                  (rush_held_tensor){holder, rush_key_borrow(state_key, Py_NewRef(object)),
                                     state_key->label});
    }
    if (!reached)
        return add_once(state_key, object, holder.site)
                   ? -1
                   : note_if_widened(state_key, object, holder);
    rush_key_add_word(state_key, (uint64_t)reached->slot << 8 | OLDER);
    return 0;
}
