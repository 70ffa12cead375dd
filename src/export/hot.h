/* The hot functions of an export. Nothing has counted its runs, so every loop is taken to be hot.
 */
#ifndef RUSH_EXPORT_HOT_H
#define RUSH_EXPORT_HOT_H

#include "export/carry.h"
#include "hot/print.h"

typedef RUSH_LIST(rush_hot_source) rush_hot_sources;

rush_hot_sources rush_choose_hot_functions(rush_arena *arena, const rush_program *program);

/* As hot_code_`number`. */
void rush_define_hot_code(rush_writer *out, int number, const rush_hot_source *source);

/* One function of kernels/elementary.h, which is not carried since it has them all. */
void rush_define_elementary(rush_writer *out, rush_op op, rush_dtype dtype, rush_needs *needs);
void rush_put_elementary_name(rush_writer *out, rush_op op, rush_dtype dtype);

#endif
