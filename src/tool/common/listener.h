/* How `status` and the report name an rdma_cm listener. */
#pragma once

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

#include "diag/stats_file.h"

struct listener_text {
	char address[INET6_ADDRSTRLEN];
	const char *port_space;
};

static inline struct listener_text listener_text_of(const struct stats_listener *listener)
{
	bool is_ipv4 = gid_is_ipv4(&listener->address);
	struct listener_text words = {
		.port_space = listener->port_space == RDMA_PS_TCP   ? "tcp"
		              : listener->port_space == RDMA_PS_UDP ? "udp"
		              : listener->port_space == RDMA_PS_IB  ? "ib"
		                                                    : "ipoib",
	};

	inet_ntop(is_ipv4 ? AF_INET : AF_INET6, listener->address.raw + (is_ipv4 ? 12 : 0),
	          words.address, sizeof(words.address));
	return words;
}
