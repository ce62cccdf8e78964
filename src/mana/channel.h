/*
 * The two channels to the driver. The shared-memory channel is a mailbox in the BAR, and only sets
 * up or destroys the hardware channel. That carries the commands: a request on its SQ, and the
 * reply in a buffer from its RQ.
 */
#pragma once

#include "fault/command.h"
#include "mana/wq.h"
#include "util/list.h"

enum {
	MANA_CHANNEL_QUEUE_ID = 4
};

struct mana_channel {
	uint32_t eq; /* its id, or 0 while there is no channel */
	struct mana_wq requests;
	struct mana_wq replies;
	struct list waiting; /* requests that have been fetched, oldest first */
	unsigned waiting_count;
	unsigned lost[FAULT_COMMAND_COUNT]; /* those that will get no answer */
};

void mana_channel_init(struct mana_channel *channel);
/* Its CQ and EQ are objects, and go with the others. */
void mana_channel_close(struct mana *mana);

/* The guest has written the mailbox's last word. */
void mana_mailbox_answer(struct mana *mana);

/* The guest has rung the SQ. */
void mana_channel_fetch(struct mana *mana);
/* Takes one step with the oldest request. Returns false if there is none, or it has to wait. */
bool mana_channel_serve_next(struct mana *mana);

unsigned mana_channel_print_owed(const struct mana_channel *channel, FILE *stream);
