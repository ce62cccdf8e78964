/* Counts the guest's commands and WRs, for `explore`. See mana_places() in mana.h. */
#pragma once

#include "fault/rule.h"

enum {
	MANA_PLACE_MAD = FAULT_COMMAND_COUNT, /* followed by one for each fault_op */
	MANA_PLACE_COUNT = MANA_PLACE_MAD + FAULT_OP_RECV + 1,
};

struct mana_places {
	uint64_t counts[MANA_PLACE_COUNT];
	uint8_t order[MANA_PLACE_COUNT];
	unsigned used;
};

void mana_count_command(struct mana_places *places, enum fault_command command);
void mana_count_wr(struct mana_places *places, bool is_mad, enum fault_op op);
