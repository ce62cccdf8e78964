/*
 * Every byte that moves between two processes, and every byte that must not. Both derive the same
 * rounds of WRs from the seed, play them on a model of both buffers, and compare.
 *
 * For a slow link: `verbs_bytes 'rc_*'`, with TEST_MAX_BYTES and TEST_ACK_TIMEOUT.
 */

#include "harness/harness.h"

enum {
	MAX_SGES = 15,
	MAX_INLINE = 256,
	MAX_GAP = 64,
	TRANSFERS = 24, /* in flight together */
	MIXED_ROUNDS = 8,
	MARKER = 1000,
	SLACK = 2 * MAX_GAP * (MAX_SGES + 1) * (TRANSFERS + 1),
};

enum side {
	REQUESTER,
	RESPONDER,
};

/* Each transport has a prefix of these. */
static const enum ibv_wr_opcode opcodes[] = {
	IBV_WR_SEND,
	IBV_WR_SEND_WITH_IMM,
	IBV_WR_RDMA_WRITE,
	IBV_WR_RDMA_WRITE_WITH_IMM,
	IBV_WR_RDMA_READ,
	IBV_WR_ATOMIC_CMP_AND_SWP,
	IBV_WR_ATOMIC_FETCH_AND_ADD,
};

static const enum ibv_wc_opcode wc_opcodes[] = {
	[IBV_WR_SEND] = IBV_WC_SEND,
	[IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND,
	[IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
	[IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
	[IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
	[IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
};

struct scenario {
	struct endpoint_options options;
	size_t max_bytes;
};

struct pieces {
	int count;
	size_t offsets[MAX_SGES];
	size_t lengths[MAX_SGES];
};

struct transfer {
	enum ibv_wr_opcode opcode;
	unsigned flags;
	size_t length;
	uint32_t immediate;
	uint64_t compare_add;
	uint64_t swap;
	struct pieces at[2];
};

struct session {
	enum side side;
	struct peer *peer;
	struct endpoint *endpoint;
	struct random random;
	size_t header; /* that a receive gets before the data */
	uint8_t *models[2];
	uint8_t *message;
	size_t used[2];
	unsigned count;
	struct transfer transfers[TRANSFERS];
};

static bool is_send(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
}

static bool has_immediate(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static bool one_in(struct session *session, size_t count)
{
	return random_between(&session->random, 1, count) == 1;
}

/* Some pieces are empty, and they lie in either order, with guard bytes between. */
static void lay_out(struct session *session, enum side side, struct pieces *pieces, size_t length,
                    size_t most)
{
	bool backwards = one_in(session, 2);

	pieces->count = (int)random_between(&session->random, length || most == 1 ? 1 : 0, most);
	for (int left = pieces->count; left > 0; left--) {
		int i = backwards ? left - 1 : pieces->count - left;
		size_t share = random_between(&session->random, 0, 2 * length / (size_t)left);

		pieces->lengths[i] = left == 1 ? length : one_in(session, 8) ? 0 : share;
		pieces->offsets[i] =
			session->used[side] + random_between(&session->random, 1, MAX_GAP);
		session->used[side] = pieces->offsets[i] + pieces->lengths[i];
		length -= pieces->lengths[i];
	}
}

static void plan(struct session *session, enum ibv_wr_opcode opcode, size_t length)
{
	struct transfer *transfer = &session->transfers[session->count++];
	struct pieces *target = &transfer->at[RESPONDER];
	bool may_inline = length <= MAX_INLINE && opcode != IBV_WR_RDMA_READ && !is_atomic(opcode);

	*transfer = (struct transfer){ .opcode = opcode, .length = is_atomic(opcode) ? 8 : length };
	transfer->immediate = (uint32_t)random_next(&session->random);
	transfer->flags |= one_in(session, 3) ? 0 : IBV_SEND_SIGNALED;
	transfer->flags |= one_in(session, 8) ? IBV_SEND_FENCE : 0;
	transfer->flags |= may_inline && one_in(session, 2) ? IBV_SEND_INLINE : 0;
	lay_out(session, REQUESTER, &transfer->at[REQUESTER], transfer->length,
	        is_atomic(opcode) ? 1 : MAX_SGES);
	if (is_send(opcode)) {
		size_t spare = one_in(session, 2) ? 0 : MAX_GAP / 4;

		lay_out(session, RESPONDER, target, session->header + length + spare, MAX_SGES);
	} else if (is_atomic(opcode)) {
		lay_out(session, RESPONDER, target, 16, 1);
		target->offsets[0] += -target->offsets[0] % 8;
	} else {
		lay_out(session, RESPONDER, target, length, 1);
	}
}

static void gather(uint8_t *message, const uint8_t *memory, const struct pieces *pieces,
                   size_t length)
{
	for (int i = 0; i < pieces->count; i++) {
		size_t part = pieces->lengths[i] < length ? pieces->lengths[i] : length;

		memcpy(message, memory + pieces->offsets[i], part);
		message += part;
		length -= part;
	}
}

static void scatter(const uint8_t *message, uint8_t *memory, const struct pieces *pieces,
                    size_t length)
{
	for (int i = 0; i < pieces->count; i++) {
		size_t part = pieces->lengths[i] < length ? pieces->lengths[i] : length;

		memcpy(memory + pieces->offsets[i], message, part);
		message += part;
		length -= part;
	}
}

static void model_atomic(struct session *session, struct transfer *transfer)
{
	uint8_t *word = session->models[RESPONDER] + transfer->at[RESPONDER].offsets[0];
	uint64_t value;

	memcpy(&value, word, sizeof(value));
	transfer->swap = random_next(&session->random);
	transfer->compare_add = one_in(session, 2) ? value : random_next(&session->random);
	if (transfer->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		value += transfer->compare_add;
	else if (value == transfer->compare_add)
		value = transfer->swap;
	memcpy(word, &value, sizeof(value));
}

static void model(struct session *session, struct transfer *transfer)
{
	bool fetches = transfer->opcode == IBV_WR_RDMA_READ || is_atomic(transfer->opcode);
	enum side from = fetches ? RESPONDER : REQUESTER;

	gather(session->message + session->header, session->models[from], &transfer->at[from],
	       transfer->length);
	scatter(session->message, session->models[!from], &transfer->at[!from],
	        session->header + transfer->length);
	if (is_atomic(transfer->opcode))
		model_atomic(session, transfer);
}

static int list_sges(const struct session *session, const struct transfer *transfer,
                     struct ibv_sge *sges)
{
	const struct pieces *pieces = &transfer->at[session->side];

	for (int i = 0; i < pieces->count; i++)
		sges[i] = sge_at(session->endpoint, pieces->offsets[i], pieces->lengths[i]);
	return pieces->count;
}

/* Inline data needs no key, and belongs to the program again once the post has returned. */
static void post_inline(struct session *session, const struct transfer *transfer,
                        struct request *request)
{
	static uint8_t data[MAX_INLINE];
	uint8_t *next = data;

	gather(data, session->endpoint->buffer, &transfer->at[REQUESTER], transfer->length);
	for (int i = 0; i < request->wr.num_sge; i++) {
		request->wr.sg_list[i].addr = (uintptr_t)next;
		request->wr.sg_list[i].lkey = 0;
		next += request->wr.sg_list[i].length;
	}
	request_post(session->endpoint, request);
	memset(data, 0, sizeof(data));
}

static void post(struct session *session, unsigned id)
{
	const struct transfer *transfer = &session->transfers[id];
	const struct address *remote = &session->endpoint->remote;
	struct ibv_sge sges[MAX_SGES];
	struct request request;

	request_init(&request, session->endpoint, transfer->opcode, id, 0);
	request.wr.sg_list = sges;
	request.wr.num_sge = list_sges(session, transfer, sges);
	request.wr.send_flags = transfer->flags;
	request.wr.imm_data = transfer->immediate;
	if (!is_send(transfer->opcode))
		request_aim(&request, remote->iova + transfer->at[RESPONDER].offsets[0],
		            (uint32_t)remote->rkey);
	if (is_atomic(transfer->opcode)) {
		request.wr.wr.atomic.compare_add = transfer->compare_add;
		request.wr.wr.atomic.swap = transfer->swap;
	}
	if (transfer->flags & IBV_SEND_INLINE)
		post_inline(session, transfer, &request);
	else
		request_post(session->endpoint, &request);
}

/* An empty SEND ends the round. Without its fence it could overtake a READ. */
static void request_round(struct session *session)
{
	struct endpoint *endpoint = session->endpoint;
	struct request marker;

	peer_meet(session->peer);
	for (unsigned id = 0; id < session->count; id++)
		post(session, id);
	request_init(&marker, endpoint, IBV_WR_SEND, MARKER, 0);
	marker.wr.send_flags |= endpoint->options.type == IBV_QPT_RC ? IBV_SEND_FENCE : 0;
	request_post(endpoint, &marker);
	for (unsigned id = 0; id < session->count; id++) {
		const struct transfer *transfer = &session->transfers[id];

		if (!(transfer->flags & IBV_SEND_SIGNALED))
			continue;

		struct ibv_wc wc = expect_success(endpoint->send_cq, id);

		assert_int_equal(wc.opcode, wc_opcodes[transfer->opcode]);
		assert_int_equal(wc.qp_num, endpoint->local.qpn);
		if (transfer->opcode == IBV_WR_RDMA_READ || is_atomic(transfer->opcode))
			assert_int_equal(wc.byte_len, transfer->length);
	}
	expect_success(endpoint->send_cq, MARKER);
}

/* The model takes over the header, once that is seen to name the sender. */
static void accept_header(struct session *session, const struct pieces *pieces)
{
	uint8_t header[GRH_BYTES] = { 0 };

	gather(header, session->endpoint->buffer, pieces, GRH_BYTES);
	assert_int_equal(header[20], 0x45);
	assert_memory_equal(header + 32, session->endpoint->remote.gid.raw + 12, 4);
	scatter(header, session->models[RESPONDER], pieces, GRH_BYTES);
}

static void expect_receive(struct session *session, unsigned id)
{
	const struct transfer *transfer = &session->transfers[id];
	struct ibv_wc wc = expect_success(session->endpoint->recv_cq, id);

	assert_int_equal(wc.opcode,
	                 is_send(transfer->opcode) ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM);
	assert_int_equal(wc.byte_len, session->header + transfer->length);
	assert_int_equal(wc.qp_num, session->endpoint->local.qpn);
	assert_int_equal(wc.wc_flags, (has_immediate(transfer->opcode) ? IBV_WC_WITH_IMM : 0) |
	                                      (session->header ? IBV_WC_GRH : 0));
	if (has_immediate(transfer->opcode))
		assert_int_equal(wc.imm_data, transfer->immediate);
	if (session->header) {
		assert_int_equal(wc.src_qp, session->endpoint->remote.qpn);
		accept_header(session, &transfer->at[RESPONDER]);
	}
}

static void serve_round(struct session *session)
{
	struct endpoint *endpoint = session->endpoint;
	struct ibv_sge sges[MAX_SGES];

	for (unsigned id = 0; id < session->count; id++) {
		const struct transfer *transfer = &session->transfers[id];

		if (is_send(transfer->opcode))
			require(!try_recv(endpoint, id, sges, list_sges(session, transfer, sges)));
		else if (has_immediate(transfer->opcode))
			require(!try_recv(endpoint, id, NULL, 0));
	}
	post_recv(endpoint, MARKER, endpoint->options.size - GRH_BYTES, session->header);
	peer_meet(session->peer);
	for (unsigned id = 0; id < session->count; id++)
		if (is_send(session->transfers[id].opcode) ||
		    has_immediate(session->transfers[id].opcode))
			expect_receive(session, id);
	expect_success(endpoint->recv_cq, MARKER);
}

static void play_round(struct session *session)
{
	size_t *used = session->used;
	size_t span = (used[0] > used[1] ? used[0] : used[1]) + MAX_GAP;
	uint8_t *own_model = session->models[session->side];

	require(span + GRH_BYTES <= session->endpoint->options.size);
	pattern_fill(session->models[REQUESTER], span, random_next(&session->random));
	pattern_fill(session->models[RESPONDER], span, random_next(&session->random));
	memcpy(session->endpoint->buffer, own_model, span);
	/* TSan cannot follow the peer, so only a verb can order that copy before the device's. */
	assert_int_equal(state_of(session->endpoint->qp), IBV_QPS_RTS);
	for (unsigned id = 0; id < session->count; id++)
		model(session, &session->transfers[id]);
	if (session->side == REQUESTER)
		request_round(session);
	else
		serve_round(session);
	expect_bytes(session->endpoint->buffer, own_model, span);
	session->count = used[REQUESTER] = used[RESPONDER] = 0;
}

/* A round runs once it has no room for another WR. */
static void add(struct session *session, enum ibv_wr_opcode opcode, size_t length)
{
	size_t room = session->endpoint->options.size - SLACK;

	if (session->count == TRANSFERS || session->used[REQUESTER] + length > room)
		play_round(session);
	plan(session, opcode, length);
}

static void play_rounds(struct session *session, size_t max_bytes)
{
	enum ibv_qp_type type = session->endpoint->options.type;
	size_t kinds = type == IBV_QPT_UD ? 2 : type == IBV_QPT_UC ? 4 : COUNT_OF(opcodes);
	size_t mtu = (size_t)128 << session->endpoint->options.mtu;
	const size_t edges[] = { 0,       1,   7,       8,       MAX_INLINE,        MAX_INLINE + 1,
		                 mtu - 1, mtu, mtu + 1, 2 * mtu, max_bytes / 2 + 1, max_bytes };

	for (size_t edge = 0; edge < COUNT_OF(edges); edge++)
		for (size_t kind = 0; kind < kinds && edges[edge] <= max_bytes; kind++)
			add(session, opcodes[kind], is_atomic(opcodes[kind]) ? 8 : edges[edge]);
	for (unsigned i = 0; i < MIXED_ROUNDS * TRANSFERS; i++) {
		size_t most = (size_t)1 << random_between(&session->random, 0, 18);
		size_t length =
			random_between(&session->random, 0, most < max_bytes ? most : max_bytes);

		add(session, opcodes[random_between(&session->random, 0, kinds - 1)], length);
	}
	play_round(session);
}

static void play(struct peer *peer, enum side side, const struct scenario *scenario)
{
	struct endpoint_options options = scenario->options;
	struct session session = {
		.side = side,
		.peer = peer,
		.random = random_start(options.type * 8 + options.mtu),
		.header = options.type == IBV_QPT_UD ? GRH_BYTES : 0,
	};

	options.size = scenario->max_bytes + 2 * SLACK;
	options.iova *= 1 + side;
	session.endpoint = endpoint_open_to(peer, options);
	session.models[REQUESTER] = zeroed(options.size, 1);
	session.models[RESPONDER] = zeroed(options.size, 1);
	session.message = zeroed(options.size, 1);
	play_rounds(&session, scenario->max_bytes);
	peer_meet(peer);
	expect_no_wc(session.endpoint->send_cq);
	expect_no_wc(session.endpoint->recv_cq);
	expect_no_event(session.endpoint->context);
	endpoint_close(session.endpoint);
	free(session.models[REQUESTER]);
	free(session.models[RESPONDER]);
	free(session.message);
}

static void respond(struct peer *parent)
{
	struct scenario scenario;

	peer_read(parent, &scenario, sizeof(scenario));
	play(parent, RESPONDER, &scenario);
}

static void check(struct endpoint_options options, size_t max_bytes)
{
	size_t cap = setting("TEST_MAX_BYTES", max_bytes);
	struct scenario scenario = { options, cap < max_bytes ? cap : max_bytes };
	struct peer peer = peer_start(respond, NULL);

	peer_write(&peer, &scenario, sizeof(scenario));
	play(&peer, REQUESTER, &scenario);
	peer_finish(&peer);
}

static void check_small_mtus(enum ibv_qp_type type)
{
	struct endpoint_options options = endpoint_defaults(type);

	for (options.mtu = IBV_MTU_256; options.mtu < IBV_MTU_4096; options.mtu++)
		check(options, MIB);
}

static void check_own_iova(enum ibv_qp_type type, size_t max_bytes)
{
	struct endpoint_options options = endpoint_defaults(type);

	options.iova = UINT64_C(0x7123456700000000);
	check(options, max_bytes);
}

static void rc_up_to_16_mib(void **state)
{
	check(endpoint_defaults(IBV_QPT_RC), 16 * MIB);
}

static void rc_at_smaller_mtus(void **state)
{
	check_small_mtus(IBV_QPT_RC);
}

static void rc_in_regions_with_their_own_iova(void **state)
{
	check_own_iova(IBV_QPT_RC, MIB);
}

static void rc_into_an_srq_with_one_read_at_a_time(void **state)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);

	options.with_srq = true;
	options.max_rd_atomic = options.max_dest_rd_atomic = 1;
	check(options, MIB);
}

static void uc_up_to_16_mib(void **state)
{
	check(endpoint_defaults(IBV_QPT_UC), 16 * MIB);
}

static void uc_at_smaller_mtus(void **state)
{
	check_small_mtus(IBV_QPT_UC);
}

static void uc_in_regions_with_their_own_iova(void **state)
{
	check_own_iova(IBV_QPT_UC, MIB);
}

static void ud_up_to_the_mtu(void **state)
{
	check(endpoint_defaults(IBV_QPT_UD), 4 * KIB);
}

static void ud_in_regions_with_their_own_iova(void **state)
{
	check_own_iova(IBV_QPT_UD, 4 * KIB);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(rc_up_to_16_mib),
		cmocka_unit_test(rc_at_smaller_mtus),
		cmocka_unit_test(rc_in_regions_with_their_own_iova),
		cmocka_unit_test(rc_into_an_srq_with_one_read_at_a_time),
		cmocka_unit_test(uc_up_to_16_mib),
		cmocka_unit_test(uc_at_smaller_mtus),
		cmocka_unit_test(uc_in_regions_with_their_own_iova),
		cmocka_unit_test(ud_up_to_the_mtu),
		cmocka_unit_test(ud_in_regions_with_their_own_iova),
	};

	return run_tests_apart(argc, argv, tests);
}
