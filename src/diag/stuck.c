/*
 * Explains why a process is stuck. It reads a copy of the process's stats file, and compares what
 * the threads wait for with the WRs that are outstanding.
 *
 * A finding is EXPLAIN_WAITING if a peer could still end the wait, and otherwise EXPLAIN_STUCK.
 */
#include <infiniband/verbs.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "diag/diagnosis.h"
#include "ib/timeout_cause.h"
#include "util/text.h"

enum {
	MAX_MESSAGES_PER_KIND = 16 /* for each of QPs, CQs and threads */
};

/* The outstanding WRs that may yet complete on a CQ. */
struct pending_work {
	uint64_t sends;      /* up to the last that is signaled */
	uint64_t unsignaled; /* sends after the last signaled one */
	uint64_t receives;
	bool is_abandoned; /* a device under --strict has failed, and will never complete them */
};

/* A CQ or an SRQ, which QPs name by its number. */
struct queue {
	uint64_t key;
	const struct stats_entry *entry;
	struct pending_work pending_work;
	/*
	 * For an SRQ: the CQ to which its receives were last added, so that QPs which share both do
	 * not add them twice.
	 */
	const struct queue *counted_on;
};

struct analysis {
	const struct stats_copy *process;
	diagnosis_listener *listener;
	void *context;
	struct queue *queues;
	size_t queue_count;
	unsigned reported;
};

struct wait {
	enum explanation_kind kind;
	const struct stats_entry *entry;
	uint64_t since_ns;
	uint64_t lasted_ns;
};

static bool is_qp(const struct stats_entry *entry)
{
	return entry->use == ENTRY_OBJECT && entry->kind != STATS_SRQ && entry->counters.number;
}

__attribute__((format(printf, 3, 4))) static void
report_wait(struct analysis *analysis, struct wait wait, const char *format, ...)
{
	uint64_t identity[] = { (uint64_t)(wait.entry - analysis->process->entries), wait.since_ns,
		                wait.kind };
	char message[MESSAGE_SIZE];
	va_list arguments;

	va_start(arguments, format);
	(void)vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	analysis->reported++;
	analysis->listener(
		&(struct diagnosis){
			.kind = wait.kind,
			.message = message,
			.count = 1,
			.time_ns = wait.since_ns,
			.lasted_ns = wait.lasted_ns,
			.concerns_idle_queue = !is_qp(wait.entry) &&
	                                       (wait.entry->use != ENTRY_WAIT ||
	                                        wait.entry->kind != WAIT_FOR_ACKNOWLEDGEMENTS),
			.mentions_duration = is_qp(wait.entry) &&
	                                     wait.entry->counters.stall.reason != STALL_INJECTED,
			.identity = text_hash(identity, sizeof(identity)) },
		analysis->context);
}

/* For a process that is dead, the wait is known to have lasted only until `seen_ns`. */
static struct wait wait_of(const struct analysis *analysis, const struct stats_entry *entry,
                           uint64_t since_ns, uint64_t seen_ns)
{
	uint64_t end_ns = analysis->process->is_alive ? analysis->process->time_ns : seen_ns;

	return (struct wait){ .kind = EXPLAIN_STUCK,
		              .entry = entry,
		              .since_ns = since_ns,
		              .lasted_ns = end_ns - min_u64(since_ns, end_ns) };
}

static uint64_t outstanding(const struct wr_totals *totals)
{
	uint64_t retired = 0;

	for (unsigned outcome = 0; outcome < OUTCOME_COUNT; outcome++)
		retired += totals->outcomes[outcome];
	return totals->posted - min_u64(retired, totals->posted);
}

static uint64_t key_of(unsigned device, enum entry_type use, uint32_t number)
{
	return (uint64_t)device << 40 | (uint64_t)use << 32 | number;
}

static int compare_queues(const void *a, const void *b)
{
	uint64_t first = ((const struct queue *)a)->key;
	uint64_t second = ((const struct queue *)b)->key;

	return (first > second) - (first < second);
}

