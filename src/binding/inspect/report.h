/* Facts about a variant as rows of Python values. The Python layer names their columns. */
#ifndef RUSH_BINDING_INSPECT_REPORT_H
#define RUSH_BINDING_INSPECT_REPORT_H

#include "binding/run/variant.h"
#include "ir/print.h"

#define EACH_BLOCK(block, variant)                                                                 \
    for (const rush_block *block = &(variant)->program.graph.root; block;                          \
         block = rush_block_next(block))

extern PyMethodDef rush_variant_methods[];
extern PyMemberDef rush_variant_members[];

/* Takes over the writer's text. */
PyObject *rush_written_text(rush_writer *out);

/* (file, line), or None. */
PyObject *rush_origin_row(rush_origin origin);
PyObject *rush_type_text(rush_dtype dtype, const rush_dims *sizes);

/* report_graph.c */
PyObject *rush_method_inputs(rush_variant *variant, PyObject *nothing);
PyObject *rush_method_known_side(rush_variant *variant, PyObject *nothing);
PyObject *rush_method_blocks(rush_variant *variant, PyObject *nothing);

/* report_steps.c */
PyObject *rush_method_steps(rush_variant *variant, PyObject *nothing);
PyObject *rush_method_time_steps(PyObject *unused, PyObject *callable);

#endif
