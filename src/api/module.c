#include "api/module.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "support/files.h"

/* Takes over `text`. */
static rush_status parse(char *text, size_t size, const char *name, rush_module **out,
                         rush_error *error) {
    rush_module *module = rush_allocate(sizeof *module);
    module->source = (rush_text_source){
        .name = rush_graph_text(&module->graph, name), .text = text, .size = size};
    rush_status status =
        rush_parse_graph(&module->source, &module->graph, &module->annotations, error);
    if (status == RUSH_OK)
        *out = module;
    else
        rush_module_free(module);
    return status;
}

static rush_status too_long(const char *name, rush_error *error) {
    return rush_fail(error, RUSH_BAD_GRAPH, "%s: a graph may have at most %d MiB",
                     rush_path_tail(name), RUSH_LONGEST_TEXT >> 20);
}

rush_status rush_module_parse(const char *text, size_t size, const char *name, rush_module **out,
                              rush_error *error) {
    *out = NULL;
    if (size > RUSH_LONGEST_TEXT) return too_long(name, error);
    char *copy = rush_allocate(size + 1);
    return parse(size ? memcpy(copy, text, size) : copy, size, name, out, error);
}

rush_status rush_module_read(const char *path, rush_module **out, rush_error *error) {
    size_t size;
    char *text = rush_read_file_up_to(path, RUSH_LONGEST_TEXT, &size);
    *out = NULL;
    if (text) return parse(text, size, path, out, error);
    if (errno == EFBIG) return too_long(path, error);
    return rush_fail(error, RUSH_BAD_CALL, "cannot read %s: %s", rush_path_tail(path),
                     strerror(errno));
}

char *rush_module_text(rush_module *module) {
    rush_writer out = {0};
    rush_print_graph(&out, &module->graph, &module->annotations.names);
    return out.text;
}

void rush_module_free(rush_module *module) {
    if (!module) return;
    free((char *)module->source.text);
    rush_graph_clear(&module->graph);
    free(module);
}

rush_error rush_origin_text(rush_origin origin) {
    rush_error text;
    rush_fail(&text, RUSH_OK, "%s:%d", rush_path_tail(origin.file), origin.line);
    return text;
}

static rush_status refuse_block(const rush_block *block, rush_purpose purpose, rush_error *error) {
    RUSH_EACH (each, block->nodes) {
        const rush_node *node = *each;
        if (node->host && purpose == RUSH_TO_RUN)
            return rush_fail(error, RUSH_UNSUPPORTED,
                             "%s: the graph calls %.200s, which needs Python and PyTorch",
                             rush_origin_text(node->origin).message, node->host->name);
        if (node->op == RUSH_OP_NUMPY_DRAW && purpose == RUSH_TO_RUN)
            return rush_fail(error, RUSH_UNSUPPORTED, "%s: the draw needs Python and NumPy",
                             rush_origin_text(node->origin).message);
        if (rush_op_is(node->op, RUSH_GPU_ONLY))
            return rush_fail(error, RUSH_UNSUPPORTED, "%s: %s runs only on a GPU",
                             rush_origin_text(node->origin).message, rush_ops[node->op].name);
    }
    RUSH_EACH (result, block->results.tensors) {
        if (purpose == RUSH_TO_RUN && (result->window->conjugated || result->window->negated))
            return rush_fail(error, RUSH_UNSUPPORTED,
                             "%s: a result that is conjugated or negated needs PyTorch",
                             rush_origin_text(result->value->origin).message);
    }
    return RUSH_OK;
}

rush_status rush_module_copy(const rush_module *module, const rush_options *options,
                             rush_graph *graph, rush_annotations *annotations, rush_error *error) {
    rush_text_source source = module->source;
    source.locates = true;
    source.most_elements = options->most_elements;
    return rush_parse_graph(&source, graph, annotations, error);
}

rush_status rush_module_plan(const rush_module *module, const rush_options *options,
                             rush_purpose purpose, rush_program *program,
                             rush_annotations *annotations, rush_error *error) {
    rush_graph *graph = &program->graph;
    rush_status status = rush_module_copy(module, options, graph, annotations, error);
    for (rush_block *block = &graph->root; status == RUSH_OK && (block = rush_block_next(block));)
        status = refuse_block(block, purpose, error);
    if (status != RUSH_OK) return status;
    if (purpose == RUSH_TO_RUN) rush_require_assumptions(graph, annotations);
    program->native = !options->interpret;
    program->keeps_bodies = purpose == RUSH_TO_INSPECT;

    /* All programs share one table of loaded kernels. */
    static pthread_mutex_t planning = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&planning);
    status = rush_program_plan(program, error);
    pthread_mutex_unlock(&planning);
    return status;
}
