/* What depends on frozen inputs alone is computed once, as the block is planned. */
#include <string.h>
#include <sys/mman.h>

#include "passes/prepare.h"
#include "support/scratch.h"

enum {
    SMALL = 4096,               /* elements that any frozen value may have */
    MOST_INTERPRETED = 1 << 22, /* the interpreter takes tens of nanoseconds for each */
    CACHE_LINE = 64,
    HUGE_PAGE = 2 << 20,
};

static char *input_memory(const rush_frozen *frozen, const rush_node *load) {
    return rush_table_find(&frozen->inputs, (uint64_t)load->attrs[0], NULL, NULL);
}

void rush_freeze_input(rush_frozen *frozen, int input, char *memory) {
    rush_table_add(&frozen->forms.arena, &frozen->inputs, (uint64_t)input, memory);
}

void rush_frozen_clear(rush_frozen *frozen) {
    RUSH_EACH (mapping, frozen->mappings) munmap(mapping->data, (size_t)mapping->sizes[0]);
    rush_arena_free(&frozen->forms.arena);
    *frozen = (rush_frozen){0};
}

static bool is_computed(const rush_node *node) {
    return rush_op_is(node->op, RUSH_POINTWISE | RUSH_REDUCES) || node->op == RUSH_OP_GATHER ||
           node->op == RUSH_OP_CONCAT || node->op == RUSH_OP_PACK;
}

/* A broadcast is not written out, since reading that would cost more than computing it. */
static bool is_worth_keeping(const rush_node *node) {
    if (node->op == RUSH_OP_PACK) return true;
    double given = 0, count = rush_typical_count(&node->sizes);
    for (int k = 0; k < node->input_count; k++) {
        given += rush_typical_count(&rush_memory_of(node->inputs[k])->sizes);
        count = RUSH_MAX(count, rush_typical_count(&node->inputs[k]->sizes));
    }
    bool copies = node->op == RUSH_OP_COPY || node->op == RUSH_OP_CONCAT;
    return count <= RUSH_MAX(given, SMALL) && (copies || count <= MOST_INTERPRETED) &&
           rush_class_of(node->dtype) != RUSH_CLASS_OPAQUE;
}

static bool can_freeze(const rush_frozen *frozen, const rush_node *node, bool exposed) {
    switch (node->op) {
    case RUSH_OP_LOAD: return input_memory(frozen, node);
    case RUSH_OP_CONSTANT:
    case RUSH_OP_FILL:
    case RUSH_OP_VIEW:
    case RUSH_OP_FLATTEN: return true;
    case RUSH_OP_IOTA: return rush_typical_count(&node->sizes) <= SMALL;
    default: return is_computed(node) && !exposed && is_worth_keeping(node);
    }
}

bool *rush_find_frozen(rush_arena *arena, const rush_body *body, const rush_frozen *frozen) {
    bool *found = RUSH_NEW(arena, bool, body->block->nodes.count);
    if (!frozen->inputs.count) return found;
    const bool *exposed = rush_find_exposed(arena, body);
    RUSH_EACH (each, body->block->nodes) {
        const rush_node *node = *each;
        bool *same = &found[node->index];
        *same = true;
        for (int k = 0; k < node->input_count; k++) *same &= found[node->inputs[k]->index];
        *same =
            *same && rush_node_is_static(node) && can_freeze(frozen, node, exposed[node->index]);
    }
    return found;
}

/* One computation, and its result once some block has kept that. */
typedef struct {
    const rush_node *node;
    char *kept;
} form;

typedef struct {
    form *form;
    bool reads_input, kept, needed;
    rush_array value;
} note;

static bool same_form(const void *item, const void *wanted) {
    const rush_node *a = ((const form *)item)->node, *b = wanted;
    return rush_nodes_alike(a, b) &&
           !memcmp((void *)a->inputs, (void *)b->inputs, sizeof(void *) * (size_t)a->input_count);
}

static void note_form(rush_frozen *frozen, note *notes, const rush_node *node) {
    note *own = &notes[node->index];
    rush_node *inputs[node->input_count + 1], twin = *node;
    twin.inputs = inputs;
    own->reads_input = node->op == RUSH_OP_LOAD;
    for (int k = 0; k < node->input_count; k++) {
        inputs[k] = (rush_node *)notes[node->inputs[k]->index].form->node;
        own->reads_input |= notes[node->inputs[k]->index].reads_input;
    }
    uint64_t hash = rush_node_hash(&twin);
    own->form = rush_table_find(&frozen->known, hash, same_form, &twin);
    if (own->form) return;
    own->form = RUSH_NEW(&frozen->forms.arena, form, 1);
    own->form->node = rush_block_append(&frozen->forms, &twin);
    rush_table_add(&frozen->forms.arena, &frozen->known, hash, own->form);
}

