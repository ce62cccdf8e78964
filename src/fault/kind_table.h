/*
 * The table of fault kinds. Each row gives a constant of enum fault_kind and the fields of its
 * struct fault_kind_spec. The order of the rows decides only how `shadownic faults` lists them.
 *
 * This file is included twice, by kind.h and kinds.c, with two definitions of FAULT_KIND.
 */
/* clang-format off */

FAULT_KIND(FAULT_DEVICE_FATAL, .name = "device-fatal", .guests = GUESTS_TOO,
	.target = TARGET_DEVICE, .point = POINT_WR, .lasts = true,
	.can_be_host_wide = true, .host_effect = HOST_DEVICE_FATAL,
	.keys = LASTING, .example = "after=1000",
	.effect = "The device stops dead: WRs flush, and posts fail with EIO.")

FAULT_KIND(FAULT_PORT_DOWN, .name = "port-down", .guests = GUESTS_TOO,
	.target = TARGET_DEVICE, .point = POINT_WR, .lasts = true,
	.can_be_host_wide = true, .host_effect = HOST_PORT_DOWN,
	.keys = LASTING | KEY_BIT(KEY_REINDEX), .example = "at=1s,for=200ms",
	.effect = "The port goes down. RC survives if its retries last long enough.")

FAULT_KIND(FAULT_GID_CHANGE, .name = "gid-change",
	.target = TARGET_DEVICE, .point = POINT_WR, .lasts = true,
	.can_be_host_wide = true, .host_effect = HOST_GID_CHANGE,
	.keys = LASTING, .example = "at=1s",
	.effect = "The port's addresses change, and traffic on the old ones is lost.")

FAULT_KIND(FAULT_DEVICE_REMOVE, .name = "device-remove", .guests = GUESTS_TOO,
	.target = TARGET_DEVICE, .point = POINT_WR, .lasts = true,
	.can_be_host_wide = true, .host_effect = HOST_DEVICE_REMOVE,
	.keys = LASTING | KEY_BIT(KEY_STAGE), .example = "at=1s,for=2s,stage=100ms",
	.effect = "The device is removed, with DEVICE_REMOVAL for each rdma_cm id.")

FAULT_KIND(FAULT_GSI_LOST, .name = "gsi-lost", .guests = GUESTS_TOO,
	.target = TARGET_DEVICE, .point = POINT_WR, .lasts = true,
	.can_be_host_wide = true, .host_effect = HOST_GSI_LOST, .counts_mads = true,
	.keys = KEY_BIT(KEY_FOR), .example = "after=3",
	.effect = "The device forgets QP 1, and rdma_cm's messages never complete.")

FAULT_KIND(FAULT_NEIGHBOR_CHANGE, .name = "neighbor-change",
	.target = TARGET_DEVICE, .point = POINT_WR,
	.keys = KEY_BIT(KEY_OP) | KEY_BIT(KEY_UPDATES), .example = "verb=rdma_connect,updates=2",
	.effect = "Each rdma_cm id that resolved a route gets UNREACHABLE, in any state.")

FAULT_KIND(FAULT_PARTITION, .name = "partition", .guests = GUESTS_TOO,
	.target = TARGET_DEVICE, .point = POINT_PACKET, .lasts = true,
	.directions = FAULT_TX | FAULT_RX,
	.keys = LINK, .example = "peer=127.0.0.2,for=2s",
	.effect = "The host goes silent: no packet passes, and no event is raised.")

FAULT_KIND(FAULT_KILL, .name = "kill",
	.target = TARGET_PROCESS, .point = POINT_WR,
	.keys = TRAFFIC, .example = "rank=3,after=500",
	.effect = "The process dies by SIGKILL.")

FAULT_KIND(FAULT_QP_FATAL, .name = "qp-fatal", .guests = GUESTS_TOO,
	.target = TARGET_QP, .point = POINT_WR,
	.keys = TRAFFIC, .example = "nth-qp=2,after=10",
	.effect = "IBV_EVENT_QP_FATAL is raised, and the QP goes to ERR and flushes.")

