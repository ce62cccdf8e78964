/*
 * A function's will: the MADs that its remote peers are owed if its process dies, as a kernel would
 * send them. It is a file, locked while the process lives, in a folder that `run` watches.
 */
#pragma once

#include <limits.h>

#include "ib/mad.h"
#include "ib/peer_state.h"
#include "util/id_pool.h"

struct farewell {
	struct gid peer; /* all zeroes in an entry that is free */
	uint8_t mad[MAD_BYTES];
};

/* All zeroes is a will with nothing in it, which has no file yet. The owner serialises access. */
struct will {
	bool has_file;
	int fd;
	struct id_pool entries;
	struct silence silence;
	char path[PATH_MAX];
};

/* Adds or changes an entry, or with NULL frees it. `*entry` is 0 for none. Returns 0 or an errno.
 */
int will_set(struct will *will, const char *folder, uint32_t *entry,
             const struct farewell *farewell);

/* Who is to be told nothing. */
void will_set_silence(struct will *will, const struct silence *silence);

void will_close(struct will *will);

/* In a forked child, whose descriptor would hide the parent's death. */
void will_disown(const struct will *will);

/*
 * Calls `execute` with the farewells of each will in the folder whose process has ended, and
 * removes it. Returns how many wills are left.
 */
unsigned wills_execute(const char *folder,
                       void (*execute)(const struct farewell *farewells, size_t count,
                                       void *context),
                       void *context);
