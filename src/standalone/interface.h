/* What stands in for Python around an exported function's programs.
 *
 * Each argument, each result and each piece of Python's state that the function uses is a field.
 * A variant's guards tie fields to its program's inputs, and a path's end assigns fields anew. */
#ifndef RUSH_STANDALONE_INTERFACE_H
#define RUSH_STANDALONE_INTERFACE_H

#include "runtime/program.h"

/* clang-format off */
#define RUSH_HOLDINGS(X)                                                                           \
    /* Any other Python value, which is known by its description alone. */                         \
    X(MARK)                                                                                        \
    X(TEXT)                                                                                        \
    X(INT)                                                                                         \
    X(REAL)                                                                                        \
    X(TRUTH)                                                                                       \
    X(TENSOR)                                                                                      \
    /* Its state is the array's data. */                                                           \
    X(TORCH_GENERATOR)                                                                             \
    X(PYTHON_GENERATOR)

/* A guard asks that a field is what `number` names here, and an assignment makes it so. */
#define RUSH_TIE_KINDS(X)                                                                          \
    /* In a guard the graph's input, and in an assignment the path's result. */                    \
    X(TENSOR)                                                                                      \
    X(NUMBER)                                                                                      \
    X(GENERATOR)                                                                                   \
    X(CONSTANT)                                                                                    \
    /* As it was when the call began. */                                                           \
    X(FIELD)
/* clang-format on */

#define AS_HOLDING(id) RUSH_HOLDS_##id,
typedef enum { RUSH_HOLDINGS(AS_HOLDING) } rush_holding;
#undef AS_HOLDING

#define AS_TIE_KIND(id) RUSH_TIE_##id,
typedef enum { RUSH_TIE_KINDS(AS_TIE_KIND) } rush_tie_kind;
#undef AS_TIE_KIND

typedef struct {
    rush_holding holds;
    rush_number number;
    const char *text;
    rush_array array;
    struct rush_memory *memory; /* behind the array; NULL if that is the caller's */
} rush_content;

#define RUSH_FREE_SIZE (-1)

typedef struct {
    const char *name;
    /* What a piece of state begins as, but for the values that the weights file has.
     * For an argument or a result it is the type, and a size may be RUSH_FREE_SIZE. */
    rush_content start;
    /* A tensor begins `offset` bytes into the memory of field `owner`, which is this field or an
     * earlier one, and has `bytes` of it. */
    int owner;
    int64_t offset, bytes;
    bool unsaved;   /* a generator that begins at seed 0, and is not in the file */
    int cleared_by; /* one more than the field whose seeding makes this one None; or 0 */
} rush_field;

typedef struct {
    int field;
    rush_tie_kind kind;
    int number;
} rush_tie;

typedef RUSH_LIST(rush_tie) rush_ties;

/* How a run may end in one block. */
typedef struct {
    rush_ties assignments;
    const char *untaken; /* the sides of its branch that lead nowhere, in words */
} rush_block_end;

typedef struct {
    const rush_program *program;
    rush_ties guards;
    rush_block_end *ends;       /* by the block's id */
    bool *written;              /* by input */
    RUSH_LIST(int) may_overlap; /* pairs of inputs, the lower one first */
} rush_interface_variant;

typedef struct {
    const char *name;
    const char *fingerprint; /* of the fields; the weights file must have the same */
    int argument_count, result_count;
    RUSH_LIST(rush_field) fields; /* the arguments, the results, and then the state */
    RUSH_LIST(rush_content) constants;
    RUSH_LIST(rush_interface_variant) variants;
} rush_interface;

#define RUSH_EACH_BLOCK(block, program)                                                            \
    for (const rush_block *block = &(program)->graph.root; block; block = rush_block_next(block))

#define RUSH_NONE_MARK "None"

static inline int rush_first_state(const rush_interface *interface) {
    return interface->argument_count + interface->result_count;
}

static inline rush_holding rush_holding_of(rush_kind kind) {
    return kind == RUSH_INT    ? RUSH_HOLDS_INT
           : kind == RUSH_REAL ? RUSH_HOLDS_REAL
                               : RUSH_HOLDS_TRUTH;
}

static inline bool rush_holds_number(rush_holding holds) {
    return holds >= RUSH_HOLDS_INT && holds <= RUSH_HOLDS_TRUTH;
}

static inline bool rush_holds_generator(rush_holding holds) {
    return holds >= RUSH_HOLDS_TORCH_GENERATOR;
}

/* The dtype in which a file or a caller has a number. */
static inline rush_dtype rush_dtype_of_number(rush_holding holds) {
    return holds == RUSH_HOLDS_INT ? RUSH_I64 : holds == RUSH_HOLDS_REAL ? RUSH_F64 : RUSH_BOOL;
}

#endif
