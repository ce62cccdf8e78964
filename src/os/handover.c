/*
 * The parent's side of a handover, by which a process that daemonises passes its devices to its
 * child. takeover.c is the child's side.
 *
 * A fork makes the child an offer, which is a socket between the two. The offer stands until the
 * parent uses a device again, and then the parent closes the socket. If the parent exits first, it
 * sends one byte, and the child replies with one once it has claimed the devices.
 */
#include <dirent.h>
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/handover_private.h"
#include "os/streams.h"
#include "os/thread.h"
#include "util/clock.h"
#include "util/lock.h"

/* After a fork, our threads stay idle until the forking thread has slept this long. */
#define PARENT_ASLEEP_THRESHOLD_NS (20 * NS_PER_MS)

enum {
	LINE_SIZE = 256,
	ANSWER_TIMEOUT_MS = 5000,
	EXITING_FLAG = 0x4, /* PF_EXITING, in /proc/PID/stat */
};

atomic_bool handover_offer_stands;
pthread_mutex_t handover_lock = PTHREAD_MUTEX_INITIALIZER;

/* Our threads read-lock it while they work. */
static pthread_rwlock_t background = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static _Thread_local bool is_daemonising;
static _Atomic uint64_t max_idle_ns = NS_PER_S;

/* Written only while our threads are paused. */
static struct {
	struct known_descriptor socket;
	int child_socket; /* during a fork that makes an offer; otherwise -1 */
	pid_t process;
	pid_t thread;
	uint64_t made_ns;
	atomic_bool idling_is_over; /* the exception: written at any time */
} offer = { .child_socket = -1 };

struct known_descriptor descriptor_identify(int fd)
{
	struct stat status = { 0 };

	(void)fstat(fd, &status);
	return (struct known_descriptor){ .fd = fd,
		                          .device = status.st_dev,
		                          .inode = status.st_ino,
		                          .is_anonymous = !(status.st_mode & S_IFMT) };
}

bool descriptor_is_still_ours(const struct known_descriptor *known)
{
	struct known_descriptor now = descriptor_identify(known->fd);

	return now.inode && now.inode == known->inode && now.device == known->device;
}

struct thread_status {
	char state; /* 0 if it cannot be read */
	bool is_ours;
	bool is_exiting;
};

static struct thread_status status_of_thread(pid_t thread)
{
	struct thread_status status = { 0 };
	char line[LINE_SIZE];

	thread_read_file(thread, thread, "stat", line, sizeof(line));

	char *field = strrchr(line, ')');

	if (!field || strlen(field) < sizeof(") S"))
		return status;
	status.state = field[2];
	status.is_ours = strstr(line, " (shadownic) ") || strstr(line, " (shadownic-");
	field += strlen(") S");
	/* The flags are the sixth field after the state. */
	for (int skipped = 0; skipped < 5; skipped++)
		(void)strtol(field, &field, 10);
	status.is_exiting = strtoul(field, NULL, 10) & EXITING_FLAG;
	return status;
}

bool thread_is_running(pid_t thread)
{
	char state = status_of_thread(thread).state;

	return state && state != 'S' && state != 'T';
}

/*
 * A fork makes an offer only if this is true. Another thread of the program might be inside a verb,
 * and would not be copied to the child.
 */
static bool is_programs_only_thread(void)
{
	DIR *threads = AVOIDING_STDIO(opendir("/proc/self/task"));
	bool is_alone = threads;

	for (const struct dirent *entry; is_alone && (entry = readdir(threads));) {
		pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);

		if (!thread || thread == thread_id())
			continue;

		struct thread_status status = status_of_thread(thread);

		is_alone = !status.state || status.is_ours || status.is_exiting;
	}
	if (threads)
		closedir(threads);
	return is_alone;
}

/*
 * The waits for `background` and `handover_lock` are bounded. A signal handler that exits may have
 * interrupted the holder of either.
 */
bool pause_background(void)
{
	struct timespec deadline = in_one_second();

	return pthread_rwlock_timedwrlock(&background, &deadline) == 0;
}

void resume_background(void)
{
	pthread_rwlock_unlock(&background);
}

/* A child that has exited, executed a program or declined has closed its end. */
static bool child_is_listening(void)
{
	return poll(&(struct pollfd){ .fd = offer.socket.fd, .events = POLLIN }, 1, 0) == 0;
}

/*
 * Whether the thread is in wait(). The first process of a double fork often waits for the second,
 * and then exits.
 */
static bool waits_for_child(pid_t thread)
{
	char line[LINE_SIZE];

	thread_read_file(thread, thread, "syscall", line, sizeof(line));

	long number = strtol(line, NULL, 10);

	return number == SYS_wait4 || number == SYS_waitid;
}

void handover_set_max_idle(uint64_t duration_ns)
{
	max_idle_ns = duration_ns;
}

