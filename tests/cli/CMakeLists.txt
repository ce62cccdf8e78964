add_executable(actor actor.c)
target_include_directories(actor PRIVATE ${PROJECT_BINARY_DIR}/include)
target_link_libraries(actor PRIVATE ibverbs)

# The command has no threads, and a library built with TSan cannot be loaded into ls or a shell.
if(NOT SHADOWNIC_SANITIZE MATCHES thread)
  add_shell_tests(fabric.bash firings.bash layers.bash options.bash run.bash)
endif()
