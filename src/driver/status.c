/* The table from vendor error codes to completion statuses (IBA 11.6.2). */
#include "driver/status.h"

#include "hw/vendor_error.h"
#include "util/base.h"

struct code_status {
	uint16_t vendor_error;
	uint8_t status;
};

static const struct code_status statuses[] = {
	{ HW_ERR_RX_NOT_EMPTY_ON_DISABLE, IBV_WC_WR_FLUSH_ERR },
	{ HW_ERR_SW_FLUSHED, IBV_WC_WR_FLUSH_ERR },
	{ HW_OK, IBV_WC_SUCCESS },
	{ HW_ERR_RX_OP_REQ, IBV_WC_REM_INV_REQ_ERR },
	{ HW_ERR_RX_INVALID_REQ_NAK, IBV_WC_REM_INV_REQ_ERR },
	{ HW_ERR_RX_REMOTE_ACCESS_NAK, IBV_WC_REM_ACCESS_ERR },
	{ HW_ERR_RX_REMOTE_OP_NAK, IBV_WC_REM_OP_ERR },
	{ HW_ERR_RX_RNR_NAK, IBV_WC_RNR_RETRY_EXC_ERR },
	{ HW_ERR_TX_RETRY_LIMIT_EXCEEDED, IBV_WC_RETRY_EXC_ERR },
	{ HW_ERR_RX_PKT_LEN, IBV_WC_LOC_LEN_ERR },
	{ HW_ERR_RX_MSG_LEN_OVERFLOW, IBV_WC_LOC_LEN_ERR },
	{ HW_ERR_RX_READRESP_LEN_MISMATCH, IBV_WC_LOC_LEN_ERR },
	{ HW_ERR_TX_WQE_LEN, IBV_WC_LOC_LEN_ERR },
	{ HW_ERR_TX_MTU, IBV_WC_LOC_LEN_ERR },
	{ HW_ERR_RX_ATB_RKEY_MISCONFIG, IBV_WC_LOC_ACCESS_ERR },
	{ HW_ERR_RX_ATB_RKEY_ADDR_RIGHT, IBV_WC_LOC_ACCESS_ERR },
	{ HW_ERR_RX_ATB_RKEY_ADDR_RANGE, IBV_WC_LOC_ACCESS_ERR },
	{ HW_ERR_RX_GFID, IBV_WC_LOC_ACCESS_ERR },
	{ HW_ERR_RX_ATB_SGE_MISCONFIG, IBV_WC_LOC_PROT_ERR },
	{ HW_ERR_RX_ATB_SGE_ADDR_RIGHT, IBV_WC_LOC_PROT_ERR },
	{ HW_ERR_RX_ATB_SGE_ADDR_RANGE, IBV_WC_LOC_PROT_ERR },
	{ HW_ERR_TX_ATB_WQE_ACCESS, IBV_WC_LOC_PROT_ERR },
	{ HW_ERR_TX_ATB_WQE_ADDR_RANGE, IBV_WC_LOC_PROT_ERR },
	{ HW_ERR_TX_ATB_WQE_CONFIG, IBV_WC_LOC_PROT_ERR },
	{ HW_ERR_TX_ATB_MSG_ACCESS, IBV_WC_LOC_PROT_ERR },
	{ HW_ERR_TX_ATB_MSG_ADDR_RANGE, IBV_WC_LOC_PROT_ERR },
	{ HW_ERR_TX_ATB_MSG_CONFIG, IBV_WC_LOC_PROT_ERR },
	{ HW_ERR_TX_ATB_CMD_MISS, IBV_WC_LOC_PROT_ERR },
	{ HW_ERR_TX_ATB_CMD_INDEX, IBV_WC_LOC_PROT_ERR },
	{ HW_ERR_TX_ATB_CMD_TAG_MISMATCH, IBV_WC_LOC_PROT_ERR },
	{ HW_ERR_TX_ATB_CMD_PD_MISMATCH, IBV_WC_LOC_PROT_ERR },
	{ HW_ERR_TX_ATB_CMD_RIGHTS, IBV_WC_LOC_PROT_ERR },
	{ HW_ERR_TX_ATB_CMD_PT_OVERFLOW, IBV_WC_LOC_PROT_ERR },
	{ HW_ERR_TX_ATB_CMD_PT_LENGTH, IBV_WC_LOC_PROT_ERR },
	{ HW_ERR_TX_ATB_CMD_ILLEGAL, IBV_WC_LOC_PROT_ERR },
	{ HW_ERR_RX_MALFORMED_WQE, IBV_WC_LOC_QP_OP_ERR },
	{ HW_ERR_TX_CORRUPTED_WQE, IBV_WC_LOC_QP_OP_ERR },
	{ HW_ERR_TX_PCIE_WQE, IBV_WC_LOC_QP_OP_ERR },
	{ HW_ERR_TX_PCIE_MSG, IBV_WC_LOC_QP_OP_ERR },
	{ HW_ERR_TX_QUEUE_INVALID_STATE, IBV_WC_LOC_QP_OP_ERR },
	{ HW_ERR_TX_MISBEHAVING_CLIENT, IBV_WC_LOC_QP_OP_ERR },
	{ HW_ERR_TX_MALFORMED_WQE_SIZE, IBV_WC_LOC_QP_OP_ERR },
	{ HW_ERR_TX_MALFORMED_WQE_FIELD, IBV_WC_LOC_QP_OP_ERR },
	{ HW_ERR_TX_INVALID_SGID, IBV_WC_LOC_QP_OP_ERR },
	{ HW_ERR_TX_WQE_UNSUPPORTED, IBV_WC_LOC_QP_OP_ERR },
	{ HW_ERR_RX_NO_AVAIL_WQE, IBV_WC_FATAL_ERR },
	{ HW_ERR_RX_MISBEHAVING_CLIENT, IBV_WC_FATAL_ERR },
	{ HW_ERR_RX_CLIENT_ID, IBV_WC_FATAL_ERR },
	{ HW_ERR_RX_PCIE, IBV_WC_FATAL_ERR },
	{ HW_ERR_RX_ATB_WQE_MISCONFIG, IBV_WC_FATAL_ERR },
	{ HW_ERR_RX_ATB_WQE_ADDR_RIGHT, IBV_WC_FATAL_ERR },
	{ HW_ERR_RX_ATB_WQE_ADDR_RANGE, IBV_WC_FATAL_ERR },
	{ HW_ERR_TX_INVALID_STATE, IBV_WC_FATAL_ERR },
	{ HW_ERR_TX_INVALID_NPT, IBV_WC_FATAL_ERR },
	{ HW_ERR_TX_VFID_MISMATCH, IBV_WC_FATAL_ERR },
};

