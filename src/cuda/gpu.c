#include "cuda/gpu.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "codegen/cache.h"
#include "cuda/print.h"

bool rush_gpu_open(rush_gpu *gpu, int ordinal, const char *nvrtc, rush_error *error) {
    CUdevice device;
    int major, minor, processors, threads;
    int version[2] = {0};
    if (!rush_cuda_find_functions(nvrtc, error) || !RUSH_CUDA_CALL(error, cuInit, 0) ||
        !RUSH_CUDA_CALL(error, cuDeviceGet, &device, ordinal) ||
        !RUSH_CUDA_CALL(error, cuDeviceGetAttribute, &major, RUSH_CUDA_MAJOR, device) ||
        !RUSH_CUDA_CALL(error, cuDeviceGetAttribute, &minor, RUSH_CUDA_MINOR, device) ||
        !RUSH_CUDA_CALL(error, cuDeviceGetAttribute, &processors, RUSH_CUDA_PROCESSORS, device) ||
        !RUSH_CUDA_CALL(error, cuDeviceGetAttribute, &threads, RUSH_CUDA_THREADS_PER_PROCESSOR,
                        device) ||
        !RUSH_CUDA_CALL(error, cuDevicePrimaryCtxRetain, &gpu->context, device))
        return false;
    rush_cuda.nvrtcVersion(&version[0], &version[1]);
    gpu->architecture = 10 * major + minor;
    gpu->resident_threads = (int64_t)processors * (threads - threads % RUSH_CUDA_BLOCK);
    gpu->toolchain = rush_hash_bytes((uint64_t)gpu->architecture, version, sizeof version);
    gpu->toolchain = rush_hash_bytes(gpu->toolchain, rush_cuda_prelude, strlen(rush_cuda_prelude));
    return true;
}

bool rush_gpu_enter(const rush_gpu *gpu, rush_error *error) {
    return RUSH_CUDA_CALL(error, cuCtxPushCurrent, gpu->context);
}

void rush_gpu_leave(void) {
    CUcontext left;
    rush_cuda.cuCtxPopCurrent(&left);
}

/* Kernels -------------------------------------------------------------------------------------- */

typedef struct {
    char name[40];
    CUfunction function;
    bool pending; /* this call is to compile it */
} known_kernel;

static bool same_name(const void *item, const void *wanted) {
    return strcmp(((const known_kernel *)item)->name, wanted) == 0;
}

static known_kernel *entry_for(rush_gpu *gpu, const char *text) {
    size_t length = strlen(text);
    uint64_t first = rush_hash_bytes(gpu->toolchain, text, length);
    uint64_t second = rush_hash_bytes(~gpu->toolchain, text + 1, length - 1);
    known_kernel wanted = {0};
    (void)snprintf(wanted.name, sizeof wanted.name, "rush_%016" PRIx64 "%016" PRIx64, first,
                   second);
    known_kernel *entry = rush_table_find(&gpu->kernels, first, same_name, wanted.name);
    if (entry) return entry;
    entry = rush_arena_copy(&gpu->arena, &wanted, sizeof wanted);
    rush_table_add(&gpu->arena, &gpu->kernels, first, entry);
    return entry;
}

/* Binds each kernel that the cubin holds and that has no function yet. */
static bool load_cubin(const char *cubin, known_kernel *const *entries, int count,
                       rush_error *error) {
    CUmodule module;
    if (!RUSH_CUDA_CALL(error, cuModuleLoadData, &module, cubin)) return false;
    for (int k = 0; k < count; k++) {
        CUfunction function;
        if (!entries[k]->function &&
            RUSH_CUDA_CALL(error, cuModuleGetFunction, &function, module, entries[k]->name))
            entries[k]->function = function;
    }
    return true;
}

static void explain_failure(nvrtcProgram program, nvrtcResult result, rush_error *error) {
    size_t size = 0;
    rush_cuda.nvrtcGetProgramLogSize(program, &size);
    char *log = rush_allocate(size + 1);
    rush_cuda.nvrtcGetProgramLog(program, log);
    rush_fail(error, RUSH_NO_COMPILER, "NVRTC fails with error %u: %.*s", result,
              (int)strcspn(log, "\n"), log);
    free(log);
}

