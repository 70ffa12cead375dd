/* Finds or makes the join for a state key, jumps to it, and gives Python the join's symbols. */
#include "binding/limits.h"
#include "binding/merge/joins.h"
#include "binding/record/ending.h"
#include "binding/record/numbers.h"
#include "binding/record/reach.h"
#include "binding/record/tensors.h"

typedef struct {
    rush_state_key state_key;
    rush_recording *recording;
    bool in_loop; /* the join would be a loop's header */
    uint64_t hash;
    const rush_join *alike;    /* the latest join with these words that does not cover the state */
    int twins;                 /* the joins that would cover the state but for its dead variables */
    int mismatch;              /* the number that the last join did not cover */
    const rush_expr **renamed; /* by held number; NULL if it can only be a parameter */
} merge;

static bool has_same_words(const merge *work, const rush_join *join) {
    const rush_passage *passage = &work->state_key.passage;
    return join->hash == work->hash && join->word_bytes == passage->words.count &&
           memcmp(join->words, passage->words.items, (size_t)join->word_bytes) == 0;
}

static bool covers_number(const merge *work, const rush_join *join, int k) {
    return join->numbers[k] ? join->numbers[k] == work->renamed[k]
                            : rush_can_replace(&work->state_key.numbers.items[k].holder);
}

/* The joins of an unrolled loop all differ in the same number, so that one is tried first. */
static bool covers(merge *work, const rush_join *join) {
    const int count = work->state_key.numbers.count;
    if (count && !covers_number(work, join, work->mismatch)) return false;
    for (int k = 0; k < count; k++) {
        if (covers_number(work, join, k)) continue;
        work->mismatch = k;
        return false;
    }
    return true;
}

/* The oldest, so that the answer for a state stays the same while joins are added. */
static rush_join *find_join(merge *work) {
    const rush_join *latest = NULL;
    RUSH_EACH (join, work->recording->variant->joins) {
        if ((*join)->hash != work->hash || (*join)->number_count != work->state_key.numbers.count)
            continue;
        if (covers(work, *join) && has_same_words(work, *join)) return *join;
        latest = *join;
    }
    if (latest && has_same_words(work, latest)) work->alike = latest;
    return NULL;
}

/* A variable that has differed at one join will do so at the others, so they need not wait. */
static bool has_differed(const merge *work, int number) {
    rush_variant *variant = work->recording->variant;
    uint64_t site = work->state_key.numbers.items[number].holder.site;
    if (rush_table_find(&variant->widened, site, NULL, NULL)) return true;
    if (!work->alike || work->alike->numbers[number] == work->renamed[number]) return false;
    rush_table_add(&variant->guards.arena, &variant->widened, site, variant);
    return true;
}

/* What each number is at a new join, or NULL for a parameter. */
static const rush_expr **choose_parameters(merge *work) {
    rush_state_key *state_key = &work->state_key;
    int64_t bytes = 0;
    RUSH_EACH (join, work->recording->variant->joins) bytes += (*join)->word_bytes;
    if (bytes > RUSH_MOST_JOIN_BYTES) {
        rush_obstruct(state_key, "its joins already take too much memory");
        return NULL;
    }
    const rush_expr **numbers =
        RUSH_NEW(&state_key->passage.arena, const rush_expr *, state_key->numbers.count);
    for (int k = 0; k < state_key->numbers.count; k++) {
        const rush_held_number *held = &state_key->numbers.items[k];
        bool replaceable = rush_can_replace(&held->holder);
        if (!replaceable && !work->renamed[k]) {
            rush_obstruct(state_key, "%U holds a number that varies where it cannot be replaced",
                          held->label);
            return NULL;
        }
        bool widens = replaceable && (held->holder.counts || has_differed(work, k)) &&
                      !rush_is_forbidden(work->recording, held->holder.site);
        numbers[k] = widens ? NULL : work->renamed[k];
    }
    return numbers;
}

static int keep_apart(const merge *work, PyObject *reason) {
    PyObject *done = reason ? PyObject_CallMethod(work->recording->joining->joiner, "keep_apart",
                                                  "Ni", reason, work->in_loop)
                            : NULL;
    Py_XDECREF(done);
    return done ? 0 : -1;
}

