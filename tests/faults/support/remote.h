/*
 * An endpoint in a second process, which does as the test says. Each call returns once it has been
 * carried out there, so that a test reads in the order that things happen.
 */
#pragma once

#include "harness/harness.h"

struct remote {
	struct peer process;
	struct address address;
	uint8_t *copy; /* of its buffer */
};

enum queue {
	SENDS,
	RECEIVES,
};

/* It starts with these rules, or with none for NULL. */
struct remote *remote_open(struct endpoint_options options, const char *rules);
/* Takes both QPs through RESET to RTS. */
void remote_connect(struct remote *far, struct endpoint *near);
/* With the same options as `near`, and connected to it. */
struct remote *remote_open_to(struct endpoint *near);

/* Each of these ends the remote process and frees `far`. */
void remote_close(struct remote *far);
void remote_expect_killed(struct remote *far);

/* For a post that its process may not survive. Only remote_expect_killed() may follow. */
void remote_post_last_send(struct remote *far, enum ibv_wr_opcode opcode, size_t length);
void remote_post_send(struct remote *far, enum ibv_wr_opcode opcode, uint64_t id, size_t length);
/* As post_receives(). */
void remote_post_receives(struct remote *far, uint64_t first_id, unsigned count);

/* Each is about the very next completion or event. */
#define remote_expect_wc(far, queue, id, status) \
	remote_expect_wc_at(far, queue, id, status, __FILE__, __LINE__)
#define remote_expect_success(far, queue, id) remote_expect_wc(far, queue, id, IBV_WC_SUCCESS)
#define remote_expect_flush(far, queue, id) remote_expect_wc(far, queue, id, IBV_WC_WR_FLUSH_ERR)
struct ibv_wc remote_expect_wc_at(struct remote *far, enum queue queue, uint64_t id,
                                  enum ibv_wc_status status, const char *file, int line);
void remote_expect_event(struct remote *far, enum ibv_event_type type);
void remote_expect_state(struct remote *far, enum ibv_qp_state state);
/* No completion and no event is waiting. */
void remote_expect_quiet(struct remote *far);
enum ibv_port_state remote_port_state(struct remote *far);

/* As fill() and memory_of(). The copy lasts until the next call. */
void remote_fill(struct remote *far, size_t length);
const uint8_t *remote_memory(struct remote *far, size_t length);

void remote_inject(struct remote *far, const char *rule);
void remote_heal(struct remote *far, const char *name);
bool remote_has_fired(struct remote *far, const char *name);
