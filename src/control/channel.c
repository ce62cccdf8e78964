/*
 * Both ends of the control channel, by which `inject` and `heal` reach a process.
 *
 * Each process listens on a Unix socket beside its stats file. It answers a request twice: when it
 * has taken it, and when it has had its effect. That effect may kill the process, and then there is
 * no second answer.
 */
#include "control/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "diag/stats_file.h"
#include "fabric/folder.h"
#include "os/log.h"
#include "os/streams.h"
#include "util/clock.h"

#define CONTROL_MAGIC UINT32_C(0x534e4301) /* "SNC", then the version of the messages */

struct broadcast {
	struct control_request request;
	pid_t ancestor;
	struct control_outcome outcome;
};

/*
 * Binds or connects `fd` to the socket beside a stats file. A socket's path has 107 bytes at most,
 * so a deep folder is named by a descriptor.
 */
static int bind_or_connect(int fd, const char *stats_path, bool as_listener)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	size_t size = sizeof(address.sun_path);
	const char *name = strrchr(stats_path, '/');
	char folder[PATH_MAX];
	int folder_fd = -1;

	if ((size_t)snprintf(address.sun_path, size, "%s" STATS_SOCKET_SUFFIX, stats_path) >=
	    size) {
		format_path(folder, "%.*s", (int)(name - stats_path), stats_path);
		folder_fd = FD_AVOIDING_STDIO(open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC));
		if (folder_fd < 0)
			return errno;
		(void)snprintf(address.sun_path, size,
		               "/proc/thread-self/fd/%d%s" STATS_SOCKET_SUFFIX, folder_fd, name);
	}

	/* An earlier attempt by this process may have left the socket's file behind. */
	if (as_listener)
		unlink(address.sun_path);

	/*
	 * Mode 0666 is safe because the folder keeps other users out. It lets root and the folder's
	 * owner reach each other.
	 */
	bool failed = as_listener ? bind(fd, (struct sockaddr *)&address, sizeof(address)) ||
	                                    chmod(address.sun_path, 0666) || listen(fd, SOMAXCONN)
	                          : connect(fd, (struct sockaddr *)&address, sizeof(address));
	int error = failed ? errno : 0;

	if (folder_fd >= 0)
		close(folder_fd);
	return error;
}

