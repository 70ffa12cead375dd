/* Gives each step of a plan that moves or computes elements its CUDA kernel. */
#include "cuda/plan.h"

#include <stdio.h>
#include <stdlib.h>

#include "kernels/movement.h"

typedef struct {
    rush_cuda_program *program;
    const rush_schedule *schedule;
    rush_arena *arena;
    rush_exprs *pool;
} adapter;

/* The steps that routines take on the CPU become kernels too. Their memory is a stand-in node,
 * which has no block and whose index is the cell. */
static rush_statement access_to(const adapter *work, rush_op op, const rush_place *place) {
    rush_node *memory = RUSH_NEW(work->arena, rush_node, 1);
    memory->index = place->cell;
    return (rush_statement){.op = op,
                            .dtype = place->window->dtype,
                            .memory = memory,
                            .offset = place->window->offset,
                            .strides = place->window->strides};
}

static int cell_of(const adapter *work, const rush_node *memory) {
    return memory->block ? rush_placement_of(work->schedule, memory)->storage->cell : memory->index;
}

static int append(const adapter *work, rush_kernel *kernel, rush_statement statement) {
    RUSH_PUSH(work->arena, kernel->statements, statement);
    return kernel->statements.count - 1;
}

/* Loads `source` and hands it to `write`. */
static rush_kernel *move_kernel(const adapter *work, const rush_place *source,
                                rush_statement write) {
    rush_kernel *kernel = RUSH_NEW(work->arena, rush_kernel, 1);
    kernel->extents = source->window->sizes;
    write.args[write.arg_count++] = append(work, kernel, access_to(work, RUSH_OP_LOAD, source));
    append(work, kernel, write);
    return kernel;
}

static int index_op(const adapter *work, rush_kernel *kernel, rush_op op, int a, int b) {
    return append(work, kernel,
                  (rush_statement){.op = op, .dtype = RUSH_I64, .arg_count = 2, .args = {a, b}});
}

static int index_number(const adapter *work, rush_kernel *kernel, const rush_expr *number) {
    return append(work, kernel,
                  (rush_statement){.op = RUSH_OP_FILL, .dtype = RUSH_I64, .number = number});
}

/* Only the coordinates of a mask are known to be in range and never to meet. */
static bool scatters_by_mask(const rush_node *node) {
    for (int k = 2; k < node->input_count; k++) {
        const rush_node *origin = rush_memory_of(node->inputs[k]);
        if (origin->op != RUSH_OP_NONZERO && origin->op != RUSH_OP_PARAMETER) return false;
    }
    return node->attrs[node->input_count - 2] == RUSH_SCATTER_SET;
}

static rush_kernel *scatter_kernel(const adapter *work, const rush_step *step) {
    const rush_node *node = step->node;
    const rush_dims *strides = &step->result.window->strides;
    rush_statement write = access_to(work, RUSH_OP_STORE, &step->result);
    write.offset = rush_add(work->pool, write.offset,
                            rush_map_address(work->pool, node->map, strides, &write.strides));
    rush_kernel *kernel = move_kernel(work, &step->inputs[1], write);
    write = kernel->statements.items[--kernel->statements.count];
    int moved = index_number(work, kernel, rush_int(work->pool, 0));
    for (int k = 2; k < node->input_count; k++) {
        int index = append(work, kernel, access_to(work, RUSH_OP_LOAD, &step->inputs[k]));
        int stride = index_number(work, kernel, strides->at[node->attrs[k - 2]]);
        moved = index_op(work, kernel, RUSH_OP_ADD, moved,
                         index_op(work, kernel, RUSH_OP_MUL, index, stride));
    }
    write.args[write.arg_count++] = moved;
    append(work, kernel, write);
    return kernel;
}

