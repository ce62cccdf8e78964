/*
 * What --strict changes in the verbs: it delays two of them, and refuses what Linux would.
 *
 * A thread can lose its CPU just before any verb. So a strict device delays the two that programs
 * most often call too late: arming a CQ, and posting a receive.
 */
#include "verbs/strict.h"

#include "fault/points.h"
#include "os/privilege.h"
#include "util/clock.h"
#include "util/random.h"
#include "verbs/entry.h"
#include "verbs/operations.h"

#define CONTROLLED_QKEY (1U << 31)

enum {
	STEP_NS = 100000,
	ONE_WAY_NS = 500000,     /* for a SEND that a strict peer has already posted to arrive */
	ROUND_TRIP_NS = 2000000, /* for a strict peer to answer a message */
	CONNECT_NS = 20000000,   /* for a peer to learn that it is connected, and send */
	RNR_RETRY_FOREVER = 7,
};

/* Each thread has a random sequence of its own, so that its choices do not depend on others. */
static bool toss_coin(const struct drv_device *device)
{
	static _Thread_local uint64_t tosses;
	uint64_t state = device->faults->options.seed ^ random_next(&tosses);

	return random_below(&state, 2);
}

/* Handles the packets that have arrived. Unlike a poll, it waits for the device's lock. */
static void run_device(struct drv_device *device)
{
	defer_signal_calls_begin();
	drv_progress(device, HW_ALL_ENGINES, HW_IN_BACKGROUND);
	defer_signal_calls_end(0);
}

/* Returns early once `cq`, if given, has a completion. It is not a cancellation point. */
static void run_device_for(struct drv_device *device, uint64_t duration_ns, struct drv_cq *cq)
{
	struct timespec step = timespec_of(STEP_NS);
	uint64_t end_ns = clock_now_ns() + duration_ns;

	run_device(device);
	while (clock_now_ns() < end_ns && !device->failed &&
	       !(cq && drv_cq_may_have_completions(cq))) {
		syscall(SYS_nanosleep, &step, NULL);
		run_device(device);
	}
}

/* Lets a completion land between the program's last poll and the arming. */
static int arm_late(struct ibv_cq *cq, int solicited_only)
{
	struct drv_cq *drv = &cq_of(cq)->drv;

	if (drv->users && toss_coin(drv->device))
		run_device_for(drv->device, ROUND_TRIP_NS, drv);
	return verbs_req_notify_cq(cq, solicited_only);
}

/*
 * How long to delay a receive. A late receive matters only on a connected RC QP that has no other
 * receive posted, and only if the peer's RNR retries are limited. We cannot know the peer's limit,
 * so we assume that it is the same as this QP's.
 */
static uint64_t receive_delay_ns(struct drv_qp *qp)
{
	uint64_t posted = load_relaxed(&qp->receives.producer);

	if (qp->type != IBV_QPT_RC || qp->srq || posted != load_relaxed(&qp->receives.consumer))
		return 0;
	lock_acquire(&qp->modify_lock);

	bool can_fail = qp->attr.qp_state == IBV_QPS_RTS && qp->attr.rnr_retry != RNR_RETRY_FOREVER;

	lock_release(&qp->modify_lock);
	if (!can_fail)
		return 0;
	if (!posted)
		return CONNECT_NS;
	return toss_coin(qp->device) ? ROUND_TRIP_NS : ONE_WAY_NS;
}

/* A SEND that has arrived gets its RNR NAK before the receive is posted. */
static int post_recv_late(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct drv_qp *drv = &qp_of(qp)->drv;

	run_device_for(drv->device, receive_delay_ns(drv), NULL);
	return verbs_post_recv(qp, wr, bad_wr);
}

static int post_srq_recv_late(struct ibv_srq *srq, struct ibv_recv_wr *wr,
                              struct ibv_recv_wr **bad_wr)
{
	run_device(context_of(srq->context)->device);
	return verbs_post_srq_recv(srq, wr, bad_wr);
}

void strict_replace_operations(struct ibv_context_ops *operations)
{
	operations->req_notify_cq = arm_late;
	operations->post_recv = post_recv_late;
	operations->post_srq_recv = post_srq_recv_late;
}

/* Whether the GID belongs to one of our devices, even one that no process has open. */
static bool is_configured(const struct gid *gid)
{
	const struct settings *settings = settings_of_process();

	for (unsigned device = 0; device < settings->device_count; device++)
		for (unsigned i = 0; i < settings->devices[device].gid_count; i++)
			if (gid_equal(&settings->devices[device].gids[i], gid))
				return true;
	return false;
}

/*
 * On RoCE, Linux looks up the peer's MAC address. The lookup outlasts a brief outage, so a port
 * that will come up by itself does not fail it.
 */
int strict_check_address(struct drv_device *device, const struct ibv_ah_attr *attr)
{
	struct hw_command command = { .opcode = HW_FIND_ADDRESS };
	struct ibv_global_route route;

	/* The driver reports an invalid address. */
	if (!device->strict || device->spec->is_infiniband || drv_find_route(device, attr, &route))
		return 0;
	memcpy(&command.peer.gid, &route.dgid, sizeof(command.peer.gid));
	if (gid_is_multicast(&command.peer.gid))
		return 0;
	if (faults_conditions(device->faults, device->spec).port_down_for_good)
		return REFUSAL(ETIMEDOUT, "the port is down, so under --strict nobody answers for "
		                          "grh.dgid");
	if (!is_configured(&command.peer.gid) && drv_command(device, &command) == EHOSTUNREACH)
		return REFUSAL(ETIMEDOUT,
		               "no port has grh.dgid, which --strict looks up as Linux does");
	return 0;
}

int strict_check_modify(struct drv_device *device, const struct ibv_qp_attr *attr, int mask)
{
	if (device->strict && (mask & IBV_QP_QKEY) && (attr->qkey & CONTROLLED_QKEY) &&
	    !has_capability(CAP_NET_RAW))
		return REFUSAL(EPERM,
		               "qkey has its top bit set, which under --strict needs CAP_NET_RAW");
	return mask & IBV_QP_AV ? strict_check_address(device, &attr->ah_attr) : 0;
}
