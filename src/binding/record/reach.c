/* Adds probes as the function reaches objects, and decides what each one expects. */
#include "binding/record/reach.h"

#include "binding/limits.h"
#include "binding/record/devices.h"
#include "binding/record/numbers.h"
#include "binding/record/observer.h"
#include "binding/record/opaque.h"
#include "binding/record/state.h"
#include "binding/record/tensors.h"
#include "binding/run/devices.h"
#include "binding/run/host.h"

static rush_probe *probe_at(const rush_recording *recording, int slot) {
    return &recording->variant->guards.probes.items[slot];
}

rush_reached *rush_reached_of(const rush_recording *recording, const PyObject *object) {
    return rush_table_find(&recording->reached, (uintptr_t)object, NULL, NULL);
}

static bool is_compared_by_value(rush_place_kind kind) {
    return kind != RUSH_AT_CONSTANT && kind != RUSH_AT_MEMBER && kind != RUSH_AT_OWNER;
}

static uint64_t key_hash(rush_place_kind kind, PyObject *key) {
    return key && is_compared_by_value(kind) ? (uint64_t)PyObject_Hash(key) : (uintptr_t)key;
}

uint64_t rush_source_of(uint64_t owner, rush_place_kind kind, PyObject *key) {
    return rush_hash(rush_hash(owner, kind), key_hash(kind, key));
}

static uint64_t place_hash(const rush_probe *probe) {
    return rush_hash(rush_hash(probe->kind, (uint64_t)probe->owner),
                     key_hash(probe->kind, probe->key));
}

typedef struct {
    const rush_recording *recording;
    const rush_probe *probe;
} place_query;

static bool same_place(const void *item, const void *wanted) {
    const place_query *query = wanted;
    const rush_probe *a = probe_at(query->recording, *(const int *)item);
    const rush_probe *b = query->probe;
    if (a->kind != b->kind || a->owner != b->owner) return false;
    if (a->kind == RUSH_AT_OWNER) return a->expects == b->expects;
    return a->key == b->key || (is_compared_by_value(a->kind) && rush_equal_values(a->key, b->key));
}

static int find_probe(const rush_recording *recording, const rush_probe *probe) {
    const int *slot = rush_table_find(&recording->probes, place_hash(probe), same_place,
                                      &(place_query){recording, probe});
    return slot ? *slot : -1;
}

bool rush_has_probe(const rush_recording *recording, rush_place_kind kind, int owner,
                    PyObject *key) {
    return find_probe(recording,
                      &(rush_probe){kind, RUSH_EXPECT_NOTHING, .owner = owner, .key = key}) >= 0;
}

PyObject *rush_value_read_before(const rush_recording *recording, const rush_write_note *write) {
    const rush_probe *owner = probe_at(recording, write->owner->slot);
    int slot = find_probe(
        recording, &(rush_probe){write->kind, .owner = write->owner->slot, .key = write->key});
    if (slot < 0 && owner->kind == RUSH_AT_DICT)
        slot = find_probe(
            recording, &(rush_probe){RUSH_AT_ATTRIBUTE, .owner = owner->owner, .key = write->key});
    return slot < 0 ? NULL : recording->slots.items[slot].value;
}

static bool holds_an_object(const rush_probe *probe) {
    return probe->kind != RUSH_AT_OWNER &&
           (probe->expects == RUSH_EXPECT_IDENTICAL || probe->expects == RUSH_EXPECT_TYPE ||
            probe->expects == RUSH_EXPECT_TENSOR || probe->expects == RUSH_EXPECT_GENERATOR);
}

void rush_alias_reached(rush_recording *recording, PyObject *object, int slot) {
    if (rush_reached_of(recording, object)) return;
    rush_reached *reached = RUSH_NEW(&recording->arena, rush_reached, 1);
    *reached = (rush_reached){.object = rush_keep(recording, Py_NewRef(object)), .slot = slot};
    rush_table_add(&recording->arena, &recording->reached, (uintptr_t)object, reached);
}

static void enter_slot(rush_recording *recording, int slot, PyObject *value) {
    rush_arena *arena = &recording->arena;
    const rush_probe *probe = probe_at(recording, slot);
    RUSH_PUSH(arena, recording->slots,
              (rush_slot_state){value ? rush_keep(recording, value) : NULL, NULL, false});
    rush_table_add(arena, &recording->probes, place_hash(probe),
                   rush_arena_copy(arena, &slot, sizeof slot));
    if (value && holds_an_object(probe)) rush_alias_reached(recording, value, slot);
}

