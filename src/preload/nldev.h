/* The part of the kernel's RDMA netlink that describes devices and ports. */
#pragma once

#include <linux/netlink.h>

/*
 * Sends the replies to one request from the socket `fd` to itself. They say what sysfs says. Any
 * request that would change something, or list resources, gets EOPNOTSUPP.
 */
void nldev_answer(int fd, const struct nlmsghdr *request);
