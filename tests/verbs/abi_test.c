/* Programs that were built on headers older or newer than the library's. */
#include <dlfcn.h>

#include "harness/harness.h"

/* struct ibv_mr_init_attr and its mask, as in rdma-core 65. */
struct mr_attributes {
	size_t length;
	int access;
	uint64_t comp_mask;
	uint64_t iova;
	void *addr;
	int fd;
	uint64_t fd_offset;
	void *dmah;
	void *buf;
};

enum {
	HAS_IOVA = 1 << 0,
	HAS_ADDR = 1 << 1,
	HAS_FD = 1 << 2,
	HAS_FD_OFFSET = 1 << 3,
	HAS_DMAH = 1 << 4,
	HAS_BUF = 1 << 5,
};

static void *verb_named(const char *name)
{
	void *verb = dlsym(RTLD_DEFAULT, name);

	require(verb);
	return verb;
}

static struct ibv_mr *reg_mr_ex(struct ibv_pd *pd, struct mr_attributes *attr)
{
	struct ibv_mr *(*verb)(struct ibv_pd *, void *) = verb_named("ibv_reg_mr_ex");

	return verb(pd, attr);
}

static void extended_registration_takes_an_address_and_an_iova(void **state)
{
	struct pair pair = pair_open(endpoint_defaults(IBV_QPT_RC));
	struct mr_attributes attr = { KIB, FULL_ACCESS, .iova = MIB,
		                      .addr = pair.receiver->buffer };
	struct request request;

	for (int has_iova = 0; has_iova < 2; has_iova++) {
		attr.comp_mask = has_iova ? HAS_ADDR | HAS_IOVA : HAS_ADDR;

		struct ibv_mr *mr = reg_mr_ex(pair.receiver->pd, &attr);

		require(mr && mr->addr == attr.addr && mr->length == KIB);
		pattern_fill(pair.sender->buffer, KIB, attr.comp_mask);
		request_init(&request, pair.sender, IBV_WR_RDMA_WRITE, 1, KIB);
		request_aim(&request, has_iova ? attr.iova : (uintptr_t)attr.addr, mr->rkey);
		request_post(pair.sender, &request);
		expect_success(pair.sender->send_cq, 1);
		expect_pattern(attr.addr, KIB, attr.comp_mask);
		require(ibv_dereg_mr(mr) == 0);
	}
	pair_close(pair);
}

static void extended_registration_refuses_other_masks(void **state)
{
	struct endpoint *endpoint = endpoint_open(endpoint_defaults(IBV_QPT_RC));
	struct mr_attributes attr = { KIB, FULL_ACCESS, .addr = endpoint->buffer };
	const struct {
		uint64_t mask;
		int error;
	} rows[] = {
		{ 0, EINVAL },
		{ HAS_ADDR | HAS_FD, EINVAL },
		{ HAS_FD | HAS_FD_OFFSET, EINVAL },
		{ HAS_FD | HAS_FD_OFFSET | HAS_IOVA, EOPNOTSUPP },
		{ HAS_ADDR | HAS_DMAH, EOPNOTSUPP },
	};

	for (size_t i = 0; i < COUNT_OF(rows); i++) {
		attr.comp_mask = rows[i].mask;
		expect_refusal(reg_mr_ex(endpoint->pd, &attr), rows[i].error);
	}
	endpoint_close(endpoint);
}

static void buffer_belongs_to_its_domain_and_is_no_dma_buf(void **state)
{
	void *(*alloc_buf)(struct ibv_pd *, size_t, void **) = verb_named("ibv_alloc_buf");
	struct ibv_mr *(*reg_buf_mr)(struct ibv_pd *, void *, void *, size_t, int) =
		verb_named("ibv_reg_buf_mr");
	int (*export_fd)(void *) = verb_named("ibv_export_buf_dmabuf_fd");
	void (*free_buf)(void *) = verb_named("ibv_free_buf");
	struct endpoint *endpoint = endpoint_open(endpoint_defaults(IBV_QPT_RC));
	struct ibv_pd *other = ibv_alloc_pd(endpoint->context);
	struct mr_attributes attr = { .length = KIB, .comp_mask = HAS_ADDR | HAS_BUF };

	attr.addr = alloc_buf(endpoint->pd, KIB, &attr.buf);
	expect_refusal(reg_buf_mr(other, attr.buf, attr.addr, KIB, 0), EINVAL);
	expect_refusal(reg_buf_mr(endpoint->pd, attr.buf, attr.addr, KIB + 1, 0), EINVAL);
	expect_refusal(reg_mr_ex(other, &attr), EINVAL);
	require(export_fd(attr.buf) == -1 && errno == ENODATA);

	struct ibv_mr *one = reg_buf_mr(endpoint->pd, attr.buf, attr.addr, KIB, 0);
	struct ibv_mr *two = reg_mr_ex(endpoint->pd, &attr);

	require(one && two && ibv_dereg_mr(one) == 0 && ibv_dereg_mr(two) == 0);
	free_buf(attr.buf);
	require(ibv_dealloc_pd(other) == 0);
	endpoint_close(endpoint);
}

/* The attributes of an older program end before `rate_limit`. */
static void query_leaves_the_rate_limit_alone(void **state)
{
	struct endpoint *endpoint = endpoint_open(endpoint_defaults(IBV_QPT_RC));
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR, .rate_limit = 77 };
	struct ibv_qp_init_attr init;

	require(ibv_query_qp(endpoint->qp, &attr, IBV_QP_STATE, &init) == 0);
	assert_int_equal(attr.qp_state, IBV_QPS_RESET);
	assert_int_equal(attr.rate_limit, 77);
	assert_int_equal(ibv_query_qp(endpoint->qp, &attr, IBV_QP_RATE_LIMIT, &init), EOPNOTSUPP);
	endpoint_close(endpoint);
}

/* The library finds this member by its place, since older headers lack it. */
static void extended_query_counts_the_ports(void **state)
{
	struct ibv_context *context = open_device(0);
	struct ibv_device_attr_ex attr;

	require(ibv_query_device_ex(context, NULL, &attr) == 0);
	assert_int_equal(attr.phys_port_cnt_ex, 1);
	require(ibv_close_device(context) == 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(extended_registration_takes_an_address_and_an_iova),
		cmocka_unit_test(extended_registration_refuses_other_masks),
		cmocka_unit_test(buffer_belongs_to_its_domain_and_is_no_dma_buf),
		cmocka_unit_test(extended_query_counts_the_ports),
		cmocka_unit_test(query_leaves_the_rate_limit_alone),
	};

	return run_tests_apart(argc, argv, tests);
}
