/*
 * Exit MADs: those that a kernel would send to a process's remote peers, to end their connections,
 * if it died. Each open device keeps them in a file, locked while the process lives, in a folder
 * that `run` watches.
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

/* All zeroes is an empty set, which has no file yet. The owner serialises access. */
struct exit_mad_file {
	bool has_file;
	int fd;
	struct id_pool entries;
	struct blocked_peers blocked_peers;
	char path[PATH_MAX];
};

/*
 * Adds or changes an entry, or frees it if `exit_mad` is NULL. `*entry` is 0 for none. Returns 0 or
 * an errno.
 */
int exit_mad_file_set(struct exit_mad_file *exit_mad_file, const char *folder, uint32_t *entry,
                      const struct exit_mad *exit_mad);

/* Sets the peers that must get no exit MAD. */
void exit_mad_file_set_blocked(struct exit_mad_file *exit_mad_file,
                               const struct blocked_peers *blocked_peers);

void exit_mad_file_close(struct exit_mad_file *exit_mad_file);

/* In a forked child, whose descriptor would hide the parent's death. */
void exit_mad_file_disown(const struct exit_mad_file *exit_mad_file);

/*
 * For each file in the folder whose process has ended, passes its MADs to the callback and removes
 * the file. Returns how many files are left.
 */
unsigned exit_mad_files_send(const char *folder,
                             void (*send_mads)(const struct exit_mad *exit_mads, size_t count,
                                               void *context),
                             void *context);
