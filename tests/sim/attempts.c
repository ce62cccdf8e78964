#include "attempts.h"

struct attempts attempts;

static struct manager *manager_of(struct cm *cm)
{
	return container_of(cm, struct manager, cm);
}

static bool is_active(const struct end *end)
{
	return end == &end->attempt->active;
}

static const struct end *peer_of(const struct end *end)
{
	return is_active(end) ? &end->attempt->passive : &end->attempt->active;
}

static bool is_working(const struct end *end)
{
	return end->connection && !end->manager->is_killed &&
	       !end->manager->cm.device_is_being_removed && !end->manager->cm.device_is_gone;
}

static void note_step(const struct end *end, const char *step)
{
	note("attempt %u, %s end: %s", end->attempt->number, is_active(end) ? "active" : "passive",
	     step);
}

/* Each end has a QP of its own, and names the attempt in its private data. */
static struct cm_conn_param words_of(const struct end *end)
{
	return (struct cm_conn_param){
		.qp_param.qpn = 0x100U + 2 * end->attempt->number + is_active(end),
		.private_data = &end->attempt->number,
		.private_data_size = 1,
	};
}

static void check_private_data(const struct end *from, const struct cm_message *message)
{
	require(message->qp_param.qpn == words_of(from).qp_param.qpn ||
	                (from->attempt->is_sidr && is_active(from)),
	        "attempt %u is given another's QP", from->attempt->number);
	require(message->private_data[0] == from->attempt->number,
	        "attempt %u is given another's words", from->attempt->number);
}

static void *on_request(void *owner, struct cm_connection *connection,
                        const struct cm_message *message)
{
	require(message->private_data[0] < attempts.count, "a request comes from nowhere");

	struct end *end = &attempts.all[message->private_data[0]].passive;

	note_step(end, "hears the request");
	require(end->stage == STAGE_NONE, "attempt %u is offered twice", end->attempt->number);
	require(end->manager == owner, "attempt %u reaches the wrong host", end->attempt->number);
	check_private_data(peer_of(end), message);
	end->connection = connection;
	end->stage = STAGE_TO_ANSWER;
	return end;
}

static enum stage stage_after_reply(const struct end *end, const struct cm_message *reply)
{
	if (end->attempt->is_sidr && reply->reason)
		return STAGE_OVER;
	require(peer_of(end)->has_agreed, "attempt %u is answered by nobody", end->attempt->number);
	check_private_data(peer_of(end), reply);
	return end->attempt->is_sidr ? STAGE_OVER : STAGE_TO_ANSWER;
}

/* Returns STAGE_NONE if it must not hear that now. */
static enum stage stage_after(const struct end *end, enum cm_event event,
                              const struct cm_message *message)
{
	bool is_waiting = end->stage == STAGE_WAITING;
	bool is_open = end->stage <= STAGE_PARTING;

	switch (event) {
	case CM_EVENT_REPLY:
		return is_waiting && is_active(end) ? stage_after_reply(end, message) : STAGE_NONE;
	case CM_EVENT_ESTABLISHED:
		return is_waiting && !is_active(end) && peer_of(end)->has_agreed ? STAGE_ESTABLISHED
		                                                                 : STAGE_NONE;
	case CM_EVENT_REJECTED:
		return is_open && (attempts.may_lose ||
		                   message->reason != CM_REASON_STALE_CONNECTION)
		               ? STAGE_OVER
		               : STAGE_NONE;
	case CM_EVENT_UNREACHABLE:
		/* A late copy of a rejected request may find a listener. Its reply gets no answer.
		 */
		return is_waiting && (attempts.may_lose || peer_of(end)->was_rejected) ? STAGE_OVER
		                                                                       : STAGE_NONE;
	case CM_EVENT_DISCONNECTED:
		return is_open && end->has_agreed ? STAGE_DISCONNECTED : STAGE_NONE;
	default:
		return end->stage == STAGE_DISCONNECTED ? STAGE_OVER : STAGE_NONE;
	}
}

static void on_event(struct cm_connection *connection, enum cm_event event,
                     const struct cm_message *message)
{
	static const char *const names[] = { "a reply",     "established",  "rejected",
		                             "unreachable", "disconnected", "the end of the wait" };
	struct end *end = connection->owner;
	enum stage next = stage_after(end, event, message);

	note_step(end, names[event]);
	require(end->connection == connection && next != STAGE_NONE,
	        "attempt %u hears \"%s\" at stage %u", end->attempt->number, names[event],
	        end->stage);
	end->was_rejected |= event == CM_EVENT_REJECTED && is_active(end);
	end->stage = next;
}

