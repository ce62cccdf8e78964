/* ARP (RFC 826) and neighbour discovery (RFC 4861), which the function answers for its peers. */
#pragma once

#include <net/ethernet.h>

#include "ib/gid.h"

enum {
	MANA_NEIGHBOR_FRAME_BYTES = 86 /* of the longest request or answer */
};

/* A locally administered MAC, which ends as the address does. */
void mana_mac_of(const struct gid *address, uint8_t mac[ETH_ALEN]);

/*
 * If the frame asks for the MAC of an address, gives that address and its owner's answer. Returns
 * the answer's length, or 0.
 */
uint32_t mana_neighbor_answer(const uint8_t *frame, uint32_t length, struct gid *target,
                              uint8_t answer[MANA_NEIGHBOR_FRAME_BYTES]);
