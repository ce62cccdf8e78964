/* The commands and queues of the Ethernet port. See ethernet.h. */
#include "mana/ethernet.h"

#include <errno.h>

#include "mana/adapter.h"
#include "mana/command.h"
#include "mana/cq.h"
#include "mana/function.h"
#include "mana/neighbor.h"
#include "mana/region.h"

enum {
	PORT_HANDLE = 1,
	FRAME_BYTES = 4214, /* room for RoCE's largest MTU */
	SPEED_MBPS = 100000,
	INDIRECTION_ENTRIES = 64,
};

struct eth_queue {
	struct mana_object object;
	struct mana_wq wq;
};

int mana_query_eth_device(struct mana *mana, struct mana_call *call)
{
	*(struct mana_eth_device_reply *)call->reply = (struct mana_eth_device_reply){
		.ports = 1, .eqs = MANA_MAX_EQS, .frame_bytes = FRAME_BYTES
	};
	return 0;
}

int mana_query_eth_port(struct mana *mana, struct mana_call *call)
{
	struct mana_eth_port_reply *reply = call->reply;
	uint32_t index = *(const uint32_t *)call->request;

	if (index)
		return REFUSAL(ENOENT, "there is no port %u", index);
	*reply = (struct mana_eth_port_reply){ .sqs = 1,
		                               .rqs = 1,
		                               .indirection_entries = INDIRECTION_ENTRIES,
		                               .handle = PORT_HANDLE };
	mana_mac_of(&mana->backend->address, reply->mac);
	return 0;
}

static int check_port(const struct mana_call *call)
{
	return *(const uint64_t *)call->request == PORT_HANDLE
	               ? 0
	               : REFUSAL(ENOENT, "the request does not name the port");
}

int mana_query_eth_link(struct mana *mana, struct mana_call *call)
{
	int error = check_port(call);

	if (!error)
		*(struct mana_eth_link_reply *)call->reply =
			(struct mana_eth_link_reply){ .limit_mbps = SPEED_MBPS,
			                              .speed_mbps = SPEED_MBPS };
	return error;
}

/* With one queue each way, there is nothing to steer. */
int mana_configure_eth_port(struct mana *mana, struct mana_call *call)
{
	int error = check_port(call);

	mana->events.driver_has_port |= !error;
	return error;
}

/* A program's raw packet QP takes the port over with the program's own doorbell page. */
int mana_configure_eth_tx(struct mana *mana, struct mana_call *call)
{
	const struct mana_eth_tx_request *request = call->request;

	return request->doorbell_page ? REFUSAL(EOPNOTSUPP, "this device has no raw packet QPs")
	                              : mana_configure_eth_port(mana, call);
}

static void release(struct mana *mana, void *object)
{
	struct eth_queue *queue = object;

	mana_window_close(&mana->ram, &queue->wq.window);
	if (queue->wq.cq)
		mana_object_delete(mana, &queue->wq.cq->object);
}

static int open_rings(struct mana *mana, struct mana_wq *wq,
                      const struct mana_create_eth_queue_request *request)
{
	struct mana_window window;
	int error = mana_region_open(mana, request->region, &window);

	if (error || (error = mana_wq_init(wq, window)) ||
	    (error = mana_region_open(mana, request->cq_region, &window)))
		return error;
	return mana_cq_create(mana, window, request->eq, &wq->cq);
}

/* A queue's id is a multiple of 4, as the low bits are a subtype, and is above the channel's. */
static uint32_t id_of(const struct eth_queue *queue)
{
	return MANA_CHANNEL_QUEUE_ID + (queue->object.id << HW_SUBTYPE_BITS);
}

int mana_create_eth_queue(struct mana *mana, struct mana_call *call)
{
	const struct mana_create_eth_queue_request *request = call->request;
	int error = check_port(call);

	if (error)
		return error;
	if (request->type != MANA_QUEUE_SQ && request->type != MANA_QUEUE_RQ)
		return REFUSAL(EINVAL, "queue type %u is neither an SQ nor an RQ", request->type);

	struct eth_queue *queue = mana_object_new(mana, MANA_ETH_QUEUE, sizeof(*queue), release);

	if (!queue)
		return ENOMEM;
	error = open_rings(mana, &queue->wq, request);
	if (error) {
		mana_object_delete(mana, &queue->object);
		return error;
	}
	mana_region_forget(mana, request->region);
	mana_region_forget(mana, request->cq_region);
	queue->wq.id = id_of(queue) | (request->type == MANA_QUEUE_SQ ? HW_CQE_IS_SQ : 0);
	queue->wq.cq->object.users = 1;
	queue->wq.cq->is_private = true;
	*(struct mana_create_eth_queue_reply *)call->reply =
		(struct mana_create_eth_queue_reply){ id_of(queue), queue->wq.cq->object.id,
		                                      mana_handle_of(&queue->object) };
	return 0;
}

