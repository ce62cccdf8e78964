/*
 * Sends datagrams to an IPv4 address, and leaves as soon as the last has completed.
 * Usage: datagrams ADDRESS COUNT close|exit
 */
#include <arpa/inet.h>
#include <stdlib.h>

#include "harness/harness.h"

int main(int argc, char **argv)
{
	static struct endpoint *endpoint;
	struct address target = { .gid.raw = { [10] = 0xff, 0xff }, .qpn = 1024 };

	require(argc == 4 && inet_pton(AF_INET, argv[1], &target.gid.raw[12]) == 1);
	endpoint = endpoint_open(endpoint_defaults(IBV_QPT_UD));
	endpoint_bring_to(endpoint, target, IBV_QPS_RTS);
	for (uint64_t id = 0; id < strtoul(argv[2], NULL, 10); id++) {
		post_send(endpoint, IBV_WR_SEND, id, KIB);
		expect_success(endpoint->send_cq, id);
	}
	if (strcmp(argv[3], "close") == 0)
		endpoint_close(endpoint);
	return 0;
}
