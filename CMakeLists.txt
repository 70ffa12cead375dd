cmake_minimum_required(VERSION 3.20)
project(rushlight VERSION 0.1.0 LANGUAGES C)

option(RUSH_PYTHON "Build the CPython extension" OFF)
option(RUSH_TESTS "Build the C tests, which need cmocka" OFF)
option(RUSH_SANITIZE "Build with ASan and UBSan" OFF)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Results must round as eager's do, so the compiler may not fuse a product into a sum.
add_compile_options(-Wall -Wextra -Wshadow -Wno-psabi -ffp-contract=off -fno-math-errno
                    -fno-strict-aliasing)
add_compile_definitions(_GNU_SOURCE RUSH_VERSION="${PROJECT_VERSION}")
include_directories(include src ${PROJECT_BINARY_DIR}/generated)
if(RUSH_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

# Generated kernels begin with the vector headers, so the library carries their text.
include(cmake/embed.cmake)
rush_embed_prelude(src/kernels/vector/vector.h ${PROJECT_BINARY_DIR}/generated/prelude.inc)
rush_embed_prelude(src/cuda/device/prelude.h ${PROJECT_BINARY_DIR}/generated/cuda_prelude.inc)

file(GLOB core_sources CONFIGURE_DEPENDS src/*/*.c)
list(FILTER core_sources EXCLUDE REGEX "/src/binding/[^/]*$")
add_library(rushlight STATIC ${core_sources})
find_package(Threads REQUIRED)
target_link_libraries(rushlight PUBLIC m ${CMAKE_DL_LIBS} Threads::Threads)

set(isas baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND isas avx2 avx512)
  set(flags_avx2 -mavx2 -mfma -mf16c -mbmi2)
  set(flags_avx512 ${flags_avx2} -mavx512f -mavx512dq -mavx512bw -mavx512vl)
endif()
file(GLOB simd_sources CONFIGURE_DEPENDS src/kernels/simd/*.c)
foreach(isa IN LISTS isas)
  add_library(simd_${isa} OBJECT ${simd_sources})
  target_compile_definitions(simd_${isa} PRIVATE RUSH_ISA=${isa})
  target_compile_options(simd_${isa} PRIVATE ${flags_${isa}})
  target_sources(rushlight PRIVATE $<TARGET_OBJECTS:simd_${isa}>)
endforeach()

if(RUSH_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  file(GLOB binding_sources CONFIGURE_DEPENDS src/binding/*.c)
  Python_add_library(_core MODULE WITH_SOABI ${binding_sources})
  target_link_libraries(_core PRIVATE rushlight)
  install(TARGETS _core DESTINATION rushlight)
endif()

if(RUSH_TESTS)
  enable_testing()
  add_subdirectory(tests/core)
endif()
