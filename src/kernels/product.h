/* Single matrix products on one thread: what matmul, convolution and attention are made of. */
#ifndef RUSH_KERNELS_PRODUCT_H
#define RUSH_KERNELS_PRODUCT_H

#include <stdbool.h>
#include <stdint.h>

#include "kernels/routines.h"
#include "support/isa.h"
#include "support/memory.h"

/* Strides count elements: `down` leads to the next row, and `across` to the next column. */
typedef struct {
    void *data;
    int64_t down, across;
} rush_matrix;

/* c [m, n] = a [m, k] times b [k, n]. No size is zero. */
typedef struct {
    rush_matrix a, b, c;
    int64_t m, n, k;
    int64_t run; /* for by_rows: how many terms are summed before they join the total */
} rush_product;

/* Longer runs would lose accuracy, and shorter ones time. */
enum { RUSH_LONGEST_RUN = 256 };
/* Eager takes a result this thin as dot products, and it takes short runs to be as accurate. */
enum { RUSH_THIN = 8, RUSH_SHORT_RUN = 64, RUSH_MOST_SHORT_TERMS = 1024 };

/* An element's bits do not depend on m or n, so threads may divide c as they like.
 * Returns false when there is no scratch memory. */
typedef bool rush_product_method(const rush_product *product);

typedef struct {
    int lanes;
    int panel; /* the columns of by_rows' widest tile */
    /* Adds up multiples of b's rows, so vectors run along n. For any strides. */
    rush_product_method *by_rows;
    /* Takes dot products, so vectors run along k. For few rows, and b.down == 1. */
    rush_product_method *by_dots;
    /* The same, with a row in each 16 bytes of a vector. For somewhat more rows. */
    rush_product_method *by_groups;
    /* As by_rows, for a b that `pack` has made. Its `across` leads from panel to panel. */
    rush_product_method *by_panels;
    /* Lays b out as one panel after another, each `panel` wide and k long. Zeros fill up its
     * last vector. */
    void (*pack)(void *panels, const rush_matrix *b, int64_t k, int64_t n);
    /* One of the target's strides must be 1 for this to be quick, and one of the source's. */
    void (*copy)(const rush_matrix *target, const rush_matrix *source, int64_t rows,
                 int64_t columns);
} rush_product_kernels;

/* A matmul that is one product on one thread. It serves again for operands that lie alike. */
typedef struct rush_chosen_product {
    rush_product_method *method;
    rush_product product;
    int left, right; /* the inputs that are its a and its b */
} rush_chosen_product;

RUSH_DECLARE_PER_ISA(const rush_product_kernels, rush_product_f32);
RUSH_DECLARE_PER_ISA(const rush_product_kernels, rush_product_f64);
RUSH_DECLARE_PER_ISA(const rush_product_kernels, rush_product_bf16); /* for AVX-512 alone */

rush_status rush_matmul_by(const rush_product_kernels *kernels, const rush_routine_call *call);

static inline rush_matrix rush_transposed(rush_matrix matrix) {
    return (rush_matrix){matrix.data, matrix.across, matrix.down};
}

#endif
