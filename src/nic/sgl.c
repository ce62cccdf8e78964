/* Copies bytes between packets and scatter/gather lists, checking each key. See sgl.h. */
#include "nic/sgl.h"

#include "hw/limits.h"
#include "nic/engine.h"
#include "pin/dma.h"
#include "pin/watch.h"

static const enum hw_error gather_errors[] = {
	[KEY_UNKNOWN] = HW_ERR_TX_ATB_MSG_CONFIG,
	[KEY_LACKS_RIGHTS] = HW_ERR_TX_ATB_MSG_ACCESS,
	[KEY_OUT_OF_RANGE] = HW_ERR_TX_ATB_MSG_ADDR_RANGE,
};

static const enum hw_error scatter_errors[] = {
	[KEY_UNKNOWN] = HW_ERR_RX_ATB_SGE_MISCONFIG,
	[KEY_LACKS_RIGHTS] = HW_ERR_RX_ATB_SGE_ADDR_RIGHT,
	[KEY_OUT_OF_RANGE] = HW_ERR_RX_ATB_SGE_ADDR_RANGE,
};

static const struct hw_sge *sge_at(const struct nic_sgl *sgl, uint32_t index)
{
	return hw_ring_at(sgl->ring, sgl->position + index * (uint32_t)sizeof(struct hw_sge));
}

/* Returns the part of an SGE that a copy touches, and subtracts the skipped bytes from `offset`. */
static struct hw_sge part_of(const struct hw_sge *sge, uint32_t *offset, uint32_t length)
{
	uint32_t skipped = min_u32(*offset, sge->length);

	*offset -= skipped;
	return (struct hw_sge){
		.address = sge->address + skipped,
		.key = sge->key,
		.length = min_u32(length, sge->length - skipped),
	};
}

enum hw_error nic_sgl_check(const struct nic_keys *keys, const struct nic_sgl *sgl)
{
	for (uint32_t i = 0; i < sgl->count; i++) {
		const struct hw_sge *sge = sge_at(sgl, i);
		struct pinned memory;
		enum key_check check = nic_keys_translate(keys, sgl->pd, 0, sge, 0, &memory);

		if (check && sge->length)
			return gather_errors[check];
	}
	return HW_OK;
}

enum hw_error nic_sgl_check_pages(const struct nic_keys *keys, const struct nic_sgl *sgl,
                                  uint32_t offset, uint32_t length)
{
	for (uint32_t i = 0; i < sgl->count && length; i++) {
		struct hw_sge part = part_of(sge_at(sgl, i), &offset, length);
		struct pinned memory;

		if (part.length &&
		    nic_keys_translate(keys, sgl->pd, 0, &part, 0, &memory) == KEY_OK &&
		    pin_state_of(memory, part.length) == PIN_LOST)
			return gather_errors[KEY_LACKS_RIGHTS];
		length -= part.length;
	}
	return HW_OK;
}

static void gather_inline(const struct nic_sgl *sgl, uint32_t offset, uint8_t *to, uint32_t length)
{
	uint32_t run = hw_ring_run(sgl->ring, sgl->position + offset, length);

	dma_memcpy(to, hw_ring_at(sgl->ring, sgl->position + offset), run);
	if (run < length)
		dma_memcpy(to + run, sgl->ring->base, length - run);
}

enum hw_error nic_gather(struct nic_engine *engine, const struct nic_sgl *sgl, uint32_t offset,
                         struct link_buffer to, uint32_t length)
{
	uint8_t *next = to.data;

	if (sgl->count == 0) {
		gather_inline(sgl, offset, next, length);
		return HW_OK;
	}
	for (uint32_t i = 0; i < sgl->count && length; i++) {
		struct hw_sge part = part_of(sge_at(sgl, i), &offset, length);
		struct pinned memory;

		if (part.length == 0)
			continue;

		enum key_check check =
			nic_keys_translate(engine->keys, sgl->pd, 0, &part, 0, &memory);

		if (check)
			return gather_errors[check];
		if (!pin_read(&engine->pin_user, to.copy, next, memory, part.length))
			return gather_errors[KEY_LACKS_RIGHTS];
		next += part.length;
		length -= part.length;
	}
	return length ? HW_ERR_TX_MALFORMED_WQE_SIZE : HW_OK;
}

enum hw_error nic_scatter(struct nic_engine *engine, const struct nic_sgl *sgl, uint32_t offset,
                          const void *from, uint32_t length)
{
	const uint8_t *next = from;

	for (uint32_t i = 0; i < sgl->count && length; i++) {
		struct hw_sge part = part_of(sge_at(sgl, i), &offset, length);
		struct pinned memory;

		if (part.length == 0)
			continue;

		enum key_check check =
			nic_keys_translate(engine->keys, sgl->pd, 0, &part,
		                           IBV_ACCESS_LOCAL_WRITE | KEY_ASK_IF_CHECKED, &memory);

		if (check && check != KEY_OK_BUT_CHECKED)
			return scatter_errors[check];
		if (unlikely(check)
		            ? !pin_write_watched(&engine->pin_user, memory, next, part.length)
		            : !pin_write(&engine->pin_user, memory, next, part.length))
			return scatter_errors[KEY_LACKS_RIGHTS];
		next += part.length;
		length -= part.length;
	}
	return length ? HW_ERR_RX_MALFORMED_WQE : HW_OK;
}

_Static_assert(HW_MAX_SGE <= (int)TRANSFER_MAX_PARTS, "a transfer holds any list");

static void add_part(struct transfer *transfer, void *memory, size_t length)
{
	if (length)
		transfer->parts[transfer->part_count++] = (struct iovec){ memory, length };
}

bool nic_sgl_list(const struct nic_keys *keys, const struct nic_sgl *sgl, uint32_t offset,
                  uint32_t access, struct transfer *transfer)
{
	uint32_t left = transfer->length;

	/* Under --check a READ's data must come through nic_scatter(). */
	if (access)
		access |= KEY_ASK_IF_CHECKED;
	transfer->part_count = 0;
	if (sgl->count == 0) {
		uint32_t run = hw_ring_run(sgl->ring, sgl->position + offset, left);

		add_part(transfer, hw_ring_at(sgl->ring, sgl->position + offset), run);
		add_part(transfer, sgl->ring->base, left - run);
		return true;
	}
	for (uint32_t i = 0; i < min_u32(sgl->count, HW_MAX_SGE); i++) {
		struct hw_sge part = part_of(sge_at(sgl, i), &offset, left);
		struct pinned memory = { 0 };

		if (part.length && (nic_keys_translate(keys, sgl->pd, 0, &part, access, &memory) ||
		                    !pin_is_direct(memory.pin)))
			return false;
		add_part(transfer, memory.address, part.length);
		left -= part.length;
	}
	return left == 0;
}
