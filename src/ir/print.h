/* The text form of graphs. */
#ifndef RUSH_IR_PRINT_H
#define RUSH_IR_PRINT_H

#include "ir/graph.h"
#include "support/text.h"

void rush_print_expr(rush_writer *out, const rush_expr *expr);
void rush_print_type(rush_writer *out, rush_dtype dtype, const rush_dims *sizes);
void rush_print_name(rush_writer *out, const rush_node *node);

/* What follows a node's inputs: its numbers, attributes and map. */
void rush_print_details(rush_writer *out, const rush_node *node);

void rush_print_block(rush_writer *out, const rush_block *block);
void rush_print_graph(rush_writer *out, const rush_graph *graph);

#endif
