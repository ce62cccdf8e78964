#include "support/support.h"

#include <shadownic.h>
#include <stdio.h>
#include <sys/mman.h>

enum {
	PATTERN = 7,
	PROBE_ID = 0xbeef,
};

void configure(const char *variable, const char *value)
{
	require(setenv(variable, value, 1) == 0);
}

void inject(const char *format, ...)
{
	char rule[256];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(rule, sizeof(rule), format, arguments);
	va_end(arguments);

	int error = shadownic_inject(rule);

	if (error)
		fail_now("cannot inject %s: %s", rule, strerror(error));
}

void heal(const char *name)
{
	assert_int_equal(shadownic_heal(name), 0);
}

bool has_fired(const char *name)
{
	int answer = shadownic_fired(name);

	require(answer != ENOSYS);
	return answer;
}

void expect_ms_since(uint64_t start_ns, unsigned ms)
{
	assert_in_range((now_ns() - start_ns) / 1000000, ms, UINT32_MAX);
}

struct endpoint_options short_timeout_options(enum ibv_qp_type type)
{
	struct endpoint_options options = endpoint_defaults(type);

	options.timeout = 10;
	return options;
}

enum ibv_port_state port_state(struct ibv_context *context)
{
	struct ibv_port_attr port;

	require(ibv_query_port(context, PORT, &port) == 0);
	return port.state;
}

void post_sends(const struct endpoint *near, enum ibv_wr_opcode opcode, uint64_t first_id,
                unsigned count)
{
	struct request *chain = zeroed(count, sizeof(*chain));

	for (unsigned i = 0; i < count; i++) {
		request_init(&chain[i], near, opcode, first_id + i, MESSAGE);
		chain[i].wr.next = i + 1 < count ? &chain[i + 1].wr : NULL;
	}
	request_post(near, chain);
	free(chain);
}

void post_receives(const struct endpoint *near, uint64_t first_id, unsigned count)
{
	for (unsigned i = 0; i < count; i++)
		post_recv(near, first_id + i, 0, near->options.size);
}

/* TSan cannot follow the other process, so only a verb orders our access with the device's. */
static void synchronize(const struct endpoint *near)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	(void)ibv_query_qp(near->qp, &attr, IBV_QP_STATE, &init);
}

void fill(const struct endpoint *near, size_t length)
{
	synchronize(near);
	memset(near->buffer, 0, near->options.size);
	pattern_fill(near->buffer, length, PATTERN);
	synchronize(near);
}

const uint8_t *memory_of(const struct endpoint *near)
{
	static uint8_t copy[64 * KIB];

	require(near->options.size <= sizeof(copy));
	synchronize(near);
	memcpy(copy, near->buffer, near->options.size);
	synchronize(near);
	return copy;
}

void expect_landed(const uint8_t *memory, size_t landed, size_t length)
{
	uint8_t *wanted = zeroed(length, 1);

	pattern_fill(wanted, landed, PATTERN);
	expect_bytes(memory, wanted, length);
	free(wanted);
}

void expect_own_event(const struct endpoint *near, enum ibv_event_type type)
{
	bool names_qp = type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_QP_REQ_ERR ||
	                type == IBV_EVENT_QP_ACCESS_ERR || type == IBV_EVENT_QP_LAST_WQE_REACHED;

	expect_event(near->context, type, names_qp ? near->qp : NULL);
}

void expect_cq_to_fail(struct ibv_cq *cq, struct ibv_qp *one, struct ibv_qp *other)
{
	const void *awaited[] = { cq, one, other };

	for (int left = other ? 3 : 2; left > 0; left--) {
		struct ibv_async_event event;
		size_t i = 0;

		require(await_event(cq->context, &event));
		while (awaited[i] != event.element.qp)
			require(++i < COUNT_OF(awaited));
		assert_int_equal(event.event_type, i ? IBV_EVENT_QP_FATAL : IBV_EVENT_CQ_ERR);
		awaited[i] = NULL;
		ibv_ack_async_event(&event);
	}
}

void expect_quiet(const struct endpoint *near)
{
	expect_no_wc(near->send_cq);
	expect_no_wc(near->recv_cq);
	expect_no_event(near->context);
}

void expect_both_quiet(const struct endpoint *near, struct remote *far)
{
	let_settle();
	expect_quiet(near);
	remote_expect_quiet(far);
}

void expect_send_arrives(const struct endpoint *near, struct remote *far)
{
	size_t header = near->options.type == IBV_QPT_UD ? GRH_BYTES : 0;

	fill(near, MESSAGE);
	remote_fill(far, 0);
	remote_post_receives(far, PROBE_ID, 1);
	post_send(near, IBV_WR_SEND, PROBE_ID, MESSAGE);
	expect_success(near->send_cq, PROBE_ID);
	assert_int_equal(remote_expect_success(far, RECEIVES, PROBE_ID).byte_len, header + MESSAGE);
	expect_landed(remote_memory(far, MTU) + header, MESSAGE, MTU - header);
}

void expect_far_to_time_out(struct remote *far)
{
	let_settle();
	remote_expect_quiet(far);
	remote_expect_state(far, IBV_QPS_RTS);
	remote_post_send(far, IBV_WR_RDMA_WRITE, PROBE_ID, MESSAGE);
	remote_expect_wc(far, SENDS, PROBE_ID, IBV_WC_RETRY_EXC_ERR);
	remote_expect_state(far, IBV_QPS_ERR);
}

void close_both(struct endpoint *near, struct remote *far)
{
	expect_both_quiet(near, far);
	remote_close(far);
	endpoint_close(near);
}

void close_dead(struct endpoint *near)
{
	assert_int_equal(ibv_destroy_qp(near->qp), EIO);
	assert_int_equal(ibv_destroy_cq(near->send_cq), EIO);
	assert_int_equal(ibv_dereg_mr(near->mr), EIO);
	assert_int_equal(ibv_dealloc_pd(near->pd), EIO);
	assert_int_equal(ibv_close_device(near->context), 0);
	require(!near->channel || ibv_destroy_comp_channel(near->channel) == 0);
	require(munmap(near->buffer, near->options.size) == 0);
	free(near);
}
