/* Says what each opcode does with the program's state. One that is not listed ends the capture. */
#include "binding/cpython/frame.h"

#include "support/memory.h"

#if RUSH_PYTHON >= 312
#include <internal/pycore_intrinsics.h>
#endif

/* Whether the opcode only moves references, builds a new object, jumps, or raises and catches. What
 * SEND calls was vetted when it was put on the stack. */
static bool is_harmless(int opcode) {
    switch (opcode) {
    case NOP:
    case RESUME:
    case EXTENDED_ARG:
    case POP_TOP:
    case PUSH_NULL:
    case COPY:
    case SWAP:
    case LOAD_CONST:
    case LOAD_FAST:
    case STORE_FAST:
    case DELETE_FAST:
    case MAKE_CELL:
    case COPY_FREE_VARS:
    case BUILD_TUPLE:
    case BUILD_LIST:
    case BUILD_SLICE:
    case MATCH_MAPPING:
    case MATCH_SEQUENCE:
    case JUMP_FORWARD:
    case JUMP_BACKWARD:
    case JUMP_BACKWARD_NO_INTERRUPT:
    case RETURN_VALUE:
    case RETURN_GENERATOR:
    case YIELD_VALUE:
    case SEND:
    case RAISE_VARARGS:
    case RERAISE:
    case POP_EXCEPT:
    case CHECK_EXC_MATCH:
    case CHECK_EG_MATCH:
#if RUSH_PYTHON == 311
    case PRECALL:
    case PREP_RERAISE_STAR:
    case POP_JUMP_FORWARD_IF_NONE:
    case POP_JUMP_FORWARD_IF_NOT_NONE:
    case POP_JUMP_BACKWARD_IF_NONE:
    case POP_JUMP_BACKWARD_IF_NOT_NONE:
#else
    case LOAD_FAST_CHECK:
    case LOAD_FAST_AND_CLEAR:
    case POP_JUMP_IF_NONE:
    case POP_JUMP_IF_NOT_NONE:
    case END_FOR:
    case END_SEND:
    case CLEANUP_THROW:
#endif
#if RUSH_PYTHON <= 312
    case KW_NAMES:
    case LOAD_CLOSURE:
#else
    case LOAD_FAST_LOAD_FAST:
    case STORE_FAST_LOAD_FAST:
    case STORE_FAST_STORE_FAST:
    case SET_FUNCTION_ATTRIBUTE:
#endif
#if RUSH_PYTHON == 312 || RUSH_PYTHON == 313
    case RETURN_CONST:
#endif
#if RUSH_PYTHON <= 313
    case BUILD_CONST_KEY_MAP:
    case LOAD_ASSERTION_ERROR:
#else
    case LOAD_FAST_BORROW:
    case LOAD_FAST_BORROW_LOAD_FAST_BORROW:
    case LOAD_SMALL_INT:
    case LOAD_COMMON_CONSTANT:
    case NOT_TAKEN:
    case POP_ITER:
    case BUILD_INTERPOLATION:
    case BUILD_TEMPLATE:
#endif
        return true;
    default: return false;
    }
}

/* What an instruction does, and where in the frame its operands are. */
typedef struct {
    rush_action action;
    rush_frame_slot *end;
    int count;      /* of slots before `end`; empty ones are left out of the operands */
    PyObject *name; /* a new reference, or NULL */
    rush_reading reading;
    PyObject *built;
} meaning;

static meaning plain(rush_action action, rush_frame_slot *end, int count) {
    return (meaning){action, end, .count = count};
}

static meaning named(rush_action action, rush_frame_slot *end, int count, PyObject *name) {
    return (meaning){action, end, count, .name = Py_NewRef(name)};
}

static meaning reads(rush_reading reading, rush_frame_slot *end, int count) {
    return (meaning){RUSH_READS_OPERANDS, end, count, .reading = reading};
}

/* The container lies `depth` below the operands. */
static meaning builds(rush_action action, rush_frame_slot *end, int count, int depth) {
    return (meaning){action, end, count, .built = rush_slot_object(end[-count - depth])};
}

