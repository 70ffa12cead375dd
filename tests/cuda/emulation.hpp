// Lets the C++ compiler read a CUDA kernel. The driver's double then runs its threads as fibers.
struct emulated_index {
    unsigned x, y;
};

extern "C" {
extern emulated_index threadIdx, blockIdx, gridDim;
void __syncthreads();
const unsigned long long *emulated_exchange(unsigned long long bits); // one word from each lane
void emulated_assert(bool holds);
}

#ifndef EMULATION_DECLARATIONS_ONLY
#define __CUDACC_RTC__
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static
#define assert emulated_assert
#define memcpy __builtin_memcpy
#define __popc __builtin_popcount

template <class T> T __shfl_xor_sync(unsigned, T value, int distance) {
    unsigned long long bits = 0;
    memcpy(&bits, &value, sizeof value);
    memcpy(&value, &emulated_exchange(bits)[threadIdx.x % 32 ^ distance], sizeof value);
    return value;
}

inline unsigned __ballot_sync(unsigned, bool flag) {
    const unsigned long long *flags = emulated_exchange(flag);
    unsigned ballot = 0;
    for (int lane = 0; lane < 32; lane++) ballot |= flags[lane] << lane;
    return ballot;
}

#define OF_ONE_FROM_LIBM(name)                                                                     \
    extern "C" float name##f(float);                                                               \
    extern "C" double name(double);
#define OF_TWO_FROM_LIBM(name)                                                                     \
    extern "C" float name##f(float, float);                                                        \
    extern "C" double name(double, double);
#define EACH_OF_ONE(X)                                                                             \
    X(fabs)                                                                                        \
    X(rint) X(floor) X(ceil) X(trunc) X(exp) X(exp2) X(expm1) X(log) X(log2) X(log10) X(log1p)     \
        X(sin) X(cos) X(tan) X(asin) X(acos) X(atan) X(sinh) X(cosh) X(tanh) X(asinh) X(acosh)     \
            X(atanh) X(erf) X(erfc) X(lgamma)
#define EACH_OF_TWO(X) X(fmod) X(pow) X(atan2) X(hypot) X(copysign)
EACH_OF_ONE(OF_ONE_FROM_LIBM)
EACH_OF_TWO(OF_TWO_FROM_LIBM)

#define ROUNDED(name, sign)                                                                        \
    inline float __f##name##_rn(float a, float b) { return a sign b; }                             \
    inline double __d##name##_rn(double a, double b) { return a sign b; }
ROUNDED(add, +) ROUNDED(sub, -) ROUNDED(mul, *) ROUNDED(div, /)
#define __fsqrt_rn __builtin_sqrtf
#define __dsqrt_rn __builtin_sqrt
#define __fmaf_rn __builtin_fmaf
#define __fma_rn __builtin_fma
#define __sinf sinf
#define __cosf cosf
#define __logf logf
#endif
