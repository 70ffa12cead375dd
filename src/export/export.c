#include "export/export.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "export/spelling.h"
#include "ir/open_sides.h"
#include "standalone/load.h"
#include "support/arrays.h"
#include "support/files.h"

enum { LONGEST_NAME = 48, MOST_VALUES_NAMED = 4 };

rush_status rush_check_export_name(const char *name, rush_error *error) {
    size_t length = strspn(name, "_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789");
    if (name[length] || length > LONGEST_NAME || *name <= '9' || *name == '_')
        return rush_fail(error, RUSH_UNSUPPORTED,
                         "the name '%.100s' cannot begin the names of a C API: use at most %d "
                         "letters, digits and underscores, and begin with a letter",
                         name, LONGEST_NAME);
    if (strncasecmp(name, "rush", 4) == 0 && (!name[4] || name[4] == '_'))
        return rush_fail(error, RUSH_UNSUPPORTED,
                         "the name '%s' is taken: the runtime's own names begin with rush_", name);
    return RUSH_OK;
}

static rush_status refuse_node(const rush_node *node, rush_error *error) {
    const char *file = node->origin.file ? node->origin.file : "an unknown file";
    if (node->op == RUSH_OP_NUMPY_DRAW)
        return rush_fail(error, RUSH_UNSUPPORTED,
                         "the draw at %s:%d is made by NumPy's own library; draw with PyTorch or "
                         "with Python's random, or pass the values in",
                         file, node->origin.line);
    if (!node->host)
        return rush_fail(error, RUSH_UNSUPPORTED, "%s at %s:%d runs on a GPU alone",
                         rush_ops[node->op].name, file, node->origin.line);
    return rush_fail(error, RUSH_UNSUPPORTED, "%.200s at %s:%d is a call to PyTorch",
                     node->host->name, file, node->origin.line);
}

rush_status rush_check_standalone(const rush_program *program, rush_error *error) {
    if (!program->native || program->device)
        return rush_fail(error, RUSH_UNSUPPORTED,
                         "only a native program for the CPU can be exported");
    RUSH_EACH_BLOCK (block, program) {
        RUSH_EACH (node, block->nodes) {
            if ((*node)->host || rush_op_is((*node)->op, RUSH_GPU_ONLY) ||
                (*node)->op == RUSH_OP_NUMPY_DRAW)
                return refuse_node(*node, error);
        }
        RUSH_EACH (result, block->results.tensors) {
            if (result->window->conjugated || result->window->negated)
                return rush_fail(error, RUSH_UNSUPPORTED,
                                 "a result is a lazily conjugated or negated view");
        }
    }
    return RUSH_OK;
}

rush_interface_variant *rush_export_add_variant(rush_export *export, const rush_program *program) {
    rush_arena *arena = &export->arena;
    rush_interface_variant variant = {
        .program = program,
        .ends = RUSH_NEW(arena, rush_block_end, program->graph.block_count + 1),
        .written = RUSH_NEW(arena, bool, program->graph.inputs.count)};
    RUSH_EACH_BLOCK (block, program) {
        RUSH_EACH (node, block->nodes) {
            if ((*node)->op == RUSH_OP_STORE) variant.written[(*node)->attrs[0]] = true;
        }
    }
    RUSH_PUSH(arena, export->interface.variants, variant);
    return &export->interface.variants.items[export->interface.variants.count - 1];
}

/* The types of the results --------------------------------------------------------------------- */

static rush_content tensor_type(rush_dtype dtype, const rush_dims *sizes) {
    rush_content type = {RUSH_HOLDS_TENSOR, .array = {.dtype = dtype, .rank = sizes->rank}};
    for (int d = 0; d < sizes->rank; d++)
        type.array.sizes[d] =
            rush_is_constant(sizes->at[d]) ? sizes->at[d]->value.i : RUSH_FREE_SIZE;
    return type;
}

/* What the variant's guards say of a field, or else what it begins as. */
static rush_content guarded_type(const rush_interface *interface,
                                 const rush_interface_variant *variant, int field) {
    const rush_graph *graph = &variant->program->graph;
    RUSH_EACH (guard, variant->guards) {
        if (guard->field != field) continue;
        if (guard->kind == RUSH_TIE_TENSOR)
            return tensor_type(graph->inputs.items[guard->number].dtype,
                               &graph->inputs.items[guard->number].sizes);
        if (guard->kind == RUSH_TIE_NUMBER)
            return (rush_content){.holds =
                                      rush_holding_of(graph->numbers.items[guard->number]->kind)};
        if (guard->kind == RUSH_TIE_CONSTANT) return interface->constants.items[guard->number];
    }
    return interface->fields.items[field].start;
}

