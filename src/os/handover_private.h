/* What the two sides of a handover (see handover.h) share. */
#pragma once

#include <sys/types.h>

#include "os/handover.h"

/* A descriptor of ours, which the program may have closed and replaced. */
struct known_descriptor {
	int fd;
	dev_t device;
	ino_t inode;
	bool is_anonymous; /* an eventfd or epoll, which has no inode of its own */
};

struct known_descriptor descriptor_identify(int fd);
bool descriptor_is_still_ours(const struct known_descriptor *known);

/* Waits until none of our threads is at work, and keeps it so. Returns false if that takes long. */
bool pause_background(void);
void resume_background(void);

/* False also if /proc does not say. */
bool thread_is_running(pid_t thread);

/* Whether a child of this process could follow one more ancestor. */
bool takeover_can_add_ancestor(void);

/* In a new child. With a socket of -1 it has no offer, and drops those that its parent had. */
void takeover_begin(int socket, pid_t parent_thread);
