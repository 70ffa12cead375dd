// Compiles only if src/cuda/api.h agrees with the toolkit's own headers.
#include <cuda.h>
#include <nvrtc.h>

#include <cstddef>
#include <string_view>
#include <type_traits>

#include "cuda/api.h"

#define EXPANDED(name) #name
#define CHECK(name, ending, ...)                                                                   \
    static_assert(std::is_same_v<decltype(&name), decltype(rush_cuda.name)>);                      \
    static_assert(std::string_view(SYMBOL(name)) == #name #ending);
#define SYMBOL(name) EXPANDED(name)
RUSH_DRIVER_FUNCTIONS(CHECK)
RUSH_NVRTC_FUNCTIONS(CHECK)

// What api.h takes these for when it is read without the headers.
static_assert(sizeof(CUresult) == sizeof(unsigned) && sizeof(nvrtcResult) == sizeof(unsigned));
static_assert(sizeof(CUdevice_attribute) == sizeof(unsigned));
static_assert(sizeof(CUstreamCaptureStatus) == sizeof(unsigned));
static_assert(std::is_same_v<CUdevice, int> && std::is_same_v<CUdeviceptr, unsigned long long>);
static_assert(CUDA_SUCCESS == 0 && NVRTC_SUCCESS == 0 && CU_STREAM_CAPTURE_STATUS_NONE == 0);

static_assert(+RUSH_CUDA_PROCESSORS == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
static_assert(+RUSH_CUDA_THREADS_PER_PROCESSOR ==
              CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
static_assert(+RUSH_CUDA_MAJOR == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(+RUSH_CUDA_MINOR == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);

#define SAME_PLACE(ours, theirs)                                                                   \
    static_assert(offsetof(rush_cuda_node, ours) == offsetof(CUDA_KERNEL_NODE_PARAMS, theirs));
static_assert(sizeof(rush_cuda_node) == sizeof(CUDA_KERNEL_NODE_PARAMS));
SAME_PLACE(function, func)
SAME_PLACE(grid, gridDimX)
SAME_PLACE(block, blockDimX)
SAME_PLACE(shared_bytes, sharedMemBytes)
SAME_PLACE(parameters, kernelParams)
SAME_PLACE(extra, extra)
SAME_PLACE(library_kernel, kern)
SAME_PLACE(context, ctx)
