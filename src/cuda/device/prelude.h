/* What every CUDA kernel begins with. It needs no system header, since NVRTC has none. */
#include "cuda/device/types.h"

#include "cuda/device/arithmetic.h"
#include "cuda/device/narrow.h"
#include "cuda/device/philox.h"
#include "cuda/device/teamwork.h"
