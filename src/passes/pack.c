/* Which weights are packed by a node of their own. Any other routine packs as it goes. */
#include "kernels/routines.h"
#include "passes/prepare.h"
#include "support/isa.h"

enum {
    NOT_PACKED = -1,
    FEWEST_COLUMNS = 16,
    /* Weights that may change are packed once per run if they are cached and met this often. */
    FEWEST_PRODUCTS = 4,
    MOST_CACHED = 1 << 18,
    /* Transformed filters are larger, and take time to make, so they need pixels to pay for it. */
    PIXELS_IF_FROZEN = 32,
    PIXELS_IF_CACHED = 128,
    PIXELS_OTHERWISE = 768,
};

static const rush_expr *from_end(const rush_dims *dims, int place) {
    return dims->at[dims->rank - place];
}

static int matrix_form(const rush_node *matmul, bool frozen, int products) {
    const rush_node *b = matmul->inputs[1];
    for (int d = 0; d < b->sizes.rank - 2; d++)
        if (!rush_is(b->sizes.at[d], 1) && !rush_is(b->strides.at[d], 0)) return NOT_PACKED;
    double k = rush_typical(from_end(&b->sizes, 2)), n = rush_typical(from_end(&b->sizes, 1));
    if (!rush_node_is_static(b) || n < FEWEST_COLUMNS || k < 2 ||
        rush_typical_count(&matmul->sizes) <= n)
        return NOT_PACKED;
    bool reused = products >= FEWEST_PRODUCTS && k * n <= MOST_CACHED &&
                  !rush_is(from_end(&b->strides, 1), 1);
    return frozen || reused ? RUSH_PACK_MATRIX : NOT_PACKED;
}

static int filter_form(const rush_node *convolution, bool frozen) {
    const rush_node *weights = convolution->inputs[1];
    const int64_t *attrs = convolution->attrs;
    if (!rush_node_is_static(weights) || attrs[6] != 1) return NOT_PACKED;
    int64_t sizes[RUSH_MAX_RANK] = {0};
    rush_dims_evaluate(&weights->sizes, NULL, sizes);
    if (sizes[0] < FEWEST_COLUMNS) return NOT_PACKED;
    double pixels = rush_typical_count(&convolution->sizes) / (double)sizes[0];
    /* With AVX2, the multiplications that they save are worth a trip to memory as well. */
    bool pays_soon = 16 * sizes[0] * sizes[1] <= MOST_CACHED || rush_current_isa() == RUSH_ISA_AVX2;
    if (sizes[2] == 3 && sizes[3] == 3 && attrs[0] == 1 && attrs[1] == 1 && attrs[4] == 1 &&
        attrs[5] == 1 && sizes[0] % RUSH_WINOGRAD_UNIT == 0 && sizes[1] % RUSH_WINOGRAD_UNIT == 0 &&
        pixels >= (frozen      ? PIXELS_IF_FROZEN
                   : pays_soon ? PIXELS_IF_CACHED
                               : PIXELS_OTHERWISE))
        return RUSH_PACK_WINOGRAD;
    return frozen ? RUSH_PACK_FILTERS : NOT_PACKED;
}

static rush_node *pack(rush_exprs *pool, rush_node *weights, int64_t form) {
    const rush_dims *given = &weights->sizes;
    const bool matrix = form == RUSH_PACK_MATRIX;
    int64_t columns = (matrix ? from_end(given, 1) : given->at[0])->value.i;
    int64_t rows = (matrix ? from_end(given, 2) : given->at[1])->value.i;
    if (!matrix)
        rows *= form == RUSH_PACK_WINOGRAD ? 16 : given->at[2]->value.i * given->at[3]->value.i;
    columns = (columns + RUSH_WIDEST_PANEL - 1) / RUSH_WIDEST_PANEL * RUSH_WIDEST_PANEL;
    const rush_dims sizes = {2, {rush_int(pool, rows), rush_int(pool, columns)}};
    return rush_block_append(weights->block,
                             &(rush_node){.op = RUSH_OP_PACK,
                                          .dtype = weights->dtype,
                                          .sizes = sizes,
                                          .strides = rush_dense_strides(pool, &sizes, NULL),
                                          .inputs = &weights,
                                          .input_count = 1,
                                          .attrs = &form,
                                          .attr_count = 1,
                                          .origin = weights->origin});
}

static bool takes_weights(const rush_node *node) {
    return node->op == RUSH_OP_MATMUL || node->op == RUSH_OP_CONVOLUTION;
}

void rush_pack_weights(rush_body *body, rush_exprs *pool, const rush_frozen *frozen) {
    rush_arena arena = {0};
    const int count = body->block->nodes.count;
    const bool *is_frozen = rush_find_frozen(&arena, body, frozen);
    int *products = RUSH_NEW(&arena, int, count), *forms = RUSH_NEW(&arena, int, count);
    RUSH_EACH (node, body->block->nodes) {
        if ((*node)->op == RUSH_OP_MATMUL) products[(*node)->inputs[1]->index]++;
    }
    RUSH_EACH (each, body->block->nodes) {
        const rush_node *node = *each;
        forms[node->index] = NOT_PACKED;
        if (!takes_weights(node)) continue;
        int weights = node->inputs[1]->index;
        forms[node->index] = node->op == RUSH_OP_MATMUL
                                 ? matrix_form(node, is_frozen[weights], products[weights])
                                 : filter_form(node, is_frozen[weights]);
    }
    rush_nodes nodes = rush_take_nodes(body->block);
    rush_table packs = {0};
    RUSH_EACH (each, nodes) {
        rush_node *node = *each;
        const int form = forms[each - nodes.items];
        if (form != NOT_PACKED) {
            rush_node *inputs[] = {node->inputs[0], node->inputs[1], NULL};
            uint64_t key = (uintptr_t)inputs[1] + (uint64_t)form;
            inputs[2] = rush_table_find(&packs, key, NULL, NULL);
            if (!inputs[2])
                rush_table_add(&arena, &packs, key, inputs[2] = pack(pool, inputs[1], form));
            node->inputs =
                (rush_node **)rush_arena_copy(&body->block->arena, (void *)inputs, sizeof inputs);
            node->input_count = 3;
        }
        rush_put_back(node);
    }
    rush_arena_free(&arena);
}
