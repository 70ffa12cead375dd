/* Fusion moves work in both directions, and either can keep values alive.
 *
 *     total = a @ w + b @ w + c @ w    one kernel for both sums holds three products, not two
 *     (x * 2).sin() @ w                one kernel for both sines holds two of them, not one
 *     (x * 3).sin() @ w
 *
 * So the body is first walked in eager's order, in which every value dies after its last reader.
 * The most bytes that are then alive between two steps, and a margin, are the limit for both. */
#include "schedule/pressure.h"

#include <math.h>

#include "passes/reuse.h"

enum {
    MARGIN = 8 << 20,
    MARGIN_SHARE = 8,      /* an eighth of eager's own peak comes on top */
    FURTHEST_HOIST = 1024, /* in steps, which bounds the time that this takes */
};

typedef struct {
    double bytes;
    int readers;     /* that are needed, with one more for an export */
    int unread;      /* those that eager has not reached yet */
    int holders;     /* those that the schedule has not computed yet */
    int last_reader; /* the index of the resident that is last to need it; -1 if it is exported */
    int read_in;     /* the last step so far that does */
    int visit;
} value_note;

struct rush_pressure {
    rush_schedule *schedule;
    value_note *values; /* by node index */
    double limit;
    double alive; /* in the walk at hand */
    int visit;
    rush_nodes delayed;            /* not in memory, and not yet computed for all their readers */
    RUSH_LIST(double) alive_after; /* by step */
};

static value_note *note_of(const rush_pressure *work, rush_node *node) {
    return &work->values[rush_memory_of(node)->index];
}

static bool is_resident(const rush_pressure *work, const rush_node *node) {
    return rush_placement_of(work->schedule, node)->in_memory;
}

static bool is_given(const rush_node *node) {
    return node->op == RUSH_OP_LOAD || node->op == RUSH_OP_PARAMETER;
}

static bool is_work(const rush_pressure *work, const rush_node *node) {
    return !is_given(node) && (is_resident(work, node) || work->values[node->index].readers);
}

/* An input counts only if it is written: keeping its old value then takes a copy. */
static void weigh(rush_pressure *work) {
    const rush_block *block = work->schedule->body->block;
    bool *stored = RUSH_NEW(work->schedule->scratch, bool, work->schedule->graph->inputs.count);
    RUSH_EACH (node, work->schedule->body->exports) note_of(work, *node)->readers++;
    for (int i = block->nodes.count - 1; i >= 0; i--) {
        const rush_node *node = block->nodes.items[i];
        if (!is_resident(work, node) && !work->values[i].readers) continue;
        for (int k = 0; k < node->input_count; k++) note_of(work, node->inputs[k])->readers++;
        if (node->op == RUSH_OP_STORE) stored[node->attrs[0]] = true;
        if (node->op != RUSH_OP_LOAD || stored[node->attrs[0]])
            work->values[i].bytes = rush_assumed_bytes(node);
    }
}

static void begin_walk(rush_pressure *work) {
    work->alive = 0;
    RUSH_EACH (node, work->schedule->body->block->nodes) {
        value_note *value = &work->values[(*node)->index];
        value->unread = value->holders = value->readers;
        if (is_given(*node)) work->alive += value->bytes;
    }
}

/* Returns the bytes that die in eager. */
static double read_eagerly(const rush_pressure *work, const rush_node *node) {
    double bytes = 0;
    for (int k = 0; k < node->input_count; k++) {
        value_note *input = note_of(work, node->inputs[k]);
        if (!--input->unread) bytes += input->bytes;
    }
    return bytes;
}

static void find_limit(rush_pressure *work) {
    begin_walk(work);
    const double given = work->alive;
    double peak = given;
    RUSH_EACH (node, work->schedule->body->block->nodes) {
        if (!is_work(work, *node)) continue;
        const value_note *value = &work->values[(*node)->index];
        work->alive += (value->readers ? value->bytes : 0) - read_eagerly(work, *node);
        if (is_resident(work, *node)) peak = fmax(peak, work->alive);
    }
    work->limit = peak + (peak - given) / MARGIN_SHARE + MARGIN;
}

static void let_go_of_inputs(rush_pressure *work, const rush_node *node) {
    for (int k = 0; k < node->input_count; k++) {
        const rush_node *input = rush_memory_of(node->inputs[k]);
        if (--work->values[input->index].holders) continue;
        if (is_resident(work, input))
            work->alive -= work->values[input->index].bytes;
        else
            let_go_of_inputs(work, input);
    }
}

static void store_value(rush_pressure *work, const rush_node *node) {
    rush_placement_of(work->schedule, node)->in_memory = true;
    if (work->values[node->index].readers) work->alive += work->values[node->index].bytes;
    let_go_of_inputs(work, node);
}

/* Of the residents in the node's formula that eager has already let go of. */
static double bytes_held_by(rush_pressure *work, const rush_node *node) {
    double bytes = 0;
    for (int k = 0; k < node->input_count; k++) {
        const rush_node *input = rush_memory_of(node->inputs[k]);
        value_note *value = &work->values[input->index];
        if (value->unread || value->visit == work->visit) continue;
        value->visit = work->visit;
        bytes += is_resident(work, input) ? value->bytes : bytes_held_by(work, input);
    }
    return bytes;
}

