/* What the library and rushc know of a module. */
#ifndef RUSH_API_MODULE_H
#define RUSH_API_MODULE_H

#include "runtime/program.h"
#include "text/parse.h"

struct rush_module {
    rush_text_source source; /* planning changes a graph, so each program reads this again */
    rush_graph graph;
    rush_annotations annotations;
};

typedef enum { RUSH_TO_INSPECT, RUSH_TO_RUN } rush_purpose;

/* Fills an empty graph with the module's. Every node has an origin, if only its line in the text.
 */
rush_status rush_module_copy(const rush_module *module, const rush_options *options,
                             rush_graph *graph, rush_annotations *annotations, rush_error *error);

/* Does that for an empty program, and plans it for the CPU. One that is to run tests the
 * assumptions, and cannot call the host. After a failure the program can only be cleared. */
rush_status rush_module_plan(const rush_module *module, const rush_options *options,
                             rush_purpose purpose, rush_program *program,
                             rush_annotations *annotations, rush_error *error);

/* Such as "model.py:7". */
rush_error rush_origin_text(rush_origin origin);

#endif
