// What torch.cuda's Python calls in a CUDA build. These are pybind11's too, since a recording treats
// C functions by their kind.
#include <pybind11/pybind11.h>

extern "C" int pretend_current_device();
extern "C" void pretend_set_device(int index);

namespace {
struct Ampere {
    int major = 8, minor = 0, multi_processor_count = 2, max_threads_per_multi_processor = 768;
} ampere;

void extend(pybind11::module_ core, pybind11::module_ cuda) {
    core.def("_cuda_getDevice", pretend_current_device)
        .def("_cuda_setDevice", pretend_set_device)
        .def("_cuda_getDeviceCount", [] { return 2; })
        .def("_cuda_isInBadFork", [] { return false; })
        .def("_cuda_isCurrentStreamCapturing", [] { return false; });
#define FIELD(name) def_readonly(#name, &Ampere::name)
    pybind11::class_<Ampere>(cuda, "_PretendedProperties")
        .FIELD(major)
        .FIELD(minor)
        .FIELD(multi_processor_count)
        .FIELD(max_threads_per_multi_processor);
    cuda.def(
        "_get_device_properties", [](int) { return &ampere; },
        pybind11::return_value_policy::reference);
}
} // namespace

PYBIND11_MODULE(pretend_bindings, bindings) { bindings.def("extend", extend); }
