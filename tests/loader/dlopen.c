/* loader_dlopen FILE: finds the verbs by version at run time, as NCCL does. */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <string.h>
#include <unistd.h>

#include "require.h"

#define LOOK_UP(library, name) ((__typeof__(&name))look_up(library, #name, "IBVERBS_1.1"))

static void *look_up(void *library, const char *name, const char *version)
{
	void *address = dlvsym(library, name, version);

	REQUIRE(address);
	return address;
}

static void check_other_files_are_left_alone(void)
{
	REQUIRE(dlopen(NULL, RTLD_NOW));
	REQUIRE(!dlopen("libibverbs.soon", RTLD_NOW));
	/* The first call of a path hook must not disturb the message. */
	REQUIRE(access("/", F_OK) == 0);

	const char *message = dlerror();

	REQUIRE(message && strstr(message, "libibverbs.soon"));
}

int main(int argc, char **argv)
{
	REQUIRE(argc == 2);
	check_other_files_are_left_alone();

	void *library = dlopen(argv[1], RTLD_NOW);

	REQUIRE(library);
	look_up(library, "ibv_event_type_str", "IBVERBS_1.1");
	look_up(library, "ibv_reg_mr_iova2", "IBVERBS_1.8");
	look_up(library, "ibv_reg_dmabuf_mr", "IBVERBS_1.12");
	look_up(library, "rdma_create_id", "RDMACM_1.0");

	struct ibv_device **list = LOOK_UP(library, ibv_get_device_list)(NULL);

	REQUIRE(list && list[0]);

	struct ibv_context *context = LOOK_UP(library, ibv_open_device)(list[0]);

	REQUIRE(context);
	puts(LOOK_UP(library, ibv_get_device_name)(list[0]));
	REQUIRE(LOOK_UP(library, ibv_close_device)(context) == 0);
	LOOK_UP(library, ibv_free_device_list)(list);
	return dlclose(library);
}
