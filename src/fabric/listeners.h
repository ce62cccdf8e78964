/*
 * Records which member (one process's open device; see table.h) listens for which connection
 * requests. Each entry is a lock on one byte of the table's file, far past its end, so the kernel
 * removes it when its member dies. The high bits of the byte's offset are the key, and the low bits
 * are the member's block of QP numbers.
 */
#pragma once

#include "fabric/table.h"

/* `qpn` is one of the member's. Returns 0 or an errno. */
int listeners_set(const struct fabric_member *member, uint64_t key, uint32_t qpn, bool is_on);

/*
 * Removes all the member's listeners. A dead device takes no commands, and its keys would hide
 * those of its replacement.
 */
void listeners_withdraw(const struct fabric_member *member);

/* Returns a QP number of another member that has set this key, or 0. */
uint32_t listeners_find(const struct fabric_member *member, uint64_t key);
