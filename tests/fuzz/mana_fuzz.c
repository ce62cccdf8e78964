/*
 * A guest's commands, WQEs and register writes, into a MANA function that has live QPs and peers.
 * Whatever the guest does, a reset must free all that it made, and the function must then work.
 */
#include "../unit/support/guest_rdma.h"
#include "input.h"
#include "mana/function.h"

enum {
	MAX_ACTIONS = 100, /* they cannot use up the guest's RAM */
	MAX_BODY_WORDS = 24,
	MAX_PAUSE_BITS = 31,
};

static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };
static struct guest_qp qps[ARRAY_SIZE(types)];
static struct guest_eth_queue frames_out, frames_in;

static struct guest_qp *take_qp(struct input *input)
{
	return &qps[take_byte(input) % ARRAY_SIZE(qps)];
}

static struct guest_ring *take_ring(struct input *input)
{
	struct guest_qp *qp = take_qp(input);
	struct guest_ring *rings[] = { &qp->sends,      &qp->receives,    &qp->response_buffers,
		                       &qp->cq,         &frames_out.ring, &frames_in.ring,
		                       &guest.requests, &guest.replies,   &guest.cq,
		                       &guest.eq,       &adapter.eq };

	return rings[take_byte(input) % ARRAY_SIZE(rings)];
}

/* Chance would miss the live handles and addresses, so the input picks among kinds of value. */
static uint64_t take_word(struct input *input)
{
	uint8_t kind = take_byte(input);
	struct guest_ring ring;
	uint64_t word;

	switch (kind % 8) {
	case 0:
		return kind / 8;
	case 1:
		return adapter.handle;
	case 2:
		return mana_handle(kind / 8 % MANA_TYPE_COUNT, take_byte(input) % 16U);
	case 3:
		ring.address = GUEST_RAM_START + GUEST_RAM_BYTES - MANA_PAGE_BYTES;
		return guest_region_of(&ring);
	case 4:
		word = take_short(input);
		return word | (uint64_t)take_short(input) << 32;
	case 5:
		return GUEST_RAM_START + (take_short(input) % 4096ULL << 12) - MANA_PAGE_BYTES;
	default:
		take_bytes(input, &word, sizeof(word));
		return word;
	}
}

static void send_command(struct input *input)
{
	uint8_t choice = take_byte(input);
	uint32_t code = (uint32_t)choice / 64 << 16 | choice % 64U;
	uint8_t shape = take_byte(input);
	size_t count = shape / 4 % MAX_BODY_WORDS;
	uint64_t body[MAX_BODY_WORDS];

	for (size_t i = 0; i < count; i++)
		body[i] = take_word(input);
	guest_send_command(code, shape % 4, body, count * sizeof(*body));
}

static void damage(struct input *input, uint8_t *bytes, size_t start, size_t span, size_t wrap)
{
	for (unsigned changes = take_byte(input) % 4; changes; changes--) {
		size_t at = (start + take_byte(input) % span) % wrap;

		bytes[at] ^= take_byte(input);
	}
}

static void change_state(struct input *input)
{
	struct guest_qp *qp = take_qp(input);
	enum ibv_qp_state state = take_byte(input) % 8;
	struct mana_qp_state_request request = guest_qp_change(qp, state);

	damage(input, (uint8_t *)&request, 0, sizeof(request), sizeof(request));
	if (!guest_send_command(SET_QP_STATE, 3, &request, sizeof(request)) && !state)
		qp->sends.position = qp->receives.position = qp->response_buffers.position = 0;
}

static struct operation take_operation(struct input *input)
{
	uint8_t choice = take_byte(input);

	return (struct operation){ .opcode = choice % 8 % (IBV_WR_RDMA_READ + 1),
		                   .length = take_byte(input) * 32U,
		                   .unsignaled = choice & 8,
		                   .bad_lkey = choice >= 0xf0,
		                   .bad_rkey = choice / 16 == 0xe };
}

static void post_send(struct input *input)
{
	struct guest_qp *qp = take_qp(input);
	uint32_t start = qp->sends.position;

	if (qp->peer) {
		guest_write_send(qp, take_operation(input));
	} else {
		uint8_t mad[MAD_BYTES] = { [MAD_ATTRIBUTE + 1] = take_byte(input) };

		guest_write_mad(qp, (take_byte(input) % 2 ? remote : &guest.host)->spec.gids, mad);
	}
	damage(input, guest_at(qp->sends.address), start, 64, MANA_PAGE_BYTES);
	if (take_byte(input) % 2 == 0)
		guest_ring_sends(qp);
}

static void post_receive(struct input *input)
{
	struct guest_qp *qp = take_qp(input);

	guest_post_receive(qp, take_byte(input) * 32U);
}

static void post_as_peer(struct input *input)
{
	struct qp *peer = take_qp(input)->peer;

	if (peer && take_byte(input) % 2)
		(void)try_post_receive(peer, 1);
	else if (peer)
		(void)try_post(peer, take_operation(input));
}

