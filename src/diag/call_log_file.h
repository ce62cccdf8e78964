/*
 * What a process tells `shadownic explore`: who it is, whether a rule fired in it, and in the
 * baseline run, its call sites. It is a file that the process writes through a shared mapping, in
 * the folder that VARIABLE_CALL_LOGS names, from its first verb on.
 */
#pragma once

#include <limits.h>
#include <stdatomic.h>
#include <sys/types.h>

#include "os/stack.h"

#define CALL_LOG_PREFIX "trail-"
#define CALL_LOG_MAGIC UINT32_C(0x534e5401) /* "SNT", then the version of the layout */

enum {
	CALL_LOG_MAX_SITES = 4096,
	CALL_LOG_MAX_MODULES = 64,
};

struct call_log {
	atomic_uint magic; /* stored last */
	pid_t pid;
	uint64_t start_ns;
	uint64_t role;
	char program[NAME_MAX + 1];
	char command_line[256];
	_Atomic uint64_t struck_ns;       /* when a rule first fired here, or 0 */
	_Atomic uint64_t last_control_ns; /* when it last entered a control verb */
	atomic_uint place_count;          /* stored after the call site */
	atomic_bool has_more_places;      /* than there was room for */
};

/* One verb, called from one stack. */
struct call_log_site {
	uint64_t site; /* for `site=` */
	uint64_t uses;
	uint8_t verb; /* enum fault_verb; VERB_NONE stands for the WRs of a post */
	bool is_reliable;
	bool names_qp;
	uint8_t depth;
	uint8_t modules[STACK_MAX_DEPTH];
	uint64_t offsets[STACK_MAX_DEPTH]; /* of the calls, innermost first */
};

/* In the baseline run, the file continues after the header. */
struct call_log_baseline {
	struct call_log call_log;
	char modules[CALL_LOG_MAX_MODULES][PATH_MAX];
	struct call_log_site places[CALL_LOG_MAX_SITES];
};
