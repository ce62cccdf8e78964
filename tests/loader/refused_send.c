/* Traffic for the counters: one SEND that finds no receive, and its RNR NAK. */
#include "harness/harness.h"

int main(void)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);

	options.rnr_retry = 0;

	struct pair pair = pair_open(options);

	post_send(pair.sender, IBV_WR_SEND, 0, 100);
	expect_wc(pair.sender->send_cq, 0, IBV_WC_RNR_RETRY_EXC_ERR);
	pair_close(pair);
	return 0;
}
