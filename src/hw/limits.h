/* The resource limits of one process's instance of the device. */
#pragma once

enum {
	HW_MAX_ENGINES = 8, /* the parts of the device that can run in parallel */
	HW_MAX_QP = 1 << 17,
	HW_MAX_CQ = 1 << 18,
	HW_MAX_SRQ = 1 << 16,
	HW_MAX_MR = 1 << 21,
	HW_MAX_MW = 1 << 20,
	HW_MAX_PD = 1 << 20,
	HW_MAX_AH = 1 << 20,
	HW_MAX_ATTACHMENTS = 1 << 13, /* of QPs to multicast groups */
	HW_MAX_WR = 1 << 15,          /* on one queue */
	HW_MAX_CQE = 1 << 22,
	HW_MAX_SGE = 15,
	HW_MAX_DM_BYTES = 1 << 18, /* of device memory */
	HW_DM_BLOCK = 64,          /* it is allocated in these */
	HW_DM_WORD = 4,            /* and the CPU reaches it only in these */
	HW_MAX_INLINE = 256,
	HW_MAX_MESSAGE = 1 << 30,
	HW_MAX_RD_ATOMIC = 16, /* READs and atomics in flight on one QP, each way */
	HW_MTU = 4096,
	HW_PORT = 1, /* the first, and by default the only one */
	HW_GRH_BYTES = 40,
};
