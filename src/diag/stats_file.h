/*
 * A process's account: a file in the fabric folder that it writes through a shared mapping, so that
 * what it says outlives a crash. The process holds a lock on it for as long as it lives.
 *
 * The file is an array of entries, the first few of which hold the header instead. The folder's
 * name for it goes with the process; whoever wants it for longer has a hard link (see record.h).
 */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "config/settings.h"
#include "diag/counters.h"
#include "diag/explain.h"
#include "util/base.h"

#define STATS_PREFIX "process-"
#define STATS_SOCKET_SUFFIX ".control"
#define STATS_MAGIC UINT32_C(0x534e4103) /* "SNA", then the version of the layout */

enum {
	/* Of destroyed objects, and again of events, this many are listed. The rest are summed. */
	STATS_MAX_LISTED = 1024,
	STATS_MAX_ENTRIES = 1 << 21,
};

enum stats_kind {
	STATS_RC,
	STATS_UC,
	STATS_UD,
	STATS_SRQ,
	STATS_KIND_COUNT,
};

enum entry_use {
	ENTRY_FREE,
	ENTRY_OBJECT,
	ENTRY_DESTROYED,
	ENTRY_OBJECT_SUM,
	ENTRY_CQ,
	ENTRY_WAIT,
	ENTRY_NOTE,
	ENTRY_LISTENER,
	ENTRY_EVENT,
	ENTRY_EVENT_SUM,
	ENTRY_FAULT,
};

enum wait_kind {
	WAIT_FOR_COMPLETION,
	WAIT_FOR_ASYNC_EVENT,
	WAIT_FOR_CM_EVENT,
	WAIT_FOR_ACKNOWLEDGEMENTS,
};

/* An event queue, or a destroy that is held up. */
struct wait_counters {
	atomic_int thread;         /* that is blocked, or 0 */
	atomic_uint events;        /* that are unread, or unacknowledged */
	_Atomic uint64_t since_ns; /* when one of those last ceased to be 0 */
	int fd;
	char verb[32];
};

enum {
	NOTE_PART_SIZE = 160,
	NOTE_MAX_PARTS = 32,
	NOTE_MAX_SIZE = NOTE_MAX_PARTS * NOTE_PART_SIZE,
};

/*
 * A misuse has its stacks on the lines after its sentence. Each is a caption, then a line for each
 * frame: this mark, the return address's offset in hexadecimal, a space and the module's path.
 */
#define STATS_FRAME_MARK '@'

/* One part of a sentence. */
struct stats_note {
	uint64_t time_ns;
	uint32_t serial;
	uint8_t part;
	uint8_t parts;
	char text[NOTE_PART_SIZE];
};

/* An rdma_cm id that takes requests on one device. */
struct stats_listener {
	struct gid address; /* a wildcard is 0.0.0.0 or :: */
	uint16_t port_space;
	uint16_t port;
};

struct stats_entry {
	_Alignas(CACHE_LINE) atomic_uchar use; /* stored last */
	uint8_t device;
	uint8_t kind; /* by its use: an stats_kind, wait_kind, explanation_kind or event */
	pid_t owner;
	_Atomic uint64_t count; /* of what is summed, or of a fault's firings or a note's repeats */
	union {
		struct counters counters;
		struct cq_counters cq;
		struct wait_counters wait;
		struct stats_note note;
		struct stats_listener listener;
		struct {
			uint64_t time_ns; /* on the monotonic clock; of the first, if there are more
			                   */
			uint64_t subject; /* an event's QP, CQ, SRQ or port; a fault's
			                   * run_stats_key()
			                   */
		};
		struct stats_entry *next_free;
	};
};

enum stats_exit_status {
	EXIT_STATUS_UNKNOWN,
	EXIT_STATUS_EXIT,
	EXIT_STATUS_SIGNAL,
};

enum object_type {
	OBJECT_CONTEXT,
	OBJECT_PD,
	OBJECT_MR,
	OBJECT_MW,
	OBJECT_CHANNEL,
	OBJECT_CQ,
	OBJECT_SRQ,
	OBJECT_QP,
	OBJECT_AH,
	OBJECT_CM_CHANNEL,
	OBJECT_CM_ID,
	OBJECT_OTHER,
	OBJECT_TYPE_COUNT,
};

struct object_type_name {
	const char *key;  /* "qp" */
	const char *one;  /* "a QP" */
	const char *many; /* "QPs" */
};

extern const struct object_type_name object_type_names[OBJECT_TYPE_COUNT];

/* Of what the program was given; rdma_cm's own context and PD are not counted. */
struct object_count {
	uint32_t live;
	uint32_t exempt;    /* of those: a fault made their destroy fail, or that of their user */
	uint32_t abandoned; /* neither destroyed nor spared when their context was closed */
};

static inline uint32_t object_count_leaked(const struct object_count *count)
{
	return count->live - min_u32(count->exempt, count->live) + count->abandoned;
}

/* The flushed completions of one QP count as one. Of events, only bad news and DISCONNECTED do. */
struct stats_notified {
	_Atomic uint64_t count;
	_Atomic uint64_t last_ns; /* on the monotonic clock, as a fault's `time_ns` is */
};

struct stats_header {
	atomic_uint magic; /* stored last, once the file is locked */
	pid_t pid;         /* as the process sees it */
	uint64_t pid_namespace;
	uint64_t start_ns;
	atomic_uint ending;
	int ending_number; /* the exit status or the signal */
	bool has_rank;
	uint32_t rank;
	char program[NAME_MAX + 1];
	char command_line[512];
	uint32_t device_count;
	char devices[MAX_DEVICES][DEVICE_NAME_SIZE];
	struct object_count objects[OBJECT_TYPE_COUNT];
	struct stats_notified told[EXPLAIN_TELLING_KINDS]; /* by enum explanation_kind */
	atomic_uint misuses;
	struct direct_counters direct;
	_Atomic uint64_t notes_omitted;
};

#define STATS_HEADER_ENTRIES ((sizeof(struct stats_header) - 1) / sizeof(struct stats_entry) + 1)

/* A private copy of a file, in which strings are terminated and device indexes are in range. */
struct stats_copy {
	struct stats_header *header;
	struct stats_entry *entries;
	size_t count;
	uint64_t time_ns; /* when it was made */
	bool is_alive;
	pid_t pid; /* as we see it, if it is alive and we can see it; otherwise the header's */
};

/* Another process's account, open for the length of a visit. */
struct stats_visit {
	const char *path;
	int fd;
	bool is_alive;
	pid_t pid; /* as we see it; 0 if it is dead or in a PID namespace that we cannot see into */
};

/*
 * Creates this process's file, locked and empty, and clears away those of dead processes. Returns
 * 0 or an errno. Call it once: the lock is lost if the process closes any descriptor of the file.
 */
int stats_file_create(const char *folder, char path[PATH_MAX], int *fd);

/* Removes the folder's name for it, and its control socket. */
void stats_file_remove(const char *path);

/* Shows that this process owns the account, and is alive. */
int stats_file_hold(const char *path, int fd);

/* Calls `visit` for each account in a folder, but for the caller's own. */
void stats_files_visit(const char *folder,
                       void (*visit)(const struct stats_visit *stats, void *context),
                       void *context);

/* Removes the accounts of dead processes from a fabric's folder. */
void stats_files_reclaim(const char *folder);

/* Returns 0, EPROTO if it is from another version, or another errno. Free `header` afterwards. */
int stats_file_copy(const struct stats_visit *stats, struct stats_copy *copy);