static meaning of_operator(int number, rush_frame_slot *top) {
    bool remainder = number == NB_REMAINDER || number == NB_INPLACE_REMAINDER;
    return reads(remainder ? RUSH_TAKES_REMAINDER : RUSH_TAKES_VALUE, top, 2);
}

static rush_reading of_conversion(int conversion) {
    return conversion == FVC_REPR || conversion == FVC_ASCII ? RUSH_TAKES_REPR : RUSH_TAKES_STR;
}

static const meaning HARMLESS = {.action = RUSH_DOES_NOTHING};
static const meaning UNSUPPORTED = {.action = RUSH_IS_UNSUPPORTED};

#if RUSH_PYTHON >= 312
/* The stack holds the container and the two bounds, for which CPython need not make a slice. */
static meaning of_slice(rush_action action, rush_frame_slot *top) {
    PyObject *slice = PySlice_New(rush_slot_object(top[-2]), rush_slot_object(top[-1]), NULL);
    return slice ? (meaning){action, top - 2, 1, .name = slice} : UNSUPPORTED;
}

static meaning of_intrinsic(int function, rush_frame_slot *top) {
    if (function == INTRINSIC_UNARY_POSITIVE) return plain(RUSH_READS_OPERANDS, top, 1);
    if (function == INTRINSIC_LIST_TO_TUPLE) return plain(RUSH_ITERATES, top, 1);
    return function == INTRINSIC_STOPITERATION_ERROR ? HARMLESS : UNSUPPORTED;
}
#endif

/* The opcodes that only some versions have, or whose arguments differ between them. */
static meaning of_versioned(int opcode, int argument, rush_frame_slot *top, PyObject **names) {
    switch (opcode) {
#if RUSH_PYTHON == 311
    case LOAD_ATTR:
    case LOAD_METHOD: return named(RUSH_LOADS_ATTRIBUTE, top, 1, names[argument]);
    case JUMP_IF_FALSE_OR_POP:
    case JUMP_IF_TRUE_OR_POP:
    case POP_JUMP_FORWARD_IF_FALSE:
    case POP_JUMP_FORWARD_IF_TRUE:
    case POP_JUMP_BACKWARD_IF_FALSE:
    case POP_JUMP_BACKWARD_IF_TRUE: return plain(RUSH_TESTS_TRUTH, top, 1);
    case LIST_TO_TUPLE: return plain(RUSH_ITERATES, top, 1);
    case UNARY_POSITIVE: return plain(RUSH_READS_OPERANDS, top, 1);
#else
    case LOAD_ATTR: return named(RUSH_LOADS_ATTRIBUTE, top, 1, names[argument >> 1]);
    case LOAD_SUPER_ATTR:
        if (rush_slot_object(top[-3]) != (PyObject *)&PySuper_Type) return UNSUPPORTED;
        return named(RUSH_LOADS_THROUGH_SUPER, top, 2, names[argument >> 2]);
    case POP_JUMP_IF_FALSE:
    case POP_JUMP_IF_TRUE: return plain(RUSH_TESTS_TRUTH, top, 1);
    case BINARY_SLICE: return of_slice(RUSH_LOADS_ITEM, top);
    case STORE_SLICE: return of_slice(RUSH_STORES_ITEM, top);
    case CALL_INTRINSIC_1: return of_intrinsic(argument, top);
    case CALL_INTRINSIC_2: return argument == INTRINSIC_PREP_RERAISE_STAR ? HARMLESS : UNSUPPORTED;
#endif
#if RUSH_PYTHON <= 312
    case FORMAT_VALUE:
        return reads(of_conversion(argument & FVC_MASK), top, argument & FVS_HAVE_SPEC ? 2 : 1);
    case CALL_FUNCTION_EX: return plain(RUSH_CALLS_UNPACKED, top, 2 + (argument & 1));
#else
    case TO_BOOL: return plain(RUSH_TESTS_TRUTH, top, 1);
    case CONVERT_VALUE: return reads(of_conversion(argument), top, 1);
    case FORMAT_SIMPLE: return reads(RUSH_TAKES_STR, top, 1);
    case FORMAT_WITH_SPEC: return reads(RUSH_TAKES_STR, top, 2);
    case CALL_KW: return plain(RUSH_CALLS, top - 1, argument + 2);
    case CALL_FUNCTION_EX:
        return plain(RUSH_CALLS_UNPACKED, top, RUSH_PYTHON == 313 ? 3 + (argument & 1) : 4);
#endif
#if RUSH_PYTHON <= 313
    case BINARY_SUBSCR: return named(RUSH_LOADS_ITEM, top - 1, 1, rush_slot_object(top[-1]));
    case BINARY_OP: return of_operator(argument, top);
    case BEFORE_WITH: return plain(RUSH_READS_OPERANDS, top, 1);
#else
    case BINARY_OP:
        if (argument != NB_SUBSCR) return of_operator(argument, top);
        return named(RUSH_LOADS_ITEM, top - 1, 1, rush_slot_object(top[-1]));
    case LOAD_SPECIAL: return plain(RUSH_READS_OPERANDS, top, 1);
#endif
    default: return UNSUPPORTED;
    }
}