/* Where Linux's MANA driver differs from the table above, which follows the standard. */
static const struct code_status mana_statuses[] = {
	{ HW_ERR_RX_ATB_RKEY_MISCONFIG, IBV_WC_REM_ACCESS_ERR },
	{ HW_ERR_RX_ATB_RKEY_ADDR_RIGHT, IBV_WC_REM_ACCESS_ERR },
	{ HW_ERR_RX_ATB_RKEY_ADDR_RANGE, IBV_WC_REM_ACCESS_ERR },
	{ HW_ERR_RX_ATB_SGE_ADDR_RIGHT, IBV_WC_LOC_ACCESS_ERR },
	{ HW_ERR_RX_INVALID_REQ_NAK, IBV_WC_REM_OP_ERR },
	{ HW_ERR_TX_WQE_LEN, IBV_WC_LOC_QP_OP_ERR },
	{ HW_ERR_TX_MTU, IBV_WC_LOC_QP_OP_ERR },
	{ HW_ERR_TX_INVALID_SGID, IBV_WC_FATAL_ERR },
};

enum ibv_wc_status drv_status_of(uint32_t vendor_error, enum ibv_wc_opcode opcode)
{
	bool changes_window = opcode == IBV_WC_BIND_MW || opcode == IBV_WC_LOCAL_INV;

	if (changes_window && vendor_error >= HW_ERR_TX_ATB_CMD_MISS &&
	    vendor_error <= HW_ERR_TX_ATB_CMD_ILLEGAL)
		return IBV_WC_MW_BIND_ERR;
	for (size_t i = 0; i < ARRAY_SIZE(statuses); i++)
		if (statuses[i].vendor_error == vendor_error)
			return statuses[i].status;
	return IBV_WC_GENERAL_ERR;
}

enum ibv_wc_status drv_status_on(const struct adapter *adapter, uint32_t vendor_error,
                                 enum ibv_wc_opcode opcode)
{
	if (!adapter_has(adapter, FEATURE_MANA_STATUSES))
		return drv_status_of(vendor_error, opcode);
	for (size_t i = 0; i < ARRAY_SIZE(mana_statuses); i++)
		if (mana_statuses[i].vendor_error == vendor_error)
			return mana_statuses[i].status;
	/* That driver does not look at the opcode. */
	return drv_status_of(vendor_error, IBV_WC_SEND);
}