int control_listen(const char *stats_path, int *listener)
{
	*listener = FD_AVOIDING_STDIO(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
	if (*listener < 0)
		return errno;

	int error = bind_or_connect(*listener, stats_path, true);

	if (error)
		close(*listener);
	return error;
}

/* Returns the descriptor's poll() events, or 0 if the time ran out. */
static int wait_for_input(int fd, uint64_t deadline_ns)
{
	struct pollfd watched = { .fd = fd, .events = POLLIN };

	for (uint64_t now_ns; (now_ns = clock_now_ns()) < deadline_ns;) {
		if (poll(&watched, 1, (int)((deadline_ns - now_ns) / NS_PER_MS) + 1) > 0)
			return watched.revents;
	}
	return 0;
}

bool control_receive(int connection, struct control_request *request)
{
	int events = wait_for_input(connection, clock_now_ns() + NS_PER_S);

	if (!events ||
	    recv(connection, request, sizeof(*request), MSG_DONTWAIT) != sizeof(*request))
		return false;
	request->text[sizeof(request->text) - 1] = '\0';
	/*
	 * Ignore a request whose sender has given up, unless it is of the kind that no sender waits
	 * for.
	 */
	return request->magic == CONTROL_MAGIC && request->op < CONTROL_OP_COUNT &&
	       (request->op == CONTROL_HOST_FAULTS_CHANGED || !(events & POLLHUP));
}

void control_answer(int connection, struct control_reply reply)
{
	struct control_reply message;

	memset(&message, 0, sizeof(message)); /* its padding too, for a memory checker */
	message.magic = CONTROL_MAGIC;
	message.is_final = reply.is_final;
	message.serves_guest = reply.serves_guest;
	message.error = reply.error;
	message.matched = reply.matched;
	message.seed = reply.seed;
	(void)send(connection, &message, sizeof(message), MSG_DONTWAIT | MSG_NOSIGNAL);
}

static int send_request(const char *stats_path, const struct control_request *request, int *fd)
{
	*fd = FD_AVOIDING_STDIO(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
	if (*fd < 0)
		return errno;

	int error = bind_or_connect(*fd, stats_path, false);

	if (!error && send(*fd, request, sizeof(*request), MSG_NOSIGNAL) < 0)
		error = errno;
	if (error)
		close(*fd);
	return error;
}

/* If the process ends before its final reply, its first reply is used. */
static int await_reply(int fd, struct control_reply *reply)
{
	uint64_t deadline_ns = clock_now_ns() + CONTROL_TIMEOUT_S * NS_PER_S;
	struct control_reply next;

	while (!reply->is_final) {
		if (!wait_for_input(fd, deadline_ns))
			return ETIMEDOUT;
		if (recv(fd, &next, sizeof(next), 0) != sizeof(next))
			break;
		if (next.magic != CONTROL_MAGIC)
			return EPROTO;
		*reply = next;
	}
	return reply->error;
}

/* Finds a process's parent. Returns the process's state as ps shows it, or 0. */
static char read_process_state(pid_t pid, pid_t *parent)
{
	char line[512] = "";
	char path[32];

	(void)snprintf(path, sizeof(path), "/proc/%d/stat", pid);

	int fd = FD_AVOIDING_STDIO(open(path, O_RDONLY | O_CLOEXEC));
	const char *name_end = NULL;

	if (fd >= 0 && read(fd, line, sizeof(line) - 1) > 0)
		name_end = strrchr(line, ')');
	if (fd >= 0)
		close(fd);
	*parent = 0;
	if (!name_end || strlen(name_end) < sizeof(") S 1"))
		return 0;
	*parent = (pid_t)strtol(name_end + 4, NULL, 10);
	return name_end[2];
}

static bool descends_from(pid_t pid, pid_t ancestor)
{
	while (pid > 0 && pid != ancestor)
		read_process_state(pid, &pid);
	return pid == ancestor;
}

static void log_error(pid_t pid, int error)
{
	pid_t parent;
	char state = read_process_state(pid, &parent);

	if (error == ETIMEDOUT && (state == 'T' || state == 't'))
		log_line("process %d is stopped, and did not answer within %d s", pid,
		         CONTROL_TIMEOUT_S);
	else if (error == ETIMEDOUT)
		log_line("process %d did not answer within %d s", pid, CONTROL_TIMEOUT_S);
	else if (error == E2BIG)
		log_line("process %d has as many live rules as it can hold; heal some", pid);
	else
		log_line("process %d: %s", pid, strerror(error));
}

static void ask_process(const struct stats_visit *stats, void *context)
{
	struct broadcast *broadcast = context;
	struct control_reply reply = { 0 };
	int fd;

	if (!stats->is_alive ||
	    (broadcast->ancestor && !descends_from(stats->pid, broadcast->ancestor)))
		return;

	int error = send_request(stats->path, &broadcast->request, &fd);

	/* The process is only just starting, or ending. */
	if (error == ENOENT || error == ECONNREFUSED || error == EPIPE)
		return;
	if (!error) {
		error = await_reply(fd, &reply);
		close(fd);
	}
	broadcast->outcome.asked++;
	broadcast->outcome.guests += reply.serves_guest;
	if (error) {
		log_error(stats->pid, error);
		broadcast->outcome.failed++;
	} else if (reply.matched) {
		broadcast->outcome.matched += reply.matched;
		broadcast->outcome.seed = reply.seed;
	}
}

struct control_outcome control_ask_all(const char *folder, pid_t ancestor, enum control_op op,
                                       const char *text)
{
	struct broadcast broadcast = { .request = { .magic = CONTROL_MAGIC, .op = op },
		                       .ancestor = ancestor };

	(void)snprintf(broadcast.request.text, sizeof(broadcast.request.text), "%s",
	               text ? text : "");
	stats_files_visit(folder, ask_process, &broadcast);
	return broadcast.outcome;
}

/*
 * Sends a forked child's request to its parent. Returns the answer, or 0 if the parent has ended.
 */
int control_ask_parent(const char *stats_path, const void *message, size_t size)
{
	struct control_request request = { .magic = CONTROL_MAGIC, .op = CONTROL_FROM_CHILD };
	struct control_reply reply = { 0 };
	int fd;

	memcpy(request.text, message, min_u64(size, sizeof(request.text)));

	int error = send_request(stats_path, &request, &fd);

	if (error)
		return error == ENOENT || error == ECONNREFUSED || error == EPIPE ? 0 : error;
	error = await_reply(fd, &reply);
	close(fd);
	return error;
}

static void send_without_waiting(const struct stats_visit *stats, void *request)
{
	int fd;

	if (stats->is_alive && send_request(stats->path, request, &fd) == 0)
		close(fd);
}

void control_announce_host_faults(const char *folder)
{
	struct control_request request = { .magic = CONTROL_MAGIC,
		                           .op = CONTROL_HOST_FAULTS_CHANGED };

	stats_files_visit(folder, send_without_waiting, &request);
}
