/* Vendor libraries look behind our device for their own tables, and must find it is not theirs. */
#include <infiniband/efadv.h>
#include <infiniband/mlx5dv.h>

#include "use_device.h"

int main(void)
{
	struct ibv_context *context = open_first_device();
	struct mlx5dv_context_attr open_attr = { 0 };
	struct mlx5dv_context mlx5 = { 0 };
	struct efadv_device_attr efa = { 0 };

	REQUIRE(!mlx5dv_is_supported(context->device));
	REQUIRE(!mlx5dv_open_device(context->device, &open_attr));
	REQUIRE(mlx5dv_query_device(context, &mlx5) == EOPNOTSUPP);
	REQUIRE(efadv_query_device(context, &efa, sizeof(efa)) == EOPNOTSUPP);
	return ibv_close_device(context);
}
