// A double of NVIDIA's driver and of NVRTC. A "cubin" is a library that the C++ compiler has built
// from the kernels' own text, and a launch runs it on the CPU.
#include <dlfcn.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "cuda/api.h"
#include "memory.hpp"
#define EMULATION_DECLARATIONS_ONLY
#include "emulation.hpp"

enum { INVALID_VALUE = 1, INVALID_CONTEXT = 201, NOT_FOUND = 500, ASSERTED = 710, FAILED = 719 };
enum { BLOCK = 256, WARP = 32, STACK = 64 << 10 };

// Blocks, barriers and shuffles -------------------------------------------------------------------

emulated_index threadIdx, blockIdx, gridDim;

namespace {
enum wait { READY, FOR_WARP, FOR_BLOCK, FINISHED };

struct fiber {
    jmp_buf place;
    bool started;
    wait waits;
    unsigned exchanges;
} fibers[BLOCK];

jmp_buf scheduler;
unsigned long long exchanged[2][BLOCK];
void (*entry)(const void *);
const void *entry_words;
bool has_waited;
CUresult lasting_error;

void pause_thread(wait reason) {
    fibers[threadIdx.x].waits = reason;
    has_waited |= reason != FINISHED;
    if (!_setjmp(fibers[threadIdx.x].place)) _longjmp(scheduler, 1);
}

void live() {
    for (;;) {
        entry(entry_words);
        pause_thread(FINISHED);
    }
}

void resume(unsigned thread) {
    threadIdx.x = thread;
    if (_setjmp(scheduler)) return;
    if (fibers[thread].started) _longjmp(fibers[thread].place, 1);
    fibers[thread].started = true;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {.ss_sp = malloc(STACK), .ss_flags = 0, .ss_size = STACK};
    makecontext(&context, live, 0);
    setcontext(&context);
}

bool all_wait(wait reason, unsigned first, unsigned count) {
    for (unsigned thread = first; thread < first + count; thread++)
        if (fibers[thread].waits != reason) return false;
    return true;
}

// Each warp runs as far ahead as it can, and the last one first, which shows up a missing barrier.
// False if some thread misses a barrier or a shuffle that the others wait at.
bool run_block() {
    for (fiber &each : fibers) each.exchanges = 0;
    do {
        for (int first = BLOCK - WARP; first >= 0; first -= WARP) {
            do {
                for (int lane = WARP - 1; lane >= 0; lane--) resume(first + lane);
            } while (all_wait(FOR_WARP, first, WARP));
        }
    } while (all_wait(FOR_BLOCK, 0, BLOCK));
    return all_wait(FINISHED, 0, BLOCK);
}
} // namespace

void __syncthreads() { pause_thread(FOR_BLOCK); }

const unsigned long long *emulated_exchange(unsigned long long bits) {
    unsigned long long *words = exchanged[fibers[threadIdx.x].exchanges++ % 2];
    words[threadIdx.x] = bits;
    pause_thread(FOR_WARP);
    return &words[threadIdx.x / WARP * WARP];
}

void emulated_assert(bool holds) {
    if (!holds) lasting_error = ASSERTED;
}

// What the tests see and set ----------------------------------------------------------------------

namespace {
std::map<std::string, long> counts, countdowns;
std::string sabotage[2];
thread_local std::vector<CUcontext> contexts;
CUstream last_stream;
CUstreamCaptureStatus capture_status;

CUresult begin(const char *name, bool needs_context) {
    counts[name]++;
    if (countdowns.count(name) && countdowns[name]-- == 0) return FAILED;
    return needs_context && contexts.empty() ? INVALID_CONTEXT : needs_context ? lasting_error : 0;
}
} // namespace

#define BEGIN(needs_context)                                                                       \
    if (CUresult failure = begin(__func__, needs_context)) return failure

extern "C" {
long double_count(const char *name) { return counts[name]; }
void *double_last_stream() { return last_stream; }
void double_fail(const char *name, long after) { countdowns[name] = after; }
void double_capture(int on) { capture_status = on; }
unsigned double_lasting_error() { return lasting_error; }
long double_contexts() { return contexts.size(); }

// Makes the compiler faulty: it reads `wrong` wherever a kernel or its prelude says `right`.
void double_sabotage(const char *right, const char *wrong) {
    sabotage[0] = right, sabotage[1] = wrong;
}

void double_reset() {
    counts.clear();
    countdowns.clear();
    sabotage[0].clear();
    lasting_error = capture_status = 0;
}
}

// The driver --------------------------------------------------------------------------------------

struct CUctx_st {
} primary_contexts[2];

struct CUmod_st {
    void *library;
    CUcontext context;
};

struct CUfunc_st {
    void (*enter)(const void *);
    int words;
    CUcontext context;
};

struct CUgraphNode_st {
    CUfunction function;
    unsigned x, y;
    std::vector<unsigned long long> words;
    size_t number;
};

