#include "tool/explore/trace/proc.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool proc_read(pid_t tid, const char *name, char *text, size_t size)
{
	char path[96];

	(void)snprintf(path, sizeof(path), "/proc/%d/task/%d/%s", tid, tid, name);

	int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t length = fd < 0 ? 0 : read(fd, text, size - 1);

	if (fd >= 0)
		close(fd);
	text[length > 0 ? length : 0] = '\0';
	return length > 0;
}

uint64_t proc_status(pid_t tid, const char *field, int base)
{
	char text[4096];
	char label[32];
	int length = snprintf(label, sizeof(label), "\n%s:", field);
	const char *line =
		proc_read(tid, "status", text, sizeof(text)) ? strstr(text, label) : NULL;

	return line ? strtoull(line + length, NULL, base) : 0;
}

char proc_state(pid_t tid)
{
	char text[128];
	const char *name_end =
		proc_read(tid, "stat", text, sizeof(text)) ? strrchr(text, ')') : NULL;

	return name_end && name_end[1] ? name_end[2] : '\0';
}

static pid_t next_id(DIR *folder)
{
	for (const struct dirent *entry; folder && (entry = readdir(folder));) {
		long id = strtol(entry->d_name, NULL, 10);

		if (id > 0)
			return (pid_t)id;
	}
	return 0;
}

unsigned proc_threads(pid_t pid, pid_t *tids, unsigned room)
{
	char path[32];
	unsigned count = 0;

	(void)snprintf(path, sizeof(path), "/proc/%d/task", pid);

	DIR *folder = opendir(path);

	while (count < room && (tids[count] = next_id(folder)))
		count++;
	if (folder)
		closedir(folder);
	return count;
}

/* A child's pid cannot pass to another process until we have waited for it. */
void proc_kill_children(void)
{
	DIR *folder = opendir("/proc");

	for (pid_t pid; (pid = next_id(folder));) {
		if (proc_status(pid, "PPid", 10) == (uint64_t)getpid())
			kill(pid, SIGKILL);
	}
	if (folder)
		closedir(folder);
}
