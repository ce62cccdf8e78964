#include "requests.h"

#include <endian.h>
#include <errno.h>

#include "driver/flush_request.h"

enum {
	BAD_KEY = 0x7fffff00,
	MAX_CHAIN = 3,
	RC = 1 << IBV_QPT_RC,
	UC = 1 << IBV_QPT_UC,
	UD = 1 << IBV_QPT_UD,
};

/* Often at the edge of a packet. */
static uint32_t choose_length(uint32_t most)
{
	if (one_in(4))
		return below(17);
	return one_in(4) ? min_u32(255 + below(3), most) : below(most + 1);
}

static int split(struct ibv_sge *sges, const struct buffer *buffer, uint64_t address)
{
	int count = buffer->length ? 1 + (int)below(MAX_SGES) : (int)below(2);
	uint32_t left = buffer->length;

	for (int i = 0; i < count; i++) {
		uint32_t length = i + 1 == count ? left : below(left + 1);

		sges[i] = (struct ibv_sge){ address, length, buffer->region->mr.key };
		address += length;
		left -= length;
	}
	return count;
}

static void use_buffer(struct request *request, struct buffer *buffer, bool is_inline)
{
	request->work->local = buffer;
	buffer->users++;
	request->wr.sg_list = request->sges;
	request->wr.num_sge = split(request->sges, buffer,
	                            is_inline ? (uintptr_t)buffer->bytes : buffer_iova(buffer));
	if (is_inline)
		request->wr.send_flags |= IBV_SEND_INLINE;
}

static void use_source(struct end *end, struct request *request, uint32_t length,
                       const uint8_t *content)
{
	bool is_inline = length <= MAX_INLINE && one_in(2);
	struct buffer *source = buffer_create(region_for(end->pair, end->side), length, content,
	                                      is_inline ? 0 : MAY_READ);

	buffer_fill(source);
	use_buffer(request, source, is_inline);
}

static void use_response_buffer(struct end *end, struct request *request, uint32_t length,
                                const uint8_t *content)
{
	use_buffer(request,
	           buffer_create(region_for(end->pair, end->side), length, content, MAY_WRITE),
	           false);
}

static struct buffer *peers_buffer(struct end *end, uint32_t length, const uint8_t *content,
                                   unsigned permissions)
{
	return buffer_create(region_for(end->pair, !end->side), length, content, permissions);
}

static void aim_at(struct request *request, enum ibv_wr_opcode opcode, struct buffer *remote)
{
	request->work->remote = remote;
	request->wr.opcode = opcode;
	request->wr.wr.rdma.remote_addr = buffer_iova(remote);
	request->wr.wr.rdma.rkey = remote->region->mr.key;
}

void request_transfer(struct end *end, struct request *request, enum ibv_wr_opcode opcode,
                      struct buffer *remote)
{
	(opcode == IBV_WR_RDMA_READ ? use_response_buffer
	                            : use_source)(end, request, remote->length, remote->content);
	aim_at(request, opcode, remote);
}

void request_send(struct end *end, struct request *request, enum ibv_wr_opcode opcode)
{
	bool is_datagram = end->pair->type == IBV_QPT_UD;
	uint32_t most = min_u32(MAX_SEND_BYTES, is_datagram ? world.net.max_payload : UINT32_MAX);

	use_source(end, request, choose_length(most), new_content());
	request->wr.opcode = opcode;
	if (!is_datagram)
		return;
	request->wr.wr.ud.ah = &end->ah.ibv;
	request->wr.wr.ud.remote_qpn = end->pair->uses_multicast ? MULTICAST_QPN : end->peer_qpn;
	request->wr.wr.ud.remote_qkey = QKEY;
}

void request_is_refused(struct end *end, struct request *request)
{
	request->work->never_arrives = true;
	if (end->pair->type != IBV_QPT_RC)
		return;
	request->work->must_fail = true;
	end->pair->excuses = ANY_EXCUSE;
}

static uint32_t choose_transfer_length(void)
{
	return choose_length(one_in(12) ? MAX_BUFFER_BYTES : 2 * MAX_SEND_BYTES);
}

static bool make_send(struct end *end, struct request *request)
{
	request_send(end, request, one_in(3) ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND);
	return true;
}