int mana_fence_eth_queue(struct mana *mana, struct mana_call *call)
{
	struct eth_queue *queue =
		mana_object_of(mana, MANA_ETH_QUEUE, *(const uint64_t *)call->request);

	if (!queue)
		return ENOENT;
	mana_wq_complete(mana, &queue->wq, &(union mana_cqe){ .frame.type = MANA_FRAME_FENCE });
	return 0;
}

int mana_destroy_eth_queue(struct mana *mana, struct mana_call *call)
{
	const struct mana_object_request *request = call->request;

	return mana_object_destroy(mana, MANA_ETH_QUEUE, request->handle);
}

/* With no buffer, the frame is lost. */
static void receive(struct mana *mana, const void *frame, uint32_t length)
{
	mana_for_each(node, mana, MANA_ETH_QUEUE) {
		struct mana_wq *wq = &container_of(node, struct eth_queue, object.link)->wq;
		struct mana_wqe wqe;

		if ((wq->id & HW_CQE_IS_SQ) || mana_wq_fetch(wq, &wqe) != MANA_FETCHED)
			continue;
		wq->oldest = wqe.end;
		if (mana_wqe_scatter(&mana->ram, &wqe, frame, &length))
			mana_wq_complete(mana, wq,
			                 &(union mana_cqe){ .frame = { .type = MANA_FRAME_RECEIVED,
			                                               .length = length } });
		else
			wq->health = MANA_WQ_BROKEN;
		return;
	}
}

static void answer_for_peer(struct mana *mana, const uint8_t *frame, uint32_t length)
{
	struct hw_command find = { .opcode = HW_FIND_ADDRESS };
	uint8_t answer[MANA_NEIGHBOR_FRAME_BYTES];
	uint32_t answer_length = mana_neighbor_answer(frame, length, &find.peer.gid, answer);

	if (answer_length && !mana->events.link_is_down &&
	    mana_gid_index(&mana->adapter, &find.peer.gid) == MAX_GIDS &&
	    mana_command_device(mana, &find) == 0)
		receive(mana, answer, answer_length);
}

static void send_frames(struct mana *mana, struct mana_wq *wq)
{
	struct mana_wqe wqe;

	for (enum mana_fetch fetch; (fetch = mana_wq_fetch(wq, &wqe)) != MANA_NO_WQE;) {
		uint8_t frame[MANA_NEIGHBOR_FRAME_BYTES];
		uint32_t length = sizeof(frame);
		bool is_sent =
			fetch == MANA_FETCHED && mana_wqe_gather(&mana->ram, &wqe, frame, &length);

		wq->oldest = wqe.end;
		mana_wq_complete(mana, wq,
		                 &(union mana_cqe){ .frame.type = is_sent ? MANA_FRAME_SENT
		                                                          : MANA_FRAME_MALFORMED });
		if (is_sent)
			answer_for_peer(mana, frame, length);
	}
}

bool mana_ethernet_ring(struct mana *mana, uint32_t id, uint32_t producer)
{
	struct eth_queue *queue =
		mana_object_with_id(mana, MANA_ETH_QUEUE,
	                            ((id & HW_ID_MASK) - MANA_CHANNEL_QUEUE_ID) >> HW_SUBTYPE_BITS);

	if (!queue || queue->wq.id != id)
		return false;
	mana_wq_ring(&queue->wq, producer);
	if (mana->hw && (id & HW_CQE_IS_SQ))
		send_frames(mana, &queue->wq);
	return true;
}

/* Only a device that has stopped leaves frames in a send queue. */
unsigned mana_ethernet_print_owed(struct mana *mana, FILE *stream)
{
	unsigned count = 0;

	mana_for_each(node, mana, MANA_ETH_QUEUE) {
		const struct mana_wq *wq = &container_of(node, struct eth_queue, object.link)->wq;

		if (wq->id & HW_CQE_IS_SQ)
			count += mana_wq_count_unfetched(wq);
	}
	if (count)
		(void)fprintf(stream, "%u Ethernet frame%s had no completion\n", count,
		              plural(count));
	return count != 0;
}
