file(GLOB fuzzers CONFIGURE_DEPENDS fuzz_*.c)
if(NOT RUSH_FUZZ)
  # Never built, but it gives clang-tidy the flags for these files.
  add_library(fuzzers OBJECT EXCLUDE_FROM_ALL ${fuzzers})
  return()
endif()

foreach(source IN LISTS fuzzers)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE rushlight -fsanitize=fuzzer)
endforeach()
