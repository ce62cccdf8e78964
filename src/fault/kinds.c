#include "fault/kinds.h"

#define TRAFFIC (KEY_BIT(KEY_OP) | KEY_BIT(KEY_PEER))
#define LASTING (TRAFFIC | KEY_BIT(KEY_FOR))
#define LINK (LASTING | KEY_BIT(KEY_DIR))
#define ATTEMPTS (KEY_BIT(KEY_PEER) | KEY_BIT(KEY_FOR) | KEY_BIT(KEY_DIR))
#define EVENTS (KEY_BIT(KEY_EVENT) | KEY_BIT(KEY_FOR))
#define COMPLETION (KEY_BIT(KEY_STATUS) | KEY_BIT(KEY_VENDOR) | KEY_BIT(KEY_DELIVERED))

const struct fault_kind_spec fault_kinds[FAULT_KIND_COUNT] = {
	[FAULT_DEVICE_FATAL] = { "device-fatal", LASTING, "after=1000",
	                         "The device stops dead: WRs flush, and posts fail with EIO." },
	[FAULT_PORT_DOWN] = { "port-down", LASTING, "at=1s,for=200ms",
	                      "The port goes down. RC survives if its retries last long enough." },
	[FAULT_GID_CHANGE] = { "gid-change", LASTING, "at=1s",
	                       "The port's addresses change, and traffic on the old ones is "
	                       "lost." },
	[FAULT_DEVICE_REMOVE] = { "device-remove", LASTING | KEY_BIT(KEY_STAGE),
	                          "at=1s,for=2s,stage=100ms",
	                          "The device is removed, with DEVICE_REMOVAL for each rdma_cm "
	                          "id." },
	[FAULT_GSI_LOST] = { "gsi-lost", KEY_BIT(KEY_FOR), "after=3",
	                     "The device forgets QP 1, and rdma_cm's messages never complete." },
	[FAULT_PARTITION] = { "partition", LINK, "peer=127.0.0.2,for=2s",
	                      "The host goes silent: no packet passes, and no event is raised." },
	[FAULT_KILL] = { "kill", TRAFFIC, "rank=3,after=500", "The process dies by SIGKILL." },
	[FAULT_QP_FATAL] = { "qp-fatal", TRAFFIC, "nth-qp=2,after=10",
	                     "IBV_EVENT_QP_FATAL is raised, and the QP goes to ERR and flushes." },
	[FAULT_CQ_ERROR] = { "cq-error", TRAFFIC, "after=100",
	                     "IBV_EVENT_CQ_ERR is raised, and the CQ's QPs go to ERR and flush." },
	[FAULT_QP_STALL] = { "qp-stall", LASTING | KEY_BIT(KEY_FLUSH), "after=100,for=5s",
	                     "The QP accepts WRs and does nothing." },
	[FAULT_CQE_DUPLICATE] = { "cqe-duplicate", TRAFFIC, "every=10",
	                          "The device repeats an old CQE. The driver absorbs it." },
	[FAULT_CQE_GARBAGE] = { "cqe-garbage", TRAFFIC, "rate=1%",
	                        "The device invents a CQE for no live WR. The driver absorbs it." },
	[FAULT_CQE_ERROR] = { "cqe-error", LASTING | COMPLETION, "status=retry-exceeded,op=write",
	                      "A WR fails, with what that does at both ends. Needs status or "
	                      "vendor." },
	[FAULT_DROP] = { "drop", LINK, "rate=5%", "A packet is lost." },
	[FAULT_DELAY] = { "delay", LINK | KEY_BIT(KEY_BY), "by=5ms,every=100",
	                  "A packet is late. Needs by." },
	[FAULT_REORDER] = { "reorder", LINK, "rate=5%", "A packet is overtaken." },
	[FAULT_DUPLICATE] = { "duplicate", LINK, "op=atomic,every=1", "A packet arrives twice." },
	[FAULT_CORRUPT] = { "corrupt", LINK, "dir=rx,rate=1%",
	                    "A packet is damaged, and its receiver discards it." },
	[FAULT_CM_REJECT] = { "cm-reject", ATTEMPTS, "times=3",
	                      "An attempt to connect is refused." },
	[FAULT_CM_TIMEOUT] = { "cm-timeout", ATTEMPTS, "dir=rx",
	                       "An attempt to connect is never answered." },
	[FAULT_EVENT_DROP] = { "event-drop", EVENTS, "event=qp-last-wqe-reached",
	                       "An asynchronous or rdma_cm event is lost." },
	[FAULT_EVENT_DELAY] = { "event-delay", EVENTS | KEY_BIT(KEY_BY), "event=port-err,by=1s",
	                        "An asynchronous or rdma_cm event is late. Needs by." },
	[FAULT_VERB_FAIL] = { "verb-fail", KEY_BIT(KEY_ERRNO) | KEY_BIT(KEY_FOR),
	                      "verb=ibv_reg_mr,errno=ENOMEM",
	                      "A call fails and changes nothing. Needs verb." },
};