static size_t bytes_of(const rush_node *node) {
    size_t bytes = (size_t)rush_typical_count(&node->sizes) * (size_t)rush_dtype_size(node->dtype);
    return bytes / CACHE_LINE * CACHE_LINE + CACHE_LINE;
}

/* Marks what the rest of the body reads, and what it takes to compute that. Returns the bytes of
 * the results that no earlier block has kept. */
static size_t note_needs(note *notes, const rush_block *block) {
    size_t bytes = 0;
    for (int i = block->nodes.count - 1; i >= 0; i--) {
        const rush_node *node = block->nodes.items[i];
        const note *own = &notes[i];
        if (own->kept && !own->form->kept) bytes += bytes_of(node);
        for (int k = 0; k < node->input_count; k++) {
            rush_node *memory = rush_memory_of(node->inputs[k]);
            note *input = &notes[memory->index];
            if (own->form)
                notes[node->inputs[k]->index].needed |= own->needed && !own->form->kept;
            else if (input->reads_input && is_computed(memory))
                input->kept = input->needed = true;
        }
    }
    return bytes;
}

/* Weights are read from end to end in every run, so they are given huge pages where possible. */
static char *map_memory(rush_frozen *frozen, size_t bytes) {
    const size_t alignment = bytes < HUGE_PAGE ? 1 : HUGE_PAGE, size = bytes + alignment;
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return NULL;
    RUSH_PUSH(&frozen->forms.arena, frozen->mappings,
              (rush_array){memory, .sizes = {(int64_t)size}});
    madvise(memory, size, MADV_HUGEPAGE);
    return memory + -(uintptr_t)memory % alignment;
}

/* False if there is no memory. */
static bool evaluate(rush_arena *arena, const rush_frozen *frozen, note *notes, rush_node *node,
                     char **room) {
    note *own = &notes[node->index];
    if (own->form->kept) {
        *node = (rush_node){.op = RUSH_OP_CONSTANT,
                            .dtype = node->dtype,
                            .index = node->index,
                            .block = node->block,
                            .sizes = node->sizes,
                            .strides = node->strides,
                            .data = own->form->kept,
                            .data_size = bytes_of(node),
                            .origin = node->origin};
        own->value = rush_evaluate(node, NULL, NULL);
        return true;
    }
    rush_array *inputs = RUSH_NEW(arena, rush_array, node->input_count);
    for (int k = 0; k < node->input_count; k++) inputs[k] = notes[node->inputs[k]->index].value;
    char *memory = node->op == RUSH_OP_LOAD ? input_memory(frozen, node) : *room;
    if (own->kept)
        *room += bytes_of(node);
    else if (is_computed(node) || node->op == RUSH_OP_FILL || node->op == RUSH_OP_IOTA)
        memory = rush_scratch_take(bytes_of(node));
    if (!memory) return false;
    own->value = rush_evaluate(node, inputs, memory);
    if (!own->kept || !own->value.data) return own->value.data;
    own->form->kept = memory;
    return evaluate(arena, frozen, notes, node, room);
}

void rush_fold_frozen(rush_body *body, rush_frozen *frozen) {
    rush_arena arena = {0};
    const bool *is_frozen = rush_find_frozen(&arena, body, frozen);
    note *notes = RUSH_NEW(&arena, note, body->block->nodes.count);
    RUSH_EACH (node, body->block->nodes) {
        if (is_frozen[(*node)->index]) note_form(frozen, notes, *node);
    }
    size_t bytes = note_needs(notes, body->block);
    char *room = bytes ? map_memory(frozen, bytes) : NULL;
    bool enough = room || !bytes; /* what there is no memory for is left to each run */
    rush_scratch_mark mark = rush_scratch_save();
    RUSH_EACH (node, body->block->nodes) {
        if (enough && notes[(*node)->index].needed)
            enough = evaluate(&arena, frozen, notes, *node, &room);
    }
    rush_scratch_restore(mark);
    rush_arena_free(&arena);
}
