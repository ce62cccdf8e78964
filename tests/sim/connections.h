/* A second run for every fourth seed: connection managers, with MADs that are lost, late and
 * repeated. */
#pragma once

#include "world.h"

/* In a world that has just been created. It destroys that. */
void run_connections(void);

/* Whether any such run may set a rule of that kind. */
bool connections_include(enum fault_kind kind);
