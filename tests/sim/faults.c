#include "faults.h"

#include <stdarg.h>
#include <stdio.h>

#include "connections.h"
#include "fault/kinds.h"
#include "objects.h"

enum {
	MAX_RULES = 32,
	HARMLESS_PACKETS = 3, /* each can cost RC two of its seven retries */
	MANY_PACKETS = 1000,
};

#define TIMEOUT EXCUSE(IBV_WC_RETRY_EXC_ERR)

static const struct kind {
	enum fault_kind kind;
	uint32_t excuses;
	bool lasts; /* it takes `for` */
} kinds[] = {
	{ FAULT_DEVICE_FATAL, ANY_EXCUSE, false },
	{ FAULT_PORT_DOWN, TIMEOUT, true },
	{ FAULT_GID_CHANGE, TIMEOUT, true },
	{ FAULT_PARTITION, TIMEOUT, true },
	{ FAULT_QP_FATAL, ANY_EXCUSE, false },
	{ FAULT_CQ_ERROR, ANY_EXCUSE, false },
	{ FAULT_SRQ_ERROR, ANY_EXCUSE, false },
	{ FAULT_QP_STALL, TIMEOUT, true },
	{ FAULT_CQE_DUPLICATE, 0, false },
	{ FAULT_CQE_GARBAGE, 0, false },
	{ FAULT_CQE_ERROR, ANY_EXCUSE, true },
	{ FAULT_CQE_DELAY, 0, true },
	{ FAULT_DROP, 0, false },
	{ FAULT_DELAY, 0, false },
	{ FAULT_REORDER, 0, false },
	{ FAULT_DUPLICATE, 0, false },
	{ FAULT_CORRUPT, 0, false },
};

static struct {
	struct fault_rule rule;
	struct host *host;
} rules[MAX_RULES];
static unsigned rule_count;
static const struct kind *chosen_kinds[4];

struct text {
	char bytes[256];
};

static void __attribute__((format(printf, 2, 3))) append(struct text *text, const char *format, ...)
{
	size_t used = strlen(text->bytes);
	va_list arguments;

	va_start(arguments, format);
	(void)vsnprintf(text->bytes + used, sizeof(text->bytes) - used, format, arguments);
	va_end(arguments);
}

bool rules_include(enum fault_kind kind)
{
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		if (kinds[i].kind == kind)
			return true;
	return connections_include(kind);
}

/* Faults overlap more often if a run repeats a few kinds than if it uses all. */
void rules_create(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(chosen_kinds); i++)
		chosen_kinds[i] = i && one_in(3) ? chosen_kinds[i - 1] : &ONE_OF(kinds);
}

void rules_destroy(void)
{
	while (rule_count)
		fault_rule_free(&rules[--rule_count].rule);
}

static bool needs_packet(enum fault_kind kind)
{
	return fault_kind_acts_on_packets(kind) && kind != FAULT_PARTITION;
}

static void choose_trigger(struct text *text, enum fault_kind kind)
{
	bool is_mild = needs_packet(kind) || kind == FAULT_CQE_DUPLICATE ||
	               kind == FAULT_CQE_GARBAGE || kind == FAULT_CQE_DELAY;

	if (one_in(2))
		append(text, ",after=%u", below(8));
	if (one_in(5))
		append(text, ",at=%uus",
		       (unsigned)((world.net.now_ns - world.start_ns) / NS_PER_US) + below(300));
	if (is_mild ? one_in(4) : !one_in(6))
		return;
	if (one_in(2))
		append(text, ",every=%u", 1 + below(6));
	else
		append(text, ",rate=%u%%", 5 + below(30));
	if (one_in(3))
		append(text, ",times=%u", 1 + below(3));
}

static void choose_send_op(struct text *text)
{
	static const char *const ops[] = { "send", "write", "read", "atomic" };

	if (one_in(4))
		append(text, ",op=%s", ONE_OF(ops));
}

static void choose_error(struct text *text)
{
	static const char *const incoming_code[] = { "remote-access", "remote-operation",
		                                     "remote-invalid-request" };
	static const char *const receive_code[] = { "local-length", "local-protection", "fatal" };
	static const char *const send_code[] = { "retry-exceeded", "rnr-exceeded",
		                                 "local-protection", "flushed", "general" };
	static const char *const amounts[] = { "none", "part", "all" };

	if (one_in(5)) {
		append(text, ",op=incoming,status=%s", ONE_OF(incoming_code));
	} else if (one_in(4)) {
		append(text, ",op=recv,status=%s", ONE_OF(receive_code));
	} else {
		choose_send_op(text);
		append(text, ",status=%s", one_in(2) ? ONE_OF(send_code) : ONE_OF(incoming_code));
		append(text, ",delivered=%s", ONE_OF(amounts));
	}
}

