add_shell_tests(stock.bash)
