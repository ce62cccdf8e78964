/* The status that each vendor code is reported as. The numbers are spelled out on purpose. */
#include "driver/status.h"
#include "support/traffic.h"

static const struct {
	enum ibv_wc_status status;
	uint16_t codes[20]; /* up to the first 0 */
} table[] = {
	{ IBV_WC_REM_INV_REQ_ERR, { 0x003, 0x161 } },
	{ IBV_WC_LOC_LEN_ERR, { 0x005, 0x102, 0x10f, 0x216, 0x217 } },
	{ IBV_WC_LOC_ACCESS_ERR, { 0x043, 0x083, 0x0c3, 0x10b } },
	{ IBV_WC_LOC_PROT_ERR, { 0x143, 0x183, 0x1c3, 0x202, 0x203, 0x204, 0x206, 0x207, 0x208 } },
	{ IBV_WC_LOC_PROT_ERR, { 0x220, 0x221, 0x222, 0x223, 0x224, 0x225, 0x226, 0x227 } },
	{ IBV_WC_LOC_QP_OP_ERR, { 0x109, 0x201, 0x205, 0x209, 0x20a, 0x20b } },
	{ IBV_WC_LOC_QP_OP_ERR, { 0x210, 0x211, 0x214, 0x215 } },
	{ IBV_WC_FATAL_ERR, { 0x108, 0x10a, 0x10c, 0x111, 0x145, 0x185, 0x1c5 } },
	{ IBV_WC_FATAL_ERR, { 0x212, 0x213, 0x218 } },
	{ IBV_WC_REM_ACCESS_ERR, { 0x162 } },
	{ IBV_WC_REM_OP_ERR, { 0x163 } },
	{ IBV_WC_RNR_RETRY_EXC_ERR, { 0x164 } },
	{ IBV_WC_RETRY_EXC_ERR, { 0x1c6 } },
	{ IBV_WC_WR_FLUSH_ERR, { 0x1c7, 0xfff } },
};

static enum ibv_wc_status wanted_for(uint16_t code)
{
	for (size_t row = 0; row < ARRAY_SIZE(table); row++)
		for (const uint16_t *listed = table[row].codes; *listed; listed++)
			if (*listed == code)
				return table[row].status;
	return IBV_WC_GENERAL_ERR;
}

static struct ibv_wc fail_with(struct qp *qp, uint16_t code)
{
	post_requests(qp_start(qp, NULL), 1, 1);
	qp_forge_send_error(qp, 0, code);

	struct ibv_wc wc = poll_one(qp->send_cq);

	qp_move(qp, IBV_QPS_RESET);
	return wc;
}

TEST(every_code_that_a_device_can_write_gets_its_standard_status)
{
	struct qp *qp = qp_create(local, IBV_QPT_RC);

	for (uint16_t code = 1; code <= 0x3ff; code++) {
		struct ibv_wc wc = fail_with(qp, code);

		if (wc.status != wanted_for(code) || wc.vendor_err != code)
			fail_msg("code %#x gave status %d and vendor_err %#x", code, wc.status,
			         wc.vendor_err);
	}
}

TEST(manas_statuses_are_those_of_its_linux_driver)
{
	static const enum ibv_wc_status differences[0x400] = {
		[0x043] = IBV_WC_REM_ACCESS_ERR, [0x083] = IBV_WC_REM_ACCESS_ERR,
		[0x0c3] = IBV_WC_REM_ACCESS_ERR, [0x161] = IBV_WC_REM_OP_ERR,
		[0x183] = IBV_WC_LOC_ACCESS_ERR, [0x214] = IBV_WC_FATAL_ERR,
		[0x216] = IBV_WC_LOC_QP_OP_ERR,  [0x217] = IBV_WC_LOC_QP_OP_ERR,
	};
	struct qp *qp = qp_create(local, IBV_QPT_RC);

	adapter_set_feature(&local->spec.adapter, FEATURE_MANA_STATUSES, true);
	for (uint16_t code = 1; code <= 0x3ff; code++)
		assert_int_equal(fail_with(qp, code).status,
		                 differences[code] ? differences[code] : wanted_for(code));
	assert_int_equal(drv_status_on(&local->spec.adapter, 0x220, IBV_WC_BIND_MW),
	                 IBV_WC_LOC_PROT_ERR);
}

TEST(an_error_cqe_with_no_code_is_still_an_error)
{
	assert_int_equal(drv_status_of(0, IBV_WC_SEND), IBV_WC_SUCCESS);
	assert_int_equal(fail_with(qp_create(local, IBV_QPT_RC), 0).status, IBV_WC_GENERAL_ERR);
}

TEST(the_drivers_own_flush_has_a_code_that_no_device_can_write)
{
	struct qp *qp = qp_unanswered();

	post_requests(qp, 1, 1);
	qp_move(qp, IBV_QPS_ERR);

	struct ibv_wc wc = poll_one(qp->send_cq);

	assert_int_equal(wc.vendor_err, 0xfff);
	assert_int_equal(wc.status, wanted_for(0xfff));
}
