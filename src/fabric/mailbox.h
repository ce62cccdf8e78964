/*
 * Each member has one datagram socket in the fabric's folder, through which peers hand it the
 * memory of their rings. So a peer costs no descriptor, however many there are.
 */
#pragma once

#include "fabric/table.h"

/* Returns 0, or an errno after saying why. */
int mailbox_open(const struct fabric_member *member, int *mailbox);
void mailbox_close(const struct fabric_member *member, int mailbox);

/* Never blocks. Returns 0, EAGAIN if it is worth trying again later, or another errno. */
int mailbox_send(const struct fabric_member *member, int mailbox, uint32_t to, int fd);

/*
 * Takes the next greeting meant for this member; the caller closes `fd`. Returns 0, EAGAIN if there
 * is none, or another errno, and then the greeting stays for a later try.
 */
int mailbox_receive(const struct fabric_member *member, int mailbox, uint32_t *from, int *fd);