int rush_resume_guards(rush_recording *recording, PyObject *const *arguments) {
    rush_variant *variant = recording->variant;
    const rush_graph *graph = &variant->program.graph;
    rush_frame *frame = rush_frame_take(&variant->program, NULL);
    PyObject **values = RUSH_NEW(&recording->arena, PyObject *, variant->guards.probes.count);
    rush_slots slots = {values, .held = values};
    bool passed = rush_check_guards(&variant->guards, arguments, &slots, frame, true);
    for (int slot = 0; slot < slots.held_count; slot++) enter_slot(recording, slot, values[slot]);
    RUSH_EACH (number, graph->numbers)
        rush_set_example(recording->trace, *number, frame->values[(*number)->id]);
    for (int k = 0; k < graph->inputs.count; k++)
        RUSH_PUSH(&recording->arena, recording->inputs, (rush_input_state){.object = NULL});
    for (int k = 0; k < graph->generators.count; k++)
        RUSH_PUSH(&recording->arena, recording->generators, NULL);
    rush_frame_close(frame);
    return passed ? 0
                  : rush_refuse(recording, "its state changed while it was about to be recorded");
}

static int add_probe(rush_recording *recording, const rush_probe *probe, PyObject *value) {
    rush_guards *guards = &recording->variant->guards;
    RUSH_PUSH(&guards->arena, guards->probes, *probe);
    bool is_data = recording->trace &&
                   (probe->expects == RUSH_EXPECT_EQUAL || probe->expects == RUSH_EXPECT_SIZE ||
                    (value && rush_is_tensor(value)));
    if (is_data) rush_locate(recording);
    RUSH_PUSH(&guards->arena, guards->origins,
              is_data ? recording->trace->origin : (rush_origin){0});
    Py_XINCREF(probe->key);
    Py_XINCREF(probe->expected);
    enter_slot(recording, guards->probes.count - 1, value);
    if (rush_check_memory(recording)) return -1;
    if (guards->probes.count <= RUSH_MOST_PROBES) return guards->probes.count - 1;
    return rush_ask_for_python(recording,
                               "it reads more than %d Python values; keep bulk data in tensors",
                               RUSH_MOST_PROBES);
}

bool rush_has_varied(rush_recording *recording, uint64_t source, PyObject *number) {
    PyObject *key = rush_keep(recording, PyLong_FromUnsignedLongLong(source));
    PyObject *seen = key ? PyDict_SetDefault(recording->profile, key, number) : NULL;
    if (!seen || seen == Py_None) return seen;
    return !rush_equal_values(seen, number) &&
           PyDict_SetItem(recording->profile, key, Py_None) == 0;
}

int rush_expect_to_vary(rush_recording *recording, uint64_t source) {
    PyObject *key = rush_keep(recording, PyLong_FromUnsignedLongLong(source));
    return key ? PyDict_SetItem(recording->profile, key, Py_None) : -1;
}

/* The profile has a set of the values under the source's negative. */
bool rush_has_taken_more(rush_recording *recording, uint64_t source, PyObject *value, int most) {
    PyObject *key = rush_keep(recording, PyLong_FromUnsignedLongLong(source));
    if (!key || PyDict_GetItem(recording->profile, key) == Py_None) return key;
    key = rush_keep(recording, PyNumber_Negative(key));
    PyObject *none = key ? rush_keep(recording, PySet_New(NULL)) : NULL;
    PyObject *seen = none ? PyDict_SetDefault(recording->profile, key, none) : NULL;
    return seen && (PySet_GET_SIZE(seen) > most ||
                    (PySet_Add(seen, value) == 0 && PySet_GET_SIZE(seen) > most));
}

uint64_t rush_foresee_changes(rush_recording *recording) {
    uint64_t source = 0;
    RUSH_EACH (probe, recording->variant->guards.probes) {
        if (probe->expects != RUSH_EXPECT_EQUAL || probe->owner == RUSH_NO_SLOT ||
            probe->kind == RUSH_AT_CALL)
            continue;
        PyObject *key = rush_keep(recording, PyLong_FromUnsignedLongLong(probe->source));
        PyObject *seen = key ? PyDict_GetItem(recording->profile, key) : NULL;
        if (!seen || seen == Py_None) continue;
        PyObject *now =
            rush_keep(recording, rush_load(probe->kind, recording->slots.items[probe->owner].value,
                                           probe->key));
        if (now && (rush_is_standin(now) || !rush_equal_values(now, seen)) &&
            PyDict_SetItem(recording->profile, key, Py_None) == 0)
            source = probe->source;
    }
    return source;
}

