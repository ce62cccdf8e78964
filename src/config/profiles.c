/*
 * The named profiles, as keys of --device. docs/profiles.md gives the source of each value. A limit
 * is left out if the adapter's is at least the device model's.
 */
#include "config/adapter.h"

/* All four are on Ethernet with an MTU of 1500, and their peers are behind a router. */
#define ON_ROUTED_ETHERNET "mtu=1024,routed=yes,"

const struct profile profiles[PROFILE_COUNT] = {
	{ "default", "All that shadownic has", "" },
	{ "connectx", "NVIDIA ConnectX-5 and later (mlx5)",
	  ON_ROUTED_ETHERNET "gid-tbl-len=255,gids=link-local-v1+link-local+ipv4-v1+ipv4,"
	                     "max-cqe=4194303,max-srq-wr=32767,"
	                     "srq-resize=no,atomic-write=no,flush=no" },
	{ "e810", "Intel E810 in RoCE mode (irdma)",
	  ON_ROUTED_ETHERNET
	  "gid-tbl-len=32,gids=link-local+ipv4,"
	  "max-qp=4092,max-cq=8189,max-pd=262141,max-ah=131072,max-qp-wr=8127,"
	  "max-sge=6,max-sge-rd=6,max-inline=101,max-cqe=1048574,"
	  "max-qp-rd-atom=8,max-qp-init-rd-atom=8,max-mr-size=0x200000000000,"
	  "uc=no,xrc=no,srq=no,srq-resize=no,atomics=no,atomic-write=no,flush=no,"
	  "odp=no,device-memory=no,timestamps=no,qp-ex=no,thread-domains=no,"
	  "parent-domains=no,bind-sets-rkey=yes,short-receive-fails=yes" },
	{ "mana", "Microsoft Azure Network Adapter",
	  ON_ROUTED_ETHERNET "gid-tbl-len=16,gids=link-local+ipv4,max-msg-sz=16777216,"
	                     "uc=no,ud=no,xrc=no,srq=no,srq-resize=no,cq-resize=no,atomics=no,"
	                     "atomic-write=no,flush=no,windows=no,invalidate=no,rereg=no,odp=no,"
	                     "device-memory=no,multicast=no,timestamps=no,solicited-only=no,"
	                     "query-qp=no,qp-ex=no,cq-ex=no,thread-domains=no,"
	                     "ignores-inline=yes,mana-statuses=yes" },
	{ "rxe", "Soft-RoCE in Linux 6.12",
	  ON_ROUTED_ETHERNET "gid-tbl-len=256,gids=link-local+ipv4+ipv6,"
	                     "max-mr=524287,max-mw=524287,max-ah=32767,max-cqe=32767,"
	                     "xrc=no,rereg=no,odp=no,device-memory=no,timestamps=no,"
	                     "thread-domains=no,parent-domains=no" },
};
