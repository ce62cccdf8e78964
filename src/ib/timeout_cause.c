/* Says in words why a request got no answer. In each clause, "it" is the peer's QP. */
#include "ib/timeout_cause.h"

#include <infiniband/verbs.h>
#include <stdio.h>

#include "util/base.h"

static const char *const clauses[] = {
	[TIMEOUT_UNKNOWN] = "packets were lost",
	[TIMEOUT_OTHER_HOST] = "it is on another host, so the cause is not known here",
	[TIMEOUT_OWN_PORT_CUT] = "a fault has cut off this QP's port",
	[TIMEOUT_NO_DEVICE] = "no open device has that QP number at that address",
	[TIMEOUT_DEVICE_GONE] = "its device is gone from that address, as when its process ends",
	[TIMEOUT_NO_QP] = "its device has no QP with that number now",
	[TIMEOUT_NOT_RC] = "it is not an RC QP",
	[TIMEOUT_NOT_XRC_RECV] = "it is not an XRC receive QP",
	[TIMEOUT_STALLED] = "a qp-stall rule holds it",
	[TIMEOUT_PEER_PORT_CUT] = "a fault has cut off its port",
	[TIMEOUT_OTHER_ADDRESS] = "it sends its answers to another address",
	[TIMEOUT_TOO_EARLY] = "it had not reached RTR when the request arrived",
	[TIMEOUT_FAULT] = "a fault kept the packets from arriving in time",
	[TIMEOUT_UNREACHABLE] = "this QP's port has no cable, or its GID does not cross a router",
};

static const char *name_of_state(uint32_t state)
{
	if (state == IBV_QPS_ERR)
		return "ERR";
	return state == IBV_QPS_INIT ? "INIT, and not yet in RTR" : "RESET";
}

void timeout_cause_describe(uint32_t cause, char *text, size_t size)
{
	enum timeout_kind kind = timeout_kind_of(cause);
	uint32_t detail = cause % (1U << TIMEOUT_DETAIL_BITS);

	if (kind == TIMEOUT_STATE)
		(void)snprintf(text, size, "it is in %s", name_of_state(detail));
	else if (kind == TIMEOUT_OTHER_QP)
		(void)snprintf(text, size, "it is connected to QP %u", detail);
	else if (kind == TIMEOUT_OTHER_PSN)
		(void)snprintf(text, size,
		               "it expects PSN %u, so its rq_psn is not this QP's sq_psn", detail);
	else
		(void)snprintf(text, size, "%s",
		               clauses[kind < ARRAY_SIZE(clauses) ? kind : TIMEOUT_UNKNOWN]);
}
