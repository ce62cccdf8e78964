/*
 * The record of one `shadownic run`, or of a fabric's job, which `env` begins and `verify` ends. It
 * is a folder with a tally of each rule's firings, and a hard link to each process's account. The
 * processes count through a shared mapping, so a count outlives them however they end.
 *
 * A process finds the records that it is inside of in a variable. It counts every rule in each, and
 * one of them, that of whoever set the rule, answers for it.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum {
	RECORD_MAX_RULES = 2048,
	/* A process's injected rules must leave room for a full set of the others. */
	RECORD_MAX_INJECTED = 1024,
	RECORD_MAX_NESTING = 16,
	RECORD_FEW_PROCESSES = 1024,
	RECORD_MANY_PROCESSES = 65536,
};

enum rule_origin {
	ORIGIN_SETTINGS,
	ORIGIN_INJECTED,
	ORIGIN_HOST, /* it fired elsewhere, with scope=host */
	ORIGIN_COUNT,
};

enum rule_mark {
	MARK_OWED = 1 << 0, /* this record answers for it */
	MARK_OPTIONAL = 1 << 1,
	MARK_NAMES_RANK = 1 << 2,
	MARK_RANK_HELD = 1 << 3,
};

static inline unsigned record_owed_marks(bool is_optional, bool names_rank)
{
	return MARK_OWED | (is_optional ? MARK_OPTIONAL : 0) | (names_rank ? MARK_NAMES_RANK : 0);
}

enum record_mark {
	RECORD_BEGUN = 1 << 0,    /* a job that `env` began, and not a stray process */
	RECORD_OUTLIVED = 1 << 1, /* its run left processes behind */
	RECORD_VERIFIED = 1 << 2,
};

struct record_rule {
	_Atomic uint64_t key; /* claims the slot */
	_Atomic uint64_t firings;
	atomic_uint marks;
	atomic_uint origin;
	atomic_uint text_offset;
	atomic_uint text_length; /* stored last */
};

/* The rules' texts follow it in the file. */
struct record_tally {
	uint32_t magic;
	atomic_uint marks;
	uint32_t max_processes;
	atomic_uint processes; /* with those past the limit, whose accounts are not kept */
	atomic_uint injected;
	atomic_uint text_size;
	struct record_rule rules[RECORD_MAX_RULES];
};

struct record {
	char *path;
	struct record_tally *tally;
	int lock_fd; /* the run's; a record that nobody has locked has no run left. Otherwise -1. */
};

/* The records that this process is inside of, outermost first, with room for the job's. */
struct record_set {
	unsigned count;
	struct record records[RECORD_MAX_NESTING + 1];
};

/* These return 0, or an errno after saying why. The first two also clear away stale records. */
int record_create_for_run(struct record *record, const char *folder, uint32_t max_processes);
/* Joins the job that has begun and is not yet verified, or else begins a new one. */
int record_begin_job(struct record *record, const char *folder);
/* Joins the fabric's job, whatever its state, or makes one. */
int record_join_job(struct record *record, const char *folder);

bool record_is_job(const struct record *record);
void record_close(struct record *record);
void record_remove(struct record *record);

/* Calls `visit` for each record on a fabric. */
void records_visit(const char *folder, void (*visit)(struct record *record, void *context),
                   void *context);

/* Opens those that the variable names, leaving out any that are gone. */
void record_set_open(struct record_set *set);
void record_set_close(struct record_set *set);

/* Whether one of them answers for a rule of the settings. */
bool record_set_owes(const struct record_set *set, const char *text);

/* A rule is known by its canonical text and its origin. */
uint64_t record_key(const char *text, enum rule_origin origin);

/* Finds the rule or adds it. Returns NULL if there is no room. */
struct record_rule *record_add_rule(const struct record *record, const char *text,
                                    enum rule_origin origin);

/* For the caller to free. NULL if the slot is not in use. */
char *record_rule_text(const struct record *record, const struct record_rule *rule);

/* Makes the account outlive its process. Says why if it cannot. */
void record_keep_account(const struct record *record, const char *account_path);
