/* Which elements an operator such as index_put_ is about to write, so that undo saves no others. */
#ifndef RUSH_BINDING_RECORD_INDEXED_WRITES_H
#define RUSH_BINDING_RECORD_INDEXED_WRITES_H

#include "binding/torch/api.h"
#include "kernels/movement.h"

/* The indices lie in scratch memory, and count elements. The spec has no source. */
typedef struct {
    rush_scatter_spec spec;
    rush_array indices[RUSH_MAX_RANK];
} rush_indexed_write;

/* `name` is an ATen operator's, and `self` the memory of the first of its `args`. False if the call
 * may write anywhere in that. */
bool rush_find_indexed_write(const char *name, PyObject *args, const rush_array *self,
                             rush_indexed_write *write);

#endif
