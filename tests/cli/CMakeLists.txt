# Stands in for the device: reports the firing of rules through the library's own code.
add_executable(fire_rules fire_rules.c)
target_link_libraries(fire_rules PRIVATE core)

add_shell_tests()
