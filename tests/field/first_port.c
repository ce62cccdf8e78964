/*
 * Always uses port 1. On an adapter with two ports and a cable only in the second, nothing works.
 * After ofiwg/libfabric#3428.
 */
#include "support/support.h"

static void choose_port(void)
{
	struct ibv_device_attr device;
	struct ibv_port_attr port;

	require(ibv_query_device(host.context, &device) == 0);
	for (; IS_FIXED && host.port < device.phys_port_cnt; host.port++) {
		require(ibv_query_port(host.context, host.port, &port) == 0);
		if (port.state == IBV_PORT_ACTIVE)
			break;
	}
	require(ibv_query_gid(host.context, host.port, host.gid_index, &host.gid) == 0);
}

int main(void)
{
	host_open();
	choose_port();

	struct endpoint writer = endpoint_open(4, NULL);
	struct endpoint target = endpoint_open(4, NULL);

	endpoints_connect(&writer, &target);
	require(post_write(&writer, 0, MESSAGE_SIZE, address_of(&target)) == 0);
	await_success(writer.cq);
	endpoint_close(&writer);
	endpoint_close(&target);
	host_close();
	return 0;
}
