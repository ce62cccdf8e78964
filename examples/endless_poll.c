/*
 * Trusts that every WR completes. Hardware that dies raises one event and completes nothing, so the
 * loop polls for ever. Only --strict shows it. After spdk/spdk#2786.
 */
#include "common.h"

static int wait_for_completion(struct host *host)
{
	struct ibv_wc wc;
	int count;

	do {
		count = ibv_poll_cq(host->cq, 1, &wc);
#ifdef FIXED
		if (count == 0 && host_is_dead(host))
			return fail("the device");
#endif
	} while (count == 0);
	return count < 0 || wc.status != IBV_WC_SUCCESS ? fail("a message") : 0;
}

int main(int argc, char **argv)
{
	struct pair pair;
	bool has_failed = false;

	if (pair_open(&pair))
		return 1;
	for (int left = rounds_from(argc, argv); left > 0 && !has_failed; left--)
		has_failed = post_receive(&pair.host, pair.receiver, 0) ||
		             post_send(&pair.host, pair.sender, 0) ||
		             wait_for_completion(&pair.host) || wait_for_completion(&pair.host);
	pair_close(&pair);
	return has_failed;
}