static void expect_number(rush_recording *recording, rush_probe *probe, PyObject *value,
                          bool replaceable) {
    rush_kind kind;
    rush_number number;
    if (!replaceable || !rush_read_number(value, &kind, &number) ||
        !rush_has_varied(recording, probe->source, value) ||
        recording->variant->level == RUSH_LEVEL_PLAIN_NUMBERS)
        return;
    rush_graph *graph = recording->trace->graph;
    probe->expects = RUSH_EXPECT_NUMBER;
    probe->expected = (PyObject *)Py_TYPE(value);
    probe->number = graph->numbers.count;
    rush_set_example(recording->trace, rush_graph_add_number(graph, kind, false), number);
}

static void expect_object(rush_recording *recording, rush_probe *probe, PyObject *value) {
    probe->expects = RUSH_EXPECT_TYPE;
    probe->expected = (PyObject *)Py_TYPE(value);
    probe->distinct =
        !PyTuple_Check(value) && !PyMethod_Check(value) && probe->kind != RUSH_AT_CONTENTS;
    int kind = rush_generator_kind_of(value);
    if (kind >= 0) {
        probe->expects = RUSH_EXPECT_GENERATOR;
        probe->number =
            rush_graph_add_generator(recording->trace->graph, (rush_generator_kind)kind);
        RUSH_PUSH(&recording->arena, recording->generators, NULL);
    }
}

static void choose_expectation(rush_recording *recording, rush_probe *probe, PyObject *value,
                               bool replaceable) {
    if (!value) return;
    const rush_reached *known = rush_reached_of(recording, value);
    probe->expected = value;
    if (replaceable && !known && rush_should_be_opaque(recording, probe, value)) {
        probe->expects = RUSH_EXPECT_OPAQUE;
        probe->expected = (PyObject *)Py_TYPE(value);
    } else if (rush_is_one_of(value, rush_lent.constant_types) ||
               value == rush_keep(recording, PyTuple_New(0))) {
        probe->expects = RUSH_EXPECT_IDENTICAL;
    } else if (rush_is_one_of(value, rush_lent.value_types) && !rush_instance_dict(value)) {
        probe->expects = RUSH_EXPECT_EQUAL;
        if (PyLong_CheckExact(value) || PyFloat_CheckExact(value))
            expect_number(recording, probe, value, replaceable);
    } else if (known) {
        probe->expects = RUSH_EXPECT_SLOT;
        probe->expected = NULL;
        probe->number = known->slot;
    } else {
        expect_object(recording, probe, value);
    }
}

int rush_probe_size(rush_recording *recording, int container, Py_ssize_t size) {
    rush_probe probe = {RUSH_AT_OWNER, RUSH_EXPECT_SIZE, .owner = container, .number = (int)size};
    if (find_probe(recording, &probe) >= 0) return 0;
    return add_probe(recording, &probe, Py_NewRef(recording->slots.items[container].value)) < 0 ? -1
                                                                                                : 0;
}

int rush_pin_identity(rush_recording *recording, const rush_reached *reached) {
    return rush_pin_slot(recording, reached->slot);
}

int rush_pin_slot(rush_recording *recording, int slot) {
    PyObject *object = recording->slots.items[slot].value;
    rush_probe probe = {RUSH_AT_OWNER, RUSH_EXPECT_IDENTICAL, .owner = slot, .expected = object};
    if (find_probe(recording, &probe) >= 0) return 0;
    return add_probe(recording, &probe, Py_NewRef(object)) < 0 ? -1 : 0;
}

PyObject *rush_unseen_method(rush_recording *recording, PyTypeObject *type) {
    if (PyType_HasFeature(type, Py_TPFLAGS_IMMUTABLETYPE)) return Py_None;
    PyObject *name = rush_table_find(&recording->unseen_methods, (uintptr_t)type, NULL, NULL);
    if (name) return name;
    recording->paused++;
    name =
        rush_keep(recording, PyObject_CallMethod(rush_lent.objects, "unseen_method", "(O)", type));
    recording->paused--;
    if (name)
        rush_table_add(&recording->arena, &recording->unseen_methods,
                       (uintptr_t)rush_keep(recording, Py_NewRef(type)), name);
    return name;
}

