/* Prints the microseconds for each of COUNT TCP connects and closes, to another process. */
#include <arpa/inet.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common.h"

int main(int argc, char **argv)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
		                       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	struct sockaddr *any = (struct sockaddr *)&address;
	socklen_t length = sizeof(address);
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	int status;

	if (argc != 4)
		errx(2, "usage: %s CPU SERVER_CPU COUNT", argv[0]);
	if (bind(listener, any, length) || listen(listener, SOMAXCONN) ||
	    getsockname(listener, any, &length))
		err(1, "cannot listen");

	int count = parse_number(argv[3], 1);
	pid_t server = fork();

	if (server < 0)
		err(1, "fork");
	pin_to(parse_number(argv[server ? 1 : 2], 0));

	double start_ns = now_ns();

	for (int i = 0; i < count; i++) {
		int fd = server ? socket(AF_INET, SOCK_STREAM, 0) : accept(listener, NULL, NULL);

		if ((server && connect(fd, any, length)) || close(fd))
			err(1, "connection %d", i);
	}
	if (server == 0)
		return 0;
	if (waitpid(server, &status, 0) != server || status)
		errx(1, "the server has failed");
	printf("%f\n", (now_ns() - start_ns) / 1e3 / count);
	return 0;
}
