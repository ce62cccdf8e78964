/*
 * Lookups and changes in a table of grants: the QPs and regions that one peer may read or write
 * directly, with no packets. See grants.h.
 */
#include "link/grants.h"

#include <string.h>

#define NO_PSN UINT32_MAX

/* QP numbers are multiples of 4, and a key's lowest byte is only a tag. */
#define QP_ENTRY(grants, qpn) (&(grants)->qps[(qpn) / 4 % GRANTED_QPS])
#define KEY_ENTRY(grants, key) (&(grants)->keys[((key) >> 8) % GRANTED_KEYS])

static uint64_t progress_of(uint32_t qpn, uint32_t psn)
{
	return (uint64_t)qpn << 32 | psn;
}

static uint32_t holder_of(uint64_t progress)
{
	return (uint32_t)(progress >> 32);
}

/*
 * Call it before a change and after, so that the version is odd in between. It is a full barrier.
 */
static void mark_change(struct grants *grants)
{
	atomic_fetch_add(&grants->version, 1);
	store_load_fence_after_lock();
}

static bool is_open(const struct grants *grants, const struct qp_entry *entry, uint32_t qpn)
{
	return entry->grant.qpn == qpn && entry->era == grants->era;
}

void grants_void_keys(struct grants *grants)
{
	grants->are_keys_void = true;
	atomic_fetch_add(&grants->version, 2);
	store_load_fence_after_lock();
}

bool grants_clear_void_keys(struct grants *grants)
{
	if (!load_relaxed(&grants->are_keys_void))
		return false;
	mark_change(grants);
	grants->are_keys_void = false;
	memset(grants->keys, 0, sizeof(grants->keys));
	mark_change(grants);
	return true;
}

bool grants_offer_key(struct grants *grants, const struct key_grant *key)
{
	struct key_grant *listed = KEY_ENTRY(grants, key->key);
	bool evicts = listed->pd;

	if (evicts && listed->key == key->key)
		return false;
	mark_change(grants);
	*listed = *key;
	mark_change(grants);
	return evicts;
}

void grants_offer_qp(struct grants *grants, const struct qp_grant *qp)
{
	struct qp_entry *entry = QP_ENTRY(grants, qp->qpn);
	uint32_t holder = holder_of(load_relaxed(&entry->progress));

	/* Another QP has the entry, or this one is granted already. */
	if ((holder && holder != qp->qpn) || is_open(grants, entry, qp->qpn))
		return;
	mark_change(grants);
	if (!holder)
		entry->progress = progress_of(qp->qpn, NO_PSN);
	entry->grant = *qp;
	entry->era = grants->era;
	mark_change(grants);
}

bool grants_withdraw_key(struct grants *grants, uint32_t key)
{
	struct key_grant *listed = KEY_ENTRY(grants, key);

	if (listed->key != key)
		return false;
	mark_change(grants);
	*listed = (struct key_grant){ 0 };
	mark_change(grants);
	return true;
}

bool grants_withdraw_qp(struct grants *grants, uint32_t qpn)
{
	struct qp_entry *entry = QP_ENTRY(grants, qpn);

	if (!is_open(grants, entry, qpn))
		return false;
	mark_change(grants);
	entry->grant = (struct qp_grant){ 0 };
	mark_change(grants);
	return true;
}

void grants_withdraw_all(struct grants *grants)
{
	mark_change(grants);
	grants->era++;
	mark_change(grants);
}

void grants_forget_qp(struct grants *grants, uint32_t qpn)
{
	struct qp_entry *entry = QP_ENTRY(grants, qpn);

	if (holder_of(entry->progress) == qpn)
		entry->progress = 0;
}

ALWAYS_INLINE bool grants_has_placement(const struct grants *grants, uint32_t qpn)
{
	uint64_t progress = load_relaxed(&QP_ENTRY(grants, qpn)->progress);

	return (uint32_t)progress != NO_PSN && holder_of(progress) == qpn;
}

/* The initiator places data only while it has no packet in flight, so this cannot race with one. */
bool grants_catch_up(struct grants *grants, uint32_t qpn, uint32_t *psn)
{
	_Atomic uint64_t *word = &QP_ENTRY(grants, qpn)->progress;
	uint64_t progress = load_acquire(word);

	/* A low half wider than a 24-bit PSN is NO_PSN: nothing was placed. */
	if (holder_of(progress) != qpn || (uint32_t)progress >> 24)
		return false;
	*psn = (uint32_t)progress;
	atomic_compare_exchange_strong(word, &progress, progress_of(qpn, NO_PSN));
	return true;
}

uint8_t *grants_look_up(const struct grants *grants, const struct transfer *transfer,
                        uint32_t *version)
{
	*version = load_acquire(&grants->version);

	const struct qp_entry *entry = QP_ENTRY(grants, transfer->dest_qpn);
	struct qp_grant qp = entry->grant;
	struct key_grant key = *KEY_ENTRY(grants, transfer->key);
	uint64_t offset = transfer->address - key.iova;

	if (*version % 2 || load_relaxed(&grants->are_keys_void) ||
	    !is_open(grants, entry, transfer->dest_qpn) || qp.peer_qpn != transfer->source_qpn ||
	    qp.mtu_log2 != transfer->mtu_log2 ||
	    (transfer->must_match_psn && qp.expected_psn != transfer->first_psn))
		return NULL;
	if (key.key != transfer->key || key.pd != qp.pd ||
	    !(qp.rights & key.rights & transfer->right))
		return NULL;
	return offset <= key.length && transfer->reach <= key.length - offset ? key.address + offset
	                                                                      : NULL;
}

void grants_note_placement(struct grants *grants, struct transfer *transfer)
{
	_Atomic uint64_t *word = &QP_ENTRY(grants, transfer->dest_qpn)->progress;
	uint64_t progress = load_relaxed(word);

	transfer->target_port_key = QP_ENTRY(grants, transfer->dest_qpn)->grant.port_key;
	while (holder_of(progress) == transfer->dest_qpn &&
	       !atomic_compare_exchange_weak(word, &progress,
	                                     progress_of(transfer->dest_qpn, transfer->end_psn)))
		;
}