static void choose_subject(struct text *text, enum fault_kind kind)
{
	if (kind == FAULT_CQE_ERROR)
		choose_error(text);
	else if (!fault_kind_acts_on_packets(kind) && one_in(4))
		append(text, ",op=%s", one_in(2) ? "recv" : "incoming");
	else
		choose_send_op(text);
	if (one_in(6))
		append(text, ",nth-qp=%u", 1 + below(3));
	if (fault_kind_acts_on_packets(kind) && one_in(2))
		append(text, ",dir=%s", one_in(3) ? "tx" : "rx");
}

static struct text compose(const struct kind *kind)
{
	struct text text = { "" };

	append(&text, "%s", fault_kinds[kind->kind].name);
	choose_trigger(&text, kind->kind);
	choose_subject(&text, kind->kind);
	if (kind->lasts && one_in(2))
		append(&text, ",for=%uus", 1 + below(one_in(2) ? 100 : 5000));
	if (kind->kind == FAULT_DELAY)
		append(&text, ",by=%uus", 1 + below(300));
	if (kind->kind == FAULT_CQE_DELAY)
		append(&text, ",by=%uus", 1 + below(one_in(2) ? 300 : 50000));
	if (kind->kind == FAULT_PORT_DOWN && one_in(3))
		append(&text, ",reindex=yes");
	if (kind->kind == FAULT_QP_STALL && one_in(3))
		append(&text, ",flush=no");
	return text;
}

/* RC must survive a few lost packets, and any number that are only late. */
static void excuse(struct host *host, const struct kind *kind, const struct fault_rule *rule)
{
	if (kind->excuses == TIMEOUT)
		world.disturbed_packets += MANY_PACKETS;
	if (needs_packet(rule->kind) && rule->kind != FAULT_DELAY) {
		bool repeats = rule->every || rule->rate;

		world.disturbed_packets += rule->times ? rule->times : repeats ? MANY_PACKETS : 1;
		if (world.disturbed_packets > HARMLESS_PACKETS)
			host->excuses |= TIMEOUT;
	}
	/* A datagram fails if its address handle names a GID entry that has moved. */
	host->excuses |= rule->reindexes ? ANY_EXCUSE : kind->excuses;
	host->may_break_srq |= rule->kind == FAULT_SRQ_ERROR;
	host->may_die |= rule->kind == FAULT_DEVICE_FATAL;
	host->may_break_cqs |= rule->kind == FAULT_CQ_ERROR;
	host->may_withhold_flush |= rule->withholds_flush;
	for_each_pair(pair)
		if (pair->hosts[0] == host || pair->hosts[1] == host)
			pair->excuses |= host->excuses;
}

void rules_add_one(struct host *host)
{
	const struct kind *kind = ONE_OF(chosen_kinds);
	struct text text = compose(kind);
	struct parse_error why;

	if (rule_count == MAX_RULES)
		return;

	struct fault_rule *rule = &rules[rule_count].rule;

	note("host %u: has the rule %s", host->index, text.bytes);
	require(!fault_rule_parse_one(rule, text.bytes, &why), "%s: %s", text.bytes, why.text);
	rules[rule_count++].host = host;
	excuse(host, kind, rule);
	require(!faults_add(&host->faults, rule, one_in(2)), "a rule cannot be added");
	host_run(host);
}

uint64_t rules_longest_cqe_delay_ns(void)
{
	uint64_t longest_ns = 0;

	for (unsigned i = 0; i < rule_count; i++)
		if (rules[i].rule.kind == FAULT_CQE_DELAY)
			longest_ns = max_u64(longest_ns, rules[i].rule.by_ns);
	return longest_ns;
}

void rules_pause_thread(struct host *host)
{
	note("host %u: a thread pauses", host->index);
	faults_begin_pause(&host->faults, (1 + below(300)) * NS_PER_US);
	host_run(host);
}

void rules_heal(struct host *host)
{
	note("host %u: heals", host->index);
	for (unsigned i = 0; i < rule_count; i++)
		if (rules[i].host == host)
			faults_remove(&host->faults, &rules[i].rule);
	host_run(host);
	host_resume(host);
	host->excuses = 0;
	host->may_withhold_flush = false;
}
