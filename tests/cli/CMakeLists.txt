# Stands in for the device: reports the firing of rules through the library's own code.
add_executable(fire_rules fire_rules.c)
target_link_libraries(fire_rules PRIVATE core)

# The command has no threads, and a library built with TSan cannot be loaded into ls or a shell.
if(NOT SHADOWNIC_SANITIZE MATCHES thread)
  add_shell_tests(fabric.bash firings.bash layers.bash options.bash run.bash)
endif()