static bool make_write(struct end *end, struct request *request)
{
	struct buffer *target =
		peers_buffer(end, choose_transfer_length(), new_content(), MAY_READ | MAY_WRITE);

	request_transfer(end, request, one_in(3) ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE,
	                 target);
	return true;
}

static bool make_read(struct end *end, struct request *request)
{
	struct buffer *source =
		peers_buffer(end, choose_transfer_length(), new_content(), MAY_READ);

	buffer_fill(source);
	request_transfer(end, request, IBV_WR_RDMA_READ, source);
	request->work->owns_source = true;
	return true;
}

/* A READ sees what an earlier WRITE put there. */
static bool make_read_back(struct end *end, struct request *request)
{
	if (!end->last_write)
		return false;
	request_transfer(end, request, IBV_WR_RDMA_READ, end->last_write->remote);
	return true;
}

/* Behind a fence, a WRITE sends what an earlier READ has yet to fetch. */
static bool make_relay(struct end *end, struct request *request)
{
	struct buffer *response_buffer = end->last_read ? end->last_read->local : NULL;

	if (!response_buffer || !response_buffer->users || !response_buffer->region->is_registered)
		return false;
	response_buffer->permissions |= MAY_READ;
	use_buffer(request, response_buffer, false);
	aim_at(request, IBV_WR_RDMA_WRITE,
	       peers_buffer(end, response_buffer->length, response_buffer->content,
	                    MAY_READ | MAY_WRITE));
	request->wr.send_flags |= IBV_SEND_FENCE;
	return true;
}

/* A WRITE over what an earlier READ fetches. Only a fence keeps the READ from seeing it. */
static bool make_overwrite(struct end *end, struct request *request)
{
	struct work *read = end->last_read;

	if (!read || !read->owns_source || read->local->users != 1 ||
	    !read->remote->region->is_registered || (read->local->permissions & MAY_READ))
		return false;
	end->last_read = NULL;
	read->remote->other_content = read->remote->content;
	read->remote->content = new_content();
	read->remote->permissions |= MAY_WRITE;
	request_transfer(end, request, IBV_WR_RDMA_WRITE, read->remote);
	if (one_in(2))
		request->wr.send_flags |= IBV_SEND_FENCE;
	if (!(request->wr.send_flags & IBV_SEND_FENCE))
		read->local->other_content = read->remote->content;
	return true;
}

