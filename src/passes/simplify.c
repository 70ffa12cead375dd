#include <assert.h>
#include <string.h>

#include "passes/passes.h"
#include "passes/reuse.h"

typedef struct {
    int uses;
    const rush_dims *layout; /* of the copy that is its only reader, which it then replaces */
    rush_node *made;
} node_note;

typedef struct {
    rush_arena arena;
    const rush_block *recorded;
    node_note *notes;    /* by index in `recorded` */
    const bool *implied; /* likewise: a check that may go */
    rush_table foreign;  /* what stands for each node of an earlier block */
    rush_table common;   /* the body's nodes that have no effect */
    rush_table claimed;  /* the body's nodes whose memory already has an owner */
    rush_reuse_budget reuse;
    rush_body body;
} simplifier;

static bool is_root(const simplifier *pass, const rush_node *node) {
    return rush_op_always_runs(node->op) && !pass->implied[node->index];
}

static void count_use(simplifier *pass, const rush_node *node) {
    if (node->block == pass->recorded) pass->notes[node->index].uses++;
}

static bool takes_any_layout(const rush_node *node) {
    return rush_op_is(node->op, RUSH_POINTWISE | RUSH_REDUCES) || node->op == RUSH_OP_GATHER ||
           node->op == RUSH_OP_CONCAT || node->op == RUSH_OP_CONVOLUTION ||
           node->op == RUSH_OP_FILTER_GRADIENT || node->op == RUSH_OP_ATTENTION;
}

/* copy(x) => x in the copy's layout. Sound when nothing else reads x and x has memory of its own.
 */
static bool absorbs(const simplifier *pass, const rush_node *source, const rush_dims *layout) {
    if (source->block != pass->recorded || pass->notes[source->index].uses != 1) return false;
    bool owns_memory = source->op == RUSH_OP_UPDATE || rush_op_is(source->op, RUSH_ROUTINE);
    return takes_any_layout(source) ||
           (owns_memory && rush_strides_agree(&source->sizes, &source->strides, layout));
}

static void note_uses(simplifier *pass, const rush_nodes *wanted) {
    rush_node *const *nodes = pass->recorded->nodes.items;
    RUSH_EACH (node, *wanted) count_use(pass, *node);
    for (int i = pass->recorded->nodes.count - 1; i >= 0; i--) {
        pass->notes[i].uses += is_root(pass, nodes[i]) && !rush_op_is(nodes[i]->op, RUSH_ROUTINE);
        for (int k = 0;
             (pass->notes[i].uses || is_root(pass, nodes[i])) && k < nodes[i]->input_count; k++)
            count_use(pass, nodes[i]->inputs[k]);
    }
    for (int i = pass->recorded->nodes.count - 1; i >= 0; i--) {
        const rush_dims *layout =
            pass->notes[i].layout ? pass->notes[i].layout : &nodes[i]->strides;
        if (pass->notes[i].uses && nodes[i]->op == RUSH_OP_COPY &&
            absorbs(pass, nodes[i]->inputs[0], layout))
            pass->notes[nodes[i]->inputs[0]->index].layout = layout;
    }
}

static bool same_node(const void *item, const void *wanted) {
    const rush_node *a = item;
    const rush_node *b = wanted;
    if (!rush_nodes_alike(a, b)) return false;
    for (int k = 0; k < a->input_count; k++)
        if (a->inputs[k] != b->inputs[k]) return false;
    return true;
}

static rush_node *append_once(simplifier *pass, const rush_node *node) {
    if (rush_op_is(node->op, RUSH_EFFECT) || node->op == RUSH_OP_EMPTY)
        return rush_block_append(pass->body.block, node);
    uint64_t hash = rush_node_hash(node);
    rush_node *known = rush_table_find(&pass->common, hash, same_node, node);
    if (known && rush_may_reuse(&pass->arena, &pass->reuse, known)) return known;
    if (known) return rush_block_append(pass->body.block, node);
    known = rush_block_append(pass->body.block, node);
    rush_table_add(&pass->arena, &pass->common, hash, known);
    return known;
}

static rush_node *like(rush_op op, const rush_node *node, rush_node *shell) {
    *shell = (rush_node){.op = op,
                         .dtype = node->dtype,
                         .sizes = node->sizes,
                         .strides = node->strides,
                         .origin = node->origin};
    return shell;
}