static meaning meaning_of(PyFrameObject *frame, int opcode, int argument) {
    if (is_harmless(opcode)) return HARMLESS;
    rush_frame_slot *top = rush_stack_top(frame);
    if (!top) return UNSUPPORTED;
    rush_frame_slot *locals = frame->f_frame->localsplus;
    PyObject **names = PySequence_Fast_ITEMS(rush_frame_code(frame)->co_names);
    switch (opcode) {
    case IMPORT_FROM: return named(RUSH_LOADS_ATTRIBUTE, top, 1, names[argument]);
    case STORE_ATTR: return named(RUSH_STORES_ATTRIBUTE, top, 1, names[argument]);
    case DELETE_ATTR: return named(RUSH_DELETES_ATTRIBUTE, top, 1, names[argument]);
    case LOAD_GLOBAL: return named(RUSH_LOADS_GLOBAL, top, 0, names[argument >> 1]);
    case STORE_GLOBAL:
    case DELETE_GLOBAL: return named(RUSH_STORES_GLOBAL, top, 0, names[argument]);
    case LOAD_DEREF: return plain(RUSH_LOADS_CELL, locals + argument + 1, 1);
    case STORE_DEREF:
    case DELETE_DEREF: return plain(RUSH_STORES_CELL, locals + argument + 1, 1);
    case STORE_SUBSCR: return named(RUSH_STORES_ITEM, top - 1, 1, rush_slot_object(top[-1]));
    case CONTAINS_OP: return named(RUSH_TESTS_MEMBERSHIP, top, 1, rush_slot_object(top[-2]));
    case IS_OP: return plain(RUSH_TESTS_IDENTITY, top, 2);
    case UNARY_NOT: return plain(RUSH_TESTS_TRUTH, top, 1);
    case UNPACK_SEQUENCE:
    case UNPACK_EX:
    case GET_LEN:
    case GET_YIELD_FROM_ITER: return plain(RUSH_ITERATES, top, 1);
    case GET_ITER: return plain(RUSH_BEGINS_LOOP, top, 1);
    case FOR_ITER: return plain(RUSH_ADVANCES, top, 1);
    case LIST_EXTEND:
    case DICT_UPDATE:
    case DICT_MERGE: return builds(RUSH_ITERATES, top, 1, argument);
    case LIST_APPEND: return builds(RUSH_BUILDS_LIST, top, 1, argument);
    case SET_UPDATE: return builds(RUSH_READS_OPERANDS, top, 1, argument);
    case PUSH_EXC_INFO: return plain(RUSH_HANDLES, top, 1);
    case WITH_EXCEPT_START: return plain(RUSH_LEAVES_BLOCK, top - (RUSH_PYTHON >= 314 ? 4 : 3), 1);
    case COMPARE_OP:
        return (meaning){RUSH_PYTHON >= 313 && argument & 16 ? RUSH_COMPARES_FOR_TRUTH
                                                             : RUSH_READS_OPERANDS,
                         top, 2, .reading = RUSH_TAKES_ORDER};
    case BUILD_STRING: return plain(RUSH_JOINS_TEXT, top, RUSH_MIN(argument, RUSH_MOST_OPERANDS));
    case BUILD_SET: return plain(RUSH_HASHES_ITEMS, top, argument);
    case BUILD_MAP: return plain(RUSH_HASHES_KEYS, top, 2 * argument);
    case SET_ADD: return builds(RUSH_HASHES_ITEMS, top, 1, argument);
    case MAP_ADD: return builds(RUSH_HASHES_KEYS, top, 2, argument);
    case UNARY_NEGATIVE:
    case UNARY_INVERT: return plain(RUSH_READS_OPERANDS, top, 1);
    case DELETE_SUBSCR:
    case MATCH_KEYS: return plain(RUSH_READS_OPERANDS, top, 2);
    case MATCH_CLASS:
        return argument || PyTuple_GET_SIZE(rush_slot_object(top[-1])) ? UNSUPPORTED : HARMLESS;
    /* Before the arguments come a method and its object, or else a callable and an empty slot. */
    case CALL: return plain(RUSH_CALLS, top, argument + 2);
    case MAKE_FUNCTION: return plain(RUSH_MAKES_FUNCTION, top, 1);
    case IMPORT_NAME: return plain(RUSH_IMPORTS, top, 0);
    default: return of_versioned(opcode, argument, top, names);
    }
}

