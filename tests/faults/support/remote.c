#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "support/support.h"

enum action {
	CONNECT,
	CLOSE,
	POST_SEND,
	POST_RECEIVES,
	EXPECT_WC,
	EXPECT_EVENT,
	EXPECT_STATE,
	EXPECT_QUIET,
	PORT_STATE,
	FILL,
	COPY_MEMORY,
	INJECT,
	HEAL,
	HAS_FIRED,
};

/* It goes there, and comes back with its results. */
struct order {
	enum action action;
	int value; /* an opcode, status, event or state; or the answer */
	enum queue queue;
	uint64_t id;
	size_t amount;
	struct address address;
	struct ibv_wc wc;
	int line;
	char text[256];
};

static void carry_out(struct endpoint *own, struct peer *parent, struct order *order)
{
	switch (order->action) {
	case CONNECT:
		move_qp(own->qp, IBV_QPS_RESET);
		endpoint_bring_to(own, order->address, IBV_QPS_RTS);
		break;
	case CLOSE:
		endpoint_close(own);
		break;
	case POST_SEND:
		post_send(own, order->value, order->id, order->amount);
		break;
	case POST_RECEIVES:
		post_receives(own, order->id, (unsigned)order->amount);
		break;
	case EXPECT_WC:
		order->wc = expect_wc_at(order->queue == SENDS ? own->send_cq : own->recv_cq,
		                         order->id, order->value, order->text, order->line);
		break;
	case EXPECT_EVENT:
		expect_own_event(own, order->value);
		break;
	case EXPECT_STATE:
		expect_state(own->qp, order->value);
		break;
	case EXPECT_QUIET:
		expect_quiet(own);
		break;
	case PORT_STATE:
		order->value = port_state(own->context);
		break;
	case FILL:
		fill(own, order->amount);
		break;
	case COPY_MEMORY:
		peer_write(parent, memory_of(own), order->amount);
		break;
	case INJECT:
		inject("%s", order->text);
		break;
	case HEAL:
		heal(order->text);
		break;
	case HAS_FIRED:
		order->value = has_fired(order->text);
		break;
	}
}

static void obey(struct peer *parent)
{
	struct endpoint_options options;
	struct order order;

	peer_read(parent, &options, sizeof(options));

	struct endpoint *own = endpoint_open(options);

	peer_write(parent, &own->local, sizeof(own->local));
	do {
		peer_read(parent, &order, sizeof(order));
		carry_out(own, parent, &order);
		peer_write(parent, &order, sizeof(order));
	} while (order.action != CLOSE);
}

static struct order give(struct remote *far, struct order order)
{
	peer_write(&far->process, &order, sizeof(order));
	if (order.action == COPY_MEMORY)
		peer_read(&far->process, far->copy, order.amount);
	peer_read(&far->process, &order, sizeof(order));
	return order;
}

static struct order give_with_text(struct remote *far, struct order order, const char *text)
{
	snprintf(order.text, sizeof(order.text), "%s", text);
	return give(far, order);
}

struct remote *remote_open(struct endpoint_options options, const char *rules)
{
	struct remote *far = zeroed(1, sizeof(*far));
	char variable[256];

	snprintf(variable, sizeof(variable), "SHADOWNIC_FAULT=%s", rules ? rules : "");
	far->copy = zeroed(options.size, 1);
	far->process = peer_start(obey, variable);
	peer_write(&far->process, &options, sizeof(options));
	peer_read(&far->process, &far->address, sizeof(far->address));
	return far;
}

void remote_connect(struct remote *far, struct endpoint *near)
{
	move_qp(near->qp, IBV_QPS_RESET);
	give(far, (struct order){ CONNECT, .address = near->local });
	endpoint_bring_to(near, far->address, IBV_QPS_RTS);
}

struct remote *remote_open_to(struct endpoint *near)
{
	struct remote *far = remote_open(near->options, NULL);

	remote_connect(far, near);
	return far;
}

static void release(struct remote *far)
{
	free(far->copy);
	free(far);
}

void remote_close(struct remote *far)
{
	give(far, (struct order){ .action = CLOSE });
	peer_finish(&far->process);
	release(far);
}

void remote_expect_killed(struct remote *far)
{
	int status = peer_wait(&far->process);

	require(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
	release(far);
}

void remote_post_last_send(struct remote *far, enum ibv_wr_opcode opcode, size_t length)
{
	struct order order = { POST_SEND, opcode, .amount = length };

	peer_write(&far->process, &order, sizeof(order));
}

void remote_post_send(struct remote *far, enum ibv_wr_opcode opcode, uint64_t id, size_t length)
{
	give(far, (struct order){ POST_SEND, opcode, .id = id, .amount = length });
}

void remote_post_receives(struct remote *far, uint64_t first_id, unsigned count)
{
	give(far, (struct order){ POST_RECEIVES, .id = first_id, .amount = count });
}

struct ibv_wc remote_expect_wc_at(struct remote *far, enum queue queue, uint64_t id,
                                  enum ibv_wc_status status, const char *file, int line)
{
	struct order order = { EXPECT_WC, status, queue, id, .line = line };

	return give_with_text(far, order, file).wc;
}

void remote_expect_event(struct remote *far, enum ibv_event_type type)
{
	give(far, (struct order){ EXPECT_EVENT, .value = type });
}

void remote_expect_state(struct remote *far, enum ibv_qp_state state)
{
	give(far, (struct order){ EXPECT_STATE, .value = state });
}

void remote_expect_quiet(struct remote *far)
{
	give(far, (struct order){ .action = EXPECT_QUIET });
}

enum ibv_port_state remote_port_state(struct remote *far)
{
	return give(far, (struct order){ .action = PORT_STATE }).value;
}

void remote_fill(struct remote *far, size_t length)
{
	give(far, (struct order){ FILL, .amount = length });
}

const uint8_t *remote_memory(struct remote *far, size_t length)
{
	give(far, (struct order){ COPY_MEMORY, .amount = length });
	return far->copy;
}

void remote_inject(struct remote *far, const char *rule)
{
	give_with_text(far, (struct order){ .action = INJECT }, rule);
}

void remote_heal(struct remote *far, const char *name)
{
	give_with_text(far, (struct order){ .action = HEAL }, name);
}

bool remote_has_fired(struct remote *far, const char *name)
{
	return give_with_text(far, (struct order){ .action = HAS_FIRED }, name).value;
}
