/* Prints a kernel as CUDA. The text depends on the loops and their constants alone. */
#ifndef RUSH_CUDA_PRINT_H
#define RUSH_CUDA_PRINT_H

#include "schedule/loops.h"
#include "support/text.h"

enum { RUSH_CUDA_BLOCK = 256, RUSH_CUDA_MOST_BLOCKS = 1 << 16, RUSH_CUDA_MOST_ARGUMENTS = 512 };

/* The kernel's one parameter is an array of 8-byte words: the pointers and then the numbers.
 *
 * A row is one iteration of the loops that are not reduced. With
 * more than one split, that many blocks along y share a row, and the kernel runs twice. It then has
 * two more words: memory for `partials` words per row and split, and whether this is the second
 * run. The code is the same at every size, so checking it at one size leaves none of it unrun. */
typedef struct {
    const char *text;       /* from its parameter on; NULL if a statement has no CUDA form */
    rush_accesses pointers; /* each points at its statement's `offset` */
    rush_expr_list numbers;
    rush_dims rows;
    int rows_per_block, splits, second_splits, partials;
} rush_cuda_source;

/* Besides what schedule/loops.h lists, a STORE's second argument is added to its element's number,
 * and a kernel may be one LOAD and a NONZERO, whose two strides are those of the coordinates. */
rush_cuda_source rush_print_cuda(rush_arena *arena, const rush_kernel *kernel);

static inline int rush_cuda_argument_count(const rush_cuda_source *source) {
    return source->pointers.count + source->numbers.count + 2 * (source->splits > 1);
}

/* What must come before any kernel. */
extern const char rush_cuda_prelude[];

/* The whole definition of a kernel. */
void rush_cuda_define(rush_writer *out, const char *name, const char *text);

#endif
