/*
 * What each run of the command inherits: the same standard input, and the descriptors that explore
 * was started with, but none that explore has opened.
 */
#include "tool/explore/inheritance.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/log.h"
#include "tool/explore/arena.h"
#include "tool/explore/trace/proc.h"

enum {
	/* CI systems often give a job a pipe that stays open and never brings anything. */
	FIRST_INPUT_WAIT_MS = 500,
	MORE_INPUT_WAIT_MS = 5000,
	MAX_INPUT_MIB = 256,
};

static void note_descriptor(int fd, const char *target, void *context)
{
	struct inheritance *inheritance = context;

	ARENA_APPEND(inheritance->descriptors, inheritance->descriptor_count, fd);
}

void inheritance_note_descriptors(struct inheritance *inheritance)
{
	inheritance->input = -1;
	proc_visit_descriptors(getpid(), note_descriptor, inheritance);
}

static int copy_stdin_to(int file)
{
	static char bytes[1 << 16];
	struct pollfd source = { .fd = STDIN_FILENO, .events = POLLIN };
	size_t total = 0;

	while (total < (size_t)MAX_INPUT_MIB << 20 &&
	       poll(&source, 1, total ? MORE_INPUT_WAIT_MS : FIRST_INPUT_WAIT_MS) > 0) {
		ssize_t length = read(STDIN_FILENO, bytes, sizeof(bytes));

		if (length <= 0)
			return length ? errno : 0;

		ssize_t written = write(file, bytes, (size_t)length);

		if (written != length)
			return written < 0 ? errno : ENOSPC;
		total += (size_t)length;
	}
	if (total)
		log_line("the standard input has not ended; each run gets its first %zu bytes",
		         total);
	return 0;
}

int inheritance_keep_input(struct inheritance *inheritance)
{
	struct stat status;

	/* A terminal cannot be replayed, so runs then get /dev/null. */
	if (fstat(STDIN_FILENO, &status) || S_ISCHR(status.st_mode))
		return 0;
	if (S_ISREG(status.st_mode)) {
		inheritance->input = STDIN_FILENO;
		inheritance->input_start = lseek(STDIN_FILENO, 0, SEEK_CUR);
		return 0;
	}
	inheritance->input = memfd_create("input", MFD_CLOEXEC);

	int error = inheritance->input < 0 ? errno : copy_stdin_to(inheritance->input);

	if (error)
		log_line("cannot keep the standard input: %s", strerror(error));
	return error;
}

static void close_if_ours(int fd, const char *target, void *context)
{
	const struct inheritance *inheritance = context;

	for (unsigned i = 0; i < inheritance->descriptor_count; i++) {
		if (inheritance->descriptors[i] == fd)
			return;
	}
	if (fd > STDERR_FILENO)
		close(fd);
}

/* The file is opened anew, so that runs at the same time do not share a position in it. */
static void open_input(const struct inheritance *inheritance, bool gets_input)
{
	char path[32] = "/dev/null";

	if (gets_input && inheritance->input >= 0)
		(void)snprintf(path, sizeof(path), "/proc/self/fd/%d", inheritance->input);

	int fd = open(path, O_RDONLY);

	dup2(fd >= 0 ? fd : inheritance->input, STDIN_FILENO);
	lseek(STDIN_FILENO, inheritance->input_start, SEEK_SET);
}

void inheritance_apply(const struct inheritance *inheritance, bool gets_input, int output)
{
	dup2(output, STDOUT_FILENO);
	dup2(output, STDERR_FILENO);
	open_input(inheritance, gets_input);
	/* libdw does not open its files close-on-exec, so ours are closed by hand. */
	proc_visit_descriptors(getpid(), close_if_ours, (void *)inheritance);
}
