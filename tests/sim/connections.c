#include "connections.h"

#include <stdio.h>

#include "attempts.h"
#include "fault/kinds.h"

enum {
	MAX_RULES = 8,
	MAX_ROUNDS = 100000,
	RETRIES_S = 70, /* longer than all the retries of a message */
};

/* Each text is followed by a random number of milliseconds. */
static const struct choice {
	enum fault_kind kind;
	const char *keys;
	bool loses;
} choices[] = {
	{ FAULT_DROP, "rate=30%,for=", true },
	{ FAULT_DROP, "dir=rx,for=", true },
	{ FAULT_DELAY, "rate=30%,times=3,by=", false },
	{ FAULT_DUPLICATE, "rate=50%,dir=both,for=", false },
	{ FAULT_REORDER, "rate=50%,for=", false },
	{ FAULT_PARTITION, "for=", true },
	{ FAULT_PORT_DOWN, "for=", true },
	{ FAULT_CQE_ERROR, "status=general,qp=1,rate=30%,for=", true },
	{ FAULT_GSI_LOST, "at=", true },
	{ FAULT_CM_REJECT, "rate=50%,for=", true },
	{ FAULT_CM_TIMEOUT, "rate=50%,for=", true },
	{ FAULT_DEVICE_REMOVE, "at=", true },
	{ FAULT_DEVICE_FATAL, "at=", true },
};

static struct manager managers[MAX_HOSTS];
static struct fault_rule rules[MAX_RULES];
static struct host *rule_hosts[MAX_RULES];
static unsigned rule_count;

#define for_each_manager(manager) \
	for (struct manager *manager = managers; manager < managers + world.host_count; manager++)

bool connections_include(enum fault_kind kind)
{
	for (size_t i = 0; i < ARRAY_SIZE(choices); i++)
		if (choices[i].kind == kind)
			return true;
	return false;
}

static uint64_t run_managers(void)
{
	uint64_t next_ns = TIME_NEVER;

	for_each_manager(manager)
	{
		if (manager->is_killed || manager->due_ns > world.net.now_ns)
			continue;
		manager->due_ns = TIME_NEVER;

		uint64_t due_ns = cm_run(&manager->cm, world.net.now_ns);

		manager->due_ns = min_u64(manager->due_ns, due_ns);
	}
	for_each_manager(manager) if (!manager->is_killed) next_ns =
		min_u64(min_u64(next_ns, manager->due_ns),
	                sim_net_due_ns(&world.net, manager->host->index));
	return max_u64(next_ns, world.net.now_ns);
}

static void run_for(uint64_t ns)
{
	uint64_t end_ns = world.net.now_ns + ns;

	for (unsigned round = 0; round < MAX_ROUNDS; round++) {
		uint64_t next_ns = run_managers();

		world_run_for(min_u64(next_ns, end_ns) - world.net.now_ns);
		if (next_ns > end_ns)
			return;
	}
	fail("a manager never comes to rest");
}

static void add_rule(struct host *host)
{
	const struct choice *choice = &ONE_OF(choices);
	uint32_t longest_ms = choice->loses && one_in(4) ? 6000 : 600;
	struct parse_error why;
	char text[128];

	(void)snprintf(text, sizeof(text), "%s,%s%ums", fault_kinds[choice->kind].name,
	               choice->keys, 1 + below(longest_ms));
	note("host %u: has the rule %s", host->index, text);
	require(!fault_rule_parse_one(&rules[rule_count], text, &why), "%s: %s", text, why.text);
	attempts.may_lose |= choice->loses;
	host->may_die |= choice->kind == FAULT_DEVICE_FATAL || choice->kind == FAULT_DEVICE_REMOVE;
	rule_hosts[rule_count] = host;
	require(!faults_add(&host->faults, &rules[rule_count++], true), "a rule cannot be added");
	host_run(host);
}

static void set_listening(struct manager *manager, bool is_on)
{
	struct cm_service service = { .service = cm_service_of(PORT_SPACE, SERVICE_PORT),
		                      .any_ipv4 = true };

	note("host %u: listens %u", manager->host->index, is_on);
	if (is_on && !manager->listener) {
		host_accepts(manager->host,
		             cm_listen(&manager->cm, &service, manager, &manager->listener),
		             "listen");
	} else if (!is_on && manager->listener) {
		cm_unlisten(manager->listener);
		manager->listener = NULL;
	}
}

