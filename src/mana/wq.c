/* Checks the doorbells of a guest's work queue, and copies out its WQEs. See wq.h. */
#include "mana/wq.h"

#include <errno.h>
#include <inttypes.h>

#include "mana/cq.h"
#include "mana/function.h"

enum {
	TRAILER_BYTES = 16 /* after a program's send ring; the device may ignore it */
};

int mana_wq_init(struct mana_wq *wq, struct mana_window window)
{
	uint64_t trailer = window.length % MANA_PAGE_BYTES;
	uint64_t bytes = window.length - trailer;

	wq->window = window;
	if ((trailer && trailer != TRAILER_BYTES) || !bytes || (bytes & (bytes - 1)) ||
	    bytes > MANA_MAX_RING_BYTES)
		return REFUSAL(EINVAL,
		               "a ring of %" PRIu64 " bytes is no power of two from %d to %d",
		               window.length, MANA_PAGE_BYTES, MANA_MAX_RING_BYTES);
	wq->ring = (struct hw_ring){ .base = window.bytes, .bytes = (uint32_t)bytes };
	return 0;
}

void mana_wq_reset(struct mana_wq *wq)
{
	wq->oldest = wq->next = wq->producer = 0;
	wq->health = MANA_WQ_SOUND;
}

void mana_wq_ring(struct mana_wq *wq, uint32_t producer)
{
	uint32_t used = producer - wq->oldest;

	if (wq->health != MANA_WQ_SOUND)
		return;
	if (producer % HW_UNIT == 0 && used <= wq->ring.bytes &&
	    used >= wq->producer - wq->oldest) {
		wq->producer = producer;
		return;
	}
	explain(EXPLAIN_FAILURE,
	        MANA_WQ_FORMAT " was rung at %u, but has %u bytes and WQEs from %u to %u",
	        MANA_WQ_NAME(wq), producer, wq->ring.bytes, wq->oldest, wq->producer);
	wq->health = MANA_WQ_BREAKING;
}

static void copy_out(const struct mana_wq *wq, uint32_t position, void *to, uint32_t length)
{
	uint32_t run = hw_ring_run(&wq->ring, position, length);

	memcpy(to, hw_ring_at(&wq->ring, position), run);
	memcpy((uint8_t *)to + run, wq->ring.base, length - run);
}

static enum mana_fetch give_up(struct mana_wq *wq, const char *problem)
{
	if (problem)
		explain(EXPLAIN_FAILURE, "the WQE at %u of " MANA_WQ_FORMAT " %s", wq->next,
		        MANA_WQ_NAME(wq), problem);
	wq->health = MANA_WQ_BROKEN;
	return MANA_BAD_WQE;
}

enum mana_fetch mana_wq_fetch(struct mana_wq *wq, struct mana_wqe *wqe)
{
	static const uint8_t oob_sizes[8] = { [2] = 8, [6] = 24, [7] = 40 };
	struct mana_wqe_header header;

	*wqe = (struct mana_wqe){ .position = wq->next, .end = wq->next };
	if (wq->health == MANA_WQ_BROKEN)
		return MANA_NO_WQE;
	if (wq->next == wq->producer)
		return wq->health == MANA_WQ_SOUND ? MANA_NO_WQE : give_up(wq, NULL);
	copy_out(wq, wq->next, &header, sizeof(header));
	wqe->oob_bytes = oob_sizes[header.oob_size_code];

	uint32_t sges_at = (uint32_t)sizeof(header) + wqe->oob_bytes;
	uint32_t sge_bytes = header.sge_count * (uint32_t)sizeof(struct hw_sge);
	uint32_t bytes = align_up(sges_at + sge_bytes, HW_UNIT);

	if (!wqe->oob_bytes)
		return give_up(wq, "has an unknown OOB size");
	if (!sge_bytes || bytes > MANA_MAX_WQE_BYTES)
		return give_up(wq, "has no SGE, or too many");
	if (bytes > wq->producer - wq->next)
		return give_up(wq, "goes on past the doorbell's position");
	copy_out(wq, wq->next + (uint32_t)sizeof(header), &wqe->oob, wqe->oob_bytes);
	copy_out(wq, wq->next + sges_at, wqe->sges, sge_bytes);
	for (unsigned i = 0; i < header.sge_count; i++)
		if (wqe->sges[i].length)
			wqe->sges[wqe->sge_count++] = wqe->sges[i];
	wqe->end = wq->next += bytes;
	return MANA_FETCHED;
}

uint32_t mana_wq_count_unfetched(const struct mana_wq *wq)
{
	struct mana_wq cursor = *wq;
	struct mana_wqe wqe;
	uint32_t count = 0;

	while (mana_wq_fetch(&cursor, &wqe) == MANA_FETCHED)
		count++;
	return count;
}

void mana_wq_complete(struct mana *mana, const struct mana_wq *wq, const union mana_cqe *cqe)
{
	mana_cq_write(mana, wq->cq, wq->id, cqe);
}

static bool copy(const struct mana_ram *ram, const struct mana_wqe *wqe, uint8_t *ours,
                 uint32_t *length, bool is_to_guest)
{
	uint32_t done = 0;

	for (const struct hw_sge *sge = wqe->sges; sge < wqe->sges + wqe->sge_count; sge++) {
		uint8_t *theirs = mana_ram_at(ram, sge->address, sge->length);
		uint32_t run = min_u32(sge->length, *length - done);

		if (!theirs || sge->key != MANA_PHYSICAL_KEY) {
			explain(EXPLAIN_FAILURE,
			        "the guest gave %u bytes at %#" PRIx64
			        " with key %#x, where only its RAM and the physical key will do",
			        sge->length, sge->address, sge->key);
			return false;
		}
		memcpy(is_to_guest ? theirs : ours + done, is_to_guest ? ours + done : theirs, run);
		done += run;
	}
	*length = done;
	return true;
}

bool mana_wqe_gather(const struct mana_ram *ram, const struct mana_wqe *wqe, void *to,
                     uint32_t *length)
{
	return copy(ram, wqe, to, length, false);
}

bool mana_wqe_scatter(const struct mana_ram *ram, const struct mana_wqe *wqe, const void *from,
                      uint32_t *length)
{
	return copy(ram, wqe, (uint8_t *)from, length, true);
}
