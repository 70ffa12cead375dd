add_library(unit STATIC unit.c)
target_include_directories(unit PUBLIC .)

# Tests named test_isa_* run once per instruction set; one that the CPU lacks runs as its widest.
file(GLOB tests CONFIGURE_DEPENDS test_*.c)
foreach(source IN LISTS tests)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE rushlight unit)
  target_compile_definitions(${name} PRIVATE GRAPHS="${PROJECT_SOURCE_DIR}/tests/graphs")
  if(name MATCHES "^test_isa_")
    foreach(isa IN LISTS isas)
      add_test(NAME ${name}_${isa} COMMAND ${name})
      set_tests_properties(${name}_${isa} PROPERTIES ENVIRONMENT RUSHLIGHT_ISA=${isa})
    endforeach()
  else()
    add_test(NAME ${name} COMMAND ${name})
  endif()
endforeach()

# The generated kernels themselves under ASan, at each width, on inputs and results from malloc.
if(RUSH_SANITIZE)
  foreach(isa IN LISTS isas)
    add_test(NAME test_codegen_asan_${isa} COMMAND test_codegen)
    set_tests_properties(test_codegen_asan_${isa} PROPERTIES ENVIRONMENT
                         "RUSHLIGHT_ISA=${isa};CC=${CMAKE_C_COMPILER} -fsanitize=address")
  endforeach()
endif()

# The target only gives clang-tidy its flags: the test builds the example against an installation.
add_library(example OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/c/softmax.c)
add_test(NAME test_installed
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_installed.sh ${CMAKE_COMMAND} ${PROJECT_BINARY_DIR})
set_tests_properties(test_installed PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT
                     "CC=${CMAKE_C_COMPILER};LDFLAGS=$<$<BOOL:${RUSH_SANITIZE}>:-fsanitize=address$<COMMA>undefined>")

add_subdirectory(vector)
