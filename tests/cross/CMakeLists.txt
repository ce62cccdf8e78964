# The jump into dlopen() is written for each processor. It must keep the caller's RUNPATH.
if(CMAKE_CROSSCOMPILING)
  add_executable(cross_dlopen ../loader/dlopen.c)
  add_executable(cross_plugin_host ../loader/plugin_host.c)
  set_target_properties(cross_plugin_host PROPERTIES
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/../lib/plugins")
  add_library(cross_plugin MODULE ../loader/plugin.c)
  set_target_properties(cross_plugin PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/plugins)

  set(on_device ${CMAKE_CROSSCOMPILING_EMULATOR} -E LD_PRELOAD=$<TARGET_FILE:shadownic>)
  add_test(NAME cross.dlopen COMMAND ${on_device} $<TARGET_FILE:cross_dlopen> libibverbs.so.1)
  add_test(NAME cross.runpath
    COMMAND ${on_device} $<TARGET_FILE:cross_plugin_host> libcross_plugin.so)
endif()
