/*
 * Each member listens on one socket in the fabric's folder, through which peers hand it the memory
 * of their rings. A connection carries one greeting and is closed at once, so a peer costs no
 * descriptor, however many there are. Greetings wait in the listener's queue, which holds
 * thousands, and outlive their senders.
 */
#pragma once

#include "fabric/table.h"

enum {
	MAILBOX_SPARES = 2 /* a greeting takes a connection and the memory's descriptor */
};

/* A descriptor that is not open is -1. */
struct mailbox {
	int folder;
	int listener;
	int connection; /* of the greeting that has been peeked at */
	int spares[MAILBOX_SPARES];
};

/* Returns 0, or an errno after saying why. */
int mailbox_open(const struct fabric_member *member, struct mailbox *mailbox);
void mailbox_close(const struct fabric_member *member, struct mailbox *mailbox);
/* In a forked child, in place of closing. */
void mailbox_disown(struct mailbox *mailbox);

/* For a program that has used up its descriptors: release the spares, try again, and restock. */
void mailbox_release_spares(struct mailbox *mailbox);
void mailbox_restock_spares(struct mailbox *mailbox);

/* Never blocks. Returns 0, EAGAIN if it is worth trying again later, or another errno. */
int mailbox_send(const struct fabric_member *member, const struct mailbox *mailbox, uint32_t to,
                 int fd);

/*
 * Shows the next greeting, which stays until mailbox_discard(). The caller closes `fd`. Returns 0,
 * EAGAIN if there is none, EBADMSG for one that is only fit to discard, or another errno.
 */
int mailbox_peek(const struct fabric_member *member, struct mailbox *mailbox, uint32_t *from,
                 int *fd);
void mailbox_discard(struct mailbox *mailbox);
