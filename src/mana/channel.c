/* The hardware channel: fetches requests, asks the rules about each, and replies. See channel.h. */
#include "mana/channel.h"

#include <stdlib.h>

#include "fault/points.h"
#include "fault/words.h"
#include "mana/command.h"
#include "mana/function.h"

enum {
	MAX_WAITING = 1024
};

struct request {
	struct list link;
	enum fault_command command;
	bool has_met_rules;
	bool must_fail;
	uint64_t due_ns;
	uint32_t bytes;
	struct {
		struct mana_request_header header;
		uint64_t body[MANA_MESSAGE_BYTES / sizeof(uint64_t)];
	} message;
};

void mana_channel_init(struct mana_channel *channel)
{
	*channel = (struct mana_channel){ 0 };
	list_init(&channel->waiting);
}

static void remove_request(struct mana_channel *channel, struct request *request)
{
	list_remove(&request->link);
	channel->waiting_count--;
	free(request);
}

void mana_channel_close(struct mana *mana)
{
	list_for_each_safe(node, &mana->channel.waiting)
		free(container_of(node, struct request, link));
	mana_channel_init(&mana->channel);
}

/* The request is copied now, since the driver reuses its buffer once it stops waiting. */
static void take_request(struct mana *mana, const struct mana_wqe *wqe)
{
	struct mana_channel *channel = &mana->channel;
	struct request *request = calloc(1, sizeof(*request));

	if (!request)
		return;
	request->bytes = MANA_MESSAGE_BYTES;
	list_init(&request->link);
	list_append(&channel->waiting, &request->link);
	channel->waiting_count++;
	if (!mana_wqe_gather(&mana->ram, wqe, &request->message, &request->bytes)) {
		remove_request(channel, request);
	} else if (request->bytes < sizeof(request->message.header)) {
		explain(EXPLAIN_FAILURE,
		        "the guest sent a command of %u bytes, which is less than a header",
		        request->bytes);
		remove_request(channel, request);
	} else {
		request->command = mana_command_of(request->message.header.message.code);
		if (channel->waiting_count <= MAX_WAITING)
			return;
		channel->lost[request->command]++;
		remove_request(channel, request);
	}
}

void mana_channel_fetch(struct mana *mana)
{
	struct mana_wq *requests = &mana->channel.requests;
	struct mana_wqe wqe;

	while (mana_wq_fetch(requests, &wqe) == MANA_FETCHED) {
		take_request(mana, &wqe);
		requests->oldest = wqe.end;
	}
}

/* Returns false if the request is to be lost. */
static bool ask_rules(struct mana *mana, struct request *request)
{
	const struct mana_qp_state_request *change = (const void *)request->message.body;
	struct fault_context context = {
		.point = POINT_VERB,
		.device = mana->backend->spec,
		.command = request->command,
		.has_state = request->command == FAULT_COMMAND_SET_QP_STATE &&
		             (change->mask & IBV_QP_STATE),
		.state = (uint8_t)change->state,
	};
	struct fault_hits hits = { 0 };
	bool is_kept = true;

	if (!request->command)
		return true;
	mana_count_command(&mana->places, request->command);
	if (faults_have_rule_at(mana->backend->faults, POINT_VERB))
		faults_ask(mana->backend->faults, &context, &hits);
	for (unsigned i = 0; i < hits.count; i++) {
		const struct fault_rule *rule = hits.rules[i];

		request->must_fail |= rule->kind == FAULT_COMMAND_FAIL;
		is_kept &= rule->kind != FAULT_COMMAND_DROP;
		if (rule->kind == FAULT_COMMAND_DELAY)
			request->due_ns = max_u64(request->due_ns, mana_now_ns(mana) + rule->by_ns);
	}
	if (hits.count)
		mana_events_sync(mana);
	return is_kept;
}

static void answer(struct mana *mana, const struct request *request, const struct mana_wqe *buffer)
{
	struct mana_channel *channel = &mana->channel;
	const struct mana_request_header *header = &request->message.header;
	struct {
		struct mana_reply_header header;
		uint64_t body[MANA_MESSAGE_BYTES / sizeof(uint64_t)];
	} reply = { .header = { .message = header->expected_reply,
		                .device = header->device,
		                .activity = header->activity } };
	struct mana_call call = { .header = header,
		                  .request = request->message.body,
		                  .request_bytes = request->bytes - (uint32_t)sizeof(*header),
		                  .reply = reply.body,
		                  .status = request->must_fail ? MANA_STATUS_FAILED : 0 };
	/* The driver gets the size that it expects, so newer fields read as zero. */
	uint32_t bytes = min_u32(max_u32(header->expected_reply.bytes, sizeof(reply.header)),
	                         MANA_MESSAGE_BYTES);

	if (!request->must_fail)
		mana_execute(mana, &call);
	reply.header.message.id = header->message.id;
	reply.header.message.bytes = bytes;
	reply.header.status = call.status;
	channel->replies.oldest = buffer->end;
	if (!mana_wqe_scatter(&mana->ram, buffer, &reply, &bytes)) {
		channel->lost[request->command]++;
		return;
	}
	mana_wq_complete(mana, &channel->requests, &(union mana_cqe){ 0 });
	mana_wq_complete(
		mana, &channel->replies,
		&(union mana_cqe){ .reply = { .position = buffer->position, .length = bytes } });
}

bool mana_channel_serve_next(struct mana *mana)
{
	struct mana_channel *channel = &mana->channel;
	struct mana_wqe buffer;

	if (list_is_empty(&channel->waiting))
		return false;

	struct request *request = container_of(channel->waiting.next, struct request, link);

	if (!mana->hw || (!request->has_met_rules && !ask_rules(mana, request)) || !mana->hw) {
		channel->lost[request->command]++;
		remove_request(channel, request);
		return true;
	}
	request->has_met_rules = true;
	if (request->due_ns && request->due_ns > mana_now_ns(mana)) {
		mana->backend->serve_by(mana->backend, request->due_ns);
		return false;
	}
	if (mana_wq_fetch(&channel->replies, &buffer) != MANA_FETCHED)
		return false;
	answer(mana, request, &buffer);
	remove_request(channel, request);
	return true;
}

unsigned mana_channel_print_owed(const struct mana_channel *channel, FILE *stream)
{
	unsigned waiting[FAULT_COMMAND_COUNT] = { 0 };
	unsigned lines = 0;

	list_for_each(node, &channel->waiting)
		waiting[container_of(node, struct request, link)->command]++;
	for (enum fault_command command = 0; command < FAULT_COMMAND_COUNT; command++) {
		unsigned count = waiting[command] + channel->lost[command];

		if (!count)
			continue;
		(void)fprintf(stream, "%u %s command%s had no answer\n", count,
		              command ? fault_command_name(command) : "unknown", plural(count));
		lines++;
	}
	return lines;
}
