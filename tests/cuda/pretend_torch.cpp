// Gives a CPU build of PyTorch two "cuda" devices. Their operators are the CPU's, run on the same
// bytes under their true addresses. pretend_gpu.py adds the few whose results differ.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <torch/library.h>

#include "memory.hpp"

namespace {
using c10::Device;
using c10::DeviceIndex;
using c10::kCUDA;

thread_local DeviceIndex current_index;
long allocations_left = -1;

Device resolved(Device device) {
    return {kCUDA, device.has_index() ? device.index() : current_index};
}

void *moved(void *address, bool to_device) {
    return reinterpret_cast<void *>(
        (to_device ? unreachable : reachable)(reinterpret_cast<size_t>(address)));
}

// New memory holds rubbish, and a write just outside it ends the process.
struct Allocator : c10::Allocator {
    static constexpr size_t MARGIN = 64;

    static void release(void *block) {
        const char *bytes = static_cast<char *>(block);
        size_t size = *static_cast<size_t *>(block);
        for (size_t k = sizeof size; k < MARGIN; k++)
            if (bytes[k] != 0x5B || bytes[MARGIN + size + k - sizeof size] != 0x5B) abort();
        free(block);
    }

    c10::DataPtr allocate(size_t size) override {
        if (!size) return {nullptr, resolved(kCUDA)};
        TORCH_CHECK_WITH(OutOfMemoryError, allocations_left-- != 0, "CUDA out of memory");
        char *block = static_cast<char *>(aligned_alloc(MARGIN, (size / MARGIN + 3) * MARGIN));
        memset(block, 0x5B, std::min<size_t>(MARGIN + size, 1 << 20));
        memset(block + MARGIN + size, 0x5B, MARGIN);
        memcpy(block, &size, sizeof size);
        return {moved(block + MARGIN, true), block, release, resolved(kCUDA)};
    }

    void copy_data(void *, const void *, size_t) const override { abort(); }
} allocator;

struct Guard : c10::impl::NoOpDeviceGuardImpl<kCUDA> {
    Device exchangeDevice(Device device) const override {
        return {kCUDA, std::exchange(current_index, device.index())};
    }
    Device getDevice() const override { return resolved(kCUDA); }
    void setDevice(Device device) const override { current_index = device.index(); }
    void uncheckedSetDevice(Device device) const noexcept override { setDevice(device); }
    DeviceIndex deviceCount() const noexcept override { return 2; }
    c10::Stream getStream(Device device) const noexcept override {
        return c10::Stream(c10::Stream::DEFAULT, device);
    }
    c10::Stream getDefaultStream(Device device) const override { return getStream(device); }
    c10::Stream exchangeStream(c10::Stream stream) const noexcept override { return stream; }
    void record(void **, const c10::Stream &, DeviceIndex, c10::EventFlag) const override {}
    void block(void *, const c10::Stream &) const override {}
};

// As in CUDAGeneratorImpl, twins share the state but not the flag, which each setter clears.
struct Generator : c10::GeneratorImpl {
    std::shared_ptr<uint64_t[]> state; // the seed and the offset
    bool rnn_is_seeded = false;

    explicit Generator(DeviceIndex index,
                       std::shared_ptr<uint64_t[]> shared = std::make_shared<uint64_t[]>(2))
        : GeneratorImpl(Device(kCUDA, index), c10::DispatchKeySet(c10::DispatchKey::CUDA)),
          state(shared) {}
    void set_current_seed(uint64_t seed) override {
        state[0] = seed;
        set_offset(0);
    }
    void set_offset(uint64_t offset) override {
        TORCH_CHECK(offset % 4 == 0, "offset must be a multiple of 4");
        state[1] = offset;
        rnn_is_seeded = false;
    }
    c10::intrusive_ptr<GeneratorImpl> graphsafe_get_state() const override {
        return c10::make_intrusive<Generator>(device().index(), state);
    }
    uint64_t get_offset() const override { return state[1]; }
    uint64_t current_seed() const override { return state[0]; }
    uint64_t seed() override { return state[0]; }
    void set_state(const c10::TensorImpl &given) override {
        memcpy(state.get(), given.data(), sizeof(uint64_t[2]));
        rnn_is_seeded = false;
    }
    c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
        at::TensorBase bytes = at::detail::empty_cpu({sizeof(uint64_t[2])}, at::kByte);
        memcpy(bytes.data_ptr(), state.get(), bytes.nbytes());
        return bytes.getIntrusivePtr();
    }
    GeneratorImpl *clone_impl() const override { abort(); }
};

