/*
 * One connection, through rdma_cm, on any RoCE device. The client says what is to happen on it.
 * Usage: transfer ADDRESS             serves there
 *        transfer ADDRESS TASK [N]  connects to there; `tasks` below lists them
 */
#include <err.h>
#include <pthread.h>
#include <rdma/rdma_verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "../verbs/harness/newer_abi.h"

#define MUST(call) ((call) ? err(1, "%s", #call) : (void)0)

enum {
	CHUNK = 1 << 20,
	REJECTED_BY_PROGRAM = 28,
};

struct target {
	uint64_t address;
	uint32_t rkey;
};

static struct rdma_cm_id *id;
static struct ibv_mr *mr;
static struct target target;
static struct {
	uint64_t message[CHUNK / 8];
	uint64_t exposed[CHUNK / 8];
} memory;

static void fill(uint64_t *words, uint64_t round)
{
	for (uint64_t i = 0; i < CHUNK / 8; i++)
		words[i] = round << 32 | i;
}

static void check(const uint64_t *words, uint64_t round)
{
	for (uint64_t i = 0; i < CHUNK / 8; i++)
		if (words[i] != (round << 32 | i))
			errx(1, "word %ju of round %ju is wrong", (uintmax_t)i, (uintmax_t)round);
}

static enum ibv_wc_status perform(enum ibv_wr_opcode opcode, void *bytes, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)bytes, length, mr->lkey };
	struct ibv_send_wr wr = { .sg_list = &sge,
		                  .num_sge = 1,
		                  .opcode = opcode,
		                  .wr.rdma = { target.address, target.rkey } };
	struct ibv_send_wr *bad;
	struct ibv_wc wc;

	MUST(ibv_post_send(id->qp, &wr, &bad));
	MUST(rdma_get_send_comp(id, &wc) != 1);
	return wc.status;
}

static void expect(enum ibv_wc_status status, enum ibv_wc_status wanted)
{
	if (status != wanted)
		errx(1, "a WR ended with '%s'", ibv_wc_status_str(status));
}

static void send_round(int round)
{
	fill(memory.message, round);
	expect(perform(IBV_WR_SEND, memory.message, CHUNK), IBV_WC_SUCCESS);
}

/* A third of it by each of SEND, WRITE and READ. */
static void move_checked_data(int mebibytes)
{
	for (int round = 0; round * 3 < mebibytes; round++) {
		send_round(round);
		expect(perform(IBV_WR_RDMA_WRITE, memory.message, CHUNK), IBV_WC_SUCCESS);
		expect(perform(IBV_WR_RDMA_READ, memory.exposed, CHUNK), IBV_WC_SUCCESS);
		check(memory.exposed, round);
	}
}

static void use_a_bad_key(int unused)
{
	target.rkey ^= 0x5500;
	expect(perform(IBV_WR_RDMA_WRITE, memory.message, 8), IBV_WC_REM_ACCESS_ERR);
}

static void write_a_word(int unused)
{
	const uint64_t word = 0x0102030405060708;
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(id->qp);
	struct ibv_wc wc;

	ibv_wr_start(qp);
	qp->wr_flags = IBV_SEND_SIGNALED;
	newer_operations_of(qp)->wr_atomic_write(qp, target.rkey, target.address, &word);
	MUST(ibv_wr_complete(qp));
	MUST(rdma_get_send_comp(id, &wc) != 1);
	expect(wc.status, IBV_WC_SUCCESS);
	expect(perform(IBV_WR_RDMA_READ, memory.exposed, sizeof(word)), IBV_WC_SUCCESS);
	if (memory.exposed[0] != word)
		errx(1, "the word is %#jx", (uintmax_t)memory.exposed[0]);
}

static long milliseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void write_until_cut_off(int unused)
{
	enum ibv_wc_status status;
	long start;

	do {
		usleep(1000);
		start = milliseconds();
	} while ((status = perform(IBV_WR_RDMA_WRITE, memory.message, 8)) == IBV_WC_SUCCESS);
	expect(status, IBV_WC_RETRY_EXC_ERR);
	printf("gave up after %ld ms\n", milliseconds() - start);
	exit(0);
}

static void idle(int unused)
{
	pause();
}

