/* `shadownic vm`: boots a kernel with the function, and runs a command in it. */
#pragma once

#include "tool/vm/config.h"
#include "tool/vm/verdict.h"

/* Returns the exit status. */
int boot_run(const struct vm_config *config, struct verdict *verdict);
