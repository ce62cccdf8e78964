#include "tool/explore/plan.h"

#include <inttypes.h>
#include <stdio.h>

#include "fault/kinds.h"
#include "tool/common/memory.h"
#include "tool/explore/trace/frames.h"

enum place_sort {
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

enum need {
	NEEDS_PEER = 1 << 0,
	NEEDS_CM = 1 << 1,
	NEEDS_NAMING = 1 << 2, /* by --kinds */
};

/* The faults that a correct program must survive, the most telling first. */
static const struct recipe {
	enum fault_kind kind;
	const char *keys; /* those that come before `verb` in a rule's canonical text */
	unsigned places;
	unsigned needs;
} recipes[] = {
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

bool plan_knows(enum fault_kind kind)
{
	for (size_t i = 0; i < ARRAY_SIZE(recipes); i++) {
		if (recipes[i].kind == kind)
			return true;
	}
	return false;
}

static enum fault_verb verb_of(const json_t *place)
{
	return (enum fault_verb)(number_of(place, "verb") % VERB_COUNT);
}

static const char *verb_name(enum fault_verb verb)
{
	return ((const char *const *)fault_verbs.entries)[(verb ? verb : VERB_POST_SEND) - 1];
}

static unsigned sort_of(const json_t *place)
{
	enum fault_verb verb = verb_of(place);
	const char *name = verb_name(verb);

	switch (verb) {
	case VERB_NONE:
		return flag_of(place, "is_reliable") ? AT_RC_WR : AT_OTHER_WR;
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

static void write_rule(struct trial *trial, const struct recipe *recipe)
{
	enum fault_verb verb = verb_of(trial->place);
	/* From a post, ENOMEM would say that the queue is full, and a program may believe it. */
	bool fails_post = recipe->kind == FAULT_VERB_FAIL && fault_verb_posts(verb);
	char after[32] = "";

	if (trial->use)
		(void)snprintf(after, sizeof(after), ",after=%" PRIu64, trial->use);
	(void)snprintf(trial->rule, sizeof(trial->rule), "%s%s%s%s,site=0x%012" PRIx64 "%s%s",
	               fault_kinds[recipe->kind].name, recipe->keys, verb ? ",verb=" : "",
	               verb ? verb_name(verb) : "", number_of(trial->place, "site"),
	               fails_post ? ",errno=EIO" : "", after);
	trial->fails_control_verb = recipe->kind == FAULT_VERB_FAIL && !fails_post;
}

/* Every series gets its middle use, where the program is in its stride, before any gets another. */
static void add_series(struct plan *plan, struct trial trial, const struct recipe *recipe,
                       bool tries_strict)
{
	uint64_t last = max_u64(number_of(trial.place, "uses"), 1) - 1;
	uint64_t uses[] = { last / 2, 0, last };

	for (unsigned i = 0; i < ARRAY_SIZE(uses); i++) {
		if (i > 0 && uses[i] == uses[0])
			continue;
		trial.use = uses[i];
		trial.rank = i * (unsigned)ARRAY_SIZE(recipes) + (unsigned)(recipe - recipes);
		write_rule(&trial, recipe);
		for (unsigned strict = 0; strict <= tries_strict; strict++) {
			trial.is_strict = strict;
			trial.series = plan->series_count + strict;
			APPEND(plan->trials, plan->count, trial);
		}
	}
	plan->series_count += 2;
}

static int compare_trials(const void *a, const void *b)
{
	const struct trial *first = a;
	const struct trial *second = b;
	uint64_t roles[] = { number_of(first->process, "role"),
		             number_of(second->process, "role") };

	if (first->rank != second->rank)
		return first->rank < second->rank ? -1 : 1;
	/* Not by which process started first, which is a race. */
	if (roles[0] != roles[1])
		return roles[0] < roles[1] ? -1 : 1;
	return (first->series > second->series) - (first->series < second->series);
}

static unsigned needs_met(const struct config *config, json_t *processes)
{
	unsigned met = config->kinds ? NEEDS_NAMING | NEEDS_CM : 0;
	unsigned with_device = 0;

	for_each_item(process, processes) {
		with_device += flag_of(process, "has_device");
		for_each_item(place, json_object_get(process, "places"))
			met |= strncmp(verb_name(verb_of(place)), "rdma_", 5) == 0 ? NEEDS_CM : 0;
	}
	return met | (with_device > 1 ? NEEDS_PEER : 0);
}

/* Processes in the same role have the same places, and one rule strikes them all. */
static bool is_new(json_t *seen, const json_t *place)
{
	char key[48];

	(void)snprintf(key, sizeof(key), "%" PRIx64 " %d", number_of(place, "site"),
	               verb_of(place));
	return !json_object_get(seen, key) && json_object_set(seen, key, json_true()) == 0;
}

void plan_make(struct plan *plan, const struct config *config, json_t *processes, bool tries_strict)
{
	unsigned met = needs_met(config, processes);
	json_t *seen = json_object();

	for_each_item(process, processes) {
		for_each_item(place, json_object_get(process, "places")) {
			if (!is_new(seen, place))
				continue;
			if (verb_of(place) != VERB_POST_SEND)
				plan->place_count += (unsigned)min_u64(number_of(place, "uses"), 3);
			for (const struct recipe *recipe = recipes;
			     recipe < recipes + ARRAY_SIZE(recipes); recipe++) {
				struct trial trial = { .kind = recipe->kind,
					               .process = process,
					               .place = place };

				if ((recipe->places & sort_of(place)) && !(recipe->needs & ~met) &&
				    (!config->kinds || (config->kinds & 1U << recipe->kind)))
					add_series(plan, trial, recipe, tries_strict);
			}
		}
	}
	json_decref(seen);
	if (plan->trials)
		qsort(plan->trials, plan->count, sizeof(struct trial), compare_trials);
}

json_t *trial_place_to_json(const struct trial *trial)
{
	json_t *struck = json_object();
	struct frames frames = { 0 };

	for_each_item(frame, json_object_get(trial->place, "stack"))
		frames_add(&frames, text_of(frame, "module"), number_of(frame, "offset"), false);
	put_text(struck, "program", "%s", text_of(trial->process, "program"));
	put_text(struck, "command_line", "%s", text_of(trial->process, "command_line"));
	put_text(struck, "verb", "%s", verb_name(verb_of(trial->place)));
	put_number(struck, "use", trial->use + 1);
	put_number(struck, "uses", number_of(trial->place, "uses"));
	put(struck, "at", frames_place_to_json(&frames));
	put(struck, "frames", frames_to_json(&frames, NULL));
	return struck;
}
