if(NOT SHADOWNIC_SANITIZE)
  add_shell_tests(prerequisites.bash)
endif()
