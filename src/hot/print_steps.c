/* A step is printed in the first of three ways that fits it: as scalar code, as a call to its
 * kernel, or as a call to the step interpreter, which is given the cells and the numbers that it
 * reads. */
#include <inttypes.h>
#include <math.h>

#include "hot/printer.h"
#include "runtime/band.h"

/* The nanoseconds that each way gains. */
enum { PRODUCT_GAIN = 50, INLINE_GAIN = 30, KERNEL_GAIN = 15, INTERPRETER_GAIN = 5 };

/* Work ----------------------------------------------------------------------------------------- */

static double count_of(const rush_dims *sizes) {
    return rush_dims_constant(sizes) ? rush_typical_count(sizes) : INFINITY;
}

static double band_work(const rush_band *band) {
    RUSH_EACH (launch, band->launches) {
        if (!rush_dims_constant(&(*launch)->kernel->extents)) return INFINITY;
    }
    if (band->draw.node && !rush_is_constant(band->draw.count)) return INFINITY;
    rush_band_run run;
    rush_band_measure(&run, &(rush_frame){0}, band);
    return run.nanoseconds;
}

static double node_work(const rush_step *step) {
    static const double FOR_EACH_PRODUCT = 0.015, FOR_EACH_FACTOR = 0.04, FOR_EACH_ELEMENT = 2;
    const rush_node *node = step->node;
    if (node->host) return node->host->borrows ? 0 : INFINITY;
    const bool scatters = node->op == RUSH_OP_SCATTER;
    double elements = scatters || rush_op_is(node->op, RUSH_NO_TENSOR)
                          ? 0
                          : count_of(&step->result.window->sizes);
    const double results = elements;
    for (int k = scatters; k < node->input_count; k++)
        elements += count_of(&step->inputs[k].window->sizes);
    if (node->op != RUSH_OP_MATMUL) return elements * FOR_EACH_ELEMENT;
    const rush_dims *left = &step->inputs[0].window->sizes;
    return elements * FOR_EACH_FACTOR +
           results * rush_typical(left->at[left->rank - 1]) * FOR_EACH_PRODUCT;
}

double rush_hot_step_work(const rush_block *block, const rush_step *step) {
    static const double FOR_EACH_COPIED = 0.1;
    switch (step->kind) {
    case RUSH_STEP_BAND: return band_work(step->band);
    case RUSH_STEP_NODE: return node_work(step);
    case RUSH_STEP_COPY: return count_of(&step->result.window->sizes) * FOR_EACH_COPIED;
    /* The function hands on no tensor of the host's, except as a result. */
    case RUSH_STEP_ALLOCATE:
    case RUSH_STEP_RELEASE: return block->returns ? 0 : INFINITY;
    case RUSH_STEP_ADOPT: return INFINITY;
    default: return 0;
    }
}

double rush_known_work(const rush_block *block) {
    double all = 0;
    RUSH_EACH (step, block->plan->steps) {
        const double work = rush_hot_step_work(block, step);
        if (isfinite(work)) all += work;
    }
    return all;
}

/* Calls to the step interpreter ---------------------------------------------------------------- */

static void publish_cell(printer *print, int cell) {
    if (print->cells[cell])
        rush_put_line(&print->out, "cells[%d].data = (char *)%s;", cell, print->cells[cell]->name);
}

void rush_hot_publish_window(printer *print, const rush_window *window) {
    for (int d = 0; d < window->sizes.rank; d++) {
        rush_hot_publish(print, window->sizes.at[d]);
        rush_hot_publish(print, window->strides.at[d]);
    }
    rush_hot_publish(print, window->offset);
}

static void publish_place(printer *print, const rush_place *place) {
    if (!place->window) return;
    publish_cell(print, place->cell);
    rush_hot_publish_window(print, place->window);
}

static void publish_pointer(printer *print, const rush_pointer *pointer) {
    publish_cell(print, pointer->cell);
    rush_hot_publish(print, pointer->offset);
}

static void publish_band(printer *print, const rush_band *band) {
    RUSH_EACH (bytes, band->tile_bytes) rush_hot_publish(print, *bytes);
    RUSH_EACH (launch, band->launches) {
        RUSH_EACH (number, (*launch)->source.numbers) rush_hot_publish(print, *number);
        for (int k = 0; k < (*launch)->source.pointers.count; k++)
            publish_pointer(print, &(*launch)->pointers[k]);
    }
    if (!band->draw.node) return;
    rush_node_each_expr(band->draw.node, rush_hot_publish, print);
    publish_pointer(print, &band->draw.pointer);
}

static void publish_step(printer *print, const rush_step *step) {
    const rush_node *node = step->node;
    if (step->band) publish_band(print, step->band);
    if (node) rush_node_each_expr(node, rush_hot_publish, print);
    for (int k = 0; k < (node ? node->input_count : step->inputs != NULL); k++)
        publish_place(print, &step->inputs[k]);
    publish_place(print, &step->result);
}

