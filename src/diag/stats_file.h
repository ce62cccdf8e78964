/*
 * The format of a stats file. Each process has one in the fabric folder, and writes it through a
 * shared mapping, so that the contents outlive a crash. The process holds a lock on the file for as
 * long as it lives.
 *
 * The file is an array of entries, of which the first few hold the header instead. Its name in the
 * fabric folder is removed when the process ends. A reader that needs it for longer keeps a hard
 * link (see run_stats.h).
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
#define STATS_MAGIC UINT32_C(0x534e4104) /* "SNA", then the version of the layout */

enum {
	/*
	 * At most this many destroyed objects are listed, and as many events. The rest are only
	 * counted.
	 */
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

/* The type of an entry, which says which member of its union is valid. */
enum entry_type {
	ENTRY_FREE,
	ENTRY_OBJECT,     /* a live QP or SRQ */
	ENTRY_DESTROYED,  /* a destroyed QP or SRQ */
	ENTRY_OBJECT_SUM, /* the totals of destroyed ones past STATS_MAX_LISTED */
	ENTRY_CQ,
	ENTRY_WAIT,
	ENTRY_LOG_PART, /* one part of a message in the diagnostic log */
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

/*
 * Something that a thread can block on: an event queue, or a destroy that waits for events to be
 * acknowledged.
 */
struct wait_counters {
	atomic_int thread;         /* the id of the blocked thread, or 0 */
	atomic_uint events;        /* that are unread, or unacknowledged */
	_Atomic uint64_t since_ns; /* when `thread` or `events` last changed from 0 */
	int fd;
	char verb[32];
};

enum {
	LOG_PART_SIZE = 160,
	LOG_MESSAGE_MAX_PARTS = 32,
	LOG_MESSAGE_MAX_SIZE = LOG_MESSAGE_MAX_PARTS * LOG_PART_SIZE,
};

/*
 * A log message in which --check reports a misuse of the API has the misuse's type on the line
 * before its message, and its stacks on the lines after. Each stack is a caption, and then a line
 * for each frame: this mark, the return address's offset in hexadecimal, a space and the module's
 * path.
 */
#define STATS_FRAME_MARK '@'

/* One part of a message in the diagnostic log. */
struct stats_log_part {
	uint64_t time_ns;
	uint32_t serial;
	uint8_t part;
	uint8_t parts;
	char text[LOG_PART_SIZE];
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
	/* Depending on `use`: a stats_kind, wait_kind, explanation_kind or event type. */
	uint8_t kind;
	pid_t owner;
	/* How many objects or events are summed, or a fault's firings, or a note's repeats. */
	_Atomic uint64_t count;
	union {
		struct counters counters;
		struct cq_counters cq;
		struct wait_counters wait;
		struct stats_log_part log_part;
		struct stats_listener listener;
		struct {
			/* On the monotonic clock; of the first occurrence. */
			uint64_t time_ns;
			uint64_t subject; /* an event's QP, CQ, SRQ or port; a fault's
			                   * run_stats_key()
			                   */
		};
		struct stats_entry *next_free;
	};
};

/* How the process ended. */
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

/* Counts only objects that were returned to the program, so not rdma_cm's own context and PD. */
struct object_count {
	uint32_t live;
	/*
	 * Not counted as leaks, because an injected fault made their destroy fail, or the destroy
	 * of an object that uses them.
	 */
	uint32_t exempt;
	uint32_t abandoned; /* neither destroyed nor exempt when their context was closed */
};

static inline uint32_t object_count_leaked(const struct object_count *count)
{
	return count->live - min_u32(count->exempt, count->live) + count->abandoned;
}

/*
 * How often the program was notified of an error. All the flushed completions of one QP count as
 * one. Of events, only errors and DISCONNECTED count.
 */
struct stats_notified {
	_Atomic uint64_t count;
	_Atomic uint64_t last_ns; /* on the monotonic clock, as a fault's `time_ns` is */
};

struct stats_header {
	atomic_uint magic; /* stored last, once the file is locked */
	pid_t pid;         /* as the process sees it */
	uint64_t pid_namespace;
	uint64_t start_ns;
	atomic_uint exit_kind; /* how the process ended: an enum stats_exit_status */
	int exit_number;       /* the exit status or the signal */
	bool has_rank;
	uint32_t rank;
	char program[NAME_MAX + 1];
	char command_line[512];
	uint32_t device_count;
	char devices[MAX_DEVICES][DEVICE_NAME_SIZE];
	struct object_count objects[OBJECT_TYPE_COUNT];
	struct stats_notified notified[ERROR_NOTIFICATION_KINDS]; /* by enum explanation_kind */
	atomic_uint misuses;
	struct direct_counters direct;
	_Atomic uint64_t messages_omitted;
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

/* Another process's stats file, which is open during the visitor's call. */
struct stats_visit {
	const char *path;
	int fd;
	bool is_alive;
	pid_t pid; /* as we see it; 0 if it is dead or in a PID namespace that we cannot see into */
};

/*
 * Creates this process's file, locked and empty, and removes some of the files that dead processes
 * left. Returns 0 or an errno. Call it once: the lock is lost if the process closes any descriptor
 * of the file.
 */
int stats_file_create(const char *folder, char path[PATH_MAX], int *fd);

/* Unlinks the stats file and its control socket from the fabric folder. */
void stats_file_remove(const char *path);

/* Takes the lock that shows readers that this process owns the file and is alive. */
int stats_file_lock(const char *path, int fd);

/* Calls `visit` for each stats file in a folder, except the caller's own. */
void stats_files_visit(const char *folder,
                       void (*visit)(const struct stats_visit *stats, void *context),
                       void *context);

/* Removes the stats files of dead processes from a fabric's folder. */
void stats_files_reclaim(const char *folder);

/* Returns 0, EPROTO if it is from another version, or another errno. Free `header` afterwards. */
int stats_file_copy(const struct stats_visit *stats, struct stats_copy *copy);
