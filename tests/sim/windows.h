/* A QP's memory window: bound, used by the peer, invalidated from either side, and bound again. */
#pragma once

#include "model.h"

struct end;
struct request;
struct work;

enum window_state {
	WINDOW_UNBOUND,
	WINDOW_BOUND,
	WINDOW_CHANGING, /* for the rest of the QP's life, unless that WR succeeds */
};

struct window {
	struct drv_mr mw; /* made when first needed */
	struct ibv_mw ibv;
	struct host *host;
	enum window_state state;
	struct buffer *buffer; /* of the latest bind */
	uint64_t iova;
	bool is_for_writing;
};

/* Each makes `request` a WR of that end's, or returns false if the window is not ready for one. */
bool window_change(struct end *end, struct request *request);
bool window_use_peers(struct end *end, struct request *request);
bool window_invalidate_peers(struct end *end, struct request *request);

/* The program has seen a bind or an invalidation take effect. */
void window_on_bound(struct window *window);
void window_on_unbound(struct window *window);

void window_destroy(struct window *window);