FAULT_KIND(FAULT_CQ_ERROR, .name = "cq-error",
	.target = TARGET_QP, .point = POINT_WR,
	.keys = TRAFFIC, .example = "after=100",
	.effect = "IBV_EVENT_CQ_ERR is raised, and the CQ's QPs go to ERR and flush.")

FAULT_KIND(FAULT_SRQ_ERROR, .name = "srq-error",
	.target = TARGET_QP, .point = POINT_WR,
	.keys = TRAFFIC, .example = "op=recv,after=100",
	.effect = "IBV_EVENT_SRQ_ERR is raised, and the SRQ's QPs go to ERR and flush.")

FAULT_KIND(FAULT_QP_STALL, .name = "qp-stall", .guests = GUESTS_TOO,
	.target = TARGET_QP, .point = POINT_WR, .lasts = true,
	.keys = LASTING | KEY_BIT(KEY_FLUSH), .example = "after=100,for=5s",
	.effect = "The QP accepts WRs and does nothing.")

FAULT_KIND(FAULT_CQE_DUPLICATE, .name = "cqe-duplicate",
	.target = TARGET_QP, .point = POINT_WR,
	.keys = TRAFFIC, .example = "every=10",
	.effect = "The device repeats an old CQE. The driver absorbs it.")

FAULT_KIND(FAULT_CQE_GARBAGE, .name = "cqe-garbage",
	.target = TARGET_QP, .point = POINT_WR, .is_random = true,
	.keys = TRAFFIC, .example = "rate=1%",
	.effect = "The device invents a CQE for no live WR. The driver absorbs it.")

FAULT_KIND(FAULT_CQE_ERROR, .name = "cqe-error", .guests = GUESTS_TOO,
	.target = TARGET_SUBJECT, .point = POINT_WR,
	.required_keys = KEY_BIT(KEY_STATUS),
	.keys = LASTING | COMPLETION, .example = "status=retry-exceeded,op=write",
	.effect = "A WR fails, with what that does at both ends. Needs status or vendor.")

FAULT_KIND(FAULT_CQE_DELAY, .name = "cqe-delay", .guests = GUESTS_TOO,
	.target = TARGET_SUBJECT, .point = POINT_WR,
	.required_keys = KEY_BIT(KEY_BY),
	.keys = LASTING | KEY_BIT(KEY_BY), .example = "op=recv,by=20ms",
	.effect = "A completion is late, or lands in the next pause. Needs by.")

FAULT_KIND(FAULT_DROP, .name = "drop", .guests = GUESTS_TOO,
	.target = TARGET_SUBJECT, .point = POINT_PACKET, .directions = FAULT_TX,
	.keys = LINK, .example = "rate=5%",
	.effect = "A packet is lost.")

FAULT_KIND(FAULT_DELAY, .name = "delay", .guests = GUESTS_TOO,
	.target = TARGET_SUBJECT, .point = POINT_PACKET, .directions = FAULT_TX,
	.required_keys = KEY_BIT(KEY_BY),
	.keys = LINK | KEY_BIT(KEY_BY), .example = "by=5ms,every=100",
	.effect = "A packet is late. Needs by.")

FAULT_KIND(FAULT_REORDER, .name = "reorder", .guests = GUESTS_TOO,
	.target = TARGET_SUBJECT, .point = POINT_PACKET, .directions = FAULT_TX,
	.keys = LINK, .example = "rate=5%",
	.effect = "A packet is overtaken.")

FAULT_KIND(FAULT_DUPLICATE, .name = "duplicate", .guests = GUESTS_TOO,
	.target = TARGET_SUBJECT, .point = POINT_PACKET, .directions = FAULT_TX,
	.keys = LINK, .example = "op=atomic,every=1",
	.effect = "A packet arrives twice.")

FAULT_KIND(FAULT_CORRUPT, .name = "corrupt", .guests = GUESTS_TOO,
	.target = TARGET_SUBJECT, .point = POINT_PACKET, .directions = FAULT_TX,
	.keys = LINK, .example = "dir=rx,rate=1%",
	.effect = "A packet is damaged, and its receiver discards it.")

