/*
 * --pcap: packets as RoCEv2 frames on Ethernet, in a classic pcap file. Each is appended by one
 * system call, so any number of processes can share the file, and a crash loses nothing.
 */
#pragma once

#include "ib/wire.h"

struct capture {
	int fd;
	bool has_failed;
	uint64_t file_id; /* the same for all who write this file, and never 0 */
};

/* `pattern` may have %p. Returns 0, or an errno after saying why. */
int capture_open(struct capture *capture, const char *pattern);
void capture_close(struct capture *capture);

void capture_datagram(struct capture *capture, const struct route *route, const uint8_t *datagram,
                      uint32_t length);
void capture_frame(struct capture *capture, const struct route *route, const struct frame *frame);

/*
 * Neither of these changes a file that a process has open. The first fails as capture_open() does.
 */
int capture_truncate(const char *path);
/* Removes partial records. Killing a process can cut its write short at the end of a page. */
void capture_repair(const char *path);
