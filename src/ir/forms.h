/* What each primitive carries besides its inputs, and what it gives unless told otherwise.
 * The printer, the parser and the audit all read it from here. */
#ifndef RUSH_IR_FORMS_H
#define RUSH_IR_FORMS_H

#include "ir/graph.h"

typedef enum {
    RUSH_SETTING_END,
    RUSH_SETTING_INTEGER,
    RUSH_SETTING_PAIR,   /* two attrs */
    RUSH_SETTING_CHOICE, /* the number of one of `choices` */
    RUSH_SETTING_DIMS,   /* a bit set; all of them by default */
    RUSH_SETTING_GENERATOR,
    RUSH_SETTING_INPUT,  /* has no name, and is written before the operands */
    RUSH_SETTING_HIDDEN, /* is not written: it is zero, or follows from the node's place */
} rush_setting_kind;

typedef struct {
    rush_setting_kind kind;
    const char *name;
    int64_t usual, least, most;
    const char *const *choices; /* ends in NULL */
} rush_setting;

typedef struct {
    rush_setting settings[5]; /* in the order of the attrs, which begin after any indexed dims */
    int number_count;
    enum { RUSH_ANY_NUMBERS, RUSH_REAL_NUMBERS, RUSH_INT_NUMBERS } numbers;
    const double *usual_numbers; /* NULL if they must be given */
} rush_form;

extern const rush_form rush_forms[RUSH_OP_COUNT];

/* By rush_generator_kind; ends in NULL. */
extern const char *const rush_generator_kinds[];
extern const char *const rush_numpy_samplers[]; /* likewise, in the order of kernels/numpy_draw.h */

#define RUSH_EACH_SETTING(setting, op)                                                             \
    for (const rush_setting *setting = rush_forms[op].settings; setting->kind; setting++)

static inline int rush_setting_width(const rush_setting *setting) {
    return setting->kind == RUSH_SETTING_PAIR ? 2 : 1;
}

int64_t rush_usual_setting(const rush_setting *setting, const rush_node *node);

static inline bool rush_op_has_map(rush_op op) {
    return op == RUSH_OP_VIEW || op == RUSH_OP_GATHER || op == RUSH_OP_UPDATE ||
           op == RUSH_OP_SCATTER;
}

/* The others occur only in bodies, or in the heading of a join. */
static inline bool rush_op_has_line(rush_op op) {
    return op != RUSH_OP_PARAMETER && op != RUSH_OP_PACK && op != RUSH_OP_MATMUL_BF16 &&
           op != RUSH_OP_ARGUMENT && op != RUSH_OP_NUMBER_ARGUMENT;
}

/* Whether it gives a number; a join's parameters aside. */
static inline bool rush_op_binds(rush_op op) {
    return op == RUSH_OP_ITEM || op == RUSH_OP_NUMBER ||
           (rush_op_is(op, RUSH_DRAWS) && rush_op_is(op, RUSH_NO_TENSOR));
}

/* Where a GATHER's or SCATTER's indices begin among its inputs; the count, for any other node. */
static inline int rush_first_index(const rush_node *node) {
    return node->op == RUSH_OP_GATHER ? 1 : node->op == RUSH_OP_SCATTER ? 2 : node->input_count;
}

/* The dtype and sizes that the node's inputs and attrs imply. Sizes are false where they imply
 * none, and may depend on the node's dtype. The node has as many inputs as its primitive takes. */
rush_dtype rush_usual_dtype(const rush_graph *graph, const rush_node *node);
bool rush_usual_sizes(rush_graph *graph, const rush_node *node, rush_dims *sizes);

/* Row-major, unless the node lies in memory that already has a layout. */
rush_dims rush_usual_strides(rush_graph *graph, const rush_node *node);

/* The window that shows `value` exactly as it is laid out. */
rush_window rush_whole_window(rush_exprs *pool, rush_node *value);

/* "size", "int", "float" or "bool". */
const char *rush_kind_name(const rush_expr *variable);

#endif
