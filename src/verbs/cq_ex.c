/*
 * The operations of ibv_cq_ex: starting, continuing and ending a poll, and reading a WC's fields.
 */
#include "verbs/cq_ex.h"

#include "diag/misuse.h"
#include "diag/timeline.h"
#include "util/clock.h"
#include "util/lock.h"
#include "verbs/entry.h"

static struct sn_cq *cq_of_ex(struct ibv_cq_ex *ex)
{
	return container_of(ex, struct sn_cq, ex);
}

/*
 * Takes one completion at a time from the driver, so that any which the program has not seen can
 * still raise a CQ event.
 */
static int next_poll(struct ibv_cq_ex *ex)
{
	struct sn_cq *cq = cq_of_ex(ex);
	struct poll_state *poll_state = &cq->poll_state;
	int count = DEFERRING_SIGNAL_CALLS(
		drv_cq_poll_timed(&cq->drv, &poll_state->wc, &poll_state->time_ns));

	if (count == 0)
		TIMELINE_NOTE(.type = STEP_EMPTY_POLL, .object = STEP_OF_CQ, .number = cq->drv.id);
	if (count <= 0)
		return count ? set_errno(-count) : ENOENT;
	/* A completion that the driver made up, such as a flush, has no time from the device. */
	if (cq->drv.stamps_time && !poll_state->time_ns)
		poll_state->time_ns = clock_now_ns();
	poll_state->wall_time_ns = 0;
	ex->wr_id = poll_state->wc.wr_id;
	ex->status = poll_state->wc.status;
	return 0;
}

static void end_poll(struct ibv_cq_ex *ex)
{
	struct poll_state *poll_state = &cq_of_ex(ex)->poll_state;

	if (poll_state->is_shared)
		pthread_mutex_unlock(&poll_state->lock);
}

static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	struct sn_cq *cq = cq_of_ex(ex);
	int error = refuse_if_inherited(cq->object.context)
	                    ? EIO
	                    : apply_verb_faults(cq->drv.device, VERB_POLL_CQ, NULL);

	if (error || (attr && attr->comp_mask))
		return set_errno(error ? error : EINVAL);
	if (cq->poll_state.is_shared)
		pthread_mutex_lock(&cq->poll_state.lock);
	error = next_poll(ex);
	if (error)
		end_poll(ex);
	return error;
}

#define READER(type, field)                               \
	static type read_##field(struct ibv_cq_ex *ex)    \
	{                                                 \
		return cq_of_ex(ex)->poll_state.wc.field; \
	}

READER(enum ibv_wc_opcode, opcode)
READER(uint32_t, vendor_err)
READER(uint32_t, byte_len)
READER(__be32, imm_data)
READER(uint32_t, qp_num)
READER(uint32_t, src_qp)
READER(unsigned, wc_flags)
READER(uint32_t, slid)
READER(uint8_t, sl)
READER(uint8_t, dlid_path_bits)

static uint64_t read_completion_ts(struct ibv_cq_ex *ex)
{
	return cq_of_ex(ex)->poll_state.time_ns;
}

/*
 * The monotonic and wall clocks run at the same rate, but cannot be read at the same instant, so
 * each reading only bounds their offset. We keep the highest lower bound, so that timestamps go
 * backwards only if the wall clock is set back.
 */
static void update_wall_offset(struct poll_state *poll_state)
{
	int64_t before_ns = (int64_t)clock_now_ns();
	struct timespec wall;

	clock_gettime(CLOCK_REALTIME, &wall);

	int64_t wall_ns = wall.tv_sec * (int64_t)NS_PER_S + wall.tv_nsec;
	int64_t lowest_ns = wall_ns - (int64_t)clock_now_ns();

	if (poll_state->wall_offset_ns < lowest_ns ||
	    poll_state->wall_offset_ns > wall_ns - before_ns)
		poll_state->wall_offset_ns = lowest_ns;
}

static uint64_t read_completion_wallclock_ns(struct ibv_cq_ex *ex)
{
	struct poll_state *poll_state = &cq_of_ex(ex)->poll_state;

	if (!poll_state->wall_time_ns) {
		update_wall_offset(poll_state);
		poll_state->wall_time_ns =
			poll_state->time_ns + (uint64_t)poll_state->wall_offset_ns;
	}
	return poll_state->wall_time_ns;
}

/* Defines lack_FIELD(), which crashes, as calling a NULL reader does with rdma-core. */
#define ABSENT_READER(type, field, flag)                                        \
	static type lack_##field(struct ibv_cq_ex *ex)                          \
	{                                                                       \
		misuse_crash("ibv_wc_read_" #field                              \
		             " was called on a CQ whose wc_flags lack " #flag); \
	}

/* The fields that a CQ has only if `wc_flags` asks for them. */
#define OPTIONAL_FIELDS(X)                                              \
	X(uint32_t, byte_len, IBV_WC_EX_WITH_BYTE_LEN)                  \
	X(__be32, imm_data, IBV_WC_EX_WITH_IMM)                         \
	X(uint32_t, qp_num, IBV_WC_EX_WITH_QP_NUM)                      \
	X(uint32_t, src_qp, IBV_WC_EX_WITH_SRC_QP)                      \
	X(uint32_t, slid, IBV_WC_EX_WITH_SLID)                          \
	X(uint8_t, sl, IBV_WC_EX_WITH_SL)                               \
	X(uint8_t, dlid_path_bits, IBV_WC_EX_WITH_DLID_PATH_BITS)       \
	X(uint64_t, completion_ts, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP) \
	X(uint64_t, completion_wallclock_ns, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)

OPTIONAL_FIELDS(ABSENT_READER)

/* rdma-core's providers leave these readers NULL, so a strict CQ crashes too. */
static void remove_unrequested_readers(struct ibv_cq_ex *cq, uint64_t wc_flags)
{
#define REMOVE(type, field, flag) \
	if (!(wc_flags & (flag))) \
		cq->read_##field = lack_##field;
	OPTIONAL_FIELDS(REMOVE)
#undef REMOVE
}

void cq_ex_init(struct ibv_cq_ex *cq, uint64_t wc_flags, bool is_single_threaded)
{
	struct poll_state *poll_state = &cq_of_ex(cq)->poll_state;

	poll_state->is_shared = !is_single_threaded;
	lock_init(&poll_state->lock);
	cq->start_poll = start_poll;
	cq->next_poll = next_poll;
	cq->end_poll = end_poll;
	cq->read_opcode = read_opcode;
	cq->read_vendor_err = read_vendor_err;
	cq->read_byte_len = read_byte_len;
	cq->read_imm_data = read_imm_data;
	cq->read_qp_num = read_qp_num;
	cq->read_src_qp = read_src_qp;
	cq->read_wc_flags = read_wc_flags;
	cq->read_slid = read_slid;
	cq->read_sl = read_sl;
	cq->read_dlid_path_bits = read_dlid_path_bits;
	cq->read_completion_ts = read_completion_ts;
	cq->read_completion_wallclock_ns = read_completion_wallclock_ns;
	if (cq_of_ex(cq)->drv.device->strict)
		remove_unrequested_readers(cq, wc_flags);
}
