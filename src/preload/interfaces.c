/*
 * For --lo-as-nic: hooks getifaddrs(). libfabric ignores loopback interfaces, so we clear
 * IFF_LOOPBACK when it is the caller.
 */
#include <ifaddrs.h>
#include <net/if.h>
#include <string.h>

#include "config/settings.h"
#include "os/stack.h"
#include "preload/next.h"
#include "util/base.h"

/*
 * Checks two frames, since a sanitizer's hook may be the direct caller. The verbs provider is
 * either part of libfabric.so or a plugin.
 */
static bool is_called_by_libfabric(void)
{
	struct stack stack;

	stack_capture(&stack);
	for (unsigned i = 0; i < min_u32(stack.depth, 2); i++) {
		struct stack_frame frame;

		if (stack_locate(stack.addresses[i], &frame) &&
		    (strstr(frame.module, "/libfabric.so") || strstr(frame.module, "-fi.so")))
			return true;
	}
	return false;
}

static bool must_hide_loopback(void)
{
	const struct settings *settings =
		getenv_nonempty(VARIABLE_LO_AS_NIC) && is_called_by_libfabric()
			? settings_of_process()
			: NULL;

	return settings && settings->shows_lo_as_nic;
}

EXPORT int getifaddrs(struct ifaddrs **all)
{
	int result = NEXT(getifaddrs)(all);

	if (result == 0 && must_hide_loopback())
		for (struct ifaddrs *one = *all; one; one = one->ifa_next)
			one->ifa_flags &= ~(unsigned)IFF_LOOPBACK;
	return result;
}
