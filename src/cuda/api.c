#include "cuda/api.h"

#include <dlfcn.h>

#include "support/text.h"

rush_cuda_functions rush_cuda;

static bool find(const char *library_name, const char *name, void *place, rush_error *error) {
    void *library = dlopen(library_name, RTLD_NOW | RTLD_LOCAL);
    *(void **)place = library ? dlsym(library, name) : NULL;
    if (*(void **)place) return true;
    rush_fail(error, RUSH_NO_COMPILER, "%s", dlerror());
    return false;
}

bool rush_cuda_find_functions(const char *nvrtc, rush_error *error) {
#define FIND(name, ending, ...)                                                                    \
    found = found && find(library, #name #ending, (void *)&functions.name, error);
    rush_cuda_functions functions;
    bool found = true;
    const char *library = "libcuda.so.1";
    RUSH_DRIVER_FUNCTIONS(FIND)
    library = nvrtc;
    RUSH_NVRTC_FUNCTIONS(FIND)
#undef FIND
    if (found) rush_cuda = functions;
    return found;
}

bool rush_cuda_succeeded(CUresult result, const char *name, rush_error *error) {
    if (!result) return true;
    const char *cause = NULL;
    rush_cuda.cuGetErrorName(result, &cause);
    rush_fail(error, RUSH_NO_COMPILER, "%s gives %s", name, cause ? cause : "an unknown error");
    return false;
}
