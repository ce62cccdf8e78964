/*
 * Posts a chain of WRs while there is a fault rule on verbs. A verb-fail rule may fail the post at
 * its first WR, or with `accepted=N` after N of them.
 *
 * Those N are posted from a copy, because the program's chain may be read-only or shared between
 * threads. With no memory for the copy, the post accepts none.
 */
#include "verbs/chain.h"

#include <stdlib.h>

#include "driver/points.h"
#include "verbs/entry.h"

/* No queue takes a longer chain. The limit also ends the count of a chain that is a loop. */
enum {
	LONGEST_CHAIN = HW_MAX_WR + 1
};

/* Returns 0, or the errno that the post must fail with once it has accepted `*accepted` WRs. */
static int ask_rules(struct drv_device *device, struct drv_qp *qp, enum fault_verb verb,
                     uint32_t length, uint32_t *accepted)
{
	struct gid peer;
	struct fault_context context = { .device = device->spec };

	if (qp)
		context = drv_fault_context(qp, POINT_VERB, &peer);
	context.verb = verb;
	context.chain_length = length;
	return match_verb_rules_on_chain(device->faults, &context, accepted);
}

int chain_post_send(struct drv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	uint32_t length = 0;
	uint32_t count = 0;

	for (const struct ibv_send_wr *at = wr; at && length < LONGEST_CHAIN; at = at->next)
		length++;

	int injected = ask_rules(qp->device, qp, VERB_POST_SEND, length, &count);

	if (!injected)
		return DEFERRING_SIGNAL_CALLS(drv_qp_post_send(qp, wr, bad_wr));

	struct ibv_send_wr *copy = count ? calloc(count, sizeof(*copy)) : NULL;
	struct ibv_send_wr *refused;

	*bad_wr = wr;
	if (!copy)
		return injected;
	for (uint32_t i = 0; i < count && wr; i++, wr = wr->next) {
		copy[i] = *wr;
		copy[i].next = i + 1 < count ? &copy[i + 1] : NULL;
	}

	int error = DEFERRING_SIGNAL_CALLS(drv_qp_post_send(qp, copy, &refused));

	/* Point `*bad_wr` at the program's own copy of the first WR that was not posted. */
	for (ptrdiff_t posted = error ? refused - copy : count; posted > 0 && *bad_wr; posted--)
		*bad_wr = (*bad_wr)->next;
	free(copy);
	return error ? error : injected;
}

/* Exactly one of its members is set. */
struct receive_queue {
	struct drv_qp *qp;
	struct drv_srq *srq;
};

static int post_receives(struct receive_queue queue, struct ibv_recv_wr *wr,
                         struct ibv_recv_wr **bad_wr)
{
	return DEFERRING_SIGNAL_CALLS(queue.qp ? drv_qp_post_recv(queue.qp, wr, bad_wr)
	                                       : drv_srq_post(queue.srq, wr, bad_wr));
}

static int post_receives_by_rules(struct drv_device *device, struct receive_queue queue,
                                  struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	uint32_t length = 0;
	uint32_t count = 0;

	for (const struct ibv_recv_wr *at = wr; at && length < LONGEST_CHAIN; at = at->next)
		length++;

	int injected = ask_rules(device, queue.qp, queue.qp ? VERB_POST_RECV : VERB_POST_SRQ_RECV,
	                         length, &count);

	if (!injected)
		return post_receives(queue, wr, bad_wr);

	struct ibv_recv_wr *copy = count ? calloc(count, sizeof(*copy)) : NULL;
	struct ibv_recv_wr *refused;

	*bad_wr = wr;
	if (!copy)
		return injected;
	for (uint32_t i = 0; i < count && wr; i++, wr = wr->next) {
		copy[i] = *wr;
		copy[i].next = i + 1 < count ? &copy[i + 1] : NULL;
	}

	int error = post_receives(queue, copy, &refused);

	for (ptrdiff_t posted = error ? refused - copy : count; posted > 0 && *bad_wr; posted--)
		*bad_wr = (*bad_wr)->next;
	free(copy);
	return error ? error : injected;
}

int chain_post_recv(struct drv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	return post_receives_by_rules(qp->device, (struct receive_queue){ .qp = qp }, wr, bad_wr);
}

int chain_post_srq_recv(struct drv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	return post_receives_by_rules(srq->pd->device, (struct receive_queue){ .srq = srq }, wr,
	                              bad_wr);
}
