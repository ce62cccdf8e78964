/*
 * Fails each allocation, mapping, descriptor and thread of every constructor in turn. The verb must
 * give an errno, a second try must work, and in the end no more is held than without the failure.
 */
#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scarce.h"

enum {
	MAX_REQUESTS = 1000,
};

struct holdings {
	long blocks, mappings, descriptors, threads;
};

static struct outcome {
	bool has_failed;
	struct holdings holdings;
} * outcome;

static int problems;
static struct holdings usual;

static void judge_failure(const char *call)
{
	if (!scarce_has_failed())
		err(1, "%s failed for no reason", call);
	if (errno != ENOMEM && errno != EMFILE && errno != EAGAIN)
		err(1, "%s gave the wrong errno", call);
}

/* Only one thing ever fails, so the second try must succeed. */
#define TRY(has_failed)                                           \
	do {                                                      \
		errno = 0;                                        \
		if (has_failed) {                                 \
			judge_failure(#has_failed);               \
			if (has_failed)                           \
				err(1, "again: %s", #has_failed); \
		}                                                 \
	} while (0)
#define MAKE(variable, call) TRY(!((variable) = (call)))
#define DESTROY(call) ((call) ? errx(1, "%s failed", #call) : (void)0)

static char memory[4096];

static void use_queues(struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_srq_init_attr srq_init = { .attr = { 4, 1 } };
	struct ibv_qp_init_attr_ex init = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { 4, 4, 1, 1 },
		.qp_type = IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND,
	};
	union ibv_gid group = { .raw = { 0xff, 0x0e } };
	struct ibv_qp *connected;
	struct ibv_qp *datagram;

	MAKE(connected, ibv_create_qp_ex(pd->context, &init));
	MAKE(init.srq, ibv_create_srq(pd, &srq_init));
	TRY(ibv_modify_srq(init.srq, &(struct ibv_srq_attr){ .max_wr = 5000 }, IBV_SRQ_MAX_WR));
	init.qp_type = IBV_QPT_UD;
	MAKE(datagram, ibv_create_qp(pd, (struct ibv_qp_init_attr *)&init));
	TRY(ibv_attach_mcast(datagram, &group, 0));
	DESTROY(ibv_detach_mcast(datagram, &group, 0));
	DESTROY(ibv_destroy_qp(datagram) || ibv_destroy_qp(connected) || ibv_destroy_srq(init.srq));
}

static void use_xrc(struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_xrcd_init_attr domain = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = STDERR_FILENO,
		.oflags = O_CREAT,
	};
	struct ibv_srq_init_attr_ex shared = {
		.attr = { 4, 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
		             IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.pd = pd,
		.cq = cq,
	};
	struct ibv_qp_init_attr_ex receiver = { .qp_type = IBV_QPT_XRC_RECV,
		                                .comp_mask = IBV_QP_INIT_ATTR_XRCD };
	struct ibv_srq *srq;
	struct ibv_qp *qp;

	MAKE(shared.xrcd, ibv_open_xrcd(pd->context, &domain));
	MAKE(srq, ibv_create_srq_ex(pd->context, &shared));
	receiver.xrcd = shared.xrcd;
	MAKE(qp, ibv_create_qp_ex(pd->context, &receiver));
	DESTROY(ibv_destroy_qp(qp) || ibv_destroy_srq(srq) || ibv_close_xrcd(shared.xrcd));
}

static void use_domain(struct ibv_pd *pd)
{
	struct ibv_ah_attr address = { .is_global = 1, .port_num = 1 };
	struct ibv_parent_domain_init_attr parts = { .pd = pd };
	struct ibv_comp_channel *channel;
	struct ibv_cq_ex *extended;
	struct ibv_pd *parent;
	struct ibv_cq *cq;
	struct ibv_mr *mr, *on_demand, *in_dm;
	struct ibv_dm *dm;
	struct ibv_mw *mw;
	struct ibv_ah *ah;

	DESTROY(ibv_query_gid(pd->context, 1, 0, &address.grh.dgid));
	MAKE(parts.td, ibv_alloc_td(pd->context, &(struct ibv_td_init_attr){ 0 }));
	MAKE(parent, ibv_alloc_parent_domain(pd->context, &parts));
	MAKE(mr, ibv_reg_mr(pd, memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE));
	MAKE(on_demand, ibv_reg_mr(pd, memory, sizeof(memory), IBV_ACCESS_ON_DEMAND));
	MAKE(dm, ibv_alloc_dm(pd->context, &(struct ibv_alloc_dm_attr){ .length = 64 }));
	MAKE(in_dm, ibv_reg_dm_mr(pd, dm, 0, 64, IBV_ACCESS_ZERO_BASED));
	MAKE(mw, ibv_alloc_mw(pd, IBV_MW_TYPE_2));
	MAKE(ah, ibv_create_ah(pd, &address));
	MAKE(channel, ibv_create_comp_channel(pd->context));
	MAKE(cq, ibv_create_cq(pd->context, 16, NULL, channel, 0));
	TRY(ibv_resize_cq(cq, 5000));
	MAKE(extended, ibv_create_cq_ex(pd->context, &(struct ibv_cq_init_attr_ex){ .cqe = 16 }));
	use_queues(pd, cq);
	use_xrc(pd, cq);
	DESTROY(ibv_destroy_cq(ibv_cq_ex_to_cq(extended)) || ibv_destroy_cq(cq));
	DESTROY(ibv_destroy_comp_channel(channel) || ibv_destroy_ah(ah) || ibv_dealloc_mw(mw));
	DESTROY(ibv_dereg_mr(on_demand) || ibv_dereg_mr(in_dm) || ibv_free_dm(dm));
	DESTROY(ibv_dereg_mr(mr) || ibv_dealloc_pd(parent) || ibv_dealloc_td(parts.td));
}

static void use_verbs(void)
{
	struct ibv_device **devices;
	struct ibv_context *context;
	struct ibv_pd *pd;

	MAKE(devices, ibv_get_device_list(NULL));
	MAKE(context, ibv_open_device(devices[0]));
	MAKE(pd, ibv_alloc_pd(context));
	use_domain(pd);
	DESTROY(ibv_dealloc_pd(pd) || ibv_close_device(context));
	ibv_free_device_list(devices);
}

/* Returns false, with its errno, if the event tells of a failure. */
static bool hears(struct rdma_event_channel *channel, enum rdma_cm_event_type wanted)
{
	struct rdma_cm_event *event;

	if (poll(&(struct pollfd){ .fd = channel->fd, .events = POLLIN }, 1, 10000) != 1)
		errx(1, "%s never came", rdma_event_str(wanted));
	DESTROY(rdma_get_cm_event(channel, &event));

	bool is_wanted = event->event == wanted;
	int status = event->status;

	rdma_ack_cm_event(event);
	errno = -status;
	return is_wanted;
}

static void use_rdma_cm(void)
{
	struct rdma_addrinfo hints = { .ai_flags = RAI_NUMERICHOST, .ai_port_space = RDMA_PS_TCP };
	struct ibv_qp_init_attr init = { .cap = { 4, 4, 1, 1 }, .qp_type = IBV_QPT_RC };
	struct rdma_event_channel *channel;
	struct ibv_context **contexts;
	struct rdma_addrinfo *info;
	struct rdma_cm_id *listener;
	struct rdma_cm_id *id;

	TRY(rdma_getaddrinfo("127.0.0.1", "7471", &hints, &info));
	MAKE(channel, rdma_create_event_channel());
	TRY(rdma_create_id(NULL, &listener, NULL, RDMA_PS_TCP));
	TRY(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	TRY(rdma_bind_addr(listener, info->ai_dst_addr));
	TRY(rdma_listen(listener, 1));
	MAKE(contexts, rdma_get_devices(NULL));
	TRY(rdma_resolve_addr(id, NULL, info->ai_dst_addr, 1000) ||
	    !hears(channel, RDMA_CM_EVENT_ADDR_RESOLVED));
	TRY(rdma_resolve_route(id, 1000) || !hears(channel, RDMA_CM_EVENT_ROUTE_RESOLVED));
	TRY(rdma_create_qp(id, NULL, &init));
	rdma_destroy_qp(id);
	DESTROY(rdma_destroy_id(id) || rdma_destroy_id(listener));
	rdma_free_devices(contexts);
	rdma_destroy_event_channel(channel);
	rdma_freeaddrinfo(info);
}

static long count_entries(const char *path)
{
	DIR *folder = opendir(path);
	long count = 0;

	while (folder && readdir(folder))
		count++;
	return folder && closedir(folder) == 0 ? count : -1;
}

/* In a process of its own, so that the first open of a device is swept too. */
static void try_failing(long which, void (*use)(void))
{
	int status;

	if (fork() == 0) {
		scarce_fail(which);
		use();
		outcome->has_failed = scarce_has_failed();
		scarce_fail(0);
		use();
		/* A thread that has ended stays listed for a moment. */
		for (int ms = 0; ms < 500 && count_entries("/proc/self/task") > usual.threads; ms++)
			usleep(1000);
		outcome->holdings = (struct holdings){ scarce_blocks(), scarce_mappings(),
			                               count_entries("/proc/self/fd"),
			                               count_entries("/proc/self/task") };
		exit(0);
	}
	if (wait(&status) < 0 || status) {
		warnx("with request %ld failing, the wait status is %#x", which, status);
		*outcome = (struct outcome){ .has_failed = which > 0 && which < MAX_REQUESTS };
		problems++;
	}
}

static void sweep(const char *name, void (*use)(void))
{
	long which = 0;

	/* The first use makes the fabric's files, which later ones find. */
	usual = (struct holdings){ 0 };
	try_failing(0, use);
	try_failing(0, use);
	usual = outcome->holdings;

	const struct holdings *now = &outcome->holdings;

	do {
		try_failing(++which, use);
		if (now->blocks > usual.blocks || now->mappings > usual.mappings ||
		    now->descriptors > usual.descriptors || now->threads > usual.threads) {
			problems++;
			warnx("request %ld leaks %ld blocks, %ld mappings, %ld descriptors, %ld "
			      "threads",
			      which, now->blocks - usual.blocks, now->mappings - usual.mappings,
			      now->descriptors - usual.descriptors, now->threads - usual.threads);
		}
	} while (outcome->has_failed);
	if (which < 20)
		errx(1, "only %ld requests were seen, so the hooks do not work", which);
	printf("%s: %ld requests failed in turn\n", name, which - 1);
	(void)fflush(stdout);
}

int main(void)
{
	outcome = mmap(NULL, sizeof(*outcome), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
	               -1, 0);
	sweep("verbs", use_verbs);
	sweep("rdma_cm", use_rdma_cm);
	return problems > 0;
}
