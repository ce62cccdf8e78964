/* XRC: domains, SRQs that requests name, and receive QPs with several handles. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "harness/harness.h"

enum {
	DEPTH = 64
};

/* An XRC SRQ with a PD, a CQ and a buffer of its own. */
struct target {
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	struct ibv_mr *mr;
	uint8_t *buffer;
	uint32_t number;
};

/* The endpoints' QPs are an XRC send QP and an XRC receive QP. */
struct connection {
	struct endpoint *sender;
	struct endpoint *receiver;
	struct ibv_xrcd *xrcd;
	struct target targets[2];
};

static struct ibv_xrcd *try_open_domain(struct ibv_context *context, int fd, int flags)
{
	struct ibv_xrcd_init_attr init = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = fd,
		.oflags = flags,
	};

	return ibv_open_xrcd(context, &init);
}

static struct ibv_xrcd *open_domain(struct ibv_context *context, int fd)
{
	struct ibv_xrcd *xrcd = try_open_domain(context, fd, O_CREAT);

	require(xrcd);
	return xrcd;
}

static struct ibv_qp *try_open_qp(struct ibv_xrcd *xrcd, uint32_t qpn)
{
	struct ibv_qp_open_attr attr = {
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
		.qp_num = qpn,
		.xrcd = xrcd,
		.qp_type = IBV_QPT_XRC_RECV,
	};

	return ibv_open_qp(xrcd->context, &attr);
}

static void create_srq(struct target *target, struct ibv_xrcd *xrcd)
{
	struct ibv_srq_init_attr_ex init = {
		.attr = { .max_wr = DEPTH, .max_sge = 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
		             IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.pd = target->pd,
		.xrcd = xrcd,
		.cq = target->cq,
	};

	target->srq = ibv_create_srq_ex(xrcd->context, &init);
	require(target->srq && ibv_get_srq_num(target->srq, &target->number) == 0);
}

static struct target target_open(struct ibv_xrcd *xrcd)
{
	struct target target = { .pd = ibv_alloc_pd(xrcd->context),
		                 .cq = ibv_create_cq(xrcd->context, DEPTH, NULL, NULL, 0),
		                 .buffer = map_memory(MIB) };

	require(target.pd && target.cq);
	target.mr = ibv_reg_mr(target.pd, target.buffer, MIB, FULL_ACCESS);
	require(target.mr);
	create_srq(&target, xrcd);
	return target;
}

static void target_close(struct target *target)
{
	require(ibv_destroy_srq(target->srq) == 0 && ibv_destroy_cq(target->cq) == 0);
	require(ibv_dereg_mr(target->mr) == 0 && ibv_dealloc_pd(target->pd) == 0);
	require(munmap(target->buffer, MIB) == 0);
}

static void post_to(const struct target *target, uint64_t id, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)target->buffer, length, target->mr->lkey };
	struct ibv_recv_wr wr = { .wr_id = id, .sg_list = &sge, .num_sge = 1 }, *bad;

	assert_int_equal(ibv_post_srq_recv(target->srq, &wr, &bad), 0);
}

static struct endpoint *open_endpoint(void)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);

	options.size = MIB;
	return endpoint_open(options);
}

static void replace_qp(struct endpoint *endpoint, struct ibv_qp_init_attr_ex *init)
{
	require(!endpoint->qp || ibv_destroy_qp(endpoint->qp) == 0);
	endpoint->qp = ibv_create_qp_ex(endpoint->context, init);
	require(endpoint->qp);
	endpoint->local.qpn = endpoint->qp->qp_num;
}

static struct endpoint *open_sender(void)
{
	struct endpoint *sender = open_endpoint();
	struct ibv_qp_init_attr_ex init = {
		.qp_type = IBV_QPT_XRC_SEND,
		.send_cq = sender->send_cq,
		.cap = { .max_send_wr = DEPTH, .max_send_sge = 1 },
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = sender->pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_READ,
	};

	replace_qp(sender, &init);
	return sender;
}

static void become_receiver(struct endpoint *receiver, struct ibv_xrcd *xrcd)
{
	replace_qp(receiver, &(struct ibv_qp_init_attr_ex){ .qp_type = IBV_QPT_XRC_RECV,
	                                                    .comp_mask = IBV_QP_INIT_ATTR_XRCD,
	                                                    .xrcd = xrcd });
}

