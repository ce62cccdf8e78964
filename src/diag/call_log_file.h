/*
 * What a process tells `shadownic explore`: who it is, whether a rule fired in it, where it called
 * verbs from, and where it read errors. It is a file that the process writes through a shared
 * mapping, in the folder that VARIABLE_CALL_LOGS names, from its first verb on. All times are on
 * the monotonic clock, and 0 for never.
 */
#pragma once

#include <limits.h>
#include <stdatomic.h>
#include <sys/types.h>

#include "fault/verb.h"
#include "os/stack.h"

#define CALL_LOG_PREFIX "calls-"
#define CALL_LOG_MAGIC UINT32_C(0x534e5402) /* "SNT", then the version of the layout */

enum {
	CALL_LOG_MAX_SITES = 4096,
	CALL_LOG_MAX_MODULES = 64,
	CALL_LOG_MAX_ERRORS = 64,
};

/* The file's header, which explore reads many times a second. */
struct call_log {
	atomic_uint magic; /* stored last */
	pid_t pid;
	pid_t process_group;
	uint64_t start_ns;
	uint64_t role; /* these two are as in diag/call_site.h */
	uint64_t loose_role;
	char program[NAME_MAX + 1];
	char command_line[256];

	_Atomic uint64_t first_fired_ns;
	_Atomic uint64_t last_fired_ns;
	_Atomic uint64_t last_control_ns;          /* when it last entered a control verb */
	_Atomic uint64_t last_call_ns[VERB_COUNT]; /* the same for each control verb */
	atomic_int last_sender;                    /* the thread that last posted a send WR */

	/* An error is read by polling it, by a verb that fails, or by reading its event. */
	_Atomic uint64_t last_error_ns;
	atomic_uint events_since_firing; /* error events that it has read */
	atomic_bool is_last_error_self_inflicted;
	atomic_int last_error_thread; /* which read it; 0 once it goes on to recover */
	/* How often it has gone from polling back to sending on a QP that it knows has failed. */
	_Atomic uint64_t rounds_after_error;

	/* Each count is stored after the entry that it adds. */
	atomic_uint error_count;
	atomic_uint site_count;
	atomic_bool has_more_sites; /* than there was room for */
};

struct call_log_stack {
	uint8_t depth;
	uint8_t modules[STACK_MAX_DEPTH];
	uint64_t offsets[STACK_MAX_DEPTH]; /* of the calls, innermost first */
};

/* Errors that one thread read from one stack, one after another. */
struct call_log_error {
	uint64_t last_ns;
	pid_t thread;
	struct call_log_stack stack;
};

/*
 * One verb, called from one stack. Outside a baseline run, posts are recorded only once a rule has
 * fired in the process or it has read an error, since finding a stack takes longer than a post.
 */
struct call_log_site {
	uint64_t hash; /* either is a value for `site=` */
	uint64_t loose_hash;
	uint64_t first_ns;
	uint64_t uses;
	uint8_t verb; /* enum fault_verb; VERB_NONE stands for the WRs of a post */
	bool is_reliable;
	bool posts_chains;
	struct call_log_stack stack;
};

struct call_log_file {
	struct call_log header;
	struct call_log_error errors[CALL_LOG_MAX_ERRORS]; /* a ring */
	char modules[CALL_LOG_MAX_MODULES][PATH_MAX];
	struct call_log_site sites[CALL_LOG_MAX_SITES];
};
