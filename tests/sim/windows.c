#include "windows.h"

#include "requests.h"

static bool window_create(struct end *end)
{
	struct window *window = &end->window;

	window->host = end->host;
	window->ibv.type = one_in(3) ? IBV_MW_TYPE_1 : IBV_MW_TYPE_2;
	if (!host_accepts(end->host, drv_mw_create(&end->host->pd, &window->mw, window->ibv.type),
	                  "allocate a window"))
		return false;
	window->ibv.handle = window->ibv.rkey = window->mw.key;
	return true;
}

void window_destroy(struct window *window)
{
	require(!window->mw.pd || !drv_mr_destroy(&window->mw), "a window cannot be freed");
	if (window->buffer)
		window_on_unbound(window);
	*window = (struct window){ 0 };
}

void window_on_bound(struct window *window)
{
	window->state = WINDOW_BOUND;
}

void window_on_unbound(struct window *window)
{
	window->state = WINDOW_UNBOUND;
	buffer_forbid(window->buffer, MAY_READ | MAY_WRITE);
}

static void make_bind(struct end *end, struct request *request)
{
	struct window *window = &end->window;
	struct region *region = region_for(end->pair, end->side);
	bool is_reliable = end->pair->type == IBV_QPT_RC;
	bool is_zero_based = is_reliable && window->ibv.type == IBV_MW_TYPE_2 && one_in(2);
	uint32_t length = 1 + below(MAX_SEND_BYTES);

	window->is_for_writing = !is_reliable || one_in(2);
	window->buffer = buffer_create(region, length, new_content(),
	                               window->is_for_writing ? MAY_WRITE : MAY_READ);
	if (!window->is_for_writing)
		buffer_fill(window->buffer);
	window->iova = is_zero_based ? 0 : buffer_iova(window->buffer);
	window->ibv.rkey = ibv_inc_rkey(window->ibv.rkey);
	request->region.lkey = region->mr.key;
	request->wr.bind_mw.bind_info = (struct ibv_mw_bind_info){
		.mr = &request->region,
		.addr = buffer_iova(window->buffer),
		.length = length,
		.mw_access_flags = (window->is_for_writing ? IBV_ACCESS_REMOTE_WRITE
		                                           : IBV_ACCESS_REMOTE_READ) |
		                   (is_zero_based ? IBV_ACCESS_ZERO_BASED : 0),
	};
	request->work->binds = true;
}

/* A READ that is asked again finds its window gone, and so does one that had not been served. */
static void begin_invalidation(struct end *owner, bool may_be_in_use)
{
	if (may_be_in_use || (world.disturbed_packets && !owner->window.is_for_writing))
		owner->pair->excuses = ANY_EXCUSE;
	owner->window.state = WINDOW_CHANGING;
}

bool window_change(struct end *end, struct request *request)
{
	struct window *window = &end->window;
	struct ibv_send_wr *wr = &request->wr;

	/* Device memory takes no window. */
	if (region_for(end->pair, end->side)->dm.bytes)
		return false;
	if (window->state == WINDOW_CHANGING || (!window->mw.pd && !window_create(end)))
		return false;
	if (window->state == WINDOW_UNBOUND)
		make_bind(end, request);
	else
		begin_invalidation(end, peer_of(end) && peer_of(end)->sends.count);
	window->state = WINDOW_CHANGING;
	request->work->window = window;
	/* A window of type 1 is invalidated by a bind with no length. */
	if (request->work->binds || window->ibv.type == IBV_MW_TYPE_1) {
		wr->opcode = IBV_WR_BIND_MW;
		wr->bind_mw.mw = &window->ibv;
		wr->bind_mw.rkey = window->ibv.rkey;
	} else {
		wr->opcode = IBV_WR_LOCAL_INV;
		wr->invalidate_rkey = window->ibv.rkey;
	}
	return true;
}

/* The key of a window that is no longer bound is kept for a while, to be refused. */
bool window_use_peers(struct end *end, struct request *request)
{
	struct window *window = peer_of(end) ? &peer_of(end)->window : NULL;

	if (!window || !window->buffer || window->state == WINDOW_CHANGING ||
	    (window->state == WINDOW_UNBOUND && !one_in(4)))
		return false;
	request_transfer(end, request,
	                 window->is_for_writing ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
	                 window->buffer);
	request->wr.wr.rdma.remote_addr = window->iova;
	request->wr.wr.rdma.rkey = window->ibv.rkey;
	request->work->shares_target = true;
	if (window->state == WINDOW_UNBOUND)
		request_is_refused(end, request);
	return true;
}

bool window_invalidate_peers(struct end *end, struct request *request)
{
	struct end *peer = peer_of(end);

	if (!peer || peer->window.state != WINDOW_BOUND || peer->window.ibv.type != IBV_MW_TYPE_2)
		return false;
	request_send(end, request, IBV_WR_SEND_WITH_INV);
	request->wr.invalidate_rkey = peer->window.ibv.rkey;
	request->wr.send_flags |= IBV_SEND_FENCE;
	begin_invalidation(peer, false);
	return true;
}
