# It stands for a user's program, so it gets no sanitizer of ours.
if(NOT SHADOWNIC_SANITIZE)
  add_executable(writer writer.c)
  target_compile_options(writer PRIVATE -g -O1)
  target_link_libraries(writer PRIVATE example_common)
  add_shell_tests(release.bash)
endif()
