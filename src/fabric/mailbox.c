/*
 * A mailbox is the listening Unix socket of a member (one process's open device). A peer connects
 * to it, and sends one handshake: the two members' identities, and the descriptor of the shared
 * memory that holds their rings.
 *
 * A mailbox keeps spare descriptors, to close when the program has used up all the others.
 */
#include "fabric/mailbox.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "os/handover.h"
#include "os/log.h"
#include "os/streams.h"

#define SOCKET_FOLDER "sockets"

enum {
	SEND_TRIES = 8
};

struct handshake {
	uint32_t from;
	uint32_t to;
};

/* A handshake, with room for one descriptor. */
struct handshake_message {
	struct handshake handshake;
	struct iovec part;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
	struct msghdr message;
};

static void handshake_message_init(struct handshake_message *handshake_message)
{
	*handshake_message = (struct handshake_message){
		.part = { .iov_base = &handshake_message->handshake, .iov_len = sizeof(handshake_message->handshake) },
		.message = {
			.msg_iov = &handshake_message->part,
			.msg_iovlen = 1,
			.msg_control = handshake_message->control,
			.msg_controllen = sizeof(handshake_message->control),
		},
	};
}

/*
 * The full path may be longer than a socket's 107 bytes, or closed to a process that has changed
 * its user. The folder's descriptor then names it.
 */
static struct sockaddr_un address_of(const struct fabric_member *member,
                                     const struct mailbox *mailbox, uint32_t identity)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	uint32_t index = fabric_slot_index(identity);
	size_t size = sizeof(address.sun_path);

	if ((size_t)snprintf(address.sun_path, size, "%s/" SOCKET_FOLDER "/%u", member->folder,
	                     index) >= size ||
	    faccessat(AT_FDCWD, member->folder, X_OK, AT_EACCESS))
		(void)snprintf(address.sun_path, size, "/proc/thread-self/fd/%d/%u",
		               mailbox->folder, index);
	return address;
}

static void close_if_open(int *fd)
{
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
}

