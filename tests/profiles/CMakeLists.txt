add_executable(profiles_adapter adapter_test.c)
target_link_libraries(profiles_adapter PRIVATE verbs_harness rdmacm)
add_isolated_test(profiles.adapter shadownic run -- profiles_adapter)

add_shell_tests(profiles.bash)
# These stacks start slowly under a sanitizer, and are not built with one.
if(NOT SHADOWNIC_SANITIZE)
  add_shell_tests(profiles_stock.bash)
endif()