static rush_content assigned_type(const rush_interface *interface,
                                  const rush_interface_variant *variant, const rush_block *block,
                                  const rush_tie *assignment) {
    if (assignment->kind == RUSH_TIE_CONSTANT)
        return interface->constants.items[assignment->number];
    if (assignment->kind == RUSH_TIE_FIELD)
        return guarded_type(interface, variant, assignment->number);
    if (assignment->kind == RUSH_TIE_NUMBER)
        return (rush_content){
            .holds = rush_holding_of(block->results.numbers.items[assignment->number]->kind)};
    const rush_window *window = block->results.tensors.items[assignment->number].window;
    return tensor_type(window->dtype, &window->sizes);
}

/* Makes `type` serve for `other` too. A mark is None, which every type can give. */
static bool widen(rush_content *type, const rush_content *other) {
    if (other->holds == RUSH_HOLDS_MARK) return true;
    if (type->holds == RUSH_HOLDS_MARK) *type = (rush_content){other->holds, .array = other->array};
    if (rush_holds_number(type->holds) && rush_holds_number(other->holds)) {
        if (other->holds == RUSH_HOLDS_REAL || type->holds == RUSH_HOLDS_TRUTH)
            type->holds = other->holds;
        return true;
    }
    for (int d = 0; d < type->array.rank; d++)
        if (type->array.sizes[d] != other->array.sizes[d]) type->array.sizes[d] = RUSH_FREE_SIZE;
    return type->holds == other->holds && type->array.dtype == other->array.dtype &&
           type->array.rank == other->array.rank;
}

static rush_status find_result_types(rush_interface *interface,
                                     const rush_interface_variant *variant, rush_error *error) {
    RUSH_EACH_BLOCK (block, variant->program) {
        RUSH_EACH (assignment, variant->ends[block->id].assignments) {
            if (assignment->field >= rush_first_state(interface)) continue;
            rush_field *result = &interface->fields.items[assignment->field];
            rush_content type = assigned_type(interface, variant, block, assignment);
            if (!widen(&result->start, &type))
                return rush_fail(error, RUSH_UNSUPPORTED,
                                 "'%.200s' has one type, dtype or rank on one path and another on "
                                 "the next, and C needs one",
                                 result->name);
        }
    }
    return RUSH_OK;
}

/* Untaken sides -------------------------------------------------------------------------------- */

typedef struct {
    rush_export *export;
    const rush_interface_variant *variant;
    rush_writer message; /* for the block */
} side_finder;

static bool put_number_name(const side_finder *finder, const rush_expr *number, rush_writer *out) {
    const rush_graph *graph = &finder->variant->program->graph;
    RUSH_EACH (guard, finder->variant->guards) {
        const char *name = finder->export->interface.fields.items[guard->field].name;
        if (guard->kind == RUSH_TIE_NUMBER && graph->numbers.items[guard->number] == number) {
            rush_put(out, "%s", name);
            return true;
        }
        if (guard->kind != RUSH_TIE_TENSOR) continue;
        const rush_dims *sizes = &graph->inputs.items[guard->number].sizes;
        for (int d = 0; d < sizes->rank; d++) {
            if (sizes->at[d] != number) continue;
            rush_put(out, "%s.size(%d)", name, d);
            return true;
        }
    }
    return false;
}

