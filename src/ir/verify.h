/* The rules that every node obeys. */
#ifndef RUSH_IR_VERIFY_H
#define RUSH_IR_VERIFY_H

#include "ir/graph.h"

rush_status rush_verify_node(const rush_node *node, rush_error *error);
rush_status rush_verify_block(const rush_block *block, rush_error *error);

#endif
