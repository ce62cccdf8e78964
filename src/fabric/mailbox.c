#include "fabric/mailbox.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "util/log.h"
#include "util/streams.h"

struct greeting {
	uint32_t from;
	uint32_t to;
};

/* A greeting with room for one descriptor. */
struct envelope {
	struct greeting greeting;
	struct iovec part;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
	struct msghdr message;
};

static void envelope_init(struct envelope *envelope)
{
	*envelope = (struct envelope){
		.part = { .iov_base = &envelope->greeting, .iov_len = sizeof(envelope->greeting) },
		.message = {
			.msg_iov = &envelope->part,
			.msg_iovlen = 1,
			.msg_control = envelope->control,
			.msg_controllen = sizeof(envelope->control),
		},
	};
}

/* A socket's path has 107 bytes at most, so a deep folder is named by its descriptor. */
static struct sockaddr_un address_of(const struct fabric_member *member, uint32_t identity)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	uint32_t index = fabric_slot_index(identity);
	size_t size = sizeof(address.sun_path);

	if ((size_t)snprintf(address.sun_path, size, "%s/%u.sock", member->folder, index) >= size)
		(void)snprintf(address.sun_path, size, "/proc/thread-self/fd/%d/%u.sock",
		               member->folder_fd, index);
	return address;
}

int mailbox_open(const struct fabric_member *member, int *mailbox)
{
	struct sockaddr_un address = address_of(member, member->identity);

	unlink(address.sun_path);

	int fd = FD_ABOVE_STREAMS(socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));

	/* The folder keeps others out. Root may share it with its owner. */
	if (fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0 &&
	    chmod(address.sun_path, 0666) == 0) {
		*mailbox = fd;
		return 0;
	}

	int error = errno;

	log_line("cannot make a socket in %s: %s", member->folder, strerror(error));
	if (fd >= 0)
		close(fd);
	return error;
}

void mailbox_close(const struct fabric_member *member, int mailbox)
{
	struct sockaddr_un address = address_of(member, member->identity);

	unlink(address.sun_path);
	close(mailbox);
}

int mailbox_send(const struct fabric_member *member, int mailbox, uint32_t to, int fd)
{
	struct sockaddr_un address = address_of(member, to);
	struct envelope envelope;

	envelope_init(&envelope);
	envelope.greeting = (struct greeting){ .from = member->identity, .to = to };
	envelope.message.msg_name = &address;
	envelope.message.msg_namelen = sizeof(address);

	struct cmsghdr *rights = CMSG_FIRSTHDR(&envelope.message);

	*rights = (struct cmsghdr){
		.cmsg_len = CMSG_LEN(sizeof(fd)),
		.cmsg_level = SOL_SOCKET,
		.cmsg_type = SCM_RIGHTS,
	};
	memcpy(CMSG_DATA(rights), &fd, sizeof(fd));
	if (sendmsg(mailbox, &envelope.message, MSG_NOSIGNAL) >= 0)
		return 0;
	/* A user may have only so many descriptors in flight. */
	return errno == ETOOMANYREFS ? EAGAIN : errno;
}

int mailbox_receive(const struct fabric_member *member, int mailbox, uint32_t *from, int *fd)
{
	for (;;) {
		struct envelope envelope;

		envelope_init(&envelope);

		/* Peek first: with no descriptor to spare, a real read would lose the ring. */
		ssize_t length = ABOVE_STREAMS(
			recvmsg(mailbox, &envelope.message, MSG_PEEK | MSG_CMSG_CLOEXEC));

		if (length < 0)
			return errno;

		struct cmsghdr *rights = CMSG_FIRSTHDR(&envelope.message);

		if (!rights && (envelope.message.msg_flags & MSG_CTRUNC))
			return EMFILE;
		(void)recv(mailbox, NULL, 0, 0);
		if (!rights || rights->cmsg_type != SCM_RIGHTS)
			continue;
		memcpy(fd, CMSG_DATA(rights), sizeof(*fd));
		*from = envelope.greeting.from;
		if (length == sizeof(struct greeting) && envelope.greeting.to == member->identity)
			return 0;
		close(*fd);
	}
}
