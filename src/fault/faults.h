/*
 * A set of rules and their triggers. Each layer asks at a named point whether a rule fires, and
 * then applies the effect itself. Every function is thread-safe.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "config/settings.h"
#include "fault/rule.h"
#include "os/stack.h"
#include "util/base.h"
#include "util/id_pool.h"
#include "util/list.h"

/*
 * What a layer is doing when it asks whether a rule fires. Fields that do not apply are 0 or NULL.
 */
struct fault_context {
	enum fault_point point;
	const struct device_spec *device;
	uint32_t qpn;
	uint32_t nth_qp;
	const struct gid *peer;
	uint8_t port;
	bool is_reliable;
	bool is_gsi;
	bool has_srq;
	uint32_t chain_length; /* of a post that can accept a part of its chain */
	enum fault_op op;
	enum fault_direction direction;
	enum fault_verb verb;
	enum fault_command command;
	bool has_state;
	uint8_t state;
	uint8_t event;
	const struct stack *stack; /* captured here if a rule has `site=` */
};

enum site_answer {
	SITE_UNKNOWN,
	SITE_ELSEWHERE,
	SITE_HERE,
};

/* What the rules need from their process. No hook may call back into `struct faults`. */
struct fault_hooks {
	void *context;
	uint64_t (*now_ns)(void *owner);
	/*
	 * Records a firing before it takes effect. The rules' lock is held, and often the device's,
	 * so it must only store to memory. The context has no device if the fault is for every
	 * device that the rule names.
	 */
	void (*fired)(void *owner, const struct fault_rule *rule,
	              const struct fault_context *context);
	/* Does the I/O that `fired` left for later. Neither of those locks is held. */
	void (*report)(void *owner);
	void (*kill)(void *owner);
	/* Whether the stack is known to be at the rule's `site=`. Without this hook, none is. */
	enum site_answer (*site_answer)(const struct fault_rule *rule, const struct stack *stack);
	/*
	 * Works out the answer for `site_answer`, or returns false. It is slow, so no lock is held.
	 */
	bool (*look_up_site)(const struct fault_rule *rule, const struct stack *stack);
	/* If set, it is told of every call and send WR, before the set's lock is taken. */
	void (*visited)(void *owner, const struct fault_context *context);
};

struct fault_options {
	uint64_t seed;
	bool strict;
	double time_scale; /* 1 by default */
	bool captures;     /* --pcap: all data must pass the port as packets */
};

struct fault_credit;
struct pending_fault;

#define FAULTS_ON (1U << 31)

struct faults {
	/* A bit for each point where a rule waits; FAULTS_ON once there was any, or if strict. */
	atomic_uint points;
	atomic_uint revision;   /* changes whenever the devices must read the rules again */
	atomic_uint unreported; /* how much work the `fired` hook has left for `report` */
	atomic_uint qps_created;
	/* These three outlast the rules that change them, and are stored under the lock. */
	atomic_uint firings_of_kind[FAULT_KIND_COUNT];
	atomic_uint reindexed_devices; /* a bit for each whose GIDs are at their other indexes */
	atomic_uint neighbor_updates[MAX_DEVICES];
	atomic_bool needs_stack[VERB_COUNT]; /* for `site=` rules; VERB_NONE is for WRs */
	_Atomic uint64_t pause_ends_ns;      /* of the latest pause, or 0; stored under the lock */
	_Atomic(struct fault_credit *) credits; /* see credit.h; NULL until the first */
	struct fault_options options;
	struct fault_hooks hooks;

	pthread_mutex_t lock; /* guards the rest; innermost */
	uint64_t start_ns;    /* 0 until the clock starts */
	uint64_t next_due_ns; /* when a rule next changes by itself */
	struct list live;     /* rules that can still fire or have yet to heal */
	struct list spent;
	unsigned live_count;
	unsigned rules_added;
	uint32_t devices_seen; /* a bit for each that has called faults_take_request() */
	bool summary_is_stale;
	uint64_t credited_slots; /* a bit for each of `credits` that is in use */
	struct pending_fault *pending_faults;
	struct id_pool pending_fault_ids;
};

void faults_init(struct faults *faults, const struct fault_options *options,
                 const struct fault_hooks *hooks);
void faults_destroy(struct faults *faults);

/* `at=` counts from the first call of this. */
void faults_start_clock(struct faults *faults);

/*
 * The rule must outlive the set. With `injected`, an immediate rule with no `at=` fires when the
 * devices next run, and not at the next WR. Returns 0, ENOMEM, or E2BIG past FAULT_MAX_RULES that
 * can still fire or have yet to heal.
 */
int faults_add(struct faults *faults, const struct fault_rule *rule, bool injected);

/*
 * Ends the rule's effect, and stops it from firing again. The devices notice when they next run.
 * Returns whether it was still in force or able to fire.
 */
bool faults_remove(struct faults *faults, const struct fault_rule *rule);

uint64_t faults_firing_count(struct faults *faults, const struct fault_rule *rule);

/*
 * A thread is about to pause. The devices write their delayed CQEs when they next run, and delay no
 * more until the pause is over. Returns the time at which it is.
 */
uint64_t faults_begin_pause(struct faults *faults, uint64_t duration_ns);

/* Has recent firings logged and published. The caller must not hold a device's lock. */
static inline void faults_report(struct faults *faults)
{
	if (unlikely(atomic_load_explicit(&faults->unreported, memory_order_relaxed)))
		faults->hooks.report(faults->hooks.context);
}

/* While there is no rule, this is the only check that the data path makes. */
static inline bool faults_are_on(const struct faults *faults)
{
	return unlikely(atomic_load_explicit(&faults->points, memory_order_relaxed));
}

static inline bool faults_have_rule_at(const struct faults *faults, enum fault_point point)
{
	return unlikely(atomic_load_explicit(&faults->points, memory_order_relaxed) & 1U << point);
}
