/* The commands that plan a graph and write out what became of it. */
#include <string.h>

#include "api/passes.h"
#include "rushc.h"

static const struct {
    const char *name;
    rush_pass_printer *print;
} PASSES[] = {{"simplify", rush_print_simplified},
              {"schedule", rush_print_scheduled},
              {"codegen", rush_print_generated}};

static bool is_asked_for(const request *asked, int pass) {
    return !asked->pass || strcmp(asked->pass, PASSES[pass].name) == 0;
}

rush_status opt_command(const request *asked, rush_module *module, rush_writer *out,
                        rush_error *error) {
    bool any = false;
    for (int k = 0; k < RUSH_COUNT_OF(PASSES); k++) any |= is_asked_for(asked, k);
    if (!any)
        return rush_fail(error, RUSH_BAD_CALL,
                         "--pass is simplify, schedule or codegen, not '%.100s'", asked->pass);
    rush_program program = {0};
    rush_annotations annotations;
    rush_status status =
        rush_module_plan(module, &asked->options, RUSH_TO_INSPECT, &program, &annotations, error);
    for (int k = 0; status == RUSH_OK && k < RUSH_COUNT_OF(PASSES); k++) {
        if (!is_asked_for(asked, k)) continue;
        rush_put_line(out, "%s# after %s", out->length ? "\n" : "", PASSES[k].name);
        PASSES[k].print(out, &program, &annotations.names);
    }
    rush_program_clear(&program);
    return status;
}
