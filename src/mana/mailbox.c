/* The shared-memory channel, which sets up and destroys the hardware channel. See channel.h. */
#include <errno.h>

#include "mana/cq.h"
#include "mana/function.h"
#include "mana/messages.h"

/* The bytes of the mailbox. */
enum {
	FRAME_BYTES = 6, /* the low part of a page frame number, for each of four rings */
	HIGH_NIBBLES = 24,
	VECTOR = 26,
	TYPE = 28,
	STATUS = 29,
};

enum {
	TYPE_MASK = 7,
	TYPE_SET_UP = 1,
	TYPE_DESTROY = 2,
	IS_ANSWER = 0x80,
};

enum ring {
	RING_EQ,
	RING_CQ,
	RING_RQ,
	RING_SQ,
	RING_COUNT,
};

/* Each ring is one page. */
static int find_rings(struct mana *mana, struct mana_window windows[RING_COUNT])
{
	const uint8_t *mailbox = mana->pci.mailbox;

	for (size_t ring = 0; ring < RING_COUNT; ring++) {
		uint64_t frame = 0;

		memcpy(&frame, mailbox + ring * FRAME_BYTES, FRAME_BYTES);
		windows[ring] = (struct mana_window){
			.bytes = mana_ram_at(&mana->ram, frame * MANA_PAGE_BYTES, MANA_PAGE_BYTES),
			.length = MANA_PAGE_BYTES,
		};
		if (!windows[ring].bytes || mailbox[HIGH_NIBBLES + ring / 2])
			return REFUSAL(EFAULT, "its rings are not all in the guest's RAM");
	}
	return 0;
}

static void describe_channel(struct mana *mana, const struct mana_cq *cq)
{
	/* Numbered from 1. */
	const uint32_t items[] = {
		cq->object.id,
		MANA_CHANNEL_QUEUE_ID, /* the RQ */
		MANA_CHANNEL_QUEUE_ID, /* the SQ */
		1,                     /* commands at a time */
		MANA_MESSAGE_BYTES,    /* the longest request */
		MANA_MESSAGE_BYTES,    /* the longest reply */
		MANA_MAX_CQS + 1,      /* CQ ids */
		0,                     /* its PD */
		MANA_PHYSICAL_KEY,
	};

	mana_eq_write(mana, cq->eq, MANA_EQE_CHANNEL_EQ, cq->eq);
	for (uint32_t i = 0; i < ARRAY_SIZE(items); i++)
		mana_eq_write(mana, cq->eq, MANA_EQE_CHANNEL_ITEM, (i + 1) << 24 | items[i]);
	mana_eq_write(mana, cq->eq, MANA_EQE_CHANNEL_READY, 0);
}

static int set_up(struct mana *mana)
{
	const uint8_t *mailbox = mana->pci.mailbox;
	struct mana_channel *channel = &mana->channel;
	struct mana_window windows[RING_COUNT];
	struct mana_eq *eq;
	struct mana_cq *cq;
	int error = find_rings(mana, windows);

	if (error ||
	    (error = mana_eq_create(mana, windows[RING_EQ],
	                            mailbox[VECTOR] | (uint32_t)mailbox[VECTOR + 1] << 8, &eq)) ||
	    (error = mana_cq_create(mana, windows[RING_CQ], eq->object.id, &cq)) ||
	    (error = mana_wq_init(&channel->replies, windows[RING_RQ])) ||
	    (error = mana_wq_init(&channel->requests, windows[RING_SQ])) ||
	    (error = mana_open_device(mana)))
		return error;
	eq->object.users = cq->object.users = 1;
	cq->ring.is_armed = cq->is_private = true;
	channel->eq = eq->object.id;
	channel->requests.cq = channel->replies.cq = cq;
	channel->requests.id = MANA_CHANNEL_QUEUE_ID | HW_CQE_IS_SQ;
	channel->replies.id = MANA_CHANNEL_QUEUE_ID;
	describe_channel(mana, cq);
	return 0;
}

void mana_mailbox_answer(struct mana *mana)
{
	uint8_t *mailbox = mana->pci.mailbox;
	uint8_t type = mailbox[TYPE] & TYPE_MASK;
	int error = 0;

	explain_set_current_verb("the channel's set-up");
	if (type == TYPE_SET_UP || type == TYPE_DESTROY)
		mana_forget_guest(mana);
	else
		error = REFUSAL(EOPNOTSUPP, "the mailbox has no request of type %u", type);
	if (type == TYPE_SET_UP && (error = set_up(mana)))
		mana_forget_guest(mana);
	if (error)
		explain_failed_verb(__func__, error);
	memset(mailbox + TYPE, 0, MANA_MAILBOX_BYTES - TYPE);
	mailbox[TYPE] = type | IS_ANSWER;
	mailbox[STATUS] = error != 0;
}
