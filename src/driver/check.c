/*
 * --check: reports a buffer that is changed, unmapped or deregistered while a posted WR still uses
 * it.
 */
#include "driver/check.h"

#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>

#include "diag/misuse.h"
#include "driver/qp.h"
#include "driver/srq.h"
#include "driver/xrc.h"
#include "ib/feth.h"
#include "os/fork.h"
#include "os/handover.h"
#include "pin/watch.h"

struct check_region {
	const struct drv_device *device;
	uint32_t key;
	struct pinned memory;
	uint64_t iova;
	uint64_t length;
	struct list buffers;
};

/* The memory of one SGE of a posted WR. */
struct buffer {
	struct list in_region;
	struct watch *watch;
	struct check_region *region;
	struct pinned memory;
	uint32_t length;
	uint64_t digest;         /* a hash of a send buffer's contents when it was posted */
	struct pin_watch stores; /* of a buffer that the device fills */
};

enum role {
	ROLE_SOURCE,
	ROLE_RESPONSE_BUFFER, /* of a READ or an atomic */
	ROLE_RECEIVE,
};

/* One posted WR whose buffers are being watched. */
struct watch {
	struct check_queue *queue;
	uint32_t slot;
	struct list in_sources;
	uint64_t wr_id;
	enum role role;
	bool is_signaled;
	bool is_send;             /* as opposed to a WRITE */
	uint64_t earlier_answers; /* the value of `answers` when the WR was posted */
	struct stack posting;
	uint32_t count;
	struct buffer buffers[];
};

struct check_queue {
	const struct drv_device *device;
	struct drv_qp *qp; /* either this or `srq` is set */
	struct drv_srq *srq;
	struct list sources;
	uint32_t size;
	struct watch **slots;
};

/* Guards every struct above. It is taken after any other lock of the driver. */
static struct ranked_lock lock = { .rank = RANK_CHECK };
static void *regions;    /* a tree, by device and key */
static uint64_t answers; /* messages that the process has received */

static int compare_regions(const void *a, const void *b)
{
	const struct check_region *first = a;
	const struct check_region *second = b;

	if (first->device != second->device)
		return (uintptr_t)first->device < (uintptr_t)second->device ? -1 : 1;
	return (first->key > second->key) - (first->key < second->key);
}

static uint64_t digest_of(const struct buffer *buffer)
{
	return pin_digest(buffer->memory, buffer->length);
}

static bool is_mapped(const struct buffer *buffer)
{
	return pin_is_mapped(buffer->memory, buffer->length);
}

static void describe_wr(const struct watch *watch, char *text, size_t size)
{
	const struct check_queue *queue = watch->queue;

	(void)snprintf(text, size, "the %s with wr_id %#" PRIx64 " on %s %u",
	               watch->role == ROLE_RECEIVE ? "receive" : "send", watch->wr_id,
	               queue->qp ? "QP" : "SRQ", queue->qp ? queue->qp->qpn : queue->srq->id);
}

static void release(struct watch *watch)
{
	for (uint32_t i = 0; i < watch->count; i++) {
		list_remove(&watch->buffers[i].in_region);
		pin_watch_stop(&watch->buffers[i].stores);
	}
	list_remove(&watch->in_sources);
	watch->queue->slots[watch->slot] = NULL;
	free(watch);
}

/* Ignores an SGE that no region covers, because the device will fail that WR. */
static void add_buffer(struct watch *watch, const struct ibv_sge *sge)
{
	struct check_region wanted = { .device = watch->queue->device, .key = sge->lkey };
	struct check_region **found = tfind(&wanted, &regions, compare_regions);
	struct buffer *buffer = &watch->buffers[watch->count];
	uint64_t offset = found ? sge->addr - (*found)->iova : 0;

	if (!found || !sge->length || offset > (*found)->length ||
	    sge->length > (*found)->length - offset)
		return;
	*buffer = (struct buffer){ .watch = watch,
		                   .region = *found,
		                   .memory = pinned_at((*found)->memory, offset),
		                   .length = sge->length };
	if (watch->role == ROLE_SOURCE && is_mapped(buffer))
		buffer->digest = digest_of(buffer);
	/* A program can learn of an unsignaled READ's end only by watching the memory. */
	if (watch->role == ROLE_RECEIVE ||
	    (watch->role == ROLE_RESPONSE_BUFFER && watch->is_signaled))
		pin_watch_start(&buffer->stores, buffer->memory, buffer->length);
	list_init(&buffer->in_region);
	list_append(&(*found)->buffers, &buffer->in_region);
	watch->count++;
}

