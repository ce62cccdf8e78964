/* Makes a guest's RDMA objects, posts its WQEs and reads its CQEs. See guest_rdma.h. */
#include "guest_rdma.h"

#include <stdio.h>

enum {
	MTU_BYTES = 1024,
	BAD_KEY = 0x7fffff00,
};

struct guest_adapter adapter;

void guest_reverse_gid(uint8_t reversed[16], const struct gid *gid)
{
	memcpy(reversed, mana_gid_of(gid->raw).raw, sizeof(*gid));
}

uint32_t guest_change_address(enum mana_address_change change, const struct gid *gid)
{
	struct mana_ip_request request = { .adapter = adapter.handle, .change = change };

	guest_reverse_gid(request.reversed_gid, gid);
	return guest_send_command(CONFIGURE_IP, 1, &request, sizeof(request));
}

/* Its IOVA is our own address for it, as on the rig's hosts. */
static void register_memory(void)
{
	uint64_t pages[HOST_BYTES / MANA_PAGE_BYTES];

	adapter.memory = guest_take_pages(ARRAY_SIZE(pages));
	guest.host.memory = guest_at(adapter.memory);
	for (size_t i = 0; i < ARRAY_SIZE(pages); i++)
		pages[i] = adapter.memory + i * MANA_PAGE_BYTES;
	run_command(CREATE_MR, struct mana_create_mr_request, .pd = adapter.pd,
	            .type = MANA_MR_VIRTUAL,
	            .region = guest_list_pages(pages, ARRAY_SIZE(pages), 0, HOST_BYTES),
	            .iova = (uintptr_t)guest.host.memory,
	            .rights = MANA_LOCAL_WRITE | MANA_REMOTE_READ | MANA_REMOTE_WRITE);
	guest.host.mr.key = guest.reply.mr.rkey;
}

void guest_probe(void)
{
	adapter = (struct guest_adapter){ .eq = guest_take_ring() };
	run_command(CREATE_EQ, struct mana_create_eq_request, .type = MANA_QUEUE_EQ,
	            .region = guest_region_of(&adapter.eq), .vector = 1);
	adapter.eq.id = guest.reply.id;
	run_command(CREATE_ADAPTER, uint32_t, adapter.eq.id);
	adapter.handle = guest.reply.handle;
	assert_int_equal(guest_change_address(MANA_ADDRESS_ADD, guest.host.spec.gids), 0);
	run_command(CREATE_PD, uint32_t, MANA_PD_ALLOWS_PHYSICAL);
	adapter.pd = guest.reply.handle;
	run_command(CREATE_MR, struct mana_create_mr_request, .pd = adapter.pd,
	            .type = MANA_MR_PHYSICAL);
	adapter.physical_key = guest.reply.mr.lkey;
	register_memory();
}

void guest_qp_create(struct guest_qp *qp, enum ibv_qp_type type)
{
	struct guest_ring unused = guest_take_ring();

	*qp = (struct guest_qp){ .stand_in = { .host = &guest.host, .drv.type = type },
		                 .cq = guest_take_ring(),
		                 .sends = guest_take_ring(),
		                 .receives = guest_take_ring(),
		                 .response_buffers = guest_take_ring() };
	run_command(CREATE_CQ, struct mana_create_cq_request, adapter.handle,
	            guest_region_of(&qp->cq), adapter.eq.id, 0);
	qp->cq_handle = guest.reply.object.handle;
	qp->cq.id = guest.reply.object.id;

	struct mana_qp_owners owners = { adapter.handle, adapter.pd, qp->cq_handle, qp->cq_handle };
	uint64_t sends = guest_region_of(&qp->sends);
	uint64_t receives = guest_region_of(&qp->receives);
	const uint32_t *ids = guest.reply.qp.queue_ids;

	if (type == IBV_QPT_RC)
		run_command(CREATE_RC_QP, struct mana_create_rc_request, .owners = owners,
		            .sends = sends, .receives = receives,
		            .responses = guest_region_of(&unused),
		            .response_buffers = guest_region_of(&qp->response_buffers),
		            .flags = MANA_RC_LACKS_MEMORY_OPS);
	else if (type == IBV_QPT_UC)
		run_command(CREATE_UC_QP, struct mana_create_uc_request, .owners = owners,
		            .sends = sends, .receives = receives,
		            .memory_ops = guest_region_of(&unused));
	else
		run_command(CREATE_UD_QP, struct mana_create_ud_request, .owners = owners,
		            .sends = sends, .receives = receives, .type = MANA_UD_GSI);
	qp->handle = guest.reply.qp.handle;
	qp->sends.id = ids[0];
	qp->stand_in.drv.qpn = qp->receives.id = ids[type == IBV_QPT_RC ? 4 : 1];
	qp->response_buffers.id = ids[3];
}

