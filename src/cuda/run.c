/* Takes a plan's steps on a GPU. The CPU waits for it only to read a number. */
#include "cuda/plan.h"
#include "reference/scalar.h"

/* A tensor that a queued launch uses cannot be released, so that much memory ends the wait. */
enum { MOST_HELD = 2 * RUSH_LONGEST_QUEUE, MOST_WAITING_BYTES = 64 << 20 };

typedef struct {
    rush_cuda_program *program;
    rush_frame *frame;
    rush_cuda_step *first_queued;
    int first_irrevocable; /* among the queued launches, or RUSH_LONGEST_QUEUE */
    int64_t waiting_bytes;
    int held_count;
    bool spoiled, driver_failed;
    void *held[MOST_HELD];
    rush_error error;
    rush_queue queue;
} gpu_run;

static rush_status driver_failure(gpu_run *run) {
    run->driver_failed = true;
    return RUSH_HOST_FAILED;
}

static void forget_queue(gpu_run *run) {
    rush_host *host = run->frame->host;
    while (run->held_count) host->release(host, run->held[--run->held_count]);
    run->queue.count = run->queue.word_count = 0;
    run->first_irrevocable = RUSH_LONGEST_QUEUE;
    run->waiting_bytes = 0;
}

static rush_replay *replay_for(const gpu_run *run) {
    rush_cuda_program *program = run->program;
    rush_cuda_step *step = run->first_queued;
    if (program->uses_graphs && !step->replay) {
        step->replay = RUSH_NEW(&program->arena, rush_replay, 1);
        RUSH_PUSH(&program->arena, program->replays, step->replay);
    }
    return step->replay;
}

static rush_status flush(gpu_run *run) {
    if (!run->queue.count) return RUSH_OK;
    CUstream stream;
    if (!run->program->host->stream(run->frame->host, &stream)) return RUSH_HOST_FAILED;
    if (!rush_gpu_enter(run->program->gpu, &run->error)) return driver_failure(run);
    int started;
    bool launched = rush_queue_launch(&run->queue, stream, replay_for(run), &started, &run->error);
    rush_gpu_leave();
    run->spoiled |= started > run->first_irrevocable;
    forget_queue(run);
    return launched ? RUSH_OK : driver_failure(run);
}

/* Launches ------------------------------------------------------------------------------------- */

static int64_t count_of(const rush_dims *sizes, const rush_number *values) {
    int64_t count = 1;
    for (int d = 0; d < sizes->rank; d++) count *= rush_value(sizes->at[d], values).i;
    return count;
}

/* False if the kernel would touch a tensor that is not on this GPU. */
static bool fill_arguments(const rush_frame *frame, const rush_cuda_step *step,
                           rush_number *words) {
    bool works = count_of(&step->kernel->extents, frame->values);
    for (int k = 0; k < step->source.pointers.count; k++) {
        const rush_statement *access = step->source.pointers.items[k];
        char *data = frame->cells[step->cells[k]].data;
        if (!data && works && access->op != RUSH_OP_NONZERO) return false;
        int64_t offset = rush_value(access->offset, frame->values).i;
        words++->i = (int64_t)(intptr_t)data + offset * rush_dtype_size(access->dtype);
    }
    RUSH_EACH (number, step->source.numbers) *words++ = rush_value(*number, frame->values);
    return true;
}

static rush_status enqueue(gpu_run *run, rush_cuda_step *step) {
    const rush_cuda_source *source = &step->source;
    rush_frame *frame = run->frame;
    int64_t rows = count_of(&source->rows, frame->values);
    if (!rows) return RUSH_OK;
    rush_status status =
        rush_queue_has_room(&run->queue, 2) && run->held_count < MOST_HELD ? RUSH_OK : flush(run);
    if (status != RUSH_OK) return status;
    rush_array partials = {NULL, RUSH_I64, 1, {rows * source->splits * source->partials}, {1}};
    if (source->splits > 1) {
        run->held[run->held_count] = frame->host->allocate(frame->host, &partials);
        if (!run->held[run->held_count]) return RUSH_NO_MEMORY;
        run->held_count++;
    }
    if (!run->queue.count) run->first_queued = step;
    if (step->irrevocable)
        run->first_irrevocable = RUSH_MIN(run->first_irrevocable, run->queue.count);
    int64_t blocks = (rows - 1) / source->rows_per_block + 1;
    int count = rush_cuda_argument_count(source);
    for (int second = 0; second <= (source->splits > 1); second++) {
        rush_number *words = rush_queue_add(
            &run->queue, step->function, (unsigned)RUSH_MIN(blocks, RUSH_CUDA_MOST_BLOCKS),
            (unsigned)(second ? source->second_splits : source->splits), count);
        if (!fill_arguments(frame, step, words)) {
            rush_fail(&run->error, RUSH_BAD_GRAPH, "a kernel is given memory of another device");
            return driver_failure(run);
        }
        if (source->splits == 1) continue;
        words[count - 2].i = (int64_t)(intptr_t)partials.data;
        words[count - 1].i = second;
    }
    return RUSH_OK;
}

/* Other steps ---------------------------------------------------------------------------------- */

/* Waits for what has been launched. With an `item`, that is first copied to `*bytes`. */
static rush_status wait_for_gpu(gpu_run *run, const rush_array *item, rush_number *bytes) {
    rush_host *host = run->frame->host;
    rush_error *error = &run->error;
    CUstream stream;
    if (!run->program->host->stream(host, &stream)) return RUSH_HOST_FAILED;
    if (!rush_gpu_enter(run->program->gpu, error)) return driver_failure(run);
    host->step_aside(host);
    bool copied =
        !item || RUSH_CUDA_CALL(error, cuMemcpyDtoHAsync, bytes, (CUdeviceptr)(uintptr_t)item->data,
                                (size_t)rush_dtype_size(item->dtype), stream);
    bool done = copied && RUSH_CUDA_CALL(error, cuStreamSynchronize, stream);
    rush_gpu_leave();
    return done ? RUSH_OK : driver_failure(run);
}

