/*
 * Reads what /proc says about a thread or a process. Each function gives 0 or false for one that is
 * gone.
 */
#include "tool/explore/trace/proc.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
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

/* Line by line, since the list of groups before the signal masks can be of any length. */
static bool read_field(const char *path, const char *field, char *value, size_t size)
{
	FILE *in = fopen(path, "re");
	size_t length = strlen(field);
	bool is_found = false;
	char *line = NULL;

	for (size_t room = 0; in && !is_found && getline(&line, &room, in) > 0;)
		is_found = strncmp(line, field, length) == 0 && line[length] == ':';
	(void)snprintf(value, size, "%s", is_found ? line + length + 1 : "");
	free(line);
	if (in)
		(void)fclose(in);
	return is_found;
}

uint64_t proc_status(pid_t tid, const char *field, int base)
{
	char path[64];
	char value[64];

	(void)snprintf(path, sizeof(path), "/proc/%d/task/%d/status", tid, tid);
	read_field(path, field, value, sizeof(value));
	return strtoull(value, NULL, base);
}

bool proc_descriptor_field(pid_t pid, int fd, const char *field, char *value, size_t size)
{
	char path[64];

	(void)snprintf(path, sizeof(path), "/proc/%d/fdinfo/%d", pid, fd);
	return read_field(path, field, value, size);
}

void proc_visit_descriptors(pid_t pid, void (*visit)(int fd, const char *target, void *context),
                            void *context)
{
	char text[64];

	(void)snprintf(text, sizeof(text), "/proc/%d/fd", pid);

	DIR *folder = opendir(text);

	for (const struct dirent *entry; folder && (entry = readdir(folder));) {
		ssize_t length = readlinkat(dirfd(folder), entry->d_name, text, sizeof(text) - 1);
		int fd = (int)strtol(entry->d_name, NULL, 10);

		if (length <= 0 || (pid == getpid() && fd == dirfd(folder)))
			continue;
		text[length] = '\0';
		visit(fd, text, context);
	}
	if (folder)
		closedir(folder);
}

bool proc_system_call(pid_t tid, struct system_call *call)
{
	char text[256];
	char *rest;

	if (!proc_read(tid, "syscall", text, sizeof(text)) || *text < '0' || *text > '9')
		return false;
	call->number = strtol(text, &rest, 10);
	for (int i = 0; i < SYSTEM_CALL_ARGUMENTS; i++)
		call->arguments[i] = strtoull(rest, &rest, 16);
	call->stack = strtoull(rest, &rest, 16);
	call->instruction = strtoull(rest, NULL, 16);
	return true;
}

bool proc_read_memory(pid_t tid, uint64_t address, void *bytes, size_t size)
{
	struct iovec local = { bytes, size };
	struct iovec remote = { (void *)(uintptr_t)address, size };

	return address && process_vm_readv(tid, &local, 1, &remote, 1, 0) == (ssize_t)size;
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

static bool is_descendant(pid_t pid)
{
	while (pid > 1 && (pid = (pid_t)proc_status(pid, "PPid", 10)) != getpid())
		continue;
	return pid == getpid();
}

unsigned proc_descendants(pid_t *pids, unsigned room)
{
	DIR *folder = opendir("/proc");
	unsigned count = 0;

	for (pid_t pid; count < room && (pid = next_id(folder));) {
		if (pid != getpid() && is_descendant(pid))
			pids[count++] = pid;
	}
	if (folder)
		closedir(folder);
	return count;
}
