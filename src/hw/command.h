/*
 * The commands that make, change and destroy the device's objects. Each returns 0 or an errno, and
 * changes nothing when it fails. Memory that a command names belongs to the device until the object
 * is destroyed or the device is dead.
 */
#pragma once

#include <infiniband/verbs.h>

#include "diag/counters.h"
#include "hw/cqe.h"
#include "hw/doorbell.h"
#include "hw/eqe.h"
#include "hw/idle.h"
#include "hw/wqe.h"
#include "ib/mad.h"
#include "ib/peer_state.h"
#include "ib/port_counters.h"
#include "pin/pin.h"

enum hw_opcode {
	HW_QUERY_PORT,
	HW_QUERY_COUNTERS, /* the first engine's, for the first port */
	HW_FIND_ADDRESS,   /* EHOSTUNREACH if no port has that GID */
	/*
	 * For a device that serves a guest: puts `gid` at index `id`, where zero is an empty entry.
	 * The device takes every MAD for that address.
	 */
	HW_SET_GID,
	HW_CREATE_EQ,
	HW_CREATE_CQ,
	HW_RESIZE_CQ,
	HW_DESTROY_CQ,
	HW_CREATE_SRQ,
	HW_MOVE_SRQ,
	HW_ARM_SRQ,
	HW_QUERY_SRQ,
	HW_DETACH_SRQ, /* takes an XRC SRQ out of its domain, and writes its last CQEs */
	HW_DESTROY_SRQ,
	HW_CREATE_MR, /* creates a memory region or a memory window */
	HW_MODIFY_MR, /* takes the same arguments as HW_CREATE_MR, and keeps the key */
	HW_DESTROY_MR,
	/*
	 * Like HW_DESTROY_MR, but safe in a signal handler. If the interrupted thread is running
	 * the device, the command fails with EDEADLK, and only keeps peers and other threads
	 * from using the key.
	 */
	HW_REVOKE_MR,
	HW_FIND_PAGES, /* for a prefetch; it fails as ibv_advise_mr() does */
	HW_CREATE_QP,
	HW_MODIFY_QP,
	HW_QUERY_QP,
	HW_WRITE_DELAYED_CQES, /* of a QP, which only --strict or a rule delays */
	HW_ATTACH_QP,          /* joins a multicast group that the QP is not yet in */
	HW_DETACH_QP,          /* a QP must leave all its groups before it is destroyed */
	HW_DESTROY_QP,
	/*
	 * The remaining commands serve the connection manager. They fail with ENOENT if there is no
	 * GSI QP.
	 */
	HW_SET_LISTENER,
	HW_WATCH_PEER, /* asks for HW_EQE_PEER_LEFT when the peer's process ends */
	HW_QUERY_PEER,
	HW_SET_EXIT_MAD, /* `id` is 0 for a new exit MAD, and the device fills it in */
};

struct hw_port_status {
	uint8_t ports_down;      /* a bit for each, by its number */
	uint8_t first_gid_index; /* where gids[0] is in the GID table */
	struct gid gids[MAX_GIDS];
};

struct hw_create_eq {
	struct hw_eqe *entries;
	uint32_t count; /* a power of two */
};

struct hw_create_cq {
	struct hw_cqe *entries;
	uint32_t count;          /* a power of two */
	const atomic_uint *head; /* the driver's next index; the device never overwrites it */
	/* The CQ overruns when more completions than this are unpolled. At most half of `count`. */
	uint32_t limit;
	const atomic_uint *polled; /* the sum of `completions` in the CQEs that were polled */
	bool stamps_time;
	unsigned engine;             /* which runs the QPs that send through this CQ */
	struct hw_idle_status *idle; /* the answer: that engine's */
};

/*
 * The driver neither polls the CQ nor rings its doorbell during a resize. The head and tail indices
 * keep their values in the new ring.
 */
