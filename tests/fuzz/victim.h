/*
 * The local host, with a live QP of each transport. Whatever reaches it, no memory changes outside
 * the region that peers may write, and each WR completes once, in order.
 */
#pragma once

#include "ib/packet.h"
#include "input.h"

void victim_start(bool is_on_network);

/* Posts WRs, or lets time pass, as the input says. */
void victim_act(struct input *input);

/* Takes the packet's QP number, key and address as offsets from valid ones, which chance would
 * miss. */
void victim_aim(struct packet *packet);

void victim_check_and_stop(void);
