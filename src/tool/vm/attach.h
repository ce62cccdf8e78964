/* `shadownic attach`: adds the function to a QEMU command line of the user's, and runs that. */
#pragma once

#include "tool/vm/verdict.h"

/* Returns the exit status. */
int attach_run(char **command, struct verdict *verdict);