// The first generator that is made for a device becomes its default one.
at::Generator &default_generator(DeviceIndex index) {
    static auto *all = new at::Generator[2];
    return all[index < 0 ? current_index : index];
}

at::Generator new_generator(DeviceIndex index) {
    at::Generator made = at::make_generator<Generator>(index);
    if (!default_generator(index).defined()) default_generator(index) = made;
    return made;
}

// One call of a CPU operator on the device's tensors.
struct Crossing {
    Device device = resolved(kCUDA);
    bool results_stay = false, takes_cpu_tensors = false;
    std::vector<std::pair<at::Tensor, at::Tensor>> pairs; // the device's tensor, and the CPU's view

    static at::Tensor over(c10::Storage storage, const at::Tensor &like) {
        auto key = storage.device().is_cpu() ? c10::DispatchKey::CPU : c10::DispatchKey::CUDA;
        auto made = at::detail::make_tensor<c10::TensorImpl>(
            std::move(storage), c10::DispatchKeySet(key), like.dtype());
        made.unsafeGetTensorImpl()->set_sizes_and_strides(like.sizes(), like.strides(),
                                                          like.storage_offset());
        made._set_conj(like.is_conj());
        made._set_neg(like.is_neg());
        return made;
    }

    at::Tensor to_cpu(const at::Tensor &tensor) {
        if (!tensor.defined()) return tensor;
        if (tensor.is_cpu()) {
            TORCH_CHECK(takes_cpu_tensors || !tensor.dim(),
                        "Expected all tensors to be on the same device");
            return tensor;
        }
        TORCH_CHECK(takes_cpu_tensors || pairs.empty() || tensor.device() == device,
                    "Expected all tensors to be on the same device");
        device = tensor.device();
        c10::Storage storage;
        for (auto &[known, view] : pairs) {
            if (known.is_same(tensor)) return view;
            if (known.is_alias_of(tensor)) storage = view.storage();
        }
        if (!storage)
            storage =
                c10::Storage({}, tensor.storage().nbytes(),
                             c10::DataPtr(moved(tensor.storage().mutable_data(), false), c10::kCPU),
                             c10::GetCPUAllocator(), true);
        return pairs.emplace_back(tensor, over(storage, tensor)).second;
    }

    c10::DataPtr copied(const c10::Storage &storage) {
        c10::DeviceGuard guard(device);
        c10::DataPtr data = allocator.allocate(storage.nbytes());
        // A huge tensor is only ever empty, and stays untouched.
        if (data && storage.nbytes() < 1 << 28)
            memcpy(moved(data.get(), false), storage.data(), storage.nbytes());
        return data;
    }

    at::Tensor to_device(const at::Tensor &result) {
        if (!result.defined()) return result;
        for (auto &[known, view] : pairs)
            if (view.is_same(result)) return known;
        for (auto &[known, view] : pairs)
            if (view.is_alias_of(result)) return over(known.storage(), result);
        if (results_stay) return result;
        return over(
            c10::Storage({}, result.storage().nbytes(), copied(result.storage()), &allocator, true),
            result);
    }

    void follow_resizes() {
        for (auto &[known, view] : pairs) {
            if (view.storage().nbytes() != known.storage().nbytes()) {
                known.storage().set_data_ptr_noswap(copied(view.storage()));
                known.storage().set_nbytes(view.storage().nbytes());
            }
            if (view.sizes() != known.sizes() || view.strides() != known.strides())
                known.unsafeGetTensorImpl()->set_sizes_and_strides(view.sizes(), view.strides());
        }
    }

    void convert(c10::IValue &value, at::Tensor (Crossing::*change)(const at::Tensor &)) {
        if (value.isTensor()) value = (this->*change)(value.toTensor());
        if (!value.isList()) return;
        c10::List<c10::IValue> items = value.toList().copy();
        for (size_t k = 0; k < items.size(); k++) {
            c10::IValue item = items.get(k);
            convert(item, change);
            items.set(k, item);
        }
        value = items;
    }
};

