/*
 * Grants: the accesses that a device lets one peer make directly. With direct placement, the
 * initiator of a WRITE or READ copies the data itself. So the target lists its QPs that are
 * connected to that peer, and the regions that it has most recently registered or served.
 *
 * The target writes the table, and the initiator reads it with no lock: a copy may start only if
 * `version` has not changed since the lookup began. Each QP and each key hashes to one entry. A new
 * key replaces the key in its entry. A QP whose entry is taken is served through packets.
 */
#pragma once

#include <sys/uio.h>

#include "util/barrier.h"
#include "util/base.h"

enum {
	GRANTED_QPS = 1024,
	GRANTED_KEYS = 512,
	TRANSFER_MAX_BYTES = 256 * 1024, /* so that cancelling a copy never waits long */
	TRANSFER_MAX_PARTS = 16,
};

enum grant_right {
	GRANT_WRITE = 1 << 0,
	GRANT_READ = 1 << 1,
};

struct qp_grant {
	uint32_t qpn;
	uint32_t peer_qpn;
	uint32_t pd;
	uint32_t expected_psn : 24; /* when the grant was made */
	uint32_t rights : 4;
	uint32_t mtu_log2 : 4;
	uint32_t port_key; /* so that the initiator can count for the target; see port_counters.h */
};

struct key_grant {
	uint32_t key;
	uint32_t pd : 28; /* 0 for none */
	uint32_t rights : 4;
	uint64_t iova;
	uint64_t length;
	uint8_t *address; /* in the target's process */
};

struct grants {
	atomic_uint version; /* odd during a change */
	/* Every key is revoked; see grants_clear_void_keys(). */
	atomic_bool are_keys_void;
	uint32_t era; /* a QP's grant is valid only while its `era` equals this */
	struct key_grant keys[GRANTED_KEYS];
	struct qp_entry {
		struct qp_grant grant;
		uint32_t era;
		/*
		 * The high half is the number of the QP that has this entry. The initiator stores a
		 * PSN in the low half.
		 */
		_Atomic uint64_t progress;
	} qps[GRANTED_QPS];
};

/* A WRITE or READ, or the next piece of a long one. */
struct transfer {
	enum grant_right right;
	uint32_t dest_qpn;
	uint32_t source_qpn;
	uint8_t mtu_log2;
	uint32_t key;
	uint64_t address;
	uint32_t length;
	uint32_t reach; /* the bytes from `address` to the end of the whole message */
	/* The peer has never answered, so it must be seen to expect `first_psn`. */
	bool must_match_psn;
	uint32_t first_psn;
	uint32_t end_psn;
	uint32_t target_port_key; /* a placement fills it in */
	unsigned part_count;
	struct iovec parts[TRANSFER_MAX_PARTS]; /* the initiator's memory */
};

/*
 * For the target. A result of true means that a grant may have been revoked, and the caller must
 * then cancel any copy that is under way.
 */
bool grants_offer_key(struct grants *grants, const struct key_grant *key);
/* Clears the keys, and lets new ones be offered, if grants_void_keys() has been called. */
bool grants_clear_void_keys(struct grants *grants);
void grants_offer_qp(struct grants *grants, const struct qp_grant *qp);
bool grants_withdraw_key(struct grants *grants, uint32_t key);
/* The QP keeps its entry, since a copy that has just ended may still store its PSN there. */
bool grants_withdraw_qp(struct grants *grants, uint32_t qpn);
void grants_withdraw_all(struct grants *grants);
/*
 * Revokes every key. Unlike the other functions, it needs no lock and may run concurrently with
 * them.
 */
void grants_void_keys(struct grants *grants);
/* Frees the entry of a withdrawn QP, once its PSNs no longer matter. */
void grants_forget_qp(struct grants *grants, uint32_t qpn);
/* Whether there was a placement since the last grants_catch_up(). */
bool grants_has_placement(const struct grants *grants, uint32_t qpn);
/* If there was a placement since the last call, sets `psn` to its end and returns true. */
bool grants_catch_up(struct grants *grants, uint32_t qpn, uint32_t *psn);

/* The initiator's side. Returns the target's memory, or NULL if the transfer is not granted. */
uint8_t *grants_look_up(const struct grants *grants, const struct transfer *transfer,
                        uint32_t *version);
void grants_note_placement(struct grants *grants, struct transfer *transfer);
