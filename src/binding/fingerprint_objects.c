/* How each kind of object enters a fingerprint. One whose whole state cannot be seen is an
 * obstacle.
 */
#include "binding/host.h"
#include "binding/joins.h"

/* Each test walks them all, so a loop over many would take quadratic time to record. */
enum { MOST_OBJECTS = 2500, DEEPEST_HOLDER = 100 };

/* Each object's words begin with one of these. */
typedef enum { ABSENT, NUMBER, NAMED, VALUE, OLDER, SEEN, NEW, HISTORY } object_mark;

static rush_holder fixed_in(uint64_t site) { return (rush_holder){.site = site}; }

/* Takes over the reference. */
static int print_fixed(rush_fingerprint *print, PyObject *object, uint64_t site) {
    return rush_print_borrow(print, object) ? rush_print_object(print, object, fixed_in(site)) : -1;
}

static int check_room(rush_fingerprint *print, Py_ssize_t more) {
    bool fits = print->object_count + print->numbers.count + more <= MOST_OBJECTS &&
                print->depth < DEEPEST_HOLDER;
    return fits ? 0 : rush_obstruct(print, "%U holds too many objects", print->label);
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

static int print_value(rush_fingerprint *print, PyObject *value) {
    PyObject *text = rush_print_borrow(print, PyObject_Repr(value));
    Py_ssize_t length;
    const char *bytes = text ? PyUnicode_AsUTF8AndSize(text, &length) : NULL;
    if (!bytes) return -1;
    rush_print_word(print, (uint64_t)length << 8 | VALUE);
    for (Py_ssize_t at = 0; at < length; at += (Py_ssize_t)sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, bytes + at, RUSH_MIN(sizeof word, (size_t)(length - at)));
        rush_print_word(print, word);
    }
    return rush_print_address(print, (PyObject *)Py_TYPE(value));
}

/* A tuple with neither in it may be a constant of the code, which must not change. */
static bool holds_tensor_or_symbol(PyObject *tuple) {
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(tuple); k++)
        if (rush_is_tensor(PyTuple_GET_ITEM(tuple, k)) ||
            rush_is_symbol(PyTuple_GET_ITEM(tuple, k)))
            return true;
    return false;
}

int rush_print_contents(rush_fingerprint *print, PyObject *container, uint64_t site) {
    if (check_room(print, rush_container_size(container))) return -1;
    bool in_place = PyList_Check(container) || PyTuple_Check(container);
    bool writable =
        PyList_Check(container) || (PyTuple_Check(container) && holds_tensor_or_symbol(container));
    PyObject *items = in_place
                          ? container
                          : rush_print_borrow(print, rush_load(RUSH_AT_CONTENTS, container, NULL));
    if (!items) return rush_obstruct(print, "%U cannot be listed", print->label);
    PyObject **item = PySequence_Fast_ITEMS(items);
    rush_print_word(print, (uint64_t)Py_SIZE(items));
    for (Py_ssize_t k = 0; k < Py_SIZE(items); k++) {
        rush_holder holder = {.address = writable ? &item[k] : NULL, .site = site};
        if (PyDict_Check(container) && k % 2)
            holder = (rush_holder){.kind = RUSH_AT_ITEM,
                                   .owner = container,
                                   .key = item[k - 1],
                                   .site = rush_hash(site, (uint64_t)k)};
        if (rush_print_object(print, item[k], holder)) return -1;
    }
    return 0;
}

static int print_dict_of(rush_fingerprint *print, PyObject *object, uint64_t site) {
    PyObject *dict = rush_instance_dict(object);
    bool absent = dict && !PyDict_GET_SIZE(dict) && Py_REFCNT(dict) == 1;
    return rush_print_object(print, absent ? NULL : dict, fixed_in(site));
}

static int print_members(rush_fingerprint *print, PyObject *object, uint64_t site) {
    PyObject *classes = Py_TYPE(object)->tp_mro;
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(classes); k++) {
        PyObject *class = PyTuple_GET_ITEM(classes, k);
        bool counter = class == print->recording->joining->Counter;
        for (const PyMemberDef *member = ((PyTypeObject *)class)->tp_members;
             member && member->name; member++) {
            if (member->type != T_OBJECT && member->type != T_OBJECT_EX) continue;
            if (counter && strcmp(member->name, "position") != 0) continue;
            PyObject **address = (PyObject **)((char *)object + member->offset);
            rush_holder holder = {.address = member->flags & READONLY ? NULL : address,
                                  .site = counter ? rush_counter_site(object)
                                                  : rush_hash(site, (uint64_t)member->offset),
                                  .counts = counter};
            if (rush_print_object(print, *address, holder)) return -1;
        }
    }
    return 0;
}

static int print_attributes(rush_fingerprint *print, PyObject *object, uint64_t site,
                            const char *const *names) {
    for (; *names; names++)
        if (print_fixed(print, PyObject_GetAttrString(object, *names), site)) return -1;
    return 0;
}

