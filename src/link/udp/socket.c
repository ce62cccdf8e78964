/*
 * The socket. It is never connected and never fragments: only then does Linux give IPv4 packets ids
 * that we can foresee, as the ICRC requires. The data path makes its system calls directly, since
 * libc's wrappers are cancellation points and the caller holds the engine's lock.
 */
#include <errno.h>
#include <netinet/udp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "link/udp/private.h"
#include "os/log.h"
#include "os/streams.h"

enum {
	BUFFER_BYTES = 4 << 20 /* or as much of it as the kernel grants */
};

static int set(int fd, int level, int option, int value)
{
	return setsockopt(fd, level, option, &value, sizeof(value));
}

static bool configure(int fd, bool is_ipv4)
{
	(void)set(fd, SOL_SOCKET, SO_RCVBUF, BUFFER_BYTES);
	(void)set(fd, SOL_SOCKET, SO_SNDBUF, BUFFER_BYTES);
	if (is_ipv4)
		return !set(fd, SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO) &&
		       !set(fd, SOL_IP, IP_RECVTOS, 1) && !set(fd, SOL_IP, IP_RECVTTL, 1);
	/* Soft-RoCE and hardware send no UDP checksum. */
	(void)set(fd, SOL_UDP, UDP_NO_CHECK6_RX, 1);
	return !set(fd, SOL_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO) &&
	       !set(fd, SOL_IPV6, IPV6_RECVTCLASS, 1) && !set(fd, SOL_IPV6, IPV6_RECVHOPLIMIT, 1);
}

int udp_socket_open(const struct gid *address, uint16_t port)
{
	union socket_address name;
	socklen_t length = socket_address_set(&name, address, port);
	int fd = FD_AVOIDING_STDIO(
		socket(name.any.sa_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));

	if (fd >= 0 && configure(fd, gid_is_ipv4(address)) &&
	    !set(fd, SOL_SOCKET, SO_REUSEPORT, port != 0) && !bind(fd, &name.any, length))
		return fd;

	int error = errno;
	char text[INET6_ADDRSTRLEN];

	log_line("cannot use UDP port %u at %s: %s", port, address_text(address, text),
	         error == EADDRINUSE
	                 ? "another user, another program or Soft-RoCE (rdma_rxe) has it"
	                 : strerror(error));
	if (fd >= 0)
		close(fd);
	errno = error;
	return -1;
}

/* Returns whether sends can be batched. Reads work alike whether or not the kernel joins them. */
bool udp_socket_enable_batches(int fd)
{
	(void)set(fd, SOL_UDP, UDP_GRO, 1);
	return set(fd, SOL_UDP, UDP_SEGMENT, 0) == 0;
}

static int transfer(struct udp_link *udp, long call_for_many, long call_for_one,
                    struct mmsghdr *messages, unsigned count)
{
	int saved_errno = errno;
	long result = -1;

	if (!udp->lacks_mmsg) {
		result = syscall(call_for_many, udp->socket, messages, count, 0, NULL);
		udp->lacks_mmsg = result < 0 && errno == ENOSYS;
	}
	if (udp->lacks_mmsg) {
		result = syscall(call_for_one, udp->socket, &messages->msg_hdr, 0);
		messages->msg_len = (unsigned)result;
		result = result < 0 ? -1 : 1;
	}
	if (result < 0)
		result = -errno;
	errno = saved_errno;
	return (int)result;
}

int udp_socket_send(struct udp_link *udp, struct mmsghdr *messages, unsigned count)
{
	return transfer(udp, SYS_sendmmsg, SYS_sendmsg, messages, count);
}

int udp_socket_receive(struct udp_link *udp, struct mmsghdr *messages, unsigned count)
{
	return transfer(udp, SYS_recvmmsg, SYS_recvmsg, messages, count);
}

int udp_check_port(const char *folder, const struct gid *address)
{
	int claim;
	int error = roce_port_claim(folder, address, &claim);

	if (error)
		return error;

	int fd = udp_socket_open(address, ROCE_PORT);

	error = fd < 0 ? errno : 0;
	if (fd >= 0)
		close(fd);
	close(claim);
	return error;
}
