add_shell_tests()
