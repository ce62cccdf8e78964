/* With the device open, uses it in a forked child, in a program that a child runs, and again. */
#include <sys/wait.h>
#include <unistd.h>

#include "use_device.h"

static void expect_success(pid_t child)
{
	int status;

	REQUIRE(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

int main(int argc, char **argv)
{
	REQUIRE(argc > 1);

	struct ibv_context *context = open_first_device();
	pid_t child = fork();

	if (child == 0) {
		use_device();
		_exit(0);
	}
	expect_success(child);

	child = fork();
	if (child == 0) {
		execvp(argv[1], argv + 1);
		_exit(127);
	}
	expect_success(child);

	use_device();
	return ibv_close_device(context);
}