static PyObject *first_difference(const merge *work, const rush_join *join) {
    const rush_state_key *state_key = &work->state_key;
    if (has_same_words(work, join)) {
        for (int k = 0; k < state_key->numbers.count; k++)
            if (join->numbers[k] && join->numbers[k] != work->renamed[k])
                return state_key->numbers.items[k].label;
    }
    int k = 0;
    while (k < state_key->parts.count - 1 && k < join->part_count &&
           join->parts[k].hash == state_key->parts.items[k].hash)
        k++;
    return state_key->parts.items[k].label;
}

static bool has_same_frames(const rush_state_key *state_key, const rush_join *join) {
    for (int k = 0; k < state_key->frame_parts; k++)
        if (k >= join->part_count || join->parts[k].hash != state_key->parts.items[k].hash)
            return false;
    return true;
}

static int explain_another_copy(const merge *work) {
    int copies = 0;
    int with_same_frames = 0;
    const rush_join *latest = NULL;
    RUSH_EACH (join, work->recording->variant->joins) {
        if ((*join)->position != work->state_key.position || (*join)->has_twin) continue;
        copies++;
        with_same_frames += has_same_frames(&work->state_key, *join);
        latest = *join;
    }
    if (with_same_frames && rush_look_for_tags(work->recording, with_same_frames)) return -1;
    if (copies >= RUSH_COPIES_BEFORE_DEFERRING &&
        !rush_keep(work->recording,
                   PyObject_CallMethod(work->recording->joining->joiner, "note_copies", NULL)))
        return -1;
    if (copies < RUSH_USUAL_JOIN_COPIES) return 0;
    return keep_apart(
        work, PyUnicode_FromFormat("%U differs from path to path", first_difference(work, latest)));
}

/* A recursion has another stack at each depth, so its joins would only multiply. */
static int vet_recursion(const merge *work) {
    const rush_state_key *state_key = &work->state_key;
    PyFrameObject *const *frames = state_key->frames.items;
    if (!work->recording->joining->may_stop || work->recording->avoids_python) return 0;
    const uint64_t site = rush_site_of(frames[0]);
    int copies = 0;
    RUSH_EACH (join, work->recording->variant->joins)
        copies += (*join)->site == site && !(*join)->has_twin;
    for (int k = 0; copies >= RUSH_USUAL_JOIN_COPIES && k < state_key->frames.count; k++) {
        PyObject *function = rush_frame_function(frames[k]);
        /* A comprehension or a decorator may lie between. */
        for (int outer = k + 1; outer < RUSH_MIN(k + 3, state_key->frames.count); outer++)
            if (rush_frame_function(frames[outer]) == function &&
                rush_reached_of(work->recording, function)) {
                Py_XDECREF(PyObject_CallMethod(work->recording->committer, "compile_apart", "O",
                                               PyFunction_GET_CODE(function)));
                return PyErr_Occurred()
                           ? -1
                           : rush_blame(work->recording, rush_hash_pointer(0, function));
            }
    }
    return 0;
}

static bool covers_live_numbers(const merge *work, const rush_join *join) {
    for (int k = 0; k < work->state_key.live_numbers; k++)
        if (!covers_number(work, join, k)) return false;
    return true;
}

static int vet_new_join(merge *work) {
    rush_state_key *state_key = &work->state_key;
    RUSH_EACH (join, work->recording->variant->joins)
        work->twins +=
            (*join)->live_hash == state_key->live_hash && covers_live_numbers(work, *join);
    return rush_watch_sizes(state_key) || vet_recursion(work) ||
                   (work->twins && rush_vet_twins(state_key, work->twins)) ||
                   (work->in_loop && rush_vet_growth(state_key))
               ? -1
               : 0;
}

