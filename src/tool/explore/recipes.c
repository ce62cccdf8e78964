/*
 * The faults that explore tries. A recipe is a kind of fault with its keys, the classes of call
 * site at which to try it, and what it needs of the test. This file turns a recipe and a call site
 * into the text of a fault rule.
 */
#include "tool/explore/recipes.h"

#include <inttypes.h>

#include "fault/kinds.h"
#include "fault/words.h"
#include "tool/explore/impact.h"

/* Shorter than the pause, since the peer's completions are delayed too. */
#define HOLD_KEYS "by=5ms,every=1,times=32,optional=yes"
#define HOLD_COMPLETIONS "cqe-delay," HOLD_KEYS ";cqe-delay,op=recv," HOLD_KEYS ";"

enum site_class {
	AT_RC_WR = 1 << 0,
	AT_OTHER_WR = 1 << 1,
	AT_POST_SEND = 1 << 2, /* the call, as against its WRs */
	AT_POST_RECEIVE = 1 << 3,
	AT_OPEN = 1 << 4, /* a call that needs no open device */
	AT_SETUP = 1 << 5,
	AT_TEARDOWN = 1 << 6,
	AT_ARM = 1 << 7,
	AT_WAIT = 1 << 8, /* a poll, or a call that reads an event */
	/* These come on top of one of the above. */
	AT_QP_IN_USE = 1 << 9,
	AT_CONNECT = 1 << 10,
	AT_HANDSHAKE = 1 << 11, /* a call that sends a message of rdma_cm */
	AT_RESOLVE_ADDR = 1 << 12,
	AT_RESOLVE_ROUTE = 1 << 13,
	AT_JOIN = 1 << 14,
	AT_CHAIN = 1 << 15,
	AT_SRQ = 1 << 16,
	AT_MODIFY_QP = 1 << 17,
	AT_LISTEN = 1 << 18,

	AT_WR = AT_RC_WR | AT_OTHER_WR,
	AT_CM_REQUEST = AT_HANDSHAKE | AT_RESOLVE_ADDR | AT_RESOLVE_ROUTE | AT_JOIN | AT_LISTEN,
	AT_TRAFFIC = AT_WR | AT_POST_RECEIVE,
	AT_DEVICE = AT_TRAFFIC | AT_SETUP | AT_TEARDOWN,
};

/*
 * Each row starts with the kind, its keys and the call sites. Those likeliest to find a bug come
 * first. impact.c tells from the resulting rule whether the test must still pass.
 */
