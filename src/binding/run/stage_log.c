#include "binding/run/stage_log.h"

#include "kernels/movement.h"
#include "support/arrays.h"

enum { WORD = sizeof(rush_number), FIRST_CAPACITY = 4096, BITS = 64 };

typedef struct {
    PyObject_HEAD char *bytes;
    int64_t size, capacity;
    rush_arena arena;
    rush_table stages; /* those that it has an entry of */
    /* For each result of the last stage, a bit set of what lies behind it; and room for the next.
     */
    uint64_t *behind, *spare;
    int set_words, most_sets;
} stage_log;

static char *extend(stage_log *log, int64_t bytes) {
    const int64_t size = log->size + rush_round_up(bytes, WORD);
    if (size > log->capacity) {
        const int64_t capacity = RUSH_MAX(size + size / 2, FIRST_CAPACITY);
        char *larger = realloc(log->bytes, (size_t)capacity);
        if (!larger) return NULL;
        log->bytes = larger;
        log->capacity = capacity;
    }
    char *end = log->bytes + log->size;
    log->size = size;
    return end;
}

static bool add_array(stage_log *log, const rush_array *array) {
    rush_array copy = *array;
    const int64_t bytes = rush_lay_out_rows(&copy);
    if (!bytes) return true;
    if (!(copy.data = extend(log, bytes))) return false;
    bool is_row_major = true;
    for (int d = 0; d < copy.rank; d++)
        is_row_major &= copy.sizes[d] == 1 || copy.strides[d] == array->strides[d];
    if (is_row_major)
        memcpy(copy.data, array->data, (size_t)bytes);
    else
        rush_copy(&copy, array);
    return true;
}

static void follow_histories(stage_log *log, const rush_logging *logging) {
    const size_t words = (size_t)log->set_words;
    if (logging->results > log->most_sets) {
        uint64_t *larger = RUSH_NEW(&log->arena, uint64_t, words *(size_t)logging->results);
        if (log->behind) memcpy(larger, log->behind, WORD * words * (size_t)log->most_sets);
        log->behind = larger;
        log->spare = RUSH_NEW(&log->arena, uint64_t, words *(size_t)logging->results);
        log->most_sets = logging->results;
    }
    uint64_t *sets = log->spare;
    const int *source = logging->sources;
    for (uint64_t *set = sets; set < sets + words * (size_t)logging->results; set += words) {
        memset(set, 0, WORD * words);
        for (int left = *source++; left; left--, source++) {
            if (*source < 0) set[~*source / BITS] |= UINT64_C(1) << ~*source % BITS;
            for (size_t k = 0; *source >= 0 && k < words; k++)
                set[k] |= log->behind[words * (size_t)*source + k];
        }
    }
    log->spare = log->behind;
    log->behind = sets;
}

bool rush_log_stage(PyObject *object, const rush_logging *logging, int input_count,
                    const rush_operand *operands, const rush_number *numbers, bool *is_first) {
    stage_log *log = (stage_log *)object;
    for (int k = 0; k < logging->copies; k++)
        if (!add_array(log, &operands[k].array)) return false;
    rush_number *words = (rush_number *)extend(log, (int64_t)WORD * (logging->numbers + 1));
    if (!words) return false;
    for (int k = 0; k < logging->numbers; k++) words[k] = numbers[k];
    words[logging->numbers].i = logging->stage;
    log->set_words = input_count / BITS + 1;
    follow_histories(log, logging);
    *is_first = !rush_table_find(&log->stages, (uintptr_t)logging, NULL, NULL);
    if (*is_first) rush_table_add(&log->arena, &log->stages, (uintptr_t)logging, log);
    return true;
}

/* inputs_behind(place): the bits in the set of this result of the last stage. There is one for
 * each input, and one more. */
static PyObject *inputs_behind(stage_log *log, PyObject *number) {
    const long place = PyLong_AsLong(number);
    if (place < 0 || place >= log->most_sets)
        return PyErr_Format(PyExc_IndexError, "no such result");
    const uint64_t *set = log->behind + place * log->set_words;
    PyObject *inputs = PyList_New(0);
    for (int input = 0; inputs && input < log->set_words * BITS; input++) {
        if (!(set[input / BITS] >> input % BITS & 1)) continue;
        PyObject *item = PyLong_FromLong(input);
        if (!item || PyList_Append(inputs, item)) Py_CLEAR(inputs);
        Py_XDECREF(item);
    }
    return inputs;
}

static PyMethodDef methods[] = {{"inputs_behind", (PyCFunction)inputs_behind, METH_O, NULL}, {0}};

static int get_buffer(PyObject *self, Py_buffer *view, int flags) {
    const stage_log *log = (stage_log *)self;
    return PyBuffer_FillInfo(view, self, log->bytes, log->size, false, flags);
}

static void deallocate(stage_log *log) {
    free(log->bytes);
    rush_arena_free(&log->arena);
    Py_TYPE(log)->tp_free(log);
}

PyTypeObject rush_stage_log_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "rushlight._core.StageLog",
    .tp_basicsize = sizeof(stage_log),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_dealloc = (destructor)deallocate,
    .tp_methods = methods,
    .tp_as_buffer = &(PyBufferProcs){.bf_getbuffer = get_buffer},
};
