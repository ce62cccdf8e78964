/* QEMU's command line, and its process, which dies with ours. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct qemu {
	char **arguments; /* the program first */
	unsigned argument_count;
	int *inherited_fds;
	unsigned inherited_fd_count;
	pid_t pid; /* 0 if it is not running */
};

void qemu_add_word(struct qemu *qemu, const char *word);
void qemu_add(struct qemu *qemu, const char *option, const char *value_format, ...)
	__attribute__((format(printf, 3, 4)));

/* QEMU will have this descriptor under the same number. It is closed here once QEMU has started. */
void qemu_inherit(struct qemu *qemu, int fd);

/* Returns our end of a pair of sockets, or -1 with errno set. QEMU inherits the other end. */
int qemu_open_socket(struct qemu *qemu, int *for_qemu);

/* Asks the program. Returns 0, or logs the error and returns an errno. */
int qemu_has_device(const struct qemu *qemu, const char *name, bool *has_it);

/*
 * With an `output` of -1, QEMU shares our streams and terminal, and may end in good order if we
 * die. Otherwise it prints there, and is killed if we die. Returns 0, or logs the error and returns
 * an errno.
 */
int qemu_start(struct qemu *qemu, int output);

/* Returns the wait status. */
int qemu_wait(struct qemu *qemu);

/* Kills QEMU if it is running. */
void qemu_free(struct qemu *qemu);
