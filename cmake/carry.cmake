# Exported programs are cut from the runtime's own sources, so the library carries their text.
# The build runs this file again as a script, whenever one of them has changed.
if(NOT CMAKE_SCRIPT_MODE_FILE)
  set(patterns include/rushlight.h src/standalone/* src/codegen/print_c.h src/passes/*.h
               src/schedule/*.h src/runtime/prelude/state.h src/runtime/prelude/scalars.h)
  foreach(folder support ir kernels kernels/simd kernels/vector reference runtime weights)
    list(APPEND patterns src/${folder}/*.[ch])
  endforeach()
  file(GLOB carried CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${patterns})
  list(FILTER carried EXCLUDE REGEX "^src/support/isa")
  set(output ${PROJECT_BINARY_DIR}/generated/carried_files.c)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} "-Dcarried=${carried}" -Doutput=${output} -P ${CMAKE_CURRENT_LIST_FILE}
    DEPENDS ${carried} ${CMAKE_CURRENT_LIST_FILE}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    VERBATIM)
  target_sources(rushlight PRIVATE ${output})
  return()
endif()

set(rows "")
foreach(path IN LISTS carried)
  file(READ ${path} text)
  if(path MATCHES "\\.[ch]$")
    # Each file is carried once, as C, and built for the one instruction set that `cc` targets.
    string(REGEX REPLACE "#ifndef [A-Z0-9_]+_H\n#define [A-Z0-9_]+_H\n(.*)#endif\n$" "\\1" text "${text}")
    string(REGEX REPLACE "#ifdef __cplusplus\n[^#]*#endif\n" "" text "${text}")
    string(REGEX REPLACE "RUSH_DECLARE_PER_ISA\\(([^,]+), ([a-z0-9_]+)\\)" "extern \\1 \\2" text "${text}")
    string(REGEX REPLACE "RUSH_FOR_THIS_CPU\\(([a-z0-9_]+)\\)" "(&\\1)" text "${text}")
    string(REGEX REPLACE "RUSH_PER_ISA\\(([a-z0-9_]+)\\)" "\\1" text "${text}")
  endif()
  string(REPLACE "\\" "\\\\" text "${text}")
  string(REPLACE "\"" "\\\"" text "${text}")
  string(REPLACE "\n" "\\n\"\n\"" text "${text}")
  string(REGEX REPLACE "^(src|include)/" "" name ${path})
  string(APPEND rows "{\"${name}\",\n\"${text}\"},\n")
endforeach()
file(WRITE ${output}
     "#include \"export/sources.h\"\n\nconst rush_carried_file rush_carried_files[] = {\n${rows}{0}};\n")