static int vet_special_methods(rush_recording *recording, PyTypeObject *type) {
    PyObject *name = rush_unseen_method(recording, type);
    if (!name || name == Py_None) return name ? 0 : -1;
    return rush_ask_for_python(
        recording,
        "it uses a %s, whose %U is C code that no guard can see into; define that method with def",
        type->tp_name, name);
}

int rush_guard_class(rush_recording *recording, PyTypeObject *type) {
    if (PyType_HasFeature(type, Py_TPFLAGS_IMMUTABLETYPE)) return 0;
    const rush_reached *class = rush_reach_constant(recording, (PyObject *)type);
    if (!class) return -1;
    rush_probe probe = {RUSH_AT_OWNER, RUSH_EXPECT_METHODS, .owner = class->slot};
    if (find_probe(recording, &probe) >= 0) return 0;
    if (vet_special_methods(recording, type)) return -1;
    probe.expected = rush_keep(recording, rush_special_methods(type));
    return probe.expected && add_probe(recording, &probe, Py_NewRef(type)) >= 0 ? 0 : -1;
}

/* A tuple cannot be written to, so one that holds symbolic numbers is replaced as a whole. */
static int visit_tuple(rush_recording *recording, int slot, PyObject *tuple, bool replaceable) {
    Py_ssize_t count = PyTuple_GET_SIZE(tuple);
    PyObject **items = RUSH_NEW(&recording->arena, PyObject *, count);
    bool replaced = false;
    if (rush_probe_size(recording, slot, count) || Py_EnterRecursiveCall(" in nested tuples"))
        return -1;
    int item = 0;
    for (Py_ssize_t k = 0; item >= 0 && k < count; k++) {
        item = rush_probe_place(
            recording, RUSH_AT_INDEX, slot, rush_keep(recording, PyLong_FromSsize_t(k)),
            Py_NewRef(PyTuple_GET_ITEM(tuple, k)), replaceable && !rush_instance_dict(tuple));
        PyObject *standin = item >= 0 ? recording->slots.items[item].standin : NULL;
        items[k] = standin ? standin : PyTuple_GET_ITEM(tuple, k);
        replaced |= standin != NULL;
    }
    Py_LeaveRecursiveCall();
    if (item < 0 || !replaced) return item < 0 ? -1 : 0;
    recording->slots.items[slot].standin =
        rush_keep(recording, rush_tuple_of_type(Py_TYPE(tuple), items, count));
    return recording->slots.items[slot].standin ? 0 : -1;
}

static int visit_members(rush_recording *recording, PyObject *object, const char *const *names) {
    for (; *names; names++)
        if (!rush_read_member(recording, object, *names)) return -1;
    return 0;
}

/* Guards what C code reads from the object whenever it is used. */
static int visit_object(rush_recording *recording, int slot, PyObject *value, bool replaceable) {
    if (rush_is_numpy_value(value)) return rush_visit_numpy_value(recording, slot);
    if (PyMethod_Check(value))
        return visit_members(recording, value, (const char *[]){"__func__", "__self__", NULL});
    if (PySlice_Check(value))
        return visit_members(recording, value, (const char *[]){"start", "stop", "step", NULL});
    /* Such an object is opaque, so only a use of it needs Python. */
    PyObject *unseen = rush_unseen_method(recording, Py_TYPE(value));
    if (unseen != Py_None && !rush_is_container(value) &&
        !rush_is_one_of(value, rush_lent.value_types))
        return unseen ? 0 : -1;
    if (rush_guard_class(recording, Py_TYPE(value))) return -1;
    if (PyObject_TypeCheck(value, (PyTypeObject *)rush_lent.deque))
        return rush_read_member(recording, value, "maxlen") ? 0 : -1;
    if (rush_has_native_base(value, "collections.defaultdict"))
        return rush_read_member(recording, value, "default_factory") ? 0 : -1;
    /* A number or a string with attributes of its own. */
    if (rush_is_one_of(value, rush_lent.value_types)) return rush_pin_slot(recording, slot);
    return PyTuple_Check(value) ? visit_tuple(recording, slot, value, replaceable) : 0;
}

