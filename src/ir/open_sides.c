#include "ir/open_sides.h"

#include <stdlib.h>

static bool negates(const rush_expr *a, const rush_expr *b) {
    return a->op == RUSH_EXPR_NOT && a->operands[0] == b;
}

/* Ways that part at a decision ask the same questions before it, so they form a tree. */
static int open_sides_among(const rush_block **ways, int count, int known, rush_side_visitor *visit,
                            void *context) {
    for (int k = 0; k < count; k++)
        if (ways[k]->conditions.count == known) return 0;
    int sides = 0, answers = 0;
    bool covered = false;
    for (int first = 0, end; first < count; first = end) {
        const rush_expr *answer = ways[first]->conditions.items[known];
        end = first + 1;
        for (int k = end; k < count; k++) {
            const rush_block *way = ways[k];
            const rush_expr *other = way->conditions.items[known];
            covered |= negates(answer, other) || negates(other, answer);
            if (other != answer) continue;
            ways[k] = ways[end];
            ways[end++] = way;
        }
        sides += open_sides_among(ways + first, end - first, known + 1, visit, context);
        ways[answers++] = ways[first];
    }
    if (!covered && visit) visit(context, ways, answers, known);
    return sides + !covered;
}

int rush_each_open_side(const rush_block *block, rush_side_visitor *visit, void *context) {
    if (block->returns || block->jump) return 0;
    const rush_block **ways = rush_allocate(sizeof(void *) * (size_t)block->successors.count);
    int count = 0;
    RUSH_EACH (way, block->successors) {
        if (!(*way)->is_join) ways[count++] = *way;
    }
    int sides = open_sides_among(ways, count, 0, visit, context);
    free((void *)ways);
    return sides;
}