static void add_parameters(merge *work, const rush_expr *const *numbers) {
    rush_state_key *state_key = &work->state_key;
    rush_passage *passage = &state_key->passage;
    uint64_t *sites = RUSH_NEW(&work->recording->arena, uint64_t,
                               passage->arguments.count + state_key->numbers.count);
    for (int k = 0; k < passage->arguments.count; k++)
        sites[k] = rush_guess_behind(work->recording, passage->arguments.items[k]);
    for (int k = 0; k < passage->widened.count; k++)
        sites[passage->widened.items[k]] = state_key->widened_sites.items[k];
    for (int k = 0; k < state_key->numbers.count; k++) {
        const rush_held_number *held = &state_key->numbers.items[k];
        if (numbers[k]) continue;
        sites[passage->arguments.count] = held->expr->newest_symbol < 0
                                              ? held->holder.site
                                              : rush_guess_behind(work->recording, held->expr);
        rush_passage_add_number(work->recording->trace, passage, held->expr);
    }
    work->recording->joining->sites = sites;
    work->recording->joining->parameter_count = passage->parameters.count;
}

#define COPY_LIST(arena, list)                                                                     \
    rush_arena_copy(arena, (list).items, sizeof *(list).items *(size_t)(list).count)

static rush_join *make_join(merge *work, const rush_expr **numbers) {
    rush_state_key *state_key = &work->state_key;
    rush_variant *variant = work->recording->variant;
    if (PyList_SetSlice(variant->named, PY_SSIZE_T_MAX, PY_SSIZE_T_MAX, state_key->named) ||
        (!work->twins && explain_another_copy(work)))
        return NULL;
    rush_block *block = rush_trace_new_join(work->recording->trace, &state_key->passage);
    rush_join *join = block->host_data = RUSH_NEW(&block->arena, rush_join, 1);
    *join = (rush_join){.block = block,
                        .number = variant->joins.count,
                        .site = rush_site_of(state_key->frames.items[0]),
                        .hash = work->hash,
                        .position = state_key->position,
                        .words = COPY_LIST(&block->arena, state_key->passage.words),
                        .word_bytes = state_key->passage.words.count,
                        .numbers = (const rush_expr **)rush_arena_copy(
                            &block->arena, (const void *)numbers,
                            sizeof(void *) * (size_t)state_key->numbers.count),
                        .number_count = state_key->numbers.count,
                        .parts = COPY_LIST(&block->arena, state_key->parts),
                        .part_count = state_key->parts.count,
                        .live_hash = state_key->live_hash,
                        .has_twin = work->twins,
                        .owes_writes = state_key->has_writes};
    RUSH_PUSH(&variant->guards.arena, variant->joins, join);
    return join;
}

/* Symbols that the state key has no parameter for are dead, and any use of one is caught. */
static int rename_symbol(merge *work, PyObject *node) {
    rush_recording *recording = work->recording;
    PyObject *id = rush_key_borrow(&work->state_key, PyObject_GetAttr(node, RUSH_NAME("id")));
    const rush_expr *expr = id ? rush_expr_with_id(recording, id) : NULL;
    if (!expr || expr->newest_symbol < 0) return expr ? 0 : -1;
    expr = rush_passage_rename(recording->trace, &work->state_key.passage, expr);
    id = rush_key_borrow(&work->state_key, PyLong_FromLong(expr ? expr->id : -1));
    PyObject *example =
        expr ? rush_key_borrow(&work->state_key, rush_example_of(recording, expr)) : Py_None;
    return !id || !example || PyObject_SetAttr(node, RUSH_NAME("id"), id) ||
                   (expr && PyObject_SetAttr(node, RUSH_NAME("example"), example))
               ? -1
               : 0;
}

static int give_symbols(merge *work, const rush_join *join) {
    rush_state_key *state_key = &work->state_key;
    PyObject *nodes = rush_key_borrow(
        state_key, PyObject_CallMethod(work->recording->joining->joiner, "nodes", NULL));
    for (Py_ssize_t k = 0; nodes && k < PyList_GET_SIZE(nodes); k++)
        if (rename_symbol(work, PyList_GET_ITEM(nodes, k))) return -1;
    int parameter = state_key->passage.parameters.count;
    for (int k = state_key->numbers.count - 1; nodes && k >= 0; k--) {
        if (join->numbers[k]) continue;
        PyObject *symbol = rush_key_borrow(
            state_key,
            rush_present_number(work->recording, state_key->passage.parameters.items[--parameter]));
        if (!symbol || rush_replace_held(state_key, &state_key->numbers.items[k].holder, symbol))
            return -1;
    }
    return nodes ? 0 : -1;
}

