/* Makes an adapter that is as like a real one as the device model allows. */
#pragma once

#include "tool/common/devinfo.h"

/* Returns a list of what could not be matched, which the caller frees; or NULL. */
char *devinfo_match(const struct devinfo *device, struct adapter *adapter);
