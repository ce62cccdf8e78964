/*
 * The hooks that stand in for the kernel's RDMA netlink, which `rdma link` and `rdma dev` ask.
 *
 * A program that asks for such a socket gets one of NETLINK_USERSOCK, which works alike but has no
 * kernel at the other end. A request therefore fails with ECONNREFUSED, and only then do we look at
 * it. We send the replies from the socket to itself, so that reading and polling need no hook.
 */
#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>

#include "preload/next.h"
#include "preload/nldev.h"
#include "util/base.h"

enum {
	MAX_REQUEST = 4096
};

static atomic_bool has_replaced_a_socket;

EXPORT int socket(int domain, int type, int protocol)
{
	if (domain == AF_NETLINK && protocol == NETLINK_RDMA) {
		has_replaced_a_socket = true;
		protocol = NETLINK_USERSOCK;
	}
	return NEXT(socket)(domain, type, protocol);
}

static int option_of(int fd, int option)
{
	int value = -1;

	(void)getsockopt(fd, SOL_SOCKET, option, &value, &(socklen_t){ sizeof(value) });
	return value;
}

/* Whether a send that has just failed was a request to the kernel's RDMA netlink. Keeps errno. */
static bool was_for_the_kernel(int fd)
{
	if (errno != ECONNREFUSED || !has_replaced_a_socket)
		return false;

	bool is_replaced = option_of(fd, SO_DOMAIN) == AF_NETLINK &&
	                   option_of(fd, SO_PROTOCOL) == NETLINK_USERSOCK;

	errno = ECONNREFUSED;
	return is_replaced;
}

static ssize_t answer(int fd, const struct iovec *parts, size_t count)
{
	union {
		struct nlmsghdr first;
		char bytes[MAX_REQUEST];
	} requests;
	size_t size = 0;

	for (size_t i = 0; i < count; i++) {
		if (parts[i].iov_len > sizeof(requests) - size) {
			errno = EMSGSIZE;
			return -1;
		}
		memcpy(requests.bytes + size, parts[i].iov_base, parts[i].iov_len);
		size += parts[i].iov_len;
	}

	ssize_t left = (ssize_t)size;

	for (struct nlmsghdr *one = &requests.first; NLMSG_OK(one, left);
	     one = NLMSG_NEXT(one, left))
		nldev_answer(fd, one);
	return (ssize_t)size;
}

static ssize_t finish_send(int fd, ssize_t result, const void *bytes, size_t size)
{
	return result < 0 && was_for_the_kernel(fd)
	               ? answer(fd, &(struct iovec){ (void *)bytes, size }, 1)
	               : result;
}

EXPORT ssize_t send(int fd, const void *bytes, size_t size, int flags)
{
	return finish_send(fd, NEXT(send)(fd, bytes, size, flags), bytes, size);
}

EXPORT ssize_t sendto(int fd, const void *bytes, size_t size, int flags, __CONST_SOCKADDR_ARG to,
                      socklen_t to_size)
{
	return finish_send(fd, NEXT(sendto)(fd, bytes, size, flags, to, to_size), bytes, size);
}

EXPORT ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	ssize_t result = NEXT(sendmsg)(fd, message, flags);

	return result < 0 && was_for_the_kernel(fd)
	               ? answer(fd, message->msg_iov, message->msg_iovlen)
	               : result;
}
