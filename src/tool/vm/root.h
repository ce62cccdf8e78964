/* Copies the folders of --root into the initramfs. */
#pragma once

#include "tool/vm/cpio.h"

/*
 * Writes the guest's standard folders, and then each root over those before it. Returns 0, or logs
 * the error and returns an errno.
 */
int root_add_all(const char *const *roots, unsigned count, struct cpio *cpio);
