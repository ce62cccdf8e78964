/*
 * The files in each port's counters/ and hw_counters/. They are ordinary files, so they are brought
 * up to date just before a program opens one.
 */
#pragma once

#include <stdbool.h>

#include "config/settings.h"
#include "fabric/sysfs_builder.h"

/* Adds the port's files, each holding 0. */
void sysfs_add_counters(struct sysfs_builder *builder, const struct device_spec *device,
                        unsigned port);

/* Whether a counter's file has that name. Safe in a signal handler. */
bool sysfs_is_counter(const char *name);

/* Rewrites the files of that name, or all for NULL, of every port in the tree at `root`. */
void sysfs_update_counters(const struct settings *settings, const char *root, const char *name);
