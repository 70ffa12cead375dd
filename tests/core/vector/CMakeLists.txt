# variant.c is built once per instruction set and lane size, and each test runs all the builds that
# the CPU can. "portable_fma" takes the code that NEON takes.
set(targets ${isas})
if(avx2 IN_LIST isas)
  list(APPEND targets portable_fma)
  set(flags_portable_fma -mfma)
endif()

add_library(vector_harness STATIC harness.c)
target_link_libraries(vector_harness PUBLIC rushlight unit)
foreach(target IN LISTS targets)
  foreach(lane_bytes 4 8)
    set(variant vector_${target}_${lane_bytes})
    list(APPEND variants ${variant})
    add_library(${variant} OBJECT variant.c)
    target_compile_definitions(${variant} PRIVATE VARIANT=${variant} RUSH_LANE_BYTES=${lane_bytes})
    # As kernels are built, whatever the build type. Debug information would double the time.
    target_compile_options(${variant} PRIVATE -O2 -g0 ${flags_${target}})
    target_sources(vector_harness PRIVATE $<TARGET_OBJECTS:${variant}>)
  endforeach()
endforeach()
list(JOIN variants "," names)
list(JOIN variants ",&" addresses)
target_compile_definitions(vector_harness PRIVATE "VARIANT_NAMES=${names}"
                                                  "VARIANT_ADDRESSES=&${addresses}")

foreach(topic arithmetic casts elementary memory reductions)
  add_executable(test_vector_${topic} test_${topic}.c)
  target_link_libraries(test_vector_${topic} PRIVATE vector_harness)
  add_test(NAME test_vector_${topic} COMMAND test_vector_${topic})
endforeach()
