#include "ir/ops.h"

#define AS_INFO(id, name, inputs, traits) {name, inputs, traits},
const rush_op_info rush_ops[RUSH_OP_COUNT] = {RUSH_OPS(AS_INFO)};
