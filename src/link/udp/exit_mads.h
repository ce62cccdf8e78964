/*
 * A function's will: the MADs that its remote peers are owed if its process dies, as a kernel would
 * send them. It is a file, locked while the process lives, in a folder that `run` watches.
 */
#pragma once

#include <limits.h>

#include "ib/mad.h"
#include "ib/peer_state.h"
#include "util/id_pool.h"

struct exit_mad {
	struct gid peer; /* all zeroes in an entry that is free */
	uint8_t mad[MAD_BYTES];
};

/* All zeroes is a will with nothing in it, which has no file yet. The owner serialises access. */
struct exit_mad_file {
	bool has_file;
	int fd;
	struct id_pool entries;
	struct blocked_peers blocked_peers;
	char path[PATH_MAX];
};

/* Adds or changes an entry, or with NULL frees it. `*entry` is 0 for none. Returns 0 or an errno.
 */
int exit_mad_file_set(struct exit_mad_file *exit_mad_file, const char *folder, uint32_t *entry,
                      const struct exit_mad *exit_mad);

/* Who is to be told nothing. */
void exit_mad_file_set_blocked(struct exit_mad_file *exit_mad_file,
                               const struct blocked_peers *blocked_peers);

void exit_mad_file_close(struct exit_mad_file *exit_mad_file);

/* In a forked child, whose descriptor would hide the parent's death. */
void exit_mad_file_disown(const struct exit_mad_file *exit_mad_file);

/*
 * Calls `send_mads` with the farewells of each will in the folder whose process has ended, and
 * removes it. Returns how many wills are left.
 */
unsigned exit_mad_files_send(const char *folder,
                             void (*send_mads)(const struct exit_mad *exit_mads, size_t count,
                                               void *context),
                             void *context);
