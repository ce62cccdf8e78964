#include "work.h"

#include "ib/feth.h"

enum {
	MAX_WORKS = 2048
};

static struct work works[MAX_WORKS];
unsigned work_count;

struct work *work_create(const struct end *end)
{
	require(work_count < MAX_WORKS, "the model has no room for another WR");
	works[work_count] =
		(struct work){ .id = work_count, .qpn = end->drv.qpn, .peer_qpn = end->peer_qpn };
	return &works[work_count++];
}

struct work *work_find(uint64_t id)
{
	return id < work_count ? &works[id] : NULL;
}

void work_end(struct work *work)
{
	work->has_ended = true;
	if (work->local)
		buffer_forbid(work->local, --work->local->users ? 0 : MAY_READ | MAY_WRITE);
}

static bool is_write(const struct work *work)
{
	return work->opcode == IBV_WR_RDMA_WRITE || work->opcode == IBV_WR_RDMA_WRITE_WITH_IMM ||
	       work->opcode == IBV_WR_ATOMIC_WRITE;
}

static bool is_message(const struct work *work)
{
	return work->is_accepted && !work->is_receive &&
	       (work->opcode == IBV_WR_SEND || work->opcode == IBV_WR_SEND_WITH_IMM ||
	        work->opcode == IBV_WR_SEND_WITH_INV || work->opcode == IBV_WR_RDMA_WRITE_WITH_IMM);
}

static void check_send_wc(const struct work *work, const struct ibv_wc *wc)
{
	static const enum ibv_wc_opcode opcodes[] = {
		[IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
		[IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
		[IBV_WR_SEND] = IBV_WC_SEND,
		[IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND,
		[IBV_WR_SEND_WITH_INV] = IBV_WC_SEND,
		[IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
		[IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
		[IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
		[IBV_WR_LOCAL_INV] = IBV_WC_LOCAL_INV,
		[IBV_WR_BIND_MW] = IBV_WC_BIND_MW,
		[IBV_WR_FLUSH] = IBV_WC_FLUSH,
		[IBV_WR_ATOMIC_WRITE] = IBV_WC_ATOMIC_WRITE,
	};

	require(work->is_signaled, "WR %u is unsignaled, yet its success has a WC", work->id);
	require(wc->opcode == opcodes[work->opcode] &&
	                (!work_fetches(work) || wc->byte_len == work->local->length),
	        "WR %u completes as another kind or length of WR", work->id);
}

void work_check_sent(struct end *end, struct work *work, const struct ibv_wc *wc)
{
	require(!work->must_fail, "WR %u has a flaw, yet succeeds", work->id);
	if (wc)
		check_send_wc(work, wc);
	work->has_succeeded = true;
	totals.successes[work->opcode]++;
	if (work->window)
		(work->binds ? window_on_bound : window_on_unbound)(work->window);
	require(work->opcode != IBV_WR_FLUSH || writes_have_landed(work->earlier_write),
	        "FLUSH %u succeeds before an earlier WRITE has landed", work->id);
	if (end->pair->type != IBV_QPT_RC || !work->remote)
		return;

	bool is_full = buffer_is_full(is_write(work) ? work->remote : work->local);

	totals.overtaken_reads += !is_full && world.is_strict && !world.disturbed_packets;
	require(is_full || (work->owns_source && buffer_is_mixed(work->local)),
	        "WR %u succeeds, but its data is not there", work->id);
	require(!work_is_atomic(work) || buffer_word(work->remote) == work->new_word,
	        "atomic WR %u succeeds, but was not executed exactly once", work->id);
	if (!work->shares_target && work->opcode != IBV_WR_RDMA_READ)
		buffer_forbid(work->remote, MAY_WRITE);
}

static bool is_described_by(const struct work *message, const struct work *receive,
                            const struct ibv_wc *wc, uint32_t header_bytes)
{
	const struct buffer *source = message->local;
	unsigned flags = header_bytes ? IBV_WC_GRH : 0;

	if (message->opcode != IBV_WR_SEND)
		flags |=
			message->opcode == IBV_WR_SEND_WITH_INV ? IBV_WC_WITH_INV : IBV_WC_WITH_IMM;
	if (message->never_arrives || wc->wc_flags != flags ||
	    wc->byte_len != header_bytes + source->length ||
	    (message->opcode != IBV_WR_SEND && wc->imm_data != message->immediate) ||
	    (header_bytes && wc->src_qp != message->qpn))
		return false;
	if (is_write(message))
		return wc->opcode == IBV_WC_RECV_RDMA_WITH_IMM && buffer_is_full(message->remote);
	return wc->opcode == IBV_WC_RECV && wc->byte_len <= receive->local->length &&
	       memcmp(receive->local->bytes + header_bytes, source->content, source->length) == 0;
}

/* RC loses none. The others may, and a faulty link may repeat or reorder theirs too. */
static struct work *find_message(const struct end *end, const struct work *receive,
                                 const struct ibv_wc *wc)
{
	enum ibv_qp_type type = end->pair->type;
	bool is_in_order = type == IBV_QPT_RC || !world.disturbed_packets;

	for (unsigned id = is_in_order ? end->next_message : 0; id < work_count; id++) {
		if (!is_message(&works[id]) || works[id].peer_qpn != end->drv.qpn)
			continue;
		if (is_described_by(&works[id], receive, wc, type == IBV_QPT_UD ? HW_GRH_BYTES : 0))
			return &works[id];
		require(type != IBV_QPT_RC, "receive %u does not hold WR %u, which is due",
		        receive->id, id);
	}
	fail("receive %u holds a message that was not sent, or not again", receive->id);
}

const struct work *work_check_received(struct end *end, const struct work *receive,
                                       const struct ibv_wc *wc)
{
	struct work *message = find_message(end, receive, wc);
	const struct buffer *buffer = receive->local;
	uint32_t used = is_write(message) ? 0 : wc->byte_len;

	/* On UC it may have held part of a message that was lost. */
	require(end->pair->type == IBV_QPT_UC ||
	                bytes_are_zero(buffer->bytes + used, buffer->length - used),
	        "receive %u was written past its message", receive->id);
	require(writes_have_landed(message->earlier_write),
	        "receive %u completes before an earlier WRITE has landed", receive->id);
	if (message->opcode == IBV_WR_SEND_WITH_INV)
		window_on_unbound(&end->window);
	message->has_arrived = true;
	end->next_message = message->id + 1;
	totals.receives++;
	return message;
}

void works_check_arrived(const struct end *end)
{
	for (const struct work *work = works + end->first_work; work < works + work_count; work++)
		require(work->qpn != end->drv.qpn || !is_message(work) || !work->has_succeeded ||
		                work->has_arrived,
		        "WR %u has succeeded, but the peer never has it", work->id);
}

void works_finish(void)
{
	for (const struct work *work = works; work < works + work_count; work++) {
		if (!work_is_atomic(work))
			continue;

		uint64_t word = buffer_word(work->remote);

		require(word == work->old_word || (word == work->new_word && !work->never_arrives),
		        "atomic WR %u was executed too often", work->id);
	}
	work_count = 0;
}