static struct queue *find_queue(const struct analysis *analysis, const struct stats_entry *qp,
                                enum entry_type use, uint32_t number)
{
	return bsearch(&(struct queue){ .key = key_of(qp->device, use, number) }, analysis->queues,
	               analysis->queue_count, sizeof(struct queue), compare_queues);
}

static void add_pending_work(const struct analysis *analysis, const struct stats_entry *qp)
{
	const struct counters *counters = &qp->counters;
	struct queue *send_cq = find_queue(analysis, qp, ENTRY_CQ, counters->send_cq);
	struct queue *recv_cq = find_queue(analysis, qp, ENTRY_CQ, counters->recv_cq);
	struct queue *srq = find_queue(analysis, qp, ENTRY_OBJECT, counters->srq);
	uint64_t sends = outstanding(&counters->sends);
	uint32_t unsignaled = (uint32_t)counters->sends.posted - counters->last_signaled;

	if (!send_cq || !recv_cq)
		return;
	send_cq->pending_work.sends += sends - min_u64(sends, unsignaled);
	send_cq->pending_work.unsignaled += min_u64(sends, unsignaled);
	recv_cq->pending_work.receives += outstanding(&counters->receives);
	if (srq && srq->counted_on != recv_cq && counters->state != IBV_QPS_ERR) {
		recv_cq->pending_work.receives += outstanding(&srq->entry->counters.receives);
		srq->counted_on = recv_cq;
	}
}

/* An XRC SRQ has a CQ of its own. */
static void add_xrc_receives(const struct analysis *analysis, const struct stats_entry *srq)
{
	struct queue *cq = find_queue(analysis, srq, ENTRY_CQ, srq->counters.recv_cq);

	if (cq)
		cq->pending_work.receives += outstanding(&srq->counters.receives);
}

static void gather_pending_work(struct analysis *analysis)
{
	const struct stats_copy *process = analysis->process;

	for (size_t i = 0; i < process->count; i++) {
		const struct stats_entry *entry = &process->entries[i];
		uint32_t number =
			entry->use == ENTRY_CQ ? entry->cq.number : entry->counters.number;

		if (number && (entry->use == ENTRY_CQ ||
		               (entry->use == ENTRY_OBJECT && entry->kind == STATS_SRQ)))
			analysis->queues[analysis->queue_count++] = (struct queue){
				.key = key_of(entry->device, entry->use, number),
				.entry = entry,
				.pending_work.is_abandoned =
					entry->use == ENTRY_CQ && entry->cq.is_abandoned,
			};
	}
	qsort(analysis->queues, analysis->queue_count, sizeof(struct queue), compare_queues);
	for (size_t i = 0; i < process->count; i++)
		if (is_qp(&process->entries[i]))
			add_pending_work(analysis, &process->entries[i]);
	for (size_t i = 0; i < analysis->queue_count; i++)
		if (analysis->queues[i].entry->use == ENTRY_OBJECT)
			add_xrc_receives(analysis, analysis->queues[i].entry);
}

/*
 * Writes the part of the message after "on which". Returns EXPLAIN_WAITING if a peer could end the
 * wait, and otherwise EXPLAIN_STUCK.
 */
static enum explanation_kind describe_pending_work(const struct pending_work *pending_work,
                                                   char *text, size_t size)
{
	uint64_t all = pending_work->sends + pending_work->unsignaled + pending_work->receives;

	if (all == 0) {
		(void)snprintf(text, size, "nothing is outstanding");
	} else if (pending_work->is_abandoned) {
		(void)snprintf(text, size,
		               "%" PRIu64 " WR%s will never complete: the device has failed, and "
		               "under --strict it flushes nothing",
		               all, plural(all));
	} else if (all == pending_work->unsignaled) {
		(void)snprintf(text, size,
		               "nothing is outstanding but %" PRIu64 " unsignaled send%s: without "
		               "IBV_SEND_SIGNALED, success makes no completion",
		               all, plural(all));
	} else {
		(void)snprintf(text, size,
		               "%" PRIu64 " send%s and %" PRIu64 " receive%s wait for a peer",
		               pending_work->sends, plural(pending_work->sends),
		               pending_work->receives, plural(pending_work->receives));
		return EXPLAIN_WAITING;
	}
	return EXPLAIN_STUCK;
}