static void act_on_an_end(void)
{
	/* The newest have the most left to do. */
	struct attempt *attempt =
		&attempts.all[attempts.count - 1 - below(min_u32(attempts.count, 3))];
	struct end *end = one_in(2) ? &attempt->active : &attempt->passive;

	if (end->manager->is_killed)
		return;
	if (one_in(12))
		end_abandon(end);
	else if (one_in(12))
		end_refuse(end);
	else if (one_in(4))
		end_disconnect(end);
	else
		end_agree(end);
}

static void act(bool has_faults)
{
	struct manager *manager = &managers[any_host()->index];
	struct manager *other = &managers[any_host()->index];

	if (manager->is_killed)
		return;
	if (attempts.count < MAX_ATTEMPTS - 1 && (!attempts.count || one_in(10))) {
		attempt_start(manager, other, one_in(6));
	} else if (has_faults && rule_count < MAX_RULES && one_in(20)) {
		add_rule(manager->host);
	} else if (one_in(40)) {
		set_listening(manager, !manager->listener);
	} else if (has_faults && one_in(400)) {
		note("host %u: its process ends", manager->host->index);
		manager->is_killed = attempts.may_lose = true;
		sim_net_kill(&world.net, manager->host->index);
	} else if (one_in(3)) {
		run_for(one_in(5) ? below(400) * NS_PER_MS : below(50) * NS_PER_US);
	} else {
		act_on_an_end();
	}
}

/* A peer leaves a disconnect unanswered until its program has seen to it. */
static void answer_everything(void)
{
	for (struct attempt *attempt = attempts.all; attempt < attempts.all + attempts.count;
	     attempt++) {
		struct end *ends[] = { &attempt->active, &attempt->passive };

		for (size_t i = 0; i < ARRAY_SIZE(ends); i++) {
			end_agree(ends[i]);
			if (ends[i]->stage == STAGE_DISCONNECTED)
				end_disconnect(ends[i]);
		}
	}
}

static bool is_well(const struct manager *manager)
{
	return !manager->is_killed && !host_has_stopped(manager->host);
}

static void check_a_new_connection_works(void)
{
	if (!is_well(&managers[0]) || !is_well(&managers[1]))
		return;
	set_listening(&managers[1], true);

	const struct attempt *attempt = attempt_start(&managers[0], &managers[1], false);

	for (int step = 0; step < 3; step++) {
		run_for(NS_PER_MS);
		answer_everything();
	}
	require(attempt->passive.stage == STAGE_ESTABLISHED, "a new connection does not work");
}

static void settle(void)
{
	/* With its rules still in force, since a removal must not need them to heal. */
	run_for(NS_PER_MS);
	for_each_manager(manager)
		require(manager->is_killed || !host_has_stopped(manager->host) ||
	                        manager->host->is_dead || !manager->cm.device_is_being_removed,
	                "the removal of host %u's device never ends", manager->host->index);
	for (unsigned i = 0; i < rule_count; i++) {
		faults_remove(&rule_hosts[i]->faults, &rules[i]);
		if (!managers[rule_hosts[i]->index].is_killed)
			host_run(rule_hosts[i]);
	}
	for (int step = 0; step < 5; step++) {
		answer_everything();
		run_for(RETRIES_S * NS_PER_S);
	}
	for (unsigned i = 0; i < attempts.count; i++)
		attempt_check_settled(&attempts.all[i]);
	check_a_new_connection_works();
}

static void tear_down(void)
{
	for (unsigned i = 0; i < attempts.count; i++) {
		end_abandon(&attempts.all[i].active);
		end_abandon(&attempts.all[i].passive);
	}
	for_each_manager(manager)
	{
		set_listening(manager, false);
		cm_close(&manager->cm);
		require(manager->cm.connection_count == 0, "host %u leaks a connection",
		        manager->host->index);
	}
	world_destroy();
	while (rule_count)
		fault_rule_free(&rules[--rule_count]);
}

void run_connections(void)
{
	bool has_faults = !one_in(5);

	attempts.count = 0;
	attempts.may_lose = false;
	for_each_host(host) {
		struct manager *manager = &managers[host->index];

		*manager = (struct manager){ .host = host };
		require(!cm_open(&manager->cm, host->device, &manager_hooks, &manager->serial),
		        "host %u has no manager", host->index);
		set_listening(manager, true);
	}
	for (unsigned actions = below(300); actions; actions--)
		act(has_faults);
	if (!one_in(8))
		settle();
	tear_down();
}
