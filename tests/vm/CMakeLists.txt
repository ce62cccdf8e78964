# `shadownic vm` and `attach`. Most tests use a stand-in for QEMU.
add_shell_tests(vm.bash attach.bash)

# These boot real kernels, which `make test-vm` fetches.
add_shell_tests(linux.bash)
get_property(boots DIRECTORY PROPERTY TESTS)
list(FILTER boots INCLUDE REGEX "^linux\\.")
set_tests_properties(${boots} PROPERTIES LABELS vm TIMEOUT 900 RUN_SERIAL ON)
