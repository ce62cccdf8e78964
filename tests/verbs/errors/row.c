#include "errors/row.h"

enum {
	LENGTH = 64,
	REGION = 8192, /* the part of the buffer that a row registers */
	FIRST = 1,     /* WR ids */
	BEHIND = 2,
	UNUSED_QPN = 0xabcd00,
};

struct half {
	const struct row *row;
	struct endpoint *endpoint;
	struct ibv_pd *other_pd;
	struct ibv_mr *mr;
	uint8_t fill;
	struct sight sight;
};

static uint32_t length_of(const struct row *row)
{
	if (row->twist == ZERO_LENGTH)
		return 0;
	if (row->twist == FOUR_BYTES)
		return 4;
	if (row->twist == OVER_THE_MTU)
		return 4097;
	return is_atomic(row->opcode) ? 8 : LENGTH;
}

static struct endpoint_options options_for(const struct row *row)
{
	struct endpoint_options options = endpoint_defaults(row->type);

	if (row->twist == NO_RECEIVE || row->twist == NO_RECEIVE_NO_RETRY)
		options.rnr_retry = row->twist == NO_RECEIVE ? 3 : 0;
	if (row->twist == QP_LACKS_RIGHTS)
		options.qp_access = 0;
	if (row->twist == NO_READ_RESOURCES)
		options.max_dest_rd_atomic = 0;
	if (row->requester.status == IBV_WC_RETRY_EXC_ERR)
		options.timeout = 8;
	if (row->twist == WRONG_QPN_NO_TIMEOUT)
		options.timeout = 0;
	/* Soft-RoCE takes 7 to mean for ever. */
	options.retry_cnt = 6;
	return options;
}

static struct half half_open(const struct row *row, uint8_t fill)
{
	struct half half = { .row = row,
		             .endpoint = endpoint_open(options_for(row)),
		             .fill = fill };

	memset(half.endpoint->buffer, fill, half.endpoint->options.size);
	half.other_pd = ibv_alloc_pd(half.endpoint->context);
	require(half.other_pd);
	half.sight = (struct sight){ NONE, NONE, IBV_QPS_UNKNOWN, false };
	return half;
}

/* Local and remote keys are named alike, so the key of the SGE may be either. */
static struct ibv_sge flawed_buffer(struct half *half, enum flaw flaw, uint32_t length, bool remote)
{
	struct endpoint *endpoint = half->endpoint;
	int fewer_rights = remote ? IBV_ACCESS_LOCAL_WRITE : 0;

	half->mr =
		ibv_reg_mr(flaw == OTHER_DOMAIN ? half->other_pd : endpoint->pd, endpoint->buffer,
	                   REGION, flaw == NO_RIGHTS ? fewer_rights : FULL_ACCESS);
	require(half->mr);

	struct ibv_sge sge = { (uintptr_t)endpoint->buffer, length,
		               remote ? half->mr->rkey : half->mr->lkey };

	if (flaw == BAD_KEY)
		sge.lkey ^= 0x55;
	if (flaw == PAST_THE_END)
		sge.addr += REGION - length + (length == 8 ? 8 : 1);
	if (flaw == MISALIGNED)
		sge.addr += 4;
	return sge;
}

/* Waits for what the row expects, and only looks for what it does not. */
static void see_completion(struct half *half, struct ibv_cq *cq, bool is_expected)
{
	struct ibv_wc wc;

	if (is_expected ? await_wc(cq, &wc) : ibv_poll_cq(cq, 1, &wc) == 1) {
		assert_int_equal(wc.wr_id, FIRST);
		assert_int_equal(wc.qp_num, half->endpoint->local.qpn);
		half->sight.status = (int)wc.status;
	}
}

static void see_the_rest(struct half *half, const struct sight *expected)
{
	struct endpoint *endpoint = half->endpoint;
	struct deadline deadline = deadline_start();
	struct ibv_async_event event;

	if ((expected->event != NONE || is_readable(endpoint->context->async_fd)) &&
	    await_event(endpoint->context, &event)) {
		require(event.element.qp == endpoint->qp);
		half->sight.event = (int)event.event_type;
		ibv_ack_async_event(&event);
	}
	while (endpoint->qp && (half->sight.state = (int)state_of(endpoint->qp)) != expected->state)
		if (!deadline_wait(&deadline))
			break;
	for (size_t i = 0; i < endpoint->options.size; i++)
		half->sight.is_touched |= endpoint->buffer[i] != half->fill;
}

static struct sight half_close(struct half *half)
{
	require(ibv_dereg_mr(half->mr) == 0 && ibv_dealloc_pd(half->other_pd) == 0);
	endpoint_close(half->endpoint);
	return half->sight;
}

