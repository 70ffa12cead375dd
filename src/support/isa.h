/* Instruction sets. Each file in kernels/simd is built once per set, with RUSH_ISA defined. */
#ifndef RUSH_SUPPORT_ISA_H
#define RUSH_SUPPORT_ISA_H

#include <stdbool.h>

typedef enum { RUSH_ISA_BASELINE, RUSH_ISA_AVX2, RUSH_ISA_AVX512 } rush_isa;

/* The widest set that this CPU has, lowered by RUSHLIGHT_ISA=avx2 or baseline. */
rush_isa rush_current_isa(void);
const char *rush_isa_name(rush_isa isa);
int rush_isa_vector_bytes(rush_isa isa);

/* Whether the current set multiplies bf16, and the CPU has no matrix unit that would be quicker. */
bool rush_isa_multiplies_bf16(void);

#define RUSH_JOIN_NAME(name, isa) name##_##isa
#define RUSH_EXPAND_NAME(name, isa) RUSH_JOIN_NAME(name, isa)

/* In kernels/simd: the name of this build's version of a function or table. */
#define RUSH_PER_ISA(name) RUSH_EXPAND_NAME(name, RUSH_ISA)

/* RUSH_DECLARE_PER_ISA declares every version, and RUSH_FOR_THIS_CPU is the address of the best. */
#ifdef __x86_64__
#define RUSH_DECLARE_PER_ISA(type, name) extern type name##_baseline, name##_avx2, name##_avx512
#define RUSH_FOR_THIS_CPU(name)                                                                    \
    (rush_current_isa() == RUSH_ISA_AVX512 ? &name##_avx512                                        \
     : rush_current_isa() == RUSH_ISA_AVX2 ? &name##_avx2                                          \
                                           : &name##_baseline)
#else
#define RUSH_DECLARE_PER_ISA(type, name) extern type name##_baseline
#define RUSH_FOR_THIS_CPU(name) (&name##_baseline)
#endif

#endif
