/* Builds the guest's whole file system: the roots, busybox, the modules, init and its settings. */
#pragma once

#include "tool/vm/config.h"
#include "tool/vm/kernel.h"

/* Returns the descriptor of a file in memory, or -1 after logging the error. */
int initramfs_build(const struct vm_config *config, const struct kernel *kernel);
