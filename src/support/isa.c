#include "support/isa.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

static rush_isa widest_isa(void) {
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
        !__builtin_cpu_supports("bmi2"))
        return RUSH_ISA_BASELINE;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
        return RUSH_ISA_AVX512;
    return RUSH_ISA_AVX2;
#else
    return RUSH_ISA_BASELINE;
#endif
}

static rush_isa choose_isa(void) {
    rush_isa widest = widest_isa();
    const char *wanted = getenv("RUSHLIGHT_ISA");
    for (rush_isa isa = RUSH_ISA_BASELINE; wanted && isa < widest; isa++)
        if (strcmp(wanted, rush_isa_name(isa)) == 0) return isa;
    return widest;
}

rush_isa rush_current_isa(void) {
    static atomic_int chosen = -1;
    if (chosen < 0) chosen = (int)choose_isa();
    return (rush_isa)chosen;
}

const char *rush_isa_name(rush_isa isa) {
    static const char *const names[] = {"baseline", "avx2", "avx512"};
    return names[isa];
}

int rush_isa_vector_bytes(rush_isa isa) { return 16 << isa; }

static bool has_bf16_without_amx(void) {
#ifdef __x86_64__
    enum { AMX_BF16 = 1 << 22 }; /* which not every compiler can ask for by name */
    unsigned eax, ebx, ecx, edx;
    return __builtin_cpu_supports("avx512bf16") &&
           __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && !(edx & AMX_BF16);
#else
    return false;
#endif
}

bool rush_isa_multiplies_bf16(void) {
    static atomic_int answer = -1;
    if (answer < 0) answer = rush_current_isa() == RUSH_ISA_AVX512 && has_bf16_without_amx();
    return answer;
}
