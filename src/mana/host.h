/*
 * Runs a MANA function in this process, as a member of the fabric. The process's settings apply as
 * they do to the library: the first device, the rules, the log and the capture. `inject`, `heal`
 * and `status` reach it.
 */
#pragma once

#include "mana/mana.h"

/* A process has at most one. The bus must outlive it. Returns 0, or an errno that it has logged. */
int mana_host_start(struct mana_bus *bus, struct mana **mana);
void mana_host_stop(struct mana *mana);
