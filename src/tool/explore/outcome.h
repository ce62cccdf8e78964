/* What one run has shown. The run's process builds it in an arena that its parent then reads. */
#pragma once

#include "diag/stats_file.h"
#include "fault/verb.h"
#include "tool/explore/arena.h"
#include "tool/explore/trace/frames.h"

/* Each has a row in observation_types. */
enum observation_type {
	OBSERVED_HANG,
	OBSERVED_CRASH,
	OBSERVED_WARNING,
	OBSERVED_LEAK,
	OBSERVED_WRONG_RESULT,
	OBSERVED_IGNORED_ERROR,
	OBSERVED_FAILURE,
	OBSERVED_OUTAGE,
	OBSERVED_MISUSE,
	OBSERVED_LIMIT,
	OBSERVED_WAITING,
	OBSERVED_SLOW,
	OBSERVATION_TYPE_COUNT,
};

struct observation_type_spec {
	const char *name;     /* in the JSON, and at the start of an id */
	bool can_be_finding;  /* otherwise it is only ever listed */
	bool is_stall;        /* the run had not ended, so a longer run overrules it */
	bool needs_check;     /* its replay line has --check */
	bool is_of_whole_run; /* left out if the run has a hang or a crash, which explains it */
};

extern const struct observation_type_spec observation_types[OBSERVATION_TYPE_COUNT];

/* OBSERVATION_TYPE_COUNT if the id starts with the name of none. */
enum observation_type observation_type_of_id(const char *id);

enum {
	ID_DIGITS = 8,
	ID_SUFFIX_DIGITS = 6,
};

struct thread_report {
	pid_t id; /* 0 in a guest's kernel */
	bool is_spinning;
	const char *calling; /* the library's function that it is in, or NULL */
	struct frame_list frames;
};

/* Something that is amiss in one process of one run, or in the command as a whole. */
struct observation {
	enum observation_type type;
	/*
	 * Such as hang-1a2b3c4d: the type, and a hash of the program and the place in it, which is
	 * called the group. A suffix is added where one group can hold several bugs.
	 */
	const char *id;
	/* Of a stall: the id that version 0.1.0 gave it, which --known accepts too. Or NULL. */
	const char *former_id;
	/*
	 * Of a hang in an event loop: the id that it would have if only the first fault had fired,
	 * or NULL. If that id is known already, a second fault has found nothing new.
	 */
	const char *first_error_id;
	bool is_suspected; /* it becomes a finding once another run confirms it */
	bool is_certain;   /* it needs no such run: a kernel has reported it */
	const char *cause; /* a sentence, with no full stop */
	const char *program;
	const char *command_line;
	pid_t pid;                     /* 0 for the command as a whole */
	bool is_struck;                /* the last fault fired in this process */
	const struct frame *at;        /* NULL if it is unknown */
	struct thread_report *threads; /* the one that is blamed comes first */
	unsigned thread_count;
	const char **diagnosis;
	unsigned diagnosis_count;
	struct frame_list error_frames;  /* where it was told of the error, or made the misuse */
	const struct timeline *timeline; /* NULL unless it was replayed for --html */

	/* Of a stall. */
	uint64_t timeout_ns; /* its wait ends within this time; 0 if it has no deadline */
	bool reads_clock;    /* it spins, and may have a deadline that we cannot see */
	bool is_in_event_loop;

	/* Of a crash. */
	int signal;
	const char *sanitizer;

	/* Of a leak. */
	uint32_t objects[OBJECT_TYPE_COUNT];
	struct frame_list *created; /* newest first */
	unsigned created_count;
};

/* Whether it is a hang in a wait that does not look like an idle program's. */
static inline bool observation_is_plain_hang(const struct observation *observation)
{
	return observation->type == OBSERVED_HANG && !observation->is_in_event_loop &&
	       !observation->timeout_ns && !observation->reads_clock;
}

struct observation_list {
	struct observation **at;
	unsigned count;
};

/* NULL if the list has none with that id. */
const struct observation *observation_find(const struct observation_list *list, const char *id);

struct code_address {
	const char *module;
	uint64_t offset;
};

/* One verb, called from one stack in one process. Or a place of a guest, which has neither. */
struct call_site {
	const struct process_report *process;
	const char *place; /* of a guest, such as "command=create-cq"; or NULL */
	/* The stack, hashed with each role of the process. Either can be the value of `site=`. */
	uint64_t exact_hash;
	uint64_t loose_hash;
	uint64_t uses;
	enum fault_verb verb; /* VERB_NONE stands for the WRs of a post */
	bool is_reliable;     /* it was called on a reliable QP */
	bool posts_chains;
	struct code_address *stack; /* innermost first */
	unsigned depth;
};

struct process_report {
	/*
	 * A role is a hash that recognises the process in every run. The loose one leaves out the
	 * text of its arguments. See diag/call_site.h.
	 */
	uint64_t role;
	uint64_t loose_role;
	const char *program;
	const char *command_line;
	bool has_varying_arguments; /* so only its loose role and hashes hold in the next run */
	bool has_device;
	bool is_daemon; /* it ran until it was stopped */
	int wait_status;
	uint32_t objects_left[OBJECT_TYPE_COUNT];
	uint64_t sends_posted;
	uint64_t *idle_points; /* of a daemon: see judge/idle.h */
	unsigned idle_point_count;
	/* In a run with a fault, only those that no clean run has reached. */
	struct call_site *sites;
	unsigned site_count;
	bool has_more_sites; /* than could be recorded */
};

/* With --server, the test is run again after the fault has healed, to see if the servers work. */
enum retest_result {
	RETEST_NOT_RUN,
	RETEST_PASSED,
	RETEST_FAILED,
	RETEST_SERVER_ENDED, /* a server exited, so its supervisor would restart it */
};

struct outcome {
	struct arena *arena; /* holds all of this */
	bool is_referenced;  /* something points into it: see pool_release() */

	bool has_fired_any;
	bool has_fired_all; /* of its rules; true if it had none */
	bool is_stuck;
	bool is_traced;       /* ptrace was allowed */
	bool has_status;      /* the test has ended, so `wait_status` holds */
	int wait_status;      /* of the test, the first time that it ran */
	uint64_t duration_ns; /* until then */
	uint64_t total_ns;
	uint64_t last_start_ns;   /* how far into the run its last process began */
	uint64_t healed_after_ns; /* if the fault was healed for a retrying program */
	const char *output;       /* the end of it */
	const char *wrong_line;   /* the first that matched --wrong-output, or NULL */

	/* With --server. */
	const char *server_failure; /* why one did not come to listen, or NULL */
	unsigned *listener_counts;  /* once each server had started */
	enum retest_result retest;
	bool ignores_stop; /* a server did not end on SIGTERM */

	struct observation_list observations;
	struct process_report *processes;
	unsigned process_count;
	const char **modules; /* whose symbols the run has read */
	unsigned module_count;
};

/* How the test failed, as in "exits with status 1"; or NULL if it passed. */
const char *outcome_failure(const struct outcome *outcome);

/* The last lines of its output. */
const char *outcome_last_lines(const struct outcome *outcome, unsigned count);

uint64_t call_site_hash(const struct call_site *site);

/* Its functions and lines. */
void call_site_frames(const struct call_site *site, struct frames *frames);