/* The cubin on the heap, or NULL. */
static char *compile(const rush_gpu *gpu, const char *source, size_t *size, rush_error *error) {
    char architecture[40];
    (void)snprintf(architecture, sizeof architecture, "--gpu-architecture=sm_%d",
                   gpu->architecture);
    const char *options[] = {architecture, "--disable-warnings"};
    nvrtcProgram program = NULL;
    char *cubin = NULL;
    nvrtcResult result =
        rush_cuda.nvrtcCreateProgram(&program, source, "rushlight.cu", 0, NULL, NULL);
    if (!result) result = rush_cuda.nvrtcCompileProgram(program, RUSH_COUNT_OF(options), options);
    if (!result) result = rush_cuda.nvrtcGetCUBINSize(program, size);
    if (!result) result = rush_cuda.nvrtcGetCUBIN(program, cubin = rush_allocate(*size + 1));
    if (result) explain_failure(program, result, error);
    rush_cuda.nvrtcDestroyProgram(&program);
    if (!result) return cubin;
    free(cubin);
    return NULL;
}

static void keep_in_cache(const char *cache, const char *cubin, size_t size,
                          known_kernel *const *entries, int count) {
    rush_path workshop;
    if (!rush_cache_workshop(cache, &workshop)) return;
    rush_path file = rush_path_of("%s/0.cubin", workshop.text);
    bool sealed = rush_write_file(file.text, "wbe", cubin, size) && rush_cache_seal(file.text);
    for (int k = 0; sealed && k < count; k++)
        if (entries[k]->pending) rush_cache_add(cache, entries[k]->name, file.text);
    rush_cache_remove_workshop(workshop.text);
}

static bool compile_missing(const rush_gpu *gpu, const char *cache, const char *const *texts,
                            known_kernel *const *entries, int count, int *runs, rush_error *error) {
    rush_writer source = {0};
    for (int k = 0; k < count; k++) {
        if (entries[k]->function || entries[k]->pending) continue;
        if (!source.length) rush_put(&source, "%s", rush_cuda_prelude);
        rush_cuda_define(&source, entries[k]->name, texts[k]);
        entries[k]->pending = true;
    }
    if (!source.length) return true;
    ++*runs;
    size_t size = 0;
    char *cubin = compile(gpu, source.text, &size, error);
    bool loaded = cubin && load_cubin(cubin, entries, count, error);
    if (loaded) keep_in_cache(cache, cubin, size, entries, count);
    free(cubin);
    free(source.text);
    return loaded;
}

bool rush_gpu_load(rush_gpu *gpu, const char *const *texts, CUfunction *functions, int count,
                   int *runs, rush_error *error) {
    rush_path cache = rush_cache_folder();
    if (!rush_cache_open(cache.text)) cache.text[0] = '\0';
    known_kernel **entries = (known_kernel **)rush_allocate(sizeof(void *) * (size_t)(count + 1));
    for (int k = 0; k < count; k++) entries[k] = entry_for(gpu, texts[k]);
    for (int k = 0; *cache.text && k < count; k++) {
        char *cubin = entries[k]->function ? NULL : rush_cache_read(cache.text, entries[k]->name);
        if (cubin) load_cubin(cubin, entries, count, error);
        free(cubin);
    }
    bool loaded = compile_missing(gpu, cache.text, texts, entries, count, runs, error);
    for (int k = 0; k < count; k++) {
        entries[k]->pending = false;
        functions[k] = entries[k]->function;
        loaded &= functions[k] != NULL;
    }
    free((void *)entries);
    return loaded;
}

/* Constants ------------------------------------------------------------------------------------ */

typedef struct {
    const void *bytes;
    size_t size;
    CUdeviceptr address;
} known_constant;

static bool same_bytes(const void *item, const void *wanted) {
    const known_constant *a = item;
    const known_constant *b = wanted;
    return a->size == b->size && memcmp(a->bytes, b->bytes, a->size) == 0;
}

bool rush_gpu_upload(rush_gpu *gpu, const void **bytes, size_t size, rush_error *error) {
    known_constant wanted = {*bytes, size, 0};
    uint64_t hash = rush_hash_bytes(0, *bytes, size);
    const known_constant *known = rush_table_find(&gpu->constants, hash, same_bytes, &wanted);
    if (!known) {
        /* The copy may return early, and any stream may be the one to read it. */
        if (!RUSH_CUDA_CALL(error, cuMemAlloc, &wanted.address, size) ||
            !RUSH_CUDA_CALL(error, cuMemcpyHtoD, wanted.address, *bytes, size) ||
            !RUSH_CUDA_CALL(error, cuCtxSynchronize))
            return false;
        wanted.bytes = rush_arena_copy(&gpu->arena, *bytes, size);
        known = rush_arena_copy(&gpu->arena, &wanted, sizeof wanted);
        rush_table_add(&gpu->arena, &gpu->constants, hash, known);
    }
    memcpy((void *)bytes, &known->address, sizeof known->address);
    return true;
}