static meaning meaning_of_next(PyFrameObject *frame) {
    /* The code object keeps this copy of its bytecode, which has no specialised instructions. */
    PyObject *copy = PyCode_GetCode(rush_frame_code(frame));
    if (!copy) return UNSUPPORTED;
    const uint8_t *bytecode = (const uint8_t *)PyBytes_AS_STRING(copy);
    int offset = PyFrame_GetLasti(frame);
    /* On 3.11, the instruction that a prefix belongs to gets no event of its own. */
    while (RUSH_PYTHON == 311 && bytecode[offset] == EXTENDED_ARG) offset += 2;
    meaning found = meaning_of(frame, bytecode[offset], rush_argument_at(bytecode, offset));
    Py_DECREF(copy);
    return found;
}

bool rush_is_at_prefix(PyFrameObject *frame) {
    PyObject *copy = RUSH_PYTHON == 311 ? NULL : PyCode_GetCode(rush_frame_code(frame));
    const bool is_prefix =
        copy && (uint8_t)PyBytes_AS_STRING(copy)[PyFrame_GetLasti(frame)] == EXTENDED_ARG;
    Py_XDECREF(copy);
    return is_prefix;
}

void rush_decode(PyFrameObject *frame, rush_instruction *next) {
    meaning found = meaning_of_next(frame);
    if (found.count > RUSH_MOST_OPERANDS) found = UNSUPPORTED;
    next->action = found.action;
    next->reading = found.reading;
    next->name = found.name;
    next->built = found.built;
    next->operands = next->held + 1;
    next->count = 0;
    for (int k = found.count; k > 0; k--) {
        PyObject *operand = rush_slot_object(found.end[-k]);
        if (!operand) continue;
        next->places[next->count] = found.end - k;
        next->operands[next->count++] = Py_NewRef(operand);
    }
    bool has_item = found.action == RUSH_STORES_ITEM || found.action == RUSH_TESTS_MEMBERSHIP;
    next->operands[-1] = has_item ? rush_slot_object(found.end[-2]) : NULL;
}

PyObject *rush_operand_now(const rush_instruction *next, int number) {
    return Py_NewRef(rush_slot_object(*(rush_frame_slot *)next->places[number]));
}

void rush_write_operands(const rush_instruction *next) {
    for (int k = 0; k < next->count; k++) {
        rush_frame_slot *place = next->places[k];
        if (next->operands[k] != rush_slot_object(*place)) rush_set_slot(place, next->operands[k]);
    }
}

void rush_resume(rush_instruction *next) {
    rush_write_operands(next);
    for (int k = 0; k < next->count; k++) Py_DECREF(next->operands[k]);
    Py_XDECREF(next->name);
}
