/*
 * The run stats of one `shadownic run`, or of a fabric's job, which `env` begins and `verify` ends.
 * They are a folder with a tally of each rule's firings, and a hard link to each process's stats
 * file. The processes count through a shared mapping, so a count outlives them however they end.
 *
 * A process finds the run stats of its enclosing runs in a variable, and counts every rule in each.
 * Only the run that set a rule requires it to fire.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum {
	RUN_STATS_MAX_RULES = 2048,
	/* A process's injected rules must leave room for a full set of the others. */
	RUN_STATS_MAX_INJECTED = 1024,
	RUN_STATS_MAX_NESTING = 16,
	RUN_STATS_FEW_PROCESSES = 1024,
	RUN_STATS_MANY_PROCESSES = 65536,
};

/* Where a process got a rule from. These numbers are stored in the file. */
enum rule_origin {
	ORIGIN_SETTINGS = 0,
	ORIGIN_INJECTED = 1,
	ORIGIN_HOST = 2, /* it fired in another process, with scope=host */
	ORIGIN_COUNT,
};

enum rule_flag {
	RULE_MUST_FIRE = 1 << 0, /* this run checks that the rule fired */
	RULE_IS_OPTIONAL = 1 << 1,
	RULE_NAMES_RANK = 1 << 2,      /* the rule has `rank=` */
	RULE_RANK_EXISTS = 1 << 3,     /* and some process had that rank */
	RULE_FIRING_UNLOGGED = 1 << 4, /* it has fired, and its process has yet to log that */
};

static inline unsigned run_stats_required_flags(bool is_optional, bool names_rank)
{
	return RULE_MUST_FIRE | (is_optional ? RULE_IS_OPTIONAL : 0) |
	       (names_rank ? RULE_NAMES_RANK : 0);
}

enum run_stats_flag {
	RUN_STATS_BEGUN = 1 << 0,          /* a job that `env` began, and not a stray process */
	RUN_STATS_LEFT_PROCESSES = 1 << 1, /* its run left processes behind */
	RUN_STATS_VERIFIED = 1 << 2,
};

struct run_stats_rule {
	_Atomic uint64_t key; /* claims the slot */
	_Atomic uint64_t firings;
	atomic_uint flags;
	atomic_uint origin;
	atomic_uint text_offset;
	atomic_uint text_length; /* stored last */
};

/* The rules' texts follow it in the file. */
struct run_stats_tally {
	uint32_t magic;
	atomic_uint flags;
	uint32_t max_processes;
	atomic_uint processes; /* with those past the limit, whose stats files are not kept */
	atomic_uint injected;
	atomic_uint text_size;
	struct run_stats_rule rules[RUN_STATS_MAX_RULES];
};

struct run_stats {
	char *path;
	struct run_stats_tally *tally;
	int lock_fd; /* the run holds this lock while it lasts; -1 in other processes */
};

/* The run stats of the runs that enclose this process, outermost first, with room for the job's. */
struct run_stats_set {
	unsigned count;
	struct run_stats runs[RUN_STATS_MAX_NESTING + 1];
};

/* These return 0, or an errno after saying why. The first two also clear away stale run stats. */
int run_stats_create_for_run(struct run_stats *run_stats, const char *folder,
                             uint32_t max_processes);
/* Joins the job that has begun and is not yet verified, or else begins a new one. */
int run_stats_begin_job(struct run_stats *run_stats, const char *folder);
/* Joins the fabric's job, whatever its state, or makes one. */
int run_stats_join_job(struct run_stats *run_stats, const char *folder);

bool run_stats_is_job(const struct run_stats *run_stats);
void run_stats_close(struct run_stats *run_stats);
void run_stats_remove(struct run_stats *run_stats);

/* Calls `visit` for the run stats of each run and job on a fabric. */
void run_stats_visit(const char *folder, void (*visit)(struct run_stats *run_stats, void *context),
                     void *context);

/* Opens those that the variable names, leaving out any that are gone. */
void run_stats_set_open(struct run_stats_set *set);
void run_stats_set_close(struct run_stats_set *set);

/* Whether one of the runs requires this rule, which came from the settings, to fire. */
bool run_stats_set_checks_rule(const struct run_stats_set *set, const char *text);

/* A rule is known by its canonical text and its origin. */
uint64_t run_stats_key(const char *text, enum rule_origin origin);

/* Finds the rule or adds it. Returns NULL if there is no room. */
struct run_stats_rule *run_stats_add_rule(const struct run_stats *run_stats, const char *text,
                                          enum rule_origin origin);

/* For the caller to free. NULL if the slot is not in use. */
char *run_stats_rule_text(const struct run_stats *run_stats, const struct run_stats_rule *rule);

/* Logs each rule that fired in a process which was killed before it could log the firing. */
void run_stats_log_missed_firings(const struct run_stats *run_stats);

/*
 * Links the stats file into the run stats, so that it outlives its process. Says why if it cannot.
 */
void run_stats_link_stats_file(const struct run_stats *run_stats, const char *stats_path);
