#include "kernels/library.h"

#include <limits.h>

rush_sgemm *rush_library_sgemm;

/* BLAS counts in columns, so it sees each matrix transposed. A pitch of 0 means that it cannot. */
typedef struct {
    char turn;
    int pitch;
} blas_matrix;

static blas_matrix for_blas(rush_matrix matrix, int64_t rows, int64_t columns) {
    if (matrix.across == 1 && matrix.down >= columns && matrix.down <= INT_MAX)
        return (blas_matrix){'N', (int)matrix.down};
    if (matrix.down == 1 && matrix.across >= rows && matrix.across <= INT_MAX)
        return (blas_matrix){'T', (int)matrix.across};
    return (blas_matrix){0};
}

bool rush_library_takes(const rush_product *p) {
    return rush_library_sgemm && p->m <= INT_MAX && p->n <= INT_MAX && p->k <= INT_MAX &&
           for_blas(p->a, p->m, p->k).pitch && for_blas(p->b, p->k, p->n).pitch &&
           for_blas(p->c, p->m, p->n).turn == 'N';
}

bool rush_multiply_by_library(const rush_product *p) {
    const blas_matrix a = for_blas(p->a, p->m, p->k), b = for_blas(p->b, p->k, p->n);
    rush_library_sgemm(&b.turn, &a.turn, &(int){(int)p->n}, &(int){(int)p->m}, &(int){(int)p->k},
                       &(float){1}, p->b.data, &b.pitch, p->a.data, &a.pitch, &(float){0},
                       p->c.data, &(int){(int)p->c.down});
    return true;
}
