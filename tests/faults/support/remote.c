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

/* The test sends a command to the remote process, which sends it back with the results. */
struct command {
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

static void execute(struct endpoint *own, struct peer *parent, struct command *command)
{
	switch (command->action) {
	case CONNECT:
		move_qp(own->qp, IBV_QPS_RESET);
		endpoint_bring_to(own, command->address, IBV_QPS_RTS);
		break;
	case CLOSE:
		endpoint_close(own);
		break;
	case POST_SEND:
		post_send(own, command->value, command->id, command->amount);
		break;
	case POST_RECEIVES:
		post_receives(own, command->id, (unsigned)command->amount);
		break;
	case EXPECT_WC:
		command->wc =
			expect_wc_at(command->queue == SENDS ? own->send_cq : own->recv_cq,
		                     command->id, command->value, command->text, command->line);
		break;
	case EXPECT_EVENT:
		expect_own_event(own, command->value);
		break;
	case EXPECT_STATE:
		expect_state(own->qp, command->value);
		break;
	case EXPECT_QUIET:
		expect_quiet(own);
		break;
	case PORT_STATE:
		command->value = port_state(own->context);
		break;
	case FILL:
		fill(own, command->amount);
		break;
	case COPY_MEMORY:
		peer_write(parent, memory_of(own), command->amount);
		break;
	case INJECT:
		inject("%s", command->text);
		break;
	case HEAL:
		heal(command->text);
		break;
	case HAS_FIRED:
		command->value = has_fired(command->text);
		break;
	}
}

static void serve_commands(struct peer *parent)
{
	struct endpoint_options options;
	struct command command;

	peer_read(parent, &options, sizeof(options));

	struct endpoint *own = endpoint_open(options);

	peer_write(parent, &own->local, sizeof(own->local));
	do {
		peer_read(parent, &command, sizeof(command));
		execute(own, parent, &command);
		peer_write(parent, &command, sizeof(command));
	} while (command.action != CLOSE);
}

static struct command send_command(struct remote *far, struct command command)
{
	peer_write(&far->process, &command, sizeof(command));
	if (command.action == COPY_MEMORY)
		peer_read(&far->process, far->copy, command.amount);
	peer_read(&far->process, &command, sizeof(command));
	return command;
}

static struct command send_command_with_text(struct remote *far, struct command command,
                                             const char *text)
{
	snprintf(command.text, sizeof(command.text), "%s", text);
	return send_command(far, command);
}

struct remote *remote_open(struct endpoint_options options, const char *rules)
{
	struct remote *far = zeroed(1, sizeof(*far));
	char variable[256];

	snprintf(variable, sizeof(variable), "SHADOWNIC_FAULT=%s", rules ? rules : "");
	far->copy = zeroed(options.size, 1);
	far->process = peer_start(serve_commands, variable);
	peer_write(&far->process, &options, sizeof(options));
	peer_read(&far->process, &far->address, sizeof(far->address));
	return far;
}

void remote_connect(struct remote *far, struct endpoint *near)
{
	move_qp(near->qp, IBV_QPS_RESET);
	send_command(far, (struct command){ CONNECT, .address = near->local });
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
	send_command(far, (struct command){ .action = CLOSE });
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
	struct command command = { POST_SEND, opcode, .amount = length };

	peer_write(&far->process, &command, sizeof(command));
}

void remote_post_send(struct remote *far, enum ibv_wr_opcode opcode, uint64_t id, size_t length)
{
	send_command(far, (struct command){ POST_SEND, opcode, .id = id, .amount = length });
}

void remote_post_receives(struct remote *far, uint64_t first_id, unsigned count)
{
	send_command(far, (struct command){ POST_RECEIVES, .id = first_id, .amount = count });
}

struct ibv_wc remote_expect_wc_at(struct remote *far, enum queue queue, uint64_t id,
                                  enum ibv_wc_status status, const char *file, int line)
{
	struct command command = { EXPECT_WC, status, queue, id, .line = line };

	return send_command_with_text(far, command, file).wc;
}

void remote_expect_event(struct remote *far, enum ibv_event_type type)
{
	send_command(far, (struct command){ EXPECT_EVENT, .value = type });
}

void remote_expect_state(struct remote *far, enum ibv_qp_state state)
{
	send_command(far, (struct command){ EXPECT_STATE, .value = state });
}

void remote_expect_quiet(struct remote *far)
{
	send_command(far, (struct command){ .action = EXPECT_QUIET });
}

enum ibv_port_state remote_port_state(struct remote *far)
{
	return send_command(far, (struct command){ .action = PORT_STATE }).value;
}

void remote_fill(struct remote *far, size_t length)
{
	send_command(far, (struct command){ FILL, .amount = length });
}

const uint8_t *remote_memory(struct remote *far, size_t length)
{
	send_command(far, (struct command){ COPY_MEMORY, .amount = length });
	return far->copy;
}

void remote_inject(struct remote *far, const char *rule)
{
	send_command_with_text(far, (struct command){ .action = INJECT }, rule);
}

void remote_heal(struct remote *far, const char *name)
{
	send_command_with_text(far, (struct command){ .action = HEAL }, name);
}

bool remote_has_fired(struct remote *far, const char *name)
{
	return send_command_with_text(far, (struct command){ .action = HAS_FIRED }, name).value;
}
