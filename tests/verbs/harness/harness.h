/*
 * For tests that are ordinary libibverbs programs. Every function here checks its own calls and
 * fails the test, from any thread or process, unless it is said to return an error.
 *
 *   TEST_SEED         replays a run that printed this seed
 *   TEST_DEADLINE_MS  how long to wait for what must happen; 30 s by default
 *   TEST_ACK_TIMEOUT  the default `timeout` of an RC QP
 *   TEST_GID_INDEX    which GID to use; 0 by default
 */
#pragma once

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "harness/endpoint.h"
#include "harness/expect.h"
#include "harness/peer.h"
#include "harness/random.h"
#include "harness/request.h"
#include "harness/runner.h"