static struct connection connection_open(int fd)
{
	struct connection c = { .sender = open_sender(), .receiver = open_endpoint() };

	c.xrcd = open_domain(c.receiver->context, fd);
	become_receiver(c.receiver, c.xrcd);
	for (size_t i = 0; i < COUNT_OF(c.targets); i++)
		c.targets[i] = target_open(c.xrcd);
	endpoints_connect(c.sender, c.receiver);
	return c;
}

static void destroy_receive_qp(struct connection *c)
{
	require(!c->receiver->qp || ibv_destroy_qp(c->receiver->qp) == 0);
	c->receiver->qp = NULL;
}

static void connection_close(struct connection *c)
{
	for (size_t i = 0; i < COUNT_OF(c->targets); i++)
		target_close(&c->targets[i]);
	destroy_receive_qp(c);
	require(ibv_close_xrcd(c->xrcd) == 0);
	pair_close((struct pair){ c->sender, c->receiver });
}

static void aim_at(struct request *request, const struct endpoint *sender,
                   const struct target *target, enum ibv_wr_opcode opcode, size_t length)
{
	request_init(request, sender, opcode, opcode, length);
	request_aim(request, (uintptr_t)target->buffer, target->mr->rkey);
	request->wr.qp_type.xrc.remote_srqn = target->number;
}

/* Its wr_id is its opcode. */
static void request_of(const struct endpoint *sender, const struct target *target,
                       enum ibv_wr_opcode opcode, size_t length)
{
	struct request request;

	aim_at(&request, sender, target, opcode, length);
	request_post(sender, &request);
}

static void expect_message(const struct connection *c, const struct target *target, uint32_t length)
{
	pattern_fill(c->sender->buffer, length, length);
	post_to(target, length, length);
	request_of(c->sender, target, IBV_WR_SEND, length);
	expect_success(c->sender->send_cq, IBV_WR_SEND);

	struct ibv_wc wc = expect_success(target->cq, length);

	assert_int_equal(wc.byte_len, length);
	assert_int_equal(wc.qp_num, c->receiver->local.qpn);
	expect_pattern(target->buffer, length, length);
}

static void each_send_completes_on_the_srq_that_it_names(void **state)
{
	struct connection c = connection_open(-1);

	for (uint32_t length = 1, i = 0; length <= MIB; length *= 2, i++) {
		expect_message(&c, &c.targets[i % 2], length);
		expect_no_wc(c.targets[0].cq);
		expect_no_wc(c.targets[1].cq);
	}
	connection_close(&c);
}