static void on_wakeup(struct cm *cm)
{
	manager_of(cm)->due_ns = 0;
}

static void on_malformed(struct cm *cm)
{
	fail("host %u is sent a malformed MAD", manager_of(cm)->host->index);
}

static void on_news(struct cm *cm)
{
	note("host %u: its manager has news of the device", manager_of(cm)->host->index);
}

const struct cm_hooks manager_hooks = {
	.on_wakeup = on_wakeup,
	.on_request = on_request,
	.on_event = on_event,
	.on_malformed = on_malformed,
	.on_address_change = on_news,
	.on_device_release = on_news,
	.on_device_gone = on_news,
};

struct attempt *attempt_start(struct manager *from, struct manager *to, bool is_sidr)
{
	struct attempt *attempt = &attempts.all[attempts.count];
	struct gid ours = from->host->spec.gids[0];
	struct gid theirs = to->host->spec.gids[0];
	struct cm_path path = {
		.local = { ours, ours, (uint16_t)(40000 + attempts.count) },
		.remote = { theirs, theirs, SERVICE_PORT },
		.port_space = PORT_SPACE,
		.mtu = (uint8_t)world.mtu,
	};

	*attempt = (struct attempt){
		.number = (uint8_t)attempts.count++,
		.is_sidr = is_sidr,
		.active = { .attempt = attempt, .manager = from, .stage = STAGE_WAITING },
		.passive = { .attempt = attempt, .manager = to },
	};
	note("attempt %u: from host %u to host %u, lookup %u", attempt->number, from->host->index,
	     to->host->index, is_sidr);

	struct cm_conn_param words = words_of(&attempt->active);
	int error = cm_connect(&from->cm, &path, is_sidr, &words, &attempt->active,
	                       &attempt->active.connection);

	from->due_ns = 0;
	return host_accepts(from->host, error, "connect") ? attempt : NULL;
}

static void take_step(struct end *end, const char *step, int error, enum stage then)
{
	note_step(end, step);
	end->manager->due_ns = 0;
	if (host_accepts(end->manager->host, error, step))
		end->stage = then;
}

void end_agree(struct end *end)
{
	if (!is_working(end) || end->stage != STAGE_TO_ANSWER)
		return;

	struct cm_conn_param words = words_of(end);

	end->has_agreed = true;
	if (is_active(end))
		take_step(end, "establish", cm_establish(end->connection), STAGE_ESTABLISHED);
	else
		take_step(end, "accept", cm_accept(end->connection, &words),
		          end->attempt->is_sidr ? STAGE_OVER : STAGE_WAITING);
}

void end_refuse(struct end *end)
{
	if (is_working(end) && end->stage == STAGE_TO_ANSWER)
		take_step(end, "reject",
		          cm_reject(end->connection, CM_REASON_CONSUMER,
		                    &(struct cm_conn_param){ 0 }),
		          STAGE_OVER);
}

void end_disconnect(struct end *end)
{
	if (!is_working(end) ||
	    (end->stage != STAGE_ESTABLISHED && end->stage != STAGE_DISCONNECTED))
		return;
	cm_disconnect(end->connection);
	take_step(end, "disconnect", 0,
	          end->stage == STAGE_ESTABLISHED ? STAGE_PARTING : STAGE_DISCONNECTED);
}

void end_abandon(struct end *end)
{
	if (!end->connection)
		return;
	cm_abandon(end->connection);
	end->connection = NULL;
	take_step(end, "let go", 0, STAGE_OVER);
}

static void check_settled(const struct end *end)
{
	if (!is_working(end) || end->stage == STAGE_OVER)
		return;
	require(end->stage == STAGE_ESTABLISHED, "attempt %u never gets past stage %u",
	        end->attempt->number, end->stage);
	require(attempts.may_lose ||
	                (is_working(peer_of(end)) && peer_of(end)->stage == STAGE_ESTABLISHED),
	        "attempt %u is established at one end only", end->attempt->number);
}

void attempt_check_settled(const struct attempt *attempt)
{
	check_settled(&attempt->active);
	check_settled(&attempt->passive);
}