static uint32_t mask_of_step(enum ibv_qp_type type, enum ibv_qp_state state)
{
	uint32_t if_rc = type == IBV_QPT_RC ? UINT32_MAX : 0;
	uint32_t if_connected = type != IBV_QPT_UD ? UINT32_MAX : 0;

	if (state == IBV_QPS_INIT)
		return IBV_QP_PKEY_INDEX |
		       (if_connected ? IBV_QP_PORT | IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY);
	if (state == IBV_QPS_RTR)
		return (if_connected &
		        (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)) |
		       (if_rc & (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	if (state == IBV_QPS_RTS)
		return IBV_QP_SQ_PSN | (if_rc & (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
		                                 IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
	return 0;
}

struct mana_qp_state_request guest_qp_change(struct guest_qp *qp, enum ibv_qp_state state)
{
	enum ibv_qp_type type = qp->stand_in.drv.type;

	if (state == IBV_QPS_RTR && type != IBV_QPT_UD)
		qp->peer = qp_start(qp_create(remote, type), &qp->stand_in);

	struct mana_qp_state_request request = {
		.adapter = adapter.handle,
		.qp = qp->handle,
		.mask = IBV_QP_STATE | mask_of_step(type, state),
		.state = state,
		.path_mtu = IBV_MTU_1024,
		.sq_psn = qp->psn,
		.dest_qpn = qp->peer ? qp->peer->drv.qpn : 0,
		.reads_in = HW_MAX_RD_ATOMIC,
		.retries = 7,
		.rnr_retries = 7,
		.rnr_timer = 12,
		.qkey = GSI_QKEY,
		.access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
		.timeout = 14,
		.reads_out = HW_MAX_RD_ATOMIC,
	};

	guest_reverse_gid(request.reversed_sgid, guest.host.spec.gids);
	guest_reverse_gid(request.reversed_dgid, remote->spec.gids);
	return request;
}

void guest_qp_move(struct guest_qp *qp, enum ibv_qp_state state)
{
	struct mana_qp_state_request request = guest_qp_change(qp, state);

	assert_int_equal(guest_send_command(SET_QP_STATE, 3, &request, sizeof(request)), 0);
	if (state == IBV_QPS_RESET)
		qp->sends.position = qp->receives.position = qp->response_buffers.position = 0;
}

void guest_qp_start(struct guest_qp *qp)
{
	qp->stand_in.attr.sq_psn = qp->psn;
	guest_qp_move(qp, IBV_QPS_INIT);
	guest_qp_move(qp, IBV_QPS_RTR);
	guest_qp_move(qp, IBV_QPS_RTS);
}

void guest_start_with(struct guest_qp *qp, enum ibv_qp_type type)
{
	guest_start();
	guest_probe();
	guest_qp_create(qp, type);
	guest_qp_start(qp);
}

static void post_buffer(struct guest_ring *ring, const struct hw_sge *sge)
{
	guest_write_wqe(ring, &(uint64_t){ 0 }, sizeof(uint64_t), sge, 1);
	guest_ring_doorbell(0, MANA_DOORBELL_RQ, ring->id, ring->position);
}

struct mana_wqe_header *guest_write_send(struct guest_qp *qp, struct operation operation)
{
	static const uint8_t types[] = { [IBV_WR_RDMA_WRITE] = HW_WQE_WRITE,
		                         [IBV_WR_RDMA_WRITE_WITH_IMM] = HW_WQE_WRITE_IMM,
		                         [IBV_WR_SEND] = HW_WQE_SEND,
		                         [IBV_WR_SEND_WITH_IMM] = HW_WQE_SEND_IMM,
		                         [IBV_WR_RDMA_READ] = HW_WQE_READ };
	uint64_t target = (uintptr_t)remote->memory + operation.offset;
	struct hw_sge sge = { .address = (uintptr_t)guest.host.memory + operation.offset,
		              .key = operation.bad_lkey ? BAD_KEY : guest.host.mr.key,
		              .length = operation.length ? operation.length : 8 };
	union {
		uint8_t bytes[40];
		struct mana_send_oob send;
	} oob = { 0 };
	void *wqe = guest_at(qp->sends.address + qp->sends.position % MANA_PAGE_BYTES);

	oob.send = (struct mana_send_oob){
		.type = types[operation.opcode] & 31U,
		.signaled = !operation.unsignaled,
		.psn = qp->psn & PSN_MASK,
		.rdma = { (uint32_t)(target >> 32), (uint32_t)target,
		          operation.bad_rkey ? BAD_KEY : remote->mr.key, sge.length,
		          operation.value },
	};
	qp->psn = psn_add(qp->psn, (sge.length + MTU_BYTES - 1) / MTU_BYTES);
	if (oob.send.type == HW_WQE_SEND_IMM)
		oob.send.send_immediate = operation.value;
	if (oob.send.type == HW_WQE_READ) {
		post_buffer(&qp->response_buffers, &sge);
		sge = (struct hw_sge){ 0 };
	}
	guest_write_wqe(&qp->sends, &oob, oob.send.type == HW_WQE_WRITE_IMM ? 40 : 24, &sge, 1);
	return wqe;
}

void guest_ring_sends(struct guest_qp *qp)
{
	guest_ring_doorbell(0, MANA_DOORBELL_SQ, qp->sends.id, qp->sends.position);
	if (qp->stand_in.drv.type == IBV_QPT_RC)
		guest_ring_doorbell(0, MANA_DOORBELL_PSN, qp->response_buffers.id,
		                    psn_previous(qp->psn));
	rig_settle();
}

void guest_post_receive(struct guest_qp *qp, uint32_t length)
{
	post_buffer(&qp->receives, &(struct hw_sge){ .address = (uintptr_t)guest.host.memory,
	                                             .key = guest.host.mr.key,
	                                             .length = length });
}

static void write_ipv4(uint8_t field[16], const struct gid *gid)
{
	for (unsigned i = 12; i < 16; i++)
		field[i] = gid->raw[27 - i];
}

void guest_write_mad(struct guest_qp *gsi, const struct gid *to, const uint8_t mad[MAD_BYTES])
{
	uint64_t page = guest_take_pages(1);
	struct mana_address_vector *vector = guest_at(page + MAD_BYTES);
	struct mana_send_oob oob = { .type = HW_WQE_UD_SEND,
		                     .signaled = true,
		                     .remote_qpn = GSI_QPN,
		                     .datagram.qkey = GSI_QKEY };
	struct hw_sge sges[] = {
		{ .address = page + MAD_BYTES,
		  .key = adapter.physical_key,
		  .length = sizeof(*vector) },
		{ .address = page, .key = adapter.physical_key, .length = MAD_BYTES },
	};

	memcpy(guest_at(page), mad, MAD_BYTES);
	write_ipv4(vector->destination, to);
	write_ipv4(vector->source, guest.host.spec.gids);
	guest_write_wqe(&gsi->sends, &oob, 24, sges, ARRAY_SIZE(sges));
}

static int print_cqe(char *text, size_t room, const struct guest_qp *qp, uint32_t queue,
                     const union mana_cqe *cqe)
{
	const char *letter = queue == (qp->sends.id | HW_CQE_IS_SQ) ? "S"
	                     : queue == qp->receives.id             ? "R"
	                     : queue == qp->response_buffers.id     ? "B"
	                                                            : "?";

	if (cqe->send.type == HW_CQE_ERROR)
		return snprintf(text, room, " %s:error-%x", letter, cqe->send.vendor_error);
	if (queue & HW_CQE_IS_SQ)
		return snprintf(text, room, " %s:%u", letter,
		                cqe->send.type == HW_CQE_PROGRESS ? cqe->send.psn
		                                                  : cqe->send.position);
	if (cqe->receive.immediate)
		return snprintf(text, room, " %s:%u+%x", letter, cqe->receive.length,
		                cqe->receive.immediate);
	return snprintf(text, room, " %s:%u", letter, cqe->receive.length);
}

const char *guest_poll(struct guest_qp *qp)
{
	static char text[2048];
	union mana_cqe cqe;
	size_t used = 0;

	text[1] = '\0';
	for (uint32_t queue; guest_read_cqe(&qp->cq, &cqe, &queue);)
		used += (size_t)print_cqe(text + used, sizeof(text) - used, qp, queue, &cqe);
	return text + 1;
}

void guest_eth_queue_create(struct guest_eth_queue *queue, enum mana_queue_type type)
{
	run_command(QUERY_ETH_PORT, uint32_t, 0);

	uint64_t port = guest.reply.port.handle;

	*queue = (struct guest_eth_queue){ guest_take_ring(), guest_take_ring() };
	run_command(CONFIGURE_ETH_TX, uint64_t, port);
	run_command(CREATE_ETH_QUEUE, struct mana_create_eth_queue_request, .port = port,
	            .type = type, .region = guest_region_of(&queue->ring),
	            .cq_region = guest_region_of(&queue->cq), .eq = adapter.eq.id);
	queue->ring.id = guest.reply.eth_queue.id;
	queue->cq.id = guest.reply.eth_queue.cq;
}

uint8_t *guest_eth_post(struct guest_eth_queue *queue, const void *frame, uint32_t length)
{
	struct hw_sge sge = { .address = guest_take_pages(1),
		              .key = MANA_PHYSICAL_KEY,
		              .length = length };

	if (frame)
		memcpy(guest_at(sge.address), frame, length);
	guest_write_wqe(&queue->ring, &(uint64_t){ 0 }, sizeof(uint64_t), &sge, 1);
	guest_ring_doorbell(0, frame ? MANA_DOORBELL_SQ : MANA_DOORBELL_RQ, queue->ring.id,
	                    queue->ring.position);
	return guest_at(sge.address);
}
