/* Element types under their names in the IR, a kernel's arguments, and memory. */
#ifndef __CUDACC_RTC__
#include <assert.h>
#endif

#define DEVICE __device__ __forceinline__
#define KERNEL extern "C" __global__ __launch_bounds__(BLOCK) void

/* A thread takes UNROLL iterations at once, so each value is an array over `u`. */
#define EACH _Pragma("unroll") for (u32 u = 0; u < UNROLL; u++)
#define LET(type, name, ...)                                                                       \
    type name[UNROLL];                                                                             \
    EACH name[u] = __VA_ARGS__

enum { BLOCK = 256, WARP = 32 };

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef float f32;
typedef double f64;
typedef unsigned char u8, e4m3fn, e5m2, e4m3fnuz, e5m2fnuz, e8m0fnu;
typedef unsigned short u16, f16, bf16;
typedef unsigned u32, c32;
typedef unsigned long long u64, c64;
struct c128 {
    u64 real, imaginary;
};

template <int COUNT> struct arguments {
    union {
        char *p;
        i64 i;
        f64 f;
    } at[COUNT];
};

template <class T> DEVICE T load(const char *memory, i64 element) {
    return ((const T *)memory)[element];
}

template <> DEVICE bool load<bool>(const char *memory, i64 element) { return memory[element] != 0; }

template <class T> DEVICE void store(char *memory, i64 element, T value) {
    ((T *)memory)[element] = value;
}

template <class To, class From> DEVICE To bitcast(From value) {
    To bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Like eager's own kernels, it ends the process's use of the GPU rather than make the CPU wait. */
DEVICE void check(bool index_or_value_is_in_range) { assert(index_or_value_is_in_range); }
