/* How a printed kernel names its numbers and its memory, on any target. */
#ifndef RUSH_CODEGEN_ARGUMENTS_H
#define RUSH_CODEGEN_ARGUMENTS_H

#include "schedule/loops.h"

/* A short piece of code, returned by value so that it can be an argument of a line. */
typedef struct {
    char text[48];
} token;

token rush_c_literal(int64_t value);

/* Each adds the argument to the kernel's list, unless it is there already. */
token rush_number_argument(rush_arena *arena, rush_expr_list *numbers, const rush_expr *number);
int rush_pointer_argument(rush_arena *arena, rush_accesses *pointers, const rush_statement *access);

#endif
