/* The few functions of NVIDIA's driver and of NVRTC that are called. Nothing links to either, and
 * their headers are not needed to build; a test holds these declarations against them. */
#ifndef RUSH_CUDA_API_H
#define RUSH_CUDA_API_H

#include "rushlight.h"

#ifndef CUDA_VERSION
typedef unsigned CUresult, CUdevice_attribute, CUstreamCaptureStatus, nvrtcResult;
typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUstream_st *CUstream;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphNode_st *CUgraphNode;
typedef struct CUgraphExec_st *CUgraphExec;
typedef struct CUDA_KERNEL_NODE_PARAMS_v2_st CUDA_KERNEL_NODE_PARAMS;
typedef struct nvrtc_program *nvrtcProgram;
#endif

/* CUDA_KERNEL_NODE_PARAMS. */
typedef struct {
    CUfunction function;
    unsigned grid[3], block[3], shared_bytes;
    void **parameters, **extra;
    void *library_kernel, *context;
} rush_cuda_node;

enum {
    RUSH_CUDA_PROCESSORS = 16,
    RUSH_CUDA_THREADS_PER_PROCESSOR = 39,
    RUSH_CUDA_MAJOR = 75,
    RUSH_CUDA_MINOR = 76,
};

/* clang-format off */
/*    name in the header      its symbol's ending   parameters */
#define RUSH_DRIVER_FUNCTIONS(X)                                                                   \
    X(cuInit,                         ,             unsigned)                                      \
    X(cuGetErrorName,                 ,             CUresult, const char **)                       \
    X(cuDeviceGet,                    ,             CUdevice *, int)                               \
    X(cuDeviceGetAttribute,           ,             int *, CUdevice_attribute, CUdevice)           \
    X(cuDevicePrimaryCtxRetain,       ,             CUcontext *, CUdevice)                         \
    X(cuCtxPushCurrent,               _v2,          CUcontext)                                     \
    X(cuCtxPopCurrent,                _v2,          CUcontext *)                                   \
    X(cuCtxSynchronize,               ,             void)                                          \
    X(cuModuleLoadData,               ,             CUmodule *, const void *)                      \
    X(cuModuleGetFunction,            ,             CUfunction *, CUmodule, const char *)          \
    X(cuMemAlloc,                     _v2,          CUdeviceptr *, size_t)                         \
    X(cuMemcpyHtoD,                   _v2,          CUdeviceptr, const void *, size_t)             \
    X(cuMemcpyDtoHAsync,              _v2,          void *, CUdeviceptr, size_t, CUstream)         \
    X(cuStreamSynchronize,            ,             CUstream)                                      \
    X(cuStreamIsCapturing,            ,             CUstream, CUstreamCaptureStatus *)             \
    X(cuLaunchKernel,                 ,             CUfunction, unsigned, unsigned, unsigned,      \
                                                    unsigned, unsigned, unsigned, unsigned,        \
                                                    CUstream, void **, void **)                    \
    X(cuGraphCreate,                  ,             CUgraph *, unsigned)                           \
    X(cuGraphAddKernelNode,           _v2,          CUgraphNode *, CUgraph, const CUgraphNode *,   \
                                                    size_t, const CUDA_KERNEL_NODE_PARAMS *)       \
    X(cuGraphInstantiate,             WithFlags,    CUgraphExec *, CUgraph, unsigned long long)    \
    X(cuGraphExecKernelNodeSetParams, _v2,          CUgraphExec, CUgraphNode,                      \
                                                    const CUDA_KERNEL_NODE_PARAMS *)               \
    X(cuGraphLaunch,                  ,             CUgraphExec, CUstream)                         \
    X(cuGraphExecDestroy,             ,             CUgraphExec)                                   \
    X(cuGraphDestroy,                 ,             CUgraph)

#define RUSH_NVRTC_FUNCTIONS(X)                                                                    \
    X(nvrtcVersion,                   ,             int *, int *)                                  \
    X(nvrtcCreateProgram,             ,             nvrtcProgram *, const char *, const char *,    \
                                                    int, const char *const *, const char *const *) \
    X(nvrtcCompileProgram,            ,             nvrtcProgram, int, const char *const *)        \
    X(nvrtcGetProgramLogSize,         ,             nvrtcProgram, size_t *)                        \
    X(nvrtcGetProgramLog,             ,             nvrtcProgram, char *)                          \
    X(nvrtcGetCUBINSize,              ,             nvrtcProgram, size_t *)                        \
    X(nvrtcGetCUBIN,                  ,             nvrtcProgram, char *)                          \
    X(nvrtcDestroyProgram,            ,             nvrtcProgram *)
/* clang-format on */

#define RUSH_AS_DRIVER_FIELD(name, ending, ...) CUresult (*name)(__VA_ARGS__);
#define RUSH_AS_NVRTC_FIELD(name, ending, ...) nvrtcResult (*name)(__VA_ARGS__);
typedef struct {
    RUSH_DRIVER_FUNCTIONS(RUSH_AS_DRIVER_FIELD)
    RUSH_NVRTC_FUNCTIONS(RUSH_AS_NVRTC_FIELD)
} rush_cuda_functions;

extern rush_cuda_functions rush_cuda;

/* Fills in rush_cuda. `nvrtc` is a name for dlopen. */
bool rush_cuda_find_functions(const char *nvrtc, rush_error *error);

/* Whether the call succeeded. If not, `error` names it and what it returned. */
#define RUSH_CUDA_CALL(error, name, ...)                                                           \
    rush_cuda_succeeded(rush_cuda.name(__VA_ARGS__), #name, error)
bool rush_cuda_succeeded(CUresult result, const char *name, rush_error *error);

#endif
