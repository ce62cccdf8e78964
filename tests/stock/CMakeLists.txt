add_shell_tests(stock.bash stock_cm.bash)