static const rush_kernel *kernel_for(const adapter *work, const rush_step *step) {
    if (step->kind == RUSH_STEP_BAND) return step->band->launches.items[0]->kernel;
    if (step->kind != RUSH_STEP_COPY && step->kind != RUSH_STEP_NODE) return NULL;
    rush_op op = step->kind == RUSH_STEP_COPY ? RUSH_OP_COPY : step->node->op;
    if (op == RUSH_OP_COPY || op == RUSH_OP_NONZERO)
        return move_kernel(work, step->inputs,
                           access_to(work, op == RUSH_OP_COPY ? RUSH_OP_STORE : op, &step->result));
    if (op == RUSH_OP_SCATTER && scatters_by_mask(step->node)) return scatter_kernel(work, step);
    if (!rush_op_is(op, RUSH_NO_TENSOR)) work->program->unsupported = rush_ops[op].name;
    return NULL;
}

static void need(const adapter *work, rush_expr_list *exprs, const rush_expr *expr) {
    if (!expr->operands[0]) return;
    RUSH_EACH (known, *exprs) {
        if (*known == expr) return;
    }
    for (int k = 0; k < 3 && expr->operands[k]; k++) need(work, exprs, expr->operands[k]);
    RUSH_PUSH(work->arena, *exprs, expr);
}

/* A band's step evaluates what its kernel fills in, which may be a long chain of arithmetic. */
static void need_layouts(const adapter *work, const rush_step *step, rush_cuda_step *made) {
    for (int d = 0; d < made->kernel->extents.rank; d++)
        need(work, &made->evaluate, made->kernel->extents.at[d]);
    RUSH_EACH (statement, made->kernel->statements) {
        if (statement->number && !step->band) need(work, &made->evaluate, statement->number);
        if (!statement->offset) continue;
        need(work, &made->evaluate, statement->offset);
        for (int d = 0; d < statement->strides.rank; d++)
            need(work, &made->evaluate, statement->strides.at[d]);
    }
}

static void add_launch(const adapter *work, rush_plan *plan, const rush_step *step,
                       rush_cuda_step *made, bool unsaved) {
    made->source = rush_print_cuda(work->arena, made->kernel);
    if (!made->source.text) {
        work->program->unsupported = "one of its kernels";
        return;
    }
    need_layouts(work, step, made);
    made->cells = RUSH_NEW(work->arena, int, made->source.pointers.count);
    for (int k = 0; k < made->source.pointers.count; k++)
        made->cells[k] = cell_of(work, made->source.pointers.items[k]->memory);
    RUSH_EACH (statement, made->kernel->statements) {
        made->irrevocable |=
            unsaved && rush_statement_writes(statement) &&
            work->schedule->storages.items[cell_of(work, statement->memory)]->home == RUSH_IN_INPUT;
    }
    RUSH_PUSH(&work->program->arena, work->program->launches, made);
    /* Reports show the text that runs. */
    if (step->band)
        step->band->launches.items[0]->source.body = made->source.text;
    else
        RUSH_PUSH(work->arena, plan->sources,
                  rush_arena_copy(work->arena, &(rush_source){.body = made->source.text},
                                  sizeof(rush_source)));
}

/* A kernel's own checks end the process's use of the GPU, so they are never undone. */
static int last_failure(const rush_plan *plan, const rush_block *block) {
    int last = plan->steps.count - 1;
    for (; block->returns && last >= 0; last--) {
        const rush_node *node = plan->steps.items[last].node;
        if (node && (node->op == RUSH_OP_HOST || node->op == RUSH_OP_REQUIRE)) break;
    }
    return last;
}