struct CUgraph_st {
    std::vector<CUgraphNode_st *> nodes;
};

struct CUgraphExec_st {
    std::vector<CUgraphNode_st> nodes;
};

namespace {
CUresult describe(const rush_cuda_node &given, CUgraphNode_st *node) {
    if (given.function->context != contexts.back()) return INVALID_CONTEXT;
    if (given.block[0] != BLOCK || given.block[1] * given.block[2] * given.grid[2] != 1 ||
        !given.grid[0] || !given.grid[1] || given.grid[1] > 65535 || given.extra)
        return INVALID_VALUE;
    const auto *words = static_cast<const unsigned long long *>(given.parameters[0]);
    *node = {given.function,
             given.grid[0],
             given.grid[1],
             {words, words + given.function->words},
             node->number};
    return 0;
}

// As on a GPU, a kernel's failure shows only in later calls.
void run(CUgraphNode_st node, CUstream stream) {
    counts["kernels"]++;
    last_stream = stream;
    for (unsigned long long &word : node.words) word = reachable(word);
    entry = node.function->enter;
    entry_words = node.words.data();
    gridDim = {node.x, node.y};
    has_waited = false;
    for (unsigned block = node.x * node.y; block-- && !lasting_error;) {
        blockIdx = {block % node.x, block / node.x};
        if (has_waited || block + 1 == node.x * node.y) {
            if (!run_block()) abort();
        } else {
            for (threadIdx.x = BLOCK; threadIdx.x--;) entry(entry_words);
        }
    }
}
} // namespace

extern "C" {
#define AS_DRIVER_PROTOTYPE(name, ending, ...) CUresult name##ending(__VA_ARGS__);
#define AS_NVRTC_PROTOTYPE(name, ending, ...) nvrtcResult name##ending(__VA_ARGS__);
RUSH_DRIVER_FUNCTIONS(AS_DRIVER_PROTOTYPE)
RUSH_NVRTC_FUNCTIONS(AS_NVRTC_PROTOTYPE)

CUresult cuInit(unsigned) { return begin(__func__, false); }
CUresult cuCtxSynchronize() { return begin(__func__, true); }
CUresult cuGetExportTable(const void **, const void *) { return NOT_FOUND; } // the real NVRTC asks
CUresult cuStreamSynchronize(CUstream) { return begin(__func__, true); }

CUresult cuGetErrorName(CUresult error, const char **name) {
    *name = error == ASSERTED ? "CUDA_ERROR_ASSERT"
            : error == FAILED ? "CUDA_ERROR_LAUNCH_FAILED"
                              : nullptr;
    return *name ? 0 : INVALID_VALUE;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    *device = ordinal;
    return begin(__func__, false);
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice) {
    *value = std::map<unsigned, int>{{RUSH_CUDA_PROCESSORS, 2},
                                     {RUSH_CUDA_THREADS_PER_PROCESSOR, 768},
                                     {RUSH_CUDA_MAJOR, 9},
                                     {RUSH_CUDA_MINOR, 0}}
                 .at(attribute);
    return begin(__func__, false);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    *context = &primary_contexts[device];
    return begin(__func__, false);
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
    BEGIN(false);
    contexts.push_back(context);
    return 0;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
    *context = contexts.at(contexts.size() - 1);
    contexts.pop_back();
    return 0;
}

// An image is its size and then the library. One from the real NVRTC is only counted.
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    BEGIN(true);
    if (memcmp(image, "\177ELF", 4) == 0) return counts["real cubins"]++, INVALID_VALUE;
    const size_t *size = static_cast<const size_t *>(image);
    int file = memfd_create("cubin", MFD_CLOEXEC);
    if (write(file, size + 1, *size) != (ssize_t)*size) return INVALID_VALUE;
    *module = new CUmod_st{dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW),
                           contexts.back()};
    return (*module)->library ? 0 : INVALID_VALUE;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    BEGIN(true);
    void *enter = dlsym(module->library, (std::string("enter_") + name).c_str());
    if (!enter) return NOT_FOUND;
    int words = *static_cast<int *>(dlsym(module->library, (std::string("words_") + name).c_str()));
    *function =
        new CUfunc_st{reinterpret_cast<void (*)(const void *)>(enter), words, module->context};
    return 0;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
    BEGIN(true);
    *address = unreachable(reinterpret_cast<CUdeviceptr>(malloc(size)));
    return size ? 0 : INVALID_VALUE;
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr target, const void *source, size_t size) {
    BEGIN(true);
    if (reachable(target) == target) return INVALID_VALUE;
    memcpy(reinterpret_cast<void *>(reachable(target)), source, size);
    return 0;
}

CUresult cuMemcpyDtoHAsync_v2(void *target, CUdeviceptr source, size_t size, CUstream stream) {
    BEGIN(true);
    if (reachable(source) == source) return INVALID_VALUE;
    last_stream = stream;
    memcpy(target, reinterpret_cast<void *>(reachable(source)), size);
    return 0;
}

CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus *status) {
    *status = capture_status;
    return begin(__func__, true);
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned width,
                        unsigned height, unsigned depth, unsigned shared, CUstream stream,
                        void **parameters, void **extra) {
    BEGIN(true);
    CUgraphNode_st node{};
    CUresult failure =
        describe({function, {x, y, z}, {width, height, depth}, shared, parameters, extra}, &node);
    if (!failure) run(node, stream);
    return failure;
}

CUresult cuGraphCreate(CUgraph *graph, unsigned) {
    BEGIN(true);
    *graph = new CUgraph_st;
    return 0;
}

// Only a chain keeps the launches in order.
CUresult cuGraphAddKernelNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                                 size_t count, const CUDA_KERNEL_NODE_PARAMS *given) {
    BEGIN(true);
    if (count != !graph->nodes.empty() || (count && *after != graph->nodes.back()))
        return INVALID_VALUE;
    *node = new CUgraphNode_st{.number = graph->nodes.size()};
    graph->nodes.push_back(*node);
    return describe(*reinterpret_cast<const rush_cuda_node *>(given), *node);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long) {
    BEGIN(true);
    *executable = new CUgraphExec_st;
    for (CUgraphNode node : graph->nodes) (*executable)->nodes.push_back(*node);
    return 0;
}

CUresult cuGraphExecKernelNodeSetParams_v2(CUgraphExec executable, CUgraphNode node,
                                           const CUDA_KERNEL_NODE_PARAMS *given) {
    BEGIN(true);
    return describe(*reinterpret_cast<const rush_cuda_node *>(given),
                    &executable->nodes.at(node->number));
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    BEGIN(true);
    if (capture_status) return INVALID_VALUE;
    for (const CUgraphNode_st &node : executable->nodes) run(node, stream);
    return 0;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    delete executable;
    return begin(__func__, false);
}

CUresult cuGraphDestroy(CUgraph graph) {
    for (CUgraphNode node : graph->nodes) delete node;
    delete graph;
    return begin(__func__, false);
}
}

// NVRTC -------------------------------------------------------------------------------------------

struct nvrtc_program {
    std::string source, log, library;
};

static std::string contents(const std::string &path) {
    std::ostringstream text;
    text << std::ifstream(path, std::ios::binary).rdbuf();
    return text.str();
}

static std::string with_entries(const std::string &source) {
    std::string entries;
    for (size_t at = 0; (at = source.find("\nKERNEL ", at)) != std::string::npos; at++) {
        size_t name = at + strlen("\nKERNEL "), count = source.find('<', name) + 1;
        entries += "ENTRY(" + source.substr(name, source.find('(', name) - name) + ", " +
                   std::to_string(atoi(&source[count])) + ")\n";
    }
    return source +
           "#define ENTRY(name, count) extern \"C\" { int words_##name = count; "
           "void enter_##name(arguments<count> *given) { name(*given); } }\n" +
           entries;
}

extern "C" {
nvrtcResult nvrtcVersion(int *major, int *minor) { return *major = 99, *minor = 0; }

nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *, int,
                               const char *const *, const char *const *) {
    *program = new nvrtc_program{source};
    return 0;
}

// Each source stays in $DOUBLE_FOLDER, for the real NVRTC to compile afterwards.
nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int, const char *const *) {
    static int serial;
    program->log = "the double was told to fail\nand says no more";
    BEGIN(false);
    std::string stem =
        getenv("DOUBLE_FOLDER") + ("/" + std::to_string(getpid()) + "_") + std::to_string(serial++);
    std::string source = program->source;
    std::ofstream(stem + ".cu") << source;
    for (size_t at = 0;
         !sabotage[0].empty() && (at = source.find(sabotage[0], at)) != std::string::npos;
         at += sabotage[1].size())
        source.replace(at, sabotage[0].size(), sabotage[1]);
    std::ofstream(stem + ".cpp") << with_entries(source);
    setenv("DOUBLE_STEM", stem.c_str(), 1);
    int failed =
        system("c++ -w -pipe -shared -fPIC -nostdlib -ffp-contract=off -fno-exceptions "
               "-include \"$DOUBLE_EMULATION\" \"$DOUBLE_STEM.cpp\" -o \"$DOUBLE_STEM.so\" "
               "2> \"$DOUBLE_STEM.log\"");
    program->log = contents(stem + ".log");
    program->library = contents(stem + ".so");
    return failed ? 6 : 0;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t *size) {
    *size = program->log.size() + 1;
    return 0;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char *log) {
    strcpy(log, program->log.c_str());
    return 0;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *size) {
    *size = sizeof *size + program->library.size();
    return 0;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char *cubin) {
    size_t size = program->library.size();
    memcpy(cubin, &size, sizeof size);
    memcpy(cubin + sizeof size, program->library.data(), size);
    return 0;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program) {
    delete *program;
    return 0;
}
}
