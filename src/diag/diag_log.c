#include "diag/diag_log.h"

#include <unistd.h>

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

struct kept_note {
	uint64_t hash;
	struct account_entry *parts[NOTE_MAX_PARTS];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* outside only the account's */
static struct {
	uint32_t serial;
	uint64_t written[EXPLAIN_MISUSE + 1];
	struct kept_note notes[EXPLAIN_MISUSE + 1][FIRST_KEPT + LAST_KEPT];
} journal, parents;

static void erase(struct kept_note *note)
{
	for (size_t i = 0; i < NOTE_MAX_PARTS && note->parts[i]; i++)
		account_give_back(note->parts[i]);
	*note = (struct kept_note){ 0 };
}

static void store(struct kept_note *note, enum explanation_kind kind, const char *text)
{
	size_t length = strnlen(text, NOTE_MAX_SIZE);
	size_t count = (length + NOTE_PART_SIZE - 1) / NOTE_PART_SIZE;

	journal.serial++;
	for (size_t i = 0; i < count && (note->parts[i] = account_take(NULL, kind)); i++) {
		struct account_entry *part = note->parts[i];

		part->count = 1;
		part->note.time_ns = clock_now_ns();
		part->note.serial = journal.serial;
		part->note.part = (uint8_t)i;
		part->note.parts = (uint8_t)count;
		memcpy(part->note.text, text + i * NOTE_PART_SIZE,
		       min_u64(length - i * NOTE_PART_SIZE, NOTE_PART_SIZE));
		part->use = ENTRY_NOTE;
	}
}

static bool keep(struct account_header *header, enum explanation_kind kind, uint64_t hash,
                 const char *text)
{
	struct kept_note *notes = journal.notes[kind];
	uint64_t written = journal.written[kind];

	for (uint64_t i = 0; i < min_u64(written, FIRST_KEPT + LAST_KEPT); i++) {
		if (notes[i].hash != hash)
			continue;
		if (notes[i].parts[0])
			notes[i].parts[0]->count++;
		return false;
	}

	struct kept_note *note =
		&notes[written < FIRST_KEPT ? written
	                                    : FIRST_KEPT + (written - FIRST_KEPT) % LAST_KEPT];

	if (header && note->parts[0])
		header->notes_omitted++;
	erase(note);
	note->hash = hash;
	store(note, kind, text);
	journal.written[kind]++;
	return true;
}

void journal_tell(enum explanation_kind kind)
{
	struct account_header *header = account_header();

	if (header && (unsigned)kind < EXPLAIN_TELLING_KINDS) {
		header->told[kind].last_ns = clock_now_ns();
		header->told[kind].count++;
	}
}

bool journal_write(enum explanation_kind kind, uint64_t hash, const char *text)
{
	struct account_header *header = account_header();

	pthread_mutex_lock(&lock);

	bool is_new = keep(header, kind, hash, text);

	journal_tell(kind);
	if (header && is_new && kind == EXPLAIN_MISUSE)
		header->misuses++;
	pthread_mutex_unlock(&lock);
	return is_new;
}

void journal_print(const char *prefix, const char *sentence)
{
	char program[NAME_MAX + 1];
	int cancel = cancel_disable();

	self_program(program);
	log_line("%s[%d]: %s%s", program, getpid(), prefix, sentence);
	cancel_restore(cancel);
}

static void on_sentence(enum explanation_kind kind, const char *sentence)
{
	const struct settings *settings = settings_of_process();

	if (journal_write(kind, text_hash(sentence, strlen(sentence)), sentence) && settings &&
	    settings->explains)
		journal_print("", sentence);
}

static void after_fork_in_child(void)
{
	pthread_mutex_init(&lock, NULL);
}

static void disown(void)
{
	if (!journal.serial && !parents.serial)
		return;
	parents = journal;
	memset(&journal, 0, sizeof(journal));
}

static void take_over(void)
{
	journal = parents;
}

__attribute__((constructor)) static void start_listening(void)
{
	fork_watch(FORK_JOURNAL, (struct fork_handlers){ .in_child = after_fork_in_child,
	                                                 .disown = disown,
	                                                 .take_over = take_over });
	explain_set_listener(on_sentence);
}
