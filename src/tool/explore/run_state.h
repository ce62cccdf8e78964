/* A run in progress, and what its processes have recorded. */
#pragma once

#include "diag/call_log_file.h"
#include "tool/common/snapshot.h"
#include "tool/explore/run.h"
#include "tool/explore/tracer.h"

/* A process that has called a verb. No other is judged. */
struct witness {
	struct trail trail;
	char file[sizeof(TRAIL_PREFIX "XXXXXX")];
	const struct account_copy *account; /* NULL until it has opened a device */
	bool is_alive;
	bool has_status;
	int wait_status;
	bool is_asked_to_stop; /* by a signal from another process */
	uint64_t told_ns;      /* when it was last told of trouble, since the fault; or 0 */
	uint64_t successes;    /* WRs */
};

struct scene {
	const struct run_order *order;
	char folder[PATH_MAX]; /* the fabric's */
	struct record record;
	struct tracer tracer;
	uint64_t start_ns;

	/* As of the last scene_read(). */
	struct survey survey;
	struct witness *witnesses;
	unsigned witness_count;
	uint64_t struck_ns; /* 0 if the fault has not fired */
	bool has_retries;   /* a device is retrying, and will yet have something to tell */
};

void scene_read(struct scene *scene);
void scene_forget(struct scene *scene);

/* The last with that pid, or NULL. */
const struct witness *scene_find(const struct scene *scene, pid_t pid);

/* What the clean runs showed of a process in its role, or NULL. */
const json_t *witness_role(const struct scene *scene, const struct witness *witness);

/* Whether it is a server that runs until it is stopped, and has not been asked to. */
bool witness_is_on_duty(const struct scene *scene, const struct witness *witness);

/* Its role, its ending, the objects that it left, and the places from which it called us. */
json_t *witness_to_json(const struct scene *scene, const struct witness *witness);