// A draw that no kernel of Rushlight's makes only has to follow from the seed and the offset.
at::Generator cpu_generator(at::Generator generator) {
    generator.get<Generator>()->state[1] += 4;
    return at::detail::createCPUGenerator(generator.current_seed() * 1000003 +
                                          generator.get_offset());
}

void on_cpu(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
    const auto &parameters = op.schema().arguments();
    const std::string &name = op.schema().name();
    Crossing crossing;
    crossing.results_stay = name == "aten::copy_";
    crossing.takes_cpu_tensors = crossing.results_stay || name.find("index") != std::string::npos;
    c10::IValue *arguments = &*(stack->end() - parameters.size());
    for (size_t k = 0; k < parameters.size(); k++) {
        c10::IValue &argument = arguments[k];
        crossing.convert(argument, &Crossing::to_cpu);
        if (argument.isDevice()) {
            crossing.device = resolved(argument.toDevice());
            argument = Device(c10::kCPU);
        } else if (parameters[k].name() == "generator") {
            argument = cpu_generator(argument.isNone() ? default_generator(crossing.device.index())
                                                       : argument.toGenerator());
        }
    }
    {
        c10::impl::ExcludeDispatchKeyGuard below(
            c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER,
                                c10::DispatchKey::EndOfFunctionalityKeys) &
            c10::autograd_dispatch_keyset_with_ADInplaceOrView);
        op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
    }
    crossing.follow_resizes();
    for (auto result = stack->end() - op.schema().returns().size(); result != stack->end();
         result++)
        crossing.convert(*result, &Crossing::to_device);
}

at::Tensor &set_storage(at::Tensor &tensor, c10::Storage storage, int64_t offset,
                        c10::IntArrayRef sizes, c10::IntArrayRef strides) {
    tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(std::move(storage));
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
    return tensor;
}
struct Hooks : at::CUDAHooksInterface {
    void init() const override {}
    bool isBuilt() const override { return true; }
    bool isAvailable() const override { return true; }
    bool hasCUDA() const override { return true; }
    bool compiledWithCuDNN() const override { return true; }
    bool hasCuDNN() const override { return true; }
    long versionCuDNN() const override { return 92000; }
    long versionRuntimeCuDNN() const override { return versionCuDNN(); }
    double batchnormMinEpsilonCuDNN() const override { return 0; }
    bool hasPrimaryContext(DeviceIndex) const override { return true; }
    DeviceIndex deviceCount() const override { return 2; }
    DeviceIndex getCurrentDevice() const override { return current_index; }
    const at::Generator &getDefaultGenerator(DeviceIndex index) const override {
        return default_generator(index);
    }
    at::Generator getNewGenerator(DeviceIndex index) const override { return new_generator(index); }
};

// PyTorch has already settled on hooks that only raise, and neither kind has any data.
const Hooks *hooks = new (const_cast<at::CUDAHooksInterface *>(&at::detail::getCUDAHooks())) Hooks;
} // namespace

C10_REGISTER_GUARD_IMPL(CUDA, Guard);
REGISTER_ALLOCATOR(kCUDA, &allocator)

TORCH_LIBRARY_IMPL(_, CUDA, library) {
    library.fallback(torch::CppFunction::makeFromBoxedFunction<on_cpu>());
}

TORCH_LIBRARY_IMPL(aten, CUDA, library) {
    // These have a kernel for every device that would look for real CUDA code.
    for (const char *name :
         {"copy_", "convolution", "convolution_backward", "native_layer_norm", "native_group_norm"})
        library.impl(name, torch::CppFunction::makeFromBoxedFunction<on_cpu>());
    library.impl("set_.source_Storage_storage_offset", set_storage);
}

extern "C" {
int pretend_current_device() { return current_index; }
void pretend_set_device(int index) { current_index = index; }
// What cuDNN's RNN asks of the default generator before it drops out.
int pretend_rnn_reseeds() {
    return !std::exchange(default_generator(-1).get<Generator>()->rnn_is_seeded, true);
}
void pretend_out_of_memory(long after) { allocations_left = after; }
}
