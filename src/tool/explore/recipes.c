#include "tool/explore/recipes.h"

#include <inttypes.h>

#include "fault/kinds.h"

enum site_class {
	AT_RC_WR = 1 << 0,
	AT_OTHER_WR = 1 << 1,
	AT_POST_SEND = 1 << 2, /* the call, as against its WRs */
	AT_POST_RECEIVE = 1 << 3,
	AT_OPEN = 1 << 4, /* a call that needs no open device */
	AT_SETUP = 1 << 5,
	AT_TEARDOWN = 1 << 6,
	/* These come on top of one of the above. */
	AT_QP_IN_USE = 1 << 7,
	AT_CONNECT = 1 << 8,
	AT_HANDSHAKE = 1 << 9, /* a call that sends a message of rdma_cm */

	AT_WR = AT_RC_WR | AT_OTHER_WR,
	AT_TRAFFIC = AT_WR | AT_POST_RECEIVE,
	AT_DEVICE = AT_TRAFFIC | AT_SETUP | AT_TEARDOWN,
};

const struct recipe recipes[] = {
	{ FAULT_CQE_ERROR, ",status=retry-exceeded", AT_RC_WR, 0 },
	{ FAULT_CQE_ERROR, ",status=local-protection", AT_OTHER_WR, 0 },
	{ FAULT_DEVICE_FATAL, "", AT_TRAFFIC, 0 },
	{ FAULT_KILL, "", AT_TRAFFIC, NEEDS_PEER },
	{ FAULT_VERB_FAIL, "", AT_OPEN | AT_SETUP | AT_POST_SEND | AT_POST_RECEIVE, 0 },
	{ FAULT_CM_REJECT, "", AT_CONNECT, 0 },
	{ FAULT_DEVICE_REMOVE, "", AT_TRAFFIC, NEEDS_CM },
	{ FAULT_QP_FATAL, "", AT_WR | AT_QP_IN_USE, 0 },
	{ FAULT_CQE_ERROR, ",status=remote-access", AT_RC_WR, 0 },
	{ FAULT_CM_TIMEOUT, "", AT_CONNECT, 0 },
	{ FAULT_PORT_DOWN, "", AT_TRAFFIC | AT_HANDSHAKE, 0 },
	{ FAULT_DEVICE_FATAL, "", AT_SETUP | AT_TEARDOWN, 0 },
	{ FAULT_PARTITION, "", AT_POST_SEND | AT_POST_RECEIVE | AT_HANDSHAKE, NEEDS_PEER },
	{ FAULT_CQ_ERROR, "", AT_WR, 0 },
	{ FAULT_DEVICE_REMOVE, "", AT_SETUP | AT_TEARDOWN, NEEDS_CM },
	{ FAULT_KILL, "", AT_SETUP | AT_TEARDOWN, NEEDS_PEER },
	{ FAULT_GSI_LOST, "", AT_HANDSHAKE, 0 },
	{ FAULT_GID_CHANGE, "", AT_WR, 0 },
	{ FAULT_CQE_ERROR, ",status=retry-exceeded,delivered=all", AT_RC_WR, 0 },
	{ FAULT_QP_STALL, "", AT_WR, NEEDS_NAMING },
};

const unsigned recipe_count = ARRAY_SIZE(recipes);

bool recipes_have_kind(enum fault_kind kind)
{
	for (size_t i = 0; i < ARRAY_SIZE(recipes); i++) {
		if (recipes[i].kind == kind)
			return true;
	}
	return false;
}

const char *call_site_verb(const struct call_site *site)
{
	return ((const char *const *)
	                fault_verbs.entries)[(site->verb ? site->verb : VERB_POST_SEND) - 1];
}

static unsigned class_of(const struct call_site *site)
{
	const char *name = call_site_verb(site);

	switch (site->verb) {
	case VERB_NONE:
		return site->is_reliable ? AT_RC_WR : AT_OTHER_WR;
	case VERB_POST_SEND:
	case VERB_BIND_MW:
		return AT_POST_SEND;
	case VERB_POST_RECV:
		return AT_POST_RECEIVE | AT_QP_IN_USE;
	case VERB_POST_SRQ_RECV:
		return AT_POST_RECEIVE;
	case VERB_GET_DEVICE_LIST:
	case VERB_OPEN_DEVICE:
	case VERB_RDMA_GET_DEVICES:
	case VERB_RDMA_CREATE_EVENT_CHANNEL:
	case VERB_RDMA_CREATE_ID:
		return AT_OPEN;
	case VERB_RDMA_CONNECT:
		return AT_SETUP | AT_HANDSHAKE | AT_CONNECT;
	case VERB_RDMA_ACCEPT:
	case VERB_RDMA_ESTABLISH:
		return AT_SETUP | AT_HANDSHAKE;
	case VERB_RDMA_REJECT:
	case VERB_RDMA_DISCONNECT:
		return AT_TEARDOWN | AT_HANDSHAKE;
	case VERB_DESTROY_QP:
		return AT_TEARDOWN | AT_QP_IN_USE;
	default:
		return strstr(name, "_de") && !strstr(name, "_query") ? AT_TEARDOWN : AT_SETUP;
	}
}

bool recipe_fits(const struct recipe *recipe, const struct call_site *site)
{
	return recipe->sites & class_of(site);
}

bool recipe_fails_control_verb(const struct recipe *recipe, const struct call_site *site)
{
	return recipe->kind == FAULT_VERB_FAIL && !fault_verb_posts(site->verb);
}

const char *recipe_rule(const struct recipe *recipe, const struct call_site *site, uint64_t use)
{
	/* From a post, ENOMEM would say that the queue is full, and a program may believe it. */
	bool fails_post = recipe->kind == FAULT_VERB_FAIL && fault_verb_posts(site->verb);

	return arena_format("%s%s%s%s,site=0x%012" PRIx64 "%s%s", fault_kinds[recipe->kind].name,
	                    recipe->keys, site->verb ? ",verb=" : "",
	                    site->verb ? call_site_verb(site) : "", call_site_hash(site),
	                    fails_post ? ",errno=EIO" : "",
	                    use ? arena_format(",after=%" PRIu64, use) : "");
}
