/* Waiting for what a device does. A deadline only ends a test that has already gone wrong. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

uint64_t now_ns(void);
void sleep_ms(unsigned ms);

struct deadline {
	uint64_t start_ns;
	uint64_t limit_ns;
};

struct deadline deadline_start(void);
/* Lets others run for a moment. Returns false once the time is up. */
bool deadline_wait(const struct deadline *deadline);

#define eventually(condition)                                                                      \
	do {                                                                                       \
		for (struct deadline until = deadline_start(); !(condition);)                      \
			if (!deadline_wait(&until))                                                \
				fail_now("%s:%d: never true: %s", __FILE__, __LINE__, #condition); \
	} while (0)

/* Waits before a check that something did not happen. */
void let_settle(void);

bool is_readable(int fd);
void set_nonblocking(int fd);
enum ibv_qp_state state_of(struct ibv_qp *qp);

/* These return false at the deadline. The event is not yet acknowledged. */
bool await_readable(int fd);
bool await_wc(struct ibv_cq *cq, struct ibv_wc *wc);
bool await_event(struct ibv_context *context, struct ibv_async_event *event);

/* Each is about the very next completion or event. Events are acknowledged. */
#define expect_wc(cq, id, status) expect_wc_at(cq, id, status, __FILE__, __LINE__)
#define expect_success(cq, id) expect_wc(cq, id, IBV_WC_SUCCESS)
#define expect_flush(cq, id) expect_wc(cq, id, IBV_WC_WR_FLUSH_ERR)
struct ibv_wc expect_wc_at(struct ibv_cq *cq, uint64_t id, enum ibv_wc_status status,
                           const char *file, int line);
/* `element` is the QP, CQ or SRQ that it must name, or NULL. */
void expect_event(struct ibv_context *context, enum ibv_event_type type, const void *element);
void expect_cq_event(struct ibv_cq *cq);
void expect_state(struct ibv_qp *qp, enum ibv_qp_state state);

/* These look once: see let_settle(). */
#define expect_no_wc(cq) expect_no_wc_at(cq, __FILE__, __LINE__)
void expect_no_wc_at(struct ibv_cq *cq, const char *file, int line);
void expect_no_event(struct ibv_context *context);
