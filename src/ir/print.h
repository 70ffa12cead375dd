/* The text form of graphs, which docs/graph-format.md describes and text/parse.h reads back. */
#ifndef RUSH_IR_PRINT_H
#define RUSH_IR_PRINT_H

#include "ir/graph.h"
#include "support/text.h"

#define RUSH_TEXT_VERSION 1

typedef RUSH_LIST(const char *) rush_name_list;

/* A name for each of a graph's inputs, numbers and generators. No two are alike. */
typedef struct {
    rush_name_list inputs, numbers, generators;
} rush_names;

/* These three are for reports: numbers are n0, n1 and so on, and a long expression is cut short. */
void rush_print_expr(rush_writer *out, const rush_expr *expr);
void rush_print_type(rush_writer *out, rush_dtype dtype, const rush_dims *sizes);
void rush_print_map(rush_writer *out, const rush_node *node);

/* Its symbol if it binds one, and otherwise its block and place. */
void rush_print_name(rush_writer *out, const rush_node *node);

/* A block with the nodes and the results to write in place of `block`'s own. */
typedef const rush_block *rush_stand_in(void *context, const rush_block *block);

/* Both add to the graph's pool, as they work out what can be left out. */
void rush_print_graph(rush_writer *out, rush_graph *graph, const rush_names *names);
void rush_print_graph_with(rush_writer *out, rush_graph *graph, const rush_names *names,
                           rush_stand_in *stand_in, void *context);

#endif
