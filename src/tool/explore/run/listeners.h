/* Whether a server is ready for its clients. */
#pragma once

#include "tool/explore/run/run_state.h"

/* How many rdma_cm ids and TCP sockets of the run's processes are listening. */
unsigned listeners_count(struct run_state *run_state);
