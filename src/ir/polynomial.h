/* The normal form of integer sums and products. Only expr.c uses it. */
#ifndef RUSH_IR_POLYNOMIAL_H
#define RUSH_IR_POLYNOMIAL_H

#include "ir/expr.h"

/* The interned expression, folded if its operands are constant but otherwise as given. */
const rush_expr *rush_expr_intern(rush_exprs *pool, rush_expr_op op, rush_kind kind,
                                  const rush_expr *a, const rush_expr *b, const rush_expr *c);

/* ADD, MUL, FLOORDIV or MOD of two integers. A result too large to normalise stays as written. */
const rush_expr *rush_polynomial(rush_exprs *pool, rush_expr_op op, const rush_expr *a,
                                 const rush_expr *b);

#endif
