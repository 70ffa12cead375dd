# A wheel gets rushc alone. `cmake --install` adds the library, and the files that find it.
if(SKBUILD)
  install(TARGETS rushc DESTINATION ${SKBUILD_SCRIPTS_DIR})
  return()
endif()

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/rushlight)
set(pkgconfig_folder ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

install(TARGETS rushc)
install(TARGETS rushlight EXPORT rushlight-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/rushlight.h TYPE INCLUDE)
install(EXPORT rushlight-targets NAMESPACE rushlight:: DESTINATION ${package_folder})
write_basic_package_version_file(rushlight-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/rushlight-config.cmake ${PROJECT_BINARY_DIR}/rushlight-config-version.cmake
        DESTINATION ${package_folder})

# Paths are relative to the file, so that --prefix can still be chosen when installing.
file(RELATIVE_PATH headers_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/rushlight.pc.in rushlight.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/rushlight.pc DESTINATION ${pkgconfig_folder})
