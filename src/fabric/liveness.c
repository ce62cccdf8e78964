/*
 * Liveness pipes, by which a process learns of a peer's death without polling. Each member (one
 * process's open device) holds a named pipe open and never writes to it, so a peer that has the
 * read end sees a hang-up when the member dies.
 *
 * A member's identity is its slot in the fabric's table, plus a count of that slot's owners.
 */
#include "fabric/liveness.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/streams.h"

#define OPEN_FLAGS (O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC)

struct name {
	char text[16];
};

static struct name name_of(uint32_t identity)
{
	struct name name;

	(void)snprintf(name.text, sizeof(name.text), "%u.life", fabric_slot_index(identity));
	return name;
}

int liveness_pipe_open(const struct fabric_member *member, int *fd)
{
	struct name name = name_of(member->identity);

	unlinkat(member->folder_fd, name.text, 0);
	if (mkfifoat(member->folder_fd, name.text, 0600))
		return errno;
	*fd = FD_AVOIDING_STDIO(openat(member->folder_fd, name.text, O_RDWR | OPEN_FLAGS));
	if (*fd < 0)
		return errno;
	/* The folder keeps other users out. This mode lets its owner watch a process of root's. */
	(void)fchmod(*fd, 0644);
	return 0;
}

void liveness_pipe_close(const struct fabric_member *member, int fd)
{
	unlinkat(member->folder_fd, name_of(member->identity).text, 0);
	close(fd);
}

int liveness_pipe_watch(const struct fabric_member *member, uint32_t identity, int *fd)
{
	char byte;

	*fd = FD_AVOIDING_STDIO(
		openat(member->folder_fd, name_of(identity).text, O_RDONLY | OPEN_FLAGS));
	if (*fd < 0)
		return errno;
	/*
	 * Check that the member is still alive. With no writer a read returns 0, and no hang-up
	 * would come. The pipe may also belong to the slot's next owner by now.
	 */
	if (read(*fd, &byte, 1) < 0 && errno == EAGAIN &&
	    fabric_slot_of(member, identity)->identity == identity)
		return 0;
	close(*fd);
	return ESRCH;
}