/* Each is computed where it stands in the body, so the relief reaches back to there. */
static void store_delayed(rush_pressure *work) {
    int waiting = 0;
    RUSH_EACH (node, work->delayed) {
        const value_note *value = &work->values[(*node)->index];
        if (!value->unread) continue;
        work->visit++;
        if (bytes_held_by(work, *node) > value->bytes)
            store_value(work, *node);
        else
            work->delayed.items[waiting++] = *node;
    }
    work->delayed.count = waiting;
}

static void limit_delays(rush_pressure *work) {
    begin_walk(work);
    double hopeless = 0; /* the last attempt got no lower, so the next waits for more */
    RUSH_EACH (node, work->schedule->body->block->nodes) {
        if (!is_work(work, *node)) continue;
        read_eagerly(work, *node);
        if (!is_resident(work, *node)) {
            RUSH_PUSH(work->schedule->scratch, work->delayed, *node);
            continue;
        }
        store_value(work, *node);
        hopeless = fmin(hopeless, work->alive);
        if (work->alive <= fmax(work->limit, hopeless + (double)MARGIN / MARGIN_SHARE)) continue;
        store_delayed(work);
        hopeless = work->alive;
    }
}

static void find_last_readers(const rush_pressure *work) {
    const rush_block *block = work->schedule->body->block;
    for (int i = block->nodes.count - 1; i >= 0; i--) {
        const rush_node *node = block->nodes.items[i];
        if (!is_work(work, node)) continue;
        const int reader = is_resident(work, node) ? i : work->values[i].last_reader;
        for (int k = 0; k < node->input_count; k++) {
            value_note *input = note_of(work, node->inputs[k]);
            input->last_reader = RUSH_MAX(input->last_reader, reader);
        }
    }
    RUSH_EACH (node, work->schedule->body->exports) note_of(work, *node)->last_reader = -1;
}

rush_pressure *rush_limit_pressure(rush_schedule *schedule) {
    rush_pressure *work = RUSH_NEW(schedule->scratch, rush_pressure, 1);
    work->schedule = schedule;
    work->values = RUSH_NEW(schedule->scratch, value_note, schedule->body->block->nodes.count);
    weigh(work);
    find_limit(work);
    limit_delays(work);
    find_last_readers(work);
    begin_walk(work);
    return work;
}

/* Lists each value that the node reads from memory once, and returns how many there are. */
static int list_reads(const rush_pressure *work, const rush_node *node, const rush_kernel *formula,
                      value_note **reads) {
    int count = 0;
    if (!formula || node->op == RUSH_OP_UPDATE)
        for (; count < (formula ? 1 : node->input_count); count++)
            reads[count] = note_of(work, node->inputs[count]);
    for (int k = 0; formula && k < formula->statements.count; k++)
        if (formula->statements.items[k].op == RUSH_OP_LOAD)
            reads[count++] = note_of(work, formula->statements.items[k].memory);
    int distinct = 0;
    for (int k = 0; k < count; k++) {
        bool counts = reads[k]->bytes > 0;
        for (int j = 0; counts && j < distinct; j++) counts = reads[j] != reads[k];
        if (counts) reads[distinct++] = reads[k];
    }
    return distinct;
}

/* The pieces of a CONCAT take the place of their sources, which eager holds beside it. */
bool rush_may_hoist(const rush_pressure *pressure, const rush_node *node,
                    const rush_kernel *formula, int step) {
    const double bytes = pressure->values[node->index].bytes;
    const int last = pressure->alive_after.count - 1;
    if (!bytes || node->op == RUSH_OP_CONCAT) return true;
    if (last - step > FURTHEST_HOIST) return false;
    value_note *reads[formula->statements.count + 1];
    const int count = list_reads(pressure, node, formula, reads);
    for (; step < last; step++) {
        double more = bytes;
        for (int k = 0; k < count; k++)
            if (reads[k]->last_reader == node->index && reads[k]->read_in <= step)
                more -= reads[k]->bytes;
        if (more > 0 && pressure->alive_after.items[step] + more > pressure->limit) return false;
    }
    return true;
}

static void add_from(rush_pressure *work, int step, double bytes) {
    const int count = work->alive_after.count;
    for (step = RUSH_MAX(step, count - FURTHEST_HOIST); step < count; step++)
        work->alive_after.items[step] += bytes;
    work->alive += bytes;
}

void rush_note_placed(rush_pressure *pressure, const rush_node *node, const rush_kernel *formula,
                      int step) {
    if (step == pressure->alive_after.count)
        RUSH_PUSH(pressure->schedule->scratch, pressure->alive_after, pressure->alive);
    const value_note *value = &pressure->values[node->index];
    if (value->bytes && value->readers && rush_placement_of(pressure->schedule, node)->first < 0)
        add_from(pressure, step, value->bytes);
    value_note *reads[(formula ? formula->statements.count : node->input_count) + 1];
    for (int k = list_reads(pressure, node, formula, reads) - 1; k >= 0; k--) {
        reads[k]->read_in = RUSH_MAX(reads[k]->read_in, step);
        if (reads[k]->last_reader != node->index) continue;
        add_from(pressure, reads[k]->read_in, -reads[k]->bytes);
        reads[k]->last_reader = -1;
    }
}