static bool make_room(struct check_queue *queue, uint32_t slot)
{
	if (slot < queue->size)
		return true;

	uint32_t size = round_up_pow2(slot + 1);
	struct watch **slots = realloc(queue->slots, size * sizeof(struct watch *));

	if (!slots)
		return false;
	memset(slots + queue->size, 0, (size - queue->size) * sizeof(struct watch *));
	queue->slots = slots;
	queue->size = size;
	return true;
}

static void start_watch(struct watch model, const struct ibv_sge *sges, uint32_t count)
{
	struct watch *watch = count ? malloc(sizeof(*watch) + count * sizeof(struct buffer)) : NULL;

	if (!watch)
		return;
	*watch = model;
	stack_capture(&watch->posting);
	list_init(&watch->in_sources);
	lock_acquire(&lock);
	watch->earlier_answers = answers;
	if (make_room(watch->queue, watch->slot)) {
		for (uint32_t i = 0; i < count; i++)
			add_buffer(watch, &sges[i]);
		if (watch->role == ROLE_SOURCE)
			list_append(&watch->queue->sources, &watch->in_sources);
		watch->queue->slots[watch->slot] = watch;
	} else {
		free(watch);
	}
	lock_release(&lock);
}

void check_posted_send(struct check_queue *queue, uint32_t slot, const struct ibv_send_wr *wr)
{
	bool has_response_data = wr->opcode == IBV_WR_RDMA_READ ||
	                         wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
	                         wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
	bool is_send = wr->opcode == IBV_WR_SEND || wr->opcode == IBV_WR_SEND_WITH_IMM ||
	               wr->opcode == IBV_WR_SEND_WITH_INV;
	struct watch model = { .queue = queue,
		               .slot = slot,
		               .wr_id = wr->wr_id,
		               .is_signaled = (wr->send_flags & IBV_SEND_SIGNALED) ||
		                              queue->qp->signal_all,
		               .is_send = is_send,
		               .role = has_response_data ? ROLE_RESPONSE_BUFFER : ROLE_SOURCE };

	if (wr->opcode == IBV_WR_BIND_MW || wr->opcode == IBV_WR_LOCAL_INV ||
	    wr->opcode == IBV_WR_FLUSH)
		return;
	/* A program may post a receive for the reply, and then write its request there. */
	for (int i = 0; i < wr->num_sge && !has_response_data; i++)
		pin_watch_cancel((struct range){ wr->sg_list[i].addr,
		                                 wr->sg_list[i].addr + wr->sg_list[i].length });
	if (!(wr->send_flags & IBV_SEND_INLINE))
		start_watch(model, wr->sg_list, (uint32_t)wr->num_sge);
}

void check_posted_receive(struct check_queue *queue, uint32_t slot, const struct ibv_recv_wr *wr)
{
	start_watch(
		(struct watch){
			.queue = queue, .slot = slot, .wr_id = wr->wr_id, .role = ROLE_RECEIVE },
		wr->sg_list, (uint32_t)wr->num_sge);
}

/* An XRC send QP's replies come by another QP, and may go to any XRC SRQ. */
static bool takes_replies_to(const struct check_queue *queue, const struct drv_qp *qp)
{
	if (!queue->srq)
		return queue->qp == qp;
	return qp->type == IBV_QPT_XRC_SEND ? queue->srq->xrcd != NULL : queue->srq == qp->srq;
}

/*
 * Whether a receive or READ of the same QP overlaps this send buffer. Programs often receive a
 * reply into the buffer that they sent from, and then it is the device that changed the buffer.
 */
static bool may_hold_answer(const struct buffer *source, bool is_answered)
{
	const struct drv_qp *qp = source->watch->queue->qp;

	list_for_each(node, &source->region->buffers) {
		const struct buffer *other = container_of(node, struct buffer, in_region);
		const struct check_queue *queue = other->watch->queue;
		const struct drv_cq *cq =
			queue->srq && queue->srq->cq ? queue->srq->cq : qp->receives.cq;

		if (!takes_replies_to(queue, qp) ||
		    other->memory.address >= source->memory.address + source->length ||
		    source->memory.address >= other->memory.address + other->length)
			continue;
		if (other->watch->role == ROLE_RESPONSE_BUFFER ||
		    (other->watch->role == ROLE_RECEIVE &&
		     (is_answered || drv_cq_may_have_completions(cq))))
			return true;
	}
	return false;
}

