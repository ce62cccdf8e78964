#pragma once

#include <infiniband/verbs.h>

#include "require.h"

static inline struct ibv_context *open_first_device(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);

	REQUIRE(list && list[0]);

	struct ibv_context *context = ibv_open_device(list[0]);

	REQUIRE(context);
	ibv_free_device_list(list);
	return context;
}

/* Goes through both exported and inline verbs, then prints the device's name. */
static inline void use_device(void)
{
	struct ibv_context *context = open_first_device();
	struct ibv_device_attr_ex device;
	struct ibv_port_attr port;
	struct ibv_wc wc;

	REQUIRE(ibv_query_device_ex(context, NULL, &device) == 0);
	REQUIRE(device.orig_attr.phys_port_cnt == 1);
	REQUIRE(ibv_query_port(context, 1, &port) == 0 && port.state == IBV_PORT_ACTIVE);

	struct ibv_cq *cq = ibv_create_cq(context, 4, NULL, NULL, 0);

	REQUIRE(cq && ibv_poll_cq(cq, 1, &wc) == 0);
	REQUIRE(ibv_destroy_cq(cq) == 0);
	puts(ibv_get_device_name(context->device));
	REQUIRE(fflush(stdout) == 0);
	REQUIRE(ibv_close_device(context) == 0);
}