static double call_interpreter(printer *print, const rush_step *step) {
    const rush_node *node = step->node;
    publish_step(print, step);
    rush_put_line(&print->out, "if (RUSH_SELDOM(!state->take_step(state, %d, %d))) %s",
                  print->block, print->step, rush_hot_fail(print, false));
    if (node && node->binds)
        rush_hot_bind(print, node->binds,
                      rush_hot_text(print, "values[%d].%c", node->binds->id,
                                    rush_hot_number_member(node->binds)));
    return INTERPRETER_GAIN;
}

static double call_interpreter_unless(printer *print, const rush_step *step,
                                      const char *condition) {
    rush_open_block(&print->out, "if (RUSH_SELDOM(!%s))", condition);
    call_interpreter(print, step);
    rush_close_block(&print->out);
    return INTERPRETER_GAIN;
}

static double allocate(printer *print, const rush_step *step) {
    call_interpreter(print, step);
    variable *made = RUSH_NEW(print->arena, variable, 1);
    *made = (variable){.name = rush_hot_name(print, 't'), .is_shared = true};
    rush_put_line(&print->out, "char *const %s = cells[%d].data;", made->name, step->result.cell);
    print->cells[step->result.cell] = made;
    return 0;
}

static double print_product(printer *print, const rush_step *step) {
    bool is_fixed = rush_dims_constant(&step->result.window->strides);
    for (int k = 0; k < step->node->input_count; k++)
        is_fixed &= rush_dims_constant(&step->inputs[k].window->sizes) &&
                    rush_dims_constant(&step->inputs[k].window->strides);
    if (!is_fixed) return call_interpreter(print, step);
    const char *memo = rush_hot_name(print, 'm');
    rush_put_line(&print->declarations, "rush_product_memo %s;", memo);
    rush_put_line(&print->declarations, "%s.words[0] = 0;", memo);
    publish_step(print, step);
    rush_put_line(&print->out,
                  "if (RUSH_SELDOM(!((_Bool (*)(rush_hot_state *, int, int, rush_product_memo *))"
                  "%s.function)(state, %d, %d, &%s))) %s",
                  rush_hot_refer(print, RUSH_REFERENCE_TO(rush_hot_multiply)), print->block,
                  print->step, memo, rush_hot_fail(print, false));
    return PRODUCT_GAIN;
}

/* Kernels -------------------------------------------------------------------------------------- */

static void call_kernel(printer *print, const rush_launch *launch) {
    rush_writer *out = &print->out;
    const rush_source *source = &launch->source;
    const char *kernel = rush_hot_refer(
        print, (rush_reference){{.function = (void (*)(void))source->function}, .launch = launch});
    rush_open_block(out, "%s", "");
    rush_put(out, "char *const pointers[] = {");
    for (int k = 0; k < source->pointers.count; k++)
        rush_put(out, "(char *)%s + %s, ", print->cells[launch->pointers[k].cell]->name,
                 rush_hot_number(print, launch->pointers[k].offset));
    rush_put_line(out, "%s};", source->pointers.count ? "" : "0");
    bool fixed = true;
    RUSH_EACH (number, source->numbers) fixed &= rush_is_constant(*number);
    rush_put(out, "%sconst rush_number numbers[] = {", fixed ? "static " : "");
    RUSH_EACH (number, source->numbers) {
        if (rush_is_constant(*number))
            rush_put(out, "{(int64_t)0x%" PRIx64 "}, ", (uint64_t)(*number)->value.i);
        else
            rush_put(out, "{.%c = %s}, ", rush_hot_number_member(*number),
                     rush_hot_number(print, *number));
    }
    rush_put_line(out, "%s};", source->numbers.count ? "" : "{0}");
    rush_put_line(out, "if (RUSH_SELDOM(!rush_call_kernel(%s, pointers, numbers, %" PRId64 "))) %s",
                  kernel, launch->rows->value.i, rush_hot_fail(print, false));
    rush_close_block(out);
}

static double print_band(printer *print, const rush_step *step) {
    if (!step->band->is_small) return call_interpreter(print, step);
    double gain = 0;
    RUSH_EACH (launch, step->band->launches) {
        const bool is_inline = rush_hot_can_inline(*launch);
        if (is_inline)
            rush_hot_print_scalars(print, &(*launch)->scalars);
        else
            call_kernel(print, *launch);
        gain += is_inline ? INLINE_GAIN : KERNEL_GAIN;
    }
    return gain;
}

/* Copies, items and draws ---------------------------------------------------------------------- */

/* The count of its elements, or 0 unless they are few and scalar code can reach them. */
static int few_elements(const rush_place *place) {
    const rush_window *window = place->window;
    const double count = count_of(&window->sizes);
    if (count > RUSH_MOST_LOCAL_ELEMENTS || !rush_hot_type(window->dtype)) return 0;
    for (int d = 0; d < window->sizes.rank; d++)
        if (window->sizes.at[d]->value.i > 1 && !rush_is_constant(window->strides.at[d])) return 0;
    return (int)count;
}

