/*
 * actor STEP...: a verbs program that does as it is told, and prints what it sees. A step is a word
 * or WORD:ARGUMENT. The step `obey` reads more steps from stdin, and prints a dot after each.
 */
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <shadownic.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../loader/require.h"

enum {
	DEPTH = 256
};

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_qp *qp;

static void perform(char *step);

static int count_of(const char *argument)
{
	return argument ? (int)strtol(argument, NULL, 10) : 1;
}

static void print_error(int error)
{
	puts(error ? strerrorname_np(error) : "0");
}

static void open_device(const char *index)
{
	struct ibv_device **list = ibv_get_device_list(NULL);

	REQUIRE(list);
	context = ibv_open_device(list[index ? count_of(index) : 0]);
	if (context)
		REQUIRE(fcntl(context->async_fd, F_SETFL, O_NONBLOCK) == 0);
	else
		print_error(errno);
	ibv_free_device_list(list);
}

static void close_device(const char *unused)
{
	REQUIRE(ibv_close_device(context) == 0);
}

static void try_pd(const char *unused)
{
	struct ibv_pd *trial = ibv_alloc_pd(context);

	print_error(trial ? ibv_dealloc_pd(trial) : errno);
}

static void try_cq(const char *unused)
{
	struct ibv_cq *trial = ibv_create_cq(context, 1, NULL, NULL, 0);

	print_error(trial ? ibv_destroy_cq(trial) : errno);
}

static void connect_to(uint32_t qpn, uint8_t timeout)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.port_num = 1,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = qpn,
		.ah_attr = { .is_global = 1, .port_num = 1, .grh.hop_limit = 1 },
		.timeout = timeout,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	REQUIRE(ibv_query_gid(context, 1, 0, &attr.ah_attr.grh.dgid) == 0);
	REQUIRE(!ibv_modify_qp(
		qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	REQUIRE(!ibv_modify_qp(qp, &attr,
	                       IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
	                               IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
	                               IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	REQUIRE(!ibv_modify_qp(qp, &attr,
	                       IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
	                               IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
}

/* Later steps use the newest QP. */
static void create_unconnected_qp(void)
{
	if (!pd) {
		REQUIRE(pd = ibv_alloc_pd(context));
		REQUIRE(cq = ibv_create_cq(context, 4 * DEPTH, NULL, NULL, 0));
	}

	struct ibv_qp_init_attr init = {
		.send_cq = cq,
		.recv_cq = cq,
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
		.cap = { DEPTH, DEPTH, 1, 1, 0 },
	};

	REQUIRE(qp = ibv_create_qp(pd, &init));
}

/* A QP that talks to itself. */
static void create_qp(const char *unused)
{
	create_unconnected_qp();
	connect_to(qp->qp_num, 14);
}

/* A QP whose peer is not there, and which waits for hours before each retry. */
static void create_orphan(const char *unused)
{
	create_unconnected_qp();
	connect_to(0xfffffc, 31);
}

static void destroy_qp(const char *unused)
{
	REQUIRE(ibv_destroy_qp(qp) == 0);
}

static void post_sends(const char *count)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_SEND };
	struct ibv_send_wr *bad;

	for (int i = 0; i < count_of(count); i++)
		REQUIRE(ibv_post_send(qp, &wr, &bad) == 0);
}

static void post_receives(const char *count)
{
	struct ibv_recv_wr wr = { 0 };
	struct ibv_recv_wr *bad;

	for (int i = 0; i < count_of(count); i++)
		REQUIRE(ibv_post_recv(qp, &wr, &bad) == 0);
}

/* Waits for that many completions, and prints the status of each that failed. */
static void poll_completions(const char *count)
{
	struct ibv_wc wc;

	for (int i = 0; i < count_of(count); i++) {
		int found;

		while ((found = ibv_poll_cq(cq, 1, &wc)) == 0)
			usleep(100);
		REQUIRE(found == 1);
		if (wc.status)
			printf("status %d\n", wc.status);
	}
}

/* Prints the events that have already been raised, and waits for no more. */
static void print_events(const char *unused)
{
	struct ibv_async_event event;

	while (ibv_get_async_event(context, &event) == 0) {
		puts(ibv_event_type_str(event.event_type));
		ibv_ack_async_event(&event);
	}
}

static void print_port(const char *unused)
{
	struct ibv_port_attr port;

	REQUIRE(ibv_query_port(context, 1, &port) == 0);
	puts(port.state == IBV_PORT_ACTIVE ? "active" : "down");
}

static void inject(const char *rule)
{
	print_error(shadownic_inject(rule));
}

static void heal(const char *name)
{
	print_error(shadownic_heal(name));
}

static void fired(const char *name)
{
	printf("fired %d\n", shadownic_fired(name));
}

/* repeat:N:STEP+STEP... */
static void repeat(const char *argument)
{
	for (int i = 0; i < count_of(argument); i++) {
		char *steps = strdup(strchr(argument, ':') + 1);

		for (char *rest = steps, *step; (step = strsep(&rest, "+"));)
			perform(step);
		free(steps);
	}
}

/* The child does the steps that follow, and the parent exits with the status it is given. */
static void fork_and_wait(const char *status)
{
	pid_t child = fork();

	REQUIRE(child >= 0);
	if (child > 0) {
		REQUIRE(waitpid(child, NULL, 0) == child);
		exit(count_of(status));
	}
	pd = NULL;
}

static void exit_with(const char *status)
{
	exit(count_of(status));
}

static void exit_abruptly(const char *status)
{
	_exit(count_of(status));
}

static void raise_signal(const char *number)
{
	(void)signal(count_of(number), SIG_DFL);
	(void)raise(count_of(number));
}

static void obey(const char *unused)
{
	char line[256];

	printf("%d\n", getpid());
	while (fgets(line, sizeof(line), stdin)) {
		line[strcspn(line, "\n")] = '\0';
		perform(line);
		puts(".");
	}
}

static void ignore(const char *unused)
{
}

static const struct {
	const char *name;
	void (*act)(const char *argument);
} steps[] = {
	{ "open", open_device },
	{ "close", close_device },
	{ "pd", try_pd },
	{ "cq", try_cq },
	{ "qp", create_qp },
	{ "destroy", destroy_qp },
	{ "send", post_sends },
	{ "recv", post_receives },
	{ "poll", poll_completions },
	{ "events", print_events },
	{ "port", print_port },
	{ "inject", inject },
	{ "heal", heal },
	{ "fired", fired },
	{ "repeat", repeat },
	{ "fork", fork_and_wait },
	{ "exit", exit_with },
	{ "_exit", exit_abruptly },
	{ "raise", raise_signal },
	{ "obey", obey },
	{ "note", ignore },
	{ "orphan", create_orphan },
};

static void perform(char *step)
{
	const char *name = strsep(&step, ":");

	for (size_t i = 0; i < sizeof(steps) / sizeof(steps[0]); i++) {
		if (strcmp(name, steps[i].name) == 0) {
			steps[i].act(step);
			return;
		}
	}
	REQUIRE(!"a known step");
}

int main(int argc, char **argv)
{
	REQUIRE(setvbuf(stdout, NULL, _IOLBF, 0) == 0);
	for (int i = 1; i < argc; i++) {
		char step[512];

		/* A copy, or the command line that others see would change. */
		(void)snprintf(step, sizeof(step), "%s", argv[i]);
		perform(step);
	}
	return 0;
}