static int open_socket(void)
{
	return FD_AVOIDING_STDIO(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

/*
 * The fabric folder's mode keeps other users out, so the socket itself is open to any member's
 * user.
 */
static int start_listening(const struct fabric_member *member, struct mailbox *mailbox)
{
	if (mkdirat(member->folder_fd, SOCKET_FOLDER, 0700) && errno != EEXIST)
		return errno;
	mailbox->folder = FD_AVOIDING_STDIO(openat(
		member->folder_fd, SOCKET_FOLDER, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
	if (mailbox->folder < 0)
		return errno;
	(void)fchmod(mailbox->folder, 0777);

	struct sockaddr_un address = address_of(member, mailbox, member->identity);

	unlink(address.sun_path);
	mailbox->listener = open_socket();
	if (mailbox->listener < 0 ||
	    bind(mailbox->listener, (struct sockaddr *)&address, sizeof(address)) ||
	    chmod(address.sun_path, 0666) || listen(mailbox->listener, FABRIC_SLOTS))
		return errno;
	return 0;
}

int mailbox_open(const struct fabric_member *member, struct mailbox *mailbox)
{
	*mailbox = (struct mailbox){
		.folder = -1, .listener = -1, .connection = -1, .spares = { -1, -1 }
	};

	int error = start_listening(member, mailbox);

	if (error) {
		log_line("cannot make a socket in %s: %s", member->folder, strerror(error));
		mailbox_disown(mailbox);
		return error;
	}
	mailbox_restock_spares(mailbox);
	return 0;
}

void mailbox_close(const struct fabric_member *member, struct mailbox *mailbox)
{
	unlink(address_of(member, mailbox, member->identity).sun_path);
	mailbox_disown(mailbox);
}

/* Closes the descriptors but leaves the socket's file, as a forked child must. */
void mailbox_disown(struct mailbox *mailbox)
{
	mailbox_release_spares(mailbox);
	close_unless_handover_pending(mailbox->connection);
	close_unless_handover_pending(mailbox->listener);
	close_unless_handover_pending(mailbox->folder);
}

void mailbox_release_spares(struct mailbox *mailbox)
{
	for (size_t i = 0; i < MAILBOX_SPARES; i++)
		close_if_open(&mailbox->spares[i]);
}

void mailbox_restock_spares(struct mailbox *mailbox)
{
	for (size_t i = 0; i < MAILBOX_SPARES; i++)
		if (mailbox->spares[i] < 0)
			mailbox->spares[i] =
				fcntl(mailbox->folder, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
}

static int send_once(const struct sockaddr_un *address, const struct msghdr *message)
{
	int fd = open_socket();

	if (fd < 0)
		return errno;

	bool is_sent = connect(fd, (const struct sockaddr *)address, sizeof(*address)) == 0 &&
	               sendmsg(fd, message, MSG_NOSIGNAL) >= 0;
	int error = is_sent ? 0 : errno;

	close(fd);
	return error == ECONNRESET ? EPIPE : error;
}

int mailbox_send(const struct fabric_member *member, const struct mailbox *mailbox, uint32_t to,
                 int fd)
{
	struct sockaddr_un address = address_of(member, mailbox, to);
	struct handshake_message handshake_message;
	int error = EPIPE;

	handshake_message_init(&handshake_message);
	handshake_message.handshake = (struct handshake){ .from = member->identity, .to = to };

	struct cmsghdr *rights = CMSG_FIRSTHDR(&handshake_message.message);

	*rights = (struct cmsghdr){
		.cmsg_len = CMSG_LEN(sizeof(fd)),
		.cmsg_level = SOL_SOCKET,
		.cmsg_type = SCM_RIGHTS,
	};
	memcpy(CMSG_DATA(rights), &fd, sizeof(fd));
	/* EPIPE means that the peer accepted the connection before the handshake was in it. */
	for (unsigned tries = 0; error == EPIPE && tries < SEND_TRIES; tries++)
		error = send_once(&address, &handshake_message.message);
	/* A user may have only so many descriptors in flight. */
	return error == EPIPE || error == ETOOMANYREFS ? EAGAIN : error;
}

static int accept_connection(struct mailbox *mailbox)
{
	mailbox->connection = FD_AVOIDING_STDIO(
		accept4(mailbox->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
	if (mailbox->connection < 0)
		return errno;
	/*
	 * Never wait, since the sender may be stopped. After this shutdown its handshake is either
	 * here already, or fails with EPIPE and is sent again.
	 */
	shutdown(mailbox->connection, SHUT_RD);
	return 0;
}

/* Returns the next handshake, which stays queued until mailbox_discard(). */
int mailbox_peek(const struct fabric_member *member, struct mailbox *mailbox, uint32_t *from,
                 int *fd)
{
	int error = mailbox->connection < 0 ? accept_connection(mailbox) : 0;
	struct handshake_message handshake_message;

	if (error)
		return error;
	handshake_message_init(&handshake_message);

	ssize_t length = AVOIDING_STDIO(recvmsg(mailbox->connection, &handshake_message.message,
	                                        MSG_PEEK | MSG_CMSG_CLOEXEC));
	struct cmsghdr *rights = length > 0 ? CMSG_FIRSTHDR(&handshake_message.message) : NULL;

	if (!rights || rights->cmsg_type != SCM_RIGHTS)
		return handshake_message.message.msg_flags & MSG_CTRUNC ? EMFILE : EBADMSG;
	memcpy(fd, CMSG_DATA(rights), sizeof(*fd));
	*from = handshake_message.handshake.from;
	if (length == sizeof(struct handshake) &&
	    handshake_message.handshake.to == member->identity)
		return 0;
	close(*fd);
	return EBADMSG;
}

void mailbox_discard(struct mailbox *mailbox)
{
	close_if_open(&mailbox->connection);
}
