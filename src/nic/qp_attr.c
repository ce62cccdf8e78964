/* Validates and stores the attributes of a modify-QP command. See qp_attr.h. */
#include "nic/qp_attr.h"

#include <errno.h>
#include <stdio.h>

#include "diag/explain.h"

/*
 * A state transition, with its attributes for all transports. A transport takes only those in
 * `attributes_of`.
 */
struct step {
	enum ibv_qp_state from;
	enum ibv_qp_state to;
	uint32_t required;
	uint32_t optional;
};

#define INIT_ATTRIBUTES (IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS)
#define RETRY_ATTRIBUTES \
	(IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)
#define LIVE_ATTRIBUTES                                                               \
	(IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER | IBV_QP_ALT_PATH | \
	 IBV_QP_PATH_MIG_STATE)
#define PEER_ATTRIBUTES (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)

#define COMMON_ATTRIBUTES                                                                  \
	(IBV_QP_CUR_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY | IBV_QP_PKEY_INDEX | IBV_QP_PORT | \
	 IBV_QP_SQ_PSN)
#define CONNECTED_ATTRIBUTES                                                           \
	(COMMON_ATTRIBUTES | PEER_ATTRIBUTES | IBV_QP_ACCESS_FLAGS | IBV_QP_ALT_PATH | \
	 IBV_QP_PATH_MIG_STATE)

static const uint32_t attributes_of[] = {
	[PACKET_UD] = COMMON_ATTRIBUTES | IBV_QP_QKEY,
	[PACKET_UC] = CONNECTED_ATTRIBUTES,
	[PACKET_RC] = CONNECTED_ATTRIBUTES | RETRY_ATTRIBUTES | IBV_QP_MAX_DEST_RD_ATOMIC |
	              IBV_QP_MIN_RNR_TIMER,
};

/* As in Linux, each half of an XRC connection accepts and ignores the other half's attributes. */
static uint32_t ignored_by(const struct nic_qp *qp)
{
	if (qp->type == IBV_QPT_XRC_SEND)
		return IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	if (qp->type == IBV_QPT_XRC_RECV)
		return IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
	return 0;
}

/* ibv_modify_qp(3) lists the required attributes. A move to RESET or ERR takes none. */
static const struct step steps[] = {
	{ IBV_QPS_RESET, IBV_QPS_INIT, INIT_ATTRIBUTES, 0 },
	{ IBV_QPS_INIT, IBV_QPS_INIT, 0, INIT_ATTRIBUTES },
	{ IBV_QPS_INIT, IBV_QPS_RTR,
	  PEER_ATTRIBUTES | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
	  IBV_QP_PKEY_INDEX | IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS | IBV_QP_ALT_PATH },
	{ IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN | RETRY_ATTRIBUTES,
	  IBV_QP_CUR_STATE | LIVE_ATTRIBUTES },
	{ IBV_QPS_RTS, IBV_QPS_RTS, 0, IBV_QP_CUR_STATE | LIVE_ATTRIBUTES },
	{ IBV_QPS_RTS, IBV_QPS_SQD, 0, IBV_QP_EN_SQD_ASYNC_NOTIFY },
	{ IBV_QPS_SQD, IBV_QPS_RTS, 0, IBV_QP_CUR_STATE | LIVE_ATTRIBUTES },
	{ IBV_QPS_SQD, IBV_QPS_SQD, 0,
	  IBV_QP_PKEY_INDEX | IBV_QP_PORT | RETRY_ATTRIBUTES | LIVE_ATTRIBUTES | IBV_QP_AV |
	          IBV_QP_MAX_DEST_RD_ATOMIC },
	{ IBV_QPS_SQE, IBV_QPS_RTS, 0, IBV_QP_CUR_STATE | IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS },
};

static const char *name_of_state(enum ibv_qp_state state)
{
	static const char *const names[] = { "RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR" };

	return (size_t)state < ARRAY_SIZE(names) ? names[state] : "an unknown state";
}

struct mask_text {
	char text[MESSAGE_SIZE / 2];
};