FAULT_KIND(FAULT_CM_REJECT, .name = "cm-reject",
	.target = TARGET_SUBJECT, .point = POINT_CONNECTION, .directions = FAULT_TX | FAULT_RX,
	.keys = ATTEMPTS, .example = "times=3",
	.effect = "An attempt to connect is refused.")

FAULT_KIND(FAULT_CM_TIMEOUT, .name = "cm-timeout",
	.target = TARGET_SUBJECT, .point = POINT_CONNECTION, .directions = FAULT_TX | FAULT_RX,
	.keys = ATTEMPTS | KEY_BIT(KEY_EVENT), .example = "dir=rx",
	.effect = "An attempt to connect, or with event to resolve or join, is never answered.")

FAULT_KIND(FAULT_EVENT_DROP, .name = "event-drop",
	.target = TARGET_SUBJECT, .point = POINT_EVENT,
	.keys = EVENTS, .example = "event=qp-last-wqe-reached",
	.effect = "An asynchronous or rdma_cm event is lost.")

FAULT_KIND(FAULT_EVENT_DELAY, .name = "event-delay",
	.target = TARGET_SUBJECT, .point = POINT_EVENT,
	.required_keys = KEY_BIT(KEY_BY),
	.keys = EVENTS | KEY_BIT(KEY_BY), .example = "event=port-err,by=1s",
	.effect = "An asynchronous or rdma_cm event is late. Needs by.")

FAULT_KIND(FAULT_VERB_FAIL, .name = "verb-fail",
	.target = TARGET_SUBJECT, .point = POINT_VERB,
	.required_keys = KEY_BIT(KEY_VERB),
	.keys = KEY_BIT(KEY_ERRNO) | KEY_BIT(KEY_ACCEPTED) | KEY_BIT(KEY_FOR),
	.example = "verb=ibv_reg_mr,errno=ENOMEM",
	.effect = "A call fails and changes nothing. Needs verb.")

FAULT_KIND(FAULT_PAUSE, .name = "pause",
	.target = TARGET_SUBJECT, .point = POINT_VERB,
	.required_keys = KEY_BIT(KEY_VERB) | KEY_BIT(KEY_BY),
	.keys = KEY_BIT(KEY_BY) | KEY_BIT(KEY_WHEN), .example = "verb=ibv_req_notify_cq,by=20ms",
	.effect = "A call is slow, while the device goes on. Needs verb and by.")

FAULT_KIND(FAULT_RESET_REQUEST, .name = "reset-request", .guests = GUESTS_ONLY,
	.target = TARGET_DEVICE, .point = POINT_WR,
	.keys = TRAFFIC, .example = "command=create-rc-qp",
	.effect = "A guest's device asks to be reset, and does nothing more until it is.")

FAULT_KIND(FAULT_RECONFIG_REQUEST, .name = "reconfig-request", .guests = GUESTS_ONLY,
	.target = TARGET_DEVICE, .point = POINT_WR,
	.keys = TRAFFIC, .example = "after=100",
	.effect = "A guest's device asks to be taken off the bus and found again.")

FAULT_KIND(FAULT_COMMAND_FAIL, .name = "command-fail", .guests = GUESTS_ONLY,
	.target = TARGET_SUBJECT, .point = POINT_VERB,
	.keys = KEY_BIT(KEY_FOR), .example = "command=create-cq",
	.effect = "A command of a guest's driver fails and changes nothing.")

FAULT_KIND(FAULT_COMMAND_DELAY, .name = "command-delay", .guests = GUESTS_ONLY,
	.target = TARGET_SUBJECT, .point = POINT_VERB,
	.required_keys = KEY_BIT(KEY_BY),
	.keys = KEY_BIT(KEY_BY) | KEY_BIT(KEY_FOR), .example = "command=set-qp-state,by=2s",
	.effect = "Such a command is carried out late. Needs by.")

FAULT_KIND(FAULT_COMMAND_DROP, .name = "command-drop", .guests = GUESTS_ONLY,
	.target = TARGET_SUBJECT, .point = POINT_VERB,
	.keys = KEY_BIT(KEY_FOR), .example = "command=destroy-qp",
	.effect = "Such a command is lost, and gets no answer.")
