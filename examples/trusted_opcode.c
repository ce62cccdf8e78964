/*
 * Tells sends from receives by the opcode, which a failed completion does not define. A send is
 * then taken for a receive, and has no buffer. Only --strict shows it. After ofiwg/libfabric#5653.
 */
#include "common.h"

struct buffer {
	int users;
};

struct request {
	struct buffer *buffer; /* of a receive; NULL for a send */
};

static void complete(struct request *request, const struct ibv_wc *wc)
{
#ifdef FIXED
	bool is_receive = request->buffer != NULL;
#else
	bool is_receive = wc->opcode & IBV_WC_RECV;
#endif

	if (is_receive)
		request->buffer->users--;
}

static int exchange(struct pair *pair)
{
	struct buffer buffer = { .users = 1 };
	struct request requests[] = { { &buffer }, { NULL } };
	struct ibv_wc wc;

	if (post_receive(&pair->host, pair->receiver, 0) || post_send(&pair->host, pair->sender, 1))
		return -1;
	for (int i = 0; i < 2; i++) {
		if (next_completion(&pair->host, &wc))
			return -1;
		complete(&requests[wc.wr_id], &wc);
		if (wc.status != IBV_WC_SUCCESS)
			return fail("a message");
	}
	return buffer.users;
}

int main(int argc, char **argv)
{
	struct pair pair;
	int error = 0;

	if (pair_open(&pair))
		return 1;
	for (int left = rounds_from(argc, argv); left > 0 && !error; left--)
		error = exchange(&pair);
	pair_close(&pair);
	return error ? 1 : 0;
}