/*
 * Reports a thread that keeps polling an empty CQ. The driver records the time at only one empty
 * poll in EMPTY_POLLS_PER_STAMP.
 */
static void examine_polling(struct analysis *analysis, const struct queue *queue)
{
	const struct cq_counters *cq = &queue->entry->cq;
	uint64_t timestamps = cq->empty_polls / EMPTY_POLLS_PER_STAMP;
	uint64_t lasted_ns = cq->last_empty_ns - min_u64(cq->first_empty_ns, cq->last_empty_ns);
	struct wait wait = wait_of(analysis, queue->entry, cq->first_empty_ns, cq->last_empty_ns);
	char pending_work[MESSAGE_SIZE / 2];

	if (timestamps < 2 || lasted_ns < DIAGNOSIS_TIMEOUT_NS)
		return;
	/* If the next timestamp is long overdue, the thread has stopped polling. */
	if (wait.lasted_ns > lasted_ns + max_u64(2 * NS_PER_S, 3 * lasted_ns / (timestamps - 1)))
		return;
	wait.kind = describe_pending_work(&queue->pending_work, pending_work, sizeof(pending_work));
	report_wait(analysis, wait, "thread %d is polling CQ %u, on which %s", cq->poller,
	            cq->number, pending_work);
}

static void examine_qp(struct analysis *analysis, const struct stats_entry *qp)
{
	static const char *const causes[] = {
		[STALL_NO_RECEIVE] = "its peer has no receive posted",
		[STALL_NO_ANSWER] = "its peer does not answer: ",
		[STALL_SLOW_PEER] = "its peer's process is alive, but stopped or starved",
		[STALL_INJECTED] = "a qp-stall rule holds it",
	};
	const struct stall *stall = &qp->counters.stall;
	struct wait wait = wait_of(analysis, qp, stall->since_ns, stall->last_ns);
	unsigned reason = stall->reason;
	uint64_t tenths = wait.lasted_ns / (NS_PER_S / 10);
	char time[32];
	char detail[MESSAGE_SIZE / 4] = "";

	if (reason == STALL_NONE || reason >= ARRAY_SIZE(causes))
		return;
	if (reason == STALL_NO_ANSWER)
		timeout_cause_describe(stall->timeout_cause, detail, sizeof(detail));
	if (tenths < 10)
		(void)snprintf(time, sizeof(time), "0.%" PRIu64 " s", tenths);
	else
		(void)snprintf(time, sizeof(time), "%" PRIu64 " s", tenths / 10);
	if (reason == STALL_INJECTED &&
	    (!analysis->process->is_alive || wait.lasted_ns >= DIAGNOSIS_TIMEOUT_NS))
		report_wait(analysis, wait, "QP %u does nothing: %s", qp->counters.number,
		            causes[reason]);
	else if (wait.lasted_ns >= DIAGNOSIS_TIMEOUT_NS)
		report_wait(analysis, wait, "QP %u has %s for %s: %s%s", qp->counters.number,
		            reason == STALL_SLOW_PEER ? "waited" : "retried", time, causes[reason],
		            detail);
}

