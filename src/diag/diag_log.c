/*
 * The diagnostic log: stores the messages of --explain and --check in the stats file, and prints
 * them under --explain. A message takes one entry for each LOG_PART_SIZE bytes.
 *
 * Of each kind, the log keeps the first FIRST_KEPT messages and the latest LAST_KEPT. A repeat is
 * only counted.
 */
#include "diag/diag_log.h"

#include <unistd.h>

#include "diag/call_log.h"
#include "diag/stats.h"
#include "os/fork.h"
#include "os/log.h"
#include "os/self.h"
#include "util/clock.h"
#include "util/lock.h"

enum {
	FIRST_KEPT = 32,
	LAST_KEPT = 32,
};

struct kept_message {
	uint64_t hash;
	struct stats_entry *parts[LOG_MESSAGE_MAX_PARTS];
};

/* Only the lock in stats.c may be taken inside this one. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
	uint32_t serial;
	/* By kind. EXPLAIN_MISUSE is the last kind that is logged. */
	uint64_t written[EXPLAIN_MISUSE + 1];
	struct kept_message messages[EXPLAIN_MISUSE + 1][FIRST_KEPT + LAST_KEPT];
} diag_log, parent_state;

static void erase(struct kept_message *message)
{
	for (size_t i = 0; i < LOG_MESSAGE_MAX_PARTS && message->parts[i]; i++)
		stats_entry_free(message->parts[i]);
	*message = (struct kept_message){ 0 };
}

static void store(struct kept_message *message, enum explanation_kind kind, const char *text)
{
	size_t length = strnlen(text, LOG_MESSAGE_MAX_SIZE);
	size_t count = (length + LOG_PART_SIZE - 1) / LOG_PART_SIZE;

	diag_log.serial++;
	for (size_t i = 0; i < count && (message->parts[i] = stats_entry_alloc(NULL, kind)); i++) {
		struct stats_entry *part = message->parts[i];

		part->count = 1;
		part->log_part.time_ns = clock_now_ns();
		part->log_part.serial = diag_log.serial;
		part->log_part.part = (uint8_t)i;
		part->log_part.parts = (uint8_t)count;
		memcpy(part->log_part.text, text + i * LOG_PART_SIZE,
		       min_u64(length - i * LOG_PART_SIZE, LOG_PART_SIZE));
		part->use = ENTRY_LOG_PART;
	}
}

/* Stores a message and returns true, or counts a repeat and returns false. */
static bool keep(struct stats_header *header, enum explanation_kind kind, uint64_t hash,
                 const char *text)
{
	struct kept_message *messages = diag_log.messages[kind];
	uint64_t written = diag_log.written[kind];

	for (uint64_t i = 0; i < min_u64(written, FIRST_KEPT + LAST_KEPT); i++) {
		if (messages[i].hash != hash)
			continue;
		if (messages[i].parts[0])
			messages[i].parts[0]->count++;
		return false;
	}

	struct kept_message *message =
		&messages[written < FIRST_KEPT ? written
	                                       : FIRST_KEPT + (written - FIRST_KEPT) % LAST_KEPT];

	if (header && message->parts[0])
		header->messages_omitted++;
	erase(message);
	message->hash = hash;
	store(message, kind, text);
	diag_log.written[kind]++;
	return true;
}

/* Records that a completion, a failed verb or an event has notified the program of an error. */
void diag_log_note_notified(enum explanation_kind kind)
{
	struct stats_header *header = stats_header();

	if (header && (unsigned)kind < ERROR_NOTIFICATION_KINDS) {
		header->notified[kind].last_ns = clock_now_ns();
		header->notified[kind].count++;
	}
}

void diag_log_note_event_read(void)
{
	call_log_note_error_event();
	diag_log_note_notified(EXPLAIN_EVENT);
}

bool diag_log_write(enum explanation_kind kind, uint64_t hash, const char *text)
{
	struct stats_header *header = stats_header();

	pthread_mutex_lock(&lock);

	bool is_new = keep(header, kind, hash, text);

	diag_log_note_notified(kind);
	if (header && is_new && kind == EXPLAIN_MISUSE)
		header->misuses++;
	pthread_mutex_unlock(&lock);
	return is_new;
}

void diag_log_print(const char *prefix, const char *message)
{
	char program[NAME_MAX + 1];
	int cancel = cancel_disable();

	self_program_name(program);
	log_line("%s[%d]: %s%s", program, getpid(), prefix, message);
	cancel_restore(cancel);
}

static void on_message(enum explanation_kind kind, const char *message)
{
	const struct settings *settings = settings_of_process();

	if (kind == EXPLAIN_COMPLETION || kind == EXPLAIN_REFUSAL)
		call_log_note_error(explain_facts());
	/* A limit is printed as the reason of a refusal, or as a warning. */
	if (diag_log_write(kind, text_hash(message, strlen(message)), message) && settings &&
	    settings->explain_is_on && kind != EXPLAIN_LIMIT)
		diag_log_print("", message);
}

static void after_fork_in_child(void)
{
	pthread_mutex_init(&lock, NULL);
}

/*
 * A forked child starts an empty log, and gets the parent's back if it takes over (see os/fork.h).
 */
static void set_aside_parent_state(void)
{
	if (!diag_log.serial && !parent_state.serial)
		return;
	parent_state = diag_log;
	memset(&diag_log, 0, sizeof(diag_log));
}

static void take_over(void)
{
	diag_log = parent_state;
}

__attribute__((constructor)) static void start_listening(void)
{
	fork_register(FORK_DIAG_LOG,
	              (struct fork_handlers){ .in_child = after_fork_in_child,
	                                      .set_aside_parent_state = set_aside_parent_state,
	                                      .take_over = take_over });
	explain_set_listener(on_message);
}
