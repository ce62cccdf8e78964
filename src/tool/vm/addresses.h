/* Keeps two guests of a fabric from having one address, since only one would get its MADs. */
#pragma once

#include "config/settings.h"

/* They stay reserved until this process ends. Returns 0, or logs the error and returns an errno. */
int addresses_reserve(const struct device_spec *device, const char *fabric_folder);
