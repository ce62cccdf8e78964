/*
 * Replaces its QPs after an error and carries on, but only stops the old ones. Each outage costs it
 * two QPs. After kvcache-ai/Mooncake#3299.
 */
#include "common.h"

static int retire(struct ibv_qp **qp)
{
#ifdef FIXED
	int error = ibv_destroy_qp(*qp);
#else
	int error = move_qp(*qp, IBV_QPS_RESET);
#endif

	if (!error)
		*qp = NULL;
	return error;
}

static int reconnect(struct pair *pair)
{
	if (retire(&pair->sender) || retire(&pair->receiver))
		return -1;
	pair->sender = create_qp(&pair->host);
	pair->receiver = create_qp(&pair->host);
	if (!pair->sender || !pair->receiver)
		return fail("creating the QPs");
	return connect_qp(pair->sender, pair->receiver->qp_num, pair->host.gid) ||
	       connect_qp(pair->receiver, pair->sender->qp_num, pair->host.gid);
}

int main(int argc, char **argv)
{
	struct pair pair;
	bool has_failed = false;

	if (pair_open(&pair))
		return 1;
	for (int left = rounds_from(argc, argv); left > 0 && !has_failed; left--)
		has_failed = pair_exchange(&pair) && (reconnect(&pair) || pair_exchange(&pair));
	pair_close(&pair);
	return has_failed;
}