static void post_anything(struct input *input)
{
	struct guest_ring *ring = take_ring(input);
	uint8_t shape = take_byte(input);
	uint32_t oob_bytes = 8 + shape % 3 * 16U;
	uint32_t count = shape / 8;
	struct hw_sge sges[32];
	uint8_t oob[40];

	take_bytes(input, oob, oob_bytes);
	for (uint32_t i = 0; i < count; i++) {
		uint32_t keys[] = { guest.host.mr.key, adapter.physical_key, MANA_PHYSICAL_KEY, 0 };
		uint8_t choice = take_byte(input);

		sges[i].key = keys[choice % 4];
		sges[i].length = (choice / 4U % 8) << choice / 32 * 4;
		sges[i].address = choice % 4 ? take_word(input) : (uintptr_t)guest.host.memory;
	}
	guest_write_wqe(ring, oob, oob_bytes, sges, count);
}

static void ring_doorbell(struct input *input)
{
	static const enum mana_doorbell offsets[] = { MANA_DOORBELL_SQ, MANA_DOORBELL_RQ,
		                                      MANA_DOORBELL_PSN, MANA_DOORBELL_CQ,
		                                      MANA_DOORBELL_EQ };
	const struct guest_ring *ring = take_ring(input);
	uint8_t choice = take_byte(input);

	guest_ring_doorbell(0, offsets[choice % 8 % ARRAY_SIZE(offsets)], ring->id,
	                    (choice & 8 ? take_short(input) : ring->position) |
	                            (uint32_t)(choice & 16) << 27);
}

static void send_frame(struct input *input)
{
	uint8_t frame[128];
	uint32_t length = take_byte(input) % (uint32_t)sizeof(frame);

	take_bytes(input, frame, length);
	guest_eth_post(length ? &frames_out : &frames_in, length ? frame : NULL,
	               length ? length : 64);
}

static void access_register(struct input *input)
{
	uint8_t choice = take_byte(input);
	uint64_t offset = (uint64_t)take_short(input) << choice / 32;
	uint64_t value = take_word(input);
	size_t length = 1U << choice / 4 % 4;

	(choice & 1 ? mana_write_bar : mana_write_config)(guest.mana, offset, &value, length);
	(choice & 2 ? mana_read_bar : mana_read_config)(guest.mana, offset, &value, length);
}

static void pass_time(struct input *input)
{
	rig_run_for(UINT64_C(1) << take_byte(input) % MAX_PAUSE_BITS);
}

static unsigned rule_count;

static void inject_or_heal(struct input *input)
{
	static const char *const rules[] = {
		"qp-fatal",          "qp-stall",
		"qp-stall,flush=no", "cqe-error,status=general",
		"gsi-lost",          "cqe-error,status=local-length,op=recv",
		"device-fatal",      "cqe-error,status=remote-access,delivered=part",
		"port-down",         "cqe-delay,by=5ms",
		"device-remove",     "command-delay,by=5ms",
		"reset-request",     "command-drop",
		"drop,every=3",      "duplicate,every=2,dir=both",
	};
	uint8_t choice = take_byte(input);

	if (choice >= 0xe0 || rule_count++ >= 8)
		guest_heal();
	else
		guest_inject(rules[choice % ARRAY_SIZE(rules)]);
}

static void start(void)
{
	rig_start();
	guest_start();
	guest_probe();
	for (size_t i = 0; i < ARRAY_SIZE(qps); i++) {
		guest_qp_create(&qps[i], types[i]);
		guest_qp_start(&qps[i]);
	}
	guest_eth_queue_create(&frames_out, MANA_QUEUE_SQ);
	guest_eth_queue_create(&frames_in, MANA_QUEUE_RQ);
	rule_count = 0;
}

static void check_and_stop(void)
{
	guest_owed();
	guest_heal();
	mana_reset(guest.mana);
	assert_int_equal(guest.mana->listed_pages, 0);
	assert_int_equal(guest.mana->ring_bytes, 0);
	assert_int_equal(guest.mana->ram.run_count, 0);
	assert_int_equal(guest.mana->ram.mapping_bytes, 0);
	assert_string_equal(guest_owed(), "");
	/*
	 * Each set-up takes a node of the rig, and the guest may have used them all. The first may
	 * meet a reset request that fired while the function was stopped.
	 */
	if (net.node_count + 2 <= SIM_MAX_NODES && !guest_set_up_channel())
		assert_true(guest_set_up_channel());
	guest_stop();
	endpoints_destroy();
	rig_stop();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static void (*const actions[])(struct input *) = {
		send_command,    change_state,  post_send,      post_receive,
		post_as_peer,    post_anything, ring_doorbell,  send_frame,
		access_register, pass_time,     inject_or_heal,
	};
	struct input input = { data, size };

	start();
	for (unsigned i = 0; input.left && i < MAX_ACTIONS; i++)
		actions[take_byte(&input) % ARRAY_SIZE(actions)](&input);
	rig_settle();
	check_and_stop();
	return 0;
}