/* Reports a thread that is blocked on a completion channel. Only an armed CQ can wake it. */
static void examine_channel(struct analysis *analysis, struct wait wait)
{
	const struct wait_counters *counters = &wait.entry->wait;
	const struct cq_counters *armed = NULL;
	const struct cq_counters *unarmed = NULL;
	struct pending_work pending_work = { 0 };
	char text[MESSAGE_SIZE / 2];

	for (const struct queue *queue = analysis->queues;
	     queue != analysis->queues + analysis->queue_count; queue++) {
		const struct cq_counters *cq = &queue->entry->cq;

		if (queue->entry->use != ENTRY_CQ || cq->channel_fd != counters->fd)
			continue;
		if (!cq->is_armed) {
			unarmed = cq;
		} else if (!armed || describe_pending_work(&pending_work, text, sizeof(text)) ==
		                             EXPLAIN_STUCK) {
			armed = cq;
			pending_work = queue->pending_work;
		}
	}
	if (armed) {
		wait.kind = describe_pending_work(&pending_work, text, sizeof(text));
		report_wait(analysis, wait, "thread %d waits in %s for CQ %u, on which %s",
		            counters->thread, counters->verb, armed->number, text);
	} else if (unarmed) {
		report_wait(analysis, wait,
		            "thread %d waits in %s, but CQ %u is not armed: each event needs an "
		            "ibv_req_notify_cq of its own",
		            counters->thread, counters->verb, unarmed->number);
	} else {
		report_wait(analysis, wait, "thread %d waits in %s on a channel that no CQ uses",
		            counters->thread, counters->verb);
	}
}

static void examine_wait(struct analysis *analysis, const struct stats_entry *entry)
{
	const struct stats_copy *process = analysis->process;
	const struct wait_counters *counters = &entry->wait;
	struct wait wait = wait_of(analysis, entry, counters->since_ns, 0);
	unsigned events = counters->events;

	/* A program may well exit with a thread that waits, or with events that it has not read. */
	if (process->is_alive ? wait.lasted_ns < DIAGNOSIS_TIMEOUT_NS
	                      : process->header->exit_kind == EXIT_STATUS_EXIT)
		return;
	if (entry->kind == WAIT_FOR_ACKNOWLEDGEMENTS && counters->thread) {
		report_wait(analysis, wait,
		            "thread %d waits in %s for %u event%s that %s never acknowledged",
		            counters->thread, counters->verb, events, plural(events),
		            events == 1 ? "was" : "were");
	} else if (events) {
		wait.kind = EXPLAIN_WAITING;
		report_wait(analysis, wait, "%u event%s for %s, which no thread calls", events,
		            events == 1 ? " waits" : "s wait", counters->verb);
	} else if (counters->thread && entry->kind == WAIT_FOR_COMPLETION) {
		examine_channel(analysis, wait);
	} else if (counters->thread && entry->kind == WAIT_FOR_CM_EVENT) {
		wait.kind = EXPLAIN_WAITING;
		report_wait(analysis, wait,
		            "thread %d waits in %s, and has read every event so far",
		            counters->thread, counters->verb);
	}
}

void diagnose_waits(const struct stats_copy *process, diagnosis_listener *listener, void *context)
{
	struct analysis analysis = { .process = process, .listener = listener, .context = context };

	analysis.queues = malloc((process->count + 1) * sizeof(*analysis.queues));
	if (!analysis.queues)
		return;
	gather_pending_work(&analysis);
	for (size_t i = 0; i < process->count && analysis.reported < MAX_MESSAGES_PER_KIND; i++)
		if (process->entries[i].use == ENTRY_WAIT)
			examine_wait(&analysis, &process->entries[i]);
	analysis.reported = 0;
	for (size_t i = 0; i < process->count && analysis.reported < MAX_MESSAGES_PER_KIND; i++)
		if (is_qp(&process->entries[i]))
			examine_qp(&analysis, &process->entries[i]);
	analysis.reported = 0;
	for (size_t i = 0; i < analysis.queue_count && analysis.reported < MAX_MESSAGES_PER_KIND;
	     i++)
		if (analysis.queues[i].entry->use == ENTRY_CQ)
			examine_polling(&analysis, &analysis.queues[i]);
	free(analysis.queues);
}
