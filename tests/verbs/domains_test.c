/* Parent domains, with their allocators, and thread domains. */
#include "harness/harness.h"

struct heap {
	int left; /* allocations, before it fails */
	int in_use;
};

/* Its memory is dirty, and every third request is left to the library. */
static void *allocate(struct ibv_pd *pd, void *context, size_t size, size_t alignment, uint64_t use)
{
	struct heap *heap = context;

	if (heap->left == 0)
		return NULL;
	if (heap->left-- % 3 == 0)
		return IBV_ALLOCATOR_USE_DEFAULT;
	heap->in_use++;

	void *memory = aligned_alloc(alignment, size);

	require(memory);
	return memset(memory, 0xa5, size);
}

static void release(struct ibv_pd *pd, void *context, void *memory, uint64_t use)
{
	((struct heap *)context)->in_use--;
	free(memory);
}

static struct ibv_pd *parent_of(struct ibv_pd *pd, struct heap *heap)
{
	struct ibv_parent_domain_init_attr init = {
		.pd = pd,
		.comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
		             IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
		.alloc = allocate,
		.free = release,
		.pd_context = heap,
	};
	struct ibv_pd *parent = ibv_alloc_parent_domain(pd->context, &init);

	require(parent);
	return parent;
}

/* Gives the endpoint a receive CQ, an SRQ and a QP in `parent`, as far as it can. */
static bool create_queues(struct endpoint *endpoint, struct ibv_pd *parent)
{
	struct ibv_cq_init_attr_ex cq = { .cqe = 8,
		                          .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD,
		                          .parent_domain = parent };
	struct ibv_srq_init_attr_ex srq = { .attr = { 8, 1 },
		                            .comp_mask = IBV_SRQ_INIT_ATTR_PD,
		                            .pd = parent };

	endpoint->recv_cq = ibv_cq_ex_to_cq(ibv_create_cq_ex(endpoint->context, &cq));
	endpoint->srq = endpoint->recv_cq ? ibv_create_srq_ex(endpoint->context, &srq) : NULL;

	struct ibv_qp_init_attr qp = endpoint_qp_attributes(endpoint);

	endpoint->qp = endpoint->srq ? ibv_create_qp(parent, &qp) : NULL;
	return endpoint->qp && ibv_resize_cq(endpoint->recv_cq, 1000) == 0 &&
	       ibv_modify_srq(endpoint->srq, &(struct ibv_srq_attr){ .max_wr = 1000 },
	                      IBV_SRQ_MAX_WR) == 0;
}

static void destroy_queues(struct endpoint *endpoint)
{
	require(!endpoint->qp || ibv_destroy_qp(endpoint->qp) == 0);
	require(!endpoint->srq || ibv_destroy_srq(endpoint->srq) == 0);
	require(!endpoint->recv_cq || ibv_destroy_cq(endpoint->recv_cq) == 0);
	endpoint->qp = NULL;
	endpoint->srq = NULL;
	endpoint->recv_cq = NULL;
}

static void queues_live_in_the_programs_memory_and_share_the_domain(void **state)
{
	struct endpoint *sender = endpoint_open(endpoint_defaults(IBV_QPT_RC));
	struct endpoint *receiver = endpoint_open(endpoint_defaults(IBV_QPT_RC));
	struct heap heap = { .left = 101 };
	struct ibv_pd *parent = parent_of(receiver->pd, &heap);

	destroy_queues(receiver);
	require(create_queues(receiver, parent) && heap.in_use > 0);
	receiver->local.qpn = receiver->qp->qp_num;
	endpoints_connect(sender, receiver);
	expect_delivery(sender, receiver);
	expect_no_wc(receiver->recv_cq);
	assert_int_equal(ibv_dealloc_pd(parent), EBUSY);
	destroy_queues(receiver);
	assert_int_equal(heap.in_use, 0);
	require(ibv_dealloc_pd(parent) == 0);
	pair_close((struct pair){ sender, receiver });
}

static void allocator_may_fail_at_any_call(void **state)
{
	struct endpoint *endpoint = endpoint_open(endpoint_defaults(IBV_QPT_RC));
	struct heap heap = { 0 };
	struct ibv_pd *parent = parent_of(endpoint->pd, &heap);
	int allowed = 0;

	destroy_queues(endpoint);
	while (!create_queues(endpoint, parent)) {
		assert_int_equal(errno, ENOMEM);
		destroy_queues(endpoint);
		assert_int_equal(heap.in_use, 0);
		heap.left = ++allowed;
	}
	require(allowed >= 5);
	destroy_queues(endpoint);
	require(ibv_dealloc_pd(parent) == 0);
	endpoint_close(endpoint);
}

static void parent_domain_holds_its_two_domains(void **state)
{
	struct ibv_context *context = open_device(0);
	struct ibv_parent_domain_init_attr init = {
		.td = ibv_alloc_td(context, &(struct ibv_td_init_attr){ 0 })
	};

	require(init.td);
	expect_refusal(ibv_alloc_parent_domain(context, &init), EINVAL);
	init.pd = ibv_alloc_pd(context);

	struct ibv_pd *parent = ibv_alloc_parent_domain(context, &init);

	require(parent);
	assert_int_equal(ibv_dealloc_td(init.td), EBUSY);
	assert_int_equal(ibv_dealloc_pd(init.pd), EBUSY);
	require(ibv_dealloc_pd(parent) == 0 && ibv_dealloc_td(init.td) == 0 &&
	        ibv_dealloc_pd(init.pd) == 0);
	require(ibv_close_device(context) == 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(queues_live_in_the_programs_memory_and_share_the_domain),
		cmocka_unit_test(allocator_may_fail_at_any_call),
		cmocka_unit_test(parent_domain_holds_its_two_domains),
	};

	return run_tests_apart(argc, argv, tests);
}
