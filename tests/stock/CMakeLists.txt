add_shell_tests(stock.bash stock_cm.bash)

# These stacks start slowly under a sanitizer, and are not built with one.
if(NOT SHADOWNIC_SANITIZE)
  find_package(MPI REQUIRED COMPONENTS C)
  add_executable(collectives collectives.c)
  target_link_libraries(collectives PRIVATE MPI::MPI_C)
  add_executable(ucx_greeting ucx_greeting.c)
  target_link_libraries(ucx_greeting PRIVATE ucp ucs)
  add_shell_tests(middleware.bash)
endif()