/* Returns the mask's flag names joined by bars, as a program would write them. */
static struct mask_text names_in(uint32_t mask)
{
	static const char *const names[32] = {
		"STATE",
		"CUR_STATE",
		"EN_SQD_ASYNC_NOTIFY",
		"ACCESS_FLAGS",
		"PKEY_INDEX",
		"PORT",
		"QKEY",
		"AV",
		"PATH_MTU",
		"TIMEOUT",
		"RETRY_CNT",
		"RNR_RETRY",
		"RQ_PSN",
		"MAX_QP_RD_ATOMIC",
		"ALT_PATH",
		"MIN_RNR_TIMER",
		"SQ_PSN",
		"MAX_DEST_RD_ATOMIC",
		"PATH_MIG_STATE",
		"CAP",
		"DEST_QPN",
		[25] = "RATE_LIMIT",
	};
	struct mask_text all = { "" };

	/* Visit each set bit, lowest first. `mask & -mask` is that bit alone. */
	for (; mask; mask &= mask - 1) {
		const char *name = names[__builtin_ctz(mask)];
		size_t used = strlen(all.text);

		if (name)
			(void)snprintf(all.text + used, sizeof(all.text) - used, "%sIBV_QP_%s",
			               used ? " | " : "", name);
		else
			(void)snprintf(all.text + used, sizeof(all.text) - used, "%s%#x",
			               used ? " | " : "", mask & -mask);
	}
	return all;
}

static int check_step(const struct nic_qp *qp, const struct step *step, uint32_t mask)
{
	uint32_t attributes = attributes_of[qp->transport] & ~ignored_by(qp);
	uint32_t required = step->required & attributes;
	uint32_t allowed = required | (step->optional & attributes);

	if (required & ~mask)
		return REFUSAL(EINVAL, "QP %u needs %s as well to go from %s to %s", qp->qpn,
		               names_in(required & ~mask).text, name_of_state(step->from),
		               name_of_state(step->to));
	if (mask & ~allowed)
		return REFUSAL(EINVAL, "QP %u does not take %s to go from %s to %s, only %s",
		               qp->qpn, names_in(mask & ~allowed).text, name_of_state(step->from),
		               name_of_state(step->to), names_in(allowed | IBV_QP_STATE).text);
	return 0;
}

static int check_mask(const struct nic_qp *qp, enum ibv_qp_state to, uint32_t mask)
{
	enum ibv_qp_state from = qp->attr.qp_state;
	char valid[64] = "";

	mask &= ~(uint32_t)IBV_QP_STATE;
	if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET))
		return check_step(qp, &(struct step){ .from = from, .to = to }, mask);
	for (const struct step *step = steps; step < steps + ARRAY_SIZE(steps); step++)
		if (step->from == from && step->to == to)
			return check_step(qp, step, mask);
	for (const struct step *step = steps; step < steps + ARRAY_SIZE(steps); step++)
		if (step->from == from)
			(void)snprintf(valid + strlen(valid), sizeof(valid) - strlen(valid),
			               "%s or ", name_of_state(step->to));
	return REFUSAL(EINVAL, "QP %u cannot go from %s to %s, only to %s%sRESET", qp->qpn,
	               name_of_state(from), name_of_state(to), valid,
	               from == IBV_QPS_RESET ? "" : "ERR or ");
}

#define FIELD(bit, name, lowest, highest)                                        \
	{                                                                        \
#name, bit, offsetof(struct ibv_qp_attr, name),                  \
			sizeof(((struct ibv_qp_attr *)0)->name), lowest, highest \
	}

/*
 * The numeric attributes and their ranges. A PSN may have more than 24 bits: Linux masks it, and
 * programs rely on that.
 */