static int post_flawed(struct half *half)
{
	const struct row *row = half->row;
	struct ibv_sge sges[2];
	struct request request;

	request_init(&request, half->endpoint, row->opcode, FIRST, 0);
	sges[0] = flawed_buffer(half, row->local, length_of(row), false);
	sges[1] = (struct ibv_sge){ .addr = 1, .lkey = sges[0].lkey ^ 0x55 };
	request.wr.sg_list = sges;
	request.wr.num_sge = row->twist == EMPTY_SGE_WITH_BAD_KEY ? 2 : 1;
	if (row->twist == WRONG_QKEY)
		request.wr.wr.ud.remote_qkey++;
	return request_try(half->endpoint, &request);
}

struct sight row_request(const struct row *row, struct peer *responder)
{
	struct half half = half_open(row, 0x11);
	struct endpoint *endpoint = half.endpoint;
	struct address remote;

	peer_write(responder, &endpoint->local, sizeof(endpoint->local));
	peer_read(responder, &remote, sizeof(remote));
	if (row->twist == WRONG_QPN || row->twist == WRONG_QPN_NO_TIMEOUT)
		remote.qpn = UNUSED_QPN;
	endpoint_bring_to(endpoint, remote, IBV_QPS_RTS);
	if (post_flawed(&half) != 0)
		half.sight.status = REFUSED;
	if (row->twist == LATE_RECEIVE || row->requester.status == NONE) {
		sleep_ms(50);
		see_completion(&half, endpoint->send_cq, false);
		require(row->twist != LATE_RECEIVE || half.sight.status == NONE);
	}
	peer_meet(responder);
	if (half.sight.status == NONE)
		see_completion(&half, endpoint->send_cq, row->requester.status != NONE);
	let_settle();
	peer_meet(responder);
	see_the_rest(&half, &row->requester);
	if (half.sight.status > IBV_WC_SUCCESS) {
		post_send(endpoint, IBV_WR_SEND, BEHIND, 0);
		expect_flush(endpoint->send_cq, BEHIND);
	}
	peer_meet(responder);
	return half_close(&half);
}

/* Returns the receive. Every row has one, so that a flush or a stray message shows. */
static struct ibv_sge prepare_target(struct half *half)
{
	const struct row *row = half->row;
	struct endpoint *endpoint = half->endpoint;
	uint32_t length = length_of(row) + (row->type == IBV_QPT_UD ? GRH_BYTES : 0);

	if (row->opcode == IBV_WR_SEND)
		return flawed_buffer(half, row->remote, length - (row->twist == SHORT_RECEIVE),
		                     false);

	struct ibv_sge target = flawed_buffer(half, row->remote, length, true);

	endpoint->local.iova = target.addr;
	endpoint->local.rkey = target.lkey;
	return (struct ibv_sge){ (uintptr_t)endpoint->buffer, REGION, endpoint->mr->lkey };
}

static enum ibv_qp_state first_state(enum twist twist)
{
	if (twist == PEER_IN_RESET)
		return IBV_QPS_RESET;
	return twist == PEER_IN_INIT ? IBV_QPS_INIT : IBV_QPS_RTS;
}

struct sight row_respond(const struct row *row, struct peer *requester)
{
	struct half half = half_open(row, 0x22);
	struct endpoint *endpoint = half.endpoint;
	struct ibv_sge receive = prepare_target(&half);
	enum twist twist = row->twist;
	struct address remote;

	peer_read(requester, &remote, sizeof(remote));
	endpoint_bring_to(endpoint, remote, first_state(twist));
	if (twist != NO_RECEIVE && twist != NO_RECEIVE_NO_RETRY && twist != LATE_RECEIVE &&
	    twist != PEER_IN_RESET)
		require(try_recv(endpoint, FIRST, &receive, 1) == 0);
	if (twist == PEER_IN_ERR)
		move_qp(endpoint->qp, IBV_QPS_ERR);
	if (twist == PEER_DESTROYED) {
		require(ibv_destroy_qp(endpoint->qp) == 0);
		endpoint->qp = NULL;
	}
	peer_write(requester, &endpoint->local, sizeof(endpoint->local));
	peer_meet(requester);
	if (twist == LATE_RECEIVE)
		require(try_recv(endpoint, FIRST, &receive, 1) == 0);
	peer_meet(requester);
	see_completion(&half, endpoint->recv_cq, row->responder.status != NONE);
	see_the_rest(&half, &row->responder);
	peer_meet(requester);
	return half_close(&half);
}
