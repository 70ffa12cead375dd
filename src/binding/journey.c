#include "binding/journey.h"

#include <time.h>

#include "binding/joins.h"

enum {
    POLL_MILLISECONDS = 20,
    SHORTEST_SKIP = 16,     /* jumps */
    LONGEST_ROUTE = 100000, /* stretches whose numbers are noted */
};

/* Takes over the value's reference. */
static bool put(PyObject *dict, int64_t number, PyObject *value) {
    PyObject *key = value ? PyLong_FromLongLong(number) : NULL;
    bool done = key && PyDict_SetItem(dict, key, value) == 0;
    Py_XDECREF(key);
    Py_XDECREF(value);
    return done;
}

static PyObject *numbers_read(const rush_frame *frame) {
    PyObject *numbers = PyDict_New();
    for (const rush_block *block = frame->block; numbers && block; block = block->parent) {
        RUSH_EACH (node, block->nodes) {
            const rush_expr *symbol = (*node)->binds;
            if ((*node)->op != RUSH_OP_ITEM || symbol->kind == RUSH_INT || !numbers) continue;
            if (!put(numbers, symbol->value.i,
                     rush_number_object(symbol->kind, frame->values[symbol->id])))
                Py_CLEAR(numbers);
        }
    }
    return numbers;
}

static PyObject *copy_of(const rush_array *array) {
    rush_array copy = *array;
    PyObject *tensor = rush_new_tensor(&copy);
    if (tensor) rush_copy(&copy, array);
    return tensor;
}

static bool lies_on_cpu(const rush_frame *frame) {
    bool all = !frame->program->device;
    RUSH_EACH (place, frame->block->plan->results) all &= frame->cells[place->cell].data != NULL;
    RUSH_EACH (input, frame->program->saved_inputs) all &= frame->inputs[*input].data != NULL;
    RUSH_EACH (kind, frame->program->graph.generators) all &= *kind != RUSH_DEVICE_GENERATOR;
    return all;
}

static PyObject *checkpoint(const rush_journey *journey, rush_frame *frame, const rush_join *join) {
    const rush_handover *results = &frame->block->results;
    const rush_graph *graph = &frame->program->graph;
    PyObject *state = Py_BuildValue("iLi{}{}{}{}", join->number, (long long)journey->jumps,
                                    journey->host.wrapped_calls);
    if (!state) return NULL;
    PyObject **parts = PySequence_Fast_ITEMS(state) + 3;
    bool done = true;
    for (int k = 0; done && k < results->numbers.count; k++) {
        const rush_expr *number = results->numbers.items[k];
        done =
            put(parts[0], k, rush_number_object(number->kind, rush_value(number, frame->values)));
    }
    for (int k = 0; done && k < results->tensors.count; k++) {
        rush_operand operand;
        rush_frame_result(frame, k, &operand);
        done = put(parts[1], k, copy_of(&operand.array));
    }
    RUSH_EACH (input, frame->program->saved_inputs) {
        rush_array array = rush_frame_input(frame, *input);
        done = done && put(parts[2], *input, copy_of(&array));
    }
    for (int k = 0; done && k < graph->generators.count; k++) {
        bool python = graph->generators.items[k] == RUSH_PYTHON_GENERATOR;
        done = put(parts[3], k,
                   PyBytes_FromStringAndSize(frame->generators[k].state,
                                             python ? sizeof(rush_python_generator)
                                                    : sizeof(rush_torch_generator)));
    }
    if (!done) Py_CLEAR(state);
    return state;
}

static bool note_route(rush_journey *journey, rush_frame *frame, const rush_join *join) {
    if (journey->jumps < journey->skips_to) return true;
    rush_host_return(&journey->host);
    if (journey->jumps == journey->skips_to)
        return !lies_on_cpu(frame) ||
               put(journey->checkpoints, journey->skips_from, checkpoint(journey, frame, join));
    if (journey->last_arrivals[join->number] - journey->jumps >= SHORTEST_SKIP) {
        journey->skips_from = journey->jumps;
        journey->skips_to = journey->last_arrivals[join->number];
    }
    return PyDict_GET_SIZE(journey->numbers) == LONGEST_ROUTE ||
           put(journey->numbers, journey->jumps - 1, numbers_read(frame));
}

/* A loop may run for long, so it lets signal handlers and other threads have their turn. */
static bool poll(rush_journey *journey) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    int64_t now = time.tv_sec * 1000 + time.tv_nsec / 1000000;
    if (now < journey->next_poll) return true;
    bool first = !journey->next_poll;
    journey->next_poll = now + POLL_MILLISECONDS;
    if (first) return true;
    rush_host_return(&journey->host);
    journey->interrupted = PyErr_CheckSignals() != 0;
    journey->host.services.step_aside(&journey->host.services);
    return !journey->interrupted;
}

static bool jumped(rush_host *services, rush_frame *frame) {
    rush_journey *journey = (rush_journey *)services;
    const rush_callee *stretch = frame->block->host_data;
    const rush_join *join = frame->block->jump->host_data;
    for (int k = 0; k < stretch->written_count; k++) journey->written[stretch->written[k]] = true;
    journey->arrivals[join->number] = ++journey->jumps;
    return (!journey->last_arrivals || note_route(journey, frame, join)) && poll(journey);
}

bool rush_journey_begin(rush_journey *journey) {
    const rush_variant *variant = journey->host.variant;
    if (!variant->joins.count) return true;
    size_t arrivals = sizeof(int64_t) * (size_t)variant->joins.count;
    size_t bytes = arrivals + (size_t)variant->program.graph.inputs.count;
    char *memory = rush_scratch_take(bytes);
    if (!memory) return false;
    journey->arrivals = memset(memory, 0, bytes);
    journey->written = (bool *)(memory + arrivals);
    journey->host.services.jumped = jumped;
    return true;
}

PyObject *rush_journey_route(const rush_journey *journey, const rush_frame *frame) {
    if (!journey->jumps) return numbers_read(frame);
    if (!journey->last_arrivals)
        return Py_BuildValue("{sLsy#}", "jumps", (long long)journey->jumps, "arrivals",
                             journey->arrivals,
                             (Py_ssize_t)sizeof(int64_t) * journey->host.variant->joins.count);
    if (!put(journey->numbers, journey->jumps, numbers_read(frame))) return NULL;
    PyObject *route = Py_BuildValue("{sLsOsO}", "jumps", (long long)journey->jumps, "numbers",
                                    journey->numbers, "checkpoints", journey->checkpoints);
    PyObject *first = rush_numbered_item(journey->numbers, 0);
    if (route && first && PyDict_Update(route, first)) Py_CLEAR(route);
    return route;
}