static bool is_first_time(rush_recording *recording, rush_table *table, uint64_t key) {
    if (rush_table_find(table, key, NULL, NULL)) return false;
    rush_table_add(&recording->arena, table, key, table);
    return true;
}

/* Where a path comes by again, a run may stay for long, and others must be able to interrupt it.
 * That takes a snapshot of all that is alive, so not every join gets one: each cycle has a jump to
 * a join that is no younger than the one before, and an unrolled loop needs one now and then. */
static int note_loop(rush_recording *recording, const rush_join *before, rush_join *join) {
    rush_joining *joining = recording->joining;
    const bool repeats = !is_first_time(recording, &joining->entered, join->site);
    recording->variant->has_loops |= repeats;
    const bool goes_back =
        recording->variant->has_loops && before && join->number <= before->number;
    PyObject *polls = rush_keep(recording, PyObject_GetAttr(joining->keeper, RUSH_NAME("polls")));
    const bool is_due = goes_back || (repeats && join->number % RUSH_JOINS_PER_POLL == 0);
    if (polls == Py_None ? !is_due : polls != Py_True) return polls ? 0 : -1;
    join->heads_loop = true;
    bool wanted = !join->snapshot && !joining->stages &&
                  is_first_time(recording, &joining->described, (uintptr_t)join);
    return wanted ? rush_record_snapshot(recording, join) : 0;
}

/* Counts the stretch that has led to the join as useful, unless this recording has had its like. */
static void account_for_stretch(rush_recording *recording, const rush_join *before,
                                const rush_join *join) {
    rush_joining *joining = recording->joining;
    const int64_t work = recording->counts.operators +
                         recording->counts.numpy_calls * RUSH_OPERATORS_PER_NUMPY_CALL +
                         recording->counts.elements / RUSH_ELEMENTS_PER_OPERATOR +
                         recording->counts.instructions / RUSH_INSTRUCTIONS_PER_OPERATOR;
    const uint64_t nodes = (uint64_t)(recording->trace->emitted - joining->emitted);
    const uint64_t stretch = rush_hash_pointer(rush_hash_pointer(nodes, before), join);
    if (is_first_time(recording, &joining->stretches, stretch) ||
        joining->jumps <= joining->known_jumps) {
        joining->useful_work += work - joining->work;
        joining->useful_jumps = joining->jumps;
    }
    joining->work = work;
    joining->emitted = recording->trace->emitted;
}

typedef struct {
    int count;
    int64_t first_jump; /* since the last useful one */
    int64_t branches;   /* of the recording, by then */
} arrivals;

/* A native run can go round a loop that has closed, and will say what else there is to record. That
 * takes another recording, so this one goes on until it has wasted about as much. */
static bool has_seen_enough(rush_recording *recording, const rush_join *join) {
    rush_joining *joining = recording->joining;
    arrivals *seen = rush_table_find(&joining->tallies, (uintptr_t)join, NULL, NULL);
    if (!seen) {
        seen = RUSH_NEW(&recording->arena, arrivals, 1);
        rush_table_add(&recording->arena, &joining->tallies, (uintptr_t)join, seen);
    }
    if (seen->first_jump <= joining->useful_jumps)
        *seen = (arrivals){0, joining->jumps, joining->branches};
    const int64_t wasted = joining->work - joining->useful_work;
    return ++seen->count >= (seen->branches == joining->branches
                                 ? RUSH_STRAIGHT_TURNS_BEFORE_STOPPING
                                 : RUSH_TURNS_BEFORE_STOPPING) ||
           (joining->jumps > joining->useful_jumps &&
            wasted >= joining->useful_work / 2 + RUSH_OPERATORS_PER_RECORDING);
}

static int stop_if_closed(rush_recording *recording, const rush_join *before,
                          const rush_join *join) {
    account_for_stretch(recording, before, join);
    if (!recording->joining->may_stop || !has_seen_enough(recording, join)) return 0;
    /* A loop takes several recordings, which the next call would need all over again. */
    uint64_t changing = rush_foresee_changes(recording);
    if (changing) return rush_blame(recording, changing);
    recording->stopped = true;
    return rush_refuse(recording, "its loop has closed");
}

