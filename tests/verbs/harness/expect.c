#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <time.h>
#include <unistd.h>

#include "harness/harness.h"

#define NS_PER_MS UINT64_C(1000000)

enum {
	SETTLE_MS = 10
};

uint64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000 * NS_PER_MS + (uint64_t)now.tv_nsec;
}

void sleep_ms(unsigned ms)
{
	usleep(ms * 1000);
}

void let_settle(void)
{
	sleep_ms(SETTLE_MS);
}

static int deadline_ms(void)
{
	return (int)setting("TEST_DEADLINE_MS", 30000);
}

struct deadline deadline_start(void)
{
	return (struct deadline){ now_ns(), (uint64_t)deadline_ms() * NS_PER_MS };
}

/* On a busy machine a sleep ends sooner than a yield. */
bool deadline_wait(const struct deadline *deadline)
{
	uint64_t waited_ns = now_ns() - deadline->start_ns;

	if (waited_ns > NS_PER_MS / 50)
		usleep(20);
	return waited_ns < deadline->limit_ns;
}

static bool is_readable_within(int fd, int ms)
{
	int ready = poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, ms);

	require(ready >= 0);
	return ready;
}

bool is_readable(int fd)
{
	return is_readable_within(fd, 0);
}

bool await_readable(int fd)
{
	return is_readable_within(fd, deadline_ms());
}

void set_nonblocking(int fd)
{
	require(fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK) == 0);
}

enum ibv_qp_state state_of(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	require(ibv_query_qp(qp, &attr, IBV_QP_STATE, &init) == 0);
	return attr.qp_state;
}

bool await_wc(struct ibv_cq *cq, struct ibv_wc *wc)
{
	struct deadline deadline = deadline_start();
	int count;

	while ((count = ibv_poll_cq(cq, 1, wc)) == 0 && deadline_wait(&deadline))
		;
	require(count >= 0);
	return count;
}

bool await_event(struct ibv_context *context, struct ibv_async_event *event)
{
	if (!await_readable(context->async_fd))
		return false;
	require(ibv_get_async_event(context, event) == 0);
	return true;
}

struct ibv_wc expect_wc_at(struct ibv_cq *cq, uint64_t id, enum ibv_wc_status status,
                           const char *file, int line)
{
	struct ibv_wc wc;

	if (!await_wc(cq, &wc))
		fail_now("%s:%d: WR %" PRIu64 " never completed", file, line, id);
	if (wc.wr_id != id || wc.status != status)
		fail_now("%s:%d: got WR %" PRIu64 " with '%s' (vendor %#x), not WR %" PRIu64
		         " with '%s'",
		         file, line, wc.wr_id, ibv_wc_status_str(wc.status), wc.vendor_err, id,
		         ibv_wc_status_str(status));
	return wc;
}

void expect_event(struct ibv_context *context, enum ibv_event_type type, const void *element)
{
	struct ibv_async_event event;

	if (!await_event(context, &event))
		fail_now("the event '%s' never came", ibv_event_type_str(type));
	if (event.event_type != type)
		fail_now("got the event '%s', not '%s'", ibv_event_type_str(event.event_type),
		         ibv_event_type_str(type));
	require(!element || event.element.qp == element);
	ibv_ack_async_event(&event);
}

void expect_cq_event(struct ibv_cq *cq)
{
	struct ibv_cq *woken;
	void *cq_context;

	require(await_readable(cq->channel->fd));
	require(ibv_get_cq_event(cq->channel, &woken, &cq_context) == 0);
	require(woken == cq && cq_context == cq->cq_context);
	ibv_ack_cq_events(cq, 1);
}

void expect_state(struct ibv_qp *qp, enum ibv_qp_state state)
{
	struct deadline deadline = deadline_start();

	while (state_of(qp) != state)
		if (!deadline_wait(&deadline))
			fail_now("QP %u is in state %d, not %d", qp->qp_num, state_of(qp), state);
}

void expect_no_wc_at(struct ibv_cq *cq, const char *file, int line)
{
	struct ibv_wc wc;
	int count = ibv_poll_cq(cq, 1, &wc);

	require(count >= 0);
	if (count)
		fail_now("%s:%d: WR %" PRIu64 " should not have completed, but did with '%s'", file,
		         line, wc.wr_id, ibv_wc_status_str(wc.status));
}

void expect_no_event(struct ibv_context *context)
{
	struct ibv_async_event event;

	if (is_readable(context->async_fd) && await_event(context, &event))
		fail_now("got the event '%s', and expected none",
		         ibv_event_type_str(event.event_type));
}
