/* Prints a kernel as vectorised C. The text depends on the loops alone, not on which memory or
 * numbers they are given, so equal kernels are compiled once. */
#ifndef RUSH_CODEGEN_PRINT_C_H
#define RUSH_CODEGEN_PRINT_C_H

#include "schedule/loops.h"

/* Runs rows `begin` to `end`, and returns 0 if a check failed. */
typedef int rush_kernel_function(char *const *pointers, const rush_number *numbers, int64_t begin,
                                 int64_t end);

typedef struct {
    const char *body;       /* of the function, without its braces */
    rush_accesses pointers; /* each points at its statement's `offset` */
    rush_expr_list numbers;
    rush_kernel_function *function; /* set by rush_load_kernels */
    bool wide;
    bool is_deferred; /* it is not wanted yet: see hot/defer.h */
} rush_source;

rush_source rush_print_c(rush_arena *arena, const rush_kernel *kernel);

#endif
