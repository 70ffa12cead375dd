/* A planned program as it stands after each pass, for people to read. */
#ifndef RUSH_API_PASSES_H
#define RUSH_API_PASSES_H

#include "api/module.h"

typedef void rush_pass_printer(rush_writer *out, rush_program *program, const rush_names *names);

/* The text form, with each block's body for its nodes.  */
rush_pass_printer rush_print_simplified;

/* Each block's steps: its kernels with their loops and statements, and where its values lie. */
rush_pass_printer rush_print_scheduled;

/* The C of each kernel. */
rush_pass_printer rush_print_generated;

#endif