static int jump(merge *work, int *made) {
    rush_state_key *state_key = &work->state_key;
    rush_recording *recording = work->recording;
    rush_passage *passage = &state_key->passage;
    work->hash = rush_hash_bytes(0, passage->words.items, (size_t)passage->words.count);
    work->renamed = RUSH_NEW(&passage->arena, const rush_expr *, state_key->numbers.count);
    for (int k = 0; k < state_key->numbers.count; k++)
        work->renamed[k] =
            rush_passage_rename(recording->trace, passage, state_key->numbers.items[k].expr);
    rush_join *join = find_join(work);
    if (!join && vet_new_join(work)) return -1;
    const rush_expr **numbers = join ? join->numbers : choose_parameters(work);
    if (!numbers) return -1;
    rush_callee *stretch = rush_note_written_inputs(recording, NULL);
    if (rush_check_seals(recording)) return -1;
    add_parameters(work, numbers);
    *made += !join && !work->twins;
    if (!join && !(join = make_join(work, numbers))) return -1;
    rush_trace_jump(recording->trace, passage, join->block, stretch);
    rush_joining *joining = recording->joining;
    const rush_join *before = joining->last;
    joining->last = join;
    joining->period++;
    rush_carry_seals(state_key);
    joining->tests = 0;
    joining->test_sites = (rush_table){0};
    return rush_follow_route(state_key, join) || give_symbols(work, join) ||
                   rush_present_widened(state_key) || note_loop(recording, before, join) ||
                   stop_if_closed(recording, before, join)
               ? -1
               : 0;
}

/* Returns 1 if that has changed the state. A stage takes in the writes to list buffers, whereas a
 * spent history has to go before its tensor can be an item. */
static int settle_lists_and_history(rush_state_key *state_key) {
    const bool stages = state_key->recording->joining->stages;
    const int outcome = (stages ? rush_wind_lists : rush_end_stage)(state_key);
    return outcome ? outcome : (stages ? rush_end_stage : rush_wind_lists)(state_key);
}

static int prepare_dead_variables(rush_recording *recording, PyFrameObject *frame, bool in_loop,
                                  PyObject *counter) {
    recording->paused--; /* it may make tensors */
    PyObject *done = PyObject_CallMethod(recording->joining->keeper, "prepare", "iOK", in_loop,
                                         counter, rush_hash(rush_site_of(frame), 2));
    recording->paused++;
    Py_XDECREF(done);
    return done ? 0 : -1;
}

/* Returns 1 if that has changed the state. */
static int take_settled_key(rush_state_key *state_key, rush_recording *recording,
                            PyFrameObject *frame) {
    if (rush_take_state_key(state_key, recording, frame)) return -1;
    const int live_objects = state_key->object_count;
    const int outcome =
        rush_key_add_dead_variables(state_key) ? -1 : settle_lists_and_history(state_key);
    if (outcome < 0 && state_key->obstacle && !PyErr_Occurred() &&
        state_key->object_count > live_objects)
        rush_commit_instead(state_key);
    return outcome;
}

int rush_merge(rush_recording *recording, PyFrameObject *frame, bool in_loop, PyObject *counter,
               int *made) {
    rush_locate(recording);
    if (rush_tag_attributes(recording) ||
        prepare_dead_variables(recording, frame, in_loop, counter))
        return -1;
    for (;;) {
        merge work = {.recording = recording, .in_loop = in_loop};
        int outcome = take_settled_key(&work.state_key, recording, frame);
        if (!outcome) outcome = jump(&work, made) ? -1 : rush_grow_list_buffers(&work.state_key);
        bool obstructed = outcome < 0 && work.state_key.obstacle && !PyErr_Occurred() &&
                          !keep_apart(&work, Py_NewRef(work.state_key.obstacle));
        rush_release_state_key(&work.state_key);
        if (outcome <= 0) return obstructed ? 1 : outcome;
    }
}