static int print_function(rush_fingerprint *print, PyObject *function, uint64_t site) {
    static const char *const PARTS[] = {"__code__",     "__qualname__",   "__name__",    "__doc__",
                                        "__defaults__", "__kwdefaults__", "__closure__", NULL};
    return rush_print_address(print, PyFunction_GET_GLOBALS(function)) ||
                   print_attributes(print, function, site, PARTS) ||
                   print_dict_of(print, function, site)
               ? -1
               : 0;
}

/* What an iterator would be pickled as is all of its state. */
static int print_iterator(rush_fingerprint *print, PyObject *iterator, uint64_t site) {
    PyObject *state = rush_print_borrow(print, PyObject_CallMethod(iterator, "__reduce__", NULL));
    if (!state) return -1;
    PyObject *source = PyTuple_GetItem(PyTuple_GET_ITEM(state, 1), 0);
    PyErr_Clear();
    if (source) rush_table_add(&print->passage.arena, &print->iterated, (uintptr_t)source, source);
    rush_print_word(print, (uint64_t)PyTuple_GET_SIZE(state));
    for (Py_ssize_t k = 1; k < PyTuple_GET_SIZE(state); k++)
        if (rush_print_object(print, PyTuple_GET_ITEM(state, k), fixed_in(site))) return -1;
    return 0;
}

static int find_dict(PyObject *object, void *found) {
    if (PyDict_Check(object) && !*(PyObject **)found) *(PyObject **)found = object;
    return 0;
}

static int print_dict_behind(rush_fingerprint *print, PyObject *object, uint64_t site) {
    PyObject *dict = NULL;
    Py_TYPE(object)->tp_traverse(object, find_dict, (void *)&dict);
    return rush_print_object(print, dict, fixed_in(site));
}

/* It is pickled as a list of the items to come, the first of which tells keys from values. */
static int print_dict_iterator(rush_fingerprint *print, PyObject *iterator, uint64_t site) {
    if (print_dict_behind(print, iterator, site)) return -1;
    PyObject *state = rush_print_borrow(print, PyObject_CallMethod(iterator, "__reduce__", NULL));
    if (!state) {
        PyErr_Clear();
        return rush_obstruct(print, "%U iterates over a dict that has changed", print->label);
    }
    PyObject *rest = PyTuple_GET_ITEM(PyTuple_GET_ITEM(state, 1), 0);
    rush_print_word(print, (uint64_t)PyList_GET_SIZE(rest));
    bool ordered = is_one_named(iterator, (const char *[]){"odict_iterator", NULL});
    PyObject *next = ordered && PyList_GET_SIZE(rest) ? PyList_GET_ITEM(rest, 0) : NULL;
    return rush_print_object(print, next, fixed_in(site));
}

int rush_count_holders(const rush_fingerprint *print, const rush_buffer *buffer) {
    const int *count = rush_table_find(&print->holders, (uintptr_t)buffer, NULL, NULL);
    return count ? *count : 0;
}

static void add_holder(rush_fingerprint *print, const rush_tensor *tensor) {
    int *count = rush_table_find(&print->holders, (uintptr_t)tensor->buffer, NULL, NULL);
    if (!count) {
        count = RUSH_NEW(&print->passage.arena, int, 1);
        rush_table_add(&print->passage.arena, &print->holders, (uintptr_t)tensor->buffer, count);
    }
    ++*count;
}

static PyObject *ask_tensor(rush_fingerprint *print, PyObject *tensor, PyObject *name) {
    return rush_print_borrow(
        print, rush_load(RUSH_AT_MEMBER, tensor, rush_type_lookup(Py_TYPE(tensor), name)));
}

static bool has_history(rush_fingerprint *print, PyObject *tensor) {
    return rush_requires_grad(tensor) && ask_tensor(print, tensor, RUSH_NAME("grad_fn")) != Py_None;
}

/* A view of a weight that was made without gradients still says that it requires them. */
static bool involves_autograd(rush_fingerprint *print, PyObject *object,
                              const rush_tensor *tensor) {
    if (has_history(print, object)) return !print->recording->joining->stages;
    if (rush_requires_grad(object) &&
        (tensor->buffer->input < 0 || ask_tensor(print, object, RUSH_NAME("_base")) == Py_None))
        return true;
    return ask_tensor(print, object, RUSH_NAME("grad")) != Py_None;
}

static int print_tensor(rush_fingerprint *print, PyObject *object, uint64_t site) {
    rush_recording *recording = print->recording;
    rush_tensor *tensor = rush_tensor_of(recording, object);
    if (!tensor) return rush_obstruct(print, "%U holds a tensor of unknown origin", print->label);
    if (involves_autograd(print, object, tensor))
        return rush_obstruct(print, "%U holds a tensor that needs gradients", print->label);
    if (rush_has_symbolic_layout(tensor) && object == rush_real_tensor(object))
        return rush_obstruct(print, "%U holds a tensor whose sizes are pinned", print->label);
    if (!rush_passage_add_tensor(recording->trace, &print->passage, tensor))
        return rush_obstruct(print, "%U holds a tensor that Python code may hold too",
                             print->label);
    rush_print_word(print, rush_tensor_keys(rush_real_tensor(object)));
    rush_print_word(print, (uint64_t)rush_requires_grad(object) << 1 |
                               rush_is_sealed(recording, tensor->buffer));
    RUSH_PUSH(&print->passage.arena, print->tensors, object);
    add_holder(print, tensor);
    return print_dict_of(print, object, site);
}

