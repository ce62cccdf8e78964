/*
 * A mailbox is the listening socket of a member (see table.h) in the fabric's folder, through which
 * peers pass it the memory of their rings. A connection carries one handshake and is closed at
 * once, so peers cost no descriptors, however many there are. Handshakes wait in the socket's
 * queue, which holds thousands, and they outlive their senders.
 */
#pragma once

#include "fabric/table.h"

enum {
	/* A handshake needs one descriptor for the connection and one for the memory. */
	MAILBOX_SPARES = 2
};

/* A descriptor that is not open is -1. */
struct mailbox {
	int folder;
	int listener;
	int connection;             /* of the handshake that mailbox_peek() has returned */
	int spares[MAILBOX_SPARES]; /* descriptors held in reserve */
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
 * Returns the next handshake, which stays queued until mailbox_discard(). The caller closes `fd`.
 * Returns 0, EAGAIN if there is none, EBADMSG if it is malformed and should be discarded, or
 * another errno.
 */
int mailbox_peek(const struct fabric_member *member, struct mailbox *mailbox, uint32_t *from,
                 int *fd);
void mailbox_discard(struct mailbox *mailbox);
