/* The names of statuses, events, QP states, verbs and errnos in a rule. */
#include "fault/words.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>

#include "util/base.h"

/*
 * Our name, the IBV_WC_ name, and the vendor codes (see hw/vendor_error.h) for a send, a receive
 * and an incoming request.
 */
static const struct fault_status statuses[] = {
	{ "success", "SUCCESS", 0, 0, 0 },
	{ "local-length", "LOC_LEN_ERR", 0x216, 0x102, 0 },
	{ "local-qp-operation", "LOC_QP_OP_ERR", 0x211, 0x109, 0 },
	{ "local-eec-operation", "LOC_EEC_OP_ERR", 0, 0, 0 },
	{ "local-protection", "LOC_PROT_ERR", 0x208, 0x143, 0 },
	{ "flushed", "WR_FLUSH_ERR", 0x1c7, 0, 0 },
	{ "window-bind", "MW_BIND_ERR", 0, 0, 0 },
	{ "bad-response", "BAD_RESP_ERR", 0, 0, 0 },
	{ "local-access", "LOC_ACCESS_ERR", 0x10b, 0x083, 0 },
	{ "remote-invalid-request", "REM_INV_REQ_ERR", 0x161, 0x003, 0x161 },
	{ "remote-access", "REM_ACCESS_ERR", 0x162, 0, 0x162 },
	{ "remote-operation", "REM_OP_ERR", 0x163, 0, 0x163 },
	{ "retry-exceeded", "RETRY_EXC_ERR", 0x1c6, 0, 0 },
	{ "rnr-exceeded", "RNR_RETRY_EXC_ERR", 0x164, 0, 0 },
	{ "local-rdd-violation", "LOC_RDD_VIOL_ERR", 0, 0, 0 },
	{ "remote-invalid-rd-request", "REM_INV_RD_REQ_ERR", 0, 0, 0 },
	{ "remote-abort", "REM_ABORT_ERR", 0, 0, 0 },
	{ "invalid-eecn", "INV_EECN_ERR", 0, 0, 0 },
	{ "invalid-eec-state", "INV_EEC_STATE_ERR", 0, 0, 0 },
	{ "fatal", "FATAL_ERR", 0x212, 0x10c, 0 },
	{ "response-timeout", "RESP_TIMEOUT_ERR", 0, 0, 0 },
	{ "general", "GENERAL_ERR", 0x3ff, 0x3ff, 0 },
};

static const char *const events[] = {
	"cq-err",
	"qp-fatal",
	"qp-req-err",
	"qp-access-err",
	"comm-est",
	"sq-drained",
	"path-mig",
	"path-mig-err",
	"device-fatal",
	"port-active",
	"port-err",
	"lid-change",
	"pkey-change",
	"sm-change",
	"srq-err",
	"srq-limit-reached",
	"qp-last-wqe-reached",
	"client-reregister",
	"gid-change",
	"wq-fatal",
	[FIRST_CM_EVENT] = "addr-resolved",
	"addr-error",
	"route-resolved",
	"route-error",
	"connect-request",
	"connect-response",
	"connect-error",
	"unreachable",
	"rejected",
	"established",
	"disconnected",
	"device-removal",
	"multicast-join",
	"multicast-error",
	"addr-change",
	"timewait-exit",
	[EVENT_MALFORMED_MAD] = "malformed-mad",
};

/* In the order of enum ibv_qp_state. */
static const char *const states[] = { "reset", "init", "rtr", "rts", "sqd", "sqe", "err" };

#define NAME_OF(constant, name) name,
static const char *const verbs[] = { FAULT_VERBS(NAME_OF) };

static const struct variant {
	const char *name;
	enum fault_verb verb;
} variants[] = {
	{ "ibv_query_device_ex", VERB_QUERY_DEVICE },
	{ "ibv_query_gid_ex", VERB_QUERY_GID },
	{ "ibv_reg_mr_iova", VERB_REG_MR },
	{ "ibv_reg_mr_iova2", VERB_REG_MR },
	{ "ibv_create_cq_ex", VERB_CREATE_CQ },
	{ "ibv_create_srq_ex", VERB_CREATE_SRQ },
	{ "ibv_create_qp_ex", VERB_CREATE_QP },
	{ "rdma_create_qp_ex", VERB_RDMA_CREATE_QP },
	{ "rdma_reject_ece", VERB_RDMA_REJECT },
	{ "ibv_query_gid_table", VERB_QUERY_GID },
	{ "rdma_join_multicast_ex", VERB_RDMA_JOIN_MULTICAST },
	{ "rdma_resolve_addrinfo", VERB_RDMA_GETADDRINFO },
};

