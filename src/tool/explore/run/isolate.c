/*
 * Moves a run into a user and a network namespace of its own, so that parallel runs can use the
 * same ports.
 */
#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tool/explore/run/run.h"

static int write_file(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC);
	int error = fd < 0 || write(fd, text, strlen(text)) < 0 ? errno : 0;

	if (fd >= 0)
		close(fd);
	return error;
}

static int map_id_to_itself(const char *map, unsigned id)
{
	char line[32];

	(void)snprintf(line, sizeof(line), "%u %u 1", id, id);
	return write_file(map, line);
}

static int bring_loopback_up(void)
{
	struct ifreq request = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	int error = fd < 0 || ioctl(fd, SIOCSIFFLAGS, &request) ? errno : 0;

	if (fd >= 0)
		close(fd);
	return error;
}

int run_isolate(void)
{
	uid_t user = geteuid();
	gid_t group = getegid();
	int error = unshare(CLONE_NEWUSER | CLONE_NEWNET) ? errno : 0;

	if (!error)
		error = write_file("/proc/self/setgroups", "deny");
	if (!error)
		error = map_id_to_itself("/proc/self/uid_map", user);
	if (!error)
		error = map_id_to_itself("/proc/self/gid_map", group);
	return error ? error : bring_loopback_up();
}
