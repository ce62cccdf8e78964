#include "support/far.h"

#include <stdio.h>

struct side here;

static struct order {
	intptr_t action; /* its distance from far_do(), since the copy is loaded elsewhere */
	enum rdma_cm_event_type type;
	int status;
	int line;
	char text[200];
} order;

static struct rdma_event_channel *channel_here(void)
{
	if (!here.channel)
		here.channel = channel_open();
	return here.channel;
}

void step_listen(void)
{
	here.listener = listen_at(channel_here(), HOME, SERVICE);
}

void step_connect(void)
{
	step_destroy_id();
	here.id = connect_to(channel_here(), HOME, SERVICE);
}

void step_take_request(void)
{
	step_destroy_id();
	here.id = take_request(here.channel);
	give_qp(here.id);
}

void step_accept(void)
{
	require(rdma_accept(here.id, NULL) == 0);
}

void step_reject(void)
{
	require(rdma_reject(here.id, NULL, 0) == 0);
}

void step_disconnect(void)
{
	require(rdma_disconnect(here.id) == 0);
}

void step_destroy_id(void)
{
	if (here.id)
		id_close(here.id);
	here.id = NULL;
}

void step_expect_nothing(void)
{
	let_settle();
	expect_no_cm_event(here.channel);
}

void step_close(void)
{
	step_destroy_id();
	if (here.listener)
		id_close(here.listener);
	if (here.channel)
		rdma_destroy_event_channel(here.channel);
	here = (struct side){ 0 };
}

static void step_expect(void)
{
	expect_cm_at(here.channel, order.type, order.status, order.text, order.line);
}

static void step_inject(void)
{
	inject("%s", order.text);
}

static void step_heal(void)
{
	heal(order.text);
}

static void obey(struct peer *parent)
{
	for (peer_read(parent, &order, sizeof(order)); order.action;
	     peer_read(parent, &order, sizeof(order))) {
		((step *)((intptr_t)far_do + order.action))();
		peer_meet(parent);
	}
}

struct peer far_start(const char *variable)
{
	return peer_start(obey, variable);
}

struct peer far_start_listening(const char *variable)
{
	struct peer far = far_start(variable);

	far_do(&far, step_listen);
	return far;
}

void far_do(struct peer *far, step *action)
{
	order.action = (intptr_t)action - (intptr_t)far_do;
	peer_write(far, &order, sizeof(order));
	peer_meet(far);
}

static void far_do_with(struct peer *far, step *action, const char *text)
{
	snprintf(order.text, sizeof(order.text), "%s", text);
	far_do(far, action);
}

void far_expect_at(struct peer *far, enum rdma_cm_event_type type, int status, const char *file,
                   int line)
{
	order = (struct order){ .type = type, .status = status, .line = line };
	far_do_with(far, step_expect, file);
}

void far_inject(struct peer *far, const char *rule)
{
	far_do_with(far, step_inject, rule);
}

void far_heal(struct peer *far, const char *name)
{
	far_do_with(far, step_heal, name);
}

void far_exit(struct peer *far)
{
	order.action = 0;
	peer_write(far, &order, sizeof(order));
	peer_finish(far);
}

void close_both_sides(struct peer *far)
{
	step_close();
	far_do(far, step_close);
	far_exit(far);
}

void connect_to_far(struct peer *far)
{
	step_connect();
	far_do(far, step_take_request);
	far_do(far, step_accept);
	expect_on(here.id, EVENT(ESTABLISHED), 0);
	far_expect(far, EVENT(ESTABLISHED), 0);
}

void accept_from_far(struct peer *far)
{
	far_do(far, step_connect);
	step_take_request();
	step_accept();
	far_expect(far, EVENT(ESTABLISHED), 0);
	expect_on(here.id, EVENT(ESTABLISHED), 0);
}
