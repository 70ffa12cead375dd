/* The prelude of every generated kernel. It includes no system header, since it is parsed on each
 * compile. Build it with -ffp-contract=off -fno-math-errno -fno-strict-aliasing.
 *
 * Define RUSH_LANE_BYTES as 4 or 8 first. Every vector has RUSH_LANES lanes: one register's worth
 * of that size. Whatever involves i64 or f64 exists only when it is 8.
 *
 * T is the name of a dtype and v_T its vector. All but v_f32, v_f64 and v_i64 are v_i32, holding
 * 0 or -1 for bool, the value for an integer, and the raw bits for a narrow float. `n` counts the
 * live lanes, from 1 to RUSH_LANES. Strides and offsets count elements. Any of these names may be
 * a macro, so arguments must have no side effects.
 *
 *   v_splat_T(number)                 as by a C cast; not for narrow floats
 *   v_iota_T(first, step)             for i32 and i64; v_first_i64(vector) gives lane 0
 *   v_load_T(p, stride, n)            reads nothing outside the span of the n elements
 *   v_store_T(p, stride, n, vector)   writes nothing but the n elements
 *   v_store_as_T(p, n, vector)        casts on the way, f32 to f16 or bf16, or i32 to i64; stride 1
 *   v_load_from_T(p, n)               the reverse, for f16 and bf16
 *   v_store_rows_of_K(p, n, v_i32...) n rows of K words, from K columns; K is 2, 3 or 4
 *   v_load_column_of_K(p, n, k)       column k of such rows, as v_i32
 *   v_gather_T(p, offsets, n)         ignores the offsets of dead lanes
 *   v_prefetch(p, bytes)              fetches what lies that far beyond p, if anything does
 *   v_NAME_T(operands...)             each pointwise row of ir/ops.h, on the classes it lists
 *   v_cast_FROM_TO(vector)            a narrow float from and to f32 alone
 *   v_round_as_T(v_f32)               to a narrow float and back, except for the payload of a NaN
 *   v_bitcast_FROM_TO(vector)         between dtypes of one size, bool excepted
 *   v_live_T(vector, identity, n)     replaces the dead lanes
 *   v_across_OP_T(vector)             add, mul, max, min; and, or for bool; in every lane
 *   v_all(truths, n)                  whether every live lane is true
 *   v_total_zero(), v_total_add(total, v_f32), v_total_lanes(total), v_total_across(total)
 *                                     sums f32 in f64; the last two round to v_f32
 *
 * Elementary functions are within 2 ulp, and give the same bits on every target that has FMA. */
#ifndef RUSH_KERNELS_VECTOR_H
#define RUSH_KERNELS_VECTOR_H

/* Each part builds on those before it. */
/* clang-format off */
#include "kernels/vector/types.h"
#include "kernels/vector/instructions.h"
#include "kernels/vector/arithmetic.h"
#include "kernels/vector/casts.h"
#include "kernels/vector/reductions.h"
#include "kernels/vector/memory.h"
#include "kernels/vector/packed.h"
#include "kernels/vector/libm.h"
#include "kernels/vector/division.h"
#include "kernels/vector/elementary.h"
#include "kernels/vector/doubles.h"
/* clang-format on */

#endif