static const struct field {
	const char *name;
	uint32_t bit;
	size_t offset;
	size_t size;
	uint32_t lowest;
	uint32_t highest;
} fields[] = {
	FIELD(IBV_QP_EN_SQD_ASYNC_NOTIFY, en_sqd_async_notify, 0, UINT8_MAX),
	FIELD(IBV_QP_ACCESS_FLAGS, qp_access_flags, 0, UINT32_MAX),
	FIELD(IBV_QP_PKEY_INDEX, pkey_index, 0, 0),
	FIELD(IBV_QP_PORT, port_num, HW_PORT, MAX_PORTS),
	FIELD(IBV_QP_QKEY, qkey, 0, UINT32_MAX),
	FIELD(IBV_QP_PATH_MTU, path_mtu, IBV_MTU_256, IBV_MTU_4096),
	FIELD(IBV_QP_TIMEOUT, timeout, 0, 31),
	FIELD(IBV_QP_RETRY_CNT, retry_cnt, 0, 7),
	FIELD(IBV_QP_RNR_RETRY, rnr_retry, 0, 7),
	FIELD(IBV_QP_RQ_PSN, rq_psn, 0, UINT32_MAX),
	FIELD(IBV_QP_SQ_PSN, sq_psn, 0, UINT32_MAX),
	FIELD(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic, 0, HW_MAX_RD_ATOMIC),
	FIELD(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic, 0, HW_MAX_RD_ATOMIC),
	FIELD(IBV_QP_MIN_RNR_TIMER, min_rnr_timer, 0, 31),
	FIELD(IBV_QP_DEST_QPN, dest_qp_num, 0, HW_ID_MASK),
};

static uint32_t value_of(const struct ibv_qp_attr *attr, const struct field *field)
{
	const void *place = (const char *)attr + field->offset;

	if (field->size == sizeof(uint8_t))
		return *(const uint8_t *)place;
	return field->size == sizeof(uint16_t) ? *(const uint16_t *)place
	                                       : *(const uint32_t *)place;
}

int nic_qp_attr_check(const struct nic_qp *qp, enum ibv_qp_state to, const struct ibv_qp_attr *attr,
                      uint32_t mask)
{
	mask &= ~ignored_by(qp);

	int error = check_mask(qp, to, mask);

	if (error)
		return error;
	if ((mask & IBV_QP_CUR_STATE) && attr->cur_qp_state != qp->attr.qp_state)
		return REFUSAL(EINVAL, "cur_qp_state is %s, but QP %u is in %s",
		               name_of_state(attr->cur_qp_state), qp->qpn,
		               name_of_state(qp->attr.qp_state));
	/*
	 * Attributes cannot change until the send queue has drained, because packets in flight use
	 * the old ones.
	 */
	if (qp->attr.qp_state == IBV_QPS_SQD && to == IBV_QPS_SQD && qp->attr.sq_draining)
		return REFUSAL(EINVAL, "QP %u is still draining; wait for IBV_EVENT_SQ_DRAINED",
		               qp->qpn);
	if ((mask & IBV_QP_ALT_PATH) ||
	    ((mask & IBV_QP_PATH_MIG_STATE) && attr->path_mig_state != IBV_MIG_MIGRATED))
		return REFUSAL(EOPNOTSUPP, "this device has no alternate paths");
	for (const struct field *field = fields; field < fields + ARRAY_SIZE(fields); field++) {
		uint32_t value = mask & field->bit ? value_of(attr, field) : field->lowest;
		uint32_t highest = field->bit == IBV_QP_PORT ? qp->engine->spec->adapter.port_count
		                                             : field->highest;

		if (value != field->lowest && field->lowest == highest)
			return REFUSAL(EINVAL, "%s is %u, and must be %u", field->name, value,
			               field->lowest);
		if (value < field->lowest || value > highest)
			return REFUSAL(EINVAL, "%s is %u, and must be %u to %u%s", field->name,
			               value, field->lowest, highest,
			               field->bit == IBV_QP_PATH_MTU
			                       ? " (IBV_MTU_256 to IBV_MTU_4096)"
			                       : "");
	}
	return 0;
}

void nic_qp_attr_apply(struct nic_qp *qp, const struct ibv_qp_attr *attr, uint32_t mask)
{
	mask &= ~ignored_by(qp);
	qp->attr.en_sqd_async_notify = 0;
	qp->attr.sq_draining = 0;
	for (const struct field *field = fields; field < fields + ARRAY_SIZE(fields); field++)
		if (mask & field->bit)
			memcpy((char *)&qp->attr + field->offset,
			       (const char *)attr + field->offset, field->size);
	qp->attr.rq_psn &= PSN_MASK;
	qp->attr.sq_psn &= PSN_MASK;
	if (mask & IBV_QP_AV) {
		qp->attr.ah_attr = attr->ah_attr;
		qp->connected_with_changed_gid = qp->engine->port.gid_changed;
		qp->has_lost_gid = false;
	}
	if (mask & IBV_QP_PATH_MTU)
		qp->mtu_log2 = mtu_log2_of(attr->path_mtu);
}
