# `shadownic vm` and `attach`. Most tests use a stand-in for QEMU.
add_shell_tests(vm.bash attach.bash)
