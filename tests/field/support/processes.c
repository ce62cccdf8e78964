#include <sys/socket.h>
#include <sys/wait.h>

#include "support.h"

bool fork_peer(void)
{
	int fds[2];

	require(socketpair(AF_UNIX, SOCK_STREAM, 0, fds) == 0);

	pid_t pid = fork();
	bool is_child = pid == 0;

	require(pid >= 0);
	close(fds[!is_child]);
	host.peer_fd = fds[is_child];
	return is_child;
}

void peer_write(const void *data, size_t size)
{
	require(send(host.peer_fd, data, size, MSG_NOSIGNAL) == (ssize_t)size);
}

void peer_read(void *data, size_t size)
{
	require(recv(host.peer_fd, data, size, MSG_WAITALL) == (ssize_t)size);
}

void peer_meet(void)
{
	char byte = 0;

	peer_write(&byte, 1);
	peer_read(&byte, 1);
}

struct address connect_to_peer(struct endpoint *endpoint)
{
	struct address address = address_of(endpoint);

	peer_write(&address, sizeof(address));
	peer_read(&address, sizeof(address));
	require(connect_qp(endpoint->qp, address) == 0);
	return address;
}

int wait_for_child(void)
{
	int status = 0;

	wait(&status);
	return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}