/* With the fields' names in place of n0, n1 and so on. */
static void put_condition(const side_finder *finder, const rush_expr *condition, rush_writer *out) {
    rush_writer plain = {0};
    rush_print_expr(&plain, condition);
    for (char *text = plain.text, *end; *text; text = end) {
        end = text + RUSH_MAX(strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789"), 1);
        bool is_number = text[0] == 'n' && text[1] >= '0' && text[1] <= '9';
        const rush_graph *graph = &finder->variant->program->graph;
        if (!is_number ||
            !put_number_name(finder, graph->numbers.items[strtol(text + 1, NULL, 10)], out))
            rush_put(out, "%.*s", (int)(end - text), text);
    }
    free(plain.text);
}

static void add_untaken(rush_export *export, rush_origin origin, const char *text) {
    RUSH_EACH (known, export->untaken) {
        if (known->origin.file == origin.file && known->origin.line == origin.line &&
            strcmp(known->text, text) == 0)
            return;
    }
    RUSH_PUSH(&export->arena, export->untaken,
              (rush_untaken){origin, rush_arena_text(&export->arena, text)});
}

static void note_side(void *context, const rush_block *const *ways, int count, int known) {
    side_finder *finder = context;
    rush_writer text = {0};
    rush_put(&text, "where");
    for (int k = 0; k < RUSH_MIN(count, MOST_VALUES_NAMED); k++) {
        const rush_expr *condition = ways[k]->conditions.items[known];
        bool negated = condition->op == RUSH_EXPR_NOT;
        rush_put(&text, k ? " and " : " ");
        put_condition(finder, negated ? condition->operands[0] : condition, &text);
        rush_put(&text, negated ? " is true" : " is false");
    }
    if (count > MOST_VALUES_NAMED) rush_put(&text, ", and %d more", count - MOST_VALUES_NAMED);
    rush_origin origin = count ? ways[0]->origin : (rush_origin){0};
    if (count && known < ways[0]->condition_origins.count)
        origin = ways[0]->condition_origins.items[known];
    add_untaken(finder->export, origin, count ? text.text : "anywhere");
    if (finder->message.text) rush_put(&finder->message, "; or ");
    rush_put_origin(&finder->message, origin);
    rush_put(&finder->message, ", %s", count ? text.text : "anywhere");
    free(text.text);
}

static void find_untaken(rush_export *export, const rush_interface_variant *variant) {
    RUSH_EACH_BLOCK (block, variant->program) {
        side_finder finder = {export, variant, {0}};
        if (!rush_each_open_side(block, note_side, &finder)) continue;
        finder.message.text[RUSH_MIN(finder.message.length, sizeof(rush_error))] = '\0';
        variant->ends[block->id].untaken = rush_arena_text(&export->arena, finder.message.text);
        free(finder.message.text);
    }
}

/* The whole ------------------------------------------------------------------------------------ */

/* Weights files of earlier releases carry this, so it must never change: the sum of the FNV-1a
 * hashes of a line for each argument, result and saved piece of state. It leaves out sizes, which
 * are checked one by one, and all that a release may plan differently. */
static const char *fingerprint_of(rush_export *export) {
    const rush_interface *interface = &export->interface;
    uint64_t sum = 0;
    for (int k = 0; k < interface->fields.count; k++) {
        rush_field *field = &interface->fields.items[k];
        rush_array form;
        if (!rush_saved_form(field, &form)) continue;
        const char *role = k < interface->argument_count     ? "argument"
                           : k < rush_first_state(interface) ? "result"
                                                             : "state";
        rush_path line =
            rush_path_of("%s %s %s %d", role, field->name, rush_dtype_name(form.dtype), form.rank);
        uint64_t hash = 0xCBF29CE484222325U;
        for (const char *text = line.text; *text; text++)
            hash = (hash ^ (uint8_t)*text) * 0x100000001B3U;
        sum += hash;
    }
    return rush_arena_text(&export->arena, rush_path_of("%016" PRIx64, sum).text);
}

static void name_members(rush_export *export) {
    const rush_interface *interface = &export->interface;
    export->members = RUSH_NEW(&export->arena, const char *, rush_first_state(interface));
    for (int k = 0; k < rush_first_state(interface); k++) {
        int first = k < interface->argument_count ? 0 : interface->argument_count;
        export->members[k] = rush_c_member_name(&export->arena, interface->fields.items[k].name,
                                                export->members + first, k - first);
    }
}

rush_status rush_export_complete(rush_export *export, rush_error *error) {
    rush_interface *interface = &export->interface;
    export->written = RUSH_NEW(&export->arena, bool, interface->fields.count);
    rush_status status = rush_check_export_name(interface->name, error);
    RUSH_EACH (variant, interface->variants) {
        if (status == RUSH_OK) status = rush_check_standalone(variant->program, error);
        if (status == RUSH_OK) status = find_result_types(interface, variant, error);
        if (status != RUSH_OK) return status;
        find_untaken(export, variant);
        RUSH_EACH (guard, variant->guards) {
            if (guard->kind == RUSH_TIE_TENSOR)
                export->written[guard->field] |= variant->written[guard->number];
        }
    }
    /* A result that is always None is a text that is always NULL. */
    for (int k = interface->argument_count; k < rush_first_state(interface); k++)
        if (interface->fields.items[k].start.holds == RUSH_HOLDS_MARK)
            interface->fields.items[k].start = (rush_content){.holds = RUSH_HOLDS_TEXT};
    name_members(export);
    interface->fingerprint = fingerprint_of(export);
    return status;
}

/* A bare program ------------------------------------------------------------------------------- */

static int add_field(rush_export *export, const char *name, rush_content start) {
    rush_field field = {rush_arena_text(&export->arena, name), start,
                        .unsaved = rush_holds_generator(start.holds)};
    RUSH_PUSH(&export->arena, export->interface.fields, field);
    return export->interface.fields.count - 1;
}

static void add_guarded_field(rush_export *export, const char *name, rush_content start,
                              rush_tie_kind kind, int number) {
    rush_tie guard = {add_field(export, name, start), kind, number};
    RUSH_PUSH(&export->arena, export->interface.variants.items->guards, guard);
}

static bool is_part_of_a_layout(const rush_graph *graph, const rush_expr *number) {
    RUSH_EACH (input, graph->inputs) {
        for (int d = 0; d < input->sizes.rank; d++)
            if (input->sizes.at[d] == number || input->strides.at[d] == number) return true;
    }
    return false;
}

static void add_arguments(rush_export *export, const rush_graph *graph, const rush_names *names) {
    for (int k = 0; k < graph->inputs.count; k++)
        add_guarded_field(export, names->inputs.items[k],
                          tensor_type(graph->inputs.items[k].dtype, &graph->inputs.items[k].sizes),
                          RUSH_TIE_TENSOR, k);
    for (int k = 0; k < graph->numbers.count; k++)
        if (!is_part_of_a_layout(graph, graph->numbers.items[k]))
            add_guarded_field(
                export, names->numbers.items[k],
                (rush_content){.holds = rush_holding_of(graph->numbers.items[k]->kind)},
                RUSH_TIE_NUMBER, k);
    export->interface.argument_count = export->interface.fields.count;
}

static int count_of(const rush_block *block, rush_tie_kind kind) {
    if (!block->returns) return 0;
    return kind == RUSH_TIE_TENSOR ? block->results.tensors.count : block->results.numbers.count;
}

/* Constant 0 is None, for a path that returns fewer than another. */
static void add_results(rush_export *export, const char *stem, rush_tie_kind kind) {
    const rush_interface_variant *variant = export->interface.variants.items;
    int most = 0;
    RUSH_EACH_BLOCK (block, variant->program) most = RUSH_MAX(most, count_of(block, kind));
    for (int k = 0; k < most; k++) {
        int field = add_field(export, rush_path_of("%s_%d", stem, k).text, (rush_content){0});
        RUSH_EACH_BLOCK (block, variant->program) {
            rush_tie tie = k < count_of(block, kind) ? (rush_tie){field, kind, k}
                                                     : (rush_tie){field, RUSH_TIE_CONSTANT, 0};
            if (block->returns)
                RUSH_PUSH(&export->arena, variant->ends[block->id].assignments, tie);
        }
    }
    export->interface.result_count += most;
}

rush_status rush_export_program(const rush_program *program, const char *name,
                                const rush_names *names, rush_writer *header, rush_writer *source,
                                rush_error *error) {
    const rush_graph *graph = &program->graph;
    rush_export export = {.interface.name = name};
    rush_export_add_variant(&export, program);
    RUSH_PUSH(&export.arena, export.interface.constants, (rush_content){.text = RUSH_NONE_MARK});
    add_arguments(&export, graph, names);
    add_results(&export, "result", RUSH_TIE_TENSOR);
    add_results(&export, "number", RUSH_TIE_NUMBER);
    for (int k = 0; k < graph->generators.count; k++) {
        bool python = graph->generators.items[k] == RUSH_PYTHON_GENERATOR;
        add_guarded_field(&export, names->generators.items[k],
                          (rush_content){.holds = python ? RUSH_HOLDS_PYTHON_GENERATOR
                                                         : RUSH_HOLDS_TORCH_GENERATOR},
                          RUSH_TIE_GENERATOR, k);
    }
    rush_status status = rush_export_complete(&export, error);
    if (status == RUSH_OK && header) rush_export_header(&export, header);
    if (status == RUSH_OK) rush_export_source(&export, !header, source);
    rush_arena_free(&export.arena);
    return status;
}