/*
 * A program may reuse a buffer once a reply proves that the data has arrived. The reply may come on
 * another QP, or, as is usual after a WRITE, as a WRITE that no completion shows.
 */
static enum misuse_type type_of_change(const struct watch *watch)
{
	return watch->is_signaled && watch->is_send && watch->earlier_answers == answers
	               ? MISUSE_SEND_BUFFER_CHANGED
	               : MISUSE_SEND_BUFFER_REUSED;
}

static void check_buffers(const struct watch *watch, bool compares, bool is_answered)
{
	struct misuse_site posted = { "posted", &watch->posting };
	char message[MESSAGE_SIZE];
	char wr[96];

	for (const struct buffer *buffer = watch->buffers; buffer != watch->buffers + watch->count;
	     buffer++) {
		if (!buffer->region)
			continue;

		bool is_gone = !is_mapped(buffer);

		if (!is_gone &&
		    (!compares || watch->role != ROLE_SOURCE ||
		     digest_of(buffer) == buffer->digest || may_hold_answer(buffer, is_answered)))
			continue;
		describe_wr(watch, wr, sizeof(wr));
		(void)snprintf(message, sizeof(message),
		               "the buffer of %s (%u byte%s at %p) was %s before its completion",
		               wr, buffer->length, plural(buffer->length),
		               (void *)buffer->memory.address, is_gone ? "unmapped" : "changed");
		if (is_gone)
			misuse_at(MISUSE_BUFFER_UNMAPPED, posted,
			          (struct misuse_site){ "registered",
			                                buffer->memory.pin->registration },
			          "%s", message);
		else
			misuse_here(type_of_change(watch), posted, "found changed by the poll",
			            "%s", message);
		return;
	}
}

static void check_stores(struct watch *watch)
{
	char wr[96];

	for (struct buffer *buffer = watch->buffers; buffer != watch->buffers + watch->count;
	     buffer++) {
		if (!pin_watch_stop(&buffer->stores))
			continue;
		describe_wr(watch, wr, sizeof(wr));
		misuse_here(watch->role == ROLE_RECEIVE ? MISUSE_RECEIVE_BUFFER_CHANGED
		                                        : MISUSE_READ_BUFFER_CHANGED,
		            (struct misuse_site){ "posted", &watch->posting },
		            "found changed by the poll",
		            "the buffer of %s (%u byte%s at %p) was stored to while the device "
		            "could write there",
		            wr, buffer->length, plural(buffer->length),
		            (void *)buffer->memory.address);
		return;
	}
}

static void end_watch(struct watch *watch, enum wr_outcome outcome)
{
	if (!watch)
		return;
	/*
	 * A flushed WR is not checked: an event may already have told the program that the QP no
	 * longer uses its memory.
	 */
	if (outcome != OUTCOME_FLUSHED)
		check_buffers(watch, outcome == OUTCOME_COMPLETED || outcome == OUTCOME_SILENT,
		              false);
	if (outcome == OUTCOME_COMPLETED)
		check_stores(watch);
	release(watch);
}

void check_retire(struct check_queue *queue, uint32_t slot, enum wr_outcome outcome)
{
	lock_acquire(&lock);
	answers += queue->srq != NULL;
	if (slot < queue->size)
		end_watch(queue->slots[slot], outcome);
	lock_release(&lock);
}

void check_end_send_watches(struct check_queue *sends)
{
	if (!sends)
		return;
	lock_acquire(&lock);
	answers++;
	list_for_each_safe(node, &sends->sources) {
		check_buffers(container_of(node, struct watch, in_sources), true, true);
		release(container_of(node, struct watch, in_sources));
	}
	lock_release(&lock);
}

static struct check_queue *create_queue(struct check_queue model)
{
	struct check_queue *queue = check_option_is_on() ? malloc(sizeof(*queue)) : NULL;

	if (queue) {
		*queue = model;
		list_init(&queue->sources);
	}
	return queue;
}

struct check_queue *check_queue_of_qp(struct drv_qp *qp)
{
	return qp->is_gsi ? NULL
	                  : create_queue((struct check_queue){ .device = qp->device, .qp = qp });
}

struct check_queue *check_queue_of_srq(struct drv_srq *srq)
{
	return create_queue((struct check_queue){ .device = srq->pd->device, .srq = srq });
}

void check_queue_clear(struct check_queue *queue, enum wr_outcome outcome)
{
	if (!queue)
		return;
	lock_acquire(&lock);
	for (uint32_t slot = 0; slot < queue->size; slot++)
		end_watch(queue->slots[slot], outcome);
	lock_release(&lock);
}

