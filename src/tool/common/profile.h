/*
 * Turns a profile that is a file into keys. The library reads only names and keys, so the file is
 * read once, and need not exist where the program runs.
 *
 * Each function returns text that the caller frees, or logs the error and returns NULL. It logs
 * what could not be matched, too.
 */
#pragma once

#include "config/adapter.h"

/* Takes the value of --profile, NAME|FILE[,KEY=VALUE]..., and gives NAME[,KEY=VALUE]... */
char *profile_resolve(const char *text);

/* The same for each `profile=` in a list of devices. */
char *profile_resolve_devices(const char *list);

/* Gives the keys in which the adapter differs from the default, each after `separator`. */
char *profile_keys(const struct adapter *adapter, const char *separator);
