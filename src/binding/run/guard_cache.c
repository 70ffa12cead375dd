#include "binding/run/guard_cache.h"

#include "binding/run/guards.h"

typedef struct {
    bool known;    /* earlier steps show what the slot holds */
    bool anchored; /* or at least that it is at the same address */
    bool seen[RUSH_SEE_CLASS + 1];
    int step; /* the one that loads it */
} slot_note;

typedef struct {
    rush_guards *guards;
    rush_guard_cache *cache;
    PyObject *const *slots;
    slot_note *notes;
} builder;

static void add_step(builder *build, rush_guard_cache_step step) {
    RUSH_PUSH(&build->cache->arena, build->cache->steps, step);
}

static void rely_on(builder *build, int slot) {
    const slot_note *note = &build->notes[slot];
    if (!note->known) build->cache->steps.items[note->step].action = RUSH_LOAD_SAME;
}

static bool watch(builder *build, int slot, rush_guard_cache_action action) {
    slot_note *note = &build->notes[slot];
    if (!note->anchored || build->guards->probes.items[slot].changes_inside) return false;
    if (note->seen[action]) return true;
    PyObject *object = build->slots[slot];
    PyObject *dict = action == RUSH_SEE_INSTANCE ? rush_instance_dict(object) : object;
    const uint64_t version = rush_seen_version(action, object);
    if (!version || (action != RUSH_SEE_CLASS && dict && !rush_watch_dict(dict))) return false;
    rely_on(build, slot);
    add_step(build, (rush_guard_cache_step){action, slot, object, {version}});
    return note->seen[action] = true;
}

static bool watch_field(builder *build, const rush_probe *probe, PyObject *const *field) {
    if (*field && (probe->expects != RUSH_EXPECT_IDENTICAL || *field != probe->expected))
        return false;
    add_step(build,
             (rush_guard_cache_step){RUSH_SEE_FIELD, probe->owner, *field, {.field = field}});
    return true;
}

static bool watch_function(builder *build, const rush_probe *probe,
                           const PyFunctionObject *function) {
    const PyObject *name = PyDescr_NAME(probe->key);
    if (name == RUSH_NAME("__code__")) return watch_field(build, probe, &function->func_code);
    if (name == RUSH_NAME("__defaults__"))
        return watch_field(build, probe, &function->func_defaults);
    return name == RUSH_NAME("__globals__") || name == RUSH_NAME("__closure__"); /* read-only */
}

/* Adds what shows that the probe would find its value again, if anything can. */
static bool vouch_for(builder *build, const rush_probe *probe) {
    if (probe->kind == RUSH_AT_CONSTANT) return true;
    if (probe->owner == RUSH_NO_SLOT) return false;
    PyObject *owner = build->slots[probe->owner];
    bool known = build->notes[probe->owner].known;
    bool fixed = known && (PyTuple_Check(owner) ||
                           build->guards->probes.items[probe->owner].kind == RUSH_AT_CONTENTS);
    switch (probe->kind) {
    case RUSH_AT_ATTRIBUTE:
    case RUSH_AT_DICT: return watch(build, probe->owner, RUSH_SEE_INSTANCE);
    case RUSH_AT_ITEM: return watch(build, probe->owner, RUSH_SEE_DICT);
    case RUSH_AT_CLASS: return watch(build, probe->owner, RUSH_SEE_CLASS);
    case RUSH_AT_MEMBER:
        return known && PyFunction_Check(owner) &&
               watch_function(build, probe, (PyFunctionObject *)owner);
    case RUSH_AT_CELL: return known && watch_field(build, probe, &((PyCellObject *)owner)->ob_ref);
    case RUSH_AT_INDEX: return fixed;
    /* An OrderedDict can be reordered without a new version. */
    case RUSH_AT_CONTENTS:
        return PyDict_CheckExact(owner) && watch(build, probe->owner, RUSH_SEE_DICT);
    case RUSH_AT_OWNER:
        if (probe->expects == RUSH_EXPECT_METHODS)
            return watch(build, probe->owner, RUSH_SEE_CLASS);
        if (probe->expects == RUSH_EXPECT_IDENTICAL) return known;
        return fixed || (PyDict_Check(owner) && watch(build, probe->owner, RUSH_SEE_DICT));
    default: return false;
    }
}

static bool needs_checking(const builder *build, const rush_probe *probe) {
    if (probe->expects == RUSH_EXPECT_SLOT && !build->notes[probe->number].known) return true;
    return probe->needed || probe->expects == RUSH_EXPECT_TENSOR ||
           probe->expects == RUSH_EXPECT_NUMBER || probe->expects == RUSH_EXPECT_GENERATOR;
}

static void plan_probe(builder *build, int slot) {
    const rush_probe *probe = &build->guards->probes.items[slot];
    PyObject *value = build->slots[slot];
    slot_note *note = &build->notes[slot];
    note->known = vouch_for(build, probe);
    note->anchored = note->known || (!probe->moves && probe->kind != RUSH_AT_CONTENTS);
    note->step = build->cache->steps.count;
    build->cache->known[slot] = value;
    if (!note->known)
        add_step(build, (rush_guard_cache_step){RUSH_LOAD_ANY, slot, value, {0}});
    else if (needs_checking(build, probe))
        add_step(build, (rush_guard_cache_step){RUSH_USE_KNOWN, slot, value, {0}});
    else if (probe->expects == RUSH_EXPECT_TYPE &&
             !PyType_HasFeature(Py_TYPE(value), Py_TPFLAGS_IMMUTABLETYPE))
        add_step(build, (rush_guard_cache_step){RUSH_SEE_TYPE, slot, probe->expected, {0}});
}

void rush_guard_cache_build(rush_guards *guards, PyObject *const *slots) {
    rush_guard_cache *cache = &guards->cache;
    int count = guards->probes.count;
    rush_arena_free(&cache->arena);
    *cache = (rush_guard_cache){.slot_count = count};
    cache->known = RUSH_NEW(&cache->arena, PyObject *, count);
    builder build = {guards, cache, slots, RUSH_NEW(&cache->arena, slot_note, count)};
    for (int slot = 0; slot < count; slot++) plan_probe(&build, slot);
}
