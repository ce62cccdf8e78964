# Unoptimised, so that each call in a stack has the line that the tests look for.
add_executable(mistake mistake.c fixture.c failures.c hangs.c misuses.c)
target_compile_options(mistake PRIVATE -O0 -g)
target_link_libraries(mistake PRIVATE ibverbs rdmacm)

add_shell_tests(explain.bash check.bash)
if(NOT SHADOWNIC_SANITIZE)
  add_shell_tests(stuck.bash)
endif()
