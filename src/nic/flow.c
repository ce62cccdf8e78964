/* The congestion window, the round-trip estimate and tail-loss probes. See flow.h. */
#include "nic/flow.h"

#include "nic/completer.h"
#include "nic/mmq.h"
#include "nic/qp.h"
#include "util/random.h"

enum {
	MIN_WINDOW = 2,
	FIRST_WINDOW_BYTES = 64 << 10,
	MAX_WINDOW_BYTES = 1 << 20,
	STEP_BYTES = 4096,
	FIRST_TAIL_PROBE_NS = 10000000, /* while the round trip is unknown */
	MIN_TAIL_PROBE_NS = 200000,
	MAX_BACKOFF = 16,
};

/* The most payload that the link sends in one batch. It is a power of two. */
static uint32_t batch_bytes(const struct nic_qp *qp)
{
	return min_u32(LINK_REMOTE_PAYLOAD, (uint32_t)LINK_REMOTE_PACKETS << qp->mtu_log2);
}

/* Each batch asks for an ACK, and a window holds two, so that one lost ACK stalls nothing. */
static void set_window(struct nic_qp *qp, uint32_t psns)
{
	qp->requester.window = min_u32(psns, MAX_WINDOW_BYTES >> qp->mtu_log2);
	qp->max_payload =
		min_u32(batch_bytes(qp), max_u32(qp->requester.window / 2, 1) << qp->mtu_log2);
}

void nic_flow_locate_peer(struct nic_qp *qp)
{
	const struct link_path *path = nic_qp_path(qp);

	qp->is_remote = path && path->is_remote;
	qp->max_payload = qp->is_remote ? batch_bytes(qp) : qp->engine->link->max_payload;
	qp->read_piece = qp->is_remote ? batch_bytes(qp) : HW_MAX_MESSAGE;
	if (!qp->is_remote || qp->transport != PACKET_RC)
		return;
	qp->requester.flow = (struct nic_flow){ .threshold = UINT32_MAX };
	set_window(qp, min_u32(FIRST_WINDOW_BYTES >> qp->mtu_log2, LINK_REMOTE_PACKETS));
}

enum drop nic_admit(struct link_sink *sink, const struct gid *source, struct packet *packet)
{
	const struct nic_qp *qp =
		nic_find_qp(container_of(sink, struct nic_engine, sink), packet->dest_qpn);

	if (!qp || !nic_qp_has_transport_of(qp, packet) || !nic_qp_accepts_packets(qp))
		return DROP_NO_QP;
	if (qp->transport == PACKET_UD)
		return DROP_NONE;
	if (!qp->is_remote || !gid_equal(source, (const struct gid *)&qp->attr.ah_attr.grh.dgid))
		return DROP_SOURCE;
	if (!packet_has_srqn(packet))
		packet->source_qpn = qp->attr.dest_qp_num;
	/*
	 * A longer packet keeps the largest MTU, so the responder rejects it as a path MTU
	 * mismatch.
	 */
	if (packet->length <= 1U << qp->mtu_log2)
		packet->mtu_log2 = qp->mtu_log2;
	return DROP_NONE;
}

/*
 * Requests at least four ACKs per window. Under faults every packet requests one, because a WR may
 * be held until those before it finish.
 */
bool nic_flow_can_skip_ack(const struct nic_qp *qp, const struct hw_send_wqe *wqe,
                           const struct packet *packet)
{
	const struct nic_requester *requester = &qp->requester;
	uint32_t stride = round_up_pow2(requester->window / 8 + 1);
	uint32_t end_psn = packet->psn + psn_count(packet->length, qp->mtu_log2);

	if (qp->transport != PACKET_RC || qp->attr.qp_state != IBV_QPS_RTS ||
	    faults_are_on(qp->engine->faults) || nic_has_memory_ops(qp))
		return false;
	if ((packet->flags & PACKET_LAST) &&
	    requester->next + hw_wqe_bytes(&wqe->header) == requester->posted)
		return false;
	/* A packet requests an ACK if its PSNs cross a multiple of the stride. */
	return packet->psn / stride == end_psn / stride;
}

/*
 * Computes the delay as RFC 6298 does, with jitter so that senders that lost packets together do
 * not retransmit together.
 */
static void plan_tail_probe(struct nic_qp *qp, uint64_t now_ns)
{
	struct nic_flow *flow = &qp->requester.flow;
	uint64_t wait_ns =
		flow->round_trip_ns
			? max_u64(flow->round_trip_ns + 4 * flow->variation_ns, MIN_TAIL_PROBE_NS)
			: FIRST_TAIL_PROBE_NS;

	wait_ns <<= flow->tail_probes;
	/* The jitter takes off up to half of the delay. */
	if (flow->tail_probes)
		wait_ns -= wait_ns / 512 * random_below(&qp->engine->random, 256);
	/* Hardware need not send tail-loss probes, so a strict device sends none. */
	flow->tail_probe_ns = qp->engine->faults->options.strict ? TIME_NEVER : now_ns + wait_ns;
}