static const struct task {
	const char *name;
	void (*run)(int number);
	uint64_t operations; /* for the client's ibv_wr_*() calls */
} tasks[] = {
	{ "checked", move_checked_data },
	{ "late-receive", send_round },
	{ "bad-key", use_a_bad_key },
	{ "cut-off", write_until_cut_off },
	{ "idle", idle },
	{ "refused", NULL },
	{ "atomic-write", write_a_word, WITH_ATOMIC_WRITE },
};

static struct rdma_cm_id *create_endpoint(const char *address, int flags, uint64_t operations)
{
	struct rdma_addrinfo hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP };
	struct ibv_qp_init_attr init = { .cap = { 1, 1, 1, 1 }, .sq_sig_all = 1 };
	struct rdma_addrinfo *info;
	struct rdma_cm_id *endpoint;

	MUST(rdma_getaddrinfo(address, "7471", &hints, &info));
	MUST(rdma_create_ep(&endpoint, info, NULL, operations ? NULL : &init));
	rdma_freeaddrinfo(info);
	if (operations) {
		struct ibv_qp_init_attr_ex extended = { .cap = init.cap,
			                                .qp_type = IBV_QPT_RC,
			                                .sq_sig_all = 1,
			                                .comp_mask =
			                                        IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
			                                .send_ops_flags = operations };

		MUST(rdma_create_qp_ex(endpoint, &extended));
	}
	return endpoint;
}

static struct rdma_conn_param prepare(const void *words, uint8_t size)
{
	uint8_t timeout = 16; /* 268 ms */

	MUST(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1));
	mr = ibv_reg_mr(id->pd, &memory, sizeof(memory),
	                IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ);
	MUST(!mr);
	target = (struct target){ (uintptr_t)memory.exposed, mr->rkey };
	return (struct rdma_conn_param){
		words, size, 4, 4, .retry_count = 7, .rnr_retry_count = 7
	};
}

/* The other thread is busy with receives. */
static void *await_disconnection(void *unused)
{
	struct rdma_cm_event *event;

	MUST(rdma_get_cm_event(id->channel, &event));
	puts(rdma_event_str(event->event));
	exit(event->event != RDMA_CM_EVENT_DISCONNECTED || rdma_ack_cm_event(event));
}

static int serve(const char *address)
{
	struct rdma_cm_id *listener = create_endpoint(address, RAI_PASSIVE, 0);
	pthread_t thread;
	struct ibv_wc wc;

	MUST(rdma_listen(listener, 1));
	puts("listening");
	MUST(rdma_get_request(listener, &id));

	const struct task *task = &tasks[*(const uint8_t *)id->event->param.conn.private_data];
	struct rdma_conn_param parameters = prepare(&target, sizeof(target));

	if (!task->run)
		return rdma_reject(id, NULL, 0) || sleep(1);
	MUST(rdma_accept(id, &parameters));
	MUST(pthread_create(&thread, NULL, await_disconnection, NULL));
	if (task->run == send_round)
		sleep(1);
	for (uint64_t round = 0; rdma_post_recv(id, NULL, memory.message, CHUNK, mr) == 0 &&
	                         rdma_get_recv_comp(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS;
	     round++)
		check(memory.message, round);
	return pthread_join(thread, NULL);
}

static int run(const char *address, uint8_t choice, int number)
{
	id = create_endpoint(address, 0, tasks[choice].operations);

	struct rdma_conn_param parameters = prepare(&choice, 1);

	if (!tasks[choice].run)
		return rdma_connect(id, &parameters) == 0 || !id->event ||
		       id->event->status != REJECTED_BY_PROGRAM;
	MUST(rdma_connect(id, &parameters));
	memcpy(&target, id->event->param.conn.private_data, sizeof(target));
	puts("connected");
	tasks[choice].run(number);
	/* The server checks the last message before it hears of the end. */
	usleep(100000);
	return rdma_disconnect(id) != 0;
}

int main(int argc, char **argv)
{
	(void)setvbuf(stdout, NULL, _IOLBF, 0);
	if (argc == 2)
		return serve(argv[1]);
	for (uint8_t i = 0; argc > 2 && i < sizeof(tasks) / sizeof(*tasks); i++)
		if (strcmp(argv[2], tasks[i].name) == 0)
			return run(argv[1], i, argc > 3 ? (int)strtol(argv[3], NULL, 10) : 0);
	errx(2, "usage: transfer ADDRESS [TASK [N]]");
}
