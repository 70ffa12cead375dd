/* The commands that plan a graph and write out what became of it. */
#include <stdlib.h>
#include <string.h>

#include "api/passes.h"
#include "cuda/device.h"
#include "export/export.h"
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

static rush_status emit_c(const request *asked, const rush_module *module, rush_program *program,
                          rush_writer *out, rush_error *error) {
    rush_annotations annotations;
    rush_writer header = {0};
    rush_status status =
        rush_module_plan(module, &asked->options, RUSH_TO_RUN, program, &annotations, error);
    if (status == RUSH_OK)
        status =
            rush_export_program(program, asked->name ? asked->name : "graph", &annotations.names,
                                asked->header ? &header : NULL, out, error);
    if (status == RUSH_OK && asked->header)
        status = replace_file(asked->header, header.text, header.length, error);
    free(header.text);
    return status;
}

static rush_status emit_cuda(const request *asked, const rush_module *module, rush_program *program,
                             rush_writer *out, rush_error *error) {
    if (asked->name || asked->header)
        return rush_fail(error, RUSH_BAD_CALL, "--name and --header are for the target c");
    rush_annotations annotations;
    rush_status status =
        rush_module_copy(module, &asked->options, &program->graph, &annotations, error);
    return status == RUSH_OK ? rush_emit_cuda(program, out, error) : status;
}

rush_status emit_command(const request *asked, rush_module *module, rush_writer *out,
                         rush_error *error) {
    const char *target = asked->target ? asked->target : "c";
    bool is_c = strcmp(target, "c") == 0;
    if (!is_c && strcmp(target, "cuda") != 0)
        return rush_fail(error, RUSH_BAD_CALL, "--target is c or cuda, not '%.100s'", target);
    rush_program program = {0};
    rush_status status = (is_c ? emit_c : emit_cuda)(asked, module, &program, out, error);
    rush_program_clear(&program);
    return status;
}
