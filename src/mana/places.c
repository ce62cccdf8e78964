/* What the guest has used of the function, and what it is still owed. See places.h and mana.h. */
#include "mana/places.h"

#include "fault/words.h"
#include "mana/ethernet.h"
#include "mana/function.h"
#include "mana/qp.h"

_Static_assert((int)MANA_PLACE_COUNT <= MANA_MAX_PLACES, "callers have room for each place");

static void count(struct mana_places *places, unsigned place)
{
	if (places->counts[place]++ == 0)
		places->order[places->used++] = (uint8_t)place;
}

void mana_count_command(struct mana_places *places, enum fault_command command)
{
	count(places, command);
}

void mana_count_wr(struct mana_places *places, bool is_mad, enum fault_op op)
{
	count(places, MANA_PLACE_MAD + (is_mad ? FAULT_OP_ANY : op));
}

void mana_places(struct mana *mana, void (*visit)(const char *name, uint64_t count, void *context),
                 void *context)
{
	static const char *const wrs[] = { [FAULT_OP_ANY] = "mad",
		                           [FAULT_OP_SEND] = "op=send",
		                           [FAULT_OP_WRITE] = "op=write",
		                           [FAULT_OP_READ] = "op=read",
		                           [FAULT_OP_RECV] = "op=recv" };

	mana_lock(mana);

	struct mana_places places = mana->places;

	mana_unlock(mana);
	for (unsigned i = 0; i < places.used; i++) {
		unsigned place = places.order[i];
		char name[64];

		if (place < MANA_PLACE_MAD)
			(void)snprintf(name, sizeof(name), "command=%s", fault_command_name(place));
		visit(place < MANA_PLACE_MAD ? name : wrs[place - MANA_PLACE_MAD],
		      places.counts[place], context);
	}
}

unsigned mana_print_owed(struct mana *mana, FILE *stream)
{
	mana_lock(mana);

	unsigned lines = mana_channel_print_owed(&mana->channel, stream) +
	                 mana_ethernet_print_owed(mana, stream);

	mana_for_each(node, mana, MANA_QP)
		lines +=
			mana_qp_print_owed(container_of(node, struct mana_qp, object.link), stream);
	mana_unlock(mana);
	return lines;
}
