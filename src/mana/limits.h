/* What a guest may have of the function. */
#pragma once

enum {
	MANA_PAGE_BYTES = 4096,
	MANA_MAX_QPS = 1 << 14,
	MANA_MAX_CQS = (1 << 14) - 1,
	MANA_MAX_EQS = 256,
	MANA_MAX_MRS = 1 << 16,
	MANA_MAX_PDS = 1 << 14,
	MANA_MAX_DMA_REGIONS = 1 << 12, /* that no queue or MR has taken over yet */
	MANA_MAX_ETH_QUEUES = 254,      /* their ids stay below those of QPs */
	MANA_MAX_DOORBELL_PAGES = 239,  /* besides page 0, which is the kernel's */
	MANA_MAX_MESSAGE = 1 << 24,     /* the max_msg_sz that Linux's driver reports */
	MANA_MAX_RING_BYTES = 1 << 23,
	MANA_MAX_CQ_BYTES = 1 << 26,
	MANA_MAX_ALL_RING_BYTES = 1 << 29, /* of all QPs, since we keep a copy of each ring */
	MANA_MAX_LISTED_PAGES = 1 << 23,   /* in all DMA regions */
	/* Each run of adjacent pages is a mapping, and Linux gives a process 65,530. */
	MANA_MAX_PAGE_RUNS = 50000,
};

#define MANA_MAX_RAM_ADDRESS (1ULL << 37)
/* A guest can list the same pages many times, and each mapping of them costs us page tables. */
#define MANA_MAX_MAPPED_BYTES (1ULL << 37)
