/* The rules that every node obeys. ir/audit.h adds those that recordings keep by construction. */
#ifndef RUSH_IR_VERIFY_H
#define RUSH_IR_VERIFY_H

#include "ir/graph.h"

/* The rule that the node breaks, or NULL. */
const char *rush_node_fault(const rush_node *node);

rush_status rush_verify_node(const rush_node *node, rush_error *error);
rush_status rush_verify_block(const rush_block *block, rush_error *error);

#endif