/* `number` counts in row-major order. */
static const char *element_in(printer *print, const rush_place *place, int64_t number) {
    const rush_window *window = place->window;
    const bool fixed = rush_is_constant(window->offset);
    int64_t element = fixed ? window->offset->value.i : 0;
    for (int d = window->sizes.rank - 1; d >= 0; d--) {
        const int64_t size = window->sizes.at[d]->value.i;
        if (size > 1) element += number % size * window->strides.at[d]->value.i;
        number /= size;
    }
    const char *index = fixed ? rush_hot_text(print, "%" PRId64, element)
                              : rush_hot_text(print, "%s + %" PRId64,
                                              rush_hot_number(print, window->offset), element);
    return rush_hot_element(print, print->cells[place->cell], window->dtype, NULL, index);
}

static double print_copy(printer *print, const rush_step *step) {
    const int count = few_elements(&step->result);
    if (!count || few_elements(step->inputs) != count) return call_interpreter(print, step);
    const char *names[RUSH_MOST_LOCAL_ELEMENTS];
    for (int i = 0; i < count; i++) {
        names[i] = rush_hot_name(print, 'v');
        rush_put_line(&print->out, "const %s %s = %s;", rush_hot_type(step->result.window->dtype),
                      names[i], element_in(print, step->inputs, i));
    }
    for (int i = 0; i < count; i++)
        rush_put_line(&print->out, "%s = %s;", element_in(print, &step->result, i), names[i]);
    return INLINE_GAIN;
}

static double print_item(printer *print, const rush_step *step) {
    if (!few_elements(step->inputs)) return call_interpreter(print, step);
    const char *value = element_in(print, step->inputs, 0);
    rush_hot_bind(print, step->node->binds,
                  step->inputs->window->dtype == RUSH_BOOL ? rush_hot_text(print, "%s != 0", value)
                                                           : value);
    return INLINE_GAIN;
}

const rush_node *rush_hot_draw_of(const rush_step *step) {
    const rush_node *node = step->band ? step->band->draw.node : step->node;
    return node && rush_op_is(node->op, RUSH_DRAWS) ? node : NULL;
}

bool rush_hot_can_draw_ahead(const rush_step *step) {
    return step->node && step->node->op == RUSH_OP_NORMAL && step->node->dtype == RUSH_F32 &&
           !step->discarded && few_elements(&step->result);
}

static double print_draw(printer *print, const rush_step *step) {
    const int count = few_elements(&step->result);
    if (!count || step->discarded || !rush_hot_can_draw(step->node))
        return call_interpreter(print, step);
    for (int i = 0; i < count; i++) {
        const char *value = rush_hot_draw(print, step->node);
        rush_put_line(&print->out, "%s = %s;", element_in(print, &step->result, i), value);
    }
    return INLINE_GAIN;
}

static double print_node(printer *print, const rush_step *step) {
    switch (step->node->op) {
    case RUSH_OP_ITEM: return print_item(print, step);
    case RUSH_OP_MATMUL: return print_product(print, step);
    case RUSH_OP_UNIFORM:
    case RUSH_OP_INTEGER:
    case RUSH_OP_EXPONENTIAL:
    case RUSH_OP_NORMAL:
    case RUSH_OP_BERNOULLI: return print_draw(print, step);
    case RUSH_OP_PY_RANDOM:
    case RUSH_OP_PY_BITS:
    case RUSH_OP_PY_BELOW:
        rush_hot_bind(print, step->node->binds, rush_hot_draw(print, step->node));
        return KERNEL_GAIN;
    case RUSH_OP_REQUIRE:
        if (step->node->exprs[0]->kind == RUSH_TRUTH)
            rush_put_line(&print->out, "if (RUSH_SELDOM(!%s)) %s",
                          rush_hot_number(print, step->node->exprs[0]),
                          rush_hot_fail(print, false));
        return KERNEL_GAIN;
    default: return call_interpreter(print, step);
    }
}

double rush_hot_print_step(printer *print, const rush_step *step) {
    rush_hot_evaluate(print, &step->evaluate, rush_hot_fail(print, true));
    switch (step->kind) {
    case RUSH_STEP_BAND: return print_band(print, step);
    case RUSH_STEP_NODE: return print_node(print, step);
    case RUSH_STEP_COPY: return print_copy(print, step);
    case RUSH_STEP_ALLOCATE: return allocate(print, step);
    case RUSH_STEP_SAVE: return call_interpreter_unless(print, step, "*state->journal_is_complete");
    case RUSH_STEP_SAVE_GENERATOR:
        return call_interpreter_unless(print, step,
                                       rush_hot_text(print, "generators[%d].saved", step->number));
    /* Their members give the same bits one by one. */
    case RUSH_STEP_CHAIN:
    case RUSH_STEP_BUNDLE: return KERNEL_GAIN;
    default: return call_interpreter(print, step);
    }
}