static int print_container(rush_fingerprint *print, PyObject *object, uint64_t site) {
    if (rush_growing_list(print->recording, object)) {
        rush_print_word(print, UINT64_MAX);
        RUSH_PUSH(&print->passage.arena, print->lists, object);
    }
    if (PyObject_TypeCheck(object, (PyTypeObject *)rush_lent.deque) &&
        print_attributes(print, object, site, (const char *[]){"maxlen", NULL}))
        return -1;
    return rush_print_contents(print, object, site) || print_dict_of(print, object, site) ||
                   (!PyTuple_Check(object) && print_members(print, object, site))
               ? -1
               : 0;
}

static int print_new(rush_fingerprint *print, PyObject *object, uint64_t site) {
    const void *method;
    PyObject *self = rush_bound_self(object, &method);
    rush_print_word(print, NEW);
    if (rush_print_address(print, (PyObject *)Py_TYPE(object))) return -1;
    if (self) {
        rush_print_word(print, (uintptr_t)method);
        return rush_print_object(print, self, fixed_in(site));
    }
    if (rush_is_tensor(object)) return print_tensor(print, object, site);
    if (PyTuple_Check(object) || is_one_named(object, CONTAINER_BASES))
        return print_container(print, object, site);
    if (PyCell_Check(object))
        return rush_print_object(
            print, PyCell_GET(object),
            (rush_holder){.kind = RUSH_AT_CELL, .owner = object, .site = site});
    if (PyFunction_Check(object)) return print_function(print, object, site);
    if (PyGen_CheckExact(object)) return rush_print_generator(print, object);
    if (PyContextToken_CheckExact(object))
        return print_attributes(print, object, site, (const char *[]){"var", "old_value", NULL});
    if (is_one_named(object, PLAIN_BASES))
        return print_members(print, object, site) ? -1 : print_dict_of(print, object, site);
    if (rush_native_base(Py_TYPE(object)) == Py_TYPE(object)) {
        if (is_one_named(object, ITERATORS)) return print_iterator(print, object, site);
        if (is_one_named(object, DICT_ITERATORS)) return print_dict_iterator(print, object, site);
        if (is_one_named(object, DICT_VIEWS)) return print_dict_behind(print, object, site);
        if (is_one_named(object, (const char *[]){"Token.MISSING", NULL})) return 0;
    }
    PyObject *noted =
        rush_print_borrow(print, PyObject_CallMethod(print->recording->joining->joiner,
                                                     "noted_state", "(O)", object));
    if (noted != Py_None) return noted ? print_value(print, noted) : -1;
    return rush_obstruct(print, "%U holds a %s, whose state is hidden", print->label,
                         Py_TYPE(object)->tp_name);
}

static int print_once(rush_fingerprint *print, PyObject *object, uint64_t site) {
    const int *number = rush_table_find(&print->seen, (uintptr_t)object, NULL, NULL);
    if (number) {
        rush_print_word(print, (uint64_t)*number << 8 | SEEN);
        if (rush_is_tensor(object)) add_holder(print, rush_tensor_of(print->recording, object));
        return 0;
    }
    if (check_room(print, 1)) return -1;
    rush_table_add(&print->passage.arena, &print->seen, (uintptr_t)object,
                   rush_arena_copy(&print->passage.arena, &print->object_count, sizeof *number));
    print->object_count++;
    print->depth++;
    int outcome = print_new(print, object, site);
    print->depth--;
    return outcome;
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

int rush_print_object(rush_fingerprint *print, PyObject *object, rush_holder holder) {
    rush_recording *recording = print->recording;
    if (!object) {
        rush_print_word(print, ABSENT);
        return 0;
    }
    if (is_number(object)) {
        const rush_expr *expr = rush_expr_of(recording, object);
        if (!expr) return -1;
        rush_print_word(print, (uint64_t)expr->kind << 8 | NUMBER);
        RUSH_PUSH(&print->passage.arena, print->numbers,
                  (rush_held_number){holder, expr, print->label});
        return 0;
    }
    if (is_value(object)) return print_value(print, object);
    const rush_reached *reached = rush_reached_of(recording, object);
    if (is_named_by_address(recording, object, reached)) {
        rush_print_word(print, NAMED);
        return rush_print_address(print, object);
    }
    if (!reached && rush_is_tensor(object) && has_history(print, object)) {
        rush_print_word(print, HISTORY);
        RUSH_PUSH(
            &print->passage.arena, print->histories,
            (rush_held_history){holder, rush_print_borrow(print, Py_NewRef(object)), print->label});
    }
    if (!reached) return print_once(print, object, holder.site);
    rush_print_word(print, (uint64_t)reached->slot << 8 | OLDER);
    return 0;
}