static rush_status read_item(gpu_run *run, const rush_step *step) {
    rush_array item;
    rush_number bytes = {0};
    rush_place_array(run->frame, step->inputs, &item);
    rush_status status = wait_for_gpu(run, &item, &bytes);
    run->frame->values[step->node->binds->id] = rush_element_read((const char *)&bytes, item.dtype);
    return status;
}

/* On a GPU any launch or allocation may fail, so a generator is always saved. */
static rush_status draw(const gpu_run *run, const rush_step *step) {
    rush_frame *frame = run->frame;
    const rush_node *node = step->node;
    rush_step save = {.kind = RUSH_STEP_SAVE_GENERATOR, .number = (int)node->attrs[0]};
    rush_status status = rush_run_step(frame, &save);
    if (status != RUSH_OK) return status;
    if (!rush_op_is(node->op, RUSH_GPU_ONLY)) return rush_run_step(frame, step);
    const rush_cuda_host *host = run->program->host;
    void *generator = frame->generators[save.number].state;
    int64_t *bound = &frame->values[node->binds->id].i;
    bool drawn = node->op == RUSH_OP_SEED
                     ? host->seed(frame->host, generator, bound)
                     : host->reserve(frame->host, generator,
                                     rush_value(node->exprs[0], frame->values).i, bound);
    return drawn ? RUSH_OK : RUSH_HOST_FAILED;
}

static rush_status take_node(gpu_run *run, const rush_step *step) {
    rush_op op = step->node->op;
    if (rush_op_is(op, RUSH_DRAWS)) return draw(run, step);
    rush_status status = op == RUSH_OP_REQUIRE ? RUSH_OK : flush(run);
    if (status != RUSH_OK) return status;
    return op == RUSH_OP_ITEM ? read_item(run, step) : rush_run_step(run->frame, step);
}

static rush_status take_memory_step(gpu_run *run, const rush_step *step) {
    rush_frame *frame = run->frame;
    rush_cell *cell = &frame->cells[step->result.cell];
    bool waits = step->kind == RUSH_STEP_SAVE_GENERATOR;
    if (step->kind == RUSH_STEP_ALLOCATE) {
        const rush_window *shape = step->result.window;
        run->waiting_bytes +=
            count_of(&shape->sizes, frame->values) * rush_dtype_size(shape->dtype);
        /* While an irrevocable launch waits, running out of memory does no harm. */
        waits =
            run->waiting_bytes < MOST_WAITING_BYTES || run->first_irrevocable < run->queue.count;
    } else if (step->kind == RUSH_STEP_RELEASE && run->queue.count && run->held_count < MOST_HELD) {
        if (cell->owned) run->held[run->held_count++] = cell->handle;
        cell->owned = false;
        return RUSH_OK;
    }
    rush_status status = waits ? RUSH_OK : flush(run);
    if (status != RUSH_OK) return status;
    return (step->kind == RUSH_STEP_SAVE ? rush_run_host_save : rush_run_step)(frame, step);
}

/* Puts the whole target of a scatter aside, since its indices are on the GPU. */
static rush_status save_target(gpu_run *run, const rush_step *step) {
    return take_memory_step(run, &(rush_step){.kind = RUSH_STEP_SAVE, .result = step->result});
}

static rush_status take_step(gpu_run *run, const rush_step *step, rush_cuda_step *own) {
    if (!rush_evaluate_all(run->frame, &step->evaluate) ||
        !rush_evaluate_all(run->frame, &own->evaluate))
        return RUSH_CHECK_FAILED;
    if (own->skipped) return RUSH_OK;
    if (!own->kernel) return step->node ? take_node(run, step) : take_memory_step(run, step);
    rush_status status = step->undoable && !own->irrevocable ? save_target(run, step) : RUSH_OK;
    return status == RUSH_OK ? enqueue(run, own) : status;
}

static rush_status take_timed_step(gpu_run *run, const rush_step *step, rush_cuda_step *own) {
    double start = rush_seconds();
    rush_status status = take_step(run, step, own);
    if (status == RUSH_OK) status = flush(run);
    if (status == RUSH_OK) status = wait_for_gpu(run, NULL, NULL);
    rush_add_lap(rush_thread_stopwatch, step, rush_seconds() - start);
    return status;
}

rush_status rush_cuda_run(rush_device *device, rush_frame *frame, const rush_plan *plan) {
    rush_scratch_mark mark = rush_scratch_save();
    gpu_run *run = rush_scratch_take(sizeof *run);
    if (!run) return RUSH_NO_MEMORY;
    run->program = (rush_cuda_program *)device;
    run->frame = frame;
    run->held_count = 0;
    run->spoiled = run->driver_failed = false;
    forget_queue(run);
    rush_status status = RUSH_OK;
    for (int k = 0; status == RUSH_OK && k < plan->steps.count; k++)
        status = (rush_thread_stopwatch ? take_timed_step : take_step)(
            run, &plan->steps.items[k], (rush_cuda_step *)plan->device_plan + k);
    if (status == RUSH_OK) status = flush(run);
    forget_queue(run);
    if (status != RUSH_OK && (run->driver_failed || run->spoiled))
        run->program->host->report(frame->host, run->driver_failed ? run->error.message : NULL,
                                   run->spoiled);
    rush_scratch_restore(mark);
    return status;
}
