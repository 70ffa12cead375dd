/* Small systems side by side: each element is a vector, with one system in each lane. */
#ifndef RUSH_KERNELS_SIMD_FACTOR_LANES_H
#define RUSH_KERNELS_SIMD_FACTOR_LANES_H

#include <stddef.h>

#include "kernels/simd/factor_steps.h"

enum { SMALL = RUSH_MOST_ROWS_IN_LANES };

TEMPLATE const rush_matrix *operand_of(const rush_system *system, size_t member) {
    return (const rush_matrix *)((const char *)system + member);
}

#define OPERAND(name) offsetof(rush_system, name)

/* Lanes without a system repeat the first. */
static void gather_lanes(vec (*rows)[SMALL], const rush_system_group *group, size_t member,
                         int64_t n, int64_t m) {
    const rush_matrix first = *operand_of(group->systems, member);
    const real *starts[LANES] = {0};
    const int count = group->count;
    for (int k = 0; k < count; k++) starts[k] = operand_of(&group->systems[k], member)->data;
    for (int64_t i = 0; i < n; i++) {
        for (int64_t j = 0; j < m; j++) {
            const int64_t at = i * first.down + j * first.across;
#define ELEMENT_OF_LANE(place, lane) starts[lane][place]
            if (count == LANES) {
                rows[i][j] = (vec){EACH_LANE(ELEMENT_OF_LANE, at)};
                continue;
            }
            vec lanes = splat(starts[0][at]);
            for (int k = 1; k < count; k++)
                lanes = choose(LANE_NUMBERS == k, splat(starts[k][at]), lanes);
            rows[i][j] = lanes;
        }
    }
}

static void scatter_lanes(vec (*rows)[SMALL], const rush_system_group *group, int64_t n,
                          int64_t m) {
    const rush_matrix first = group->systems->result;
    real *starts[LANES] = {0};
    const int count = group->count;
    for (int k = 0; k < count; k++) starts[k] = group->systems[k].result.data;
    for (int64_t i = 0; i < n; i++) {
        for (int64_t j = 0; j < m; j++) {
            const int64_t at = i * first.down + j * first.across;
            const real *lanes = (const real *)&rows[i][j];
            UNROLLED for (int k = 0; k < LANES; k++) {
                if (k == count) break;
                starts[k][at] = lanes[k];
            }
        }
    }
}

static void give_factors(vec (*rows)[SMALL], const rush_system_group *group, int64_t n,
                         lane_numbers regular) {
    for (int64_t i = 0; i < n; i++)
        for (int64_t j = 0; j < group->n; j++) rows[i][j] = choose(regular, rows[i][j], splat(NAN));
    scatter_lanes(rows, group, n, group->n);
}

TEMPLATE vec roots(vec x) {
#ifdef X86
    return X86(sqrt)(x);
#else
    for (int k = 0; k < LANES; k++) x[k] = BY_TYPE(sqrtf, sqrt)(x[k]);
    return x;
#endif
}

TEMPLATE lane_numbers exceeds(vec pivot, vec least) { return (pivot > least) & (pivot < INFINITY); }

static bool cholesky_by_lanes(const rush_system_group *group) {
    const int64_t n = group->n;
    vec l[SMALL][SMALL];
    gather_lanes(l, group, OPERAND(a), n, n);
    lane_numbers regular = ~(lane_numbers){0};
    for (int64_t j = 0; j < n; j++) {
        const vec least = magnitudes(l[j][j]) * (real)group->tolerance;
        for (int64_t i = j; i < n; i++) {
            vec rest = l[i][j];
            for (int64_t k = 0; k < j; k++) rest = multiply_add(-l[i][k], l[j][k], rest);
            if (i == j) {
                regular &= exceeds(rest, least);
                l[j][j] = roots(rest);
            } else {
                l[i][j] = rest / l[j][j];
                l[j][i] = (vec){0};
            }
        }
    }
    give_factors(l, group, n, regular);
    return true;
}

/* Each lane swaps `row` with the one that its pivot names. */
TEMPLATE void swap_in_lanes(vec (*rows)[SMALL], int64_t row, vec pivots, int64_t first, int64_t n,
                            int64_t m) {
    for (int64_t other = first; other < n; other++) {
        const lane_numbers swaps = pivots == (real)(other + 1);
        for (int64_t j = 0; j < m; j++) {
            const vec kept = rows[row][j];
            rows[row][j] = choose(swaps, rows[other][j], kept);
            rows[other][j] = choose(swaps, kept, rows[other][j]);
        }
    }
}

static bool lu_by_lanes(const rush_system_group *group) {
    const int64_t n = group->n;
    vec w[SMALL + 1][SMALL], least[SMALL];
    gather_lanes(w, group, OPERAND(a), n, n);
    for (int64_t j = 0; j < n; j++)
        least[j] =
            least_pivots((const real *)&w[0][j], (int64_t)SMALL * LANES, n, group->tolerance);
    lane_numbers regular = ~(lane_numbers){0};
    for (int64_t j = 0; j < n; j++) {
        vec greatest = magnitudes(w[j][j]), pivots = splat((real)(j + 1));
        for (int64_t i = j + 1; i < n; i++) {
            const vec size = magnitudes(w[i][j]);
            pivots = choose(size > greatest, splat((real)(i + 1)), pivots);
            greatest = choose(size > greatest, size, greatest);
        }
        regular &= exceeds(greatest, least[j]);
        w[n][j] = pivots;
        swap_in_lanes(w, j, pivots, j + 1, n, n);
        for (int64_t i = j + 1; i < n; i++) {
            const vec multiple = w[i][j] /= w[j][j];
            for (int64_t k = j + 1; k < n; k++) w[i][k] = multiply_add(-multiple, w[j][k], w[i][k]);
        }
    }
    give_factors(w, group, n + 1, regular);
    return true;
}

static void substitute_in_lanes(const solving_step *step, vec (*a)[SMALL], vec (*x)[SMALL],
                                int64_t n, int64_t m) {
    for (int64_t turn = 0; turn < n; turn++) {
        const int64_t row = row_in_turn(step, turn, n);
        for (int64_t j = 0; j < m; j++) {
            vec rest = x[row][j];
            for (int64_t earlier = 0; earlier < turn; earlier++) {
                const int64_t k = row_in_turn(step, earlier, n);
                rest = multiply_add(step->transposes ? -a[k][row] : -a[row][k], x[k][j], rest);
            }
            x[row][j] = step->unit ? rest : rest / a[row][row];
        }
    }
}

static bool solve_by_lanes(const rush_system_group *group) {
    const int64_t n = group->n, m = group->m;
    vec a[SMALL][SMALL], x[SMALL][SMALL], pivots[1][SMALL];
    gather_lanes(a, group, OPERAND(a), n, n);
    gather_lanes(x, group, OPERAND(b), n, m);
    for (const solving_step *step = SOLVING_STEPS[group->form]; step->action; step++) {
        if (!swaps_rows(step)) {
            substitute_in_lanes(step, a, x, n, m);
            continue;
        }
        gather_lanes(pivots, group, OPERAND(pivots), 1, n);
        for (int64_t turn = 0; turn < n; turn++) {
            const int64_t row = row_in_turn(step, turn, n);
            swap_in_lanes(x, row, pivots[0][row], 0, n, m);
        }
    }
    scatter_lanes(x, group, n, m);
    return true;
}

#endif
