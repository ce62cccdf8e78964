# All that is installed finds the rest by relative paths, so the tree can be moved.
include(CMakePackageConfigHelpers)

configure_file(shadownic.pc.in shadownic.pc @ONLY)
write_basic_package_version_file(shadownic-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/shadownic.pc DESTINATION lib/pkgconfig)
install(FILES shadownic-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/shadownic-config-version.cmake
  DESTINATION lib/cmake/shadownic)
install(FILES completion.bash DESTINATION share/bash-completion/completions RENAME shadownic)
install(PROGRAMS ../scripts/fetch-guest DESTINATION bin RENAME shadownic-fetch-guest)
install(FILES ../README.md DESTINATION share/doc/shadownic)
install(FILES ../LICENSE DESTINATION share/doc/shadownic RENAME copyright)
install(DIRECTORY ../docs DESTINATION share/doc/shadownic)

# The manual page is made from the command's own help, which a cross build cannot run.
if(NOT CMAKE_CROSSCOMPILING)
  install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY
    COMMAND \"${CMAKE_CURRENT_SOURCE_DIR}/manual\" \"$<TARGET_FILE:shadownic_command>\"
    OUTPUT_FILE \"${CMAKE_CURRENT_BINARY_DIR}/shadownic.1\")")
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/shadownic.1 DESTINATION share/man/man1)
endif()

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_CONTACT "The shadownic project")
set(CPACK_PACKAGE_DESCRIPTION "Unmodified libibverbs and librdmacm programs run on it with no
adapter, kernel module or root, so that their error paths can be tested.")
set(CPACK_SYSTEM_NAME linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "qemu-system-x86, busybox-static")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
include(CPack)