/* A node whose memory is for one owner alone: a result, a later block or a stored input. */
static rush_node *claim(simplifier *pass, rush_node *node) {
    /* A join may overwrite what it is given. */
    bool borrowed =
        node->op == RUSH_OP_CONSTANT || (node->op == RUSH_OP_LOAD && pass->recorded->jump);
    if (!borrowed && (node->op == RUSH_OP_LOAD || node->op == RUSH_OP_PARAMETER)) return node;
    if (borrowed || rush_table_find(&pass->claimed, (uintptr_t)node, NULL, NULL)) {
        rush_node copy;
        like(RUSH_OP_COPY, node, &copy)->inputs = &node;
        copy.input_count = 1;
        node = rush_block_append(pass->body.block, &copy);
    }
    rush_table_add(&pass->arena, &pass->claimed, (uintptr_t)node, node);
    return node;
}

static rush_node *counterpart(simplifier *pass, rush_node *node);

static rush_node *rebuild(simplifier *pass, const rush_node *node, const rush_dims *layout) {
    rush_node made = *node;
    made.inputs = RUSH_NEW(&pass->arena, rush_node *, node->input_count);
    for (int k = 0; k < node->input_count; k++) made.inputs[k] = counterpart(pass, node->inputs[k]);
    if (node->op == RUSH_OP_STORE) made.inputs[0] = claim(pass, made.inputs[0]);
    /* The host gets tensors of its own making, so a constant must be copied into one. */
    for (int k = 0; node->host && k < node->input_count; k++)
        if (made.inputs[k]->op == RUSH_OP_CONSTANT) made.inputs[k] = claim(pass, made.inputs[k]);
    if (layout) made.strides = *layout;
    rush_fold(&pass->arena, &made);
    return append_once(pass, &made);
}

/* Nodes that hold no memory of their own are made again rather than passed in. */
static rush_node *import(simplifier *pass, rush_node *node) {
    switch (node->op) {
    case RUSH_OP_VIEW:
    case RUSH_OP_FLATTEN:
    case RUSH_OP_LOAD:
    case RUSH_OP_FILL:
    case RUSH_OP_IOTA: return rebuild(pass, node, NULL);
    default: {
        rush_node parameter;
        int64_t number = pass->body.parameters.count;
        like(RUSH_OP_PARAMETER, node, &parameter)->attrs = &number;
        parameter.attr_count = 1;
        RUSH_PUSH(&pass->body.block->arena, pass->body.parameters, node);
        return rush_block_append(pass->body.block, &parameter);
    }
    }
}

static rush_node *counterpart(simplifier *pass, rush_node *node) {
    assert(node);
    if (node->block == pass->recorded) return pass->notes[node->index].made;
    rush_node *made = rush_table_find(&pass->foreign, (uintptr_t)node, NULL, NULL);
    if (made) return made;
    made = import(pass, node);
    rush_table_add(&pass->arena, &pass->foreign, (uintptr_t)node, made);
    return made;
}

static bool has_branch_below(const rush_block *block) {
    while (block->successors.count == 1 && !block->successors.items[0]->conditions.count)
        block = block->successors.items[0];
    return !block->returns && !block->jump;
}

/* A run may leave a loop on any turn, and go on in a graph whose blocks begin elsewhere. */
static bool may_be_in_loop(const rush_block *block) {
    while (block->parent && !block->is_join) block = block->parent;
    return block->is_join || block->resumes_loop;
}

rush_body rush_simplify(const rush_block *recorded, const rush_nodes *wanted) {
    simplifier pass = {.recorded = recorded, .body.block = rush_block_new(NULL)};
    pass.body.block->id = recorded->id;
    pass.body.may_regroup = has_branch_below(recorded) || may_be_in_loop(recorded);
    pass.notes = RUSH_NEW(&pass.arena, node_note, recorded->nodes.count);
    pass.implied = rush_find_implied_checks(&pass.arena, recorded);
    note_uses(&pass, wanted);
    RUSH_EACH (each, recorded->nodes) {
        const rush_node *node = *each;
        node_note *note = &pass.notes[node->index];
        if (!note->uses && !is_root(&pass, node)) continue;
        const rush_node *source = node->op == RUSH_OP_COPY ? node->inputs[0] : NULL;
        if (source && source->block == recorded && pass.notes[source->index].layout)
            note->made = pass.notes[source->index].made;
        else
            note->made = rebuild(&pass, node, note->layout);
    }
    RUSH_EACH (node, *wanted) {
        rush_node *made = claim(&pass, counterpart(&pass, *node));
        RUSH_PUSH(&pass.body.block->arena, pass.body.exports, made);
    }
    rush_arena_free(&pass.arena);
    return pass.body;
}
