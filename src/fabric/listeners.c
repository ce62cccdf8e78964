/*
 * Publishes and finds rdma_cm listeners, as byte-range locks on the fabric's table. See
 * listeners.h.
 */
#include "fabric/listeners.h"

#include <errno.h>
#include <fcntl.h>

#define FIRST_BYTE (INT64_C(1) << 62)

/* Block 0 is never leased, so two keys' locks never touch, and the kernel never merges them. */
static off_t first_byte_of(uint64_t key)
{
	/* Only 48 bits of the key fit in a file offset. */
	return FIRST_BYTE + (off_t)(key >> 16) * FABRIC_QPN_BLOCKS;
}

int listeners_set(const struct fabric_member *member, uint64_t key, uint32_t qpn, bool is_on)
{
	struct flock lock = {
		.l_type = is_on ? F_WRLCK : F_UNLCK,
		.l_start = first_byte_of(key) + qpn / FABRIC_QPNS_PER_BLOCK,
		.l_len = 1,
	};

	return fcntl(member->lock_fd, F_OFD_SETLK, &lock) ? errno : 0;
}

void listeners_withdraw(const struct fabric_member *member)
{
	(void)fcntl(member->lock_fd, F_OFD_SETLK,
	            &(struct flock){ .l_type = F_UNLCK, .l_start = FIRST_BYTE });
}

uint32_t listeners_find(const struct fabric_member *member, uint64_t key)
{
	struct flock lock = {
		.l_type = F_WRLCK,
		.l_start = first_byte_of(key),
		.l_len = FABRIC_QPN_BLOCKS,
	};

	if (fcntl(member->lock_fd, F_OFD_GETLK, &lock) || lock.l_type == F_UNLCK)
		return 0;
	return (uint32_t)(lock.l_start % FABRIC_QPN_BLOCKS) * FABRIC_QPNS_PER_BLOCK;
}