struct hw_resize_cq {
	struct hw_cqe *entries; /* the same ring, or a larger one in which every entry is absent */
	uint32_t count;
	uint32_t limit;
	uint32_t max_unpolled;  /* EINVAL if the CQ holds more completions than this */
	uint64_t last_doorbell; /* the last doorbell, encoded for the new ring's size */
};

struct hw_create_srq {
	struct hw_ring ring;
	uint32_t pd;
	/* XRC only. A domain is named by the CQ that its receive QPs are created with. */
	uint32_t domain_cq;
	uint32_t cq; /* on which the SRQ's receives complete */
};

struct hw_create_mr {
	struct pinned memory;
	uint64_t iova;
	uint64_t length;
	uint32_t pd;
	uint32_t access;      /* enum ibv_access_flags */
	uint32_t window_type; /* enum ibv_mw_type, with only `pd` set; 0 for a region */
};

/* Where a range of an on-demand region lies in the process. */
struct hw_find_pages {
	struct hw_sge range;
	uint32_t pd;
	bool writes;
	void *address; /* the answer */
};

struct hw_create_qp {
	enum ibv_qp_type type;
	uint32_t pd;
	uint32_t send_cq;
	uint32_t recv_cq;
	uint32_t srq; /* 0 for none */
	uint32_t epoch;
	uint32_t serial; /* counts the process's QPs from 1 */
	bool is_gsi;
	struct stall *stall; /* may be NULL */
	struct hw_ring requests;
	struct hw_ring memory_ops;        /* RC and UC */
	struct hw_ring response_buffers;  /* RC */
	struct hw_ring receives;          /* without an SRQ */
	struct hw_qp_doorbells doorbells; /* the answer */
};

struct hw_modify_qp {
	const struct ibv_qp_attr *attr;
	uint32_t mask;  /* enum ibv_qp_attr_mask */
	uint32_t epoch; /* on a move to RESET, or from SQE to RTS: the epoch for later EQEs */
	/*
	 * On a move from SQE to RTS: the send WQE at which the device resumes, and how many WQEs
	 * came before it. The move fails with EAGAIN unless `resumes` is set.
	 */
	bool resumes;
	uint32_t resume_position;
	uint32_t resume_memory_position;
	uint32_t resume_count;
};

/* The answer to HW_QUERY_QP, HW_MODIFY_QP and HW_DESTROY_QP. */
struct hw_qp_status {
	struct ibv_qp_attr attr;
	uint32_t sends_done; /* WQEs that have succeeded or been skipped since RESET */
	/* A move to ERR or RESET, or a destroy, returns the SRQ receive that the QP was filling. */
	bool returns_receive;
	uint32_t receive_srq;
	uint32_t receive_tag;
	bool withholds_flush; /* set by a fault: the driver flushes no WR until an EQE arrives */
};

/* Turns on or off the steering of connection requests with this key to this function. */
struct hw_listener {
	uint64_t key;
	bool is_on;
};

struct hw_peer {
	struct gid gid;
	struct mad_target target;
	enum peer_state peer_state; /* the answer to a query */
};

/* The MAD to send to a peer on another host if this process dies. */
struct hw_exit_mad {
	struct gid peer;
	const uint8_t *mad; /* NULL removes the exit MAD */
};

struct hw_command {
	enum hw_opcode opcode;
	uint32_t id; /* the object's number or key; a create fills it in */
	union {
		struct hw_create_eq create_eq;
		struct hw_create_cq create_cq;
		struct hw_resize_cq resize_cq;
		struct hw_create_srq create_srq;
		struct hw_create_mr create_mr;
		struct hw_find_pages find_pages;
		struct hw_create_qp create_qp;
		struct hw_modify_qp modify_qp;
		uint32_t srq_limit;
		struct gid group;
		struct gid gid;
		struct hw_ring srq_ring; /* a larger ring, to which the device moves the WQEs */
		struct hw_port_status *port_status;
		struct port_counters *counters;
		struct hw_listener listener;
		struct hw_peer peer;
		struct hw_exit_mad exit_mad;
	};
	struct hw_qp_status *qp_status;
};