static uint64_t timeout_at_ns(const struct nic_qp *qp)
{
	return qp->requester.flow.unanswered_since_ns +
	       nic_completer_timeout_ns(qp, nic_qp_is_cut_permanently(qp));
}

/* A timer that is due too early is left running, and is restarted when it expires. */
static void keep_timer(struct nic_qp *qp)
{
	struct timer *timer = &qp->requester.retry_timer;
	uint64_t due_ns = min_u64(qp->requester.flow.tail_probe_ns, timeout_at_ns(qp));

	if (qp->attr.timeout && (!timer_is_running(timer) || due_ns < timer->due_ns))
		timer_start(&qp->engine->timers, timer, due_ns);
}

void nic_flow_on_send(struct nic_qp *qp, uint32_t psn, bool is_read_or_atomic)
{
	struct nic_requester *requester = &qp->requester;
	struct nic_flow *flow = &requester->flow;

	flow->outstanding_reads += is_read_or_atomic;
	/*
	 * Do not time a retransmission, because its response could be to the original packet
	 * (Karn's algorithm).
	 */
	if (psn != requester->unsent_psn) {
		flow->is_timing = false;
	} else if (!flow->is_timing) {
		flow->is_timing = true;
		flow->timed_psn = psn;
		flow->timed_since_ns = nic_now_ns(qp->engine);
	}
	if (psn == requester->unacked_psn) {
		uint64_t now_ns = nic_now_ns(qp->engine);

		if (!flow->tail_probes)
			flow->unanswered_since_ns = now_ns;
		plan_tail_probe(qp, now_ns);
	}
	keep_timer(qp);
}

/* Smooths the round trip and its variation with the weights of RFC 6298. */
static void measure(struct nic_flow *flow, uint64_t sample_ns)
{
	uint64_t error_ns =
		max_u64(sample_ns, flow->round_trip_ns) - min_u64(sample_ns, flow->round_trip_ns);

	flow->is_timing = false;
	flow->variation_ns =
		flow->round_trip_ns ? (3 * flow->variation_ns + error_ns) / 4 : sample_ns / 2;
	flow->round_trip_ns =
		flow->round_trip_ns ? (7 * flow->round_trip_ns + sample_ns) / 8 : sample_ns;
}

static void widen(struct nic_qp *qp, uint32_t acked)
{
	struct nic_flow *flow = &qp->requester.flow;
	uint32_t window = qp->requester.window;

	if (window < flow->threshold) {
		set_window(qp, min_u32(window + acked, flow->threshold));
	} else if ((flow->credit += acked) >= window) {
		flow->credit = 0;
		set_window(qp, window + (STEP_BYTES >> qp->mtu_log2));
	}
}

static void lower_threshold(struct nic_flow *flow, uint32_t window)
{
	flow->threshold = max_u32(window * 2 / 3, MIN_WINDOW);
	flow->credit = 0;
}

void nic_flow_on_progress(struct nic_qp *qp, uint32_t psn)
{
	struct nic_requester *requester = &qp->requester;
	struct nic_flow *flow = &requester->flow;
	uint64_t now_ns = nic_now_ns(qp->engine);

	if (flow->is_timing && psn_before(flow->timed_psn, psn))
		measure(flow, now_ns - flow->timed_since_ns);
	/*
	 * If more than the tail-loss probe is acknowledged, nothing was lost and the peer was only
	 * slow.
	 */
	if (flow->tail_probes && !psn_before(requester->next_psn, psn))
		lower_threshold(flow, flow->threshold);
	widen(qp, psn_distance(requester->unacked_psn, psn));
	flow->tail_probes = 0;
	flow->unanswered_since_ns = now_ns;
	plan_tail_probe(qp, now_ns);
}

void nic_flow_on_loss(struct nic_qp *qp)
{
	struct nic_flow *flow = &qp->requester.flow;

	lower_threshold(flow, flow->tail_probes ? flow->threshold : qp->requester.window);
	set_window(qp, flow->tail_probes ? 1 : flow->threshold);
	flow->tail_probes = 0;
}

static void tail_probe(struct nic_qp *qp)
{
	struct nic_flow *flow = &qp->requester.flow;

	if (!flow->tail_probes && qp->requester.window > 1)
		flow->threshold = qp->requester.window;
	if (flow->tail_probes < MAX_BACKOFF)
		flow->tail_probes++;
	set_window(qp, 1);
	qp->requester.is_retransmitting = qp->requester.is_delayed = true;
	nic_requester_go_back(qp);
}

bool nic_flow_on_timer(struct nic_qp *qp)
{
	uint64_t now_ns = nic_now_ns(qp->engine);

	if (now_ns >= timeout_at_ns(qp))
		return true;
	if (now_ns >= qp->requester.flow.tail_probe_ns)
		tail_probe(qp);
	else
		keep_timer(qp);
	return false;
}