const struct recipe recipes[] = {
	{ FAULT_PAUSE, ",by=20ms", AT_ARM, .traits = TRAIT_REPEATS | TRAIT_HOLDS_COMPLETIONS },
	{ FAULT_PAUSE, ",by=50ms,when=after", AT_CM_REQUEST, .needs = 0 },
	{ FAULT_CQE_ERROR, ",status=retry-exceeded", AT_RC_WR, .needs = 0 },
	{ FAULT_CQE_ERROR, ",status=local-protection", AT_OTHER_WR, .needs = 0 },
	{ FAULT_QP_STALL, "", AT_RC_WR, .for_ms = 50 },
	{ FAULT_PORT_DOWN, ",reindex=yes", AT_RC_WR, .needs = NEEDS_RECOVERY, .traits = TRAIT_SLOW,
	  .for_ms = 1000 },
	{ FAULT_DEVICE_FATAL, "", AT_TRAFFIC, .needs = 0 },
	{ FAULT_KILL, "", AT_TRAFFIC, .needs = NEEDS_PEER },
	{ FAULT_VERB_FAIL, "", AT_OPEN | AT_SETUP | AT_POST_SEND | AT_POST_RECEIVE, .needs = 0 },
	{ FAULT_CM_REJECT, "", AT_CONNECT, .needs = 0 },
	{ FAULT_CM_TIMEOUT, ",event=addr-error", AT_RESOLVE_ADDR, .needs = 0 },
	{ FAULT_CM_TIMEOUT, ",event=route-error", AT_RESOLVE_ROUTE, .needs = 0 },
	{ FAULT_CM_TIMEOUT, ",event=multicast-error", AT_JOIN, .needs = 0 },
	{ FAULT_NEIGHBOR_CHANGE, ",updates=2", AT_HANDSHAKE | AT_POST_SEND, .needs = NEEDS_CM },
	{ FAULT_VERB_FAIL, "", AT_CHAIN, .traits = TRAIT_FIRST_USE, .later_keys = ",accepted=1" },
	{ FAULT_PAUSE, ",by=20ms,when=after", AT_POST_SEND | AT_ARM, .traits = TRAIT_REPEATS },
	{ FAULT_PAUSE, ",by=20ms", AT_POST_RECEIVE | AT_WAIT | AT_MODIFY_QP,
	  .traits = TRAIT_REPEATS },
	{ FAULT_CQE_DELAY, ",by=20ms", AT_WR, .traits = TRAIT_REPEATS },
	{ FAULT_CQE_DELAY, ",by=20ms", AT_POST_RECEIVE, .traits = TRAIT_REPEATS | TRAIT_FIRST_USE,
	  .later_keys = ",op=recv" },
	{ FAULT_DROP, "", AT_POST_SEND, .needs = NEEDS_ONLY_RC },
	{ FAULT_PORT_DOWN, "", AT_RC_WR, .needs = NEEDS_ONLY_RC, .for_ms = 20 },
	{ FAULT_DEVICE_REMOVE, "", AT_TRAFFIC, .needs = NEEDS_CM },
	{ FAULT_QP_FATAL, "", AT_WR | AT_QP_IN_USE, .needs = 0 },
	{ FAULT_CQE_ERROR, ",status=remote-access", AT_RC_WR, .needs = 0 },
	{ FAULT_CM_TIMEOUT, "", AT_CONNECT, .needs = 0 },
	{ FAULT_PORT_DOWN, "", AT_TRAFFIC | AT_HANDSHAKE, .needs = 0 },
	{ FAULT_DEVICE_FATAL, "", AT_SETUP | AT_TEARDOWN, .needs = 0 },
	{ FAULT_PARTITION, "", AT_POST_SEND | AT_POST_RECEIVE | AT_HANDSHAKE, .needs = NEEDS_PEER },
	{ FAULT_DELAY, ",by=20ms", AT_POST_SEND, .needs = 0 },
	{ FAULT_QP_STALL, "", AT_RC_WR, .traits = TRAIT_SLOW | TRAIT_OUTLASTS },
	{ FAULT_PORT_DOWN, ",reindex=yes", AT_RC_WR, .traits = TRAIT_SLOW | TRAIT_OUTLASTS },
	{ FAULT_CQ_ERROR, "", AT_WR, .needs = 0 },
	{ FAULT_SRQ_ERROR, "", AT_SRQ, .needs = 0 },
	{ FAULT_DEVICE_REMOVE, "", AT_SETUP | AT_TEARDOWN, .needs = NEEDS_CM },
	{ FAULT_KILL, "", AT_SETUP | AT_TEARDOWN, .needs = NEEDS_PEER },
	{ FAULT_GSI_LOST, "", AT_HANDSHAKE, .needs = 0 },
	{ FAULT_GID_CHANGE, "", AT_WR, .needs = 0 },
	{ FAULT_CQE_ERROR, ",status=retry-exceeded,delivered=all", AT_RC_WR, .needs = 0 },
	{ FAULT_QP_STALL, "", AT_WR, .needs = NEEDS_KINDS_OPTION },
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
	if (site->place)
		return site->place;
	return fault_verb_name(site->verb ? site->verb : VERB_POST_SEND);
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
		return AT_POST_RECEIVE | AT_SRQ;
	case VERB_REQ_NOTIFY_CQ:
		return AT_ARM;
	case VERB_POLL_CQ:
	case VERB_GET_CQ_EVENT:
	case VERB_RDMA_GET_CM_EVENT:
		return AT_WAIT;
	case VERB_MODIFY_QP:
		return AT_SETUP | AT_MODIFY_QP;
	case VERB_RDMA_RESOLVE_ADDR:
		return AT_SETUP | AT_RESOLVE_ADDR;
	case VERB_RDMA_RESOLVE_ROUTE:
		return AT_SETUP | AT_RESOLVE_ROUTE;
	case VERB_RDMA_JOIN_MULTICAST:
		return AT_SETUP | AT_JOIN;
	case VERB_RDMA_LISTEN:
		return AT_SETUP | AT_LISTEN;
	case VERB_FORK_INIT:
	case VERB_RDMA_GETADDRINFO:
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
	case VERB_CLOSE_XRCD:
	case VERB_FREE_DM:
	case VERB_RDMA_LEAVE_MULTICAST:
		return AT_TEARDOWN;
	default:
		/* "_de" is in each destroy, dereg, dealloc and detach, and in ibv_close_device. */
		return strstr(name, "_de") && !strstr(name, "_query") ? AT_TEARDOWN : AT_SETUP;
	}
}

bool recipe_fits(const struct recipe *recipe, const struct call_site *site)
{
	return recipe->sites & (class_of(site) | (site->posts_chains ? AT_CHAIN : 0));
}

bool recipe_fails_control_verb(const struct recipe *recipe, const struct call_site *site)
{
	return recipe->kind == FAULT_VERB_FAIL && !fault_verb_is_post(site->verb);
}

bool recipe_heals(const struct recipe *recipe)
{
	return recipe->for_ms || (recipe->traits & TRAIT_OUTLASTS) || recipe->kind == FAULT_PAUSE ||
	       recipe->kind == FAULT_CQE_DELAY || recipe->kind == FAULT_DELAY ||
	       recipe->kind == FAULT_DROP;
}

static const char *number_key(const char *key, uint64_t number, const char *unit)
{
	return number ? arena_format(",%s=%" PRIu64 "%s", key, number, unit) : "";
}

const char *recipe_rules(const struct recipe *recipe, const struct call_site *site, uint64_t use,
                         uint64_t long_ns)
{
	/* From a post, ENOMEM would say that the queue is full, and a program may believe it. */
	bool fails_post = recipe->kind == FAULT_VERB_FAIL && fault_verb_is_post(site->verb);
	uint64_t for_ms = recipe->traits & TRAIT_OUTLASTS
	                          ? max_u64(long_ns, 2 * BRIEF_NS) / NS_PER_MS
	                          : recipe->for_ms;
	const char *where =
		arena_format("%s%s,site=0x%012" PRIx64, site->verb ? ",verb=" : "",
	                     site->verb ? call_site_verb(site) : "", call_site_hash(site));
	const char *when = arena_format("%s%s%s", number_key("after", use, ""),
	                                recipe->traits & TRAIT_REPEATS ? ",every=1,times=4" : "",
	                                number_key("for", for_ms, "ms"));

	return arena_format(
		"%s%s%s%s%s%s%s", recipe->traits & TRAIT_HOLDS_COMPLETIONS ? HOLD_COMPLETIONS : "",
		fault_kinds[recipe->kind].name, recipe->keys, where, fails_post ? ",errno=EIO" : "",
		recipe->later_keys ? recipe->later_keys : "", when);
}