static void adapt(rush_device *device, rush_plan *plan, const rush_schedule *schedule,
                  const rush_block *block) {
    rush_cuda_program *program = (rush_cuda_program *)device;
    adapter work = {program, schedule, schedule->arena, schedule->pool};
    rush_cuda_step *steps = RUSH_NEW(work.arena, rush_cuda_step, plan->steps.count);
    plan->device_plan = steps;
    int last = last_failure(plan, block);
    for (int k = 0; k < plan->steps.count; k++) {
        const rush_step *step = &plan->steps.items[k];
        steps[k].skipped = k > last && step->kind == RUSH_STEP_SAVE;
        steps[k].kernel = kernel_for(&work, step);
        if (steps[k].kernel) add_launch(&work, plan, step, &steps[k], k > last);
    }
    RUSH_EACH (link, plan->imports) {
        if (link->home != RUSH_IN_CONSTANT) continue;
        size_t size = schedule->storages.items[link->cell]->shape->data_size;
        if (size) RUSH_PUSH(&program->arena, program->constants, (rush_cuda_constant){link, size});
    }
}

static bool load_waiting(rush_cuda_program *program, int *runs, rush_error *error) {
    rush_arena arena = {0};
    int count = program->launches.count;
    const char **texts = RUSH_NEW(&arena, const char *, count);
    CUfunction *functions = RUSH_NEW(&arena, CUfunction, count);
    for (int k = 0; k < count; k++) texts[k] = program->launches.items[k]->source.text;
    bool loaded = rush_gpu_load(program->gpu, texts, functions, count, runs, error);
    for (int k = 0; k < count; k++) program->launches.items[k]->function = functions[k];
    RUSH_EACH (constant, program->constants) {
        loaded = loaded &&
                 rush_gpu_upload(program->gpu, &constant->link->constant, constant->size, error);
    }
    rush_arena_free(&arena);
    return loaded;
}

static rush_status load(rush_device *device, int *runs, rush_error *error) {
    rush_cuda_program *program = (rush_cuda_program *)device;
    rush_status status = RUSH_OK;
    if (program->gpu && program->unsupported) {
        status = rush_fail(error, RUSH_UNSUPPORTED, "%s has no CUDA form", program->unsupported);
    } else if (program->gpu) {
        bool entered = rush_gpu_enter(program->gpu, error);
        if (!entered || !load_waiting(program, runs, error)) status = RUSH_NO_COMPILER;
        if (entered) rush_gpu_leave();
    }
    program->launches.count = program->constants.count = 0;
    return status;
}

static void free_device(rush_device *device) {
    rush_cuda_program *program = (rush_cuda_program *)device;
    RUSH_EACH (replay, program->replays) rush_replay_clear(*replay);
    rush_arena_free(&program->arena);
    free(program);
}

rush_device *rush_cuda_device(rush_gpu *gpu, const rush_cuda_host *host, bool uses_graphs) {
    rush_cuda_program *program = rush_allocate(sizeof *program);
    *program = (rush_cuda_program){
        .services = {.adapt = adapt, .load = load, .run = rush_cuda_run, .free = free_device},
        .gpu = gpu,
        .host = host,
        .uses_graphs = uses_graphs};
    return &program->services;
}

rush_status rush_emit_cuda(rush_program *program, rush_writer *out, rush_error *error) {
    program->native = true;
    program->device = rush_cuda_device(NULL, NULL, false);
    rush_status status = rush_program_plan(program, error);
    if (status != RUSH_OK) return status;
    rush_put(out, "%s", rush_cuda_prelude);
    for (const rush_block *block = rush_block_next(&program->graph.root); block;
         block = rush_block_next(block)) {
        for (int k = 0; block->plan && k < block->plan->steps.count; k++) {
            const rush_node *node = block->plan->steps.items[k].node;
            const rush_cuda_source *source =
                &((rush_cuda_step *)block->plan->device_plan)[k].source;
            char name[40];
            (void)snprintf(name, sizeof name, "block%d_step%d", block->id, k);
            if (source->text) {
                rush_put(out, "\n");
                rush_cuda_define(out, name, source->text);
            } else if (node) {
                rush_put_line(out, "\n/* %s is no kernel: %s. */", name, rush_ops[node->op].name);
            }
        }
    }
    return RUSH_OK;
}