static void one_sided_requests_use_the_pd_of_the_srq(void **state)
{
	struct connection c = connection_open(-1);
	struct request request;

	for (uint64_t round = 0; round < 20; round++) {
		const struct target *target = &c.targets[round % 2];

		pattern_fill(c.sender->buffer, 64 * KIB, round);
		request_of(c.sender, target, IBV_WR_RDMA_WRITE, 64 * KIB);
		expect_success(c.sender->send_cq, IBV_WR_RDMA_WRITE);
		expect_pattern(target->buffer, 64 * KIB, round);
	}
	post_to(&c.targets[0], 7, 0);
	request_of(c.sender, &c.targets[0], IBV_WR_RDMA_WRITE_WITH_IMM, 8);
	expect_success(c.sender->send_cq, IBV_WR_RDMA_WRITE_WITH_IMM);
	assert_int_equal(expect_success(c.targets[0].cq, 7).opcode, IBV_WC_RECV_RDMA_WITH_IMM);

	memcpy(c.targets[1].buffer, &(uint64_t){ 41 }, sizeof(uint64_t));
	request_of(c.sender, &c.targets[1], IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
	expect_success(c.sender->send_cq, IBV_WR_ATOMIC_FETCH_AND_ADD);
	expect_bytes(c.sender->buffer, &(uint64_t){ 41 }, sizeof(uint64_t));
	expect_bytes(c.targets[1].buffer, &(uint64_t){ 42 }, sizeof(uint64_t));

	aim_at(&request, c.sender, &c.targets[0], IBV_WR_RDMA_WRITE, 8);
	request.wr.qp_type.xrc.remote_srqn = c.targets[1].number;
	request_post(c.sender, &request);
	expect_wc(c.sender->send_cq, IBV_WR_RDMA_WRITE, IBV_WC_REM_ACCESS_ERR);
	expect_event(c.receiver->context, IBV_EVENT_QP_ACCESS_ERR, c.receiver->qp);
	connection_close(&c);
}

/* The second READ is accepted before the first is answered. */
static void a_batch_reads_through_two_srqs(void **state)
{
	struct connection c = connection_open(-1);
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(c.sender->qp);

	ibv_wr_start(qp);
	for (size_t i = 0; i < 2; i++) {
		pattern_fill(c.targets[i].buffer, 256 * KIB, i);
		qp->wr_id = i;
		qp->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_rdma_read(qp, c.targets[i].mr->rkey, (uintptr_t)c.targets[i].buffer);
		ibv_wr_set_xrc_srqn(qp, c.targets[i].number);
		ibv_wr_set_sge(qp, c.sender->mr->lkey, c.sender->local.iova + i * 256 * KIB,
		               256 * KIB);
	}
	assert_int_equal(ibv_wr_complete(qp), 0);
	for (size_t i = 0; i < 2; i++) {
		expect_success(c.sender->send_cq, i);
		expect_pattern(c.sender->buffer + i * 256 * KIB, 256 * KIB, i);
	}
	connection_close(&c);
}

static void expect_invalid_request(struct connection *c, const struct target *target)
{
	request_of(c->sender, target, IBV_WR_SEND, 8);
	expect_wc(c->sender->send_cq, IBV_WR_SEND, IBV_WC_REM_INV_REQ_ERR);
	expect_event(c->receiver->context, IBV_EVENT_QP_REQ_ERR, c->receiver->qp);
}

static void an_srq_of_another_domain_is_an_invalid_request(void **state)
{
	struct connection c = connection_open(-1);
	struct ibv_xrcd *other = open_domain(c.receiver->context, -1);
	struct target foreign = target_open(other);

	post_to(&foreign, 1, 8);
	expect_invalid_request(&c, &foreign);
	expect_no_wc(foreign.cq);
	target_close(&foreign);
	require(ibv_close_xrcd(other) == 0);
	connection_close(&c);
}

static void destroying_an_srq_drops_its_completions_and_its_number(void **state)
{
	struct connection c = connection_open(-1);
	struct target old = c.targets[0];

	post_to(&old, 1, 8);
	request_of(c.sender, &old, IBV_WR_SEND, 8);
	expect_success(c.sender->send_cq, IBV_WR_SEND);
	create_srq(&c.targets[0], c.xrcd);
	require(ibv_destroy_srq(old.srq) == 0);
	expect_no_wc(old.cq);
	expect_message(&c, &c.targets[0], 100);
	expect_invalid_request(&c, &old);
	connection_close(&c);
}

static void a_completion_outlives_its_receive_qp(void **state)
{
	struct connection c = connection_open(-1);

	post_to(&c.targets[0], 1, 8);
	post_to(&c.targets[0], 2, 8);
	request_of(c.sender, &c.targets[0], IBV_WR_SEND, 8);
	expect_success(c.sender->send_cq, IBV_WR_SEND);
	destroy_receive_qp(&c);
	expect_success(c.targets[0].cq, 1);
	expect_no_wc(c.targets[0].cq);
	connection_close(&c);
}

static void a_short_receive_fails_on_the_cq_of_its_srq(void **state)
{
	struct connection c = connection_open(-1);

	post_to(&c.targets[1], 1, 8);
	post_to(&c.targets[1], 2, 8);
	request_of(c.sender, &c.targets[1], IBV_WR_SEND, 9);
	expect_wc(c.sender->send_cq, IBV_WR_SEND, IBV_WC_REM_INV_REQ_ERR);
	expect_wc(c.targets[1].cq, 1, IBV_WC_LOC_LEN_ERR);
	expect_state(c.receiver->qp, IBV_QPS_ERR);
	expect_no_wc(c.targets[1].cq);
	connection_close(&c);
}

enum {
	LONG_READS = 15
};

/* The responses to the READs overfill the ring of this stopped process, so the NAK must wait. */
static void read_then_send_too_much(struct peer *parent)
{
	struct endpoint *sender = open_sender();
	struct request requests[LONG_READS + 1];
	struct ibv_mr mr;
	struct target target;

	endpoint_connect_peer(sender, parent);
	peer_read(parent, &target, sizeof(target));
	peer_read(parent, &mr, sizeof(mr));
	target.mr = &mr;
	aim_at(&requests[LONG_READS], sender, &target, IBV_WR_SEND, 9);
	for (int i = 0; i < LONG_READS; i++) {
		aim_at(&requests[i], sender, &target, IBV_WR_RDMA_READ, MIB);
		requests[i].wr.next = &requests[i + 1].wr;
	}
	request_post(sender, requests);
	require(raise(SIGSTOP) == 0);
	for (int i = 0; i < LONG_READS; i++)
		expect_success(sender->send_cq, IBV_WR_RDMA_READ);
	expect_wc(sender->send_cq, IBV_WR_SEND, IBV_WC_REM_INV_REQ_ERR);
}

static void an_srq_may_be_destroyed_before_its_short_receive_has_failed(void **state)
{
	struct peer peer = peer_start(read_then_send_too_much, NULL);
	struct endpoint *receiver = open_endpoint();
	struct ibv_xrcd *xrcd = open_domain(receiver->context, -1);
	struct target target = target_open(xrcd);

	become_receiver(receiver, xrcd);
	post_to(&target, 1, 8);
	endpoint_connect_peer(receiver, &peer);
	peer_write(&peer, &target, sizeof(target));
	peer_write(&peer, target.mr, sizeof(*target.mr));
	peer_await_stop(&peer);
	let_settle();
	assert_int_equal(ibv_destroy_srq(target.srq), 0);
	peer_continue(&peer);
	peer_finish(&peer);
	expect_state(receiver->qp, IBV_QPS_ERR);
	expect_no_wc(target.cq);
}

/* The rule stops the receive QP just after it has taken a receive. */
static struct connection stop_with_a_receive(const char *rule)
{
	require(setenv("SHADOWNIC_FAULT", rule, 1) == 0);

	struct connection c = connection_open(-1);

	post_to(&c.targets[1], 1, 8);
	post_to(&c.targets[1], 2, 8);
	request_of(c.sender, &c.targets[1], IBV_WR_SEND, 8);
	expect_wc(c.sender->send_cq, IBV_WR_SEND, IBV_WC_RETRY_EXC_ERR);
	return c;
}

static void expect_one_flush(struct connection *c)
{
	assert_int_equal(expect_flush(c->targets[1].cq, 1).qp_num, c->receiver->local.qpn);
	destroy_receive_qp(c);
	expect_no_wc(c->targets[1].cq);
	connection_close(c);
}

static void a_failed_qp_flushes_the_receive_that_it_took(void **state)
{
	struct connection c = stop_with_a_receive("qp-fatal,op=recv");

	expect_event(c.receiver->context, IBV_EVENT_QP_FATAL, c.receiver->qp);
	expect_one_flush(&c);
}

static void a_destroyed_qp_flushes_the_receive_that_it_took(void **state)
{
	struct connection c = stop_with_a_receive("qp-stall,op=recv");

	expect_no_wc(c.targets[1].cq);
	destroy_receive_qp(&c);
	expect_one_flush(&c);
}

static void an_empty_srq_makes_the_sender_wait(void **state)
{
	struct connection c = connection_open(-1);

	post_to(&c.targets[0], 1, 8);
	request_of(c.sender, &c.targets[1], IBV_WR_SEND, 8);
	let_settle();
	expect_no_wc(c.sender->send_cq);
	post_to(&c.targets[1], 2, 8);
	expect_success(c.sender->send_cq, IBV_WR_SEND);
	expect_success(c.targets[1].cq, 2);
	expect_no_wc(c.targets[0].cq);
	connection_close(&c);
}

static struct endpoint *open_of_type(enum ibv_qp_type type)
{
	struct endpoint *endpoint = type == IBV_QPT_XRC_SEND ? open_sender() : open_endpoint();

	if (type == IBV_QPT_XRC_RECV)
		become_receiver(endpoint, open_domain(endpoint->context, -1));
	endpoint->options.timeout = 8;
	return endpoint;
}

/* The requester's type, and then the responder's. */
static const enum ibv_qp_type mismatches[][2] = {
	{ IBV_QPT_XRC_SEND, IBV_QPT_RC },
	{ IBV_QPT_XRC_SEND, IBV_QPT_XRC_SEND },
	{ IBV_QPT_RC, IBV_QPT_XRC_SEND },
	{ IBV_QPT_RC, IBV_QPT_XRC_RECV },
};

static void respond_with_the_wrong_type(struct peer *parent)
{
	for (size_t i = 0; i < COUNT_OF(mismatches); i++)
		endpoint_connect_peer(open_of_type(mismatches[i][1]), parent);
	pause();
}

/* Direct placement must not let a WRITE through either. */
static void qps_of_the_wrong_types_do_not_answer(void **state)
{
	require(setenv("SHADOWNIC_DIRECT", "always", 1) == 0);

	struct peer peer = peer_start(respond_with_the_wrong_type, NULL);

	for (size_t i = 0; i < COUNT_OF(mismatches); i++) {
		struct endpoint *requester = open_of_type(mismatches[i][0]);

		endpoint_connect_peer(requester, &peer);
		post_send(requester, IBV_WR_RDMA_WRITE, 1, 64 * KIB);
		expect_wc(requester->send_cq, 1, IBV_WC_RETRY_EXC_ERR);
		endpoint_close(requester);
	}
	peer_kill(&peer);
}

static void each_half_refuses_the_wrs_that_it_has_no_queue_for(void **state)
{
	struct connection c = connection_open(-1);

	for (int is_in_error = 0; is_in_error < 2; is_in_error++) {
		assert_int_equal(try_recv(c.sender, 1, NULL, 0), EINVAL);
		assert_int_equal(try_recv(c.receiver, 1, NULL, 0), EINVAL);
		assert_int_equal(try_send(c.receiver, IBV_WR_SEND, 1, 8), EINVAL);
		move_qp(c.sender->qp, IBV_QPS_ERR);
		move_qp(c.receiver->qp, IBV_QPS_ERR);
	}
	request_of(c.sender, &c.targets[0], IBV_WR_SEND, 8);
	expect_flush(c.sender->send_cq, IBV_WR_SEND);
	connection_close(&c);
}

static void what_xrc_uses_is_busy(void **state)
{
	struct connection c = connection_open(-1);
	struct ibv_qp_init_attr init = endpoint_qp_attributes(c.receiver);

	assert_int_equal(ibv_destroy_cq(c.targets[0].cq), EBUSY);
	assert_int_equal(ibv_close_xrcd(c.xrcd), EBUSY);
	destroy_receive_qp(&c);
	assert_int_equal(ibv_close_xrcd(c.xrcd), EBUSY);
	init.srq = c.targets[0].srq;
	expect_refusal(ibv_create_qp(c.receiver->pd, &init), EINVAL);
	require(ibv_close_device(c.receiver->context) == 0);
	endpoint_close(c.sender);
	free(c.receiver);
}

static int temporary_file(void)
{
	int fd = memfd_create("domain", MFD_CLOEXEC);

	require(fd >= 0);
	return fd;
}

static void a_file_names_one_domain_in_every_context(void **state)
{
	int fd = temporary_file();
	struct ibv_context *context = open_device(0);

	expect_refusal(try_open_domain(context, fd, 0), EAGAIN);
	expect_refusal(try_open_domain(context, -2, O_CREAT), EBADF);

	struct connection c = connection_open(fd);

	expect_refusal(try_open_domain(context, fd, O_CREAT | O_EXCL), EINVAL);

	struct ibv_xrcd *xrcd = try_open_domain(context, fd, 0);

	require(xrcd);

	struct target target = target_open(xrcd);

	expect_message(&c, &target, 100);
	connection_close(&c);
	target_close(&target);
	require(ibv_close_xrcd(xrcd) == 0);
	expect_refusal(try_open_domain(context, fd, 0), EAGAIN);
	require(ibv_close_device(context) == 0);
}

static void a_receive_qp_lasts_until_its_last_handle_is_destroyed(void **state)
{
	int fd = temporary_file();
	struct connection c = connection_open(fd);
	uint32_t qpn = c.receiver->local.qpn;
	struct ibv_context *context = open_device(0);
	struct ibv_xrcd *xrcd = open_domain(context, fd);
	struct ibv_qp *handles[] = { try_open_qp(xrcd, qpn), try_open_qp(c.xrcd, qpn) };
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	require(handles[0] && handles[1]);
	expect_refusal(try_open_qp(open_domain(context, -1), qpn), EINVAL);
	destroy_receive_qp(&c);
	require(ibv_query_qp(handles[0], &attr, IBV_QP_STATE | IBV_QP_AV, &init) == 0);
	assert_int_equal(attr.qp_state, IBV_QPS_RTS);
	expect_bytes(&attr.ah_attr.grh.dgid, &c.sender->local.gid, sizeof(union ibv_gid));
	expect_message(&c, &c.targets[0], 100);

	post_send(c.sender, IBV_WR_SEND, 1, 8);
	expect_wc(c.sender->send_cq, 1, IBV_WC_REM_INV_REQ_ERR);
	for (size_t i = 0; i < COUNT_OF(handles); i++) {
		expect_event(handles[i]->context, IBV_EVENT_QP_REQ_ERR, handles[i]);
		require(ibv_destroy_qp(handles[i]) == 0);
	}
	expect_refusal(try_open_qp(xrcd, qpn), EINVAL);
	require(ibv_close_device(context) == 0);
	connection_close(&c);
}

static void hold_domain(struct peer *parent)
{
	char path[64];

	peer_read(parent, path, sizeof(path));
	open_domain(open_device(0), open(path, O_RDONLY | O_CLOEXEC));
	peer_meet(parent);
	pause();
}

static void a_second_process_is_refused_until_the_first_is_gone(void **state)
{
	char path[64] = "./xrc-XXXXXX";
	int fd = mkstemp(path);
	struct peer peer = peer_start(hold_domain, NULL);
	struct ibv_context *context = open_device(0);

	require(fd >= 0);
	peer_write(&peer, path, sizeof(path));
	peer_meet(&peer);
	require(unlink(path) == 0);
	expect_refusal(try_open_domain(context, fd, O_CREAT), EOPNOTSUPP);
	expect_refusal(try_open_domain(context, fd, 0), EOPNOTSUPP);
	expect_refusal(try_open_domain(context, fd, O_CREAT | O_EXCL), EINVAL);
	require(ibv_close_xrcd(open_domain(context, temporary_file())) == 0);
	peer_kill(&peer);
	require(ibv_close_xrcd(open_domain(context, fd)) == 0);
	require(ibv_close_device(context) == 0);
}

static void *open_target_on_this_thread(void *argument)
{
	struct connection *c = argument;

	target_close(&c->targets[1]);
	c->targets[1] = target_open(c->xrcd);
	return NULL;
}

/* Another thread's CQ is on another engine, where there is a CPU for one. */
static void an_srq_may_have_the_cq_of_another_thread(void **state)
{
	struct connection c = connection_open(-1);

	thread_finish(thread_start(open_target_on_this_thread, &c));
	for (uint32_t length = 1; length < 200; length++)
		expect_message(&c, &c.targets[length % 2], length);
	connection_close(&c);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_send_completes_on_the_srq_that_it_names),
		cmocka_unit_test(one_sided_requests_use_the_pd_of_the_srq),
		cmocka_unit_test(a_batch_reads_through_two_srqs),
		cmocka_unit_test(an_srq_of_another_domain_is_an_invalid_request),
		cmocka_unit_test(destroying_an_srq_drops_its_completions_and_its_number),
		cmocka_unit_test(a_completion_outlives_its_receive_qp),
		cmocka_unit_test(a_short_receive_fails_on_the_cq_of_its_srq),
		cmocka_unit_test(an_srq_may_be_destroyed_before_its_short_receive_has_failed),
		cmocka_unit_test(a_failed_qp_flushes_the_receive_that_it_took),
		cmocka_unit_test(a_destroyed_qp_flushes_the_receive_that_it_took),
		cmocka_unit_test(an_empty_srq_makes_the_sender_wait),
		cmocka_unit_test(qps_of_the_wrong_types_do_not_answer),
		cmocka_unit_test(each_half_refuses_the_wrs_that_it_has_no_queue_for),
		cmocka_unit_test(what_xrc_uses_is_busy),
		cmocka_unit_test(a_file_names_one_domain_in_every_context),
		cmocka_unit_test(a_receive_qp_lasts_until_its_last_handle_is_destroyed),
		cmocka_unit_test(a_second_process_is_refused_until_the_first_is_gone),
		cmocka_unit_test(an_srq_may_have_the_cq_of_another_thread),
	};

	return run_tests_apart(argc, argv, tests);
}