const struct word_table fault_statuses = { statuses, ARRAY_SIZE(statuses), sizeof(statuses[0]) };
const struct word_table fault_events = { events, EVENT_MALFORMED_MAD, sizeof(events[0]) };
const struct word_table fault_verbs = { verbs, ARRAY_SIZE(verbs), sizeof(verbs[0]) };

/* The index of the entry that `word` names or numbers, or -1 with a parse error. */
static int index_of(struct word_table table, const char *word, const char *noun,
                    struct parse_error *why)
{
	uint64_t number;

	if (text_to_number(word, UINT64_MAX, &number)) {
		if (number < table.count)
			return (int)number;
		parse_error(why, "unknown %s '%.64s'; the highest is %zu", noun, word,
		            table.count - 1);
		return -1;
	}

	const char *entry = text_look_up(table, word, noun, why);

	return entry ? (int)((size_t)(entry - (const char *)table.entries) / table.entry_size) : -1;
}

int fault_parse_status(const char *word, const struct fault_status **status,
                       struct parse_error *why)
{
	struct word_table by_verbs_name = fault_statuses;
	const char *bare = text_after_prefix(word, "IBV_WC_");

	/* The same table, shifted so that the look-up compares each entry's second name. */
	by_verbs_name.entries = &statuses[0].verbs_name;

	int index = index_of(by_verbs_name, bare, "status", why);

	if (index < 0 && bare == word)
		index = index_of(fault_statuses, word, "status", why);
	if (index < 0)
		return EINVAL;
	*status = &statuses[index];
	return 0;
}

int fault_parse_event(const char *word, uint8_t *event, struct parse_error *why)
{
	const char *bare =
		text_after_prefix(text_after_prefix(word, "IBV_EVENT_"), "RDMA_CM_EVENT_");
	struct word_table table = fault_events;

	/* Asynchronous and rdma_cm events are both numbered from 0. A number means the former. */
	if (isdigit((unsigned char)*word))
		table.count = FIRST_CM_EVENT;

	int index = index_of(table, bare, "event", why);

	*event = (uint8_t)index;
	return index < 0 ? EINVAL : 0;
}

int fault_parse_state(const char *word, uint8_t *state, struct parse_error *why)
{
	const char *bare =
		text_same_word(word, "error") ? "err" : text_after_prefix(word, "IBV_QPS_");
	int index = index_of(WORD_TABLE(states), bare, "state", why);

	*state = (uint8_t)index;
	return index < 0 ? EINVAL : 0;
}

int fault_parse_verb(const char *word, enum fault_verb *verb, struct parse_error *why)
{
	char name[64];

	(void)snprintf(name, sizeof(name), "%s%s",
	               text_after_prefix(word, "rdma_") == word ? "ibv_" : "",
	               text_after_prefix(word, "ibv_"));

	const struct variant *variant = text_look_up(WORD_TABLE(variants), name, "verb", why);
	const char *const *found = text_look_up(fault_verbs, name, "verb", why);

	if (!variant && !found)
		return EINVAL;
	*verb = variant ? variant->verb : (enum fault_verb)(found - verbs + 1);
	return 0;
}

int fault_parse_errno(const char *word, int *error, struct parse_error *why)
{
	const char *names[EHWPOISON + 1];

	/* Two errno numbers have no name, so EPERM fills their places. Two names are aliases. */
	for (int i = 0; i <= EHWPOISON; i++)
		names[i] = i && strerrorname_np(i) ? strerrorname_np(i) : "EPERM";
	names[0] = "0";
	if (text_same_word(word, "ENOTSUP"))
		word = "EOPNOTSUPP";
	if (text_same_word(word, "EWOULDBLOCK"))
		word = "EAGAIN";
	*error = index_of(WORD_TABLE(names), word, "errno", why);
	if (*error == 0)
		return parse_error(why, "errno '%.64s' is no failure", word);
	return *error < 0 ? EINVAL : 0;
}

const char *fault_event_name(unsigned event)
{
	return event < ARRAY_SIZE(events) ? events[event] : "unknown";
}

const char *fault_verb_name(unsigned verb)
{
	return ((const char *const *)fault_verbs.entries)[verb - 1];
}

const char *fault_state_name(unsigned state)
{
	return state < ARRAY_SIZE(states) ? states[state] : "unknown";
}

static const char *const commands[] = { FAULT_COMMANDS(NAME_OF) };
const struct word_table fault_commands = { commands, ARRAY_SIZE(commands), sizeof(commands[0]) };

const char *fault_command_name(enum fault_command command)
{
	return commands[command - 1];
}
