/* Large results reuse the memory of earlier ones that have been dropped. glibc would give that
 * memory back to the system, and faulting it in again can take several times as long as the call.
 */
#ifndef RUSH_BINDING_TORCH_RECYCLE_H
#define RUSH_BINDING_TORCH_RECYCLE_H

#include "binding/torch/api.h"

/* As rush_new_tensor, for a gapless shape on the CPU. */
PyObject *rush_recycled_tensor(rush_array *shape);

/* And with them the idle memory of this thread's pool. */
void rush_drop_recycled(void);

#endif
