#include "victim.h"

#include "../unit/support/traffic.h"

enum {
	GUARDED_BYTES = 4096,
	WRITABLE_BYTES = 8192,
	POISON = 0xa5,
	/* A peer that sleeps between its RNR NAKs could otherwise keep a run going for ever. */
	MAX_PAUSE_BITS = 28,
};

struct end {
	struct qp *qp;
	uint64_t sends, receives;
};

static struct end ends[3];

/* All of it is registered, so only the device's own checks protect the outer parts. */
static struct {
	_Alignas(8) uint8_t before[GUARDED_BYTES], writable[WRITABLE_BYTES], after[GUARDED_BYTES];
} exposed;
static struct drv_mr regions[2];

static void expose(struct drv_mr *mr, void *memory, size_t length, uint32_t access)
{
	*mr = (struct drv_mr){ 0 };
	assert_int_equal(drv_mr_create(&local->pd, mr, memory, length, (uintptr_t)memory, access),
	                 0);
}

void victim_start(bool is_on_network)
{
	static const enum ibv_qp_type types[] = {
		[PACKET_RC] = IBV_QPT_RC, [PACKET_UC] = IBV_QPT_UC, [PACKET_UD] = IBV_QPT_UD
	};

	rig_max_payload = LINK_REMOTE_PAYLOAD;
	rig_start();
	if (is_on_network)
		rig_separate_hosts();
	memset(&exposed, POISON, sizeof(exposed));
	expose(&regions[0], exposed.writable, WRITABLE_BYTES,
	       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
	               IBV_ACCESS_REMOTE_ATOMIC);
	expose(&regions[1], &exposed, sizeof(exposed), IBV_ACCESS_REMOTE_READ);
	for (size_t i = 0; i < ARRAY_SIZE(ends); i++) {
		ends[i] = (struct end){ .qp = qp_connected(types[i]) };
		/* Every packet from the peer comes from the fuzzer's input. */
		qp_move(ends[i].qp->peer, IBV_QPS_RESET);
	}
}

void victim_act(struct input *input)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE,
		                                      IBV_WR_RDMA_READ,
		                                      IBV_WR_ATOMIC_FETCH_AND_ADD };
	uint8_t choice = take_byte(input);
	struct end *end = &ends[choice / 8 % ARRAY_SIZE(ends)];

	if (choice % 8 < ARRAY_SIZE(opcodes)) {
		struct operation operation = { .id = end->sends, .opcode = opcodes[choice % 8] };

		if (operation.opcode != IBV_WR_ATOMIC_FETCH_AND_ADD)
			operation.length = take_short(input) * 2U;
		end->sends += try_post(end->qp, operation) == 0;
	} else if (choice % 8 < 7) {
		end->receives += try_post_receive(end->qp, end->receives) == 0;
	} else {
		rig_run_for(UINT64_C(1) << take_byte(input) % MAX_PAUSE_BITS);
	}
}

void victim_aim(struct packet *packet)
{
	const struct qp *qp = ends[packet->transport % ARRAY_SIZE(ends)].qp;

	packet->dest_qpn ^= qp->drv.qpn;
	packet->source_qpn ^= qp->attr.dest_qp_num;
	packet->key = packet->transport == PACKET_UD
	                      ? packet->key ^ QKEY
	                      : (packet->key >> 1) ^ regions[packet->key % 2].key;
	packet->address += (uintptr_t)exposed.writable;
}

static void expect_each_once(struct cq *cq, uint64_t posted)
{
	struct ibv_wc wc;

	for (uint64_t id = 0; id < posted; id++) {
		assert_int_equal(drv_cq_poll(&cq->drv, 1, &wc), 1);
		assert_int_equal(wc.wr_id, id);
	}
	assert_int_equal(drv_cq_poll(&cq->drv, 1, &wc), 0);
}

void victim_check_and_stop(void)
{
	static uint8_t poison[GUARDED_BYTES];

	for (const struct end *end = ends; end < ends + ARRAY_SIZE(ends); end++) {
		qp_move(end->qp, IBV_QPS_ERR);
		expect_each_once(end->qp->send_cq, end->sends);
		expect_each_once(end->qp->recv_cq, end->receives);
	}
	memset(poison, POISON, sizeof(poison));
	assert_true(memcmp(exposed.before, poison, GUARDED_BYTES) == 0);
	assert_true(memcmp(exposed.after, poison, GUARDED_BYTES) == 0);
	endpoints_destroy();
	drv_mr_destroy(&regions[0]);
	drv_mr_destroy(&regions[1]);
	rig_stop();
}
