/*
 * Publishes and finds rdma_cm listeners, as byte-range locks on the fabric's table file, far past
 * its end. The kernel removes a lock when its process dies.
 *
 * A member is one process's open device. A lock's offset holds the listener's key (a hash of its
 * port and address) in the high bits, and the member's block of QP numbers in the low bits.
 */
#include "fabric/listeners.h"

#include <errno.h>
#include <fcntl.h>

#define FIRST_BYTE (INT64_C(1) << 62)

/* No member has block 0, so the locks of two keys never touch, and the kernel never merges them. */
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

/* Returns a QP number of another member that listens with this key, or 0. */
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