/*
 * Whether our threads should stay idle, because this process may be about to exit and hand over.
 * `*ran_ns` is when the caller last saw the forking thread awake, or 0 the first time.
 */
static bool parent_may_be_leaving(uint64_t *ran_ns)
{
	uint64_t now_ns = clock_now_ns();

	if (offer.idling_is_over || now_ns - offer.made_ns > max_idle_ns || !child_is_listening())
		return false;
	if (!*ran_ns || thread_is_running(offer.thread) || waits_for_child(offer.thread))
		*ran_ns = now_ns;
	if (now_ns - *ran_ns > PARENT_ASLEEP_THRESHOLD_NS)
		offer.idling_is_over = true;
	return !offer.idling_is_over;
}

/*
 * Our own threads call this before they touch a device. It waits during a fork, and briefly after.
 */
void background_work_begin(void)
{
	for (uint64_t ran_ns = 0;;) {
		pthread_rwlock_rdlock(&background);
		if (likely(!handover_offer_stands) || !parent_may_be_leaving(&ran_ns))
			return;
		background_work_end();
		nanosleep(&(struct timespec){ .tv_nsec = NS_PER_MS }, NULL);
	}
}

void background_work_end(void)
{
	pthread_rwlock_unlock(&background);
}

/* Withdraws the offer. It uses a bare system call, which is not a cancellation point. */
void handover_withdraw(void)
{
	int saved_errno = errno;

	if (atomic_exchange(&handover_offer_stands, false) &&
	    descriptor_is_still_ours(&offer.socket))
		syscall(SYS_close, offer.socket.fd);
	errno = saved_errno;
}

bool forked_child_will_take_over(void)
{
	return handover_offer_stands && offer.process == getpid() &&
	       descriptor_is_still_ours(&offer.socket) && child_is_listening();
}

/*
 * Call this with our threads paused. Returns whether the child now has the devices, in which case
 * the threads must stay paused.
 */
static bool hand_over_to_child(void)
{
	struct pollfd answer = { .fd = offer.socket.fd, .events = POLLIN };

	if (!forked_child_will_take_over() || send(answer.fd, "", 1, MSG_NOSIGNAL) != 1)
		return false;
	handover_offer_stands = false;
	/*
	 * In the middle of a double fork, do not wait: the child cannot reply until our own parent
	 * exits.
	 */
	if (atomic_exchange(&handover_is_awaited, false))
		return true;
	while (poll(&answer, 1, ANSWER_TIMEOUT_MS) < 0 && errno == EINTR)
		continue;
	return !(answer.revents & POLLHUP);
}

void handover_at_exit(void)
{
	if (!forked_child_will_take_over())
		return;
	cancel_disable();
	if (!lock_within_a_second(&handover_lock))
		return;
	if (pause_background())
		hand_over_to_child();
	pthread_mutex_unlock(&handover_lock);
}

static void after_destructors(int status, void *unused)
{
	handover_at_exit();
}

/* An exit handler that is registered now runs after all destructors, which may yet use a device. */
__attribute__((destructor)) static void before_exit(void)
{
	if (handover_offer_stands)
		on_exit(after_destructors, NULL);
}

void handover_set_daemonising(bool is_on)
{
	is_daemonising = is_on;
}

void handover_before_fork(bool has_devices)
{
	/* In a double fork we pass on our parent's offer, if the child can track one more ancestor.
	 */
	bool can_offer = handover_is_awaited ? takeover_can_add_ancestor() : has_devices;
	int ends[2];

	handover_withdraw();
	if (!can_offer || !(is_daemonising || is_programs_only_thread()) || !pause_background())
		return;
	if (AVOIDING_STDIO(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))) {
		resume_background();
		return;
	}
	offer.socket = descriptor_identify(ends[0]);
	offer.child_socket = ends[1];
	offer.process = getpid();
	offer.thread = thread_id();
}

void handover_cancel(void)
{
	if (!handover_is_being_offered())
		return;
	close(offer.socket.fd);
	close(offer.child_socket);
	offer.child_socket = -1;
	resume_background();
}

bool handover_in_parent(void)
{
	if (!handover_is_being_offered())
		return false;
	close(offer.child_socket);
	offer.child_socket = -1;
	offer.made_ns = clock_now_ns();
	offer.idling_is_over = false;
	handover_offer_stands = true;
	if (is_daemonising && hand_over_to_child())
		return true;
	resume_background();
	return false;
}

void handover_in_child(void)
{
	int socket = offer.child_socket;

	background = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
	offer.child_socket = -1;
	if (socket >= 0)
		close(offer.socket.fd);
	takeover_begin(socket, offer.thread);
}

bool handover_is_being_offered(void)
{
	return offer.child_socket >= 0;
}
