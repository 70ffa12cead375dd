/* Winograd's F(2x2, 3x3): a patch of 4 x 4 pixels gives 2 x 2 results for 16 products instead of
 * 36. Patches and filters are transformed by additions, multiplied point by point, and transformed
 * back. It is as accurate as the direct sum, which the forms with larger patches are not. */
#ifndef RUSH_KERNELS_WINOGRAD_H
#define RUSH_KERNELS_WINOGRAD_H

#include "kernels/convolution.h"

enum { RUSH_WINOGRAD_POINTS = 16 };

/* Gives RUSH_CHECK_FAILED if a result is not finite: the transforms turn infinities into NaN. */
rush_status rush_convolve_by_winograd(const rush_convolution_plan *plan);

/* Patches are numbered by image, row and column. Input and result have their channels last. */
typedef struct {
    int64_t patch, patch_end, filter, filter_end;
} rush_winograd_part;

typedef struct {
    rush_status (*convolve)(const rush_convolution_plan *plan, rush_winograd_part part);
    /* Transforms the filters of one panel. Returns false when there is no scratch memory. */
    bool (*pack)(float *panel, const rush_convolution_plan *plan, int64_t filter);
} rush_winograd_kernels;

RUSH_DECLARE_PER_ISA(const rush_winograd_kernels, rush_winograd);

#endif