void check_queue_destroy(struct check_queue *queue)
{
	check_queue_clear(queue, OUTCOME_FLUSHED);
	if (queue)
		free(queue->slots);
	free(queue);
}

void check_unpolled(const struct drv_qp *qp, uint32_t completions)
{
	/* Once a QP has failed or been stopped, the program no longer expects results. */
	if (!completions || !qp->sends.check || qp->in_error || qp->device->failed)
		return;
	misuse_here(MISUSE_COMPLETIONS_UNPOLLED, (struct misuse_site){ 0 },
	            qp->is_being_destroyed ? "destroyed" : "reset",
	            "QP %u was %s with %u completion%s that the program never polled", qp->qpn,
	            qp->is_being_destroyed ? "destroyed" : "reset", completions,
	            plural(completions));
}

void check_region_added(struct drv_mr *mr)
{
	struct check_region *region = check_option_is_on() ? malloc(sizeof(*region)) : NULL;

	if (!region)
		return;
	*region = (struct check_region){ .device = mr->pd->device,
		                         .key = mr->key,
		                         .memory = mr->extent.memory,
		                         .iova = mr->extent.iova,
		                         .length = mr->extent.length };
	list_init(&region->buffers);
	lock_acquire(&lock);
	mr->check = tsearch(region, &regions, compare_regions) ? region : NULL;
	lock_release(&lock);
	if (!mr->check)
		free(region);
}

void check_region_repinned(struct drv_mr *mr)
{
	struct check_region *region = mr->check;

	if (!region)
		return;
	lock_acquire(&lock);
	region->memory = mr->extent.memory;
	list_for_each(node, &region->buffers) {
		struct buffer *buffer = container_of(node, struct buffer, in_region);

		buffer->memory.pin = region->memory.pin;
		pin_watch_stop(&buffer->stores);
	}
	lock_release(&lock);
}

/*
 * The caller holds the device's list lock. A QP in ERR touches no memory, and nor does an SRQ whose
 * QPs are all in ERR.
 */
static bool can_reach_memory(const struct check_queue *queue)
{
	if (queue->device->failed)
		return false;
	if (queue->qp)
		return !queue->qp->receives.flushing;
	list_for_each(node, &queue->device->qps) {
		const struct drv_qp *qp = container_of(node, struct drv_qp, link);
		const struct drv_xrcd *xrcd = queue->srq->xrcd;

		if ((xrcd ? qp->pd == &xrcd->pd : qp->srq == queue->srq) && !qp->receives.flushing)
			return true;
	}
	return false;
}

static void report_removal(const struct check_region *region)
{
	const struct check_queue *harmless = NULL;
	char wr[96];

	list_for_each(node, &region->buffers) {
		const struct watch *watch = container_of(node, struct buffer, in_region)->watch;

		if (watch->queue == harmless || !can_reach_memory(watch->queue)) {
			harmless = watch->queue;
			continue;
		}
		describe_wr(watch, wr, sizeof(wr));
		misuse_here(
			MISUSE_BUFFER_DEREGISTERED,
			(struct misuse_site){ "posted", &watch->posting }, "deregistered",
			"the region with lkey %#x was deregistered under %s, which is still posted",
			region->key, wr);
		return;
	}
}

void check_region_removed(struct drv_mr *mr)
{
	struct check_region *region = mr->check;

	if (!region)
		return;
	lock_acquire(&mr->pd->device->list_lock);
	lock_acquire(&lock);
	report_removal(region);
	while (!list_is_empty(&region->buffers)) {
		struct buffer *buffer =
			container_of(list_pop(&region->buffers), struct buffer, in_region);

		buffer->region = NULL;
		pin_watch_stop(&buffer->stores);
	}
	tdelete(region, &regions, compare_regions);
	lock_release(&lock);
	lock_release(&mr->pd->device->list_lock);
	free(region);
	mr->check = NULL;
}

/*
 * Unless the devices were paused for the fork (see os/handover.h), another thread of the parent may
 * have been changing the tree during the fork.
 */
static void after_fork_in_child(void)
{
	ranked_lock_init(&lock, RANK_CHECK);
	pin_watches_after_fork(handover_is_awaited);
	if (!handover_is_awaited)
		regions = NULL;
}

__attribute__((constructor)) static void watch_forks(void)
{
	fork_register(FORK_CHECK, (struct fork_handlers){ .in_child = after_fork_in_child });
}