/* What must happen once per recording, whether the probe is new or an earlier path made it. */
static int visit(rush_recording *recording, int slot, bool replaceable) {
    if (recording->slots.items[slot].visited) return 0;
    recording->slots.items[slot].visited = true;
    const rush_probe probe = *probe_at(recording, slot);
    PyObject *value = recording->slots.items[slot].value;
    switch (probe.expects) {
    case RUSH_EXPECT_SLOT:
        if (visit(recording, probe.number, replaceable)) return -1;
        recording->slots.items[slot].standin = recording->slots.items[probe.number].standin;
        return 0;
    case RUSH_EXPECT_NUMBER: {
        PyObject *symbol =
            rush_present_number(recording, recording->trace->graph->numbers.items[probe.number]);
        recording->slots.items[slot].standin = rush_keep(recording, symbol);
        return symbol ? 0 : -1;
    }
    case RUSH_EXPECT_OPAQUE: return rush_visit_opaque(recording, slot);
    case RUSH_EXPECT_TENSOR: return rush_visit_input(recording, probe.number, value);
    case RUSH_EXPECT_GENERATOR: return rush_visit_generator(recording, probe.number, value);
    case RUSH_EXPECT_TYPE: return visit_object(recording, slot, value, replaceable);
    case RUSH_EXPECT_IDENTICAL:
    case RUSH_EXPECT_EQUAL: return rush_guard_class(recording, Py_TYPE(value));
    default: return 0;
    }
}

/* A tuple shared with a place that cannot take a stand-in is seen there with its plain numbers. */
int rush_pin_standin(rush_recording *recording, PyObject *standin) {
    for (Py_ssize_t k = 0; PyTuple_Check(standin) && k < PyTuple_GET_SIZE(standin); k++)
        if (rush_pin_standin(recording, PyTuple_GET_ITEM(standin, k))) return -1;
    if (rush_is_opaque_value(standin) || rush_is_scalar_standin(standin))
        return rush_pin_identity(recording, rush_reached_of(recording, standin));
    if (!rush_is_symbol(standin)) return 0;
    const rush_expr *expr = rush_expr_of(recording, standin);
    if (expr) rush_pin(recording->trace, expr);
    recording->observer->note_pin(recording);
    return expr ? 0 : -1;
}

int rush_probe_place(rush_recording *recording, rush_place_kind kind, int owner, PyObject *key,
                     PyObject *value, bool replaceable) {
    rush_probe probe = {kind, RUSH_EXPECT_NOTHING, .owner = owner, .key = key};
    int slot = find_probe(recording, &probe);
    if (slot >= 0) {
        Py_XDECREF(value);
    } else {
        uint64_t above = owner == RUSH_NO_SLOT ? 0 : probe_at(recording, owner)->source;
        probe.source = rush_source_of(above, kind, key);
        choose_expectation(recording, &probe, value, replaceable);
        slot = add_probe(recording, &probe, value);
        int input = slot >= 0 && probe.expects == RUSH_EXPECT_TYPE && rush_is_tensor(value)
                        ? rush_add_input(recording, slot, value)
                        : -1;
        if (input >= 0) {
            probe_at(recording, slot)->expects = RUSH_EXPECT_TENSOR;
            probe_at(recording, slot)->number = input;
        }
    }
    if (slot < 0 || PyErr_Occurred() || visit(recording, slot, replaceable)) return -1;
    PyObject *standin = recording->slots.items[slot].standin;
    return standin && !replaceable && rush_pin_standin(recording, standin) ? -1 : slot;
}

rush_reached *rush_reach_constant(rush_recording *recording, PyObject *object) {
    rush_reached *reached = rush_reached_of(recording, object);
    /* An earlier path may have reached it through a place that could now hold another object. */
    if (reached && recording->slots.items[reached->slot].visited) return reached;
    if (rush_probe_place(recording, RUSH_AT_CONSTANT, RUSH_NO_SLOT, object, Py_NewRef(object),
                         false) < 0)
        return NULL;
    return rush_reached_of(recording, object);
}

int rush_hold_object(rush_recording *recording, PyObject *object) {
    const rush_reached *reached = rush_reach_constant(recording, object);
    if (!reached) return PyErr_Occurred() ? -1 : 0;
    const rush_probe *probe = probe_at(recording, reached->slot);
    bool fixed = probe->kind == RUSH_AT_CONSTANT || probe->expects == RUSH_EXPECT_IDENTICAL;
    return fixed ? 0 : rush_pin_identity(recording, reached);
}