/* Each has a word of its own. A second execution would change the word, or what it answers. */
static bool make_atomic(struct end *end, struct request *request)
{
	struct work *work = request->work;
	struct ibv_send_wr *wr = &request->wr;
	uint64_t operand = 1 + below(1000);

	work->remote = peers_buffer(end, sizeof(uint64_t), new_content(), MAY_WRITE);
	buffer_fill(work->remote);
	use_response_buffer(end, request, sizeof(uint64_t), work->remote->content);
	work->remote->content = NULL;
	work->old_word = buffer_word(work->remote);
	work->new_word = work->old_word + operand;
	wr->opcode = one_in(2) ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP;
	wr->wr.atomic.remote_addr = buffer_iova(work->remote);
	wr->wr.atomic.rkey = work->remote->region->mr.key;
	wr->wr.atomic.swap = work->new_word;
	wr->wr.atomic.compare_add = operand;
	if (wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		return true;
	if (one_in(3))
		work->new_word = work->old_word;
	else
		wr->wr.atomic.compare_add = work->old_word;
	return true;
}

static bool make_atomic_write(struct end *end, struct request *request)
{
	struct buffer *target =
		peers_buffer(end, sizeof(uint64_t), new_content(), MAY_READ | MAY_WRITE);

	request_transfer(end, request, IBV_WR_ATOMIC_WRITE, target);
	request->sges[0].length = target->length;
	request->wr.num_sge = 1;
	return true;
}

/* Its success says that the earlier WRITEs have landed. Device memory cannot allow one. */
static bool make_flush(struct end *end, struct request *request)
{
	if (region_for(end->pair, !end->side)->dm.bytes)
		return false;

	struct buffer *range = peers_buffer(end, below(MAX_SEND_BYTES), NULL, 0);

	drv_wr_set_flush(&request->wr, (struct drv_flush_request){
					       .address = buffer_iova(range),
					       .length = range->length,
					       .rkey = range->region->mr.key,
					       .types = FETH_GLOBAL,
					       .level = one_in(2) ? FETH_RANGE : FETH_REGION,
				       });
	return true;
}

static const struct maker {
	bool (*make)(struct end *end, struct request *request);
	unsigned transports;
} makers[] = {
	{ make_send, RC | UC | UD },
	{ make_send, RC | UC | UD },
	{ make_write, RC | UC },
	{ make_write, RC | UC },
	{ make_read, RC },
	{ make_read_back, RC },
	{ make_relay, RC },
	{ make_atomic, RC },
	{ make_atomic_write, RC },
	{ make_flush, RC },
	{ window_change, RC | UC },
	{ window_use_peers, RC | UC },
	{ window_invalidate_peers, RC },
};

static void spoil_locally(struct end *end, struct request *request)
{
	/* The peer carries out a READ or an atomic before the response buffer is checked. */
	request->work->never_arrives = !work_fetches(request->work);
	request->work->must_fail = true;
	end->pair->excuses = ANY_EXCUSE;
}

static void spoil_sge(struct ibv_sge *sge, const struct region *region)
{
	if (region->is_implicit)
		sge->addr = UNMAPPED_ADDRESS;
	else
		sge->lkey = BAD_KEY;
}

static void spoil(struct end *end, struct request *request)
{
	struct work *work = request->work;
	struct ibv_send_wr *wr = &request->wr;

	if (wr->opcode == IBV_WR_LOCAL_INV) {
		wr->invalidate_rkey ^= 0x80;
		spoil_locally(end, request);
	} else if (work->binds) {
		wr->bind_mw.bind_info.length = UINT64_MAX;
		spoil_locally(end, request);
	} else if (wr->opcode == IBV_WR_FLUSH) {
		wr->wr.atomic.rkey = BAD_KEY;
		request_is_refused(end, request);
	} else if (!work->local || !work->local->length || (wr->send_flags & IBV_SEND_INLINE)) {
		return;
	} else if (!work->remote || one_in(2)) {
		for (int i = 0; i < wr->num_sge; i++)
			spoil_sge(&request->sges[i], work->local->region);
		spoil_locally(end, request);
	} else if (work_is_atomic(work)) {
		wr->wr.atomic.remote_addr += 4;
		request_is_refused(end, request);
	} else if (work->remote->region->is_implicit && !work->shares_target) {
		wr->wr.rdma.remote_addr = UNMAPPED_ADDRESS;
		request_is_refused(end, request);
	} else {
		wr->wr.rdma.rkey = BAD_KEY;
		request_is_refused(end, request);
	}
}

static void begin(struct end *end, struct request *request)
{
	*request = (struct request){ .work = work_create(end) };
	request->wr.wr_id = request->work->id;
	request->wr.imm_data = htobe32(request->work->id);
	request->wr.send_flags = one_in(3) ? 0 : IBV_SEND_SIGNALED;
	request->wr.send_flags |= one_in(4) ? IBV_SEND_SOLICITED : 0;
	request->wr.send_flags |= one_in(10) ? IBV_SEND_FENCE : 0;
}

static void describe(struct end *end, const struct request *request)
{
	struct work *work = request->work;
	const struct ibv_send_wr *wr = &request->wr;

	work->opcode = wr->opcode;
	work->immediate = wr->imm_data;
	work->is_signaled = end->drv.signal_all || (wr->send_flags & IBV_SEND_SIGNALED);
	work->is_solicited = wr->send_flags & IBV_SEND_SOLICITED;
}

static bool is_type_1_bind(const struct request *request)
{
	return request->wr.opcode == IBV_WR_BIND_MW &&
	       request->wr.bind_mw.mw->type == IBV_MW_TYPE_1;
}

/* A bind of type 1 has a verb of its own, so it is alone. */
static void post_chain(struct end *end, struct request *requests, unsigned count)
{
	struct ibv_send_wr *bad = &requests->wr;
	bool was_dead = end->host->is_dead && !world.is_strict;
	bool is_batch = one_in(3);

	for (unsigned i = 0; i < count; i++) {
		const struct work *work = requests[i].work;

		requests[i].wr.next = i + 1 < count ? &requests[i + 1].wr : NULL;
		note("QP %u: posts WR %u, opcode %u, flags %u, must fail %u", end->drv.qpn,
		     work->id, work->opcode, requests[i].wr.send_flags, work->must_fail);
	}

	int error = is_type_1_bind(requests) ? drv_qp_bind_type_1(&end->drv, &requests->wr)
	            : is_batch               ? drv_qp_post_batch(&end->drv, &requests->wr)
	                                     : drv_qp_post_send(&end->drv, &requests->wr, &bad);
	unsigned accepted =
		error ? (unsigned)(container_of(bad, struct request, wr) - requests) : count;

	require(!was_dead || error == EIO, "QP %u takes a WR on a dead device", end->drv.qpn);
	for (unsigned i = 0; i < accepted; i++)
		oracle_on_posted(&end->sends, requests[i].work);
	for (unsigned i = accepted; i < count; i++)
		oracle_on_refused(requests[i].work);
	if (error != ENOMEM ||
	    end->sends.count + (is_batch ? count : 1) <= end->drv.cap.max_send_wr)
		host_accepts(end->host, error, "post a send");
}

/* It comes right behind the READ, since a later one would seldom find the READ unanswered. */
static void post_overwrite(struct end *end)
{
	struct request request;

	begin(end, &request);
	if (!make_overwrite(end, &request))
		make_send(end, &request);
	describe(end, &request);
	post_chain(end, &request, 1);
}

void post_sends(struct end *end, unsigned spoil_one_in)
{
	struct request requests[MAX_CHAIN];
	unsigned count = one_in(2) ? 1 : 1 + below(MAX_CHAIN);

	for (unsigned i = 0; i < count; i++) {
		const struct maker *maker;

		begin(end, &requests[i]);
		do
			maker = &ONE_OF(makers);
		while (!(maker->transports & 1U << end->pair->type) ||
		       (maker->make == window_change && count > 1 &&
		        (!end->window.mw.pd || end->window.ibv.type == IBV_MW_TYPE_1)) ||
		       !maker->make(end, &requests[i]));
		describe(end, &requests[i]);
		if (spoil_one_in && one_in(spoil_one_in))
			spoil(end, &requests[i]);
	}
	post_chain(end, requests, count);
	if (end->last_read == requests[count - 1].work && one_in(2))
		post_overwrite(end);
}

void post_signaled_send(struct end *end)
{
	struct request request;

	begin(end, &request);
	make_send(end, &request);
	request.wr.send_flags |= IBV_SEND_SIGNALED;
	describe(end, &request);
	post_chain(end, &request, 1);
}

static bool has_room_for_receive(const struct end *end)
{
	if (end->drv.srq)
		return outstanding_in(&end->drv.srq->counters->receives) < end->drv.srq->depth;
	return end->receives.count < end->drv.cap.max_recv_wr;
}

/* An SRQ serves other pairs too, so its receives have no flaws. */
void post_receive(struct end *end, bool is_too_short)
{
	struct drv_srq *srq = end->drv.srq;
	uint32_t length = MAX_SEND_BYTES + HW_GRH_BYTES;
	struct ibv_sge sges[MAX_SGES];
	struct ibv_recv_wr *bad;

	if (!has_room_for_receive(end))
		return;
	if (is_too_short && !srq) {
		length = below(length);
		end->pair->excuses = ANY_EXCUSE;
	}

	struct work *work = work_create(end);
	struct ibv_recv_wr wr = { .wr_id = work->id, .sg_list = sges };

	work->is_receive = work->is_signaled = true;
	work->srq = srq;
	work->local =
		buffer_create(srq ? region_of(end->host, false) : region_for(end->pair, end->side),
	                      length, NULL, MAY_WRITE);
	work->local->users++;
	wr.num_sge = split(sges, work->local, buffer_iova(work->local));
	note("QP %u: posts WR %u, a receive", end->drv.qpn, work->id);
	if (host_accepts(end->host,
	                 srq ? drv_srq_post(srq, &wr, &bad)
	                     : drv_qp_post_recv(&end->drv, &wr, &bad),
	                 "post a receive"))
		oracle_on_posted(&end->receives, work);
	else
		oracle_on_refused(work);
}
