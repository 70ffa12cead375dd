/* Finds the top of a frame's value stack. CPython 3.12 and 3.13 keep it in a register, so there it
 * comes from the bytecode: the depth before an instruction is the same on every path to it. */
#include "binding/cpython/frame.h"

#if RUSH_PYTHON == 311

rush_frame_slot *rush_stack_top(PyFrameObject *frame) {
    return frame->f_frame->localsplus + frame->f_frame->stacktop;
}

#elif RUSH_PYTHON >= 314

rush_frame_slot *rush_stack_top(PyFrameObject *frame) { return frame->f_frame->stackpointer; }

#else

enum { UNREACHED = -1 };

/* Positions count two-byte units, as jumps and the exception table do. */
typedef struct {
    const uint8_t *bytecode;
    int length;
    int *depths;
    int *pending; /* positions that are reached but not yet followed */
    int pending_count;
} stack_walk;

static void reach(stack_walk *walk, int position, int depth) {
    if (position < 0 || position >= walk->length || walk->depths[position] != UNREACHED) return;
    walk->depths[position] = depth;
    walk->pending[walk->pending_count++] = position;
}

/* Six bits to a byte, the highest first; the seventh bit says that more follow. */
static int read_table_number(const uint8_t **next) {
    int number = 0;
    do number = number << 6 | (**next & 63);
    while (*(*next)++ & 64);
    return number;
}

static void reach_handlers(stack_walk *walk, PyObject *table) {
    const uint8_t *next = (const uint8_t *)PyBytes_AS_STRING(table);
    for (const uint8_t *end = next + PyBytes_GET_SIZE(table); next < end;) {
        read_table_number(&next); /* where the protected range starts */
        read_table_number(&next); /* and its length */
        int handler = read_table_number(&next);
        int kept = read_table_number(&next);
        bool pushes_offset = kept & 1;
        reach(walk, handler, (kept >> 1) + pushes_offset + 1); /* the exception comes last */
    }
}

/* 1 if the instruction may jump forwards, -1 if backwards, otherwise 0. */
static int jump_direction(int opcode) {
    switch (opcode) {
    case FOR_ITER:
    case SEND:
    case JUMP_FORWARD:
    case POP_JUMP_IF_FALSE:
    case POP_JUMP_IF_TRUE:
    case POP_JUMP_IF_NONE:
    case POP_JUMP_IF_NOT_NONE: return 1;
    case JUMP_BACKWARD:
    case JUMP_BACKWARD_NO_INTERRUPT: return -1;
    default: return 0;
    }
}

static bool falls_through(int opcode) {
    switch (opcode) {
    case JUMP_FORWARD:
    case JUMP_BACKWARD:
    case JUMP_BACKWARD_NO_INTERRUPT:
    case RETURN_VALUE:
    case RETURN_CONST:
    case RAISE_VARARGS:
    case RERAISE: return false;
    default: return true;
    }
}

static int stack_effect(int opcode, int argument, bool jumps) {
    /* A generator starts with the value that was sent to it, which 3.12 does not count. */
    if (opcode == RETURN_GENERATOR) return 1;
    return PyCompile_OpcodeStackEffectWithJump(opcode, argument, jumps);
}

static void follow(stack_walk *walk, int position) {
    int opcode = walk->bytecode[2 * position];
    int argument = rush_argument_at(walk->bytecode, 2 * position);
    int depth = walk->depths[position];
    if (stack_effect(opcode, argument, false) == PY_INVALID_STACK_EFFECT) return;
    int next = position + 1;
    while (next < walk->length && walk->bytecode[2 * next] == CACHE) next++;
    if (jump_direction(opcode))
        reach(walk, next + jump_direction(opcode) * argument,
              depth + stack_effect(opcode, argument, true));
    if (falls_through(opcode)) reach(walk, next, depth + stack_effect(opcode, argument, false));
}

static int *measure_depths(PyCodeObject *code) {
    PyObject *bytecode = PyCode_GetCode(code);
    if (!bytecode) return NULL;
    int length = (int)PyBytes_GET_SIZE(bytecode) / 2;
    stack_walk walk = {(const uint8_t *)PyBytes_AS_STRING(bytecode), length, PyMem_New(int, length),
                       PyMem_New(int, length), 0};
    if (walk.depths && walk.pending) {
        for (int k = 0; k < length; k++) walk.depths[k] = UNREACHED;
        reach(&walk, 0, 0);
        reach_handlers(&walk, code->co_exceptiontable);
        while (walk.pending_count) follow(&walk, walk.pending[--walk.pending_count]);
    } else {
        PyMem_Free(walk.depths);
        walk.depths = NULL;
    }
    PyMem_Free(walk.pending);
    Py_DECREF(bytecode);
    return walk.depths;
}

/* By position. The code object owns them. */
static const int *depths_of(PyCodeObject *code) {
    static Py_ssize_t extra = -1;
    if (extra < 0) extra = PyUnstable_Eval_RequestCodeExtraIndex(PyMem_Free);
    void *depths = NULL;
    if (extra < 0 || PyUnstable_Code_GetExtra((PyObject *)code, extra, &depths)) return NULL;
    if (depths) return depths;
    depths = measure_depths(code);
    if (!PyUnstable_Code_SetExtra((PyObject *)code, extra, depths)) return depths;
    PyMem_Free(depths);
    return NULL;
}

rush_frame_slot *rush_stack_top(PyFrameObject *frame) {
    PyCodeObject *code = rush_frame_code(frame);
    const int *depths = depths_of(code);
    int depth = depths ? depths[PyFrame_GetLasti(frame) / 2] : UNREACHED;
    if (depth < 0 || depth > code->co_stacksize) return NULL;
    return frame->f_frame->localsplus + code->co_nlocalsplus + depth;
}

#endif
