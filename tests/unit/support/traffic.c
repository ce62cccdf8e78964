/* Posts WRs and formats completions for the tests. See traffic.h. */
#include "traffic.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>

enum {
	BAD_KEY = 0x7fffff00,
	MAX_WCS = 512,
	POISON = 0xa5,
};

void request_init(struct request *request, struct qp *qp, struct operation operation)
{
	struct host *target = qp->peer ? qp->peer->host : remote;
	uint64_t address = (uintptr_t)target->memory + operation.offset;
	uint32_t rkey = operation.bad_rkey ? BAD_KEY : target->mr.key;
	struct ibv_send_wr *wr = &request->wr;

	request->sge = (struct ibv_sge){
		.addr = (uintptr_t)qp->host->memory + operation.offset,
		.length = operation.length ? operation.length : 8,
		.lkey = operation.bad_lkey ? BAD_KEY : qp->host->mr.key,
	};
	*wr = (struct ibv_send_wr){
		.wr_id = operation.id,
		.sg_list = &request->sge,
		.num_sge = 1,
		.opcode = operation.opcode,
		.send_flags = (operation.unsignaled ? 0 : IBV_SEND_SIGNALED) |
		              (operation.solicited ? IBV_SEND_SOLICITED : 0),
		.imm_data = htobe32(operation.value),
	};
	if (qp->drv.type == IBV_QPT_UD) {
		wr->wr.ud.ah = &qp->ah.ibv;
		wr->wr.ud.remote_qpn = qp->attr.dest_qp_num;
		wr->wr.ud.remote_qkey = QKEY;
	} else if (operation.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr->wr.atomic.remote_addr = address;
		wr->wr.atomic.rkey = rkey;
		wr->wr.atomic.compare_add = operation.value;
	} else {
		wr->wr.rdma.remote_addr = address;
		wr->wr.rdma.rkey = rkey;
	}
}

int try_post(struct qp *qp, struct operation operation)
{
	struct request request;
	struct ibv_send_wr *bad = NULL;

	request_init(&request, qp, operation);

	int error = drv_qp_post_send(&qp->drv, &request.wr, &bad);

	assert_ptr_equal(bad, error ? &request.wr : NULL);
	return error;
}

int try_post_receive(struct qp *qp, uint64_t id)
{
	struct ibv_sge sge = { (uintptr_t)qp->host->memory, HOST_BYTES, qp->host->mr.key };
	struct ibv_recv_wr wr = { .wr_id = id, .sg_list = &sge, .num_sge = 1 };
	struct ibv_recv_wr *bad = NULL;
	int error = drv_qp_post_recv(&qp->drv, &wr, &bad);

	assert_ptr_equal(bad, error ? &wr : NULL);
	return error;
}

void post_requests(struct qp *qp, uint64_t first, uint64_t last)
{
	for (uint64_t id = first; id <= last; id++)
		post(qp, .id = id,
		     .opcode = qp->drv.type == IBV_QPT_UD ? IBV_WR_SEND : IBV_WR_RDMA_WRITE);
}

void post_receives(struct qp *qp, uint64_t first, uint64_t last)
{
	for (uint64_t id = first; id <= last; id++)
		assert_int_equal(try_post_receive(qp, id), 0);
}

static const char *suffix_of(enum ibv_wc_status status)
{
	static const char *const suffixes[] = {
		[IBV_WC_SUCCESS] = "",
		[IBV_WC_LOC_LEN_ERR] = ":LOC_LEN",
		[IBV_WC_LOC_PROT_ERR] = ":LOC_PROT",
		[IBV_WC_MW_BIND_ERR] = ":MW_BIND",
		[IBV_WC_WR_FLUSH_ERR] = ":FLUSH",
		[IBV_WC_LOC_ACCESS_ERR] = ":LOC_ACCESS",
		[IBV_WC_REM_INV_REQ_ERR] = ":REM_INV_REQ",
		[IBV_WC_REM_ACCESS_ERR] = ":REM_ACCESS",
		[IBV_WC_RETRY_EXC_ERR] = ":RETRY_EXC",
		[IBV_WC_RNR_RETRY_EXC_ERR] = ":RNR_RETRY_EXC",
		[IBV_WC_FATAL_ERR] = ":FATAL",
	};

	return status < ARRAY_SIZE(suffixes) && suffixes[status] ? suffixes[status] : ":OTHER";
}

static const char *describe(const struct ibv_wc *wcs, int count)
{
	static char text[MAX_WCS * 64];
	char *end = text;

	*end = '\0';
	for (int first = 0, last = 0; first < count; first = ++last) {
		while (last + 1 < count && wcs[last + 1].wr_id == wcs[last].wr_id + 1 &&
		       wcs[last + 1].status == wcs[last].status)
			last++;
		end += sprintf(end, "%s%" PRIu64, first ? " " : "", wcs[first].wr_id);
		if (last != first)
			end += sprintf(end, "-%" PRIu64, wcs[last].wr_id);
		end += sprintf(end, "%s", suffix_of(wcs[first].status));
	}
	return text;
}

/* `wcs` has room for one more than the budget, which must stay untouched. */
static int poll_guarded(struct cq *cq, int budget, struct ibv_wc *wcs)
{
	struct ibv_wc guard;

	memset(&guard, POISON, sizeof(guard));
	memset(wcs, POISON, (size_t)(budget + 1) * sizeof(*wcs));

	int count = drv_cq_poll(&cq->drv, budget, wcs);

	assert_in_range(count, 0, budget);
	assert_memory_equal(&wcs[budget], &guard, sizeof(guard));
	return count;
}

const char *poll_once(struct cq *cq, int budget)
{
	struct ibv_wc wcs[MAX_WCS];

	return describe(wcs, poll_guarded(cq, budget, wcs));
}

const char *poll_all(struct cq *cq, int budget)
{
	struct ibv_wc wcs[MAX_WCS];
	int total = 0;
	int count;

	do {
		assert_in_range(total + budget, 0, MAX_WCS - 1);
		count = poll_guarded(cq, budget, wcs + total);
		total += count;
	} while (count);
	return describe(wcs, total);
}

struct ibv_wc poll_one(struct cq *cq)
{
	struct ibv_wc wcs[2];

	assert_int_equal(poll_guarded(cq, 1, wcs), 1);
	return wcs[0];
}
