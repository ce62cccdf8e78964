/* One refused verb of each return convention, called as the real headers declare it. */
#include <errno.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <rdma/rsocket.h>
#include <setjmp.h>
#include <stdarg.h>
#include <unistd.h>

#include <cmocka.h>

#define assert_refused(call, result)                 \
	do {                                         \
		errno = 0;                           \
		assert_true((call) == (result));     \
		assert_int_equal(errno, EOPNOTSUPP); \
	} while (0)

static void verbs_refuse_in_their_own_conventions(void **state)
{
	struct ibv_qp qp = { 0 };
	struct ibv_pd pd = { 0 };
	struct ibv_ece ece = { 0 };

	assert_refused(ibv_query_ece(&qp, &ece), EOPNOTSUPP);
	assert_refused(ibv_reg_dmabuf_mr(&pd, 0, 1, 0, -1, 0), NULL);
}

static void rsockets_fail_but_rpoll_serves_ordinary_descriptors(void **state)
{
	int ends[2];

	assert_refused(rsocket(AF_INET, SOCK_STREAM, 0), -1);
	assert_refused(rsend(0, "x", 1, 0), (ssize_t)-1);

	assert_int_equal(pipe(ends), 0);
	assert_int_equal(write(ends[1], "x", 1), 1);
	assert_int_equal(rpoll(&(struct pollfd){ .fd = ends[0], .events = POLLIN }, 1, 0), 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(verbs_refuse_in_their_own_conventions),

		cmocka_unit_test(rsockets_fail_but_rpoll_serves_ordinary_descriptors),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
